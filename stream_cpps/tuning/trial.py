"""Run one engine through the warm-up, in-sample and out-of-sample periods."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import polars as pl

from stream_cpps.config.settings import Settings
from stream_cpps.engine.engine import Engine
from stream_cpps.engine.result import Result
from stream_cpps.errors import InputError
from stream_cpps.evaluation.accumulator import accumulate_statistics
from stream_cpps.evaluation.diagnostics import describe_invalidity
from stream_cpps.evaluation.formatting import format_timestamp
from stream_cpps.evaluation.summary import SummaryStatistics
from stream_cpps.io.tick_cache import TickCache

START_FRACTION, SPLIT_FRACTION = 0.2, 0.7  # of the ticks
_COLUMNS = ["symbol", "outcomes", "misses", "infinite", "winkler"]


class Periods(NamedTuple):
    """In-sample is [start, split), and out-of-sample is [split, end]. Times are ns."""

    start: int
    split: int
    end: int


class PeriodMetrics(NamedTuple):
    """The part of a period's summary that the objectives need."""

    symbols: pl.DataFrame
    coverage: float | None
    portfolio: dict[str, Any]
    invalidity: str | None  # the cause, if too many ticks were rejected


def find_periods(ticks: TickCache, start: int | None, split: int | None) -> Periods:
    tick_count = ticks.overview.ticks
    if not tick_count:
        raise InputError("There are no ticks to sweep.")
    rows = [0, int(START_FRACTION * tick_count), int(SPLIT_FRACTION * tick_count), tick_count - 1]
    times: list[int] = []
    for chunk in ticks:
        times += [chunk["time"].to_physical()[row] for row in rows if 0 <= row < len(chunk)]
        rows = [row - len(chunk) for row in rows]
    first, default_start, default_split, end = times
    split = default_split if split is None else split
    if start is None:
        start = default_start if default_start < split else first
    if not max(first, start) < split <= end:
        labels = map(format_timestamp, (first, end, start, split))
        raise InputError(
            "The ticks run from {} to {}, with start={} and split={}. Give a split that has ticks "
            "on both sides and is later than start.".format(*labels)
        )
    return Periods(max(first, start), split, end)


def _run_periods(
    ticks: TickCache, settings: Settings, periods: Periods
) -> Iterator[tuple[int, Result]]:
    """Yield successive results with their period's index. Every period gets at least one."""
    engine, period = Engine.from_settings(settings), 0
    run = partial(engine.run, adjustments=ticks.adjustments, threads=1, more=True)
    for chunk in ticks:
        while True:
            end_index = len(chunk)
            if period < 2:
                end_index = chunk["time"].to_physical().search_sorted(periods[period], "left")
            yield period, run(chunk[:end_index])
            if end_index == len(chunk):
                break
            chunk, period = chunk[end_index:], period + 1


def run_trial(ticks: TickCache, settings: Settings, periods: Periods) -> list[PeriodMetrics]:
    """Return the in-sample and out-of-sample metrics, of rows issued and matured in each period."""
    groups = groupby(_run_periods(ticks, settings, periods), itemgetter(0))
    summaries = [accumulate_statistics(r for _, r in group) for period, group in groups if period]
    return [*map(_extract_metrics, summaries)]


def _extract_metrics(summary: SummaryStatistics) -> PeriodMetrics:
    portfolio = summary.portfolio.row(0, named=True)
    invalidity = None if summary.valid else describe_invalidity(summary)
    return PeriodMetrics(summary.symbols[_COLUMNS], summary.coverage, portfolio, invalidity)
