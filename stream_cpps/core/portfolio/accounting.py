"""The simulated portfolio: its return, the drift of its weights, and the limits on its trades."""

import math
from typing import TYPE_CHECKING

from stream_cpps.common.limits import MIN_TIMESTAMP
from stream_cpps.core.parameters import compute_return
from stream_cpps.core.portfolio.assets import Asset
from stream_cpps.jit.compiler import cold_kernel, inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State

WEIGHT_EPSILON = 1e-12
KEEP = math.inf  # in `orders`: the position was locked
MAX_DISTORTION = 0.005  # of equity; if unconfirmed outliers move more, no trade is sized on it


class BookLimits:
    IS_CONSTANT = True

    investable_fraction: float  # 1 - reserve
    leverage: float
    allows_short: bool
    has_caps: bool
    hurdle: float  # in round trips of transaction cost
    has_no_trade_region: bool
    hold_rounds: int
    hold_time: int
    rebalance_rounds: int
    rebalance_time: int
    delay: int


class Account:
    """What all three simulated portfolios have."""

    equity: float = 1.0
    turnover: float  # these two are of the last round's trades
    cost: float
    earlier_cost: float  # of the round before
    gap_return: float  # of suspended holdings whose symbols returned in this round


class PortfolioState:
    round_count: int
    rebalanced_round: int
    rebalanced_time: int = MIN_TIMESTAMP
    ordered_until: int  # the `round_count` at which the last queued order is due
    candidate: int = -1  # the last one chosen
    max_forecast_symbol: int = -1  # that baseline holds one symbol, or cash
    previous_max_forecast_symbol: int = -1

    # The round that is closing.
    is_rebalancing: bool
    is_distorted: bool
    awaiting_callback: bool  # Python must call the user's rule
    ranked_count: int
    locked_weight: float
    locked_slots: float
    any_in_min_hold: bool

    # The interval of the portfolio's return.
    forecast: float
    scale: float
    lower: float
    upper: float
    is_exposed: bool


class Position:
    weight: float
    target: float
    start_weight: float  # what the rule trades from: the weight, or the pending order's
    ordered_weight: float  # the latest target that was queued
    last_trade: float
    opened_round: int
    opened_time: int
    parity_weight: float
    equal_weight: float  # these two are of that baseline
    equal_weight_trade: float
    is_locked: bool


@inline
def compute_discount(gross: float) -> float:
    """After ruin, a portfolio restarts from cash."""
    return 1.0 / (1.0 + gross) if gross > -1.0 else 0.0


@inline
def _deduct_cost(gross: float, cost: float) -> float:
    """Below -50% the cost is charged on what is left, or a reversed bad print would magnify it."""
    return gross - cost * (max(1.0 + gross, 0.0) if gross < -0.5 else 1.0)


@inline
def settle_account(account: Account, gross: float, missed_return: float) -> tuple[float, float]:
    """Return the round's net return, and that with each trade filled one round later."""
    net = _deduct_cost(gross, account.cost)
    late_net = _deduct_cost(gross - missed_return, account.earlier_cost)
    if net > -1.0:
        account.equity = max(1e-100, min(account.equity * (1.0 + net), 1e100))
    account.earlier_cost = account.cost
    account.turnover = account.cost = account.gap_return = 0.0
    return net, late_net


@cold_kernel
def _defer_outliers(state: State) -> float:
    """Mark outliers at their last trusted price, and return the portfolio's gross return."""
    gross = 0.0
    for slot in range(state.rounds.asset_count):
        asset = state.assets[slot]
        if asset.is_outlier:
            undo = compute_return(state.parameters, asset.trusted_price, asset.adjusted_price)
            asset.round_return = (1.0 + asset.round_return) * (1.0 + undo) - 1.0
            asset.mark_price = asset.trusted_price
        gross += state.positions[slot].weight * asset.round_return
    return gross


@kernel
def mark_to_market(state: State, gap_return: float) -> tuple[float, float]:
    """Let the weights drift. Return the holdings' return, and that of the last round's trades.

    gross = sum(w r) + gap_return,  w <- w (1 + r) / (1 + gross)
    """
    positions, assets, count = state.positions, state.assets, state.rounds.asset_count
    gross = missed_return = distortion = 0.0
    for slot in range(count):
        gross += positions[slot].weight * assets[slot].round_return
    if gross <= -1.0:  # ruin cannot be undone, so an unconfirmed price must not cause it
        gross = _defer_outliers(state)
    discount = compute_discount(gross + gap_return)
    for slot in range(count):
        position, asset = positions[slot], assets[slot]
        position.weight *= (1.0 + asset.round_return) * discount
        if asset.is_outlier:
            undo = compute_return(state.parameters, asset.trusted_price, asset.mark_price)
            distortion += abs(position.weight * undo)
        else:
            missed_return += position.last_trade * asset.round_return
        position.last_trade = 0.0
    state.portfolio.is_distorted = distortion > MAX_DISTORTION
    return gross, missed_return


