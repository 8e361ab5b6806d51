"""The bounds around a forecast, from one score window or from one for each tail."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core.conformal import score_window
from stream_cpps.core.conformal.calibrators import get_calibrator, update_calibrators
from stream_cpps.core.parameters import BOTH, LOWER, SYMMETRIC, UPPER
from stream_cpps.jit.compiler import inline

if TYPE_CHECKING:
    from stream_cpps.core.state import State


@inline
def get_first_window(state: State, series: int, horizon_index: int) -> int:
    return (series * state.parameters.horizon_count + horizon_index) * state.parameters.tail_count


@inline
def get_radii(state: State, window: int, level: int, tails: int) -> tuple[float, float]:
    """Return the distances below and above the forecast, in scales."""
    radius = get_calibrator(state, window, level).radius
    if tails == SYMMETRIC:
        return max(radius, 0.0), max(radius, 0.0)
    if tails == BOTH:
        return radius, max(get_calibrator(state, window + 1, level).radius, -radius)
    return (radius, math.inf) if tails == LOWER else (math.inf, radius)


@inline
def get_finite_radius(state: State, window: int, level: int, tails: int) -> float:
    """Return the mean radius of the tails in use, with the largest score for an infinite one."""
    total = 0.0
    for tail in range(window, window + 1 + (tails == BOTH)):
        radius = get_calibrator(state, tail, level).radius
        total += radius if radius < math.inf else score_window.get_max_score(state, tail)
    return max(0.5 * total if tails == BOTH else total, 0.0)


@inline
def get_alpha_t(state: State, window: int, level: int, tails: int) -> float:
    alpha_t = get_calibrator(state, window, level).alpha_t
    return alpha_t + get_calibrator(state, window + 1, level).alpha_t if tails == BOTH else alpha_t


@inline
def compute_bounds(
    forecast: float, scale: float, below: float, above: float
) -> tuple[float, float]:
    """Return the interval. An infinite radius stays infinite at a scale of zero."""
    return (
        forecast - (scale * below if below < math.inf else below),
        forecast + (scale * above if above < math.inf else above),
    )


@inline
def update_tails(
    state: State, window: int, level_count: int, tails: int, error: float, is_issued: bool,
    below: int, above: int,
) -> None:  # fmt: skip
    """Update with a signed `error`, in scales. `below` and `above` have a bit per level missed."""
    for tail in range(1 + (tails == BOTH)):
        score, misses = (error, above) if tail or tails == UPPER else (-error, below)
        if tails == SYMMETRIC:
            score, misses = abs(error), below | above
        update_calibrators(state, window + tail, level_count, score, is_issued, misses)
