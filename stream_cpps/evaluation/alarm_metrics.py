"""Alarm counts, in which a jump that was reversed counts as a bad print and not as a split."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cpps.core.outliers import CONFIRMATION_STEPS
from stream_cpps.io.raw_table import TIME

MAX_ALARMS = 100
TAIL_ROWS = 8192


class AlarmRow(NamedTuple):
    time: int
    symbol: str
    kind: str
    detail: str
    ratio: float | None


@dataclass(slots=True)
class _OpenJump:
    alarm: AlarmRow
    step_count: int = 0  # of its symbol after it, in earlier results

    def count_steps(self, times: dict[str, NDArray[np.int64]], end: int = 2**63 - 1) -> int:
        """Return the number of steps after the jump and before the time `end`."""
        own_times = times.get(self.alarm.symbol, np.empty(0, np.int64))
        start = own_times.searchsorted(self.alarm.time, "right")
        return self.step_count + int(own_times.searchsorted(end) - start)


def _group_times(steps: pl.DataFrame, symbols: set[str]) -> dict[str, NDArray[np.int64]]:
    if not symbols:
        return {}
    rows = steps.select("symbol", pl.col("time").to_physical())
    groups = rows.filter(pl.col("symbol").is_in(list(symbols))).group_by("symbol").agg("time")
    return dict(zip(groups["symbol"], map(np.sort, groups["time"].to_numpy()), strict=True))


class AlarmMetrics:
    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.splits: dict[AlarmRow, None] = {}  # an ordered set of jumps the size of a split
        self.bad_prints: list[AlarmRow] = []  # the jumps that were reversed
        self.suspended: dict[str, int] = {}  # the time of each suspension that has not ended
        self.unpriced: dict[str, int] = {}  # the time of each symbol's first such alarm
        self._latest = deque[AlarmRow](maxlen=2 * MAX_ALARMS)  # half may be reversed jumps
        self._open_jumps: dict[str, _OpenJump] = {}

    def add_alarms(self, alarms: pl.DataFrame, steps: pl.DataFrame) -> None:
        """`steps` has the time and symbol of each step in the same result."""
        reversed_symbols = set(alarms.filter(kind="bad_print")["symbol"])
        times = _group_times(steps, reversed_symbols)
        for alarm in map(AlarmRow._make, alarms.cast({"time": pl.Int64}).iter_rows()):
            self.counts[alarm.kind] += 1
            self._latest.append(alarm)
            match alarm.kind:
                case "jump":
                    self._open_jumps[alarm.symbol] = _OpenJump(alarm)
                    if alarm.ratio:
                        self.splits[alarm] = None
                case "bad_print" if jump := self._open_jumps.pop(alarm.symbol, None):
                    if self.is_reversed(jump.alarm, jump.count_steps(times, alarm.time)):
                        self.counts["jump"] -= 1
                        self.splits.pop(jump.alarm, None)
                        self.bad_prints.append(jump.alarm)
                case "suspended":
                    self.suspended[alarm.symbol] = alarm.time
                case "resumed":
                    self.suspended.pop(alarm.symbol, None)
                case "unpriced":
                    self.unpriced.setdefault(alarm.symbol, alarm.time)
        self._close_jumps(steps)

    def is_reversed(self, jump: AlarmRow, step_count: int) -> bool:
        """Return whether a `bad_print` alarm, with `step_count` steps between, reverses `jump`."""
        return step_count < CONFIRMATION_STEPS

    def _close_jumps(self, steps: pl.DataFrame) -> None:
        """Forget the jumps that later steps confirm. For most, the last rows suffice."""
        for rows in (steps[-TAIL_ROWS:], steps[:-TAIL_ROWS]):
            for symbol in (times := _group_times(rows, set(self._open_jumps))):
                jump = self._open_jumps[symbol]
                jump.step_count = jump.count_steps(times)
                if jump.step_count >= CONFIRMATION_STEPS:
                    del self._open_jumps[symbol]

    def build_latest(self) -> pl.DataFrame:
        reversed_jumps = set(self.bad_prints[-2 * MAX_ALARMS :])
        return build_alarm_frame(
            [row for row in self._latest if row not in reversed_jumps][-MAX_ALARMS:]
        )

    def build_bad_prints(self) -> pl.DataFrame:
        return build_alarm_frame(self.bad_prints).select("time", "symbol")


def build_alarm_frame(alarms: list[AlarmRow]) -> pl.DataFrame:
    schema = {"time": int, "symbol": str, "kind": str, "detail": str, "ratio": float}
    return pl.DataFrame([*map(tuple, alarms)], schema, orient="row").cast({"time": TIME})
