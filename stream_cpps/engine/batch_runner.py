"""Replay a table of ticks, one batch of steps at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cpps.common.signal_deferral import defer_signals
from stream_cpps.config import Custom
from stream_cpps.core import entry_points
from stream_cpps.core.ingest import NO_SEQ
from stream_cpps.engine.concurrency import allow_queries
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.errors import InputError
from stream_cpps.io.splits import locate_adjustments
from stream_cpps.io.symbol_codes import encode_symbols

# A slice should fit the processor's cache, yet give each symbol many consecutive steps.
SLICE_STEPS, STEPS_PER_SYMBOL, MAX_SLICE_STEPS = 32_768, 16, 65_536
SLICES_PER_BATCH = 6
MIN_SHARED_STEPS = 8192  # fewer are not worth waking another thread for
JOBS_PER_THREAD, MAX_GROUP_SIZE = 4, 8
MAX_INITIAL_SERIES = 1024  # further ones may reuse the memory of evicted symbols
INITIAL_USER_CODE_STEPS, MAX_BATCH_SECONDS = 64, 0.1  # so that Ctrl-C need not wait for slow code

type Job = Callable[[], object]
type Splits = list[tuple[int, str, float]]  # row, symbol, ratio
type Actions = Sequence[tuple[int, Job]]  # each runs before the row with that index


class BatchSink(Protocol):
    def add_intervals(self, start: int, end: int) -> None:
        """Read these steps, which have passed the interval stage. Any thread may call it."""

    def finish_batch(self) -> None:
        """Read the other buffers, before they are cleared."""


def locate_splits(pipeline: Pipeline, ticks: pl.DataFrame, adjustments: Any) -> Splits:
    if adjustments is None:
        return []
    return locate_adjustments(adjustments, ticks, pipeline.get_last_times())


def create_split_actions(pipeline: Pipeline, splits: Splits) -> Actions:
    return [(row, partial(pipeline.apply_split, symbol, ratio)) for row, symbol, ratio in splits]


class _BatchPlan(NamedTuple):
    batch_steps: int
    min_slice_steps: int
    max_slice_steps: int

    def get_slice_end(self, start: int) -> int:
        """Other threads idle during a batch's first and last slices, so those are the shortest."""
        size = max(min(start, (self.batch_steps - start) // 2), self.min_slice_steps)
        return min(start + min(size, self.max_slice_steps), self.batch_steps)


def _plan_batch(series_count: int, max_steps: int, is_serial: bool) -> _BatchPlan:
    size = min(max(SLICE_STEPS, STEPS_PER_SYMBOL * series_count), max_steps)
    if is_serial:
        return _BatchPlan(size, size, size)
    min_size = max(MIN_SHARED_STEPS, STEPS_PER_SYMBOL * series_count)
    return _BatchPlan(size * SLICES_PER_BATCH, min_size, size)


def _run_jobs(jobs: Iterator[Job]) -> None:
    for job in jobs:
        job()


class BatchRunner:
    """Worker threads run the interval stage on one slice while the caller's runs the others."""

    def __init__(self, pipeline: Pipeline, ticks: pl.DataFrame, threads: int | None = None) -> None:
        self._pipeline, self._ticks, self.row = pipeline, ticks, 0
        self._delivered_row = 0
        self._thread_count = threads or os.process_cpu_count() or 1
        self.symbols, codes = encode_symbols(ticks["symbol"])
        self._columns = self._convert_columns(codes)

    def _convert_columns(self, codes: NDArray[np.uint32]) -> list[NDArray[Any]]:
        """Return the arrays that `ingest_rows` takes. It does not check their types."""
        ticks, names = self._ticks, self._pipeline.settings.numeric_features
        for name in names:
            if not (ticks[name].dtype.is_numeric() or ticks[name].dtype == pl.Boolean):
                raise InputError(
                    f"features must be numbers, but column {name!r} has type {ticks[name].dtype}."
                )
        absent = pl.Series([], dtype=pl.Int64)
        columns = [
            ticks["time"].to_physical(),
            *(
                ticks.get_column(name, default=absent).cast(pl.Float64)
                for name in ("price", "high", "low", "forecast")
            ),
            ticks.get_column("seq", default=absent).cast(pl.Int64).fill_null(NO_SEQ),
        ]
        values = [ticks[name].cast(pl.Float64).to_numpy() for name in names]  # a name may repeat
        features = np.column_stack(values) if names else np.empty((0, 0))
        times, *others = map(pl.Series.to_numpy, columns)
        return [*map(np.ascontiguousarray, [times, codes, *others, features])]

    def register_symbols(self) -> None:
        pipeline, known_count = self._pipeline, len(self._pipeline.symbols)
        pipeline.register_symbols(sorted(self.symbols))
        self._symbol_indexes = np.array(pipeline.register_symbols(self.symbols), np.int64)
        pipeline.series.reserve(min(len(pipeline.symbols) - known_count, MAX_INITIAL_SERIES) + 1)

    def reserve_batch(self, step_count: int) -> None:
        self._pipeline.series.reserve(1)
        tick_count = (len(self._ticks) - self.row) * len(self._pipeline.state["pairs"])
        self._pipeline.reserve_steps(min(tick_count, step_count))

    def run_batches(self, sink: BatchSink, actions: Actions, creates_objects: bool = False) -> None:
        """Take every row through all stages. Call `register_symbols` first.

        Signal handlers run between batches, so their exceptions leave a consistent state.
        """
        pipeline = self._pipeline
        has_user_code = bool(pipeline.model_hooks) or isinstance(pipeline.settings.selector, Custom)
        # Only threads need several slices, and Python objects are created a batch at a time.
        is_serial = creates_objects or has_user_code or pipeline.hooks or self._thread_count == 1
        max_steps = INITIAL_USER_CODE_STEPS if has_user_code else MAX_SLICE_STEPS
        with ThreadPoolExecutor(max(self._thread_count - 1, 1)) as pool, defer_signals() as deliver:
            for stop, action in [*actions, (len(self._ticks), lambda: None)]:
                while self.row < stop or pipeline.cursors["steps"]:
                    deadline = perf_counter() + MAX_BATCH_SECONDS
                    self._plan = _plan_batch(pipeline.series.count, max_steps, bool(is_serial))
                    self.reserve_batch(self._plan.batch_steps)
                    self._run_batch(pool, sink, stop)
                    pipeline.clear_buffers()
                    if perf_counter() < deadline:
                        max_steps = min(2 * max_steps, MAX_SLICE_STEPS)
                    elif has_user_code:
                        max_steps = max(max_steps // 2, 1)
                    # With no new row, an action would be repeated on resuming.
                    if self.row > self._delivered_row:
                        self._delivered_row = self.row
                        with allow_queries(pipeline.state):
                            deliver()
                action()

    def _run_batch(self, pool: ThreadPoolExecutor, sink: BatchSink, stop: int) -> None:
        pipeline, collected = self._pipeline, 0
        start, end, interval_jobs = self._ingest_slice(
            int(pipeline.cursors["interval_stage"]), stop
        )
        while start < end:
            jobs: Iterator[Job] = iter(
                [partial(sink.add_intervals, collected, start), *interval_jobs]
            )
            worker_count = self._thread_count - 1 if end - start >= MIN_SHARED_STEPS else 0
            futures = [pool.submit(_run_jobs, jobs) for _ in range(worker_count)]
            collected, processed = start, end
            try:
                pipeline.run_portfolio_stage()
                start, end, interval_jobs = self._ingest_slice(end, stop)
            finally:  # even after an exception, no slice may be left half processed
                _run_jobs(jobs)
                for future in futures:
                    future.result()
                pipeline.cursors["interval_stage"] = processed
        pipeline.flush_steps()
        sink.add_intervals(collected, end)
        sink.finish_batch()

    def ingest_rows(self, stop: int, max_steps: int) -> None:
        pipeline, first = self._pipeline, self.row
        self.row = entry_points.ingest_rows.call(
            pipeline.state.address, first, stop, max_steps, self._symbol_indexes, *self._columns
        )
        if (hook := pipeline.river_forecaster) and (names := pipeline.settings.features):
            first_tick = int(pipeline.state["clock"]["tick_count"]) - (self.row - first)
            rows = self._ticks[first : self.row].select(names).iter_rows(named=True)
            for tick, row in enumerate(rows, first_tick):
                hook.features[tick] = {
                    name: value for name, value in row.items() if value is not None
                }

    def _ingest_slice(self, start: int, stop: int) -> tuple[int, int, list[Job]]:
        """Return the bounds of the next slice of steps, and the jobs of its interval stage.

        Jobs take ranges of `grouped_steps` of about equal length, none of which splits a symbol.
        """
        pipeline, state = self._pipeline, self._pipeline.state
        self.ingest_rows(stop, self._plan.get_slice_end(start))
        pipeline.run_hooks()
        end, job_count = int(pipeline.cursors["steps"]), self._thread_count * JOBS_PER_THREAD
        if start == end:
            return start, end, []
        group_size = max(min(pipeline.series.count // job_count, MAX_GROUP_SIZE), 1)
        entry_points.group_steps.call(state.address, start, end, group_size.bit_length() - 1)
        ends = state["group_ends"]
        targets = start + np.arange(1, job_count + 1) * (end - start) // job_count
        cuts = [start, *ends[ends.searchsorted(targets)].tolist()]
        run_stage = partial(pipeline.interval_stage.call, state.address)
        return start, end, [partial(run_stage, *bounds, True) for bounds in pairwise(cuts)]
