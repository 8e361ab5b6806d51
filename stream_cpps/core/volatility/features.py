"""Factors on the scale from the user's features: flags such as earnings, numbers such as VIX."""

import math
from typing import TYPE_CHECKING

from stream_cpps.jit.compiler import inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State

# A feature's kind is the first of these that holds all its values so far.
FLAG, POSITIVE, SIGNED = range(3)
MAX_VALUE = 1e100  # its square is finite
MOMENT_MEMORY, FLAG_MEMORY, FLAG_CLIP = 360.0, 250.0, 5.0
MAX_Z_SCORE, INITIAL_RATIO_WEIGHT = 3.0, 0.08


class FeatureModel:
    kind: int
    is_set: bool  # a flag that was 1 when the open interval was issued
    flag_factor: float = 2.0
    flag_count: float = 1.0  # of the errors in `flag_factor`, the prior included


class Regressor:
    """A numeric feature has two: its level and, if it is positive, its ratio to the scale."""

    count: float
    mean: float
    variance: float
    value: float  # standardised, for the open interval; 0 if missing
    weight: float


@inline
def _predict_flag_factor(model: FeatureModel) -> float:
    """Return a flag's factor, with its excess over 1 raised while few errors support it."""
    return model.flag_factor + max(model.flag_factor - 1.0, 0.0) / model.flag_count


@kernel
def _standardise_value(regressor: Regressor, value: float) -> None:
    regressor.count += 1.0
    rate, deviation = 1.0 / min(regressor.count, MOMENT_MEMORY), value - regressor.mean
    if regressor.count > 10.0 and regressor.variance:  # one wrong value must not mute the rest
        limit = 10.0 * math.sqrt(regressor.variance)
        deviation = max(-limit, min(deviation, limit))
    regressor.mean += rate * deviation
    regressor.variance = (1.0 - rate) * (regressor.variance + rate * deviation * deviation)
    if regressor.variance:
        z_score = (1.0 - rate) * deviation / math.sqrt(regressor.variance)
        regressor.value = max(-MAX_Z_SCORE, min(z_score, MAX_Z_SCORE))


@inline
def _classify_value(state: State, index: int, column: int, value: float) -> None:
    """Widen the feature's kind to hold `value`. A new kind starts its regressors again."""
    model = state.feature_models[index, column]
    if model.kind == SIGNED or (model.kind == FLAG and (value == 0.0 or value == 1.0)):
        return
    kind = POSITIVE if value > 0.0 else SIGNED
    if kind != model.kind:
        model.kind = kind
        for i in range(2 * column, 2 * column + 2):
            regressor = state.regressors[index, i]
            regressor.count = regressor.mean = regressor.variance = 0.0
            regressor.weight = INITIAL_RATIO_WEIGHT * (i & 1)


@kernel
def predict_factors(state: State, index: int, row: int, sigma: float) -> tuple[float, float]:
    """Return the product of the set flags' factors, or 0 if none is set, and the numbers' factor.

    `sigma` is the scale without them. A missing value changes neither factor nor its model.
    """
    flag_factor, is_flagged, exponent = 1.0, False, 0.0
    for column in range(state.scale.feature_count):
        model = state.feature_models[index, column]
        level, ratio = state.regressors[index, 2 * column], state.regressors[index, 2 * column + 1]
        model.is_set, level.value, ratio.value = False, 0.0, 0.0
        value = state.step_features[row, state.scale.first_feature + column]
        if not abs(value) <= MAX_VALUE:
            continue
        _classify_value(state, index, column, value)
        if model.kind == FLAG and value:
            model.is_set = is_flagged = True
            flag_factor *= _predict_flag_factor(model)
        elif model.kind != FLAG:
            value = math.log(value) if model.kind == POSITIVE else value
            _standardise_value(level, value)
            if model.kind == POSITIVE and sigma:
                _standardise_value(ratio, value - math.log(sigma))
            exponent += level.weight * level.value + ratio.weight * ratio.value
    return flag_factor * is_flagged, math.exp(max(-2.0, min(exponent, 2.0)))


@kernel
def update_factors(state: State, index: int, standardised: float, gradient: float) -> float:
    """Update with an absolute error in scales, flags included. Return the flags' new product.

    `gradient` is positive if the scale was too large.
    """
    product = 1.0
    for column in range(state.scale.feature_count):
        model = state.feature_models[index, column]
        if model.is_set:
            ratio = min(standardised * _predict_flag_factor(model), FLAG_CLIP * model.flag_factor)
            model.flag_count = min(model.flag_count + 1.0, FLAG_MEMORY)
            model.flag_factor += (ratio - model.flag_factor) / model.flag_count
            product *= model.flag_factor
        for i in range(2 * column, 2 * column + 2):
            regressor = state.regressors[index, i]
            rate = max(0.001, 0.8 / (regressor.count + 100.0)) * (1.0 if i & 1 else 0.5)
            weight = regressor.weight - rate * gradient * regressor.value
            regressor.weight = max(-1.0, min(weight, 1.0))
    return product
