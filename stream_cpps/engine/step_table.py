"""The ingest stage alone: a table of ticks as the steps that an engine would take."""

from typing import Any

import polars as pl

from stream_cpps.config.settings import Settings
from stream_cpps.core import buffers
from stream_cpps.engine.batch_runner import (
    MAX_SLICE_STEPS,
    BatchRunner,
    create_split_actions,
    locate_splits,
)
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.io.tick_table import TIME

# Until the interval stage runs, a step's bounds hold its adjusted extremes.
_COLUMNS = {"time": "time", "symbol": "symbol", "adjusted_price": "adjusted_price"}
_COLUMNS |= {"high": "upper", "low": "lower", "row": "tick_index"}


class StepTableBuilder:
    def __init__(self, *, every: str | None, returns: bool, adjustments: Any = None) -> None:
        self._pipeline = Pipeline(Settings(every=every, returns=returns))
        self._adjustments = adjustments
        self.rejected_count = 0

    def process_ticks(self, ticks: pl.DataFrame) -> pl.DataFrame:
        """Return `time, symbol, adjusted_price, high, low, row` for each step of the next ticks.

        `row` is the index of the step's last tick among all ticks so far. With `returns`,
        `adjusted_price` is the log of the compounded growth, and so are `high` and `low`.
        """
        pipeline, runner = self._pipeline, BatchRunner(self._pipeline, ticks)
        actions = create_split_actions(pipeline, locate_splits(pipeline, ticks, self._adjustments))
        runner.register_symbols()
        batches = [self._take_steps()]
        for stop, action in [*actions, (len(ticks), lambda: None)]:
            while runner.row < stop:
                runner.reserve_batch(MAX_SLICE_STEPS)
                runner.ingest_rows(stop, MAX_SLICE_STEPS)
                batches.append(self._take_steps())
            action()
        steps = pl.concat(batches).cast({"time": TIME})
        if pipeline.settings.returns:
            steps = steps.with_columns(high="adjusted_price", low="adjusted_price")
        return steps.with_columns(
            pl.Series("symbol", pipeline.symbols, pl.String).gather(steps["symbol"])
        )

    def _take_steps(self) -> pl.DataFrame:
        steps = self._pipeline.get_steps()
        self._pipeline.clear_buffers()
        self.rejected_count += int((steps["kind"] == buffers.REJECTION).sum())
        is_price = steps["kind"] == buffers.PRICE
        return pl.DataFrame({name: steps[field][is_price] for name, field in _COLUMNS.items()})
