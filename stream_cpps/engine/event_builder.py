"""Event objects from the buffered records."""

import math
from typing import Any

from numba.types import int64

from stream_cpps.core import buffers
from stream_cpps.core.portfolio import risk
from stream_cpps.core.state import STATE, State
from stream_cpps.events import Alarm, Event, Interval, Rejected, Risk, Selection, Signal
from stream_cpps.jit import python_objects as py
from stream_cpps.jit.compiler import entry_point, inline, kernel
from stream_cpps.jit.python_objects import OBJECT
from stream_cpps.jit.record_output import create_constructor

REJECTION_REASONS = {
    buffers.NOT_A_NUMBER: "price is not a number",
    buffers.INFINITE: "price is infinite",
    buffers.NOT_POSITIVE: "price is zero or negative",
    buffers.OUT_OF_RANGE: "price is out of range",
    buffers.BAD_FORECAST: "forecast is out of range",
    buffers.LATE: "late",
    buffers.DUPLICATE: "duplicate seq",
}
ALARMS = {
    buffers.JUMP: ("jump", "a move far beyond any in the window"),
    buffers.VOLATILITY_UP: ("regime", "volatility has risen"),
    buffers.VOLATILITY_DOWN: ("regime", "volatility has fallen"),
    buffers.FROZEN: ("frozen", "the price has repeated far longer than usual"),
    buffers.FALSE_TIMESTAMP: ("stamp", "a tick was stamped far ahead of those before and after it"),
    buffers.BAD_PRINT: (
        "bad_print",
        "an outlier was reversed, so it was a bad print and not a split",
    ),
    buffers.SUSPENDED: ("suspended", "the simulated holding moved to cash at its last price"),
    buffers.RESUMED: (
        "resumed",
        "the gap since the holding moved to cash is in this round's return",
    ),
    buffers.UNPRICED: ("unpriced", "it is held but has not warmed up, so risk is not reported"),
    buffers.STALE: ("stale", "silent far longer than usual"),
}
ACTIONS = ["sell", "abstain", "buy"]  # by the position's sign, plus 1
CLASS_SETS = [(), ("down",), ("up",), ("down", "up")]

# Indexes in the list that `create_context` returns.
_SYMBOLS, _CONFIDENCES, _ACTIONS, _CLASSES, _INTERVAL, _SIGNAL, _SELECTION, _RISK = range(8)
_create_interval = create_constructor(Interval, ("time", "price", "confidence"))
_create_signal, _create_selection, _create_risk = map(create_constructor, (Signal, Selection, Risk))


def create_context(symbols: list[str], confidences: list[float]) -> list[Any]:
    """Return the Python objects that the entry points below need. `confidences` is by pair."""
    return [symbols, confidences, ACTIONS, CLASS_SETS, Interval, Signal, Selection, Risk]


def create_alert(seq: int, time: int, symbol: str, kind: int, ratio: float) -> Event:
    if kind in REJECTION_REASONS:
        return Rejected(seq, time, symbol, REJECTION_REASONS[kind])
    name, detail = ALARMS[kind]
    if ratio:
        split = f"{ratio:g}-for-1" if ratio > 1 else f"1-for-{1 / ratio:g}"
        detail += f", the size of a {split} split"
    return Alarm(seq, time, symbol, name, detail, ratio or None)


@inline
def _build_signal(state: State, context: Any, index: int) -> Any:
    step, signal = state.steps[index], state.signals[index]
    signal.seq, signal.time, signal.price = step.seq + 1, step.time, step.price
    sign = int(signal.position > 0.0) - int(signal.position < 0.0)
    return _create_signal(
        py.borrow_item(context, _SIGNAL),
        signal,
        py.get_item(py.borrow_item(context, _SYMBOLS), step.symbol),
        py.get_item(py.borrow_item(context, _ACTIONS), sign + 1),
        py.get_item(py.borrow_item(context, _CLASSES), signal.down + 2 * signal.up),
    )


