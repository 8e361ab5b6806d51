"""Backtests of the VaR and expected shortfall of real positions, per level and horizon."""

import math
from typing import Any

import numpy as np
import polars as pl

from stream_cpps.config.settings import Settings
from stream_cpps.evaluation import interval_metrics
from stream_cpps.evaluation.annualisation import TradingClock
from stream_cpps.evaluation.interval_metrics import IntervalMetrics
from stream_cpps.evaluation.pairs import Pair, partition_rows
from stream_cpps.evaluation.validity import TEST_COLUMNS
from stream_cpps.io.raw_table import TIME

MAX_EXCEPTIONS = 100  # listed for each pair
MIN_DAILY_ROUNDS, MAX_DAILY_ROUNDS = 200, 370  # a year
MIN_SHORTFALL_COUNT = 10  # exceptions, below which the normal approximation is too coarse
SCHEMA = pl.Schema(
    {
        "confidence": pl.Float64(),
        **dict.fromkeys(("horizon", "outcomes", "exceptions"), pl.Int64()),
        **dict.fromkeys(("exception_rate", "mean_var", "quantile_loss"), pl.Float64()),
        **{name: interval_metrics.SCHEMA[name] for name in TEST_COLUMNS},
        **dict.fromkeys(("shortfall_ratio", "shortfall_p"), pl.Float64()),
    }
)
EXCEPTION_SCHEMA = pl.Schema(
    {
        "time": TIME,
        "confidence": pl.Float64(),
        "horizon": pl.Int64(),
        **dict.fromkeys(("pnl", "value_at_risk", "expected_shortfall"), pl.Float64()),
    }
)


def get_risk_pairs(settings: Settings) -> list[Pair]:
    return [(level, h) for h in settings.risk.horizon for level in settings.risk.confidence]


class _PairBacktest:
    """VaR is a lower bound on the P&L, so its tests are those of an interval with one side."""

    def __init__(self, confidence: float, horizon: int) -> None:
        self._metrics = IntervalMetrics(round(1 - confidence, 12), horizon, side=-1)
        self._horizon, self._outcome_count = horizon, 0
        self._ratio_count, self._ratio_sum = 0, 0.0
        self._disjoint_count, self._disjoint_mean, self._disjoint_squares = 0, 0.0, 0.0
        self.exceptions = EXCEPTION_SCHEMA.to_frame()

    def add_rows(self, rows: pl.DataFrame) -> None:
        # A flat book cannot have an exception, so its rounds would dilute the rate.
        rows = rows.filter(pl.col("pnl").is_not_null(), pl.col("expected_shortfall") != 0)
        bounds = rows.select(
            forecast=0.0 * pl.col("pnl"), lower=-pl.col("value_at_risk"), realised="pnl"
        )
        symbols = np.zeros(len(rows), np.uint32)
        self._metrics.add_intervals(bounds.with_columns(upper=math.inf), symbols, 1, is_new=True)
        exceptions = rows.with_row_index("index", self._outcome_count).filter("exception")
        self._outcome_count += len(rows)
        for index, pnl, shortfall in exceptions["index", "pnl", "expected_shortfall"].iter_rows():
            if shortfall > 0:
                self._add_ratio(-pnl / shortfall, is_disjoint=index % self._horizon == 0)
        dated = exceptions.with_columns(time="pnl_time").select(EXCEPTION_SCHEMA.names())
        self.exceptions = pl.concat([self.exceptions, dated], rechunk=True).tail(MAX_EXCEPTIONS)

    def _add_ratio(self, ratio: float, is_disjoint: bool) -> None:
        self._ratio_count += 1
        self._ratio_sum += ratio
        if is_disjoint:
            self._disjoint_count += 1
            deviation = ratio - self._disjoint_mean
            self._disjoint_mean += deviation / self._disjoint_count
            self._disjoint_squares += deviation * (ratio - self._disjoint_mean)

    def _test_shortfall(self) -> float | None:
        """Return the one-sided p-value of a mean loss / expected shortfall of 1, on exceptions.

        This is McNeil and Frey's (2000) test of exceedance residuals, with expected shortfall as
        the scale, and a normal approximation in place of their bootstrap.
        """
        count = self._disjoint_count
        if count < MIN_SHORTFALL_COUNT or self._disjoint_squares <= 0:
            return None
        standard_error = math.sqrt(self._disjoint_squares / (count - 1) / count)
        return math.erfc((self._disjoint_mean - 1) / standard_error / math.sqrt(2)) / 2

    def compute_metrics(self) -> dict[str, Any]:
        metrics = self._metrics.compute_metrics(0)
        outcomes, exceptions = metrics["outcomes"], metrics["misses"]
        return metrics | {
            "exceptions": exceptions,
            "exception_rate": exceptions / outcomes if outcomes else None,
            "mean_var": metrics.get("width"),
            "quantile_loss": metrics.get("winkler"),
            "shortfall_ratio": self._ratio_sum / self._ratio_count if self._ratio_count else None,
            "shortfall_p": self._test_shortfall(),
        }


class RiskMetrics:
    def __init__(self, settings: Settings) -> None:
        self._pairs = get_risk_pairs(settings)
        self._backtests: dict[Pair, _PairBacktest] = {}  # empty until positions are set
        self._clock = TradingClock()

    @property
    def round_name(self) -> str:
        per_year = self._clock.compute_annual_frequency(self._clock.count - 1)
        return "day" if per_year and MIN_DAILY_ROUNDS <= per_year <= MAX_DAILY_ROUNDS else "round"

    def add_times(self, rows: pl.DataFrame) -> None:
        """Record the times of the rounds in a result's own rows."""
        times = rows.unique("round", maintain_order=True)["time"]
        self._clock.add_times(times.to_physical().to_numpy())

    def add_rows(self, rows: pl.DataFrame) -> dict[Pair, pl.DataFrame]:
        """Score rows of `Result.risk`, and return them by pair."""
        self._backtests = self._backtests or {pair: _PairBacktest(*pair) for pair in self._pairs}
        groups = partition_rows(rows, self._pairs)
        for pair, group in groups.items():
            self._backtests[pair].add_rows(group)
        return groups

    def build_table(self, is_valid: bool) -> pl.DataFrame:
        rows = [
            {"confidence": confidence, "horizon": horizon, **backtest.compute_metrics()}
            for (confidence, horizon), backtest in self._backtests.items()
        ]
        tests = pl.when(is_valid).then(pl.col(*TEST_COLUMNS, "shortfall_p"))
        return pl.DataFrame(rows, SCHEMA).with_columns(tests)

    def build_exceptions(self) -> pl.DataFrame:
        frames = (backtest.exceptions for backtest in self._backtests.values())
        return pl.concat([EXCEPTION_SCHEMA.to_frame(), *frames]).sort("time", maintain_order=True)
