"""The interval stage: one series' step becomes its next intervals. It reads no other series."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core import buffers, detectors, outliers
from stream_cpps.core.conformal import bounds, score_window, tail_prior
from stream_cpps.core.forecasting import ar1
from stream_cpps.core.parameters import compute_return
from stream_cpps.core.volatility import covariates, ewma_mixture, scales, session_breaks
from stream_cpps.jit.compiler import inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State

REFERENCE_ALPHA, REFERENCE_RATE = 0.1, 0.02
TAIL_ALPHA, TAIL_RATE = 0.01, 0.08
MIN_ERROR_COUNT = 5


class SeriesState:
    step_count: int
    one_step_forecast: float
    seasonal_factor: float = 1.0  # with those of a session break and of flags
    covariate_factor: float = 1.0  # with that of numeric features
    flag_factor: float  # 0 if no flag is set
    reference_radius: float = 2.1  # tracks the 90% quantile of the one-step error, in scales
    reference_width: float
    tail_radius: float = 4.1  # tracks its 99% quantile, while the price often repeats
    outlier_steps: int  # since an unconfirmed outlier, its own step included; else 0
    outlier_return: float  # over those steps


class PendingInterval:
    """An interval as it was issued, or as it would have been during the warm-up."""

    adjusted_price: float
    forecast: float
    lower: float
    upper: float
    sigma: float  # 0 if its outcome must give no score
    is_issued: bool


@inline
def _score_intervals(
    state: State, index: int, step: buffers.Step, row: int, horizon_index: int, horizon: int,
    is_frozen: bool,
) -> None:  # fmt: skip
    """Score the intervals of one horizon that mature at this step."""
    parameters, step_count = state.parameters, state.series[index].step_count
    first_pair, ring_index = horizon_index * parameters.level_count, 0
    outcome = step.simple_return
    if horizon > 1:
        ring_index = step_count % horizon
    pending = state.pending_intervals[index, state.pairs[first_pair].ring_offset + ring_index]
    if horizon > 1:
        outcome = compute_return(parameters, step.adjusted_price, pending.adjusted_price)
    error = (outcome - pending.forecast) / pending.sigma if pending.sigma else math.nan
    spans_break = step_count - state.sessions[index].break_step < horizon
    below = above = 0
    for level in range(parameters.level_count):
        pair = state.pairs[first_pair + level]
        interval = state.pending_intervals[index, pair.ring_offset + ring_index]
        is_below, is_above = outcome < interval.lower, outcome > interval.upper
        below, above = below | int(is_below) << level, above | int(is_above) << level
        if interval.is_issued and (row >= 0 or not pair.row):
            output = state.steps[row + pair.row] if pair.row else step
            output.matured_return, output.matured_covered = outcome, not (is_below or is_above)
            output.matured_session_break = spans_break

    window = bounds.get_first_window(state, index, horizon_index)
    if pending.is_issued and not horizon_index:
        max_score = score_window.get_max_score(state, window)
        if parameters.tail_count > 1:
            max_score = max(max_score, score_window.get_max_score(state, window + 1))
        if step_count <= detectors.EARLY_STEP_COUNT and parameters.min_error_count:
            max_score = max(max_score, detectors.EARLY_MAX_SCORE)
        if abs(error) > max_score > 0.0:
            step.alert |= detectors.detect_jump(
                state.detectors[index], step_count, horizon,
                0.0 if parameters.takes_differences else step.simple_return,
                abs(error) / max_score, parameters.jump_factor,
            )  # fmt: skip
    if parameters.is_split:
        if not parameters.train_steps + horizon <= step_count <= state.pairs[first_pair].warmup:
            return
    elif is_frozen:
        if not below | above:  # a miss always counts, or the bound on misses would fail
            return
        error = math.nan
    bounds.update_tails(
        state, window, parameters.level_count, parameters.tails, error, pending.is_issued,
        below, above,
    )  # fmt: skip


@inline
def _update_references(
    series: SeriesState, detector: detectors.DetectorState, abs_error: float, standardised: float
) -> tuple[float, float]:
    """Track the reference quantiles. Return a quantile loss's gradient for factors and mixture.

    The scale trains on these, so it is the same for every level, horizon and tail. Where prices
    often repeat, the 90% quantile mostly reflects the share of zeros, so the 99% one is used.
    """
    excess = REFERENCE_ALPHA - (abs_error > series.reference_width)
    series.reference_radius = tail_prior.update_radius(
        series.reference_radius, excess, REFERENCE_RATE
    )
    # True while under about a fifth of returns are zero, and despite a few early repeats.
    if detector.sum_squared_runs <= 1.5 * detector.sum_runs + 10.0:
        gradient = excess * (1.0 / math.sqrt(REFERENCE_ALPHA))
        return gradient, 2.0 * gradient
    excess = TAIL_ALPHA - (standardised > series.covariate_factor * series.tail_radius)
    series.tail_radius = tail_prior.update_radius(series.tail_radius, excess, TAIL_RATE)
    return 5.5 * excess, 22.0 * excess


@inline
def _update_models(state: State, index: int, step: buffers.Step) -> None:
    """Update the forecaster and the scale with the step's own return."""
    parameters, series = state.parameters, state.series[index]
    forecaster, volatility = state.forecasters[index], state.volatility[index]
    sigma = volatility.sigma * series.seasonal_factor
    error = step.simple_return - series.one_step_forecast
    clipped_return = ar1.clip_return(step.simple_return, sigma)
    # A repeated price says nothing of volatility: it would shrink the scale below any real return.
    is_tie = step.simple_return == 0.0 or error == 0.0
    likelihood_gradient = quantile_gradient = mixture_gradient = 0.0
    if sigma:
        inverse = 1.0 / sigma
        standardised = abs(error) * inverse
        if outliers.open_outlier(series, step.simple_return, standardised):
            outliers.save_models(state, index)
        is_fixed = parameters.is_split and series.step_count > parameters.train_steps
        if parameters.is_autoregressive and not is_fixed:
            ar1.update_fit(forecaster, clipped_return, inverse * inverse, parameters.forecast_decay)
        quantile_gradient, mixture_gradient = _update_references(
            series, state.detectors[index], abs(error), standardised
        )
        if not is_tie:
            likelihood_gradient = 0.5 * max(1.0 - standardised / series.covariate_factor, -8.0)
        covariates.update_weights(
            state.covariates[index], step.simple_return * inverse, standardised,
            likelihood_gradient + quantile_gradient,
        )  # fmt: skip
    forecaster.last_return = clipped_return
    if is_tie:
        return

    adjustment = scales.update_factors(
        state, index, abs(error), likelihood_gradient + quantile_gradient
    )
    error *= adjustment
    gradient = likelihood_gradient + mixture_gradient
    scales.update_scale(state.scale, volatility, error, step.half_width * adjustment, gradient)
    step.alert |= detectors.detect_regime_change(
        state.detectors[index], max(abs(error), ewma_mixture.MIN_ERROR), parameters.regime_threshold
    )
    if volatility.count <= outliers.INITIAL_ERROR_COUNT:
        outliers.trim_initial_errors(state, index, abs(error))


