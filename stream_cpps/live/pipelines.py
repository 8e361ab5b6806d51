"""From journal entries to events. The same entries always give the same events."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Protocol

import msgspec
from sortedcontainers import SortedKeyList

from stream_cpps.common.limits import MIN_TIMESTAMP
from stream_cpps.common.timestamps import SECOND
from stream_cpps.engine.engine import Engine
from stream_cpps.engine.external_intervals import (
    create_shard_step,
    rewind_clock,
    select_from_intervals,
)
from stream_cpps.engine.recorded_input import declare_nanoseconds
from stream_cpps.errors import InputError
from stream_cpps.evaluation.pairs import get_first_pair
from stream_cpps.events import Event, Interval, Tick
from stream_cpps.feeds.counters import FeedCounters
from stream_cpps.feeds.future_timestamp_filter import TimestampedTick
from stream_cpps.feeds.sequencer import Sequencer, SequencerState
from stream_cpps.feeds.wire_format import WireInterval
from stream_cpps.live.journal import JournalEntry
from stream_cpps.live.manifest import SourceConfig

MAX_REAL_TIME_LAG = 60 * SECOND  # a feed with a larger lag is a replay or is delayed
GRACE_PERIOD = SECOND  # for ticks in flight when their bar ends
MAX_MERGE_BUFFER = 1_000_000  # intervals

ShardInterval = WireInterval[int]


class Pipeline(Protocol):
    engine: Engine
    item_type: Any  # the type of an entry's items

    def filter_duplicates(self, items: list[Any]) -> list[Any]:
        """Return the items that are not known duplicates."""

    def get_advance_time(self, now: int) -> int | None:
        """Return the time to advance to, if no input is in flight."""

    def apply_entry(self, entry: JournalEntry[Any]) -> list[Event] | None:
        """Return the events, or None if the entry changed nothing."""

    def set_source(self, source: SourceConfig) -> bool:
        """Adopt a restart's symbols. Return True if the state has changed."""

    def encode_state(self) -> bytes: ...

    def precompile(self) -> None:
        """Compile on a temporary engine, so that the connection cannot time out meanwhile."""


class TickPipeline:
    item_type = TimestampedTick

    def __init__(
        self, engine: Engine, source: SourceConfig, counters: FeedCounters, state: bytes | None
    ) -> None:
        saved = msgspec.msgpack.decode(state, type=SequencerState) if state else None
        self.engine, self.sequencer = engine, Sequencer(source.reorder, counters, saved)
        self._grace_period = GRACE_PERIOD + source.reorder
        self._counters, self._advanced_to = counters, MIN_TIMESTAMP
        declare_nanoseconds(engine)
        self._is_shard, self._first_pair = source.is_shard, get_first_pair(engine.settings)

    def filter_duplicates(self, items: list[Tick]) -> list[TimestampedTick]:
        return self.sequencer.filter_duplicates(items)

    def get_advance_time(self, now: int) -> int | None:
        clock, bar_length = self.sequencer.timestamp_filter, self.engine.settings.bar_length
        lag = abs(clock.watermark_wall_time - clock.watermark)
        if not bar_length or clock.watermark == MIN_TIMESTAMP or lag > MAX_REAL_TIME_LAG:
            return None
        end = clock.watermark - clock.watermark % bar_length + bar_length
        deadline = clock.estimate_feed_time(now) - self._grace_period
        return end if self._advanced_to < end <= deadline else None

    def apply_entry(self, entry: JournalEntry[TimestampedTick]) -> list[Event] | None:
        update = self._update_shard if self._is_shard else self.engine.update
        events: list[Event] = []
        for tick in self.sequencer.process_ticks(entry.items, entry.received_at):
            try:
                events += update(
                    tick.time, tick.symbol, tick.price,
                    tick.high, tick.low, tick.forecast, tick.seq, tick.features,
                )  # fmt: skip
            except InputError as error:  # or the broker would redeliver it to every restart
                self._counters.report_error("invalid", f"Skipped a tick: {error}")
        if entry.advance is not None:
            self._advanced_to = entry.advance
            advance_events = self.engine.advance(entry.advance)
            events += self._add_steps(advance_events) if self._is_shard else advance_events
        return events if self.sequencer.state_changed or entry.advance is not None else None

    def _update_shard(self, *tick: Any) -> Sequence[Event]:
        return self._add_steps(self.engine.update(*tick))

    def _add_steps(self, events: Sequence[Event]) -> list[Event]:
        """Put a `ShardStep` before each interval of the first pair."""
        result: list[Event] = []
        for event in events:
            if type(event) is Interval and (event.confidence, event.horizon) == self._first_pair:
                result.append(create_shard_step(self.engine, event))
            result.append(event)
        return result

    def set_source(self, source: SourceConfig) -> bool:
        return False

    def encode_state(self) -> bytes:
        return msgspec.msgpack.encode(self.sequencer.get_state())

    def precompile(self) -> None:
        engine = Engine()
        engine.update(0, "A", 1.0)
        engine.advance(1)


