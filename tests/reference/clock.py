"""Detects false timestamps, and the gaps after which a symbol restarts its warm-up."""

import math
from dataclasses import dataclass

SECOND = 10**9
DAY = 86_400 * SECOND


@dataclass
class Jump:
    origin: int
    target: int
    symbol: str
    tick_index: int  # among the accepted ticks
    earlier_max_gap: int


class Clock:
    def __init__(self):
        self.watermark, self.tick_count, self.mean_gap, self.max_gap = -math.inf, 0, 0.0, 0
        self.jumps, self.contradicted_jump, self.contradiction_count = [], None, 0

    def get_age(self, jump):
        return self.tick_count - jump.tick_index

    def record_tick(self, time, symbol):
        """Count an accepted tick."""
        if 0 < (gap := time - self.watermark) < math.inf:
            if gap > max(10 * SECOND, 2 * self.mean_gap):
                self.record_jump(Jump(self.watermark, time, symbol, self.tick_count, self.max_gap))
            self.max_gap = max(self.max_gap, gap)
            clipped_gap = min(gap, 10 * self.mean_gap)
            self.mean_gap = (15 * self.mean_gap + clipped_gap) / 16 if self.mean_gap else gap
        self.watermark, self.tick_count = max(self.watermark, time), self.tick_count + 1
        self.jumps = [jump for jump in self.jumps if self.get_age(jump) <= 10_000]

    def record_jump(self, jump):
        if len(self.jumps) == 8:
            self.jumps.remove(
                min(self.jumps, key=lambda j: (j.target - j.origin) / (1 + self.get_age(j)))
            )
        self.jumps.append(jump)

    def revert_false_jump(self, time, symbol):
        """Count a valid tick as evidence. If it proves a jump false, revert and return the jump."""
        jump = next((j for j in self.jumps if j.origin <= time < j.target), None)
        if jump is None:
            last = self.contradicted_jump
            if not (last and symbol == last.symbol and time >= last.target):
                self.contradiction_count = 0
            return None
        is_near_origin = time - jump.origin < jump.target - time
        if time > jump.origin:
            is_continued = self.contradiction_count and jump is self.contradicted_jump
            self.contradiction_count = (
                self.contradiction_count + 1 if is_continued else int(is_near_origin)
            )
            self.contradicted_jump = jump
        is_extreme = jump.earlier_max_gap and (
            jump.target - jump.origin > max(7 * DAY, 20 * jump.earlier_max_gap)
        )
        is_single_tick = is_extreme and is_near_origin and self.get_age(jump) == 1
        if not (is_single_tick or self.contradiction_count >= 20):
            return None
        self.watermark, self.max_gap = jump.origin, jump.earlier_max_gap
        self.jumps = [earlier for earlier in self.jumps if earlier.origin < jump.origin]
        self.contradiction_count = 0
        return jump


class SymbolTimeline:
    """A symbol's last timestamp, and the models that belong to it."""

    def __init__(self, time, create_model):
        self.time, self.create_model, self.model = time, create_model, create_model()
        self.gap_count, self.mean_gap = 0, 0.0
        self.previous_model, self.restart_time, self.is_restarted = None, None, False

    def record_tick(self, time):
        gap, self.time = time - self.time, time
        if gap > (max(250 * self.mean_gap, 30 * DAY) if self.gap_count else 400 * DAY):
            self.previous_model, self.model = self.model, self.create_model()
            self.restart_time, self.is_restarted = time, True
        if gap:
            self.gap_count += 1
            self.mean_gap += (gap - self.mean_gap) / min(self.gap_count, 100)

    def revert_jump(self, jump):
        if self.time >= jump.target:
            self.time = jump.origin
            if self.previous_model and self.restart_time >= jump.target:
                self.model, self.previous_model, self.is_restarted = self.previous_model, None, True
