"""Signals: from a step to model inputs, to the probability of a rise, to a prediction set."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core.conformal import prediction_sets
from stream_cpps.jit.compiler import inline

if TYPE_CHECKING:
    from stream_cpps.core.state import State

FLAT, DOWN, UP = -1, 0, 1
MEMORY = 2000  # steps over which inputs are standardised
CLIP = 4.0  # standard deviations
INITIAL_LEARNING_RATE, MIN_LEARNING_RATE = 0.5, 0.01


class SignalParameters:
    IS_CONSTANT = True

    period_count: int
    input_count: int
    history_length: int
    markup: float
    ambiguous_position: float
    is_mondrian: bool
    has_user_model: bool
    bank_address: int  # of the state that holds the signals' calibrators


class SignalRecord:
    seq: int
    time: int
    price: float
    step_index: int  # among its symbol's steps
    label: int  # of the step `horizon` steps ago, which matures now
    probability: float  # of UP
    p_down: float
    p_up: float
    position: float
    down: bool  # the class is in the set
    up: bool


class InputMoments:
    count: float
    mean: float
    variance: float


class IssuedSet:
    down_score: float
    up_score: float
    has_down: bool
    has_up: bool


@inline
def compute_inputs(state: State, index: int) -> None:
    """Set a step's inputs, the distances from its moving averages, and the label that matures.

    An average uses the steps that exist until it has `period` of them.
    """
    parameters, step, signal = state.signal_parameters, state.steps[index], state.signals[index]
    series, horizon, length = step.series, state.parameters.horizon, parameters.history_length
    count, sums, log_price = (
        state.signal_step_counts[series],
        state.log_price_sums,
        step.adjusted_price,
    )
    if not state.parameters.takes_returns:
        log_price = math.log(log_price)
    head = count % length
    for i in range(parameters.period_count):
        period = state.periods[i]
        sums[series, i] += (
            log_price - state.log_prices[series, head - period + length * (head < period)]
        )
        state.signal_inputs[index, i] = log_price - sums[series, i] / min(period, count + 1)
    for i in range(parameters.period_count, parameters.input_count):
        state.signal_inputs[index, i] = state.step_features[index, i - parameters.period_count]
    signal.step_index, signal.label = count, FLAT
    if count >= horizon:
        outcome = math.expm1(log_price - state.log_prices[series, (count - horizon) % length])
        if abs(outcome) > parameters.markup:
            signal.label = UP if outcome > 0.0 else DOWN
    state.log_prices[series, head] = log_price
    state.signal_step_counts[series] += 1


@inline
def _compute_probability(state: State, series: int, offset: int) -> float:
    weights, input_count = state.logistic_weights, state.signal_parameters.input_count
    total = weights[series, input_count]
    for i in range(input_count):
        total += weights[series, i] * state.pending_inputs[series, offset + i]
    return 1.0 / (1.0 + math.exp(-total))


@inline
def _standardise_input(moments: InputMoments, value: float) -> float:
    """Update `moments` with `value`, and return its z-score, or 0 if it is missing."""
    if not abs(value) < 1e100:
        return 0.0
    moments.count = min(moments.count + 1.0, MEMORY)
    rate, deviation = 1.0 / moments.count, value - moments.mean
    if moments.count > 100.0 and moments.variance > 0.0:  # limits the effect of a bad print
        limit = 10.0 * math.sqrt(moments.variance)
        deviation = max(-limit, min(deviation, limit))
    moments.mean += rate * deviation
    moments.variance = (1.0 - rate) * (moments.variance + rate * deviation * deviation)
    z = (value - moments.mean) / math.sqrt(moments.variance) if moments.variance > 0.0 else 0.0
    return max(-CLIP, min(z, CLIP))


@inline
def predict_probability(state: State, index: int) -> None:
    """Take one gradient step of a logistic regression, then predict."""
    signal, series, weights = (
        state.signals[index],
        state.steps[index].series,
        state.logistic_weights,
    )
    horizon, input_count = state.parameters.horizon, state.signal_parameters.input_count
    offset = signal.step_index % horizon * input_count
    if signal.label != FLAT:
        rate = max(INITIAL_LEARNING_RATE / math.sqrt(signal.step_index), MIN_LEARNING_RATE)
        # Overlapping labels repeat one sample, and correlated inputs add up.
        rate /= math.sqrt(horizon * input_count)
        update = rate * (signal.label - _compute_probability(state, series, offset))
        for i in range(input_count):
            weights[series, i] += update * state.pending_inputs[series, offset + i]
        weights[series, input_count] += update
    for i in range(input_count):
        z = _standardise_input(state.input_moments[series, i], state.signal_inputs[index, i])
        state.pending_inputs[series, offset + i] = z
    signal.probability = _compute_probability(state, series, offset)


@inline
def predict_set(state: State, bank: State, index: int) -> None:
    """Score the set that matured, and issue the next. A class's score is 1 - its probability."""
    parameters, signal, series = (
        state.signal_parameters,
        state.signals[index],
        state.steps[index].series,
    )
    issued = state.pending_sets[series, signal.step_index % state.parameters.horizon]
    down_index = series * (1 + parameters.is_mondrian)
    up_index = down_index + parameters.is_mondrian
    if signal.label == UP:
        prediction_sets.update_set(bank, up_index, issued.up_score, True, not issued.has_up)
    elif signal.label == DOWN:
        prediction_sets.update_set(bank, down_index, issued.down_score, True, not issued.has_down)
    down, up = signal.probability, 1.0 - signal.probability
    signal.p_down = prediction_sets.compute_p_value(bank, down_index, down)
    signal.p_up = prediction_sets.compute_p_value(bank, up_index, up)
    signal.down = down <= prediction_sets.get_threshold(bank, down_index)
    signal.up = up <= prediction_sets.get_threshold(bank, up_index)
    signal.position = 1.0 * signal.up - 1.0 * signal.down
    if parameters.ambiguous_position and signal.up and signal.down and up != down:
        signal.position = parameters.ambiguous_position * (1.0 if up < down else -1.0)
    issued.down_score, issued.up_score = down, up
    issued.has_down, issued.has_up = signal.down, signal.up
