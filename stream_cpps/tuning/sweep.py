"""Run a grid's trials on threads or on a cluster."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date, datetime
from typing import Any

from stream_cpps.common.timestamps import to_nanoseconds
from stream_cpps.config.settings import Settings
from stream_cpps.engine.selection import validate_universe
from stream_cpps.errors import SettingsError
from stream_cpps.io.tick_cache import InputSummary, ReadRequest, TickCache
from stream_cpps.tuning.grid import GridPoint, expand_grid
from stream_cpps.tuning.objectives import resolve_objective
from stream_cpps.tuning.ranking import Ranking, rank_trials
from stream_cpps.tuning.trial import find_periods, run_trial

log = logging.getLogger("stream_cpps")

Time = int | date | str | None


@contextmanager
def _start_workers(
    request: ReadRequest, workers: int | None, cluster: Any
) -> Iterator[tuple[InputSummary, Callable[..., Any]]]:
    """Read the ticks, and yield a function that returns a future of `task(ticks, *arguments)`."""
    if workers is not None and (cluster is not None or workers < 1):
        raise SettingsError(f"workers must be 1 or more, and unset with a cluster, got {workers}.")
    if cluster is not None:
        from stream_cpps.cluster.client import connect

        with connect(cluster, request) as remote:
            yield remote.overview, remote.submit
        return
    ticks, pool = TickCache(request), ThreadPoolExecutor(workers or os.process_cpu_count())
    try:
        yield ticks.overview, lambda task, *arguments: pool.submit(task, ticks, *arguments)
    finally:
        ticks.stop()
        pool.shutdown(cancel_futures=True)


def _parse_time(name: str, time: Time) -> int | None:
    try:
        time = datetime.fromisoformat(time.strip()) if isinstance(time, str) else time
    except ValueError:
        message = f"{name} must be a time such as 2024-01-31 or 2024-01-31T14:30Z, got {time!r}."
        raise SettingsError(message) from None
    return None if time is None else to_nanoseconds(time)


def run_grid(
    source: Any,
    points: Sequence[GridPoint],
    *,
    by: str | None,
    start: Time,
    split: Time,
    workers: int | None,
    cluster: Any,
    adjustments: Any,
    reading: Mapping[str, Any],
    on_progress: Callable[[float], object] = lambda _: None,
) -> Ranking:
    grid = [point.settings for point in points]
    by = resolve_objective(by, points[0].varied, grid)
    times = _parse_time("start", start), _parse_time("split", split)
    request = ReadRequest.of(source, grid, adjustments, reading)
    with _start_workers(request, workers, cluster) as (input_summary, submit):
        log.info("%s", input_summary.description)
        symbols = set(input_summary.symbols)
        for settings in grid:
            validate_universe(settings, symbols)
        periods, trials = submit(find_periods, *times).result(), []
        for future in [submit(run_trial, settings, periods) for settings in grid]:
            trials.append(future.result())
            on_progress(len(trials) / len(grid))
    return rank_trials(by, periods, points, trials)


def sweep(
    ticks: Any,
    grid: Mapping[str, Any],
    *,
    by: str | None = None,
    start: Time = None,
    split: Time = None,
    workers: int | None = None,
    cluster: Any = None,
    adjustments: Any = None,
    reading: Mapping[str, Any] = {},
    **settings: Any,
) -> Ranking:
    """Run every combination in `grid`, rank in-sample before `split`, and report out-of-sample.

    Parameters
    ----------
    ticks
        A table or paths, as for `Engine.run`. A cluster takes only paths.
    grid
        A list of values for each setting that varies.
    by
        The objective: winkler, coverage_gap, sharpe, total_return or drawdown. The default is
        winkler, or sharpe if `selector`, `book`, `cost` or `costs` varies.
    start, split
        The in-sample period. By default, from 20% to 70% of the ticks.
    workers
        The thread count; by default, one per core. It changes no result.
    cluster
        A Dask scheduler's address, a cluster or a client, in place of threads.
    adjustments
        Splits, as for `Engine.run`.
    reading
        Keywords for `read_ticks`.
    **settings
        The settings that do not vary.

    Examples
    --------
    >>> from stream_cpps import synthetic_ticks
    >>> sweep(synthetic_ticks(1000), {"warmup": [50, 100]}).table["rank"].len()
    2
    """
    points = expand_grid(grid, settings, lambda values: Settings(**values))
    return run_grid(
        ticks, points, by=by, start=start, split=split, workers=workers, cluster=cluster,
        adjustments=adjustments, reading=reading,
    )  # fmt: skip
