"""One MQTT connection: paho, driven by the asyncio loop.

aiomqtt acknowledges a message before the application has seen it, drops messages when its queue
is full, and discards reason codes. `MqttClient` acknowledges on request, and stops reading when
its inbox is full. It uses MQTT 5 unless the broker rejects that version.
"""

import asyncio
import secrets
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from stream_cpps.errors import SettingsError
from stream_cpps.feeds.mqtt.url import BrokerUrl

MAX_INBOX_MESSAGES, MAX_INBOX_BYTES = 1000, 2**20
MAX_IN_FLIGHT = 500  # unacknowledged messages, in each direction
KEEPALIVE, REPLY_TIMEOUT = 15, 10  # seconds
_NEVER_EXPIRE = 2**32 - 1
_UNSUPPORTED_VERSION, _LOGIN_FAILURE_CODES = 132, (134, 135)
_CONNACK_ID = 0  # no packet has this id


def generate_client_id() -> str:
    return f"cpps{secrets.token_hex(8)}"


def _create_properties(packet_type: int, **values: int) -> Properties:
    properties = Properties(packet_type)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


class MqttClient:
    """`will` is the topic and payload that the broker retains when this connection ends."""

    def __init__(
        self,
        broker: BrokerUrl,
        identifier: str,
        *,
        persistent: bool = False,
        will: tuple[str, bytes] | None = None,
    ) -> None:
        self.inbox: list[MQTTMessage] = []
        self.on_message: Callable[[], None] = lambda: None
        self.on_puback: Callable[[int, ReasonCode], None] = lambda *_: None
        self.on_timer: Callable[[], None] = lambda: None  # called once a second
        self._broker, self._identifier = broker, identifier
        self._persistent, self._will = persistent, will
        self._inbox_bytes, self._paused, self._loop = 0, False, asyncio.get_running_loop()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._socket: Any = None
        self._closed: asyncio.Future[Exception] = self._loop.create_future()

    @asynccontextmanager
    async def open_connection(
        self, topics: Sequence[str] = (), qos: int = 1, *, strict: bool
    ) -> AsyncIterator[None]:
        """Connect and subscribe. If `strict`, a rejected login or certificate is a fatal error."""
        try:
            await self._connect_to_broker(strict)
            if topics and not await self.subscribe_to_topics(topics, qos):
                raise SettingsError(f"{self._broker.name} refused the subscription. Check its ACL.")
            yield
        finally:
            self._disconnect_from_broker()

    def _disconnect_from_broker(self) -> None:
        if self._socket and self._will is None:  # a DISCONNECT would discard the will
            self._paho.disconnect()
            self.flush_writes()
        self.abort_connection(ConnectionError("the connection was closed"))

    async def _detect_mqtt5(self, strict: bool) -> bool:
        """Send a minimal MQTT 5 CONNECT. Return False if it is rejected, or gets no reply twice.

        amqtt misparses one with a will, properties or a login, and waits for more bytes.
        """
        for timeout, sends_login in ((2, True), (REPLY_TIMEOUT, False)):
            probe = MqttClient(self._broker, generate_client_id())
            await probe._open_socket(is_mqtt5=True, strict=strict, sends_login=sends_login)
            try:
                _, reason, _ = await probe._wait_for_reply(_CONNACK_ID, timeout)
            except ConnectionError:
                continue
            finally:
                probe._disconnect_from_broker()
            self._broker.has_mqtt5 = bool(reason.value != _UNSUPPORTED_VERSION)
            break
        return bool(self._broker.has_mqtt5)

    async def _connect_to_broker(self, strict: bool) -> None:
        broker = self._broker
        is_mqtt5 = (
            await self._detect_mqtt5(strict) if broker.has_mqtt5 is None else broker.has_mqtt5
        )
        await self._open_socket(is_mqtt5=is_mqtt5, strict=strict)
        flags, reason, properties = await self._wait_for_reply(_CONNACK_ID)
        if strict and reason.value in _LOGIN_FAILURE_CODES:
            raise SettingsError(
                f"{broker.name} refused the login. Check STREAM_CPPS_MQTT_USERNAME and the "
                "password."
            )
        if reason.value == _UNSUPPORTED_VERSION:  # the broker has been replaced
            broker.has_mqtt5 = None
        if reason.is_failure:
            raise ConnectionError(str(reason))
        self.session_present: bool = flags.session_present
        self.max_packet_bytes: int = getattr(properties, "MaximumPacketSize", 2**28)
        self.max_in_flight: int = min(getattr(properties, "ReceiveMaximum", 2**16), MAX_IN_FLIGHT)
        self._supports_retain = bool(getattr(properties, "RetainAvailable", True))
        self._timer = self._loop.call_later(1, self._handle_timer)

    async def _open_socket(self, *, is_mqtt5: bool, strict: bool, sends_login: bool = True) -> None:
        broker, is_clean, self.is_mqtt5 = self._broker, not self._persistent, is_mqtt5
        paho: Any = Client(
            CallbackAPIVersion.VERSION2,
            self._identifier,
            clean_session=None if self.is_mqtt5 else is_clean,
            protocol=MQTTv5 if is_mqtt5 else MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        paho.max_inflight_messages = 0  # callers keep their own count; paho's takes quadratic time
        paho.on_socket_register_write = lambda *_: None  # or the thread below would send CONNECT
        if sends_login and broker.username is not None:
            paho.username_pw_set(broker.username, broker.password)
        if broker.tls:
            paho.tls_set_context(broker.tls)
        if self._will:
            paho.will_set(*self._will, qos=1, retain=True)
        connect = partial(paho.connect, broker.host, broker.port, KEEPALIVE)
        if is_mqtt5 and self._persistent:
            properties = _create_properties(
                PacketTypes.CONNECT,
                SessionExpiryInterval=_NEVER_EXPIRE,
                ReceiveMaximum=MAX_IN_FLIGHT,
            )
            connect = partial(connect, clean_start=False, properties=properties)
        try:
            await asyncio.to_thread(connect)
        except OSError as error:
            if strict and isinstance(error, ssl.SSLCertVerificationError):
                raise SettingsError(broker.describe_certificate_error(error)) from None
            raise ConnectionError(str(error)) from None
        self._paho, self._socket = paho, paho.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        paho.on_connect = lambda _client, _data, *reply: self._set_reply(_CONNACK_ID, reply)
        paho.on_subscribe = paho.on_unsubscribe = paho.on_publish = self._handle_reply
        paho.on_message, paho.on_disconnect = self._buffer_message, self._handle_disconnect
        paho.on_socket_close = lambda *_: self._unregister_socket()
        paho.on_socket_register_write = lambda *_: self._loop.call_soon(self.flush_writes)
        paho.on_socket_unregister_write = lambda *_: self._loop.remove_writer(self._socket)
        self.flush_writes()
        self._resume_reading()

    def _handle_disconnect(self, _client: Any, _data: Any, flags: Any, reason: Any, _: Any) -> None:
        cause = f" ({reason})" if flags.is_disconnect_packet_from_server else ""
        self.abort_connection(ConnectionError(f"the connection closed{cause}"))

    def abort_connection(self, error: Exception) -> None:
        """Close the socket, and make `wait_until_disconnected` raise `error`."""
        if stream := self._socket:
            self._unregister_socket()
            stream.close()
        if not self._closed.done():
            self._closed.set_result(error)

    def _unregister_socket(self) -> None:
        if self._socket:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket = None
            self._paho.on_socket_close = self._paho.on_socket_unregister_write = None
        if self._timer:
            self._timer.cancel()

    async def wait_until_disconnected(self) -> None:
        raise await asyncio.shield(self._closed)

    def _handle_timer(self) -> None:
        self._timer = self._loop.call_later(1, self._handle_timer)
        self._paho.loop_misc()
        self.on_timer()

    async def _wait_for_reply(self, packet_id: int, timeout: float = REPLY_TIMEOUT) -> Any:
        reply = self._replies[packet_id] = self._loop.create_future()
        try:
            await asyncio.wait(
                [reply, self._closed], timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            del self._replies[packet_id]
        if reply.done():
            return reply.result()
        raise self._closed.result() if self._closed.done() else ConnectionError("no reply")

    def _set_reply(self, packet_id: int, reply: Any) -> None:
        if (future := self._replies.get(packet_id)) and not future.done():
            future.set_result(reply)

    def _handle_reply(self, _client: Any, _data: Any, packet_id: int, reason: Any, _: Any) -> None:
        if packet_id in self._replies or isinstance(reason, list):
            self._set_reply(packet_id, reason)
        else:
            self.on_puback(packet_id, reason)

    async def subscribe_to_topics(self, topics: Sequence[str], qos: int = 1) -> bool:
        """Return False if the broker rejects one of `topics`."""
        _, packet_id = self._paho.subscribe([(topic, qos) for topic in topics])
        return not any(code.is_failure for code in await self._wait_for_reply(packet_id))

    def unsubscribe_from_topic(self, topic: str) -> int:
        packet_id: int = self._paho.unsubscribe(topic)[1]
        return packet_id

    async def remove_subscription(self, topic: str) -> bool:
        """Return True if the session had this subscription. This needs MQTT 5."""
        (reason,) = await self._wait_for_reply(self.unsubscribe_from_topic(topic))
        return bool(reason.value == 0)

    async def ping_broker(self) -> None:
        await self._wait_for_reply(self.unsubscribe_from_topic(self._broker.get_topic("ping")))

    def publish_message(self, topic: str, payload: bytes, retain: bool = False) -> int:
        """Queue a message at QoS 1, and return its packet id."""
        packet_id: int = self._paho.publish(topic, payload, 1, retain and self._supports_retain).mid
        return packet_id

    async def publish_and_confirm(self, topic: str, payload: bytes) -> bool:
        """Return True if the broker accepts the message."""
        return not (await self._wait_for_reply(self.publish_message(topic, payload))).is_failure

    def retain_temporarily(self, topic: str, payload: bytes, seconds: int) -> None:
        """Publish a retained message that expires. This needs MQTT 5."""
        properties = _create_properties(PacketTypes.PUBLISH, MessageExpiryInterval=seconds)
        self._paho.publish(topic, payload, 0, self._supports_retain, properties)

    def flush_writes(self) -> None:
        """Write what is queued now, rather than in the next loop iteration."""
        if self._socket and self._paho.want_write():
            self._paho.loop_write()
            if self._socket and self._paho.want_write():
                self._loop.add_writer(self._socket, self.flush_writes)

    def drain_inbox(self) -> list[MQTTMessage]:
        messages, self.inbox, self._inbox_bytes = self.inbox, [], 0
        if self._paused:
            self._resume_reading()
        return messages

    def acknowledge_messages(self, messages: list[MQTTMessage]) -> None:
        for message in messages:
            self._paho.ack(message.mid, message.qos)

    def _buffer_message(self, _client: object, _data: object, message: MQTTMessage) -> None:
        self.inbox.append(message)
        self._inbox_bytes += len(message.payload)
        self.on_message()

    def _resume_reading(self) -> None:
        self._paused = False
        if self._socket:
            self._loop.add_reader(self._socket, self.read_packets)
            # TLS may have buffered bytes that the selector cannot see.
            self._loop.call_soon(self.read_packets)

    def read_packets(self) -> None:
        """Read the available packets, until the inbox is full."""
        while self._socket:
            if len(self.inbox) >= MAX_INBOX_MESSAGES or self._inbox_bytes >= MAX_INBOX_BYTES:
                self._paused = True
                self._loop.remove_reader(self._socket)
                return
            count = len(self.inbox)
            self._paho.loop_read()
            has_tls_bytes = self._broker.tls and self._socket and self._socket.pending()
            if len(self.inbox) == count and not has_tls_bytes:
                return
