"""The close of a round, per symbol: its return over the round, and its interval for the next."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core.parameters import LOWER, UPPER, compute_return
from stream_cpps.core.portfolio import factor_model
from stream_cpps.core.portfolio.assets import Asset
from stream_cpps.core.portfolio.factor_model import VARIANCE, WIDTH
from stream_cpps.core.portfolio.rounds import start_next_round
from stream_cpps.jit.compiler import inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State

STEP_RATE_MEMORY, LIQUIDITY_MEMORY = 100, 250  # rounds
SMOOTHING_RATE = 1.0 - 0.5 ** (1.0 / 25.0)
NORMAL_QUANTILE = 1.6448536269514722  # of a 90% interval
MAX_LIQUID_FRACTION = 0.9  # of non-zero returns; above it the second moment is not consulted


@inline
def compute_distances(
    tails: int, forecast: float, lower: float, upper: float, half_width: float
) -> tuple[float, float]:
    """Return the distances below and above a forecast. An uncalibrated tail mirrors the other."""
    return (
        half_width if tails == UPPER else forecast - lower,
        half_width if tails == LOWER else upper - forecast,
    )


@inline
def compute_min_width(asset: Asset) -> float:
    """Return a 90% half-width from the second moment, to the extent that returns are zero.

    If most returns are zero, the interval is narrow although the other returns are large.
    """
    fraction = asset.nonzero_fraction
    if fraction > MAX_LIQUID_FRACTION:
        return 0.0
    return (
        NORMAL_QUANTILE * math.sqrt(asset.mean_squared_return) * (1.0 - (fraction * fraction) ** 2)
    )


@inline
def _get_steps_per_round(asset: Asset) -> float:
    return max(asset.steps_per_round, 1.0 / STEP_RATE_MEMORY)


@inline
def compute_round_width(asset: Asset) -> float:
    """Return the half-width of the symbol's 90% interval over one round."""
    root = 1.0 if asset.steps_per_round == 1.0 else math.sqrt(_get_steps_per_round(asset))
    return max(asset.reference_width * root, compute_min_width(asset))


@inline
def _set_outlook(state: State, asset: Asset) -> None:
    """Scale the interval to one round, or the most frequent symbol would always look safest."""
    parameters, span, root = state.parameters, 1.0, 1.0
    if asset.steps_per_round != parameters.horizon:
        span = _get_steps_per_round(asset) / parameters.horizon
        root = math.sqrt(span)
    below, above = compute_distances(
        parameters.tails, asset.forecast, asset.lower, asset.upper, asset.half_width
    )
    below, above, asset.round_half_width = below * root, above * root, asset.half_width * root
    minimum = compute_min_width(asset) * parameters.width_ratio
    if minimum > 0.0:
        below, above = max(below, minimum), max(above, minimum)
        asset.round_half_width = max(asset.round_half_width, minimum)
    asset.round_forecast = forecast = asset.forecast * span
    asset.round_lower, asset.round_upper = forecast - below, forecast + above
    asset.round_width = width = compute_round_width(asset) if asset.is_issued else 0.0
    if not (width and asset.smoothed_width):  # a restart's warm-up must not average in zeros
        asset.smoothed_width = width
    elif asset.is_tradable:
        asset.smoothed_width += SMOOTHING_RATE * (width - asset.smoothed_width)


@inline
def _update_liquidity(asset: Asset, trusted_return: float) -> None:
    asset.observation_count += 1
    count = asset.observation_count
    rate = 1.0 / LIQUIDITY_MEMORY if count >= LIQUIDITY_MEMORY else 1.0 / count
    asset.nonzero_fraction += rate * ((trusted_return != 0.0) - asset.nonzero_fraction)
    asset.mean_squared_return += rate * (
        trusted_return * trusted_return - asset.mean_squared_return
    )


@kernel
def close_round(state: State) -> None:
    """Set each symbol's return and outlook, and update the factor model."""
    parameters, rounds, reference_return = state.parameters, state.rounds, 0.0
    modelled_count, observed_count, has_new_symbol = 0, 0, False
    rounds.has_outlier = False
    for slot in range(rounds.asset_count):
        asset = state.assets[slot]
        asset.round_return, has_mark = 0.0, not math.isnan(asset.mark_price)
        if has_mark:
            asset.round_return = compute_return(parameters, asset.adjusted_price, asset.mark_price)
        trusted_return = increment = asset.round_return
        if asset.was_outlier:  # a bad print and its reversal must sum to about zero
            trusted_return = compute_return(parameters, asset.adjusted_price, asset.trusted_mark)
            increment = trusted_return - compute_return(
                parameters, asset.mark_price, asset.trusted_mark
            )
        asset.mark_price = asset.adjusted_price
        if not has_mark or (asset.round_steps > 0 and not asset.is_outlier):
            if has_mark and not asset.is_suspect:
                _update_liquidity(asset, trusted_return)
            asset.trusted_mark = asset.adjusted_price
        is_modelled = state.vectors[VARIANCE, slot] > 0.0
        is_observed = asset.is_updated and not (asset.is_outlier or asset.was_outlier)
        if is_observed and is_modelled and asset.round_width > 0.0:
            error = (asset.round_return - asset.round_forecast) / asset.round_width
            factor_model.observe_return(state, slot, error, asset.factor_count)
            asset.factor_count += 1
            observed_count += 1
        else:
            factor_model.skip_return(state, slot)
        if asset.round_width > 0.0:
            reference_return += increment
        modelled_count += is_modelled
        has_new_symbol |= asset.is_issued and not is_modelled

        if asset.is_live:
            asset.round_count += 1
            if asset.round_steps != asset.steps_per_round:
                # The first round's step count depends on how the symbol joined.
                memory = min(max(asset.round_count - 1, 1), STEP_RATE_MEMORY)
                asset.steps_per_round += (asset.round_steps - asset.steps_per_round) / memory
        asset.is_current, asset.was_outlier = asset.round_steps > 0, asset.is_outlier
        is_unconfirmed = asset.is_outlier or (asset.is_suspect and not asset.is_frozen)
        asset.is_tradable = asset.is_updated and not is_unconfirmed
        asset.is_eligible = asset.is_tradable and asset.is_issued and not asset.is_suspect
        asset.is_updated, asset.round_steps = False, 0
        _set_outlook(state, asset)
        state.vectors[WIDTH, slot] = asset.round_width
        rounds.has_outlier |= asset.is_outlier
    # With few symbols observed, the factors would absorb their own variance.
    if observed_count >= 2 and 3 * observed_count >= modelled_count:
        factor_model.update_factors(state, modelled_count)
    elif observed_count == modelled_count == 1:
        state.factor_model.update_count += 1
    if has_new_symbol:
        factor_model.add_new_symbols(state)
    state.risk.reference_value += reference_return
    start_next_round(rounds)
