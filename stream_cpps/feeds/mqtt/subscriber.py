"""Ticks, or intervals, from an MQTT broker."""

import asyncio
import logging
import math
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from paho.mqtt.client import MQTTMessage

from stream_cpps.common.timestamps import parse_duration
from stream_cpps.errors import SettingsError
from stream_cpps.events import Tick
from stream_cpps.feeds import wire_format
from stream_cpps.feeds.base import POLL_INTERVAL, Batch, Feed, TickFeed, parse_symbols
from stream_cpps.feeds.mqtt.client import MqttClient, generate_client_id
from stream_cpps.feeds.mqtt.flow_control import MIN_PROBE_BACKLOG, ReaderFlowControl
from stream_cpps.feeds.mqtt.url import BrokerUrl
from stream_cpps.feeds.updates import Gap, Update, decode_updates
from stream_cpps.feeds.wire_format import MessageDecoder, WireInterval, WireTick

log = logging.getLogger("stream_cpps")


class Subscriber[Item: Tick | WireInterval[int]](Feed[Item]):
    """Reads a topic for each symbol, in a persistent session."""

    _decoder: MessageDecoder[Any, Item]

    def __init__(self, url: str, kind: str, symbols: str | Sequence[str] | None) -> None:
        self._broker = broker = BrokerUrl(url)
        self._root = broker.get_topic(kind)
        self._optional_topics: list[str] = []
        names = None if symbols is None else parse_symbols(symbols)
        topics = [broker.get_topic(kind, symbol) for symbol in names or ()]
        topics = [self._root, *topics] if topics else [f"{self._root}/#"]
        super().__init__(broker.name, [broker.share_prefix + topic for topic in topics])
        self.symbols, self._symbol_filter = names, frozenset(names or ())
        self._temporary_session, self._session_created = generate_client_id(), False
        self._update_topics: dict[str, str] = {}
        self._gaps: list[Gap] = []
        self._overflow_time = -math.inf
        self._client: MqttClient | None = None

    def subscribe_to_positions(self) -> None:
        """Also read the topics `positions` and `fills`, into `Batch.updates`."""
        self._update_topics = {self._broker.get_topic(k): k for k in ("positions", "fills")}
        self._optional_topics += self._update_topics

    async def _run_connection(self) -> None:
        while self._has_buffered_input():  # a broker that crashed would not send them again
            await asyncio.sleep(POLL_INTERVAL)
        session, strict = self.session or self._temporary_session, not self._has_connected
        self._flow = flow = ReaderFlowControl(self._broker, session, self._report_overflow)
        has_flow_control = await flow.probe_offline_queue(strict=strict)
        self._client = client = MqttClient(self._broker, session, persistent=True)
        client.on_message = self._wakeup.set
        async with client.open_connection(strict=strict):
            expects_session = self.resuming or self._has_connected or self._session_created
            if expects_session and not client.session_present:
                self._gaps.append(Gap(f"{self.name} has lost the session and its queued input."))
            await self._subscribe_to_input(client)
            if has_flow_control:
                await flow.start_heartbeat(client)
            elif strict and client.is_mqtt5:
                log.warning(
                    "%s denies writing to %s/#, so an overflow of its queue cannot be detected. "
                    "Allow that topic in the ACL.", self.name, self._broker.get_topic("flow"),
                )  # fmt: skip
            log.info("Subscribed to %s.", self.name)
            self._set_connected()
            try:
                await client.wait_until_disconnected()
            finally:
                flow.stop_heartbeat()

    async def _subscribe_to_input(self, client: MqttClient) -> None:
        if self.subscription and not await client.subscribe_to_topics(self.subscription):
            raise SettingsError(f"{self.name} refused the subscription. Check its ACL.")
        if (topics := self._optional_topics) and not await client.subscribe_to_topics(topics):
            log.warning("%s refused one of the subscriptions %.300s.", self.name, ", ".join(topics))

    def _report_invalid(self, symbol: str, cause: str) -> None:
        self.counters.report_error("invalid", f"Skipped input for {symbol!r:.60}: {cause}.")

    def _report_overflow(self) -> None:
        if time.monotonic() - self._overflow_time > 1:  # one overflow drops many probes
            self._overflow_time = time.monotonic()
            self._gaps.append(
                Gap(
                    f"{self.name} dropped messages, probably because its queue was full. With "
                    "Mosquitto, set max_queued_messages to 0."
                )
            )

    async def __aexit__(self, *_: object) -> None:
        await super().__aexit__()
        if self.session is None:  # or the broker would keep queueing
            await self.delete_session()

    async def create_session(self) -> None:
        self._session_created = await self._update_session(persistent=True)

    async def delete_session(self) -> None:
        if self._session_created or self._has_connected:
            await self._update_session(persistent=False)

    async def _update_session(self, *, persistent: bool) -> bool:
        """Create the session with its subscriptions, or delete it. Return True on success."""
        session = self.session or self._temporary_session
        client = MqttClient(self._broker, session, persistent=persistent)
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(2), client.open_connection(strict=persistent):
                if persistent:
                    await self._subscribe_to_input(client)
                    if client.is_mqtt5:
                        flow = ReaderFlowControl(self._broker, session, self._report_overflow)
                        await flow.announce_reader(client)
                return True
        return False

    def _has_buffered_input(self) -> bool:
        return bool(self._client and self._client.inbox)

    def _drain_buffer(self) -> Batch[Item]:
        if self._client is None:
            return Batch([])
        messages, flow = self._client.drain_inbox(), self._flow
        items: list[Item] = []
        updates: list[tuple[int, Update]] = []
        message_ids, flow_messages = [], []
        for message in messages:
            if (topic := message.topic) in flow.topics:
                flow.receive_probe(message)
                flow_messages.append(message)
                continue
            checksum = zlib.crc32(message.payload, zlib.crc32(self._get_suffix(topic).encode()))
            message_id = message.mid << 32 | checksum
            if message.dup and self._is_known_message(message_id):
                self.counters.report_error("repeated", "Dropped a redelivered message.")
                continue
            message_ids.append(message_id)
            if kind := self._update_topics.get(topic):
                decoded = decode_updates(kind, bytes(message.payload), message.retain)
                updates += [(len(items), update) for update in decoded]
            else:
                items += self._decode_items(message, topic)
        self.record_message_ids(message_ids)
        updates += [(len(items), gap) for gap in self._gaps]
        self._gaps.clear()
        acknowledge = partial(_acknowledge_batch, self._client, flow, messages, flow_messages)
        return Batch(items, message_ids, acknowledge, updates)

    def _get_suffix(self, topic: str) -> str:
        return unquote(topic[len(self._root) + 1 :])

    def _decode_items(self, message: MQTTMessage, topic: str) -> list[Item]:
        if not topic.startswith(self._root):  # an earlier start subscribed to it
            return []
        symbol = self._get_suffix(topic)
        if message.retain:
            self.counters.report_error("retained", f"Skipped a retained tick of {symbol!r}.")
            return []
        return self._decode_payload(message, symbol)

    def _decode_payload(self, message: MQTTMessage, symbol: str) -> list[Item]:
        items = self._decoder.decode_message(message.payload, symbol)
        if not self._symbol_filter:
            return items
        if symbol and symbol not in self._symbol_filter and self._client:  # from an earlier start
            self._client.unsubscribe_from_topic(self._broker.share_prefix + message.topic)
        return [item for item in items if item.symbol in self._symbol_filter]

    async def _ping_server(self) -> None:
        assert self._client
        await self._client.ping_broker()


