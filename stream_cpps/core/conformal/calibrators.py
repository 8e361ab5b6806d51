"""The controllers that select a radius from a window of conformity scores."""

import math
from typing import TYPE_CHECKING, Annotated

import numpy as np

from stream_cpps.core.conformal import score_window, tail_prior
from stream_cpps.jit.compiler import inline, kernel
from stream_cpps.jit.record_types import FloatArray

if TYPE_CHECKING:
    from stream_cpps.core.state import State

FIXED, ACI, DTACI, PID = range(4)
EXPERT_COUNT = 8
MAX_ANGLE = 1.5  # radians, just below the pole of the tangent


class CalibratorState:
    method: int
    alpha: float
    is_finite: bool
    clip_scores: bool  # scores are in scales, so a limit on them is meaningful
    gamma: float  # ACI's step size, or PID's rate

    alpha_t: float  # the adapted miscoverage level
    radius: float  # for the next interval

    prior_sides: float  # 1 for absolute scores, 2 for signed ones, 0 without a prior tail
    prior_rate: float
    tail_fraction: float  # alpha / horizon: the independent tail scores that each score adds
    prior_radius: float = tail_prior.INITIAL_RADIUS  # tracks the radius of the 90% interval

    gain: float  # PID's K; 0 means the range of the window
    saturation: float  # PID's C
    tracked_quantile: float  # PID's p
    excess_misses: float
    outcome_count: int

    expert_alphas: Annotated[FloatArray, EXPERT_COUNT]
    expert_weights: Annotated[FloatArray, EXPERT_COUNT] = np.full(EXPERT_COUNT, 1 / EXPERT_COUNT)


@inline
def update_aci(calibrator: CalibratorState, is_miss: bool) -> None:
    """Take one step of adaptive conformal inference.

        alpha_t <- alpha_t + gamma * (alpha - miss)

    An upper limit on alpha_t keeps the bound on misses; a lower limit would void it.
    Source: Gibbs and Candès (2021), arXiv:2106.00170.
    """
    alpha = calibrator.alpha
    calibrator.alpha_t += calibrator.gamma * (alpha - is_miss)
    if calibrator.is_finite:
        calibrator.alpha_t = min(calibrator.alpha_t, min(3.0 * alpha, 0.5 * (1.0 + alpha)))


@kernel
def update_dtaci(calibrator: CalibratorState, covering_alpha: float) -> None:
    """Take one step of DtACI, given the largest level that would have covered the outcome.

    Each expert is an ACI with its own gamma, weighted by exp(-eta * quantile loss).
    Source: Gibbs and Candès (2022), arXiv:2208.08401.
    """
    alpha, alphas, weights = calibrator.alpha, calibrator.expert_alphas, calibrator.expert_weights
    eta = 2.72 * 0.09 / (alpha * (1.0 - alpha))
    total, gamma = 0.0, 0.001
    for i in range(EXPERT_COUNT):
        slack = covering_alpha - alphas[i]
        weights[i] *= math.exp(-min(eta * (alpha * slack - min(0.0, slack)), 700.0))
        total += weights[i]
        alphas[i] += gamma * (alpha - (slack < 0.0))
        gamma *= 2.0
    calibrator.alpha_t = 0.0
    for i in range(EXPERT_COUNT):
        weights[i] = 0.999 * weights[i] / total + 0.001 / EXPERT_COUNT
        calibrator.alpha_t += weights[i] * alphas[i]


@kernel
def _compute_covering_alpha(
    state: State, window: int, calibrator: CalibratorState, score: float
) -> float:
    """Invert `compute_quantile`: return the largest level whose radius is at least `score`."""
    max_score = score_window.get_max_score(state, window)
    alpha = 1.0 - score_window.count_below(state, window, score) / (state.windows[window].count + 1)
    if calibrator.is_finite and score > max_score != 0.0:
        alpha -= calibrator.alpha * (score - max_score) / abs(max_score)
    return alpha


