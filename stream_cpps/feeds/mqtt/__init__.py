"""MQTT subscriber and publisher."""
