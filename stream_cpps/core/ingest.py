"""The ingest stage: validate ticks, adjust them for splits, and turn them into steps."""

import math
from typing import TYPE_CHECKING

from stream_cpps.common.limits import MAX_PRICE, MIN_PRICE, MIN_TIMESTAMP
from stream_cpps.common.timestamps import DAY
from stream_cpps.core import buffers
from stream_cpps.core.clock import TimestampJump, discard_jumps, find_false_jump, update_watermark
from stream_cpps.core.parameters import compute_return
from stream_cpps.jit.compiler import cold_kernel, inline, kernel
from stream_cpps.jit.record_types import Int32

if TYPE_CHECKING:
    from stream_cpps.core.state import State

NO_SEQ = -1
# A symbol restarts after a gap that exceeds both this many of its mean gaps and this many ns.
RESTART_FACTOR, MIN_RESTART_GAP = 250.0, 30 * DAY
FIRST_RESTART_GAP = 400 * DAY  # while it has had only one timestamp


class LastTick:
    """A symbol's last accepted tick, and the step that it belongs to."""

    time: int = MIN_TIMESTAMP
    seq: int = NO_SEQ
    tick_index: int
    price: float
    forecast: float
    adjusted_price: float
    high: float
    low: float
    previous_adjusted_price: float = math.nan  # at the previous step
    split_factor: float = 1.0
    mean_gap: float
    watermark: int  # at that tick
    restart_time: int
    restart_price: float  # `previous_adjusted_price` before `restart_time`
    series: Int32 = -1  # the index of its models, or -1 if it has none
    previous_series: Int32 = -1  # before `restart_time`
    gap_count: Int32
    has_open_bar: bool
    is_restarted: bool  # since its last step


@inline
def has_capacity(state: State) -> bool:
    """Return whether the tables can hold all that one more tick may produce."""
    step_count = (state.clock.open_bar_count + 1) * state.parameters.pair_count + 2
    has_series = state.clock.series_count < len(state.series)
    return has_series and state.cursors.steps + step_count <= len(state.steps)


@inline
def _append_step(state: State, kind: int, time: int, symbol: int) -> buffers.Step:
    step = buffers.read_step(state, state.cursors.steps)
    state.cursors.steps += 1
    step.kind, step.time, step.symbol, step.series = kind, time, symbol, 0
    step.is_issued = step.is_restart = False
    return step


@inline
def _compute_restart_gap(last: LastTick) -> float:
    if not last.gap_count:
        return FIRST_RESTART_GAP
    return max(RESTART_FACTOR * last.mean_gap, MIN_RESTART_GAP)


@inline
def _allocate_series(state: State, last: LastTick) -> None:
    """Give a symbol new models. The old ones are kept while the timestamp may prove false."""
    last.is_restarted, last.previous_series = last.time != MIN_TIMESTAMP, last.series
    last.restart_price = last.previous_adjusted_price
    last.series, last.previous_adjusted_price = state.clock.series_count, math.nan
    state.clock.series_count += 1
    if state.parameters.takes_returns and last.is_restarted:
        last.previous_adjusted_price = last.adjusted_price


@inline
def _measure_gap(state: State, last: LastTick, time: int) -> None:
    gap = 0.0 if last.time == MIN_TIMESTAMP else float(time) - last.time
    if last.series < 0 or (gap > MIN_RESTART_GAP and gap > _compute_restart_gap(last)):
        _allocate_series(state, last)
        last.restart_time = time
    if gap:
        last.gap_count = min(last.gap_count + 1, 100)
        last.mean_gap += (gap - last.mean_gap) / last.gap_count


@cold_kernel
def _rewind_clock(state: State, jump: TimestampJump, time: int) -> None:
    """Undo a false timestamp jump, which would make every true timestamp late."""
    clock, bar_length = state.clock, state.parameters.bar_length
    for symbol in range(len(state.last_ticks)):
        last = state.last_ticks[symbol]
        last.watermark = min(last.watermark, jump.origin)
        if last.time >= jump.target:
            last.time = jump.origin
            if last.previous_series >= 0 and last.restart_time >= jump.target:
                last.series, last.previous_series = last.previous_series, -1
                last.previous_adjusted_price, last.is_restarted = last.restart_price, True
    _append_step(state, buffers.CLOCK_REWIND, time, jump.symbol)
    if bar_length:  # the jump closed its bar early, so the rest of that bar joins the next
        clock.bar_start = jump.origin - jump.origin % bar_length
        clock.bar_end = clock.bar_start + 2 * bar_length
    discard_jumps(state, jump)


