"""A streaming factor model of the correlation of standardised returns.

    R = B'B + diag(d), rescaled to a unit diagonal;  B_j = v_j / sqrt(|v_j|)

Cost: O(Nk) a round and a query, for N symbols and k = min(5, N) factors.
Source: CCIPCA, by Weng, Zhang and Hwang (2003).
"""

import math
from typing import TYPE_CHECKING, Annotated, Any

from stream_cpps.jit.compiler import cold_kernel, inline, kernel
from stream_cpps.jit.record_types import FloatArray
from stream_cpps.jit.vectors import (
    LANE_COUNT,
    compute_sqrt,
    fill_vector,
    load_vector,
    store_vector,
    sum_lanes,
)

if TYPE_CHECKING:
    from stream_cpps.core.state import State

type Sums = tuple[Any, Any, Any]  # vectors

FACTOR_COUNT = 5
# The rows of `State.vectors`, which has a column per slot. The first five are the v_j.
VARIANCE, NORMALISER, PERSISTENT_ROW_COUNT = range(FACTOR_COUNT, FACTOR_COUNT + 3)
RESIDUAL, GAIN, MASK, EXPOSURE, PRODUCT, SIGMA, BUY_COST, SELL_COST, WIDTH, ROW_COUNT = range(7, 17)

MIN_GAIN = 1.0 - 0.5 ** (1.0 / 125.0)
PRIOR_COUNT, INITIAL_VARIANCE, CLIP = 10.0, 0.4, 3.0
MIN_OBSERVED_NORM = 0.1  # of a factor's squared norm; without it a few symbols could explode it
WARMUP_ROUNDS = 20  # before which scales from the model are not scored


class FactorModel:
    DERIVED_FIELDS = ("projections",)

    update_count: int
    inverse_norms: Annotated[FloatArray, FACTOR_COUNT]
    projections: Annotated[FloatArray, FACTOR_COUNT]  # of the last `compute_variance`


@inline
def _is_modelled(state: State, slot: int) -> bool:
    return state.vectors[VARIANCE, slot] > 0.0


@cold_kernel
def add_new_symbols(state: State) -> None:
    """Start each newly warm symbol at the others' means of `v_0` and `d`."""
    vectors, count, loading, variance = state.vectors, 0, 0.0, 0.0
    for slot in range(state.rounds.asset_count):
        count += _is_modelled(state, slot)
        loading, variance = loading + vectors[0, slot], variance + vectors[VARIANCE, slot]
    for slot in range(state.rounds.asset_count):
        if state.assets[slot].is_issued and not _is_modelled(state, slot):
            vectors[0, slot] = loading / count if count else 0.0
            vectors[VARIANCE, slot] = variance / count if count else INITIAL_VARIANCE
    _normalise_rows(state)


@cold_kernel
def _initialise_factor(state: State, factor: int, modelled_count: int) -> None:
    index = 0.5
    for slot in range(state.rounds.asset_count):
        if _is_modelled(state, slot):
            state.vectors[factor, slot] = 0.01 * math.cos(math.pi * factor * index / modelled_count)
            index += 1.0


@inline
def observe_return(state: State, slot: int, standardised_error: float, count: int) -> None:
    """Give the next update a symbol's error, in half-widths. It follows `count` others."""
    vectors = state.vectors
    vectors[RESIDUAL, slot] = max(-CLIP, min(standardised_error, CLIP))
    vectors[GAIN, slot] = (
        MIN_GAIN if count * MIN_GAIN > 1.0 else max(MIN_GAIN, 1.0 / (PRIOR_COUNT + count))
    )
    vectors[MASK, slot] = 1.0


@inline
def skip_return(state: State, slot: int) -> None:
    state.vectors[RESIDUAL, slot] = state.vectors[GAIN, slot] = state.vectors[MASK, slot] = 0.0


@inline
def _add_lanes(state: State, start: int, v: Any, x: Any, sums: Sums) -> Sums:
    observed = v * v * load_vector(state.vectors, (MASK, start))
    return sums[0] + v * x, sums[1] + observed, sums[2] + v * v


@inline
def _reduce_sums(sums: Sums) -> tuple[float, float, float]:
    """Return v.x, the observed symbols' v.v, and all symbols' v.v."""
    squared_norm = sum_lanes(sums[2])
    observed = max(sum_lanes(sums[1]), MIN_OBSERVED_NORM * squared_norm)
    return sum_lanes(sums[0]), observed, squared_norm


@inline
def _deflate_lanes(state: State, start: int, factor: int, coefficient: float) -> Any:
    """Return four residuals less `coefficient` times the factor."""
    v = load_vector(state.vectors, (factor, start)) * load_vector(state.vectors, (MASK, start))
    return load_vector(state.vectors, (RESIDUAL, start)) - coefficient * v


@inline
def _measure_factor(state: State, factor: int, coefficient: float) -> tuple[float, float, float]:
    """Take the previous factor out of the residuals, and measure this one against them."""
    sums = fill_vector(0.0), fill_vector(0.0), fill_vector(0.0)
    for i in range(0, state.rounds.asset_count, LANE_COUNT):
        x = _deflate_lanes(state, i, max(factor - 1, 0), coefficient)
        store_vector(state.vectors, (RESIDUAL, i), x)
        sums = _add_lanes(state, i, load_vector(state.vectors, (factor, i)), x, sums)
    return _reduce_sums(sums)


