"""Feed the portfolio stage with intervals that other engines have issued."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from stream_cpps.common.limits import MAX_PRICE, MIN_PRICE
from stream_cpps.core import buffers, detectors, outliers
from stream_cpps.core.parameters import compute_return
from stream_cpps.core.state import STATE, State
from stream_cpps.engine.engine import Engine
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.events import Alarm, Event, Interval, Risk, Selection
from stream_cpps.feeds.wire_format import ShardStep, StepDetails, WireInterval
from stream_cpps.jit.compiler import entry_point


@entry_point(STATE)
def _complete_steps(state: State) -> None:
    """Estimate the fields of `StepDetails` for the intervals that came without them."""
    parameters = state.parameters
    for index in range(state.cursors.portfolio_stage, state.cursors.steps):
        step = state.steps[index]
        if step.kind != buffers.PRICE:
            continue
        min_price = -MAX_PRICE if parameters.takes_differences else MIN_PRICE
        if not min_price <= step.price + parameters.takes_returns <= MAX_PRICE:
            step.kind = buffers.CLOCK_ADVANCE  # no engine sent it
            continue
        last, has_details = state.last_ticks[step.symbol], step.is_issued
        if not has_details:
            step.adjusted_price = step.price
            if parameters.takes_returns:
                step.adjusted_price = last.adjusted_price + math.log1p(step.price)
        step.simple_return = compute_return(
            parameters, step.adjusted_price, last.previous_adjusted_price
        )
        last.adjusted_price = last.previous_adjusted_price = step.adjusted_price
        series = state.series[step.series]
        if has_details:
            continue
        step.is_suspect, _, step.alert = detectors.detect_frozen_price(
            state.detectors[step.series], step.simple_return, parameters.timeout_factor
        )
        if (
            not outliers.resolve_outlier(state, series, step.simple_return)
            and series.reference_width
        ):
            scales = abs(step.simple_return) / series.reference_width * series.reference_radius
            outliers.open_outlier(series, step.simple_return, scales)
        below, above = step.forecast - step.lower, step.upper - step.forecast
        step.half_width = (below + above) / 2 if math.isfinite(below + above) else min(below, above)
        step.is_issued, step.is_outlier = math.isfinite(step.half_width), series.outlier_steps > 0
        step.reference_width = step.half_width
        if not parameters.is_reference_pair:
            step.reference_width /= parameters.width_ratio * math.sqrt(parameters.horizon)
        series.reference_width = step.reference_width


def _append_blank_steps(pipeline: Pipeline, count: int) -> NDArray[Any]:
    pipeline.state["parameters"]["has_grouped_steps"] = True
    pipeline.state["parameters"]["pair_count"] = 1  # only the first pair drives selection
    steps = pipeline.append_steps(count)
    steps[...] = np.zeros((), steps.dtype)
    return steps


def _is_portfolio_event(event: Event) -> bool:
    """The engines that issued the intervals report their own alarms."""
    if isinstance(event, Alarm):
        return event.kind in ("suspended", "resumed", "unpriced")
    return isinstance(event, Selection | Risk)


def _take_selections(pipeline: Pipeline) -> list[Event]:
    _complete_steps.call(pipeline.state.address)
    pipeline.flush_steps()
    return [event for event in pipeline.take_events() if _is_portfolio_event(event)]


def create_shard_step(engine: Engine, interval: Interval) -> ShardStep:
    """Return a symbol's latest interval for the first pair, with its step's details."""
    state = engine._pipeline.state
    series = state["last_ticks"]["series"][engine._pipeline.indexes[interval.symbol]]
    step = state["last_intervals"][series]
    details = StepDetails(*(step[name].item() for name in StepDetails.__struct_fields__))
    return ShardStep(*astuple(interval), details=details)


def rewind_clock(engine: Engine, symbol: str, time: int) -> list[Event]:
    """Go back to `time`, because the last timestamp of `symbol` has proved false."""
    pipeline = engine._pipeline
    steps = _append_blank_steps(pipeline, 1)
    steps["kind"], steps["time"], steps["symbol"] = (
        buffers.CLOCK_REWIND,
        time,
        pipeline.indexes[symbol],
    )
    return _take_selections(pipeline)


def select_from_intervals(engine: Engine, intervals: Sequence[WireInterval[int]]) -> list[Event]:
    """Return the selections that `intervals` cause. All of their last timestamp must be given."""
    pipeline = engine._pipeline
    symbols = pipeline.register_symbols(interval.symbol for interval in intervals)
    series = pipeline.series.assign_series(np.array(symbols), len(pipeline.symbols))
    steps = _append_blank_steps(pipeline, len(intervals) + 1)
    prices, end = steps[:-1], steps[-1]
    prices["kind"], prices["symbol"], prices["series"] = buffers.PRICE, symbols, series
    for name in ("time", "price", "forecast"):
        prices[name] = [getattr(interval, name) for interval in intervals]
    prices["lower"] = [-math.inf if i.lower is None else i.lower for i in intervals]
    prices["upper"] = [math.inf if i.upper is None else i.upper for i in intervals]
    if rows := [index for index, interval in enumerate(intervals) if interval.details]:
        prices["is_issued"][rows] = True
        for name in StepDetails.__struct_fields__:
            values = (getattr(intervals[row].details, name) for row in rows)
            prices[name][rows] = [math.inf if value is None else value for value in values]
    end["kind"], end["time"] = buffers.CLOCK_ADVANCE, intervals[-1].time + 1
    return _take_selections(pipeline)
