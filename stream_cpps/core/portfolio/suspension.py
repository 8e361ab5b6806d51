"""Simulated holdings in stale symbols: they become cash, and gain or lose the gap on a return."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core import buffers
from stream_cpps.core.parameters import compute_return
from stream_cpps.core.portfolio.assets import CHOSEN, EQUAL_WEIGHT, MAX_FORECAST
from stream_cpps.jit.compiler import cold_kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State


@cold_kernel
def suspend_holdings(state: State) -> None:
    """Move each stale symbol's holdings to cash at its last price, and remember their value."""
    portfolio = state.portfolio
    for slot in range(state.rounds.asset_count):
        asset, position = state.assets[slot], state.positions[slot]
        is_max_forecast = asset.symbol == portfolio.max_forecast_symbol
        if asset.is_live or not (position.weight or position.equal_weight or is_max_forecast):
            continue
        record = state.symbol_records[asset.symbol]
        for index, weight in enumerate(
            (position.weight, position.equal_weight, 1.0 * is_max_forecast)
        ):
            record.suspended_values[index] = weight * state.accounts[index].equity
        record.suspended_price = math.nan if asset.is_removed else asset.mark_price
        if position.weight:
            buffers.append_alert(state, state.rounds.time, asset.symbol, buffers.SUSPENDED, 0.0)
        state.positions[slot] = state.blank_position
        if is_max_forecast:
            portfolio.max_forecast_symbol = -1


@cold_kernel
def record_gaps(state: State) -> None:
    """Set each account's `gap_return`, once a returning symbol has a confirmed price."""
    state.rounds.has_returning_symbol = False
    for slot in range(state.rounds.asset_count):
        asset = state.assets[slot]
        record = state.symbol_records[asset.symbol]
        if math.isnan(record.suspended_price) or not asset.is_live:
            continue
        if asset.is_outlier:
            state.rounds.has_returning_symbol = True
            continue
        gap = compute_return(state.parameters, asset.adjusted_price, record.suspended_price)
        if record.suspended_values[CHOSEN]:
            buffers.append_alert(state, state.rounds.time, asset.symbol, buffers.RESUMED, 0.0)
        for index in (CHOSEN, EQUAL_WEIGHT, MAX_FORECAST):
            account = state.accounts[index]
            account.gap_return += gap * record.suspended_values[index] / account.equity
            record.suspended_values[index] = 0.0
        record.suspended_price = math.nan
