"""A region around the target weights within which trading costs more than it gains."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core.portfolio.accounting import WEIGHT_EPSILON, get_available_weight
from stream_cpps.jit.compiler import inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State

MAX_RADIUS = 0.5
MIN_RESIDUAL = 0.001  # of the gross target; partial trades alone would never close a position


@inline
def _get_retained_size(state: State, slot: int) -> float:
    """Return the absolute starting weight, as far as the limits allow it to be kept."""
    position, asset = state.positions[slot], state.assets[slot]
    is_allowed = position.start_weight > 0.0 or state.limits.allows_short
    is_allowed &= asset.round_lower > -math.inf  # the rules skip an unbounded symbol
    if not (asset.is_eligible and is_allowed) or position.start_weight * position.target < 0.0:
        return 0.0
    return min(abs(position.start_weight), asset.max_weight)


@inline
def _compute_base_size(state: State, slot: int, buy_rate: float, sell_rate: float) -> float:
    size = _get_retained_size(state, slot)
    gap = abs(state.positions[slot].target) - size
    return size + gap * (buy_rate if gap > 0.0 else sell_rate)


@kernel
def apply_no_trade_region(state: State, holds_cash: bool) -> None:
    """Trade toward the targets only until their L1 distance is b times their gross weight.

    b = min(0.5, 0.5 sqrt(cost / half-width)), with both as weighted means. Forced sales come
    first, and a rule that holds no cash invests it where it is furthest below its targets.
    """
    positions, count = state.positions, state.rounds.asset_count
    gross = retained = shortfall = excess = cost = width = 0.0
    for slot in range(count):
        if not positions[slot].is_locked:
            target, size = abs(positions[slot].target), _get_retained_size(state, slot)
            gross, retained = gross + target, retained + size
            shortfall, excess = (
                shortfall + max(target - size, 0.0),
                excess + max(size - target, 0.0),
            )
            if target:
                cost += target * state.assets[slot].cost
                width += target * state.assets[slot].round_half_width
    if not (retained and width):
        return
    required = min(retained, get_available_weight(state)) if holds_cash else gross
    buy_rate = (required - retained) / shortfall if required > retained + WEIGHT_EPSILON else 0.0
    sell_rate = (retained - required) / excess if retained > required + WEIGHT_EPSILON else 0.0
    distance = shortfall * (1.0 - buy_rate) + excess * (1.0 - sell_rate)
    radius = gross * min(MAX_RADIUS, 0.5 * math.sqrt(cost / width))
    fraction = 1.0 - radius / distance if distance > radius else 0.0
    for slot in range(count):
        position = positions[slot]
        if not position.is_locked:
            size = _compute_base_size(state, slot, buy_rate, sell_rate)
            size += fraction * (abs(position.target) - size)
            if holds_cash and fraction and not position.target and size < MIN_RESIDUAL * gross:
                size = 0.0
            side = position.target if position.target else position.start_weight
            position.target = math.copysign(size, side) if size else 0.0
