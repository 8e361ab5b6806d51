"""Pytest fixtures for tests that need an MQTT broker."""

import os

import pytest

from tests.support.mqtt import MOSQUITTO, Mosquitto, Subscriber


@pytest.fixture
def mosquitto():
    """Skip a test that the embedded broker cannot serve."""
    if not MOSQUITTO:
        assert not os.environ.get("CI"), "CI must have Mosquitto"
        pytest.skip("needs Mosquitto, for persistent sessions, logins or TLS")


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def subscriber(broker):
    with Subscriber(broker.port) as connected:
        yield connected