@inline
def may_rebalance(state: State) -> bool:
    portfolio, limits = state.portfolio, state.limits
    is_due = portfolio.rebalanced_time == MIN_TIMESTAMP or (
        portfolio.round_count - portfolio.rebalanced_round >= limits.rebalance_rounds
        and state.rounds.time - portfolio.rebalanced_time >= limits.rebalance_time
    )
    return is_due and not portfolio.is_distorted


@inline
def is_in_min_hold(state: State, position: Position) -> bool:
    return position.weight != 0.0 and (
        state.portfolio.round_count - position.opened_round < state.limits.hold_rounds
        or state.rounds.time - position.opened_time < state.limits.hold_time
    )


@inline
def lock_position(state: State, position: Position, asset: Asset) -> None:
    """Keep a position unchanged, except that a cap overrides a minimum hold."""
    position.is_locked, position.target = True, position.weight
    if position.weight:
        if asset.is_tradable:
            position.target = max(-asset.max_weight, min(position.weight, asset.max_weight))
        state.portfolio.locked_weight += abs(position.target)
        slots = asset.max_weight * state.rule.top_k / state.limits.investable_fraction
        state.portfolio.locked_slots += min(slots, 1.0)


@inline
def get_available_weight(state: State) -> float:
    """Return the weight that the locked positions leave for the others."""
    limit = state.limits.investable_fraction * state.rule.leverage * state.limits.leverage
    weight = limit - state.portfolio.locked_weight
    return weight if weight > WEIGHT_EPSILON else 0.0


@kernel
def scale_targets(state: State, factor: float) -> None:
    for slot in range(state.rounds.asset_count):
        if not state.positions[slot].is_locked:
            state.positions[slot].target *= factor


@kernel
def constrain_targets(state: State) -> None:
    """Reduce targets that were set without regard to this round's locks and frozen prices."""
    requested, available = 0.0, get_available_weight(state)
    for slot in range(state.rounds.asset_count):
        position = state.positions[slot]
        if not position.is_locked:
            if not state.assets[slot].is_eligible:
                held = position.weight
                position.target = max(min(held, 0.0), min(position.target, max(held, 0.0)))
            requested += abs(position.target)
    if requested > available + WEIGHT_EPSILON:
        scale_targets(state, available / requested)


@inline
def has_pending_order(state: State) -> bool:
    return state.limits.delay > 0 and state.portfolio.ordered_until > state.portfolio.round_count


@kernel
def queue_orders(state: State) -> None:
    """Queue the targets, if they differ from the weights that they were decided from."""
    portfolio, row = state.portfolio, state.portfolio.round_count % state.limits.delay
    is_change = False
    for slot in range(state.rounds.asset_count if portfolio.is_rebalancing else 0):
        position = state.positions[slot]
        is_change |= abs(position.target - position.start_weight) > WEIGHT_EPSILON
    state.has_orders[row] = is_change
    if is_change:
        portfolio.ordered_until = portfolio.round_count + state.limits.delay
        for slot in range(state.rounds.asset_count):
            position = state.positions[slot]
            position.ordered_weight = position.target
            state.orders[row, slot] = KEEP if position.is_locked else position.target


@kernel
def load_due_orders(state: State) -> bool:
    """Set the targets from the orders that are due, and return whether to execute them.

    They all expire if one would close a position that is still within its minimum hold.
    """
    row = state.portfolio.round_count % state.limits.delay
    if not state.has_orders[row] or state.portfolio.is_distorted:
        return False
    state.portfolio.locked_weight = 0.0
    for slot in range(state.rounds.asset_count):
        position, asset = state.positions[slot], state.assets[slot]
        order, in_min_hold = state.orders[row, slot], is_in_min_hold(state, position)
        if in_min_hold and order != KEEP and order * position.weight <= 0.0:
            return False
        position.is_locked, position.target = False, order
        if in_min_hold or not (asset.is_tradable and math.isfinite(order)):
            lock_position(state, position, asset)
    return True


@kernel
def execute_orders(state: State, account: Account) -> None:
    """Trade to the targets at the round's prices.  turnover = sum(|target - w|)"""
    for slot in range(state.rounds.asset_count):
        position = state.positions[slot]
        trade = position.target - position.weight
        if abs(trade) > WEIGHT_EPSILON:  # less is rounding error in the drift
            if position.target * position.weight <= 0.0:
                position.opened_round = state.portfolio.round_count
                position.opened_time = state.rounds.time
            position.last_trade = trade
            account.turnover += abs(trade)
            account.cost += abs(trade) * state.assets[slot].cost
        position.weight = position.target
