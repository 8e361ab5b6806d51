"""The expected absolute error: a mixture of moving averages whose weights are fitted online."""

import math
from typing import Annotated, Any

import numpy as np

from stream_cpps.jit.compiler import inline
from stream_cpps.jit.record_types import FloatArray
from stream_cpps.jit.vectors import (
    LANE_COUNT,
    compute_maximum,
    create_vector,
    fill_vector,
    load_vector,
    store_vector,
    sum_lanes,
)

# Six averages of the absolute error, and two of negative errors only.
HALF_LIVES = np.array([0.2, 3.0, 8.0, 25.0, 100.0, 1000.0, 3.0, 25.0])
RATES = 1.0 - 0.5 ** (1.0 / HALF_LIVES)
AVERAGE_COUNT, FAST, SLOW, SLOWEST = len(RATES), 2, 4, 5
CLIP, EWMA_CLIP = 40.0, 10.0
MIN_ERROR = 1e-18
RANGE_MEMORY = 500
HALF_LIFT_E_VALUE, MAX_E_VALUE = 3000.0, 1e6


class VolatilityState:
    count: int
    sigma: float  # 0 until the first error
    ewma: float
    e_value: float = 1.0  # against the hypothesis that `sigma` is large enough
    averages: Annotated[FloatArray, AVERAGE_COUNT]
    weights: Annotated[FloatArray, AVERAGE_COUNT] = np.full(AVERAGE_COUNT, 1.0 / AVERAGE_COUNT)

    range_count: int
    mean_true_range: float
    mean_abs_error: float  # over the steps that had a range


@inline
def _rescale_true_range(model: VolatilityState, abs_error: float, true_range: float) -> float:
    """Return the true range in units of the absolute error, of which it is a steadier estimate."""
    true_range = min(true_range, 2.0 * CLIP * model.sigma)
    model.range_count += 1
    rate = 1.0 / min(model.range_count, RANGE_MEMORY)
    model.mean_true_range += rate * (true_range - model.mean_true_range)
    model.mean_abs_error += rate * (abs_error - model.mean_abs_error)
    return true_range * model.mean_abs_error / model.mean_true_range


@inline
def _update_lanes(
    model: VolatilityState, start: int, samples: Any, step: float, inverse: float, min_rate: float
) -> tuple[Any, Any]:
    """Update four averages. Return their new weights, before normalisation, and the averages."""
    averages = load_vector(model.averages, start)
    factors = compute_maximum(1.0 - step * (averages * inverse - 1.0), 0.5)
    rates = create_vector(RATES[start], RATES[start + 1], RATES[start + 2], RATES[start + 3])
    averages = averages + compute_maximum(rates, min_rate) * (samples - averages)
    store_vector(model.averages, start, averages)
    return load_vector(model.weights, start) * factors + 1e-5, averages


@inline
def update_mixture(
    model: VolatilityState, error: float, true_range: float, gradient: float
) -> None:
    """Update with a non-zero error. `gradient` is positive if the scale was too large.

        w_i <- w_i * max(1 - 0.015 * gradient * (s_i / sigma - 1), 0.5) + 1e-5, renormalised
        sigma = sum(w_i * s_i)

    Cost: O(1).
    """
    abs_error = max(abs(error), MIN_ERROR)
    model.count += 1
    if model.count == 1:
        for i in range(AVERAGE_COUNT):
            model.averages[i] = abs_error
        model.sigma = abs_error
        return
    min_rate, inverse = 1.0 / model.count, 1.0 / model.sigma
    abs_error = min(abs_error, CLIP * model.sigma)
    e_value = model.e_value * (0.5 + 0.5 * min(abs_error * inverse, 3.0))
    model.e_value = max(1.0, min(e_value, MAX_E_VALUE))
    if not math.isnan(true_range):
        abs_error = _rescale_true_range(model, abs_error, true_range)
    downside, step = abs_error * (2.0 * (error < 0.0)), 0.015 * gradient
    symmetric = fill_vector(abs_error)
    mixed = create_vector(abs_error, abs_error, downside, downside)
    low_weights, low = _update_lanes(model, 0, symmetric, step, inverse, min_rate)
    high_weights, high = _update_lanes(model, LANE_COUNT, mixed, step, inverse, min_rate)
    inverse = 1.0 / sum_lanes(low_weights + high_weights)
    store_vector(model.weights, 0, low_weights * inverse)
    store_vector(model.weights, LANE_COUNT, high_weights * inverse)
    model.sigma = sum_lanes(low_weights * low + high_weights * high) * inverse


@inline
def predict_sigma(model: VolatilityState) -> float:
    """Return `sigma`, raised toward a fast average as the e-value grows.

    After long low volatility the weights rest on the slow averages, and adapt too slowly.
    """
    shortfall = max(float(model.averages[FAST]) - model.sigma, 0.0)
    return model.sigma + shortfall * (model.e_value - 1.0) / (model.e_value + HALF_LIFT_E_VALUE)


@inline
def update_ewma(model: VolatilityState, error: float, rate: float) -> None:
    """Update `ewma` with the error that `update_mixture` has just counted."""
    abs_error = max(abs(error), MIN_ERROR)
    abs_error = min(abs_error, EWMA_CLIP * model.ewma) if model.ewma else abs_error
    model.ewma += max(rate, 1.0 / model.count) * (abs_error - model.ewma)
