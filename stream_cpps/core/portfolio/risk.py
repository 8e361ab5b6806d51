"""Value at risk and expected shortfall of the user's real positions.

    scale = sqrt(u'Ru * horizon),  u = exposure * half-width;  score = -P&L / scale

No forecast enters: it could take VaR to zero after one bid-ask bounce.

Scores are comparable across portfolios. While there are no positions, those of an equally
weighted reference portfolio fill the windows, so that the first figures are calibrated.
"""

import math
from typing import TYPE_CHECKING

from stream_cpps.core import buffers
from stream_cpps.core.conformal import calibrators, score_window
from stream_cpps.core.parameters import compute_return
from stream_cpps.core.portfolio import factor_model
from stream_cpps.core.portfolio.factor_model import EXPOSURE, PRODUCT, VARIANCE, WIDTH
from stream_cpps.core.portfolio.interval import WINDOW_COUNT
from stream_cpps.core.portfolio.outlooks import compute_round_width
from stream_cpps.jit.compiler import cold_kernel, inline, kernel
from stream_cpps.jit.state_pointer import cast_address

if TYPE_CHECKING:
    from stream_cpps.core.state import State

MIN_SCORE_COUNT = 250


class RiskState:
    round_count: int
    reference_value: float  # the sum of all modelled symbols' returns
    has_positions: bool
    cash: float = math.nan
    position_count: int
    is_reported: bool  # an UNPRICED alarm was raised, and its cause remains
    suspect_rounds: int  # the newest scores that depend on an unconfirmed outlier


class PendingRisk:
    """The portfolio at the end of a round, until its longest horizon matures."""

    scale: float  # for one round; 0 if its outcomes must give no score
    start_value: float
    is_real: bool


@inline
def _is_priced(state: State, slot: int) -> bool:
    return state.assets[slot].is_issued and state.vectors[VARIANCE, slot] > 0.0


@kernel
def measure_positions(state: State) -> tuple[float, float]:
    """Return the scale and market value of `units`, and append their contributions."""
    parameters, vectors, count = state.parameters, state.vectors, state.rounds.asset_count
    market_value = 0.0
    for slot in range(count):
        asset, vectors[EXPOSURE, slot] = state.assets[slot], 0.0
        if asset.units:
            value = asset.units * asset.adjusted_price
            exposure = asset.units if parameters.takes_differences else value
            vectors[EXPOSURE, slot] = exposure * compute_round_width(asset)
            market_value += value
    variance = factor_model.compute_variance(state, EXPOSURE)
    factor_model.multiply_exposures(state)
    for slot in range(count):
        asset = state.assets[slot]
        if asset.units:
            row = state.contributions[state.cursors.contributions]
            state.cursors.contributions += 1
            product = vectors[EXPOSURE, slot] * vectors[PRODUCT, slot]
            row.symbol, row.fraction = asset.symbol, product / variance if variance else 0.0
            is_current = asset.is_current or asset.round_steps > 0
            row.is_stale = asset.is_suspect or asset.is_outlier or not is_current
    return math.sqrt(variance), market_value


@inline
def _compute_tail_mean(bank: State, window: int, alpha: float) -> float:
    """Return the mean of the top `alpha` of the scores, the last one weighted fractionally."""
    size = max(bank.windows[window].count * alpha, 1.0)
    total = (size - int(size)) * score_window.get_nth_largest(bank, window, int(size) + 1)
    return (total + score_window.sum_largest(bank, window, int(size))) / size


@inline
def _get_window(bank: State, pair_index: int) -> int:
    return WINDOW_COUNT + pair_index // bank.parameters.level_count


@kernel
def compute_risk(state: State, record: buffers.RiskRecord, pair_index: int, scale: float) -> None:
    """Fill in the figures of one pair. A level's VaR is at least that of each lower level."""
    bank, pair = cast_address(state, state.parameters.bank_address), state.risk_pairs[pair_index]
    window, level = _get_window(bank, pair_index), pair_index % bank.parameters.level_count
    quantile = -math.inf
    for lower_level in range(level + 1):
        calibrator = calibrators.get_calibrator(bank, window, lower_level)
        quantile = max(quantile, calibrators.compute_quantile(bank, window, calibrator))
    calibrator = calibrators.get_calibrator(bank, window, level)
    tail_mean = max(_compute_tail_mean(bank, window, calibrator.alpha), quantile)
    scale *= math.sqrt(pair.horizon)
    record.time, record.round_index = state.rounds.time, state.risk.round_count
    record.confidence, record.horizon, record.alpha = (
        pair.confidence,
        pair.horizon,
        calibrator.alpha_t,
    )
    record.value_at_risk = scale * quantile
    record.expected_shortfall = scale * tail_mean


