"""A prior for quantiles that few scores support: far tails, long horizons and new symbols."""

import math

from stream_cpps.jit.compiler import inline

ALPHA, RATE = 0.1, 0.005  # the miscoverage and the step size of the radius that the prior scales
INITIAL_RADIUS, MIN_RADIUS, MAX_RADIUS = 2.1, 0.01, 100.0  # in scales
PRIOR_TAIL_COUNT, MAX_TAIL_COUNT = 20.0, 200.0
TYPICAL_RADIUS = 1.7  # a smaller one means many zero returns, which the prior's shape does not fit


@inline
def compute_multiple(alpha_t: float, alpha: float) -> float:
    """Return the radius at a two-sided level `alpha_t`, in radii of the 90% interval.

    It is 1.93 at 0.01 and 3.59 at 0.001. Below a quarter of the nominal `alpha` it continues as a
    line, so that it is finite, and still unbounded as `alpha_t` falls.
    """
    level = max(alpha_t, 0.25 * alpha)
    if level < ALPHA:
        multiple = 1.2 * math.sqrt(math.sqrt(ALPHA / level)) - 0.2
    else:
        multiple = (1.0 - math.sqrt(level)) / (1.0 - math.sqrt(ALPHA))
    return multiple + multiple * (level - alpha_t) / alpha


@inline
def compute_weight(tail_count: float, radius: float) -> float:
    """Return the prior's weight, given the expected number of independent scores in the tail."""
    fit = min(radius * (1.0 / TYPICAL_RADIUS), 1.0)
    taper = 1.0 - tail_count * (1.0 / MAX_TAIL_COUNT)
    return fit * fit * taper * PRIOR_TAIL_COUNT / (PRIOR_TAIL_COUNT + tail_count)


@inline
def update_radius(radius: float, excess: float, rate: float) -> float:
    """Take a step toward a quantile. `excess` is its miscoverage, less 1 after a miss."""
    return max(MIN_RADIUS, min(radius * (1.0 - rate * excess), MAX_RADIUS))
