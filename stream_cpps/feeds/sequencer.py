"""Deduplicate, filter and reorder a live feed's ticks before the engine.

The caller passes the wall clock as `now`, so a journal replay is deterministic.
"""

from operator import attrgetter
from typing import cast

import msgspec
from sortedcontainers import SortedKeyList

from stream_cpps.common.limits import MIN_TIMESTAMP
from stream_cpps.events import Tick
from stream_cpps.feeds.counters import FeedCounters
from stream_cpps.feeds.future_timestamp_filter import (
    TOLERANCE,
    FutureTimestampFilter,
    Ticks,
    TimestampedTick,
)

MAX_OFFSETS = 200_000  # then the older half is forgotten
MAX_REORDER_BUFFER = 100_000  # ticks


class SymbolOffset(msgspec.Struct, array_like=True, gc=False):
    seq: int = -1
    time: int = MIN_TIMESTAMP
    seq_reset_time: int = MIN_TIMESTAMP


class SequencerState(msgspec.Struct):
    timestamp_filter: FutureTimestampFilter
    offsets: dict[str, SymbolOffset] = {}
    reorder_buffer: list[TimestampedTick] = []


class Sequencer:
    """`reorder` is the time in ns that a tick waits for older ones, or 0."""

    def __init__(
        self, reorder: int, counters: FeedCounters, state: SequencerState | None = None
    ) -> None:
        state = state or SequencerState(FutureTimestampFilter(TOLERANCE + reorder))
        self.timestamp_filter, self._offsets = state.timestamp_filter, state.offsets
        self._reorder, self._counters = reorder, counters
        self.state_changed = False  # by the last call of `process_ticks`
        self._buffer = SortedKeyList(state.reorder_buffer, key=attrgetter("time"))

    def get_state(self) -> SequencerState:
        return SequencerState(self.timestamp_filter, self._offsets, list(self._buffer))

    def filter_duplicates(self, ticks: list[Tick]) -> Ticks:
        """Return the ticks that are not known duplicates, without changing the state."""
        get_offset = self._offsets.get
        new_ticks = [
            tick
            for tick in cast(Ticks, ticks)
            if tick.seq is None
            or (offset := get_offset(tick.symbol)) is None
            or tick.seq > offset.seq
            or tick.time > offset.time
        ]
        self._report_duplicates(len(ticks) - len(new_ticks))
        return new_ticks

    def process_ticks(self, ticks: Ticks, now: int) -> Ticks:
        """Take ticks received at `now`, and return those that are ready for the engine."""
        filtered = self.timestamp_filter.filter_ticks(ticks, now, self._counters)
        ready = self._reorder_ticks(filtered, now) if self._reorder else filtered
        self.state_changed = bool(ticks or filtered or ready)
        accepted, get_offset = [], self._offsets.get
        for tick in ready:
            offset = get_offset(tick.symbol)

            if offset and tick.seq is None and tick.time >= offset.time:
                offset.time = tick.time
            elif offset and tick.seq == offset.seq + 1 and tick.time >= offset.time:
                offset.seq, offset.time = tick.seq, tick.time
            elif not self._handle_sequence_anomaly(tick, offset):
                continue
            accepted.append(tick)
        return accepted

    def _reorder_ticks(self, ticks: Ticks, now: int) -> Ticks:
        self._buffer.update(ticks)
        cutoff = self.timestamp_filter.estimate_feed_time(now) - self._reorder
        count = max(self._buffer.bisect_key_right(cutoff), len(self._buffer) - MAX_REORDER_BUFFER)
        ticks = self._buffer[:count]
        del self._buffer[:count]
        return _sort_ties_by_seq(ticks)

    def _handle_sequence_anomaly(self, tick: TimestampedTick, offset: SymbolOffset | None) -> bool:
        """Update the offset for a tick that is not its symbol's next. Return True to keep it."""
        if offset is None:
            if len(self._offsets) >= MAX_OFFSETS:
                self._evict_oldest_offsets()
            offset = self._offsets[tick.symbol] = SymbolOffset()
        if offset.seq_reset_time > self.timestamp_filter.watermark:  # by a false timestamp
            offset.seq_reset_time = MIN_TIMESTAMP
        if tick.seq is not None:
            is_old_seq = tick.seq <= offset.seq
            if tick.time < offset.seq_reset_time or (is_old_seq and tick.time <= offset.time):
                self._report_duplicates(1)
                return False
            if is_old_seq:
                offset.seq_reset_time = tick.time
            elif offset.seq >= 0 and tick.seq > offset.seq + 1:
                self._counters.report_seq_gap(tick.symbol, offset.seq, tick.seq)
            offset.seq = tick.seq
        watermark = self.timestamp_filter.watermark  # which may have been rewound
        offset.time = min(max(offset.time, tick.time), watermark)
        return True

    def _evict_oldest_offsets(self) -> None:
        symbols = sorted(self._offsets, key=lambda symbol: self._offsets[symbol].time)
        for symbol in symbols[: MAX_OFFSETS // 2]:
            del self._offsets[symbol]

    def _report_duplicates(self, count: int) -> None:
        if count:
            self._counters.report_error("repeated", "Dropped ticks with a duplicate seq.", count)


def _sort_ties_by_seq(ticks: Ticks) -> Ticks:
    """Sort ticks with equal symbol and time by `seq`, among the indexes that they occupy."""
    groups: dict[tuple[str, int], list[int]] = {}
    for index, tick in enumerate(ticks):
        if tick.seq is not None:
            groups.setdefault((tick.symbol, tick.time), []).append(index)
    for indexes in groups.values():
        ordered = sorted((ticks[index] for index in indexes), key=attrgetter("seq"))
        for index, tick in zip(indexes, ordered, strict=True):
            ticks[index] = tick
    return ticks
