"""The service loop: read a batch, journal it, then acknowledge it and publish its events."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any, Protocol

from stream_cpps.common.timestamps import SECOND
from stream_cpps.engine.engine import Engine
from stream_cpps.events import Event
from stream_cpps.feeds.base import Batch, Feed
from stream_cpps.feeds.updates import Gap, Update
from stream_cpps.feeds.wire_format import drop_steps
from stream_cpps.live.engine_setup import EngineSetup
from stream_cpps.live.journal import JournalEntry
from stream_cpps.live.manifest import SourceConfig
from stream_cpps.live.recovery import ServiceState, recover_state
from stream_cpps.live.sinks import BrokerSink, Sink
from stream_cpps.live.state_directory import StateDirectory

log = logging.getLogger("stream_cpps")

STATS_INTERVAL = SECOND
MISSED_ALARM_INTERVAL = 10 * SECOND
SHUTDOWN_TIMEOUT = 3  # seconds to wait for the last events to be confirmed
ERROR_COUNTERS = ("invalid", "repeated", "missed", "future", "retained", "reconnects", "gaps")


class Observer(AbstractAsyncContextManager[Any], Protocol):
    """Sees each batch of events, without delivery guarantees or backpressure."""

    def handle_events(self, events: list[Event]) -> None:
        """Called in the service's event loop, so it must not block."""


