"""The input of `Engine.run`: it is read and validated in full before any tick is consumed."""

import math
from functools import partial
from typing import Any

import polars as pl

from stream_cpps.common.limits import MIN_TIMESTAMP
from stream_cpps.engine.batch_runner import (
    BatchRunner,
    Job,
    Splits,
    create_split_actions,
    locate_splits,
)
from stream_cpps.engine.frame_builder import EventCallback, replay_ticks
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.engine.positions import replace_positions, require_prices
from stream_cpps.engine.result import Result
from stream_cpps.engine.selection import validate_universe
from stream_cpps.errors import InputError
from stream_cpps.io.positions import read_positions
from stream_cpps.io.splits import read_adjustments
from stream_cpps.io.tick_table import infer_integer_time_unit, to_tick_table
from stream_cpps.io.unit_checks import validate_units


def _create_position_actions(
    pipeline: Pipeline, positions: pl.DataFrame, ticks: pl.DataFrame, adjustments: Any,
    splits: Splits, more: bool,
) -> list[tuple[int, Job]]:  # fmt: skip
    """Return actions that set each time's positions before the first tick at or after it."""

    def create_action(rows: pl.DataFrame, factors: dict[str, float]) -> Job:
        pairs = rows.select("symbol", "quantity").iter_rows()
        quantities = {symbol: x * factors.get(symbol, 1.0) for symbol, x in pairs if x}
        return partial(replace_positions, pipeline, quantities, math.nan)

    if "time" not in positions:
        return [(0, create_action(positions, {}))]
    times, last_times = ticks["time"].to_physical().to_numpy(), pipeline.get_last_times()
    applied = [] if adjustments is None else _find_applied_splits(adjustments, last_times)
    positions = positions.with_columns(pl.col("time").to_physical()).sort("time")
    actions: list[tuple[int, Job]] = []
    for (time,), rows in positions.group_by("time", maintain_order=True):
        row = int(times.searchsorted(time))
        if row == len(times) and more:  # further ticks may precede it
            break
        factors: dict[str, float] = {}
        for split_time, symbol, ratio in applied:  # by an earlier run, yet after these quantities
            if split_time > time:
                factors[symbol] = factors.get(symbol, 1.0) * ratio
        for split_row, symbol, ratio in splits:  # in the quantities already, yet applied after them
            if split_row >= row and times[split_row] == time:
                factors[symbol] = factors.get(symbol, 1.0) / ratio
        if row < len(times):  # earlier rounds must close on the earlier positions
            actions.append((row, partial(pipeline.advance_clock, time - 1)))
        actions.append((row, create_action(rows, factors)))
    return actions


def _find_applied_splits(adjustments: Any, last_times: dict[str, int]) -> list[tuple[Any, ...]]:
    rows = read_adjustments(adjustments).with_columns(pl.col("time").to_physical()).rows()
    return [row for row in rows if row[0] <= last_times.get(row[1], MIN_TIMESTAMP)]


def replay_table(
    pipeline: Pipeline, source: Any, adjustments: Any, positions: Any, threads: int | None,
    on_events: EventCallback, more: bool,
) -> Result:  # fmt: skip
    settings, clock = pipeline.settings, pipeline.state["clock"]
    unit = int(clock["integer_time_unit"]) or infer_integer_time_unit(source)
    modes = {"returns": settings.returns, "differences": settings.differences}
    ticks = to_tick_table(source, settings.features, integer_time_unit=unit, **modes)
    splits, runner = (
        locate_splits(pipeline, ticks, adjustments),
        BatchRunner(pipeline, ticks, threads),
    )
    actions, known = (
        list(create_split_actions(pipeline, splits)),
        {*runner.symbols, *pipeline.get_last_times()},
    )
    if runner.symbols and not more:
        validate_units(ticks, **modes)
        validate_universe(settings, known)
    if positions is not None:
        require_prices(pipeline)
        table = read_positions(positions)
        held = set(table.filter(pl.col("quantity") != 0)["symbol"])
        if not more and (unknown := held - known):
            raise InputError(
                f"positions names {min(unknown)!r}, which has no prices. The symbols include "
                f"{', '.join(map(repr, sorted(known)[:12]))}."
            )
        actions = (
            _create_position_actions(pipeline, table, ticks, adjustments, splits, more) + actions
        )
    if len(ticks):
        clock["integer_time_unit"] = unit or 1
    return replay_ticks(
        pipeline, runner, ticks, sorted(actions, key=lambda action: action[0]), on_events
    )