@inline
def _predict_intervals(
    state: State, index: int, step: buffers.Step, row: int, horizon_index: int, horizon: int,
    forecast: float,
) -> None:  # fmt: skip
    """Issue the intervals of one horizon. Each level contains the narrower ones."""
    parameters, step_count = state.parameters, state.series[index].step_count
    tails, window = parameters.tails, bounds.get_first_window(state, index, horizon_index)
    sigma = scales.predict_scale(state, index, state.scale.method, horizon)
    ring_index = step_count % horizon if horizon > 1 else 0
    lower, upper = math.inf, -math.inf
    gives_score = state.volatility[index].count >= parameters.min_error_count
    for level in range(parameters.level_count):
        pair_index = horizon_index * parameters.level_count + level
        pair = state.pairs[pair_index]
        below, above = bounds.get_radii(state, window, level, tails)
        own_lower, own_upper = bounds.compute_bounds(forecast, sigma, below, above)
        lower, upper = min(lower, own_lower), max(upper, own_upper)
        if -math.inf < lower < -1.0 and row >= 0 and not parameters.takes_differences:
            lower, upper = -1.0, max(upper, -1.0)
        pending = state.pending_intervals[index, pair.ring_offset + ring_index]
        pending.adjusted_price, pending.forecast = step.adjusted_price, forecast
        pending.lower, pending.upper = lower, upper
        pending.sigma, pending.is_issued = sigma if gives_score else 0.0, step_count >= pair.warmup
        if row >= 0 or not pair.row:
            output = state.steps[row + pair.row] if pair.row else step
            output.forecast, output.lower, output.upper = forecast, lower, upper
            output.half_width = sigma * bounds.get_finite_radius(state, window, level, tails)
            output.alpha = bounds.get_alpha_t(state, window, level, tails)
            output.pair, output.is_issued = pair_index, pending.is_issued
            output.is_flagged = state.series[index].flag_factor > 0.0