@kernel
def _update_pid(state: State, window: int, pid: CalibratorState, is_miss: bool) -> None:
    """Take one step of conformal PID control, which moves the radius itself.

        p <- p + rate * range * (miss - alpha);  radius = p + K tan(E ln t / (C t))

    Source: Angelopoulos, Candès and Tibshirani (2023), arXiv:2307.16895.
    """
    max_score = score_window.get_max_score(state, window)
    score_range = max_score - score_window.get_min_score(state, window)
    if not pid.outcome_count:
        pid.tracked_quantile = min(pid.radius, max_score)
    pid.outcome_count += 1
    pid.excess_misses += is_miss - pid.alpha
    pid.tracked_quantile += pid.gamma * score_range * (is_miss - pid.alpha)
    angle = pid.excess_misses * math.log(pid.outcome_count) / (pid.saturation * pid.outcome_count)
    limit = MAX_ANGLE if pid.is_finite else 0.5 * math.pi
    gain = pid.gain if pid.gain else score_range
    pid.radius = pid.tracked_quantile + gain * math.tan(max(-limit, min(angle, limit)))
    if angle >= limit and not pid.is_finite:
        pid.radius = math.inf


@inline
def compute_quantile(state: State, window: int, calibrator: CalibratorState) -> float:
    """Return the conformal quantile at `alpha_t`.

    Where the textbook's is infinite, a finite calibrator gives
    `max_score * (1 + (1/(n+1) - alpha_t) / alpha)`, which keeps growing while misses continue.
    """
    count = state.windows[window].count
    rank = score_window.compute_conformal_rank(count, calibrator.alpha_t)
    if rank < 1:
        return min(0.0, score_window.get_min_score(state, window))
    if rank <= count:
        return score_window.get_nth_largest(state, window, count + 1 - rank)
    if not calibrator.is_finite:
        return math.inf
    max_score = score_window.get_max_score(state, window)
    deficit = 1.0 / (count + 1) - calibrator.alpha_t
    return max_score + abs(max_score) * deficit / calibrator.alpha


@inline
def _blend_prior(calibrator: CalibratorState, score: float, tail_count: float) -> None:
    """Shrink `radius` toward the prior tail, with a weight that does not depend on `alpha_t`.

    So the radius still grows, without limit, as `alpha_t` falls.
    """
    sides, radius = calibrator.prior_sides, calibrator.prior_radius
    if not math.isnan(score):
        excess = tail_prior.ALPHA / sides - (score > radius)
        radius = tail_prior.update_radius(radius, excess, calibrator.prior_rate)
    prior = radius * tail_prior.compute_multiple(
        sides * calibrator.alpha_t, sides * calibrator.alpha
    )
    calibrator.radius += tail_prior.compute_weight(tail_count, radius) * (prior - calibrator.radius)
    calibrator.prior_radius = radius


@inline
def get_calibrator(state: State, window: int, level: int) -> CalibratorState:
    """The levels of one series, horizon and tail share a window."""
    return state.calibrators[window * state.parameters.level_count + level]


@inline
def update_calibrators(
    state: State, window: int, level_count: int, score: float, is_issued: bool, misses: int
) -> None:
    """Update a window and its levels with one outcome, and set each `radius` for the next.

    `score` is NaN if it must stay out of the window. `is_issued` says whether intervals were
    issued for the outcome. Bit i of `misses` says whether that of level i missed it.
    """
    has_score, max_radius = not math.isnan(score), 0.0
    for level in range(level_count):
        calibrator = get_calibrator(state, window, level)
        max_radius = max(max_radius, calibrator.radius)
        if is_issued and calibrator.method == ACI:
            update_aci(calibrator, misses >> level & 1 == 1)
        elif is_issued and has_score and calibrator.method == DTACI:
            update_dtaci(calibrator, _compute_covering_alpha(state, window, calibrator, score))
    if has_score:
        if abs(score) > 10.0 and get_calibrator(state, window, 0).clip_scores:
            # Unclipped, one bad print would set the width a month later.
            limit = max(10.0, 3.0 * max_radius)
            score = max(-limit, min(score, limit))
        score_window.insert_score(state, window, score)
    for level in range(level_count):
        calibrator = get_calibrator(state, window, level)
        if is_issued and calibrator.method == PID:
            _update_pid(state, window, calibrator, misses >> level & 1 == 1)
        elif not calibrator.outcome_count:
            calibrator.radius = compute_quantile(state, window, calibrator)
        tail_count = state.windows[window].count * calibrator.tail_fraction
        if tail_count < tail_prior.MAX_TAIL_COUNT and calibrator.prior_sides:
            _blend_prior(calibrator, score, tail_count)
