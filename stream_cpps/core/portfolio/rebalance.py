"""The end of a round: mark to market, decide, trade, and emit a selection and the risk."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core import buffers
from stream_cpps.core.portfolio import (
    accounting,
    allocation,
    baselines,
    candidates,
    interval,
    risk,
    suspension,
)
from stream_cpps.core.portfolio.assets import CHOSEN, release_slots
from stream_cpps.core.portfolio.outlooks import close_round
from stream_cpps.jit.compiler import inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State


@inline
def _mark_portfolios(state: State, selection: buffers.SelectionRecord) -> None:
    account = state.accounts[CHOSEN]
    if state.rounds.has_returning_symbol:
        suspension.record_gaps(state)
    gross, missed_return = accounting.mark_to_market(state, account.gap_return)
    selection.matured_covered = interval.score_interval(state, gross)  # a gap is not scored
    gross += account.gap_return
    net, late_net = accounting.settle_account(account, gross, missed_return)
    if not state.portfolio.round_count:
        gross = net = late_net = math.nan
    selection.matured_gross, selection.matured_net, selection.matured_late_net = (
        gross,
        net,
        late_net,
    )
    baselines.mark_baselines(state, selection)
    if state.rounds.has_stale_symbol:
        suspension.suspend_holdings(state)


@inline
def _prepare_decision(state: State) -> None:
    portfolio = state.portfolio
    if state.limits.delay and accounting.load_due_orders(state):
        accounting.constrain_targets(state)
        accounting.execute_orders(state, state.accounts[CHOSEN])
    portfolio.is_rebalancing = accounting.may_rebalance(state)
    if portfolio.is_rebalancing:
        allocation.collect_eligible_assets(state, accounting.has_pending_order(state))
        if state.parameters.candidate_count and portfolio.any_in_min_hold:
            portfolio.is_rebalancing = False  # a candidate is held whole
    portfolio.awaiting_callback = (
        portfolio.is_rebalancing and state.rule.method == allocation.CUSTOM
    )


@inline
def _emit_selection(state: State, selection: buffers.SelectionRecord) -> None:
    portfolio, account = state.portfolio, state.accounts[CHOSEN]
    if portfolio.is_rebalancing:
        portfolio.rebalanced_round = portfolio.round_count
        portfolio.rebalanced_time = state.rounds.time
        allocation.compute_target_weights(state, False)
    if state.limits.delay:
        accounting.queue_orders(state)
    elif portfolio.is_rebalancing:
        accounting.execute_orders(state, account)
    baselines.rebalance_baselines(state, selection)
    selection.seq, selection.time = buffers.allocate_seq(state, 1), state.rounds.time
    selection.turnover, selection.weight_count = account.turnover, interval.predict_interval(state)
    selection.forecast = portfolio.forecast
    selection.lower, selection.upper, selection.pending_count = portfolio.lower, portfolio.upper, -1
    if accounting.has_pending_order(state):
        start = state.cursors.selection_weights
        for slot in range(state.rounds.asset_count):
            buffers.append_weight(
                state, state.assets[slot].symbol, state.positions[slot].ordered_weight
            )
        selection.pending_count = state.cursors.selection_weights - start
    portfolio.round_count += 1
    state.cursors.selections += 1


@kernel
def process_round(state: State) -> bool:
    """Return False if the user's rule must set the targets first. Then call it again."""
    rounds, selection = state.rounds, state.selections[state.cursors.selections]
    if not rounds.is_marked:
        close_round(state)
        is_ready = rounds.has_interval
        if state.parameters.candidate_count:
            is_ready = candidates.update_candidates(state)
        if is_ready and state.parameters.has_selections:
            _mark_portfolios(state, selection)
            _prepare_decision(state)
            rounds.is_marked = True
    if state.portfolio.awaiting_callback:
        return False
    if rounds.is_marked:
        _emit_selection(state, selection)
    if rounds.has_interval:
        risk.process_risk(state)
    if rounds.has_stale_symbol:
        release_slots(state, 0)
    rounds.is_marked = rounds.has_bad_print = False
    return True
