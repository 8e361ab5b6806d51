"""`Engine.update` in compiled code: from its arguments, through every stage, to its events."""

import math
from collections.abc import Callable
from typing import Any

from stream_cpps.common.timestamps import to_nanoseconds
from stream_cpps.core import ingest, portfolio_stage
from stream_cpps.core.state import STATE, State
from stream_cpps.engine import event_builder
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.events import Tick
from stream_cpps.jit import python_objects as py
from stream_cpps.jit import vectorcall
from stream_cpps.jit.compiler import call_address, entry_point, inline
from stream_cpps.jit.python_objects import OBJECT
from stream_cpps.jit.state_pointer import create_address_cast
from stream_cpps.jit.vectorcall import MAX_ARGUMENT_COUNT, borrow_argument

# The positions of the parameters: the engine, then the fields of a `Tick`.
_ENGINE, _TIME, _SYMBOL, _PRICE, _HIGH, _LOW, _FORECAST, _SEQ, _FEATURES = range(MAX_ARGUMENT_COUNT)
_POSITIONS = {name: index for index, name in enumerate(Tick.__struct_fields__, _TIME)}
# Indexes in the list that `create_context` returns.
_ADDRESS, _EVENT_CONTEXT, _INDEXES, _FEATURE_NAMES, _KEYWORDS, _TO_NANOSECONDS, _FINISH = range(7)
_get_state = create_address_cast(STATE)
_get_context, _get_fallback = map(py.create_attribute_getter, ("_tick_context", "fallback"))


def create_context(pipeline: Pipeline, finish: Callable[..., Any]) -> list[Any]:
    """Return an engine's `_tick_context`. `update` calls `finish` where Python must take part."""
    names = list(pipeline.settings.numeric_features)
    objects = pipeline.state.address, pipeline.context, pipeline.indexes, names
    return [*objects, _POSITIONS, to_nanoseconds, finish, pipeline]  # the last keeps `state` alive


@inline
def _bind_arguments(context: Any, fields: Any, arguments: Any, count: int, names: Any) -> bool:
    """Put the arguments in the order of the parameters. Return whether the call is valid."""
    for index in range(MAX_ARGUMENT_COUNT):
        value = borrow_argument(arguments, index) if index < count else py.borrow_none()
        vectorcall.set_argument(fields, index, value)
    required_count = min(count, _PRICE + 1)
    for i in range(vectorcall.count_keywords(names)):
        name = vectorcall.borrow_keyword(names, i)
        position = py.borrow_entry(py.borrow_item(context, _KEYWORDS), name)
        index = -1 if py.is_none(position) else py.unbox_int(position)
        if index < count:
            return False
        vectorcall.set_argument(fields, index, borrow_argument(arguments, count + i))
        required_count += index <= _PRICE
    return required_count > _PRICE and count <= MAX_ARGUMENT_COUNT


@inline
def _unbox_optional(value: Any) -> float:
    return math.nan if py.is_none(value) else py.unbox_float(value)


@inline
def _unbox_time(context: Any, value: Any) -> int:
    """Return the time in ns, or -1 with an exception set."""
    if py.is_int(value):
        time = py.unbox_int(value)
        if time != -1 or not py.clear_error():
            return time
    return py.call_for_int(py.borrow_item(context, _TO_NANOSECONDS), value)


@inline
def _is_ready(state: State) -> bool:
    return state.access.accepts_ticks and not state.access.mode


@inline
def _unbox_features(state: State, context: Any, features: Any) -> bool:
    """Fill `tick_features`. Return False if the engine takes none, or another tick came between."""
    tick_count = state.clock.tick_count
    for i in range(state.parameters.feature_count):
        name = py.borrow_item(py.borrow_item(context, _FEATURE_NAMES), i)
        value = _unbox_optional(
            features if py.is_none(features) else py.borrow_entry(features, name)
        )
        if not _is_ready(state):  # `run` may be using the table, on another thread
            return False
        state.tick_features[i] = value
    if py.is_none(features):
        return True
    py.borrow_entry(features, py.borrow_none())  # fails unless it is a dict
    is_used = state.parameters.feature_count > 0 or state.parameters.has_hooks
    return is_used and state.clock.tick_count == tick_count


