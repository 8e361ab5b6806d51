"""The rules that use the factor model, on C = diag(s) ((1 - shrinkage) R + shrinkage I) diag(s).

`s` is each symbol's smoothed half-width. C is never formed: a product with it costs O(Nk).
"""

import math
from typing import TYPE_CHECKING

from stream_cpps.core.portfolio import factor_model
from stream_cpps.core.portfolio.accounting import WEIGHT_EPSILON, scale_targets
from stream_cpps.core.portfolio.factor_model import BUY_COST, EXPOSURE, PRODUCT, SELL_COST, SIGMA
from stream_cpps.jit.compiler import cold_kernel, inline, kernel
from stream_cpps.jit.vectors import (
    LANE_COUNT,
    compute_minimum,
    fill_vector,
    get_lane,
    load_vector,
    store_vector,
    sum_lanes,
)

if TYPE_CHECKING:
    from stream_cpps.core.state import State

SHRINKAGE = 0.02  # more would hide real hedges, such as those between currency pairs
PARITY_SHRINKAGE = 0.3  # keeps the Jacobi steps stable
TOLERANCE = 0.001  # on the gap between two slopes, as a fraction of the half-width
STEPS_PER_ROUND = 8
MAX_PAIRWISE_COUNT, REWEIGHTING_STEPS = 100, 60
DEFAULT_MAX_WEIGHT = 0.25
PARITY_ITERATIONS, FIRST_PARITY_ITERATIONS = 3, 60


@kernel
def _compute_gradient(state: State) -> tuple[float, float]:
    """Write Cw / S to the row PRODUCT. Return S = sqrt(w'Cw), and the best pair's gain."""
    vectors, count, squares = state.vectors, state.rounds.asset_count, fill_vector(0.0)
    for i in range(0, count, LANE_COUNT):
        exposure = load_vector(vectors, (EXPOSURE, i))
        squares = squares + exposure * exposure
    variance = factor_model.compute_variance(state, EXPOSURE)
    width = math.sqrt((1.0 - SHRINKAGE) * variance + SHRINKAGE * sum_lanes(squares))
    inverse = 1.0 / width if width else 0.0
    buy = sell = fill_vector(math.inf)
    for i in range(0, count, LANE_COUNT):
        product = (1.0 - SHRINKAGE) * factor_model.multiply_lanes(state, i)
        product = product + SHRINKAGE * load_vector(vectors, (EXPOSURE, i))
        gradient = product * load_vector(vectors, (SIGMA, i)) * inverse
        store_vector(vectors, (PRODUCT, i), gradient)
        buy = compute_minimum(load_vector(vectors, (BUY_COST, i)) + gradient, buy)
        sell = compute_minimum(load_vector(vectors, (SELL_COST, i)) - gradient, sell)
    min_buy = min_sell = math.inf
    for lane in range(LANE_COUNT):
        min_buy, min_sell = min(min_buy, get_lane(buy, lane)), min(min_sell, get_lane(sell, lane))
    return width, -min_buy - min_sell


@inline
def _get_sigma(state: State, slot: int) -> float:
    asset = state.assets[slot]
    return asset.smoothed_width if asset.round_width else 0.0


@inline
def _may_buy(state: State, slot: int) -> bool:
    is_free = state.assets[slot].is_eligible and not state.positions[slot].is_locked
    return is_free and state.assets[slot].round_width > 0.0


@inline
def _set_weight(state: State, slot: int, weight: float, limit: float, cost_factor: float) -> None:
    """Set a target, and the marginal costs of buying and of selling from it."""
    vectors, position, asset = state.vectors, state.positions[slot], state.assets[slot]
    position.target, vectors[EXPOSURE, slot] = weight, weight * vectors[SIGMA, slot]
    vectors[BUY_COST, slot] = vectors[SELL_COST, slot] = math.inf
    if _may_buy(state, slot):
        cost = asset.cost * cost_factor
        if weight < min(limit, asset.max_weight):
            vectors[BUY_COST, slot] = cost if weight >= position.start_weight else -cost
        if weight > 0.0:
            vectors[SELL_COST, slot] = -cost if weight > position.start_weight else cost


@kernel
def _invest_cash(state: State, cash: float, limit: float) -> None:
    """Add `cash` to the held targets pro rata, and what their limits leave to all equally."""
    is_pro_rata = True
    while cash > WEIGHT_EPSILON:
        total, is_limited = 0.0, False
        for slot in range(state.rounds.asset_count):
            target = state.positions[slot].target
            if _may_buy(state, slot) and target < min(limit, state.assets[slot].max_weight):
                total += target if is_pro_rata else 1.0
        if not total:
            if not is_pro_rata:
                return
            is_pro_rata = False
            continue
        rate = cash / total
        for slot in range(state.rounds.asset_count):
            position, cap = state.positions[slot], min(limit, state.assets[slot].max_weight)
            if _may_buy(state, slot) and position.target < cap:
                requested = position.target + rate * (position.target if is_pro_rata else 1.0)
                is_limited |= requested > cap
                cash -= min(requested, cap) - position.target
                position.target = min(requested, cap)
        if not is_limited:
            return


@cold_kernel
def _reweight_targets(state: State, budget: float, limit: float) -> None:
    """Approach the optimum by w <- w S / G, in O(Nk) a step. Pairs alone would need O(N) steps."""
    positions, vectors, count = state.positions, state.vectors, state.rounds.asset_count
    for step in range(REWEIGHTING_STEPS):
        for slot in range(count):
            vectors[EXPOSURE, slot] = positions[slot].target * vectors[SIGMA, slot]
        width, total = _compute_gradient(state)[0], 0.0
        min_weight = 0.01 / count if step == REWEIGHTING_STEPS - 1 else 0.0
        for slot in range(count):
            if _may_buy(state, slot):
                ratio = vectors[PRODUCT, slot] * budget / width
                weight = positions[slot].target / max(0.5 + 0.5 * ratio, 0.5)
                weight = min(weight, limit, state.assets[slot].max_weight)
                positions[slot].target = weight if weight > min_weight * budget else 0.0
                total += positions[slot].target
        if total > budget:
            scale_targets(state, budget / total)
        else:
            _invest_cash(state, budget - total, limit)


