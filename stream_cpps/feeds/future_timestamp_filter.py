"""Quarantine ticks with far-future timestamps, so that they cannot advance the shared clock."""

from typing import TYPE_CHECKING

import msgspec

from stream_cpps.common.limits import MIN_TIMESTAMP
from stream_cpps.common.timestamps import SECOND, format_rfc3339
from stream_cpps.events import Tick
from stream_cpps.feeds.counters import FeedCounters

MAX_QUARANTINED = 100
TOLERANCE = 5 * SECOND  # a timestamp at most this far ahead is always accepted
MAX_MARKET_CLOSURE = 5 * 86_400 * SECOND
MIN_REWIND = 3 * 86_400 * SECOND  # a tick that lags by less may come from a delayed symbol
REWIND_TICK_COUNT = 20
MIN_CONFIRMATIONS = 20  # if contradicted or ahead of the wall clock; otherwise one
MAX_CONTRADICTIONS = 1000  # ticks of other symbols; a tick of the same symbol counts as half
GAP_SMOOTHING = 0.05  # EWMA weight of `mean_gap`

if TYPE_CHECKING:

    class TimestampedTick(Tick, frozen=True):
        time: int  # a live feed always gives ns

else:
    TimestampedTick = Tick

type Ticks = list[TimestampedTick]


class QuarantinedTick(msgspec.Struct):
    tick: TimestampedTick
    received_at: int
    confirmation_count: int = 0  # since the last contradiction
    total_confirmation_count: int = 0
    contradiction_count: int = 0


