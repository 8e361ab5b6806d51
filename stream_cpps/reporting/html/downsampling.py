"""Streaming min-max downsampling of the report's series."""

from collections import defaultdict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cpps.evaluation.accumulator import Observer
from stream_cpps.evaluation.frames import RULES
from stream_cpps.evaluation.outcome_join import JoinedResult
from stream_cpps.evaluation.pairs import Pair
from stream_cpps.evaluation.risk_metrics import get_risk_pairs

# Point budgets for all symbols together, which keep the page under 8 MB, then per-plot limits.
INTERVAL_POINTS, ALARM_POINTS, WEIGHT_POINTS = 30_000, 4_000, 200_000
MAX_PLOTTED_SYMBOLS, MAX_POINTS, WEALTH_POINTS, MAX_WEIGHT_BUCKETS = 1000, 4096, 1024, 256
RISK_POINTS = 16_384  # for all levels and horizons together


def _get_bucket_size(rows: int, points: int) -> int:
    """Return a power of two, so that buckets merge pairwise whatever the chunk boundaries."""
    return 1 << (max(rows - 1, 0) // points).bit_length()


class _Buckets:
    """Each symbol's rows, aggregated in order into equal buckets. `count` is rows per bucket."""

    def __init__(self, *aggregations: pl.Expr) -> None:
        self._aggregations = pl.col("time").min(), pl.col("count").sum(), *aggregations
        self.frame = pl.DataFrame()

    def add_rows(self, rows: pl.DataFrame, points: int) -> None:
        count = pl.col("count")
        size = 2 ** (count.sum() / points).log(2).sub(1e-12).ceil().clip(0).cast(pl.Int64)
        bucket = ((count.cum_sum() - count) // size).over("symbol").alias("bucket")
        combined = pl.concat(
            [self.frame, rows.with_columns(count=pl.lit(1, pl.Int64))], how="diagonal"
        )
        merged = combined.group_by("symbol", bucket, maintain_order=True).agg(self._aggregations)
        self.frame = merged.drop("bucket")


class _WeightBuckets:
    """Each symbol's weights, summed over buckets of rounds. `round` is a bucket's first index."""

    def __init__(self) -> None:
        self.rounds, self.size = 0, 1
        self.sums, self.starts = pl.DataFrame(), pl.DataFrame()

    def add_rows(self, times: pl.Series, weights: pl.DataFrame, points: int) -> None:
        first, self.rounds = self.rounds, self.rounds + len(times)
        self.size = _get_bucket_size(self.rounds, points)
        index = pl.col("round")
        starts = pl.DataFrame({"round": np.arange(first, self.rounds), "time": times})
        starts = pl.concat([self.starts, starts], how="diagonal")
        self.starts = starts.filter(index % self.size == 0)
        rounds = times.search_sorted(weights["time"], side="left").cast(pl.Int64) + first
        rows = weights.select("symbol", "weight", round=rounds)
        rows = pl.concat([self.sums, rows], how="diagonal")
        self.sums = rows.group_by("symbol", index - index % self.size).agg(pl.col("weight").sum())


def _create_interval_buckets() -> _Buckets:
    return _Buckets(
        pl.col("lower", "low", "miss_low", "alpha_low", "coverage_low").min(),
        pl.col("upper", "high", "miss_high", "alpha_high", "coverage_high").max(),
    )


def _create_risk_buckets() -> _Buckets:
    return _Buckets(pl.col("var", "shortfall", "low", "exception").min(), pl.col("high").max())


class RiskDownsampler(Observer):
    """The P&L of real positions, with their VaR and expected shortfall as negative amounts."""

    def __init__(self) -> None:
        self.risk = defaultdict[Pair, _Buckets](_create_risk_buckets)

    def on_risk(self, pair: Pair, rows: pl.DataFrame) -> None:
        series = rows.drop_nulls("pnl").select(
            time="pnl_time", var=-pl.col("value_at_risk"), shortfall=-pl.col("expected_shortfall"),
            low="pnl", high="pnl", exception=pl.when("exception").then("pnl"),
        )  # fmt: skip
        self.risk[pair].add_rows(series.with_columns(symbol=0), self._risk_points)

    def on_result(self, joined: JoinedResult) -> None:
        pair_count = len(get_risk_pairs(joined.result.settings))
        self._risk_points = min(RISK_POINTS // pair_count, 2 * MAX_POINTS)


class PlotDownsampler(RiskDownsampler):
    def __init__(self) -> None:
        super().__init__()
        self.intervals = defaultdict[Pair, _Buckets](_create_interval_buckets)
        self.alarms = _Buckets(pl.col("kind", "detail").first())
        self.wealth = _Buckets(
            pl.col("low", "drawdown_low").min(),
            pl.col("high", "drawdown_high").max(),
            pl.col("last", "drawdown_last").last(),
        )
        self.weights = _WeightBuckets()
        self._symbol_count = self._pair_count = 1

    def on_result(self, joined: JoinedResult) -> None:
        super().on_result(joined)
        result, settings = joined.result, joined.result.settings
        self._pair_count = len(settings.alphas) * len(settings.horizons)
        self._symbol_count = max(self._symbol_count, len(result.symbols))
        self.alarms.add_rows(result.alarms.drop("ratio"), self._get_budget(ALARM_POINTS))
        buckets = min(self._get_budget(WEIGHT_POINTS), MAX_WEIGHT_BUCKETS)
        self.weights.add_rows(result.selections["time"], result.weights, buckets)

    def on_intervals(self, pair: Pair, rows: pl.DataFrame, rolling: NDArray[np.float32]) -> None:
        realised, coverage = pl.col("realised"), pl.col("rolling").fill_nan(None)
        series = (
            rows.lazy().with_columns(rolling=pl.Series(rolling))
            .filter(realised.is_not_null())
            .select(
                "symbol", "time", "lower", "upper", low=realised, high=realised,
                miss_low=pl.when(realised < pl.col("lower")).then(realised),
                miss_high=pl.when(realised > pl.col("upper")).then(realised),
                alpha_low="alpha", alpha_high="alpha",
                coverage_low=coverage, coverage_high=coverage,
            )
            .cast({pl.Float64: pl.Float32})
        )  # fmt: skip
        self.intervals[pair].add_rows(series.collect(), self._get_budget(INTERVAL_POINTS))

    def on_rounds(self, rule: str, rows: pl.DataFrame, path: NDArray[np.float64]) -> None:
        wealth, drawdown = pl.Series(path[0]), pl.Series(path[0] - path[1])
        series = rows.select("time", "net").with_columns(
            symbol=RULES.index(rule), low=wealth, high=wealth, last=wealth,
            drawdown_low=drawdown, drawdown_high=drawdown, drawdown_last=drawdown,
        )  # fmt: skip
        self.wealth.add_rows(series.drop_nulls("net").drop("net"), WEALTH_POINTS)

    def _get_budget(self, points: int) -> int:
        plot_count = min(self._symbol_count * self._pair_count, MAX_PLOTTED_SYMBOLS)
        return min(points // plot_count, MAX_POINTS)
