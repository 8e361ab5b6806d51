"""Per-symbol coverage and loss statistics, accumulated in constant memory per symbol."""

import math
from typing import Any, Self

import numpy as np
import polars as pl
from numba import from_dtype, types
from numpy.typing import NDArray

from stream_cpps import config
from stream_cpps.config.settings import Settings
from stream_cpps.evaluation import arrays, coverage_tests
from stream_cpps.evaluation.arrays import READONLY_FLOATS, resize_rows
from stream_cpps.evaluation.coverage_tests import BASEL_DAYS
from stream_cpps.jit.compiler import entry_point, inline
from stream_cpps.jit.record_types import Array1D, Array2D, get_dtype

WINDOW_SIZE = 100  # outcomes in the rolling coverage
VOLATILITY_RATE = 1 - 0.5 ** (1 / 10)  # a half-life of 10 steps
BIN_COUNT, BINS_PER_OCTAVE, MIN_VOLATILITY = 512, 16, 2.0**-30

_COUNTS = ("intervals", "outcomes", "misses", "infinite")
CONDITIONS = ("session_break", "flagged")  # Boolean columns of `Result.intervals`
CONDITION_COUNTS = [f"{name}_{count}" for name in CONDITIONS for count in ("outcomes", "misses")]
SCHEMA = pl.Schema(
    {
        "symbol": pl.String(),
        **dict.fromkeys(_COUNTS, pl.Int64()),
        **dict.fromkeys(("coverage", "width", "winkler", "worst_100"), pl.Float64()),
        **dict.fromkeys(("calm", "turbulent", "kupiec", "kupiec_p"), pl.Float64()),
        **dict.fromkeys(("christoffersen", "christoffersen_p", "independence_p"), pl.Float64()),
        "basel_misses": pl.Int64(),
        "basel": pl.String(),
        **dict.fromkeys(CONDITION_COUNTS, pl.Int64()),
    }
)


class IntervalStatistics:
    intervals: int
    outcomes: int
    misses: int
    infinite: int
    width: float  # `width` and `loss` are sums over the finite intervals
    loss: float
    window_misses: int
    max_window_misses: int
    volatility: float
    phase: int  # outcomes modulo horizon
    session_break_outcomes: int
    session_break_misses: int
    flagged_outcomes: int
    flagged_misses: int

    # Counts over every horizon-th outcome, so that their returns do not overlap.
    disjoint_count: int
    disjoint_misses: int
    missed_last: bool
    hit_then_miss: int
    miss_then_hit: int
    miss_then_miss: int


@inline
def _add_loss(
    sums: IntervalStatistics, alpha: float, side: int,
    forecast: float, lower: float, upper: float, y: float,
) -> None:  # fmt: skip
    """Add the width and Winkler score for the outcome `y`, or a bound's VaR and quantile loss.

    Winkler = upper - lower + 2 / alpha * excess,  quantile loss = alpha * slack + excess
    """
    excess = max(lower - y, y - upper, 0.0)
    if side:
        bound = lower if side < 0 else upper
        width, loss = side * (bound - forecast), alpha * side * (bound - y) + excess
    else:
        width, loss = upper - lower, upper - lower + 2.0 / alpha * excess
    if math.isfinite(width):
        sums.width += width
        sums.loss += loss
    else:
        sums.infinite += 1


@inline
def _count_transition(sums: IntervalStatistics, missed: bool) -> None:
    if sums.disjoint_count:
        sums.hit_then_miss += missed and not sums.missed_last
        sums.miss_then_hit += sums.missed_last and not missed
        sums.miss_then_miss += missed and sums.missed_last
    sums.disjoint_count += 1
    sums.disjoint_misses += missed
    sums.missed_last = missed