@inline
def _score_horizon(state: State, bank: State, first_pair: int) -> None:
    """Score the P&L that matures, of the positions as they were. Outcomes go to `risk_outcomes`."""
    horizon, window = state.risk_pairs[first_pair].horizon, _get_window(bank, first_pair)
    row = (state.risk.round_count - horizon) % len(state.pending_risks)
    pending, value = state.pending_risks[row], state.risk.reference_value
    has_outcome = True
    if pending.is_real:
        value, gross_value, has_outcome = 0.0, 0.0, False
        for slot in range(state.rounds.asset_count):
            holding = state.past_units[row, slot] * state.assets[slot].adjusted_price
            value, gross_value = value + holding, gross_value + abs(holding)
            has_outcome |= state.past_units[row, slot] != 0.0 and state.assets[slot].is_live
        # The zero P&L of wholly stale positions would lower the VaR of every other portfolio.
        has_outcome |= abs(value - pending.start_value) > 1e-12 * gross_value
    pnl = value - pending.start_value
    if pending.scale and has_outcome:
        score = -pnl / (pending.scale * math.sqrt(horizon))
        if math.isfinite(score):
            score_window.insert_score(bank, window, score)
    for level in range(
        bank.parameters.level_count if pending.is_real or state.risk.has_positions else 0
    ):
        outcome, limit = (
            state.risk_outcomes[first_pair + level],
            state.past_var[row, first_pair + level],
        )
        outcome.matured_pnl, outcome.matured_exception = math.nan, buffers.UNKNOWN
        if pending.is_real and has_outcome and not math.isnan(limit):
            outcome.matured_pnl, outcome.matured_exception = pnl, -pnl > limit
            calibrators.update_aci(calibrators.get_calibrator(bank, window, level), -pnl > limit)


@inline
def _measure_reference(state: State, pending: PendingRisk) -> float:
    """Fill in `pending`, and return the value that rests on unconfirmed outliers."""
    unconfirmed = 0.0
    for slot in range(state.rounds.asset_count if state.rounds.has_outlier else 0):
        asset = state.assets[slot]
        if asset.round_width and asset.is_outlier:
            unconfirmed += abs(
                compute_return(state.parameters, asset.adjusted_price, asset.trusted_price)
            )
    pending.scale = math.sqrt(factor_model.compute_variance(state, WIDTH))
    pending.start_value, pending.is_real = state.risk.reference_value, False
    return unconfirmed


@kernel
def are_positions_priced(state: State) -> bool:
    count = 0
    for slot in range(state.rounds.asset_count):
        count += state.assets[slot].units != 0.0 and _is_priced(state, slot)
    return count == state.risk.position_count


@inline
def has_scores(state: State, pair_index: int) -> bool:
    bank = cast_address(state, state.parameters.bank_address)
    return bank.windows[_get_window(bank, pair_index)].count >= MIN_SCORE_COUNT


@cold_kernel
def _report_unpriced_symbols(state: State) -> None:
    """Raise an alarm for the first held symbol that has no risk model."""
    state.risk.is_reported = True
    for symbol in range(len(state.symbol_records)):
        record = state.symbol_records[symbol]
        if record.units and not (record.slot >= 0 and _is_priced(state, record.slot)):
            buffers.append_alert(state, state.rounds.time, symbol, buffers.UNPRICED, 0.0)
            return


@kernel
def _emit_risk(state: State, bank: State, pending: PendingRisk, row: int) -> float:
    """Emit the pairs that are calibrated. Return the value that rests on unconfirmed outliers."""
    cursors, first, unconfirmed = state.cursors, state.cursors.contributions, 0.0
    pending.scale, pending.start_value = measure_positions(state)
    pending.is_real = True
    for slot in range(state.rounds.asset_count):
        asset = state.assets[slot]
        state.past_units[row, slot] = asset.units
        if asset.units:
            asset.pinned_until = state.risk.round_count + len(state.pending_risks) + 1
            unconfirmed += abs(asset.units * (asset.adjusted_price - asset.trusted_price))
    for position in range(len(state.risk_pairs)):
        index = state.risk_pairs[position].row
        state.past_var[row, index] = math.nan
        if has_scores(state, index):
            state.risks[cursors.risks] = state.risk_outcomes[index]
            record = state.risks[cursors.risks]
            cursors.risks += 1
            compute_risk(state, record, index, pending.scale)
            record.seq, record.market_value = buffers.allocate_seq(state, 1), pending.start_value
            record.first_contribution, record.contribution_count = (
                first,
                cursors.contributions - first,
            )
            state.past_var[row, index] = record.value_at_risk
    if not (cursors.risks and state.risks[cursors.risks - 1].round_index == state.risk.round_count):
        cursors.contributions = first
    return unconfirmed


@kernel
def process_risk(state: State) -> None:
    """Score the outcomes that matured, and issue the risk of the next horizons."""
    risk, bank = state.risk, cast_address(state, state.parameters.bank_address)
    level_count, row = bank.parameters.level_count, risk.round_count % len(state.pending_risks)
    if risk.suspect_rounds and state.rounds.has_bad_print:  # scores are not clipped
        for first_pair in range(0, len(state.risk_pairs), level_count):
            score_window.zero_newest_scores(
                bank, _get_window(bank, first_pair), risk.suspect_rounds
            )
    for first_pair in range(0, len(state.risk_pairs), level_count):
        _score_horizon(state, bank, first_pair)

    is_measurable = risk.has_positions and are_positions_priced(state)
    if risk.has_positions and not (is_measurable or risk.is_reported) and has_scores(state, 0):
        _report_unpriced_symbols(state)
    pending, unconfirmed = state.pending_risks[row], 0.0
    previous_scale = state.pending_risks[(risk.round_count - 1) % len(state.pending_risks)].scale
    if is_measurable:
        risk.is_reported = False
        unconfirmed = _emit_risk(state, bank, pending, row)
    if not (is_measurable and risk.position_count):  # an empty portfolio has no outcome
        unconfirmed = _measure_reference(state, pending)
    is_suspect = unconfirmed > previous_scale
    risk.suspect_rounds = min(risk.suspect_rounds + 1, 3) * is_suspect
    if is_suspect or state.factor_model.update_count < factor_model.WARMUP_ROUNDS:
        pending.scale = 0.0
    risk.round_count += 1
