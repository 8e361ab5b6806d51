"""One engine in parts: shards of the symbols get their intervals separately, then are merged.

A `Shard` ingests all the ticks. So all number the steps alike, whatever the bars, rejections and
equal timestamps, and `merge_shards` needs no rule of its own. Shards that read only their own ticks
are put in order by the caller of `run_portfolio_steps`.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cpps import config
from stream_cpps.config.settings import Settings
from stream_cpps.core import buffers
from stream_cpps.engine.batch_runner import (
    MAX_SLICE_STEPS,
    BatchRunner,
    BatchSink,
    create_split_actions,
    locate_splits,
)
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.jit.record_types import get_dtype

_STEP = get_dtype(buffers.Step)
_ROW = np.dtype((np.void, _STEP.itemsize))  # NumPy copies these whole, and records field by field
# The fields of a step that rounds and alarms read.
PORTFOLIO_FIELDS = (
    *("time", "adjusted_price", "simple_return", "forecast", "lower", "upper", "half_width"),
    *("reference_width", "symbol", "alert", "is_issued", "is_restart", "is_outlier", "is_suspect"),
)


class ShardOutput(NamedTuple):
    """A shard's steps in one chunk of ticks."""

    tick_count: int
    rows: NDArray[Any]
    indexes: NDArray[np.intp]  # among the steps of all shards
    symbols: list[str]


def remove_portfolio_settings(settings: Settings) -> Settings:
    """Return `settings` without what only the portfolio stage uses, such as a user's rule."""
    return msgspec.structs.replace(settings, selector=None, book=config.Book())


class Shard:
    """Computes the intervals of every `count`-th symbol. It is its pipeline's first hook."""

    def __init__(self, settings: Settings, index: int, count: int) -> None:
        self._pipeline, self._index, self._count = Pipeline(settings), index, count
        self._pipeline.hooks.insert(0, self)
        self._pipeline.state["parameters"]["runs_portfolio_stage"] = False

    def process_ticks(self, ticks: pl.DataFrame, adjustments: Any, threads: int) -> ShardOutput:
        pipeline, runner = self._pipeline, BatchRunner(self._pipeline, ticks, threads)
        self._batches = [(np.empty(0, _ROW), np.empty(0, bool))]
        runner.register_symbols()
        runner.run_batches(
            self, create_split_actions(pipeline, locate_splits(pipeline, ticks, adjustments))
        )
        rows, is_own = map(np.concatenate, zip(*self._batches, strict=True))
        return ShardOutput(len(ticks), rows, np.flatnonzero(is_own), [*pipeline.symbols])

    def _find_own_steps(self) -> Any:
        return np.equal(self._pipeline.get_steps()["symbol"] % self._count, self._index)

    def process(self, errors: list[BaseException]) -> None:
        self._pipeline.get_steps()["kind"][~self._find_own_steps()] = buffers.CLOCK_ADVANCE

    def add_intervals(self, start: int, end: int) -> None:
        """The steps are read once per batch, by `finish_batch`."""

    def finish_batch(self) -> None:
        is_own = self._find_own_steps()
        self._batches.append((self._pipeline.get_steps().view(_ROW).compress(is_own), is_own))


def merge_shards(pipeline: Pipeline, outputs: Sequence[ShardOutput], sink: BatchSink) -> None:
    """Take the steps of all shards through the portfolio stage."""
    rows = np.empty(sum(len(output.rows) for output in outputs), _ROW)
    for output in outputs:
        rows[output.indexes] = output.rows
    # A candidate can name a symbol before it ticks, so indexes may differ from the shards'.
    steps, pair_count = rows.view(_STEP), len(pipeline.state["pairs"])
    steps["symbol"] = np.take(pipeline.register_symbols(outputs[0].symbols), steps["symbol"])
    steps["series"] = pipeline.series.assign_series(steps["symbol"], len(pipeline.symbols))
    cuts = [*range(0, len(rows), MAX_SLICE_STEPS), len(rows)]
    for i, cut in enumerate(cuts[:-1]):  # the pairs of one step stay together
        cuts[i] += int(
            (steps["kind"][cut : cut + pair_count] == buffers.EXTRA_PAIR).cumprod().sum()
        )
    for start, end in pairwise(cuts):
        batch = rows[start:end]
        pipeline.append_steps(len(batch)).view(_ROW)[:] = batch
        pipeline.flush_steps()
        sink.add_intervals(0, len(batch))
        sink.finish_batch()
        pipeline.clear_buffers()


def run_portfolio_steps(pipeline: Pipeline, records: NDArray[Any], sink: BatchSink) -> None:
    """Take `records` of `PORTFOLIO_FIELDS` through the portfolio stage. They hold whole bars."""
    pair_count, times = len(pipeline.state["pairs"]), records["time"]
    # As the ingest stage does, follow each step by its other pairs, and each bar by an advance.
    ends_bar = np.diff(times, append=times[-1:] + 1).astype(bool) & bool(pipeline.settings.every)
    ends = np.cumsum(pair_count + ends_bar)
    rows = ends - pair_count - ends_bar
    is_dense = pair_count == 1 and not pipeline.settings.every
    series: Any = 0  # only rounds keep state by series
    if pipeline.settings.selector is not None:
        series = pipeline.series.assign_series(records["symbol"], len(pipeline.symbols))
    steps = pipeline.append_steps(int(ends.max(initial=0)))
    steps["kind"], steps["is_issued"] = buffers.EXTRA_PAIR, False
    index = slice(None) if is_dense else rows
    steps["kind"][index], steps["series"][index] = buffers.PRICE, series
    for name in PORTFOLIO_FIELDS:
        steps[name][index] = records[name]
    advances = ends[ends_bar] - 1
    steps["kind"][advances], steps["time"][advances] = buffers.CLOCK_ADVANCE, times[ends_bar] + 1
    pipeline.flush_steps()
    sink.finish_batch()
    pipeline.clear_buffers()