@kernel
def process_step(state: State, step: buffers.Step, row: int) -> None:
    """Score the intervals that matured, update the models, and issue the next intervals.

    `row` is the step's index in `steps`, or negative for a candidate, whose horizon is one round.
    """
    parameters, index = state.parameters, step.series
    series, forecaster = state.series[index], state.forecasters[index]
    horizon_count, first_horizon = (
        (parameters.horizon_count, parameters.horizon) if row >= 0 else (1, 1)
    )
    step.alert, step.is_suspect, step.matured_session_break = 0, False, False
    step.matured_return, step.matured_covered = math.nan, buffers.UNKNOWN
    if not math.isnan(step.simple_return):
        bad_print_steps = outliers.resolve_outlier(state, series, step.simple_return)
        if bad_print_steps:
            outliers.revert_outlier(state, index, bad_print_steps, row < 0)
        step.is_suspect, is_frozen, step.alert = detectors.detect_frozen_price(
            state.detectors[index], step.simple_return, parameters.timeout_factor
        )
        if bad_print_steps and state.volatility[index].count >= outliers.INITIAL_ERROR_COUNT:
            step.alert |= buffers.BAD_PRINT
        session_breaks.measure_gap(state, index, step.time, series.step_count)
        for i in range(horizon_count):
            horizon = state.pairs[i * parameters.level_count].horizon if i else first_horizon
            if series.step_count >= horizon:
                _score_intervals(state, index, step, row, i, horizon, is_frozen)
        if bad_print_steps:
            step.alert &= ~buffers.JUMP
        elif not is_frozen:
            _update_models(state, index, step)

    given = step.forecast
    is_given = not math.isnan(given)
    series.one_step_forecast = (
        given / first_horizon if is_given else ar1.predict_return(forecaster, 1)
    )
    scales.predict_factors(state, index, step.time, row)
    for i in range(horizon_count):
        horizon = state.pairs[i * parameters.level_count].horizon if i else first_horizon
        forecast = series.one_step_forecast
        if is_given:
            forecast = forecast * horizon if i else given
        elif horizon > 1:
            forecast = ar1.predict_return(forecaster, horizon)
        _predict_intervals(state, index, step, row, i, horizon, forecast)
    sigma = scales.predict_scale(state, index, scales.MIXTURE, 1)
    series.reference_width = sigma * series.reference_radius
    step.reference_width = (
        step.half_width if parameters.is_reference_pair else series.reference_width
    )
    step.is_outlier = series.outlier_steps > 0
    series.step_count += 1
