"""A factor on the scale from four covariates, fitted by gradient descent."""

import math
from typing import Annotated

import numpy as np

from stream_cpps.jit.compiler import inline
from stream_cpps.jit.record_types import FloatArray
from stream_cpps.jit.vectors import (
    compute_maximum,
    compute_minimum,
    create_vector,
    load_vector,
    store_vector,
    sum_lanes,
)

# For the last gap relative to the mean, the last error, the trend, and the absolute trend.
LEARNING_RATES = (0.000125, 0.00025, 0.0005, 0.001)
COVARIATE_COUNT = len(LEARNING_RATES)
MAX_WEIGHT = 0.3
TREND_RATE = 1.0 - 0.5 ** (1.0 / 10.0)


class CovariateModel:
    trend: float  # a decaying sum of standardised returns
    standardised_error: float = 1.0  # the last absolute error over its scale
    features: Annotated[FloatArray, COVARIATE_COUNT]
    weights: Annotated[FloatArray, COVARIATE_COUNT] = np.array([-0.06, 0.0, 0.0, 0.09])


@inline
def predict_factor(model: CovariateModel, gap: float, mean_gap: float) -> float:
    """Return 1 + z + z^2/2, a cheap exp(z), where z is the weighted sum of the covariates."""
    trend = max(-2.0, min(model.trend, 2.0))
    features = create_vector(
        (gap - mean_gap) / (gap + mean_gap) if mean_gap else 0.0,
        min(model.standardised_error, 3.0) - 1.0,
        trend,
        abs(trend) - 0.5,
    )
    store_vector(model.features, 0, features)
    z = max(sum_lanes(load_vector(model.weights, 0) * features), -1.0)
    return 1.0 + z + 0.5 * z * z


@inline
def update_weights(model: CovariateModel, value: float, abs_error: float, gradient: float) -> None:
    """Update with a return `value` and its `abs_error`, both in scales before this factor."""
    steps = gradient * create_vector(*LEARNING_RATES) * load_vector(model.features, 0)
    weights = compute_minimum(load_vector(model.weights, 0) - steps, MAX_WEIGHT)
    store_vector(model.weights, 0, compute_maximum(weights, -MAX_WEIGHT))
    model.trend += math.sqrt(TREND_RATE) * max(-4.0, min(value, 4.0)) - TREND_RATE * model.trend
    model.standardised_error = abs_error
