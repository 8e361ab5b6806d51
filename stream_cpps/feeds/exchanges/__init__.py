"""WebSocket sources for exchanges."""