@inline
def _build_interval(state: State, context: Any, step: buffers.Step, time: Any, price: Any) -> Any:
    return _create_interval(
        py.borrow_item(context, _INTERVAL),
        step,
        state.pairs[step.pair],
        py.retain_object(time) if py.is_int(time) else py.box_number(step.time),
        py.get_item(py.borrow_item(context, _SYMBOLS), step.symbol),
        py.retain_object(price) if py.is_float(price) else py.box_number(step.price),
        py.get_item(py.borrow_item(context, _CONFIDENCES), step.pair),
    )


@kernel
def _build_weights(state: State, context: Any, start: int, count: int) -> Any:
    weights, symbols = py.create_dict(), py.borrow_item(context, _SYMBOLS)
    for row in range(start, start + count):
        entry = state.selection_weights[row]
        py.set_entry(weights, symbols, entry.symbol, entry.weight)
    return weights


@kernel
def _build_risk(state: State, context: Any, record: buffers.RiskRecord) -> Any:
    contributions, symbols = py.create_dict(), py.borrow_item(context, _SYMBOLS)
    start, end = record.first_contribution, record.first_contribution + record.contribution_count
    stale_count = 0
    for row in range(start, end):
        entry = state.contributions[row]
        py.set_entry(contributions, symbols, entry.symbol, entry.fraction * record.value_at_risk)
        stale_count += entry.is_stale
    stale, index = py.create_list(stale_count), 0
    for row in range(start, end if stale_count else start):
        if state.contributions[row].is_stale:
            py.set_item(stale, index, py.get_item(symbols, state.contributions[row].symbol))
            index += 1
    return _create_risk(
        py.borrow_item(context, _RISK), record, contributions, py.convert_to_tuple(stale)
    )


@kernel
def box_events(state: State, context: Any, alerts: Any, time: Any, price: Any) -> Any:
    """Return the buffered events in `seq` order, and clear the buffers. Python builds `alerts`.

    `time` and `price` are None, or else objects that all the intervals can share.
    """
    cursors = state.cursors
    events, first_seq = (
        py.create_list(cursors.event_count),
        state.clock.next_seq - cursors.event_count,
    )
    for index in range(cursors.steps):
        step = state.steps[index]
        if step.is_issued:
            interval = _build_interval(state, context, step, time, price)
            py.set_item(events, step.seq - first_seq, interval)
            if state.parameters.has_signals and step.kind == buffers.PRICE:
                py.set_item(events, step.seq + 1 - first_seq, _build_signal(state, context, index))
    for index in range(cursors.alerts):
        py.set_item(events, state.alerts[index].seq - first_seq, py.get_item(alerts, index))
    start = 0
    for index in range(cursors.selections):
        record = state.selections[index]
        weights = _build_weights(state, context, start, record.weight_count)
        start += record.weight_count
        if record.pending_count >= 0:
            pending = _build_weights(state, context, start, record.pending_count)
            start += record.pending_count
        else:
            pending = py.get_none()
        selection = _create_selection(py.borrow_item(context, _SELECTION), record, weights, pending)
        py.set_item(events, record.seq - first_seq, selection)
    for index in range(cursors.risks):
        py.set_item(
            events,
            state.risks[index].seq - first_seq,
            _build_risk(state, context, state.risks[index]),
        )
    buffers.clear_buffers(cursors)
    return events


build_events = entry_point(STATE, *[OBJECT] * 4)(box_events)


@entry_point(STATE, OBJECT, int64)
def build_last_interval(state: State, context: Any, series: int) -> Any:
    step, none = state.last_intervals[series], py.borrow_none()
    return _build_interval(state, context, step, none, none) if step.is_issued else py.get_none()


@entry_point(STATE, OBJECT, int64)
def query_risk(state: State, context: Any, pair_index: int) -> Any:
    """Return the risk of the assets' `units` at their latest prices, or None if it is unknown."""
    if not (risk.has_scores(state, pair_index) and risk.are_positions_priced(state)):
        return py.get_none()
    record, first = state.risk_outcomes[pair_index], state.cursors.contributions
    scale, record.market_value = risk.measure_positions(state)
    risk.compute_risk(state, record, pair_index, scale)
    record.seq, record.matured_pnl, record.matured_exception = -1, math.nan, buffers.UNKNOWN
    record.first_contribution, record.contribution_count = (
        first,
        state.cursors.contributions - first,
    )
    state.cursors.contributions = first
    return _build_risk(state, context, record)