@inline
def _validate_tick(
    state: State, last: LastTick, time: int, price: float, forecast: float, seq: int
) -> int:
    """Return the reason to reject a tick, or 0."""
    takes_returns = state.parameters.takes_returns
    min_price = -MAX_PRICE if state.parameters.takes_differences else MIN_PRICE
    if not min_price <= (price + 1.0 if takes_returns else price) <= MAX_PRICE:
        if math.isnan(price):
            return buffers.NOT_A_NUMBER
        if math.isinf(price):
            return buffers.INFINITE
        is_positive = price > 0 or takes_returns or min_price < 0.0
        return buffers.OUT_OF_RANGE if is_positive else buffers.NOT_POSITIVE
    if abs(forecast) > MAX_PRICE:
        return buffers.BAD_FORECAST
    # A low `seq` at a later time is a feed that restarted its numbering.
    return buffers.DUPLICATE if 0 <= seq <= last.seq and time <= last.time else 0


@inline
def _emit_step(state: State, symbol: int, time: int) -> None:
    parameters, last = state.parameters, state.last_ticks[symbol]
    for i in range(parameters.feature_count):
        state.step_features[state.cursors.steps, i] = state.last_features[symbol, i]
    step, previous = _append_step(state, buffers.PRICE, time, symbol), last.previous_adjusted_price
    step.price, step.adjusted_price = last.price, last.adjusted_price
    step.forecast, step.tick_index, step.half_width = last.forecast, last.tick_index, math.nan
    step.lower, step.upper = last.low, last.high  # until the interval stage sets the bounds
    step.series, step.is_restart, last.is_restarted = last.series, last.is_restarted, False
    for _ in range(1, parameters.pair_count):
        extra = _append_step(state, buffers.EXTRA_PAIR, time, symbol)
        extra.price, extra.tick_index, extra.series = last.price, last.tick_index, last.series
        extra.matured_return, extra.matured_covered = math.nan, buffers.UNKNOWN
    if not parameters.takes_returns:
        step.simple_return = compute_return(parameters, last.adjusted_price, previous)
        if last.high > last.low:
            true_range = max(last.high, previous) - min(last.low, previous)
            step.half_width = true_range if parameters.takes_differences else true_range / previous
    elif parameters.bar_length:
        start = 0.0 if math.isnan(previous) else previous
        step.simple_return = compute_return(parameters, last.adjusted_price, start)
    else:
        step.simple_return = last.price
    last.previous_adjusted_price = last.adjusted_price


@kernel
def advance_clock(state: State, time: int) -> None:
    """Close the bars that end by `time`. A bar covers [start, end), and its timestamp is `end`."""
    clock, bar_length = state.clock, state.parameters.bar_length
    if not bar_length:
        _append_step(state, buffers.CLOCK_ADVANCE, time, 0)
    elif time >= clock.bar_end:
        for i in range(clock.open_bar_count):
            state.last_ticks[state.open_bars[i]].has_open_bar = False
            _emit_step(state, state.open_bars[i], clock.bar_end)
        if clock.open_bar_count:
            _append_step(state, buffers.CLOCK_ADVANCE, clock.bar_end + 1, 0)
        clock.open_bar_count = 0
        clock.bar_start = time - time % bar_length
        clock.bar_end = clock.bar_start + bar_length


@inline
def ingest_tick(
    state: State, time: int, symbol: int, price: float, high: float, low: float, forecast: float,
    seq: int,
) -> None:  # fmt: skip
    """Append the steps that a tick produces. NaN stands for an absent field."""
    parameters, clock, last = state.parameters, state.clock, state.last_ticks[symbol]
    clock.tick_count += 1
    reason = _validate_tick(state, last, time, price, forecast, seq)
    if not reason and (time < clock.watermark or clock.contradiction_count):
        index = find_false_jump(state, time, symbol)
        if index >= 0:
            _rewind_clock(state, state.timestamp_jumps[index], time)
    if not reason and time < max(last.time, clock.bar_start):
        reason = buffers.LATE
    if reason:
        _append_step(state, buffers.REJECTION, time, symbol).alert = reason
        return
    if parameters.bar_length and time >= clock.bar_end:
        advance_clock(state, time)

    update_watermark(state, time, symbol)
    _measure_gap(state, last, time)
    last.time, last.tick_index, last.watermark = time, clock.tick_count - 1, clock.watermark
    last.price, last.forecast = price, forecast
    for i in range(parameters.feature_count):
        state.last_features[symbol, i] = state.tick_features[i]
    if seq >= 0:
        last.seq = seq
    if parameters.takes_returns:
        last.adjusted_price += math.log1p(price)
    else:
        last.adjusted_price = price * last.split_factor
    if not last.has_open_bar:
        last.high = last.low = last.adjusted_price
    if not (-MAX_PRICE if parameters.takes_differences else MIN_PRICE) <= low <= high <= MAX_PRICE:
        high = low = price
    last.high = max(last.high, max(high, price) * last.split_factor)
    last.low = min(last.low, min(low, price) * last.split_factor)

    if not parameters.bar_length:
        _emit_step(state, symbol, time)
    elif not last.has_open_bar:
        last.has_open_bar = True
        state.open_bars[clock.open_bar_count] = symbol
        clock.open_bar_count += 1
