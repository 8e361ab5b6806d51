"""The portfolio stage: number the events, close rounds and rebalance, in input order."""

from typing import TYPE_CHECKING

from stream_cpps.common.limits import MIN_TIMESTAMP
from stream_cpps.core import buffers, detectors
from stream_cpps.core.portfolio import assets, rebalance
from stream_cpps.core.portfolio.rounds import is_complete_before, record_step
from stream_cpps.jit.compiler import cold_kernel, inline

if TYPE_CHECKING:
    from stream_cpps.core.state import State

# The stage's status. After any but the first, Python acts and calls the stage again.
DONE, NEEDS_CAPACITY, NEEDS_CANDIDATES, NEEDS_TARGETS = range(4)
STEP_ALARMS = (
    buffers.JUMP, buffers.VOLATILITY_UP, buffers.VOLATILITY_DOWN, buffers.FROZEN, buffers.BAD_PRINT
)  # fmt: skip


@cold_kernel
def _raise_alarms(state: State, step: buffers.Step) -> None:
    for kind in STEP_ALARMS:
        if step.alert & kind:
            may_be_split = kind == buffers.JUMP and not state.parameters.takes_differences
            ratio = detectors.match_split_ratio(step.simple_return) if may_be_split else 0.0
            buffers.append_alert(state, step.time, step.symbol, kind, ratio)
    state.rounds.has_bad_print |= step.alert & buffers.BAD_PRINT > 0


@cold_kernel
def _rewind_clock(state: State, step: buffers.Step) -> None:
    rounds, time = state.rounds, step.time
    rounds.time, rounds.closed_time = min(rounds.time, time), min(rounds.closed_time, time)
    state.portfolio.rebalanced_time = min(state.portfolio.rebalanced_time, time)
    rounds.closed_majority_time = min(rounds.closed_majority_time, time)
    rounds.majority_time, rounds.max_offset = MIN_TIMESTAMP, 0.0
    for slot in range(rounds.asset_count):
        state.positions[slot].opened_time = min(state.positions[slot].opened_time, time)
    buffers.append_alert(state, time, step.symbol, buffers.FALSE_TIMESTAMP, 0.0)


@inline
def _has_round_capacity(state: State) -> bool:
    cursors, count = state.cursors, state.rounds.asset_count
    return (
        cursors.selections < len(state.selections)
        and cursors.selection_weights + 2 * count <= len(state.selection_weights)
        and cursors.risks + len(state.risk_pairs) <= len(state.risks)
        and cursors.contributions + count <= len(state.contributions)
    )


@inline
def _number_intervals(state: State, step: buffers.Step, row: int) -> None:
    if step.is_issued:
        state.last_intervals[step.series] = step  # a copy after the store below would stall on it
        seq = buffers.allocate_seq(state, 1 + state.parameters.has_signals)
        step.seq = state.last_intervals[step.series].seq = seq
    for extra_row in range(row + 1, row + state.parameters.pair_count):
        if state.steps[extra_row].is_issued:
            state.steps[extra_row].seq = buffers.allocate_seq(state, 1)


def process_portfolio_stage(state: State) -> int:
    """Process the steps that have passed the interval stage, and return a status."""
    cursors, rounds, has_rounds = state.cursors, state.rounds, state.parameters.has_rounds
    while True:
        if cursors.alerts + rounds.asset_count + 8 > len(state.alerts):
            return NEEDS_CAPACITY
        if rounds.is_complete:
            if not (rounds.is_marked or _has_round_capacity(state)):
                return NEEDS_CAPACITY
            if rounds.has_interval and not rounds.candidates_initialised:
                return NEEDS_CANDIDATES
            if not rebalance.process_round(state):
                return NEEDS_TARGETS
            rounds.is_complete = False
            continue
        if cursors.portfolio_stage == cursors.interval_stage:
            return DONE
        step = buffers.read_step(state, cursors.portfolio_stage)
        if step.kind == buffers.REJECTION:
            buffers.append_alert(state, step.time, step.symbol, step.alert, 0.0)
        elif step.kind == buffers.CLOCK_REWIND:
            _rewind_clock(state, step)
        elif is_complete_before(state, step):
            rounds.is_complete = True
            continue
        elif step.kind == buffers.PRICE:
            if not assets.has_capacity(state):
                return NEEDS_CAPACITY
            _number_intervals(state, step, cursors.portfolio_stage)
            if step.alert:
                _raise_alarms(state, step)
            if has_rounds:
                record_step(state, step)
        cursors.portfolio_stage += 1
