"""Tracks which symbols have updated in the open round, and which are stale."""

import math
from collections import Counter, defaultdict

TIMEOUT_FACTOR = 20


class Rounds:
    def __init__(self, has_bars):
        self.has_bars = has_bars
        self.step_count, self.last_steps, self.live, self.next_check = 0, {}, set(), 0
        self.gap_sums = defaultdict(lambda: (0.0, 0.0))  # decaying sums of gaps and their squares
        self.timestamps = {}  # the latest of each live symbol that counts toward the open round
        self.step_counts, self.previous_count, self.has_repeat = Counter(), 0, False
        self.time = self.closed_time = self.closed_majority_time = -math.inf
        self.majority_time, self.max_offset = None, 0.0
        self.period, self.regularity, self.closed_count = 0.0, 0.0, 0

    def forget_symbol(self, symbol):
        self.last_steps.pop(symbol, None)
        self.gap_sums.pop(symbol, None)

    def count_latest_symbols(self):
        return list(self.timestamps.values()).count(self.time)

    def count_recent_symbols(self, minimum=0):
        return min(max(self.previous_count, len(self.step_counts), minimum), len(self.live))

    def is_regular(self):
        return self.regularity > 0.5

    def get_min_timeout(self):
        return TIMEOUT_FACTOR * max(self.count_recent_symbols() - 1, 1)

    def get_stale_timeout(self, symbol):
        """Return the timeout, in steps of other symbols."""
        total, squares = self.gap_sums[symbol]
        expected_gap = squares / total if total else 0
        return max(TIMEOUT_FACTOR * expected_gap, self.get_min_timeout())

    def has_late_steps(self, next_time):
        """Return whether the open round is so near the last one that it is part of it."""
        delay, silence = self.time - self.closed_time, next_time - self.time
        return (self.is_regular() and delay < self.period / 2 < silence) or 20 * delay < silence

    def is_complete(self):
        return bool(self.timestamps) and self.timestamps.keys() == self.live

    def ends_before(self, time, symbol=None):
        if time <= self.time or not self.timestamps:
            return False
        if self.is_complete():
            return True
        expected_count = self.count_recent_symbols(2) if self.is_regular() else len(self.live)
        if self.majority_time is None and self.count_latest_symbols() > expected_count / 2:
            self.majority_time = self.time
        is_repeat = symbol in self.timestamps
        if self.majority_time is not None:
            return is_repeat or time - self.majority_time > 2 * self.max_offset
        if not self.is_regular() or self.has_late_steps(time):
            return False
        has_majority = len(self.timestamps) > expected_count / 2
        return time - self.time >= 0.75 * self.period or (is_repeat and has_majority)

    def record_step(self, time, symbol):
        """Return the symbols that this step leaves stale."""
        if time > self.time and self.timestamps and self.has_late_steps(time):
            self.timestamps, self.majority_time = {}, None
            self.max_offset = max(self.max_offset, self.time - self.closed_majority_time)
        is_due = self.is_regular() and time - self.closed_time >= 0.75 * self.period
        may_join = symbol in self.live or self.timestamps or is_due or not self.live
        if gap := self.step_count - self.last_steps.get(symbol, self.step_count):
            gap = gap if symbol in self.live else min(gap, self.get_stale_timeout(symbol))
            total, squares = self.gap_sums[symbol]
            self.gap_sums[symbol] = 0.99 * total + gap, 0.99 * squares + gap**2
        self.live.add(symbol)
        self.step_count += 1
        self.last_steps[symbol] = self.step_count
        self.step_counts[symbol] += 1
        if time > self.closed_time and (self.has_bars or may_join):
            self.has_repeat |= symbol in self.timestamps
            self.timestamps[symbol], self.time = time, max(time, self.time)
        return self.retire_stale_symbols()

    def retire_stale_symbols(self):
        """A timeout that has shortened since the last check takes effect at the next one."""
        self.next_check = min(self.next_check, self.step_count + self.get_min_timeout())
        if self.step_count <= self.next_check:
            return set()
        deadlines = {s: self.last_steps[s] + self.get_stale_timeout(s) for s in self.live}
        stale = {symbol for symbol, deadline in deadlines.items() if self.step_count > deadline}
        self.live, self.next_check = self.live - stale, min(deadlines.values())
        self.timestamps = {s: t for s, t in self.timestamps.items() if s not in stale}
        return stale

    def close_round(self):
        """Return the symbols that counted toward the round, and each symbol's step count."""
        if self.majority_time is not None:
            self.max_offset = max(0.99 * self.max_offset, self.time - self.majority_time)
        if self.closed_time > -math.inf:
            self.update_period(self.time - self.closed_time)
        updated_symbols, step_counts = set(self.timestamps), self.step_counts
        self.closed_time = self.time
        self.closed_majority_time = self.time if self.majority_time is None else self.majority_time
        self.timestamps, self.step_counts, self.previous_count = {}, Counter(), len(step_counts)
        self.majority_time, self.has_repeat = None, False
        return updated_symbols, step_counts

    def update_period(self, spacing):
        is_on_time = abs(spacing - self.period) < self.period / 4
        is_shared = self.majority_time is not None or (
            self.count_latest_symbols() > max(len(self.timestamps), 2) / 2
        )
        is_regular = not self.has_repeat and (is_on_time or (is_shared and spacing > self.period))
        self.closed_count += 1
        self.regularity += (is_regular - self.regularity) / min(self.closed_count + 1, 16)
        if is_on_time:
            self.period += 0.1 * (spacing - self.period)
        elif self.is_regular():
            self.period *= 1.01 if spacing > self.period else 0.95
        else:
            self.period = spacing

    def rewind_to(self, time):
        self.time, self.closed_time = min(self.time, time), min(self.closed_time, time)
        self.closed_majority_time = min(self.closed_majority_time, time)
        self.timestamps = {symbol: min(t, time) for symbol, t in self.timestamps.items()}
        self.majority_time, self.max_offset = None, 0.0
