"""The interval of the portfolio's return, and the risk budget that uses it.

Selecting on intervals favours those that are too narrow, so the portfolio is calibrated
separately. Its scale comes from the factor model, and each tail has its own calibrator.
"""

import math
from typing import TYPE_CHECKING

from stream_cpps.core import buffers
from stream_cpps.core.conformal import bounds
from stream_cpps.core.parameters import BOTH, SYMMETRIC
from stream_cpps.core.portfolio import factor_model
from stream_cpps.core.portfolio.accounting import get_available_weight, scale_targets
from stream_cpps.core.portfolio.factor_model import EXPOSURE
from stream_cpps.jit.compiler import inline, kernel
from stream_cpps.jit.state_pointer import cast_address

if TYPE_CHECKING:
    from stream_cpps.core.state import State

WINDOW_COUNT = 2  # the first windows of the portfolio stage's bank
MIN_SCORE_COUNT = 40  # below it, the half-width is the weighted sum of the symbols' own
MAX_BUDGET_RATIO = 1.1  # of the lower bound to a risk budget, within the no-trade region


@inline
def _get_tails(state: State) -> int:
    return BOTH if state.parameters.tails == SYMMETRIC else state.parameters.tails


@inline
def _get_radii(state: State) -> tuple[float, float, bool]:
    """Return both radii, and whether they are calibrated."""
    bank = cast_address(state, state.parameters.bank_address)
    below, above = bounds.get_radii(bank, 0, 0, _get_tails(state))
    if bank.windows[0].count >= MIN_SCORE_COUNT:
        return below, above, True
    return (1.0 if below < math.inf else below), (1.0 if above < math.inf else above), False


@kernel
def score_interval(state: State, gross: float) -> int:
    """Score the interval against `gross`, before any trade. Return `matured_covered`."""
    portfolio, has_outcome = state.portfolio, gross != 0.0
    if portfolio.is_exposed and not has_outcome:  # a wholly stale portfolio has no outcome
        for slot in range(state.rounds.asset_count):
            has_outcome |= state.positions[slot].weight != 0.0 and state.assets[slot].is_live
    if not has_outcome:
        return buffers.UNKNOWN
    is_below, is_above = gross < portfolio.lower, gross > portfolio.upper
    error = (gross - portfolio.forecast) / portfolio.scale if portfolio.scale else math.nan
    bank = cast_address(state, state.parameters.bank_address)
    bounds.update_tails(bank, 0, 1, _get_tails(state), error, True, int(is_below), int(is_above))
    return int(not (is_below or is_above))


@kernel
def _measure_targets(state: State, locked: float, free: float) -> tuple[float, float, float]:
    """Return the forecast, variance and summed half-width of the targets, times these factors."""
    forecast = summed_width = 0.0
    for slot in range(state.rounds.asset_count):
        position, asset = state.positions[slot], state.assets[slot]
        weight = position.target * (locked if position.is_locked else free)
        state.vectors[EXPOSURE, slot] = weight * asset.round_width
        if weight:
            forecast += weight * asset.round_forecast
            summed_width += abs(weight) * asset.round_half_width
    return forecast, factor_model.compute_variance(state, EXPOSURE), summed_width


@inline
def exceeds_risk_budget(state: State) -> bool:
    radius, _, is_calibrated = _get_radii(state)
    forecast, variance, summed_width = _measure_targets(state, 1.0, 1.0)
    scale = math.sqrt(variance) if is_calibrated else summed_width
    return radius * scale - forecast > MAX_BUDGET_RATIO * state.rule.max_loss


@kernel
def scale_to_risk_budget(state: State) -> None:
    """Scale the unlocked targets by the largest f that keeps the lower bound at `-max_loss`.

    max_loss + locked_forecast + f * forecast = radius * sqrt(A + 2 f C + f^2 B)
    """
    radius, _, is_calibrated = _get_radii(state)
    locked_forecast, a, locked_width = _measure_targets(state, 1.0, 0.0)
    forecast, b, width = _measure_targets(state, 0.0, 1.0)
    c = 0.5 * (_measure_targets(state, 1.0, 1.0)[1] - a - b)
    if not is_calibrated:
        a, b, c = locked_width * locked_width, width * width, locked_width * width
    slack, factor = state.rule.max_loss + locked_forecast, math.inf
    if radius * math.sqrt(b) > forecast:
        quadratic = radius * radius * b - forecast * forecast
        linear = radius * radius * c - slack * forecast
        constant = radius * radius * a - slack * slack
        # This form of the root stays finite where `quadratic` is 0 or negative.
        root = math.sqrt(max(linear * linear - quadratic * constant, 0.0))
        is_feasible = slack > 0.0 and constant < 0.0
        factor = -constant / (linear + root) if is_feasible else 0.0
    requested = 0.0
    for slot in range(state.rounds.asset_count):
        size = abs(state.positions[slot].target)
        if size and not state.positions[slot].is_locked:
            requested, factor = requested + size, min(factor, state.assets[slot].max_weight / size)
    if requested:
        scale_targets(state, min(factor, get_available_weight(state) / requested))


@kernel
def predict_interval(state: State) -> int:
    """Set the portfolio's interval, append its weights to the buffer, and return their count."""
    portfolio, start = state.portfolio, state.cursors.selection_weights
    forecast = summed_width = max_loss = 0.0
    for slot in range(state.rounds.asset_count):
        weight, asset = state.positions[slot].weight, state.assets[slot]
        state.vectors[EXPOSURE, slot] = weight * asset.round_width
        if weight:
            forecast += weight * asset.round_forecast
            summed_width += abs(weight) * asset.round_half_width
            max_loss += weight if weight > 0.0 else math.inf
            buffers.append_weight(state, asset.symbol, weight)
    count, scale = (
        state.cursors.selection_weights - start,
        math.sqrt(factor_model.compute_variance(state, EXPOSURE)),
    )
    is_modelled = state.factor_model.update_count >= factor_model.WARMUP_ROUNDS
    portfolio.forecast, portfolio.scale, portfolio.is_exposed = (
        forecast,
        scale * is_modelled,
        count > 0,
    )
    below, above, is_calibrated = _get_radii(state) if count else (0.0, 0.0, True)
    scale = scale if is_calibrated else summed_width
    portfolio.lower, portfolio.upper = bounds.compute_bounds(forecast, scale, below, above)
    if -math.inf < portfolio.lower < -max_loss:
        portfolio.lower, portfolio.upper = -max_loss, max(portfolio.upper, -max_loss)
    return count
