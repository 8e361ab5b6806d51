"""Publish ticks, no faster than the slowest reader journals them."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterable

import msgspec
from paho.mqtt.reasoncodes import ReasonCode

from stream_cpps.events import Tick
from stream_cpps.feeds.mqtt.flow_control import MARKER_INTERVAL, PublisherFlowControl
from stream_cpps.feeds.mqtt.publisher import Message, Publisher
from stream_cpps.feeds.wire_format import WireTick, to_wire

log = logging.getLogger("stream_cpps")


class TickPublisher(Publisher):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._flow, self._is_paced = PublisherFlowControl(self.identifier), True
        self._status_topic = self.broker.get_topic("status")
        self._has_seen_service, self._blocked_seconds = False, 0

    async def wait_until_connected(self) -> None:
        while not self.connected:
            await self._wait_for_wakeup(1)

    async def wait_until_online(self) -> None:
        """Return once a service has the status `online` at this broker."""
        while not self._has_seen_service:
            await self._wait_for_wakeup(1)

    async def publish_ticks(self, ticks: AsyncIterable[Tick], batch_size: int = 1) -> int:
        """Send ticks, `batch_size` per message, with a `seq` per symbol. Return their count."""
        counts: Counter[str] = Counter()
        buffered: list[WireTick] = []
        async for tick in ticks:
            wire = to_wire(tick)
            if wire.seq is None:
                wire.seq = counts[tick.symbol]
            counts[tick.symbol] += 1
            buffered.append(wire)
            if len(buffered) == batch_size:
                self._enqueue_ticks(buffered)
                buffered = []
                await self.wait_for_capacity()
        if buffered:
            self._enqueue_ticks(buffered)
        await self.wait_until_confirmed()
        return counts.total()

    def _enqueue_ticks(self, ticks: list[WireTick]) -> None:
        symbol, *others = {tick.symbol for tick in ticks}
        topic = self.broker.get_topic("ticks", None if others else symbol)
        payload = msgspec.json.encode(ticks if len(ticks) > 1 else ticks[0])
        self.enqueue_messages(Message(topic, payload))

    async def _prepare_connection(self) -> None:
        client = self._client
        client.on_message, client.on_timer = self._handle_message, self._handle_timer
        topics = [f"{self._status_topic}/#", f"{self.broker.get_topic('flow/readers')}/+"]
        await client.subscribe_to_topics(topics if client.is_mqtt5 else topics[:1], qos=0)
        await client.ping_broker()  # retained heartbeats arrive before the reply

    def _handle_message(self) -> None:
        for message in self._client.drain_inbox():
            if message.topic.startswith(self._status_topic):
                self._has_seen_service |= message.payload == b"online"
            else:
                self._flow.receive_heartbeat(message)
        self._wakeup.set()
        asyncio.get_running_loop().call_soon(self._send_queued)  # paho holds a lock here

    def _handle_timer(self) -> None:
        self._flow.expire_readers()
        is_blocked = self._is_paced and self._flow.is_blocked and self.connected
        self._blocked_seconds = self._blocked_seconds + 1 if is_blocked else 0
        if self._blocked_seconds == 10:
            log.info("Waiting for a slow reader at %s.", self.name)
        if self._blocked_seconds % 5 == 2:  # a full queue may have dropped the last marker
            self._send_marker()
        self._send_queued()

    def _can_send(self) -> bool:
        return super()._can_send() and not (self._is_paced and self._flow.is_blocked)

    def _send_message(self, message: Message) -> None:
        super()._send_message(message)
        self._flow.sent_count += 1
        if self._flow.sent_count % MARKER_INTERVAL == 0 and self._flow.has_readers:
            self._prepend_messages(self._create_marker())

    def _create_marker(self) -> Message:
        topic = self.broker.get_topic("flow/markers")
        return Message(topic, self._flow.create_marker(), is_optional=True)

    def _send_marker(self) -> None:
        self._prepend_messages(self._create_marker())
        super()._send_message(self._queue.popleft())

    def _handle_rejection(self, message: Message, reason: ReasonCode) -> None:
        super()._handle_rejection(message, reason)
        self._is_paced = False  # no reader will echo a rejected marker
        asyncio.get_running_loop().call_soon(self._send_queued)
