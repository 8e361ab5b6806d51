"""Collect each batch's records in columns, and build a `Result` from them."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl
from numba.types import boolean, float64, int64

from stream_cpps.core.buffers import read_step
from stream_cpps.core.state import STATE, State
from stream_cpps.engine import result_frames
from stream_cpps.engine.batch_runner import Actions, BatchRunner
from stream_cpps.engine.column_buffer import ColumnBuffer
from stream_cpps.engine.concurrency import allow_queries
from stream_cpps.engine.event_builder import ACTIONS
from stream_cpps.engine.event_frames import build_event_frames
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.engine.result import Result
from stream_cpps.events import Event, Interval
from stream_cpps.io.tick_table import TIME
from stream_cpps.jit.compiler import entry_point
from stream_cpps.jit.record_output import create_column_writer
from stream_cpps.jit.record_types import Array1D, Array2D
from stream_cpps.reporting.json_lines import EventWriter

type EventCallback = Callable[[list[Event]], object] | None


_INTERVAL_COLUMNS = result_frames.get_float_fields(Interval)
_REALISED, _PRICE = len(_INTERVAL_COLUMNS), len(_INTERVAL_COLUMNS) + 1
_write_columns = create_column_writer(_INTERVAL_COLUMNS)
_EARLIER_RUN, _NO_ROW = -1, -2
_ROW_COUNT, _NEXT_TICK, _HEAD_COUNT = range(3)  # in `cursors`; no tick is skipped after the head
_FLAGGED, _SESSION_BREAK = range(2)  # rows of `marks`


@entry_point(
    STATE,
    int64,
    int64,
    int64[::1],
    *[int64[:, ::1], float64[:, ::1], boolean[:, ::1]] * 2,
    nogil=True,
)
def _gather_intervals(
    state: State, start: int, end: int, cursors: Array1D[int], keys: Array2D[int],
    values: Array2D[float], marks: Array2D[bool], pending_rows: Array2D[int],
    earlier_outcomes: Array2D[float], earlier_breaks: Array2D[bool],
) -> None:  # fmt: skip
    """Append these steps' intervals to columns, and write each outcome beside its own interval.

    `keys` takes the number of ticks with no interval before each row or, if it has three rows, the
    time, symbol and pair. `pending_rows` has, per symbol and pair, a ring buffer of the rows that
    await their outcome, and after all those, each ring's head index.
    """
    last_pair = state.pairs[len(state.pairs) - 1]
    ring_total = last_pair.ring_offset + last_pair.horizon
    count, next_tick = cursors[_ROW_COUNT], cursors[_NEXT_TICK]
    for index in range(start, end):
        step = read_step(state, index)
        if step.is_restart:
            for column in range(ring_total):
                pending_rows[step.symbol, column] = _NO_ROW
        if not step.is_issued:
            continue
        pair = state.pairs[step.pair]
        head = pending_rows[step.symbol, ring_total + step.pair] + 1
        pending_rows[step.symbol, ring_total + step.pair] = head if head + 1 < pair.horizon else -1
        column = pair.ring_offset + head
        matured_row, pending_rows[step.symbol, column] = pending_rows[step.symbol, column], count
        if matured_row >= 0:
            values[_REALISED, matured_row] = step.matured_return
            if step.matured_session_break:  # pages of `marks` stay untouched until one is set
                marks[_SESSION_BREAK, matured_row] = True
        elif matured_row == _EARLIER_RUN:
            earlier_outcomes[step.symbol, column] = step.matured_return
            earlier_breaks[step.symbol, column] = step.matured_session_break
        if step.is_flagged:
            marks[_FLAGGED, count] = True
        if len(keys) == 1:
            if step.tick_index != next_tick:
                keys[0, count], cursors[_HEAD_COUNT] = step.tick_index - next_tick, count + 1
            next_tick = step.tick_index + 1
        else:
            keys[0, count], keys[1, count], keys[2, count] = step.time, step.symbol, step.pair
            values[_PRICE, count] = step.price
        _write_columns(step, values, count)
        values[_REALISED, count] = math.nan
        count += 1
    cursors[_ROW_COUNT], cursors[_NEXT_TICK] = count, next_tick


class FrameBuilder:
    """`ticks` is the table that the pipeline is about to ingest, or just its length."""

    def __init__(
        self, pipeline: Pipeline, ticks: pl.DataFrame | int, on_events: EventCallback
    ) -> None:
        state, symbol_count, pair_count = (
            pipeline.state,
            len(pipeline.symbols),
            len(pipeline.state["pairs"]),
        )
        self._pipeline, self._on_events = pipeline, on_events
        self._tick_count = ticks if isinstance(ticks, int) else len(ticks)
        self._table, self._cursors = None, np.array([0, state["clock"]["tick_count"], 0])
        has_row_per_tick = pair_count == 1 and not (
            pipeline.settings.every or pipeline.cursors["steps"]
        )
        if has_row_per_tick and not isinstance(ticks, int):
            self._table = ticks.select("time", "symbol", "price")
        capacity = (self._tick_count + symbol_count) * pair_count + int(pipeline.cursors["steps"])
        self._keys = np.zeros((3 if self._table is None else 1, capacity), np.int64)
        self._values = np.empty((_PRICE + 1, capacity))
        self._earlier_outcomes = np.full((symbol_count, state.capacity["pending"]), np.nan)
        self._marks = np.zeros((2, capacity), np.bool_)
        self._earlier_breaks = np.zeros(self._earlier_outcomes.shape, np.bool_)
        self._pending_rows = np.full((symbol_count, state.capacity["pending"] + pair_count), -1)
        round_count = self._tick_count // max(symbol_count, 1) + 1
        sizes = {"alerts": 0, "selections": round_count, "selection_weights": capacity, "risks": 0}
        sizes["signals"] = capacity if pipeline.signal_bank else 0
        self._buffers = {name: ColumnBuffer(state[name].dtype, n) for name, n in sizes.items()}

    def add_intervals(self, start: int, end: int) -> None:
        _gather_intervals.call(
            self._pipeline.state.address, start, end, self._cursors, self._keys, self._values,
            self._marks, self._pending_rows, self._earlier_outcomes, self._earlier_breaks,
        )  # fmt: skip

    def finish_batch(self) -> None:
        pipeline = self._pipeline
        for name, buffer in self._buffers.items():
            if name != "signals":
                buffer.append_rows(pipeline.state[name][: pipeline.cursors[name]])
        if pipeline.signal_bank:
            has_signal = pipeline.get_signal_mask()
            rows = pipeline.state["signals"][: len(has_signal)].compress(has_signal)
            self._buffers["signals"].append_rows(rows)
        if isinstance(self._on_events, EventWriter):
            self._on_events.write_frames(build_event_frames(pipeline))
        elif self._on_events:
            events = pipeline.take_events()
            with allow_queries(pipeline.state):
                self._on_events(events)

    def build_result(self) -> Result:
        pipeline, settings = self._pipeline, self._pipeline.settings
        alerts, selections, weights, risks, signals = (
            x.build_frame() for x in self._buffers.values()
        )
        names = pl.Series("symbol", pipeline.symbols, pl.String)
        frames = {
            "intervals": self._build_intervals(names),
            **result_frames.build_selections(selections, weights, names),
            **result_frames.build_alerts(alerts.with_columns(names.gather(alerts["symbol"]))),
        }
        if pipeline.signal_bank:
            action = (
                (pl.col("position").sign() + 1)
                .cast(pl.Int8)
                .replace_strict(dict(enumerate(ACTIONS)))
            )
            columns = ("position", "down", "up", "probability", "p_down", "p_up")
            steps = frames["intervals"].filter(
                confidence=settings.confidences[0], horizon=settings.horizons[0]
            )
            frames["signals"] = steps.select("time", "symbol", "price").hstack(
                signals.select(action.alias("action"), *columns)
            )
        if len(risks) or pipeline.state["risk"]["has_positions"]:
            frames |= result_frames.build_risk(risks, settings.risk)
        return Result(
            settings=settings,
            ticks=self._tick_count,
            symbols=tuple(pipeline.symbols),
            earlier_outcomes=self._build_earlier_outcomes(names),
            earlier_earnings=result_frames.build_earlier_returns(selections),
            **frames,
        )

    def _build_earlier_outcomes(self, names: pl.Series) -> pl.DataFrame:
        """`age` is 1 for the last interval of its symbol and pair before this run, and so on."""
        symbols, columns = np.nonzero(~np.isnan(self._earlier_outcomes))
        pairs = self._pipeline.state["pairs"]
        pairs = pairs[np.searchsorted(pairs["ring_offset"], columns, "right") - 1]
        return pl.DataFrame(
            {
                "symbol": names.gather(symbols),
                "confidence": pairs["confidence"].copy(),
                "horizon": pairs["horizon"].copy(),
                "age": pairs["ring_offset"] + pairs["horizon"] - columns,
                "realised": self._earlier_outcomes[symbols, columns],
                "session_break": self._earlier_breaks[symbols, columns],
            }
        )

    def _build_intervals(self, names: pl.Series) -> pl.DataFrame:
        count = int(self._cursors[_ROW_COUNT])
        keys, values = self._keys[:, :count], self._values[:, :count]
        flags, breaks = self._marks[:, :count]
        pairs, fields = self._pipeline.state["pairs"], ("confidence", "horizon")
        labels = {
            name: pl.lit(pairs[name][0] if len(pairs) == 1 else pairs[name][keys[2]])
            for name in fields
        }
        intervals = (
            pl.DataFrame(dict(zip([*_INTERVAL_COLUMNS, "realised"], values, strict=False)))
            .with_columns(pl.col("realised").fill_nan(None))
            .with_columns(covered=pl.col("realised").is_between("lower", "upper"), **labels)
            .with_columns(
                session_break=pl.when(pl.col("realised").is_not_null()).then(pl.Series(breaks)),
                flagged=pl.Series(flags),
            )
        )
        if self._table is not None:
            return result_frames.prepend_ticks(
                intervals, self._table, keys[0, : self._cursors[_HEAD_COUNT]]
            )
        symbols = result_frames.get_names(names, pl.Series(keys[1]))
        steps = pl.DataFrame({"time": keys[0], "symbol": symbols, "price": values[_PRICE]})
        return pl.concat([steps.cast({"time": TIME}), intervals], how="horizontal")


def replay_ticks(
    pipeline: Pipeline,
    runner: BatchRunner,
    ticks: pl.DataFrame,
    actions: Actions,
    on_events: EventCallback,
) -> Result:
    runner.register_symbols()
    builder = FrameBuilder(pipeline, ticks, on_events)
    runner.run_batches(builder, actions, creates_objects=bool(on_events))
    return builder.build_result()