@inline
def _find_best_pair(state: State, tolerance: float) -> tuple[int, int]:
    """A step leaves two slopes equal, so without `tolerance` rounding would pick the next pair."""
    vectors, buyer, seller, min_buy, min_sell = state.vectors, 0, 0, math.inf, math.inf
    for slot in range(state.rounds.asset_count):
        buy = vectors[BUY_COST, slot] + vectors[PRODUCT, slot]
        sell = vectors[SELL_COST, slot] - vectors[PRODUCT, slot]
        if buy < min_buy - tolerance:
            buyer, min_buy = slot, buy
        if sell < min_sell - tolerance:
            seller, min_sell = slot, sell
    return buyer, seller


@kernel
def maximise_lower_bound(state: State, budget: float, must_converge: bool) -> None:
    """Minimise sqrt(w'Cw) + sum(cost |w - w0|) over w >= 0 that sum to `budget`.

    Each step moves weight between the two symbols whose slopes differ most. From cash it starts
    at equal weights and ignores costs, which are then the same for every solution.
    """
    positions, vectors, count = state.positions, state.vectors, state.rounds.asset_count
    invested, candidate_count = 0.0, 0
    for slot in range(count):
        position, vectors[SIGMA, slot] = positions[slot], _get_sigma(state, slot)
        candidate_count += _may_buy(state, slot) or position.target != 0.0
        if _may_buy(state, slot):
            position.target = max(0.0, min(position.start_weight, state.assets[slot].max_weight))
            invested += position.target
    limit = state.rule.max_weight
    if not limit:
        limit = max(DEFAULT_MAX_WEIGHT, 2.0 / max(candidate_count, 1))
    factor = budget / invested if invested > budget + WEIGHT_EPSILON else 1.0
    if budget - invested > WEIGHT_EPSILON:
        _invest_cash(state, budget - invested, limit)
    if budget > 0.0 and candidate_count > 0 and not invested and count > MAX_PAIRWISE_COUNT:
        _reweight_targets(state, budget, limit)
    cost_factor = state.limits.hurdle if invested else 0.0
    for slot in range(count):
        weight = positions[slot].target * (1.0 if positions[slot].is_locked else factor)
        _set_weight(state, slot, weight, limit, cost_factor)
    for slot in range(count, -(-count // LANE_COUNT) * LANE_COUNT):
        vectors[BUY_COST, slot] = vectors[SELL_COST, slot] = math.inf

    step_count = STEPS_PER_ROUND
    if must_converge or not invested:
        step_count = 5 * min(count, MAX_PAIRWISE_COUNT) + 100
    for _ in range(step_count if candidate_count > 1 else 0):
        width, gain = _compute_gradient(state)
        if not gain > TOLERANCE * width:
            break
        i, j = _find_best_pair(state, 1e-9 * width)
        buyer, seller, sigma_i, sigma_j = (
            positions[i],
            positions[j],
            vectors[SIGMA, i],
            vectors[SIGMA, j],
        )
        covariance = (
            (1.0 - SHRINKAGE) * factor_model.compute_correlation(state, i, j) * sigma_i * sigma_j
        )
        # The cost has a kink at the starting weight, so a step stops there.
        ceiling = min(limit, state.assets[i].max_weight)
        if buyer.target < buyer.start_weight:
            ceiling = min(ceiling, buyer.start_weight)
        floor = max(seller.start_weight, 0.0) if seller.target > seller.start_weight else 0.0
        amount = gain * width / (sigma_i * sigma_i + sigma_j * sigma_j - 2.0 * covariance)
        headroom, holding = ceiling - buyer.target, seller.target - floor
        amount = min(amount, headroom, holding)
        _set_weight(
            state, i, ceiling if amount == headroom else buyer.target + amount, limit, cost_factor
        )
        _set_weight(
            state, j, floor if amount == holding else seller.target - amount, limit, cost_factor
        )


@kernel
def update_risk_parity(state: State) -> None:
    """Move `parity_weight` toward x_i (Cx)_i = 1, by damped Jacobi steps from the last round's."""
    positions, vectors, count, is_new = (
        state.positions,
        state.vectors,
        state.rounds.asset_count,
        False,
    )
    for slot in range(count):
        position, asset = positions[slot], state.assets[slot]
        vectors[SIGMA, slot] = sigma = (
            0.0 if asset.is_suspect or not asset.is_live else _get_sigma(state, slot)
        )
        if sigma and not position.parity_weight:
            position.parity_weight, is_new = 1.0, True
        vectors[EXPOSURE, slot] = position.parity_weight if sigma else 0.0
    for _ in range(FIRST_PARITY_ITERATIONS if is_new else PARITY_ITERATIONS):
        factor_model.compute_variance(state, EXPOSURE)
        factor_model.multiply_exposures(state)
        for slot in range(count):
            x = vectors[EXPOSURE, slot]
            others = (1.0 - PARITY_SHRINKAGE) * (vectors[PRODUCT, slot] - x)
            vectors[EXPOSURE, slot] = math.sqrt(
                x * 0.5 * (math.sqrt(others * others + 4.0) - others)
            )
    for slot in range(count):
        if vectors[SIGMA, slot]:
            positions[slot].parity_weight = vectors[EXPOSURE, slot]