class Service:
    """Resumes from `directory`, which must be locked, if it has state.

    An event is confirmed once all `sinks` have it. `run` enters and exits each of `observers`.
    `position_feed` brings positions and fills, if `feed` is not a broker.
    """

    def __init__(
        self,
        feed: Feed[Any],
        sinks: Sequence[Sink],
        source: SourceConfig,
        setup: EngineSetup,
        directory: StateDirectory | None = None,
        position_feed: Feed[Any] | None = None,
    ) -> None:
        self._position_feed, self._broker_feed = position_feed, position_feed or feed
        self._feed, self._sinks, self._directory = feed, sinks, directory
        self.observers: list[Observer] = []
        self._counts, self._is_shard = feed.counters.counts, source.is_shard
        self._counts.update(dict.fromkeys(("received", "events", *ERROR_COUNTERS), 0))
        self._last_item_time: int | None = None
        self._last_status = (False, 0)  # whether the feed was connected, and the wall time
        self._last_missed_alarm = (0, 0)  # the counter `missed`, and the wall time
        if directory and directory.has_state:
            self._resume_from(directory, source, setup)
        else:
            self._state = ServiceState(setup.create_engine(), source, feed.counters)
            self._save_initial_state()
        feed.features = self.engine.settings.features
        self._state.pipeline.precompile()
        if directory:
            session = self._broker_feed.session = directory.manifest.session
            for index, sink in enumerate(sinks):
                if isinstance(sink, BrokerSink):  # so that an old will cannot come after `online`
                    sink.identifier = f"{session}o{index or ''}"

    def _resume_from(
        self, directory: StateDirectory, source: SourceConfig, setup: EngineSetup
    ) -> None:
        self._state = state = recover_state(directory, self._feed.counters)
        self._broker_feed.record_message_ids(state.message_ids)
        self._broker_feed.resuming = bool(state.message_ids)  # positions may never have been sent
        self._feed.resuming, resend_count = True, len(state.unconfirmed)
        has_changed = setup.update_engine(state.engine)
        has_changed |= state.pipeline.set_source(source)
        is_format_1 = directory.is_format_1(directory.list_indexes("checkpoint")[-1])
        if has_changed or is_format_1 or directory.manifest.gap_cause:
            self._save_initial_state()
        else:
            directory.open_journal()
        log.info("Resumed from %s, with %d events to send again.", directory.path, resend_count)

    def _save_initial_state(self) -> None:
        if self._directory and (cause := self._directory.manifest.gap_cause):
            self._state.skip_used_seqs(cause)
        self._save_checkpoint(is_boundary=True)

    @property
    def engine(self) -> Engine:
        return self._state.engine

    def get_stats(self) -> dict[str, Any]:
        """Return the counters since this process started, and the age of the last input."""
        item_time = self._last_item_time
        lag = None if item_time is None else (time.time_ns() - item_time) / SECOND
        return {"online": self._feed.connected, "lag_seconds": lag, **self._counts}

    async def run(self) -> None:
        """Serve until cancelled, then shut down cleanly."""
        async with AsyncExitStack() as stack:
            for context in (*self._sinks, *self.observers):
                await stack.enter_async_context(context)
            if events := self._state.unconfirmed:
                self._state.unconfirmed = []
                self._send_events(events, is_resend=True)
            for feed in filter(None, (self._feed, self._position_feed)):
                await stack.enter_async_context(feed)
            try:
                while True:
                    await self._process_batch()
            except asyncio.CancelledError:
                self._publish_status(online=False)
                with suppress(TimeoutError):  # then the journal keeps what is unconfirmed
                    async with asyncio.timeout(SHUTDOWN_TIMEOUT):
                        await self._flush_and_checkpoint()
                raise

    async def _process_batch(self) -> None:
        self._commit_batch(await self._feed.read_batch())
        if self._position_feed:
            self._commit_batch(await self._position_feed.read_batch(timeout=0))
        now = time.time_ns()
        self._report_missed_ticks(now)
        was_connected, published_at = self._last_status
        if self._feed.connected != was_connected or abs(now - published_at) > STATS_INTERVAL:
            self._last_status = self._feed.connected, now
            self._publish_status(self._feed.connected)
        advance = self._state.pipeline.get_advance_time(now)
        if advance is not None and await self._feed.is_caught_up():
            self._send_events(self._commit_entry(now, advance=advance))
        for sink in self._sinks:
            await sink.wait_for_capacity()
        if self._directory and self._directory.needs_checkpoint:
            await self._flush_and_checkpoint()

    def _commit_batch(self, batch: Batch[Any]) -> None:
        if batch.items:
            self._counts["received"] += len(batch.items)
            self._last_item_time = batch.items[-1].time
        items, updates = self._filter_duplicates(batch)
        events = self._commit_entry(
            time.time_ns(), items=items, message_ids=batch.message_ids, updates=updates
        )
        batch.acknowledge()  # first, so that the broker sends more while the events are encoded
        self._send_events(events)

    def _filter_duplicates(self, batch: Batch[Any]) -> tuple[list[Any], list[tuple[int, Update]]]:
        """Return the new items, and the updates with their indexes among those."""
        filter_duplicates = self._state.pipeline.filter_duplicates
        items, updates, start = [], [], 0
        for index, update in batch.updates:
            items += filter_duplicates(batch.items[start:index])
            updates.append((len(items), update))
            start = index
        return items + filter_duplicates(batch.items[start:]), updates

    def _report_missed_ticks(self, now: int) -> None:
        reported_count, reported_at = self._last_missed_alarm
        count = self._counts["missed"] - reported_count
        if count and abs(now - reported_at) > MISSED_ALARM_INTERVAL:
            self._last_missed_alarm = self._counts["missed"], now
            gap = Gap(f"Gaps in the ticks' seq show that {count:,} are missing.")
            self._send_events(self._commit_entry(now, updates=[(0, gap)]))

    def _commit_entry(self, now: int, **fields: Any) -> list[Event]:
        """Apply an entry, and return its events once it is durable."""
        confirmed_seq = min(sink.confirmed_seq for sink in self._sinks)
        entry: JournalEntry[Any] = JournalEntry(now, confirmed_seq, **fields)
        events = self._state.apply_entry(entry)
        if events is not None and self._directory:
            self._directory.append_entry(entry)
        return events or []

    def _send_events(self, events: list[Event], *, is_resend: bool = False) -> None:
        if not events:
            return
        public_events = drop_steps(events) if self._is_shard else events
        self._counts["events"] += 0 if is_resend else len(public_events)
        for sink in self._sinks:
            send = sink.resend_events if is_resend else sink.send_events
            send(events if isinstance(sink, BrokerSink) else public_events)
        for observer in self.observers:
            observer.handle_events(public_events)

    def _publish_status(self, online: bool) -> None:
        for sink in self._sinks:
            sink.publish_status(online, self.get_stats())

    async def _flush_and_checkpoint(self) -> None:
        for sink in self._sinks:
            await sink.wait_until_confirmed()
        self._save_checkpoint()

    def _save_checkpoint(self, *, is_boundary: bool = False) -> None:
        if self._directory:
            checkpoint = self._state.create_checkpoint(list(self._broker_feed.message_ids.values()))
            self._directory.save_checkpoint(checkpoint, is_boundary=is_boundary)
