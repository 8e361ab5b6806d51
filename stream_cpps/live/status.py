"""A service's state, from its retained messages or its state directory, as plain data."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from stream_cpps.errors import InputError, SettingsError, UserError
from stream_cpps.events import Event, to_json
from stream_cpps.feeds.mqtt.client import MqttClient, generate_client_id
from stream_cpps.feeds.mqtt.url import BrokerUrl

_KINDS = ("status", "stats", "selection", "risk", "intervals")


class Status(msgspec.Struct):
    """`services` maps a shard's name, or "" for the main service, to `online` and its counters."""

    services: dict[str, dict[str, Any]] = {}
    intervals: dict[str, dict[str, Any]] = {}
    selection: dict[str, Any] | None = None
    risk: dict[str, Any] | None = None
    settings: str | None = None  # only a state directory gives these two
    positions: dict[str, float] | None = None


async def read_broker_status(url: str) -> Status:
    broker = BrokerUrl(url)
    client, retained = MqttClient(broker, generate_client_id()), dict[str, bytes]()
    client.on_message = lambda: retained.update(
        (message.topic, bytes(message.payload)) for message in client.drain_inbox()
    )
    topics = [f"{broker.get_topic(kind)}/#" for kind in _KINDS]
    try:
        async with client.open_connection(topics, qos=0, strict=True):
            await client.ping_broker()  # retained messages arrive before the reply
    except ConnectionError as error:
        raise SettingsError(f"Cannot reach {broker.name}: {error}.") from None
    status = Status()
    for topic, payload in sorted(retained.items()):  # so `status` overrides `online` in `stats`
        kind, _, name = topic.removeprefix(f"{broker.prefix}/").partition("/")
        if kind == "status":
            status.services.setdefault(unquote(name), {})["online"] = payload == b"online"
        elif payload:
            _add_message(status, kind, unquote(name), _decode_object(topic, payload))
    if not status.services:
        raise InputError(f"No service has published to {broker.name}. Check the URL's prefix.")
    return status


def _decode_object(topic: str, payload: bytes) -> dict[str, Any]:
    try:
        decoded = msgspec.json.decode(payload, type=dict[str, Any] | list[dict[str, Any]])
        return decoded[0] if isinstance(decoded, list) else decoded
    except msgspec.DecodeError, IndexError:
        raise InputError(f"The retained message on {topic} is not a JSON object.") from None


def _add_message(status: Status, kind: str, name: str, fields: dict[str, Any]) -> None:
    if kind == "stats":
        status.services[name] = fields
    elif kind == "intervals":
        status.intervals[name] = fields
    else:
        setattr(status, kind, fields)


def _convert_event(event: Event) -> dict[str, Any]:
    return msgspec.json.decode(to_json(event), type=dict[str, Any])


def read_directory_status(path: Path) -> Status:
    from stream_cpps.live.recovery import read_state  # it imports the engine, which is slow
    from stream_cpps.live.state_directory import StateDirectory

    engine = read_state(path).engine
    service = {
        "running": StateDirectory(path).is_locked(),
        "ticks": engine.tick_count,
        "symbols": len(engine.symbols),
        "next_seq": engine.next_seq,
    }
    status = Status({"": service}, settings=repr(engine))
    for symbol in sorted(engine.symbols):
        if interval := engine.get_interval(symbol):
            status.intervals[symbol] = _convert_event(interval)
    if positions := engine.positions:
        status.positions, levels = dict(positions), engine.settings.risk
        with suppress(UserError):  # during the warm-up
            risk = engine.get_risk(confidence=levels.confidence[0], horizon=levels.horizon[0])
            status.risk = _convert_event(risk)
    return status