@entry_point(
    from_dtype(get_dtype(IntervalStatistics))[::1], types.int8[:, ::1], types.int16[:, ::1],
    types.uint32[:, ::1], types.float64, types.int64, types.float64, types.boolean,
    types.uint32[::1], *[READONLY_FLOATS] * 4, types.float32[::1], nogil=True,
)  # fmt: skip
def _score_rows(
    statistics: Array1D[IntervalStatistics],
    miss_buffers: Array2D[int],
    delayed_bins: NDArray[np.int16],
    histogram: Array2D[int],
    alpha: float,
    side: int,
    bins_per_octave: float,
    is_new: bool,
    symbols: Array1D[int],
    forecasts: Array1D[float],
    lowers: Array1D[float],
    uppers: Array1D[float],
    outcomes: Array1D[float],
    rolling: Array1D[float],
) -> None:
    """Score the rows that have an outcome, and write the rolling coverage after each.

    `miss_buffers` holds two ring buffers per symbol: WINDOW_SIZE outcomes, then BASEL_DAYS
    disjoint ones. `delayed_bins` delays the volatility bin by the horizon, to the interval's
    issue time. `histogram` counts hits and misses per volatility bin.
    """
    horizon = delayed_bins.shape[1]
    for row in range(len(symbols)):
        symbol, realised, rolling[row] = symbols[row], outcomes[row], math.nan
        statistics[symbol].intervals += is_new
        if math.isnan(realised):
            continue
        sums, missed = statistics[symbol], realised < lowers[row] or realised > uppers[row]
        _add_loss(sums, alpha, side, forecasts[row], lowers[row], uppers[row], realised)
        if sums.phase == 0:
            miss_buffers[symbol, WINDOW_SIZE + sums.disjoint_count % BASEL_DAYS] = missed
            _count_transition(sums, missed)
        if sums.outcomes >= horizon:
            histogram[symbol, 2 * delayed_bins[symbol, sums.phase] + missed] += 1
        sums.window_misses += missed - miss_buffers[symbol, sums.outcomes % WINDOW_SIZE]
        miss_buffers[symbol, sums.outcomes % WINDOW_SIZE] = missed
        sums.outcomes += 1
        sums.misses += missed
        sums.max_window_misses = max(sums.max_window_misses, sums.window_misses)
        if sums.outcomes >= WINDOW_SIZE:
            rolling[row] = 1.0 - sums.window_misses / WINDOW_SIZE
        rate = max(VOLATILITY_RATE, 1.0 / sums.outcomes)
        sums.volatility += rate * (abs(realised) - sums.volatility)
        octaves = math.log2(max(sums.volatility / MIN_VOLATILITY, 1.0))
        delayed_bins[symbol, sums.phase] = min(bins_per_octave * octaves, BIN_COUNT - 1)
        sums.phase = sums.phase + 1 if sums.phase + 1 < horizon else 0


def get_bound_side(settings: Settings) -> int:
    """Return -1 for only a lower bound, 1 for only an upper bound, and 0 for both."""
    tails = settings.tails
    return isinstance(tails, config.UpperTail) - isinstance(tails, config.LowerTail)


