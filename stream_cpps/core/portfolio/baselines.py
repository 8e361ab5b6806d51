"""Equal weight and the highest forecast, simulated beside every rule at the same costs.

They run for every user, so they ignore the limits of a `Book` and share their passes.
"""

import math
from typing import TYPE_CHECKING

from stream_cpps.core.buffers import SelectionRecord
from stream_cpps.core.portfolio.accounting import WEIGHT_EPSILON, compute_discount, settle_account
from stream_cpps.core.portfolio.assets import EQUAL_WEIGHT, MAX_FORECAST
from stream_cpps.jit.compiler import inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State


@inline
def _get_slot(state: State, symbol: int) -> int:
    return state.symbol_records[symbol].slot if symbol >= 0 else -1


@kernel
def mark_baselines(state: State, selection: SelectionRecord) -> None:
    """Write each baseline's return over the round to `selection`, and let its weights drift."""
    account, positions, assets = state.accounts[EQUAL_WEIGHT], state.positions, state.assets
    gross, missed_return = account.gap_return, 0.0
    for slot in range(state.rounds.asset_count):
        position, asset = positions[slot], assets[slot]
        gross += position.equal_weight * asset.round_return
        position.equal_weight *= 1.0 + asset.round_return
        if not asset.is_outlier:
            missed_return += position.equal_weight_trade * asset.round_return
    discount = compute_discount(gross)
    for slot in range(state.rounds.asset_count):
        positions[slot].equal_weight *= discount
    selection.equal_weight_gross = gross
    selection.equal_weight_net, selection.equal_weight_late_net = settle_account(
        account, gross, missed_return
    )

    account, held = (
        state.accounts[MAX_FORECAST],
        _get_slot(state, state.portfolio.max_forecast_symbol),
    )
    previous = _get_slot(state, state.portfolio.previous_max_forecast_symbol)
    gross, missed_return = account.gap_return, 0.0
    if held >= 0:
        gross += assets[held].round_return
    for slot, trade in ((held, 1.0), (previous, -1.0)):
        if slot >= 0 and not assets[slot].is_outlier:
            missed_return += trade * assets[slot].round_return
    selection.max_forecast_gross = gross
    selection.max_forecast_net, selection.max_forecast_late_net = settle_account(
        account, gross, missed_return
    )


@kernel
def rebalance_baselines(state: State, selection: SelectionRecord) -> None:
    positions, assets, portfolio = state.positions, state.assets, state.portfolio
    locked_weight, eligible_count, best, best_forecast = 0.0, 0, -1, -math.inf
    for slot in range(state.rounds.asset_count):
        asset = assets[slot]
        if not asset.is_tradable:
            locked_weight += positions[slot].equal_weight
        elif asset.is_eligible:
            eligible_count += 1
            if asset.round_forecast > best_forecast:
                best, best_forecast = slot, asset.round_forecast
    target, turnover, cost = max(1.0 - locked_weight, 0.0) / max(eligible_count, 1), 0.0, 0.0
    for slot in range(state.rounds.asset_count):
        position, asset = positions[slot], assets[slot]
        weight = target * asset.is_eligible if asset.is_tradable else position.equal_weight
        trade = weight - position.equal_weight
        position.equal_weight, position.equal_weight_trade = weight, trade
        turnover, cost = turnover + abs(trade), cost + abs(trade) * asset.cost
    account = state.accounts[EQUAL_WEIGHT]
    if turnover > WEIGHT_EPSILON:
        account.turnover, account.cost = turnover, cost
    selection.equal_weight_turnover = account.turnover

    account, held = state.accounts[MAX_FORECAST], _get_slot(state, portfolio.max_forecast_symbol)
    portfolio.previous_max_forecast_symbol = portfolio.max_forecast_symbol
    if held != best and (held < 0 or assets[held].is_tradable):
        portfolio.max_forecast_symbol = assets[best].symbol if best >= 0 else -1
        for slot in (held, best):
            if slot >= 0:
                account.turnover += 1.0
                account.cost += assets[slot].cost
    selection.max_forecast_turnover = account.turnover
