"""The symbols that the portfolio stage follows, packed into slots in the order of listing.

A stale symbol leaves its slot, so that a round costs in proportion to the live symbols.
"""

import math
from typing import TYPE_CHECKING, Annotated

from stream_cpps.core.portfolio.factor_model import PERSISTENT_ROW_COUNT, ROW_COUNT
from stream_cpps.jit.compiler import cold_kernel, inline
from stream_cpps.jit.record_types import FloatArray

if TYPE_CHECKING:
    from stream_cpps.core.state import State

CHOSEN, EQUAL_WEIGHT, MAX_FORECAST = range(3)  # the simulated portfolios


class SymbolRecord:
    """What is kept of a symbol for good."""

    DERIVED_FIELDS = ("max_weight", "cost", "multiplier")

    slot: int = -1
    suspended_values: Annotated[FloatArray, 3]  # by portfolio: a stale holding, in units of equity
    suspended_price: float = math.nan
    quantity: float  # of the user's real position
    units: float  # its value per unit of adjusted price
    max_weight: float = math.inf
    cost: float
    multiplier: float = 1.0


class Asset:
    symbol: int = -1
    series: int = -1
    time: int
    adjusted_price: float
    trusted_price: float = math.nan  # the last adjusted price that was not an outlier
    forecast: float  # these four are its last interval of the first pair
    lower: float
    upper: float
    half_width: float
    reference_width: float

    last_step: int
    sum_gaps: float  # decaying sums of other symbols' steps between two of its own
    sum_squared_gaps: float
    round_steps: int
    is_live: bool
    is_removed: bool  # by the user, so that a later tick records no gap
    is_updated: bool
    is_issued: bool
    is_suspect: bool  # its price repeats: it is not traded, until it is frozen and sold
    is_frozen: bool
    is_outlier: bool
    was_outlier: bool  # when the last round closed
    is_current: bool  # it stepped in the last round
    is_tradable: bool  # it is current, and not an outlier
    is_eligible: bool  # it is tradable, and may be bought

    mark_price: float = math.nan  # its adjusted price when the last round closed
    trusted_mark: float  # the last of those that was not an outlier
    round_return: float
    steps_per_round: float
    round_count: int
    round_forecast: float  # these four are its interval, scaled to one round
    round_lower: float
    round_upper: float
    round_half_width: float
    round_width: float  # the half-width of a 90% interval for one round; 0 before the warm-up ends
    smoothed_width: float
    factor_count: int  # its updates of the factor model
    observation_count: int  # rounds in the two means below
    nonzero_fraction: float
    mean_squared_return: float

    max_weight: float = math.inf
    cost: float
    units: float
    pinned_until: int  # a round of `RiskState`; until then its price is needed for a P&L


@inline
def has_capacity(state: State) -> bool:
    return state.rounds.asset_count < len(state.assets)


@cold_kernel
def attach_symbol(state: State, symbol: int, series: int, is_restart: bool) -> None:
    """Give a symbol the next slot, with the state that it had when it last left one."""
    slot, record = state.rounds.asset_count, state.symbol_records[symbol]
    state.rounds.asset_count += 1
    record.slot = slot
    if state.parked_assets[series].symbol == symbol and not is_restart:
        state.assets[slot] = state.parked_assets[series]
        for row in range(PERSISTENT_ROW_COUNT):
            state.vectors[row, slot] = state.parked_vectors[series, row]
    else:
        state.assets[slot] = state.blank_asset
        state.assets[slot].last_step = state.rounds.step_count
    asset = state.assets[slot]
    asset.symbol, asset.series = symbol, series
    asset.max_weight, asset.cost = record.max_weight, record.cost
    asset.units = record.units
    state.positions[slot] = state.blank_position
    for row in range(len(state.orders)):
        state.orders[row, slot] = math.nan  # not yet listed when the order was queued
    state.rounds.has_returning_symbol |= not math.isnan(record.suspended_price)
    state.rounds.has_stale_symbol |= not asset.is_live and asset.round_count > 0


@inline
def _is_releasable(state: State, asset: Asset) -> bool:
    is_pinned = asset.units != 0.0 or asset.pinned_until > state.risk.round_count
    return not (asset.is_live or is_pinned)


@cold_kernel
def release_slots(state: State, start: int) -> None:
    """Free the slots, from `start` on, of stale symbols that the user does not hold. Cost: O(N)."""
    count, end, has_stale_symbol = state.rounds.asset_count, start, False
    for slot in range(start, count):
        asset = state.assets[slot]
        if _is_releasable(state, asset):
            state.symbol_records[asset.symbol].slot = -1
            if asset.series >= 0:
                state.parked_assets[asset.series] = asset
                for row in range(PERSISTENT_ROW_COUNT):
                    state.parked_vectors[asset.series, row] = state.vectors[row, slot]
            continue
        has_stale_symbol |= not asset.is_live
        if end < slot:
            state.symbol_records[asset.symbol].slot = end
            state.assets[end], state.positions[end] = asset, state.positions[slot]
            for row in range(PERSISTENT_ROW_COUNT):
                state.vectors[row, end] = state.vectors[row, slot]
            for row in range(len(state.orders)):
                state.orders[row, end] = state.orders[row, slot]
            for row in range(len(state.past_units)):
                state.past_units[row, end] = state.past_units[row, slot]
        end += 1
    for slot in range(end, count):  # vector loops read past the last slot
        for row in range(ROW_COUNT):
            state.vectors[row, slot] = 0.0
        for row in range(len(state.past_units)):
            state.past_units[row, slot] = 0.0
    state.rounds.asset_count = end
    if not start:
        state.rounds.has_stale_symbol = has_stale_symbol
