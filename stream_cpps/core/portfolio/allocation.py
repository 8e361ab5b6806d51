"""The rules that turn a round's intervals into target weights."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core.portfolio import accounting, candidates, heap, interval, optimisers
from stream_cpps.core.portfolio.accounting import WEIGHT_EPSILON
from stream_cpps.core.portfolio.assets import Asset
from stream_cpps.core.portfolio.no_trade_region import apply_no_trade_region
from stream_cpps.jit.compiler import inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State

# The first two rank, and the next four allocate in proportion to a key. Python runs the last.
BY_LOWER_BOUND, BY_FORECAST, EQUAL, INVERSE_WIDTH, PROPORTIONAL, RISK_PARITY = range(6)
PORTFOLIO_LOWER_BOUND, CUSTOM = range(6, 8)


class RuleParameters:
    IS_CONSTANT = True

    method: int
    top_k: int = 1
    shortlist_size: int  # m of HR-LR, or 0
    floor: float
    span: float
    max_weight: float  # on purchases by PORTFOLIO_LOWER_BOUND; 0 selects its default
    max_loss: float  # a risk budget, or 0
    leverage: float = 1.0


@inline
def _compute_rank_key(state: State, asset: Asset, held: float) -> tuple[float, float, float]:
    """Return a symbol's better side, and its key and upper bound on that side."""
    rule, hurdle = state.rule, state.limits.hurdle
    side, key, upper, short_key = 1.0, asset.round_lower, asset.round_upper, -asset.round_upper
    if rule.method == BY_FORECAST:
        key, short_key = asset.round_forecast, -asset.round_forecast
    # Keeping a holding saves a sale, and any other choice pays for a purchase.
    penalty = hurdle * asset.cost
    bonus, short_bonus = penalty if held > 0.0 else -penalty, penalty if held < 0.0 else -penalty
    if state.limits.allows_short and short_key + short_bonus > key + bonus:
        side, key, upper, bonus = -1.0, short_key, -asset.round_lower, short_bonus
    if rule.method == EQUAL:
        key = 1.0
    elif rule.method == INVERSE_WIDTH:
        width = asset.round_upper - asset.round_lower
        key = 1.0 / width if width > 0.0 else 0.0
    elif rule.method == PROPORTIONAL:
        key = max(key - rule.floor, 0.0) / rule.span
    return side, key + bonus, upper + bonus


@kernel
def collect_eligible_assets(state: State, starts_from_order: bool) -> None:
    """Lock the positions that must stay, clear the other targets, and fill `ranked_assets`."""
    portfolio, rule, has_candidates = state.portfolio, state.rule, state.parameters.candidate_count
    portfolio.ranked_count, portfolio.any_in_min_hold = 0, False
    portfolio.locked_weight = portfolio.locked_slots = 0.0
    is_ranked = rule.method < PORTFOLIO_LOWER_BOUND and not has_candidates
    keeps_best_only = rule.method <= BY_FORECAST and rule.top_k == 1
    keeps_best_only &= not (rule.shortlist_size > 0 or state.limits.has_caps)
    if rule.method == RISK_PARITY:
        optimisers.update_risk_parity(state)
    for slot in range(state.rounds.asset_count):
        position, asset = state.positions[slot], state.assets[slot]
        position.start_weight = position.weight
        in_min_hold = accounting.is_in_min_hold(state, position)
        if in_min_hold or not asset.is_tradable:
            portfolio.any_in_min_hold |= in_min_hold
            accounting.lock_position(state, position, asset)
            continue
        position.is_locked, position.target = False, 0.0
        if starts_from_order:  # from the weight, the same trade would be ordered or undone again
            position.start_weight = position.ordered_weight
        if asset.is_eligible and is_ranked:
            side, key, upper = _compute_rank_key(state, asset, position.start_weight)
            if rule.method == RISK_PARITY:
                side, key = (
                    1.0,
                    position.parity_weight / asset.smoothed_width if asset.round_width else 0.0,
                )
            if keeps_best_only and portfolio.ranked_count:
                if key <= state.ranked_assets[0].key:
                    continue
                portfolio.ranked_count = 0
            if key > -math.inf:
                heap.append_asset(state, slot, side, key, upper)
    if has_candidates:
        candidates.collect_eligible_candidates(state)


