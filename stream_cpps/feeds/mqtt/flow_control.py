"""End-to-end flow control and loss detection, which MQTT lacks.

A broker acknowledges a message, and then drops it for a subscriber whose queue is full. Three
topics, all in order with the ticks, work around that under MQTT 5:

flow/markers           A publisher's id and message count, every `MARKER_INTERVAL` messages.
flow/readers/<session> A reader's retained heartbeat, and its echo of each marker that it has
                       journalled. A publisher stays at most `MAX_LEAD` messages ahead.
flow/probes/<session>  A reader's message to itself. A queue shrinks only when the reader connects
                       or acknowledges, so a probe sent just before is dropped if any tick was.
"""

import secrets
import time
from collections.abc import Callable

from paho.mqtt.client import MQTTMessage

from stream_cpps.feeds.mqtt.client import MqttClient, generate_client_id
from stream_cpps.feeds.mqtt.url import BrokerUrl

MARKER_INTERVAL = 100
MAX_LEAD = 700  # Mosquitto queues 1,000 messages by default
HEARTBEAT_INTERVAL, READER_TIMEOUT = 3, 20  # seconds
MIN_PROBE_BACKLOG = 10  # with fewer unacknowledged messages, the queue cannot be full
MAX_PENDING_PROBES = 10_000


class ReaderFlowControl:
    """The reader's side, for one connection. `on_overflow` is called if a probe was dropped."""

    def __init__(self, broker: BrokerUrl, session: str, on_overflow: Callable[[], None]) -> None:
        self._broker, self._on_overflow = broker, on_overflow
        self._marker_topic = broker.get_topic("flow/markers")
        self._reader_topic = broker.get_topic("flow/readers", session)
        self._probe_topic = broker.get_topic("flow/probes", session)
        self.topics = (self._marker_topic, self._probe_topic)
        self._pending_probes: list[bytes] = []
        self._client: MqttClient | None = None
        self._heartbeat_time: float | None = None  # None until a probe proves read access

    async def probe_offline_queue(self, *, strict: bool) -> bool:
        """Probe from another connection, before the session's. Return False if unsupported."""
        client = MqttClient(self._broker, generate_client_id())
        async with client.open_connection(strict=strict):
            probe = self._create_probe()
            return client.is_mqtt5 and await client.publish_and_confirm(self._probe_topic, probe)

    async def announce_reader(self, client: MqttClient) -> None:
        """Subscribe a new session, and make publishers wait while its service starts."""
        await client.subscribe_to_topics(self.topics)
        client.retain_temporarily(self._reader_topic, b"null", READER_TIMEOUT)

    async def start_heartbeat(self, client: MqttClient) -> None:
        if not await client.remove_subscription(self._probe_topic):
            self._pending_probes.clear()  # the offline probe had no subscriber
        if not await client.subscribe_to_topics(self.topics):
            return
        self._client, client.on_timer = client, self._handle_timer
        client.retain_temporarily(self._reader_topic, b"null", READER_TIMEOUT)
        self.send_probe()

    def stop_heartbeat(self) -> None:
        if self._client:
            self._client.retain_temporarily(self._reader_topic, b"", READER_TIMEOUT)

    def _create_probe(self) -> bytes:
        self._pending_probes.append(b'"%s"' % secrets.token_hex(8).encode())
        return self._pending_probes[-1]

    def send_probe(self) -> None:
        if self._client and len(self._pending_probes) < MAX_PENDING_PROBES:
            self._client.publish_message(self._probe_topic, self._create_probe())

    def _handle_timer(self) -> None:
        if self._pending_probes and self._client and not self._client.inbox:
            self.send_probe()  # only a later probe shows that one was dropped
        if self._heartbeat_time and time.monotonic() - self._heartbeat_time > HEARTBEAT_INTERVAL:
            self._send_heartbeat()

    def _send_heartbeat(self, marker: bytes = b"null") -> None:
        if self._client:
            self._heartbeat_time = time.monotonic()
            self._client.retain_temporarily(self._reader_topic, marker, READER_TIMEOUT)

    def receive_probe(self, message: MQTTMessage) -> None:
        if message.topic == self._probe_topic and message.payload in self._pending_probes:
            dropped_count = self._pending_probes.index(bytes(message.payload))
            del self._pending_probes[: dropped_count + 1]
            if dropped_count:
                self._on_overflow()
            if self._heartbeat_time is None:
                self._send_heartbeat()

    def echo_marker(self, message: MQTTMessage) -> None:
        if message.topic == self._marker_topic:
            self._send_heartbeat(bytes(message.payload))


class PublisherFlowControl:
    """The publisher's side: how many of its messages each reader has journalled."""

    def __init__(self, identifier: str) -> None:
        self.sent_count = 0
        self._prefix = b'"%s ' % identifier.encode()
        self._readers: dict[str, tuple[int, float]] = {}  # the count, and the last heartbeat's time

    def create_marker(self) -> bytes:
        return b'%s%d"' % (self._prefix, self.sent_count)

    def receive_heartbeat(self, message: MQTTMessage) -> None:
        count, _ = self._readers.pop(message.topic, (self.sent_count, 0))
        if (digits := message.payload.removeprefix(self._prefix)[:-1]).isdigit():
            count = max(count, int(digits[:19]))
        if message.payload:
            self._readers[message.topic] = count, time.monotonic()

    def expire_readers(self) -> None:
        cutoff = time.monotonic() - READER_TIMEOUT
        self._readers = {name: value for name, value in self._readers.items() if value[1] > cutoff}

    @property
    def has_readers(self) -> bool:
        return bool(self._readers)

    @property
    def is_blocked(self) -> bool:
        return any(self.sent_count - count >= MAX_LEAD for count, _ in self._readers.values())