class IntervalMetrics:
    """Rows are accumulated sequentially, so the statistics do not depend on chunk boundaries."""

    def __init__(self, alpha: float, horizon: int, side: int, has_amounts: bool = False) -> None:
        self._alpha, self._side = alpha, side
        # The bins of returns end at 400%, and those of amounts at 2 ** 34.
        self._bins_per_octave = BINS_PER_OCTAVE / (2 if has_amounts else 1)
        self._state: list[NDArray[Any]] = [
            np.zeros(1, get_dtype(IntervalStatistics)),
            np.zeros((1, WINDOW_SIZE + BASEL_DAYS), np.int8),
            np.zeros((1, horizon), np.int16),
            np.zeros((1, 2 * BIN_COUNT), np.uint32),
        ]

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        side = get_bound_side(settings)
        return cls(settings.alphas[0], settings.horizons[0], side, settings.differences)

    def add_intervals(
        self, rows: pl.DataFrame, symbols: NDArray[np.uint32], symbol_count: int, is_new: bool
    ) -> NDArray[np.float32]:
        """Score `rows`, and return the rolling coverage after each. Matured rows are not new."""
        self._state = [resize_rows(array, symbol_count) for array in self._state]
        rolling = np.empty(len(rows), np.float32)
        columns = arrays.get_float_columns(rows, "forecast", "lower", "upper", "realised")
        parameters = self._alpha, self._side, self._bins_per_octave, is_new
        _score_rows.call(*self._state, *parameters, symbols, *columns, rolling)
        for name in CONDITIONS:
            if name in rows and rows[name].any():
                self._count_condition(name, rows, symbols)
        return rolling

    def _count_condition(self, name: str, rows: pl.DataFrame, symbols: NDArray[np.uint32]) -> None:
        indexes = rows[name].arg_true()
        covered, own_symbols = rows["covered"].gather(indexes), symbols[indexes.to_numpy()]
        np.add.at(self._state[0][f"{name}_outcomes"], own_symbols, covered.is_not_null().to_numpy())
        np.add.at(
            self._state[0][f"{name}_misses"], own_symbols, covered.eq_missing(False).to_numpy()
        )

    def build_table(self, names: list[str]) -> pl.DataFrame:
        rows = [{"symbol": name, **self.compute_metrics(i)} for i, name in enumerate(names)]
        return pl.DataFrame(rows, SCHEMA).sort("symbol")

    def compute_metrics(self, index: int) -> dict[str, Any]:
        record, miss_buffer, _, histogram = (array[index] for array in self._state)
        sums = arrays.unpack_record(record, IntervalStatistics)
        metrics = {name: getattr(sums, name) for name in (*_COUNTS, *CONDITION_COUNTS)}
        if sums.outcomes:
            metrics["coverage"] = 1 - sums.misses / sums.outcomes
            metrics |= _run_coverage_tests(sums, self._alpha) | _compute_tercile_coverage(histogram)
        if finite_count := sums.outcomes - sums.infinite:
            metrics |= {"width": sums.width / finite_count, "winkler": sums.loss / finite_count}
        if sums.outcomes >= WINDOW_SIZE:
            metrics["worst_100"] = 1 - sums.max_window_misses / WINDOW_SIZE
        if sums.disjoint_count >= BASEL_DAYS:
            metrics["basel_misses"] = misses = int(miss_buffer[WINDOW_SIZE:].sum())
            metrics["basel"] = coverage_tests.get_basel_zone(misses, self._alpha)[0]
        return metrics


def _run_coverage_tests(sums: IntervalStatistics, alpha: float) -> dict[str, float]:
    kupiec = coverage_tests.compute_kupiec(sums.disjoint_misses, sums.disjoint_count, alpha)
    after_miss = sums.miss_then_hit, sums.miss_then_miss
    after_hit = sums.disjoint_count - 1 - sum(after_miss) - sums.hit_then_miss, sums.hit_then_miss
    names = "kupiec", "kupiec_p", "christoffersen", "christoffersen_p", "independence_p"
    values = *kupiec, *coverage_tests.compute_christoffersen(after_hit, after_miss, kupiec[0])
    return dict(zip(names, values, strict=True))


def _compute_tercile_coverage(histogram: NDArray[np.uint32]) -> dict[str, float]:
    """Return coverage in the outer volatility terciles. A bin on a boundary is split pro rata."""
    hits, misses = np.concatenate([[(0, 0)], histogram.reshape(-1, 2)]).cumsum(axis=0).T
    size = (hits[-1] + misses[-1]) / 3
    if size < 1:
        return {}
    low, low_and_middle = np.interp([size, 2 * size], hits + misses, misses)
    return {"calm": 1 - low / size, "turbulent": 1 - (misses[-1] - low_and_middle) / size}