@inline
def _ingest_fields(state: State, context: Any, fields: Any) -> bool:
    """Ingest the tick, unless a field has another type than expected or a table is full.

    A conversion may run Python code, and so other threads. The state is checked after them all.
    """
    time = _unbox_time(context, borrow_argument(fields, _TIME))
    if time == -1 and py.has_error():
        return False
    index = py.borrow_entry(py.borrow_item(context, _INDEXES), borrow_argument(fields, _SYMBOL))
    if py.is_none(index):
        py.clear_error()
        return False
    symbol, seq = py.unbox_int(index), borrow_argument(fields, _SEQ)
    price = _unbox_optional(borrow_argument(fields, _PRICE))
    high = _unbox_optional(borrow_argument(fields, _HIGH))
    low = _unbox_optional(borrow_argument(fields, _LOW))
    forecast = _unbox_optional(borrow_argument(fields, _FORECAST))
    number = ingest.NO_SEQ if py.is_none(seq) else py.unbox_int(seq)
    has_features = _unbox_features(state, context, borrow_argument(fields, _FEATURES))
    if py.clear_error() or not (has_features and _is_ready(state) and ingest.has_capacity(state)):
        return False
    ingest.ingest_tick(state, time, symbol, price, high, low, forecast, number)
    return True


@inline
def _run_stages(state: State) -> bool:
    """Take the ingested steps through the other stages. Return False if Python must finish."""
    cursors, stages = state.cursors, state.stages
    if stages.signals:
        call_address(stages.signals, state, False)
    start, end = cursors.interval_stage, cursors.steps
    cursors.interval_stage = call_address(stages.intervals, state, start, end, False)
    return call_address(stages.portfolio, state) == portfolio_stage.DONE and not cursors.alerts


@entry_point(STATE, OBJECT)
def finish_steps(state: State, context: Any) -> Any:
    """Continue after the hooks. Return the events, or None if Python must finish."""
    if not _run_stages(state):
        return py.get_none()
    none = py.borrow_none()
    return event_builder.box_events(state, context, none, none, none)


@inline
def _finish_tick(state: State, context: Any, fields: Any) -> Any:
    if state.parameters.has_hooks or not _run_stages(state):
        engine, features = borrow_argument(fields, _ENGINE), borrow_argument(fields, _FEATURES)
        return py.call_function(py.borrow_item(context, _FINISH), engine, features)
    time = price = none = py.borrow_none()
    if state.cursors.steps == state.parameters.pair_count and not state.parameters.bar_length:
        time, price = borrow_argument(fields, _TIME), borrow_argument(fields, _PRICE)
    event_context = py.borrow_item(context, _EVENT_CONTEXT)
    return event_builder.box_events(state, event_context, none, time, price)


@vectorcall.VectorcallFunction
def update(function: Any, arguments: Any, flagged_count: int, names: Any) -> Any:
    """Process the tick, or else pass the call on to the Python body of `Engine.update`."""
    count, fields = flagged_count & vectorcall.COUNT_MASK, vectorcall.allocate_arguments()
    context = _get_context(borrow_argument(arguments, _ENGINE)) if count else py.get_none()
    if py.is_null(context):
        return py.propagate_error()
    if py.is_list(context) and _bind_arguments(context, fields, arguments, count, names):
        state = _get_state(py.unbox_int(py.borrow_item(context, _ADDRESS)))
        if _ingest_fields(state, context, fields):
            events = _finish_tick(state, context, fields)
            py.release_object(context)
            return events
    py.release_object(context)
    fallback = py.propagate_error() if py.has_error() else _get_fallback(function)
    if py.is_null(fallback):
        return py.propagate_error()
    events = vectorcall.forward_call(fallback, arguments, count, names)
    py.release_object(fallback)
    return events
