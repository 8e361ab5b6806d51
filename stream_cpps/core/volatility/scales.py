"""The dispatch over the kinds of scale."""

import math
from types import MappingProxyType
from typing import TYPE_CHECKING

from stream_cpps.core.volatility import (
    covariates,
    ewma_mixture,
    features,
    seasonality,
    session_breaks,
)
from stream_cpps.jit.compiler import cold_kernel, inline

if TYPE_CHECKING:
    from stream_cpps.core.state import State

MIXTURE, EWMA, UNSCALED = range(3)


class ScaleParameters:
    IS_CONSTANT = True
    COMMON_VALUES = MappingProxyType({"method": MIXTURE, "feature_count": 0})

    method: int
    ewma_rate: float
    is_seasonal: bool
    uses_range: bool
    feature_count: int
    first_feature: int  # its column in `step_features`


@inline
def update_scale(
    scale: ScaleParameters, volatility: ewma_mixture.VolatilityState, error: float,
    true_range: float, gradient: float,
) -> None:  # fmt: skip
    """Update with a non-zero error. The mixture always runs, since the forecaster needs it."""
    true_range = true_range if scale.uses_range else math.nan
    ewma_mixture.update_mixture(volatility, error, true_range, gradient)
    if scale.method == EWMA:
        ewma_mixture.update_ewma(volatility, error, scale.ewma_rate)


@inline
def _compute_break_base(volatility: ewma_mixture.VolatilityState) -> float:
    """Return the scale that a break's factor multiplies. The last bars say little of the night."""
    return volatility.sigma + 0.4 * (
        float(volatility.averages[ewma_mixture.SLOW]) - volatility.sigma
    )


@inline
def predict_factors(state: State, index: int, time: int, row: int) -> None:
    """Set the factors for the step after `time`. `row` is negative if there are no features."""
    scale, series, session = state.scale, state.series[index], state.sessions[index]
    volatility = state.volatility[index]
    session_breaks.predict_break(state, index, time)
    series.seasonal_factor = 1.0
    if scale.is_seasonal:
        series.seasonal_factor = seasonality.predict_factor(state.seasonality[index], time)
        if session.next_index >= 0 and volatility.sigma:
            factor = session_breaks.predict_factor(state.session_breaks[index, session.next_index])
            series.seasonal_factor = factor * _compute_break_base(volatility) / volatility.sigma
        elif session.last_index >= 0:
            series.seasonal_factor *= state.session_breaks[index, session.last_index].open_factor
    if scale.method == MIXTURE:
        mean_gap = session.mean_gap if scale.is_seasonal else 0.0
        model = state.covariates[index]
        series.covariate_factor = covariates.predict_factor(model, session.gap, mean_gap)
    if scale.feature_count and row >= 0:
        sigma = volatility.sigma * series.covariate_factor
        series.flag_factor, numeric_factor = features.predict_factors(state, index, row, sigma)
        series.seasonal_factor *= series.flag_factor or 1.0
        series.covariate_factor *= numeric_factor


@cold_kernel
def _update_break_factor(state: State, index: int, abs_error: float) -> float:
    """Return the factor that fits the last gap, which was a break or was predicted as one."""
    last_index, volatility = state.sessions[index].last_index, state.volatility[index]
    if last_index < 0:
        return 1.0
    base, entry = _compute_break_base(volatility), state.session_breaks[index, last_index]
    return session_breaks.update_factor(entry, abs_error / base) * base / volatility.sigma


@inline
def update_factors(state: State, index: int, abs_error: float, gradient: float) -> float:
    """Update the factors with a non-zero error. Return the multiplier that removes them from it."""
    series, session = state.series[index], state.sessions[index]
    sigma, adjustment = state.volatility[index].sigma, 1.0 / series.seasonal_factor
    flag_adjustment = 1.0
    if sigma and state.scale.feature_count:
        standardised = abs_error * adjustment / (sigma * series.covariate_factor)
        flag_adjustment /= features.update_factors(state, index, standardised, gradient)
        adjustment *= flag_adjustment * (series.flag_factor or 1.0)
    if not (sigma and state.scale.is_seasonal):
        return adjustment
    if session.last_index >= 0 or session.next_index >= 0:
        factor = _update_break_factor(state, index, abs_error * flag_adjustment)
        # Among irregular ticks a break seldom recurs to the minute, so its hour learns it too.
        if session.next_index >= 0 or session_breaks.has_complete_bars(session):
            return flag_adjustment / factor
    elif session.open_index >= 0:
        entry = state.session_breaks[index, session.open_index]
        session_breaks.update_open_factor(entry, abs_error * adjustment / sigma)
        return adjustment
    slow_sigma = state.volatility[index].averages[ewma_mixture.SLOWEST]
    seasonality.update_factors(
        state.seasonality[index], abs_error * adjustment, sigma, slow_sigma, session.is_long_gap
    )
    return adjustment


@inline
def predict_scale(state: State, index: int, method: int, horizon: int) -> float:
    """Return the scale of a series' error over the next `horizon` steps.

    The seasonal factor is known only for the first step. Over the others, the scale reverts toward
    the slowest average.
    """
    if method == UNSCALED:
        return 1.0
    series, volatility = state.series[index], state.volatility[index]
    if method == EWMA:
        return volatility.ewma if horizon == 1 else volatility.ewma * math.sqrt(horizon)
    sigma = ewma_mixture.predict_sigma(volatility)
    first = sigma * (series.seasonal_factor * series.covariate_factor)
    if horizon == 1:
        return first
    sigma *= series.covariate_factor
    reversion = 0.5 * horizon / (horizon + 10.0)
    later = sigma + reversion * (float(volatility.averages[ewma_mixture.SLOWEST]) - sigma)
    return math.sqrt(first * first + (horizon - 1) * later * later)
