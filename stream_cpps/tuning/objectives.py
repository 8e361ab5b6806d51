"""Ranking objectives, and the groups of settings whose scores are comparable."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from stream_cpps.config.settings import Settings
from stream_cpps.errors import SettingsError
from stream_cpps.evaluation.interval_metrics import get_bound_side
from stream_cpps.tuning.trial import PeriodMetrics


class Objective(NamedTuple):
    scores_intervals: bool
    higher_is_better: bool


OBJECTIVES = {
    "winkler": Objective(scores_intervals=True, higher_is_better=False),
    "coverage_gap": Objective(scores_intervals=True, higher_is_better=False),
    "sharpe": Objective(scores_intervals=False, higher_is_better=True),
    "total_return": Objective(scores_intervals=False, higher_is_better=True),
    "drawdown": Objective(scores_intervals=False, higher_is_better=False),
}


def resolve_objective(by: str | None, varied: Iterable[str], grid: Sequence[Settings]) -> str:
    if by is None:  # portfolio settings do not affect the intervals
        by = "sharpe" if {"selector", "book", "cost", "costs"} & {*varied} else "winkler"
    if (name := by.lower().replace("-", "_")) not in OBJECTIVES:
        raise SettingsError(f"by must be one of {', '.join(OBJECTIVES)}, got {by!r}.")
    if not (OBJECTIVES[name].scores_intervals or all(each.has_selections for each in grid)):
        cause = "differences is True" if grid[0].differences else "selector is None"
        raise SettingsError(
            f"by is {name}, but {cause}, so there is no portfolio. Omit that setting, or rank by "
            "winkler or coverage_gap."
        )
    return name


def group_comparable(by: str, grid: Sequence[Settings]) -> list[list[int]]:
    """Return groups of indexes into `grid`, within which the objective `by` is comparable."""
    groups = defaultdict[object, list[int]](list)
    for index, settings in enumerate(grid):
        target = (
            settings.alphas[0],
            settings.horizons[0],
            settings.bar_length,
            get_bound_side(settings),
        )
        costs = settings.cost, frozenset(settings.costs.items())
        groups[target if OBJECTIVES[by].scores_intervals else costs].append(index)
    return list(groups.values())


def find_common_symbols(trials: Sequence[PeriodMetrics]) -> pl.Series:
    """Return the symbols with a non-constant price that all trials score on the same steps."""
    outcomes, loss = pl.col("outcomes"), pl.col("winkler").fill_null(1)
    is_common = (outcomes.n_unique() == 1) & ((outcomes > 0) & (loss > 0)).all()
    rows = pl.concat(metrics.symbols for metrics in trials)
    return rows.group_by("symbol").agg(is_common=is_common).filter("is_common")["symbol"]


def compute_score(
    by: str, metrics: PeriodMetrics, alpha: float, symbols: pl.Series
) -> float | None:
    if not OBJECTIVES[by].scores_intervals:
        return metrics.portfolio[by]  # type: ignore[no-any-return]
    rows = metrics.symbols.filter(pl.col("symbol").is_in(symbols.implode()))
    if rows.is_empty():
        return None
    if by == "coverage_gap":
        return math.fsum(abs(rows["misses"] / rows["outcomes"] - alpha)) / len(rows)
    if rows["infinite"].sum():  # the summary's score excludes these, which would reward them
        return math.inf
    # The geometric mean keeps the most volatile symbol from dominating.
    return math.exp(math.fsum(rows["winkler"].log()) / len(rows))