class MergeState(msgspec.Struct):
    latest: dict[str, tuple[int, int]]  # each symbol's last time and seq
    absent: set[str] = set()
    merge_buffer: list[ShardInterval] = []
    retracted: dict[str, tuple[int, int]] = {}  # the same, of its last retracted interval
    released_time: int = MIN_TIMESTAMP  # of the last interval given to the engine


class IntervalPipeline:
    """Merges the shards' intervals in time order, and selects from them.

    An interval waits until every symbol has reached its timestamp. A symbol that blocks the
    others for `source.reorder` ns is absent until its next interval.
    """

    item_type = ShardInterval

    def __init__(
        self, engine: Engine, source: SourceConfig, counters: FeedCounters, state: bytes | None
    ) -> None:
        merge = MergeState(dict.fromkeys(source.selection_symbols or (), (MIN_TIMESTAMP, -1)))
        if state:
            merge = msgspec.msgpack.decode(state, type=MergeState)
        self.engine, self._timeout, self._counters = engine, source.reorder, counters
        self._latest, self._absent, self._retracted = merge.latest, merge.absent, merge.retracted
        self._buffer = SortedKeyList(merge.merge_buffer, key=attrgetter("time", "symbol"))
        self._released_time = merge.released_time
        self._blocked: tuple[int, int] | None = None  # the blocked timestamp, and the wall time

    def filter_duplicates(self, items: list[ShardInterval]) -> list[ShardInterval]:
        pairs = {get_first_pair(self.engine.settings), (None, None)}
        first = [item for item in items if (item.confidence, item.horizon) in pairs]
        return [item for item in first if self._is_new(item)]

    def set_source(self, source: SourceConfig) -> bool:
        symbols = source.selection_symbols or []
        if self._latest.keys() == {*symbols}:
            return False
        self._latest = {name: self._latest.get(name, (MIN_TIMESTAMP, -1)) for name in symbols}
        self._absent.intersection_update(symbols)
        if self._absent == self._latest.keys():  # the watermark needs one present symbol
            self._absent.clear()
        for item in [item for item in self._buffer if item.symbol not in self._latest]:
            self._buffer.remove(item)
        return True

    def _is_new(self, item: ShardInterval) -> bool:
        time, seq = self._latest[item.symbol]
        is_newer = item.time > time or item.seq > seq
        return is_newer and (item.time, item.seq) != self._retracted.get(item.symbol)

    def get_advance_time(self, now: int) -> int | None:
        if not self._buffer:
            return None
        first_time: int = self._buffer[0].time
        if self._blocked is None or self._blocked[0] != first_time:
            self._blocked = first_time, now
        return first_time if now - self._blocked[1] > self._timeout else None

    def apply_entry(self, entry: JournalEntry[ShardInterval]) -> list[Event] | None:
        if not entry.items and entry.advance is None:
            return None
        events: list[Event] = []
        for item in entry.items:
            if self._is_new(item):
                if item.time < self._latest[item.symbol][0]:
                    events += self._retract_interval(item.symbol, item.time)
                self._latest[item.symbol] = item.time, item.seq
                self._absent.discard(item.symbol)
                self._buffer.add(item)
        if entry.advance is not None or len(self._buffer) > MAX_MERGE_BUFFER:
            self._mark_absent_symbols()
        watermark = min(
            time for name, (time, _) in self._latest.items() if name not in self._absent
        )
        count = self._buffer.bisect_key_left((watermark + 1,))
        ready = self._buffer[:count]
        del self._buffer[:count]
        if ready:
            self._released_time = max(self._released_time, ready[-1].time)
            events += select_from_intervals(self.engine, ready)
        return events

    def _retract_interval(self, symbol: str, time: int) -> list[Event]:
        """Follow a shard that has rewound its clock to `time`, after false timestamps."""
        self._retracted[symbol] = self._latest[symbol]
        buffered = [item for item in self._buffer.irange_key((time + 1,)) if item.symbol == symbol]
        for item in buffered:
            self._buffer.remove(item)
        if buffered and self._released_time <= time:  # the engine has seen none of them
            return []
        self._released_time = time
        return rewind_clock(self.engine, symbol, time)

    def _mark_absent_symbols(self) -> None:
        first_time = self._buffer[0].time
        lagging = {name for name, (time, _) in self._latest.items() if time < first_time}
        lagging -= self._absent
        self._absent |= lagging
        self._counters.report_error("absent", f"Selecting without {sorted(lagging)}.", len(lagging))

    def encode_state(self) -> bytes:
        fields = self._latest, self._absent, list(self._buffer), self._retracted
        return msgspec.msgpack.encode(MergeState(*fields, self._released_time))

    def precompile(self) -> None:
        select_from_intervals(Engine(), [WireInterval(0, 0, "A", 1.0, 0.0, -1.0, 1.0, 0.1)])


def create_pipeline(
    engine: Engine, source: SourceConfig, counters: FeedCounters, state: bytes | None
) -> Pipeline:
    pipeline_type = IntervalPipeline if source.selection_symbols else TickPipeline
    return pipeline_type(engine, source, counters, state)
