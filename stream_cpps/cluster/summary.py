"""One summary from the statistics of shards that share no symbol."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from stream_cpps.config.settings import Settings
from stream_cpps.evaluation.accumulator import SummaryAccumulator
from stream_cpps.evaluation.alarm_metrics import AlarmMetrics, AlarmRow
from stream_cpps.evaluation.interval_metrics import IntervalMetrics
from stream_cpps.evaluation.pairs import Pair
from stream_cpps.reporting.parquet import FrameWriter
from stream_cpps.reporting.summary import Summary


class ShardStatistics(NamedTuple):
    tick_count: int
    tables: dict[Pair, pl.DataFrame]  # a row per symbol, before invalid backtests are withheld
    reasons: Counter[str]
    symbol_rejects: Counter[str]
    bad_prints: list[AlarmRow]


class ShardAccumulator(SummaryAccumulator):
    def export_statistics(self) -> ShardStatistics:
        tables = {pair: each.build_table(self._names) for pair, each in self._intervals.items()}
        return ShardStatistics(
            self._tick_count, tables, self._reasons, self._symbol_rejects, self._alarms.bad_prints
        )


class _MergedIntervals(IntervalMetrics):
    table: pl.DataFrame

    def build_table(self, names: list[str]) -> pl.DataFrame:
        return self.table


class _MergedAlarms(AlarmMetrics):
    """Whether a jump was reversed depends on the steps after it, which only its shard has."""

    def __init__(self, shards: Sequence[ShardStatistics]) -> None:
        super().__init__()
        self._reversed_jumps = Counter(jump for shard in shards for jump in shard.bad_prints)

    def is_reversed(self, jump: AlarmRow, step_count: int) -> bool:
        self._reversed_jumps[jump] -= 1
        return self._reversed_jumps[jump] >= 0


class MergingAccumulator(SummaryAccumulator):
    """Starts from the shards' statistics, and takes the results of the portfolio stage."""

    def __init__(
        self, settings: Settings, shards: Sequence[ShardStatistics], writer: FrameWriter
    ) -> None:
        super().__init__(settings, [writer])
        self._alarms = _MergedAlarms(shards)
        for pair, pair_settings in self._pairs.items():
            self._intervals[pair] = merged = _MergedIntervals.from_settings(pair_settings)
            merged.table = pl.concat(shard.tables[pair] for shard in shards).sort("symbol")
        for shard in shards:
            self._tick_count += shard.tick_count
            self._reasons.update(shard.reasons)
            self._symbol_rejects.update(shard.symbol_rejects)

    def build_summary(self) -> Summary:
        return Summary(**vars(self.compute_statistics()))
