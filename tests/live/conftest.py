from tests.support.mqtt_fixtures import broker, mosquitto, subscriber  # noqa: F401
