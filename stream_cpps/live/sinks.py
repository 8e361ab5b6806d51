"""Event destinations: a broker, a file, or standard output."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO, Protocol, Self

import msgspec
from msgspec.structs import replace

from stream_cpps.common.atomic_write import sync_directory
from stream_cpps.common.timestamps import format_rfc3339
from stream_cpps.events import Event, to_json_lines
from stream_cpps.feeds.mqtt.publisher import Message, Publisher
from stream_cpps.feeds.wire_format import ShardStep

MAX_EVENTS_PER_MESSAGE = 250  # so few intervals need no further split by size
TAIL_BYTES = 2**23  # more than the longest event
# Any other event goes under its type's plural, as intervals, alarms and signals do.
_TOPICS = {"selection": "selection", "risk": "risk", "step": "flow/steps", "rejected": "rejected"}
_RETAINED_TAGS = {"interval", "selection", "risk"}  # the latest, for a late subscriber


class Sink(Protocol):
    @property
    def confirmed_seq(self) -> int:
        """Every event with a lower `seq` has been delivered."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *_: object) -> None: ...

    def send_events(self, events: list[Event]) -> None: ...

    def resend_events(self, events: list[Event]) -> None:
        """Send events that an earlier process may have sent."""

    def publish_status(self, online: bool, stats: dict[str, Any]) -> None: ...

    async def wait_for_capacity(self) -> None: ...

    async def wait_until_confirmed(self) -> None:
        """Return once every event has been delivered."""


class BrokerSink(Publisher):
    """`shard` names a service that has only some symbols, and so publishes no selection."""

    def __init__(self, url: str, shard: str | None = None) -> None:
        super().__init__(url)
        self._shard, self._online = shard, False
        self._status_topic = self.broker.get_topic("status", shard)
        self._stats_topic = self.broker.get_topic("stats", shard)
        self._will = self._status_topic, b"offline"

    @property
    def confirmed_seq(self) -> int:
        return self.confirmed_offset

    def send_events(self, events: list[Event]) -> None:
        groups: defaultdict[type[Event], defaultdict[str | None, list[Event]]]
        groups = defaultdict(lambda: defaultdict(list))
        time, text = None, ""
        for event in events:  # as `to_json` does, but once per timestamp
            if event.time != time:
                time, text = event.time, format_rfc3339(event.time)
            groups[type(event)][getattr(event, "symbol", None)].append(replace(event, time=text))
        messages: list[Message] = []
        if self.broker.has_mqtt5 is False:  # a broker may disconnect where its ACL denies them
            groups.pop(ShardStep, None)
        # Steps go before their intervals, and portfolio events after.
        for kind in sorted(groups, key=lambda kind: (None in groups[kind], kind is not ShardStep)):
            for symbol, group in groups[kind].items():
                if symbol is not None or self._shard is None:
                    messages += self._build_messages(str(kind.__struct_config__.tag), symbol, group)
        if messages:
            messages[-1] = messages[-1]._replace(offset=events[-1].seq + 1)
            self.enqueue_messages(*messages)

    resend_events = send_events

    def _build_messages(
        self, tag: str, symbol: str | None, events: list[Event]
    ) -> Iterator[Message]:
        topic = self.broker.get_topic(_TOPICS.get(tag, f"{tag}s"), symbol)
        start = _find_last_step(events) if tag in _RETAINED_TAGS else len(events)
        for part in batched(events[:start], MAX_EVENTS_PER_MESSAGE, strict=False):
            yield Message(topic, _encode_events(part), is_optional=tag == "step")
        if events[start:]:
            yield Message(topic, _encode_events(events[start:]), retain=True)

    def publish_status(self, online: bool, stats: dict[str, Any]) -> None:
        changed, self._online = online != self._online, online
        if self.connected:
            if changed:
                self._publish_online_flag()
            self._enqueue_status(self._stats_topic, msgspec.json.encode(stats))

    def _set_connected(self) -> None:
        super()._set_connected()
        self._publish_online_flag()

    def _publish_online_flag(self) -> None:
        self._enqueue_status(self._status_topic, b"online" if self._online else b"offline")

    def _enqueue_status(self, topic: str, payload: bytes) -> None:
        self.enqueue_messages(Message(topic, payload, retain=True, is_optional=True))


def _find_last_step(events: list[Event]) -> int:
    """Return the index of the last step's first event. A step has one per level and horizon."""
    pairs = set()
    for index in reversed(range(len(events))):
        pair = getattr(events[index], "confidence", None), getattr(events[index], "horizon", None)
        if pair in pairs:
            return index + 1
        pairs.add(pair)
    return 0


def _encode_events(events: Sequence[Event]) -> bytes:
    return msgspec.json.encode(events if len(events) > 1 else events[0], enc_hook=str)


class JsonLinesSink:
    """JSON Lines, appended to a file or, with no path, written to standard output."""

    def __init__(self, path: Path | None) -> None:
        self._path, self.confirmed_seq, self._written_seq, self._last_line = path, 0, 0, b""

    async def __aenter__(self) -> Self:
        self._file: BinaryIO = self._path.open("ab") if self._path else sys.stdout.buffer
        self._durable = self._path is not None and self._path.is_file()
        if self._path and self._durable:
            sync_directory(self._path.resolve().parent)  # the file may be new
            with self._path.open("rb") as file:
                file.seek(max(self._file.tell() - TAIL_BYTES, 0))
                complete, _, torn = file.read().rpartition(b"\n")
            self._last_line = complete.rpartition(b"\n")[2]
            if torn and torn[:9] == b'{"type":"'[: len(torn)]:  # an event truncated by a crash
                self._file.truncate(self._file.tell() - len(torn))
            elif torn:
                self._file.write(b"\n")
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._path:
            self._file.close()

    def send_events(self, events: list[Event]) -> None:
        self._file.write(to_json_lines(events))
        self._file.flush()
        self._written_seq = events[-1].seq + 1
        if not self._durable:
            self.confirmed_seq = self._written_seq

    def resend_events(self, events: list[Event]) -> None:
        lines = to_json_lines(events).splitlines()
        written_count = lines.index(self._last_line) + 1 if self._last_line in lines else 0
        if events[written_count:]:
            self.send_events(events[written_count:])

    def publish_status(self, online: bool, stats: dict[str, Any]) -> None:
        self._sync_file()  # a file has no status, but is synced at this rate

    async def wait_for_capacity(self) -> None:
        """Writes block, so there is no queue."""

    async def wait_until_confirmed(self) -> None:
        self._sync_file()

    def _sync_file(self) -> None:
        if self._durable:
            os.fsync(self._file.fileno())
        self.confirmed_seq = self._written_seq
