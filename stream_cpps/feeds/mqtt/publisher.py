"""Publish messages to a broker in order, with at-least-once delivery."""

import asyncio
from collections import deque
from typing import NamedTuple

import msgspec
from paho.mqtt.reasoncodes import ReasonCode

from stream_cpps.errors import SettingsError
from stream_cpps.feeds.base import Connection
from stream_cpps.feeds.mqtt.client import MqttClient, generate_client_id
from stream_cpps.feeds.mqtt.url import BrokerUrl

MAX_ARRAY_BYTES = 100_000  # also for MQTT 3.1.1, where the broker's limit is unknown
MAX_UNCONFIRMED_BYTES = 4 * 2**20
MESSAGE_OVERHEAD = 400  # bytes that a queued message takes beside its payload
PACKET_OVERHEAD = 16  # bytes of a PUBLISH packet beside its topic and payload
_QUOTA_EXCEEDED = 151

_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False
    offset: int = 0  # if not 0, `Publisher.confirmed_offset` once this message is confirmed
    is_optional: bool = False  # if the broker rejects it, its topic is skipped from then on


def split_array(payload: bytes, max_bytes: int) -> list[bytes]:
    """Split a JSON array into arrays of at most `max_bytes`. A longer element stands alone."""
    groups: list[list[msgspec.Raw]] = []
    size = max_bytes
    for element in _decode_elements(payload):
        size += len(element) + 1
        if size > max_bytes:
            groups.append([])
            size = len(element) + 2
        groups[-1].append(element)
    return [msgspec.json.encode(group if len(group) > 1 else group[0]) for group in groups]


class Publisher(Connection):
    """Resends each message until the broker confirms it. A rejection is a fatal error."""

    def __init__(self, url: str) -> None:
        self.broker = BrokerUrl(url)
        super().__init__(self.broker.name)
        self.identifier, self.confirmed_offset = generate_client_id(), 0
        self._will: tuple[str, bytes] | None = None
        self._queue: deque[Message] = deque()
        self._in_flight: dict[int, Message] = {}
        self._unconfirmed_bytes, self._window = 0, 1
        self._denied_topics: set[str] = set()

    def enqueue_messages(self, *messages: Message) -> None:
        self._queue += messages
        self._unconfirmed_bytes += sum(map(_measure_message, messages))
        self._send_queued()

    async def wait_for_capacity(self) -> None:
        while self._unconfirmed_bytes > MAX_UNCONFIRMED_BYTES or self._task.done():
            await self._wait_for_wakeup(1)

    async def wait_until_confirmed(self) -> None:
        while self._unconfirmed_bytes:
            await self._wait_for_wakeup(1)

    async def _run_connection(self) -> None:
        self._client = MqttClient(self.broker, self.identifier, will=self._will)
        self._client.on_puback = self._handle_puback
        async with self._client.open_connection(strict=not self._has_connected):
            self._queue.extendleft(reversed(self._in_flight.values()))
            self._in_flight.clear()
            # Mosquitto disconnects after a rejection, whose PUBACK a burst of writes would lose.
            self._window = 1
            await self._prepare_connection()
            self._set_connected()
            self._send_queued()
            await self._client.wait_until_disconnected()

    async def _prepare_connection(self) -> None:
        """Called on each connection, before any message is sent."""

    def _can_send(self) -> bool:
        return len(self._in_flight) < self._window

    def _send_queued(self) -> None:
        if not self.connected:
            return
        while self._queue and self._can_send():
            message = self._queue[0]
            limit = self._client.max_packet_bytes - len(message.topic.encode()) - PACKET_OVERHEAD
            size, max_array_bytes = len(message.payload), min(limit, MAX_ARRAY_BYTES)
            if message.topic in self._denied_topics:
                self._unconfirmed_bytes -= _measure_message(self._queue.popleft())
            elif size > max_array_bytes and message.payload.startswith(b"["):
                *parts, last = split_array(message.payload, max_array_bytes)
                self._unconfirmed_bytes -= _measure_message(self._queue.popleft())
                self._prepend_messages(
                    *(message._replace(payload=part, retain=False, offset=0) for part in parts),
                    message._replace(payload=last),
                )
            elif size > limit:
                self._client.abort_connection(
                    SettingsError(
                        f"A message of {size:,} bytes on {message.topic} exceeds the packet limit "
                        f"of {self.name}, {self._client.max_packet_bytes:,} bytes. Raise the "
                        "broker's max_packet_size."
                    )
                )
                return
            else:
                self._send_message(self._queue.popleft())
        self._client.flush_writes()

    def _prepend_messages(self, *messages: Message) -> None:
        self._queue.extendleft(reversed(messages))
        self._unconfirmed_bytes += sum(map(_measure_message, messages))

    def _send_message(self, message: Message) -> None:
        packet_id = self._client.publish_message(message.topic, message.payload, message.retain)
        self._in_flight[packet_id] = message

    def _handle_puback(self, packet_id: int, reason: ReasonCode) -> None:
        """MQTT confirms in the order of sending, so `confirmed_offset` covers all earlier ones."""
        message = self._in_flight[packet_id]
        if reason.is_failure:
            self._handle_rejection(message, reason)
            if not message.is_optional:
                return
        del self._in_flight[packet_id]
        self._unconfirmed_bytes -= _measure_message(message)
        self.confirmed_offset = message.offset or self.confirmed_offset
        self._wakeup.set()
        self._window = self._client.max_in_flight
        if self._queue and len(self._in_flight) in (0, self._window // 2):
            asyncio.get_running_loop().call_soon(self._send_queued)  # paho holds a lock here

    def _handle_rejection(self, message: Message, reason: ReasonCode) -> None:
        cause = f"a message on {message.topic} was rejected ({reason})"
        if message.is_optional:
            self._denied_topics.add(message.topic)
            self.counters.report_error("rejected", f"{self.name}: {cause}. Check the broker's ACL.")
        elif reason == _QUOTA_EXCEEDED:
            self._client.abort_connection(ConnectionError(cause))
        else:
            advice = "Check the broker's ACL and message_size_limit."
            self._client.abort_connection(SettingsError(f"{self.name}: {cause}. {advice}"))


def _measure_message(message: Message) -> int:
    return len(message.payload) + MESSAGE_OVERHEAD