@inline
def _move_factor(state: State, factor: int, score: float) -> tuple[float, float, float]:
    vectors, sums = state.vectors, (fill_vector(0.0), fill_vector(0.0), fill_vector(0.0))
    for i in range(0, state.rounds.asset_count, LANE_COUNT):
        v, x = load_vector(vectors, (factor, i)), load_vector(vectors, (RESIDUAL, i))
        v = v + load_vector(vectors, (GAIN, i)) * (score * x - v)
        store_vector(vectors, (factor, i), v)
        sums = _add_lanes(state, i, v, x, sums)
    return _reduce_sums(sums)


@kernel
def update_factors(state: State, modelled_count: int) -> None:
    """Update with the observed errors x, at gain g. For each factor in turn:

    p = (v.x) |v| / (v.v);  v += g (p x - v);  x -= v (v.x) / (v.v);  and at last d += g (x^2 - d)
    """
    vectors, model, coefficient = state.vectors, state.factor_model, 0.0
    factor_count = min(modelled_count, FACTOR_COUNT)
    for factor in range(factor_count):
        product, observed, total = _measure_factor(state, factor, coefficient)
        if total < 1e-20:
            _initialise_factor(state, factor, modelled_count)
            product, observed, total = _measure_factor(state, factor, 0.0)
        product, observed, total = _move_factor(
            state, factor, product / observed * math.sqrt(total)
        )
        model.inverse_norms[factor], coefficient = 1.0 / math.sqrt(total), product / observed
    for factor in range(factor_count, FACTOR_COUNT):
        model.inverse_norms[factor] = 0.0
    for i in range(0, state.rounds.asset_count, LANE_COUNT):
        x = _deflate_lanes(state, i, factor_count - 1, coefficient)
        d, gain = load_vector(vectors, (VARIANCE, i)), load_vector(vectors, (GAIN, i))
        # The floor keeps `d` positive, which marks a symbol as modelled.
        store_vector(vectors, (VARIANCE, i), d + gain * (x * x + 1e-12 - d))
    model.update_count += 1
    _normalise_rows(state)


@kernel
def _normalise_rows(state: State) -> None:
    vectors, inverse_norms = state.vectors, state.factor_model.inverse_norms
    for i in range(0, state.rounds.asset_count, LANE_COUNT):
        diagonal = load_vector(vectors, (VARIANCE, i)) + 1e-30
        for factor in range(FACTOR_COUNT):
            v = load_vector(vectors, (factor, i))
            diagonal = diagonal + v * v * inverse_norms[factor]
        store_vector(vectors, (NORMALISER, i), 1.0 / compute_sqrt(diagonal))


@kernel
def compute_variance(state: State, row: int) -> float:
    """Return u'Ru, for u in `row`, which is 0 for a symbol that is not modelled."""
    vectors, model = state.vectors, state.factor_model
    own = y0 = y1 = y2 = y3 = y4 = fill_vector(0.0)
    for i in range(0, state.rounds.asset_count, LANE_COUNT):
        z = load_vector(vectors, (row, i)) * load_vector(vectors, (NORMALISER, i))
        own = own + z * z * load_vector(vectors, (VARIANCE, i))
        y0, y1 = y0 + z * load_vector(vectors, (0, i)), y1 + z * load_vector(vectors, (1, i))
        y2, y3 = y2 + z * load_vector(vectors, (2, i)), y3 + z * load_vector(vectors, (3, i))
        y4 = y4 + z * load_vector(vectors, (4, i))
    variance = sum_lanes(own)
    for factor, y in enumerate(
        (sum_lanes(y0), sum_lanes(y1), sum_lanes(y2), sum_lanes(y3), sum_lanes(y4))
    ):
        model.projections[factor] = y * model.inverse_norms[factor]
        variance += y * y * model.inverse_norms[factor]
    return variance


@inline
def multiply_lanes(state: State, start: int) -> Any:
    """Return four entries of Ru, after `compute_variance` of the row EXPOSURE."""
    vectors, projections = state.vectors, state.factor_model.projections
    normaliser = load_vector(vectors, (NORMALISER, start))
    total = (
        load_vector(vectors, (EXPOSURE, start))
        * normaliser
        * load_vector(vectors, (VARIANCE, start))
    )
    for factor in range(FACTOR_COUNT):
        total = total + load_vector(vectors, (factor, start)) * projections[factor]
    return total * normaliser


@kernel
def multiply_exposures(state: State) -> None:
    """Write Ru to the row PRODUCT."""
    for i in range(0, state.rounds.asset_count, LANE_COUNT):
        store_vector(state.vectors, (PRODUCT, i), multiply_lanes(state, i))


@inline
def compute_correlation(state: State, first: int, second: int) -> float:
    vectors, total = state.vectors, 0.0
    for factor in range(FACTOR_COUNT):
        total += (
            vectors[factor, first]
            * vectors[factor, second]
            * state.factor_model.inverse_norms[factor]
        )
    return total * vectors[NORMALISER, first] * vectors[NORMALISER, second]
