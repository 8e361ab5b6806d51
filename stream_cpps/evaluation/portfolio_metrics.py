"""One rule's return and risk statistics, accumulated round by round."""

import math
from typing import Any

import numpy as np
import polars as pl
from numba import from_dtype, types
from numpy.typing import NDArray

from stream_cpps.evaluation.annualisation import (
    TradingClock,
    annualise_log_return,
    annualise_moments,
)
from stream_cpps.evaluation.arrays import READONLY_FLOATS, get_float_columns, unpack_record
from stream_cpps.jit.compiler import entry_point, inline
from stream_cpps.jit.record_types import Array1D, get_dtype

MAX_LOG_WEALTH = 700.0  # exp() of it is still finite

SCHEMA = pl.Schema(
    {
        "rule": pl.String(),
        "rounds": pl.Int64(),
        **dict.fromkeys(("total_return", "gross_return", "annual_return"), pl.Float64()),
        **dict.fromkeys(("volatility", "sharpe", "drawdown", "turnover", "costs"), pl.Float64()),
        **dict.fromkeys(("late_return", "late_sharpe"), pl.Float64()),
    }
)


class PortfolioStatistics:
    rounds: int
    mean: float
    sum_squares: float  # of deviations from the mean
    turnover: float
    costs: float
    # Logarithms, since transaction costs on a million ticks make wealth underflow.
    log_wealth: float
    log_peak: float
    log_drawdown: float
    # These wealths are exp(log) * (1 + pending return), which saves two logarithms per round.
    gross_log_wealth: float
    gross_pending: float
    late_log_wealth: float
    late_pending: float
    late_mean: float
    late_sum_squares: float


@inline
def _compound_return(
    log_wealth: float, pending: float, simple_return: float
) -> tuple[float, float]:
    """Return `log_wealth` and `pending` after `simple_return`."""
    compounded = pending + simple_return * (1.0 + pending)
    if abs(compounded) < 0.5:
        return log_wealth, compounded
    return log_wealth + math.log1p(pending) + math.log1p(max(simple_return, -1.0)), 0.0


@entry_point(
    from_dtype(get_dtype(PortfolioStatistics))[::1], *[READONLY_FLOATS] * 4, types.float64[:, ::1],
    nogil=True,
)  # fmt: skip
def _accumulate_rounds(
    records: Array1D[PortfolioStatistics],
    gross_returns: Array1D[float],
    net_returns: Array1D[float],
    late_returns: Array1D[float],
    turnovers: Array1D[float],
    path: NDArray[np.float64],
) -> None:
    """Add the rounds that have an outcome, and write log wealth and its running peak to `path`."""
    sums = records[0]
    for row in range(len(net_returns)):
        gross, net, late = gross_returns[row], net_returns[row], late_returns[row]
        if not math.isnan(net):
            sums.rounds += 1
            deviation = net - sums.mean
            sums.mean += deviation / sums.rounds
            sums.sum_squares += deviation * (net - sums.mean)
            deviation = late - sums.late_mean
            sums.late_mean += deviation / sums.rounds
            sums.late_sum_squares += deviation * (late - sums.late_mean)
            sums.turnover += turnovers[row]
            sums.costs += gross - net
            # A return of -100% or less makes these -inf permanently.
            sums.log_wealth += math.log1p(max(net, -1.0))
            sums.gross_log_wealth, sums.gross_pending = _compound_return(
                sums.gross_log_wealth, sums.gross_pending, gross
            )
            sums.late_log_wealth, sums.late_pending = _compound_return(
                sums.late_log_wealth, sums.late_pending, late
            )
            sums.log_peak = max(sums.log_peak, sums.log_wealth)
            sums.log_drawdown = min(sums.log_drawdown, sums.log_wealth - sums.log_peak)
        path[0, row], path[1, row] = sums.log_wealth, sums.log_peak


def _to_simple_return(log_return: float | None) -> float | None:
    return None if log_return is None or log_return >= MAX_LOG_WEALTH else math.expm1(log_return)


class PortfolioMetrics:
    def __init__(self) -> None:
        self._record = np.zeros(1, get_dtype(PortfolioStatistics))

    @property
    def is_ruined(self) -> bool:
        return bool(self._record["log_wealth"][0] == -math.inf)

    def add_rounds(self, rounds: pl.DataFrame) -> NDArray[np.float64]:
        """Add `rounds`, and return log wealth and its running peak after each, as two rows."""
        path = np.empty((2, len(rounds)))
        columns = get_float_columns(rounds, "gross", "net", "late_net", "turnover")
        _accumulate_rounds.call(self._record, *columns, path)
        return path

    def compute_metrics(self, clock: TradingClock) -> dict[str, Any]:
        """Return a row of `SCHEMA`, for rounds between the times in `clock`."""
        sums = unpack_record(self._record[0], PortfolioStatistics)
        metrics: dict[str, Any] = {"rounds": sums.rounds}
        if sums.rounds:
            log_cagr = annualise_log_return(sums.log_wealth, clock.first, clock.last)
            metrics |= {
                "total_return": _to_simple_return(sums.log_wealth),
                "gross_return": _to_simple_return(
                    sums.gross_log_wealth + math.log1p(sums.gross_pending)
                ),
                "late_return": _to_simple_return(
                    sums.late_log_wealth + math.log1p(sums.late_pending)
                ),
                "annual_return": _to_simple_return(log_cagr),
                "drawdown": abs(math.expm1(sums.log_drawdown)),
                "turnover": sums.turnover / sums.rounds,
                "costs": sums.costs,
            }
        if sums.rounds > 1 and (per_year := clock.compute_annual_frequency(sums.rounds)):
            variance = sums.sum_squares / (sums.rounds - 1)
            volatility, sharpe = annualise_moments(sums.mean, variance, per_year)
            late_variance = sums.late_sum_squares / (sums.rounds - 1)
            _, late_sharpe = annualise_moments(sums.late_mean, late_variance, per_year)
            metrics |= {"volatility": volatility, "sharpe": sharpe, "late_sharpe": late_sharpe}
        return metrics
