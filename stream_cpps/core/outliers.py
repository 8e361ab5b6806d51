"""Outliers: returns that the next steps either confirm, or reverse as a bad print."""

from typing import TYPE_CHECKING

from stream_cpps.core.conformal import bounds, calibrators, score_window
from stream_cpps.core.volatility.ewma_mixture import AVERAGE_COUNT
from stream_cpps.jit.compiler import cold_kernel, inline

if TYPE_CHECKING:
    from stream_cpps.core.interval_stage import SeriesState
    from stream_cpps.core.state import State

THRESHOLD = 10.0  # in scales
CONFIRMATION_STEPS = 2
INITIAL_ERROR_COUNT = 9


@inline
def resolve_outlier(state: State, series: SeriesState, simple_return: float) -> int:
    """Follow an open outlier. If `simple_return` reverses it, return how many steps it lasted."""
    step_count, outlier = series.outlier_steps, series.outlier_return
    if not step_count:
        return 0
    net_return = outlier + simple_return
    if not state.parameters.takes_differences:
        net_return += outlier * simple_return
    is_reversal = abs(net_return) < 0.25 * min(abs(outlier), abs(simple_return))
    is_open = not is_reversal and step_count < CONFIRMATION_STEPS
    series.outlier_steps, series.outlier_return = (step_count + 1) * is_open, net_return
    return step_count * is_reversal


@inline
def open_outlier(series: SeriesState, simple_return: float, standardised_error: float) -> bool:
    """Open an outlier if the error is large enough and none is open. Return whether it did."""
    is_outlier = standardised_error > THRESHOLD and not series.outlier_steps
    if is_outlier:
        series.outlier_steps, series.outlier_return = 1, simple_return
    return is_outlier


@cold_kernel
def save_models(state: State, index: int) -> None:
    state.volatility_snapshots[index] = state.volatility[index]
    state.forecaster_snapshots[index] = state.forecasters[index]
    state.covariate_snapshots[index] = state.covariates[index]
    state.detector_snapshots[index] = state.detectors[index]


@cold_kernel
def revert_outlier(state: State, index: int, step_count: int, is_candidate: bool) -> None:
    """Remove a bad print of `step_count` steps from the models and scores. Its misses count."""
    parameters = state.parameters
    state.volatility[index] = state.volatility_snapshots[index]
    state.forecasters[index] = state.forecaster_snapshots[index]
    state.covariates[index] = state.covariate_snapshots[index]
    state.detectors[index] = state.detector_snapshots[index]
    state.forecasters[index].last_return = 0.0
    first = bounds.get_first_window(state, index, 0)
    if not calibrators.get_calibrator(state, first, 0).clip_scores:
        return
    for window in range(first, bounds.get_first_window(state, index + 1, 0)):
        score_window.zero_newest_scores(state, window, step_count)
    for i in range(parameters.pair_count):  # an interval from a bad price gives no score
        pair = state.pairs[i]
        horizon = 1 if is_candidate else pair.horizon
        for age in range(1, step_count + 1):
            column = pair.ring_offset + (state.series[index].step_count - age) % horizon
            state.pending_intervals[index, column].sigma = 0.0


@cold_kernel
def trim_initial_errors(state: State, index: int, abs_error: float) -> None:
    """Collect the first errors, and restart the scale without those far above their median.

    They had no scale to be compared with, and one bad print would dominate the slow averages.
    """
    volatility, errors = state.volatility[index], state.initial_errors
    errors[index, volatility.count - 1] = abs_error
    if volatility.count < INITIAL_ERROR_COUNT:
        return
    median = 0.0
    for i in range(INITIAL_ERROR_COUNT):
        smaller_count = 0
        for j in range(INITIAL_ERROR_COUNT):
            smaller_count += errors[index, j] < errors[index, i]
        if 2 * smaller_count < INITIAL_ERROR_COUNT:
            median = max(median, errors[index, i])
    total, count = 0.0, 0
    for i in range(INITIAL_ERROR_COUNT):
        if errors[index, i] <= THRESHOLD * median:
            total, count = total + errors[index, i], count + 1
    if count == INITIAL_ERROR_COUNT or not total:
        return
    volatility.sigma = volatility.ewma = state.detectors[index].mean_abs_error = total / count
    for i in range(AVERAGE_COUNT):
        volatility.averages[i], volatility.weights[i] = total / count, 1.0 / AVERAGE_COUNT
    volatility.e_value, volatility.range_count = 1.0, 0
    model = state.forecasters[index]
    model.last_return = model.mean = model.phi = model.count = model.sum_weights = 0.0
    model.sum_x = model.sum_y = model.sum_xx = model.sum_xy = model.sum_yy = 0.0
    first = bounds.get_first_window(state, index, 0)
    is_warm = state.series[index].step_count >= state.parameters.warmup
    if calibrators.get_calibrator(state, first, 0).clip_scores and not is_warm:
        for window in range(first, bounds.get_first_window(state, index + 1, 0)):
            score_window.zero_newest_scores(state, window, INITIAL_ERROR_COUNT)
