"""Replay recorded ticks together with the clock advances between them."""

from functools import partial

import polars as pl

from stream_cpps.engine.batch_runner import BatchRunner
from stream_cpps.engine.engine import Engine
from stream_cpps.engine.frame_builder import EventCallback, replay_ticks
from stream_cpps.engine.result import Result


def declare_nanoseconds(engine: Engine) -> None:
    """Skip the check of the first timestamp's unit, since a feed has converted it to ns."""
    clock = engine._pipeline.state["clock"]
    clock["integer_time_unit"] = clock["integer_time_unit"] or 1


def replay_recorded_ticks(
    engine: Engine, ticks: pl.DataFrame, advances: list[tuple[int, int]], on_events: EventCallback
) -> Result:
    """Run `ticks` unsorted. Each of `advances` is a row index, and the time to advance to first."""
    pipeline = engine._pipeline
    actions = [(row, partial(pipeline.advance_clock, time)) for row, time in advances]
    return replay_ticks(pipeline, BatchRunner(pipeline, ticks), ticks, actions, on_events)