class FutureTimestampFilter(msgspec.Struct):
    """Holds a tick far ahead of `watermark` until later ticks or the wall clock decide on it.

    "Far" is more than the wall time since `watermark` advanced, plus ten times `mean_gap`. So the
    first tick after a real weekend passes at once, and after a replayed one it awaits the next.
    """

    tolerance: int
    watermark: int = MIN_TIMESTAMP  # the latest accepted timestamp
    watermark_wall_time: int = MIN_TIMESTAMP
    mean_gap: float = 0.0
    max_jump: int = 0  # among jumps that elapsed wall time does not explain
    is_unconfirmed: bool = False  # one unconfirmed tick advanced `watermark`
    quarantined: list[QuarantinedTick] = []
    lagging_count: int = 0  # consecutive ticks that contradict `watermark`

    def estimate_feed_time(self, now: int) -> int:
        return self.watermark + max(now - self.watermark_wall_time, 0)

    def filter_ticks(self, ticks: Ticks, now: int, counters: FeedCounters) -> Ticks:
        accepted: Ticks = []
        for tick in ticks:
            if self.lagging_count or self.is_unconfirmed or tick.time < self.watermark:
                self._rewind_if_contradicted(tick, now)
            if self.quarantined:
                self._update_quarantine(tick, counters)
                self._release_confirmed(accepted, now)
            gap = tick.time - self.watermark
            if gap <= 0:
                accepted.append(tick)
            elif gap <= self.tolerance and tick.time <= now:  # the common case, inlined
                self.watermark, self.watermark_wall_time = tick.time, now
                self.mean_gap += GAP_SMOOTHING * (gap - self.mean_gap)
                accepted.append(tick)
            elif tick.time <= self._compute_limit(now):
                self._accept_tick(tick, accepted, now)
            elif all(entry.tick != tick for entry in self.quarantined):
                self.quarantined.append(QuarantinedTick(tick, now))
                self.quarantined.sort(key=lambda entry: entry.tick.time)
        self._release_confirmed(accepted, now)
        return accepted

    def _compute_max_gap(self) -> int:
        return max(self.tolerance, int(10 * self.mean_gap))

    def _compute_limit(self, now: int) -> int:
        if self.watermark == MIN_TIMESTAMP:
            return MIN_TIMESTAMP
        limit = self.estimate_feed_time(now) + self._compute_max_gap()
        is_feed_ahead = self.watermark > self.watermark_wall_time + self.tolerance
        return limit if is_feed_ahead else min(limit, now + self.tolerance)

    def _accept_tick(self, tick: TimestampedTick, accepted: Ticks, now: int) -> None:
        if (gap := tick.time - self.watermark) > 0:
            self.is_unconfirmed = gap > MIN_REWIND
            if self.watermark != MIN_TIMESTAMP:  # clipped, so a session break is one long gap
                self.mean_gap += GAP_SMOOTHING * (min(gap, self._compute_max_gap()) - self.mean_gap)
            self.watermark, self.watermark_wall_time = tick.time, now
        accepted.append(tick)

    def _rewind_if_contradicted(self, tick: TimestampedTick, now: int) -> None:
        """Rewind `watermark`, as the engine rewinds its clock, once a jump proves false."""
        is_far_behind = tick.time < self.watermark - MIN_REWIND
        is_real_time = abs(tick.time - now) <= self.tolerance < self.watermark - now
        self.lagging_count = self.lagging_count + 1 if is_far_behind or is_real_time else 0
        if self.lagging_count >= REWIND_TICK_COUNT or (self.is_unconfirmed and is_far_behind):
            self.watermark, self.watermark_wall_time, self.lagging_count = tick.time, now, 0
        self.is_unconfirmed = False

    def _update_quarantine(self, tick: TimestampedTick, counters: FeedCounters) -> None:
        for entry in self.quarantined:
            is_same_symbol = tick.symbol == entry.tick.symbol
            if tick.time >= entry.tick.time - self.tolerance:
                entry.confirmation_count += tick != entry.tick
                entry.total_confirmation_count += tick != entry.tick
            elif is_same_symbol or tick.time > self.watermark:
                entry.confirmation_count = -1
                entry.contradiction_count += MAX_CONTRADICTIONS // 2 if is_same_symbol else 1
        for index, entry in reversed(list(enumerate(self.quarantined))):
            if entry.contradiction_count >= MAX_CONTRADICTIONS or index >= MAX_QUARANTINED:
                del self.quarantined[index]
                counters.report_error(
                    "future",
                    f"Dropped a tick of {entry.tick.symbol!r} with time "
                    f"{format_rfc3339(entry.tick.time)}, far ahead of the ticks that followed it.",
                )

    def _release_confirmed(self, accepted: Ticks, now: int) -> None:
        while self.quarantined and self._is_confirmed(self.quarantined[0], now):
            entry = self.quarantined.pop(0)
            if self.watermark != MIN_TIMESTAMP and entry.tick.time > self._compute_limit(now):
                self.max_jump = max(self.max_jump, entry.tick.time - self.watermark)
            self._accept_tick(entry.tick, accepted, now)
            self.is_unconfirmed &= entry.confirmation_count <= 0

    def _is_confirmed(self, entry: QuarantinedTick, now: int) -> bool:
        time = entry.tick.time
        if time <= self._compute_limit(now):
            return True
        if self.watermark != MIN_TIMESTAMP and time > max(now, self.watermark) + MAX_MARKET_CLOSURE:
            return entry.confirmation_count >= MAX_QUARANTINED - 1  # no clock skew explains it
        if time > now + self.tolerance:
            return entry.confirmation_count >= MIN_CONFIRMATIONS
        if self.watermark == MIN_TIMESTAMP and time >= now - self.tolerance:
            return True
        if entry.confirmation_count > 0 or entry.total_confirmation_count >= MIN_CONFIRMATIONS:
            return True
        is_uncontradicted = not entry.contradiction_count and now - entry.received_at >= SECOND
        return is_uncontradicted and self._is_within_known_gap(time)

    def _is_within_known_gap(self, time: int) -> bool:
        """Return True if the feed has made jumps of this order. An idle feed confirms nothing."""
        known_gap = 10 * self.max_jump if self.mean_gap else MAX_MARKET_CLOSURE
        is_first = self.watermark == MIN_TIMESTAMP
        return is_first or time - self.watermark <= min(known_gap, MAX_MARKET_CLOSURE)
