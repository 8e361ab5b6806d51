"""The records that pass between the stages, and out of the last one.

An event's scalar fields are read from the record fields of the same name.
"""

from typing import TYPE_CHECKING

from stream_cpps.jit.array_type import prefetch_element
from stream_cpps.jit.compiler import inline
from stream_cpps.jit.record_types import Int8, Int32

if TYPE_CHECKING:
    from stream_cpps.core.state import State

# Values of `Step.kind`.
# Each PRICE step is followed by an EXTRA_PAIR step for each further level and horizon.
PRICE, REJECTION, CLOCK_ADVANCE, CLOCK_REWIND, EXTRA_PAIR = range(5)

# Values of `AlertRecord.kind`. The first five are bits, since one step can raise several.
JUMP, VOLATILITY_UP, VOLATILITY_DOWN, FROZEN, BAD_PRINT = 1, 2, 4, 8, 16
FALSE_TIMESTAMP, STALE, SUSPENDED, RESUMED, UNPRICED = range(17, 22)
NOT_A_NUMBER, INFINITE, NOT_POSITIVE, OUT_OF_RANGE, BAD_FORECAST, LATE, DUPLICATE = range(32, 39)

UNKNOWN = -1  # `matured_covered`, where no interval matured
PREFETCH_DISTANCE = 16  # steps


class BufferCursors:
    """The used length of each buffer, and how many steps each stage has processed."""

    steps: int
    alerts: int
    selections: int
    selection_weights: int
    risks: int
    contributions: int
    event_count: int

    forecaster_hook: int
    signal_inputs: int
    signal_sets: int
    interval_stage: int
    portfolio_stage: int


class Step:
    """One step of one symbol. Each stage fills in its own fields, in two cache lines."""

    time: int
    price: float
    adjusted_price: float
    simple_return: float  # since the previous step; NaN on the first
    tick_index: int  # of the tick that set the price
    forecast: float  # on input, the user's own, or NaN

    lower: float
    upper: float
    alpha: float
    # Finite even where a bound is not. On input, the true range over the previous price, or NaN.
    half_width: float
    reference_width: float  # the half-width of a 90% interval for one step
    matured_return: float

    seq: int
    symbol: Int32
    series: Int32
    pair: Int8
    kind: Int8
    alert: Int8
    matured_covered: Int8
    is_issued: bool
    is_restart: bool  # earlier intervals of the symbol will not mature
    is_outlier: bool  # the price awaits confirmation
    is_suspect: bool  # the price repeats too often to be traded
    is_flagged: bool  # a flag among the scale's features is set
    matured_session_break: bool  # `matured_return` spans one


class AlertRecord:
    """An alarm or a rejection."""

    seq: int
    time: int
    symbol: int
    kind: int
    ratio: float  # of a likely split, else 0


class SelectionRecord:
    """A selection and the outcome of the previous one, for the rule and both baselines."""

    seq: int
    time: int
    forecast: float
    lower: float
    upper: float
    turnover: float
    matured_gross: float  # NaN at the first selection
    matured_net: float
    matured_covered: int
    matured_late_net: float  # had each trade been filled one round later
    weight_count: int  # its rows in `selection_weights`
    pending_count: int  # the rows after those, or -1 if no order is pending
    equal_weight_turnover: float
    equal_weight_gross: float
    equal_weight_net: float
    equal_weight_late_net: float
    max_forecast_turnover: float
    max_forecast_gross: float
    max_forecast_net: float
    max_forecast_late_net: float


class WeightRecord:
    symbol: int
    weight: float


class RiskRecord:
    seq: int
    time: int
    round_index: int
    confidence: float
    horizon: int
    value_at_risk: float
    expected_shortfall: float
    market_value: float
    alpha: float
    matured_pnl: float
    matured_exception: int
    first_contribution: int  # the pairs of a round share their rows in `contributions`
    contribution_count: int


class ContributionRecord:
    symbol: int
    fraction: float
    is_stale: bool


@inline
def read_step(state: State, index: int) -> Step:
    """Return a step of a sequential pass, and prefetch a later one, which another core may hold."""
    prefetch_element(state.steps, min(index + PREFETCH_DISTANCE, len(state.steps) - 1))
    return state.steps[index]


@inline
def allocate_seq(state: State, event_count: int) -> int:
    """Return the first `seq` of `event_count` new events."""
    state.cursors.event_count += event_count
    state.clock.next_seq += event_count
    return state.clock.next_seq - event_count


@inline
def append_alert(state: State, time: int, symbol: int, kind: int, ratio: float) -> None:
    alert = state.alerts[state.cursors.alerts]
    state.cursors.alerts += 1
    alert.seq = allocate_seq(state, 1)
    alert.time, alert.symbol, alert.kind, alert.ratio = time, symbol, kind, ratio


@inline
def append_weight(state: State, symbol: int, weight: float) -> None:
    if weight:
        row = state.selection_weights[state.cursors.selection_weights]
        state.cursors.selection_weights += 1
        row.symbol, row.weight = symbol, weight


@inline
def clear_buffers(cursors: BufferCursors) -> None:
    cursors.steps = cursors.alerts = cursors.selections = cursors.selection_weights = 0
    cursors.event_count = cursors.forecaster_hook = cursors.signal_inputs = 0
    cursors.risks = cursors.contributions = 0
    cursors.signal_sets = cursors.interval_stage = cursors.portfolio_stage = 0