@kernel
def _allocate_proportionally(state: State, budget: float) -> None:
    """Divide `budget` in proportion to the keys. What a cap removes goes to the others."""
    ranked, count = state.ranked_assets, state.portfolio.ranked_count
    redistributes, has_excess = state.rule.method != PROPORTIONAL, True
    while has_excess:
        total, has_excess = 0.0, False
        for i in range(count):
            total += ranked[i].key
        rate = budget / total if redistributes else min(budget / total, 1.0)
        for i in range(count):
            asset = ranked[i]
            if asset.key:
                weight, cap = asset.key * rate, state.assets[asset.index].max_weight
                if weight > cap:
                    weight, asset.key, budget, has_excess = cap, 0.0, budget - cap, redistributes
                state.positions[asset.index].target = asset.side * weight


@kernel
def _rank_shortlist(state: State, budget: float) -> None:
    """Keep the m highest lower bounds, or more if caps require it, and rank them by upper bound.

    Source: Kato (2024), arXiv:2410.16333.
    """
    ranked, count, size = state.ranked_assets, state.portfolio.ranked_count, 0
    while size < count and (size < state.rule.shortlist_size or budget > WEIGHT_EPSILON):
        asset = heap.pop_best(ranked, count - size)
        asset.key, size = asset.upper, size + 1
        if state.parameters.candidate_count:
            budget = 0.0
        else:
            budget -= state.assets[asset.index].max_weight
    for i in range(size):
        ranked[i].heap_entry = ranked[count - size + i].heap_entry
    state.portfolio.ranked_count = size
    heap.build_heap(ranked, size)


@kernel
def _allocate_top_k(state: State, budget: float) -> None:
    """Give the best assets equal weights. What caps remove goes down the ranking, then on top."""
    ranked, count = state.ranked_assets, state.portfolio.ranked_count
    slots = state.rule.top_k - state.portfolio.locked_slots
    if slots <= WEIGHT_EPSILON:
        return
    equal_weight = budget / max(min(slots, count), 1.0)
    for i in range(2 * count):
        if budget <= WEIGHT_EPSILON:
            break
        if i < count:
            asset = heap.pop_best(ranked, count - i)
            increment = equal_weight if equal_weight < budget + WEIGHT_EPSILON else budget
        else:
            asset, increment = ranked[ranked[2 * count - 1 - i].heap_entry], budget
        position = state.positions[asset.index]
        held = abs(position.target)
        weight = min(held + increment, state.assets[asset.index].max_weight)
        position.target = asset.side * weight
        budget -= weight - held


@inline
def _allocate_by_rank(state: State, budget: float) -> None:
    ranked = state.ranked_assets
    heap.build_heap(ranked, state.portfolio.ranked_count)
    if state.rule.shortlist_size:
        _rank_shortlist(state, budget)
    if not state.parameters.candidate_count:
        _allocate_top_k(state, budget)
    elif state.portfolio.ranked_count:
        candidates.set_targets(state, ranked[ranked[0].heap_entry].index)


@kernel
def compute_target_weights(state: State, must_converge: bool) -> None:
    """Set the targets of the unlocked positions. Call `collect_eligible_assets` first."""
    rule = state.rule
    budget = accounting.get_available_weight(state) / rule.leverage  # the risk budget applies it
    if rule.method == PORTFOLIO_LOWER_BOUND:
        optimisers.maximise_lower_bound(state, budget, must_converge)
    elif rule.method <= BY_FORECAST:
        _allocate_by_rank(state, budget)
    elif rule.method != CUSTOM:
        _allocate_proportionally(state, budget)
    if rule.max_loss:
        interval.scale_to_risk_budget(state)
    elif rule.method == CUSTOM or state.parameters.candidate_count:
        accounting.constrain_targets(state)
    if state.limits.has_no_trade_region:
        apply_no_trade_region(state, rule.max_loss > 0.0 or rule.method == PROPORTIONAL)
        if rule.max_loss and interval.exceeds_risk_budget(state):
            interval.scale_to_risk_budget(state)