def _acknowledge_batch(
    client: MqttClient,
    flow: ReaderFlowControl,
    messages: list[MQTTMessage],
    flow_messages: list[MQTTMessage],
) -> None:
    if not messages:
        return
    client.read_packets()  # the backlog may have grown while the batch was processed
    if len(messages) - len(flow_messages) + len(client.inbox) >= MIN_PROBE_BACKLOG:
        flow.send_probe()
    client.acknowledge_messages(messages)
    for message in flow_messages:
        flow.echo_marker(message)
    client.flush_writes()


class Mqtt(Subscriber[Tick], TickFeed):
    """The ticks on `cpps/ticks/#`, in their order of arrival.

    Parameters
    ----------
    url : str
        `mqtt://host:port/prefix`, or `mqtts://` for TLS.
    symbols : str or sequence of str, optional
        Subscribe to these symbols only.
    reorder : str, optional
        How long a tick waits for older ones, such as "200ms".
    features : sequence of str
        The keys of a tick's `features` to pass on to the engine.
    """

    def __init__(
        self,
        url: str,
        symbols: str | Sequence[str] | None = None,
        *,
        reorder: str | None = None,
        features: Sequence[str] = (),
    ) -> None:
        super().__init__(url, "ticks", symbols)
        self.reorder = parse_duration(reorder, "reorder") if reorder else 0
        self.features = features
        self._decoder = MessageDecoder(WireTick, self._convert_tick, self._report_invalid)

    def _convert_tick(self, wire: WireTick, topic_symbol: str) -> Tick:
        return wire_format.to_tick(wire, topic_symbol, self.features)


class MqttIntervals(Subscriber[WireInterval[int]]):
    """The intervals that other services publish for these symbols, or their `ShardStep` copies."""

    def __init__(self, url: str, symbols: str | Sequence[str]) -> None:
        super().__init__(url, "intervals", symbols)
        self._decoder = MessageDecoder(
            WireInterval[str], wire_format.to_interval, self._report_invalid
        )
        self._step_root = self._broker.get_topic("flow/steps")
        self._optional_topics += [
            self._broker.get_topic("flow/steps", s) for s in self._symbol_filter
        ]
        self._symbols_with_steps: set[str] = set()

    def _decode_items(self, message: MQTTMessage, topic: str) -> list[WireInterval[int]]:
        root, _, level = topic.rpartition("/")
        symbol = unquote(level)
        if root == self._step_root:
            self._symbols_with_steps.add(symbol)
        elif root != self._root or message.retain or symbol in self._symbols_with_steps:
            return []
        return self._decode_payload(message, symbol)


class MqttPositions(Mqtt):
    """Positions and fills only, for a service whose ticks come from an exchange."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.subscription = []
        self.subscribe_to_positions()
