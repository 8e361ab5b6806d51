"""When a round is complete: which symbols have stepped, and which are no longer waited for."""

import math
from typing import TYPE_CHECKING

from stream_cpps.common.limits import MIN_TIMESTAMP
from stream_cpps.core import buffers
from stream_cpps.core.portfolio.assets import Asset, attach_symbol
from stream_cpps.jit.compiler import cold_kernel, inline

if TYPE_CHECKING:
    from stream_cpps.core.state import State

LATE_STEP_RATIO = 20  # a step this many times nearer the last round than the next is part of it
REGULARITY_MEMORY = 16  # rounds


class RoundState:
    DERIVED_FIELDS = ("has_outlier",)

    step_count: int
    asset_count: int
    live_count: int
    updated_count: int  # live symbols that count toward the open round
    stepped_count: int  # symbols that stepped since the last round closed
    previous_count: int  # `stepped_count` of the last round
    has_repeat: bool  # a symbol stepped twice in the open round
    next_staleness_check: int  # no symbol can be stale before this `step_count`

    time: int = MIN_TIMESTAMP  # the open round's latest timestamp
    count_at_time: int  # symbols that stepped at that timestamp
    majority_time: int = MIN_TIMESTAMP  # the timestamp that most symbols share, if any
    closed_time: int = MIN_TIMESTAMP
    closed_majority_time: int = MIN_TIMESTAMP
    max_offset: float  # ns by which the last symbol follows the majority
    period: float  # the typical ns between rounds
    regularity: float  # the fraction of recent rounds that came one `period` apart
    closed_count: int

    is_complete: bool
    is_marked: bool  # the complete round's returns are recorded; only its decision is missing
    has_interval: bool
    has_stale_symbol: bool
    has_returning_symbol: bool  # one with a suspended holding
    has_bad_print: bool
    has_outlier: bool  # in the round that is closing
    candidates_initialised: bool


@inline
def _compute_min_timeout(state: State) -> float:
    """Symbols that have expired, but are not yet stale, must not lengthen the timeout."""
    rounds = state.rounds
    recent_count = min(max(rounds.previous_count, rounds.stepped_count), rounds.live_count)
    return state.parameters.timeout_factor * max(recent_count - 1, 1)


@inline
def _compute_stale_timeout(state: State, asset: Asset, min_timeout: float) -> float:
    """Return the timeout in other symbols' steps. The length-weighted gap allows for bursts."""
    expected_gap = asset.sum_squared_gaps / asset.sum_gaps if asset.sum_gaps else 0.0
    return max(state.parameters.timeout_factor * expected_gap, min_timeout)


@inline
def _retire_asset(rounds: RoundState, asset: Asset) -> None:
    rounds.live_count -= 1
    rounds.updated_count -= asset.is_updated
    rounds.count_at_time -= asset.is_updated and asset.time == rounds.time
    asset.is_live = asset.is_updated = False
    rounds.has_stale_symbol = True


@cold_kernel
def _mark_stale_symbols(state: State, time: int) -> None:
    """Cost: O(N), about once in 20 steps of each symbol."""
    rounds, min_timeout, first_deadline = state.rounds, _compute_min_timeout(state), math.inf
    for slot in range(rounds.asset_count):
        asset = state.assets[slot]
        if asset.is_live:
            deadline = asset.last_step + _compute_stale_timeout(state, asset, min_timeout)
            first_deadline = min(first_deadline, deadline)
            if rounds.step_count > deadline:
                _retire_asset(rounds, asset)
                buffers.append_alert(state, time, asset.symbol, buffers.STALE, 0.0)
    rounds.next_staleness_check = int(first_deadline)


@inline
def _is_regular(rounds: RoundState) -> bool:
    return rounds.regularity > 0.5


@inline
def _has_late_steps(rounds: RoundState, time: int) -> bool:
    """Return whether the open round's steps belong to the last one, given the next is at `time`."""
    if rounds.closed_time == MIN_TIMESTAMP:
        return False
    delay, silence = float(rounds.time) - rounds.closed_time, float(time) - rounds.time
    if _is_regular(rounds) and delay < 0.5 * rounds.period and silence > 0.5 * rounds.period:
        return True
    return delay * LATE_STEP_RATIO < silence


@inline
def is_complete_before(state: State, step: buffers.Step) -> bool:
    """Return whether the open round ends before `step`."""
    rounds = state.rounds
    if step.time <= rounds.time or not rounds.updated_count:
        return False
    if rounds.updated_count == rounds.live_count:
        return True
    is_regular, expected_count = _is_regular(rounds), rounds.live_count
    if is_regular:
        expected_count = min(max(rounds.previous_count, rounds.stepped_count, 2), expected_count)
    if rounds.majority_time == MIN_TIMESTAMP and 2 * rounds.count_at_time > expected_count:
        rounds.majority_time = rounds.time
    slot = state.symbol_records[step.symbol].slot if step.kind == buffers.PRICE else -1
    is_repeat = slot >= 0 and state.assets[slot].is_updated
    if rounds.majority_time != MIN_TIMESTAMP:
        return is_repeat or float(step.time - rounds.majority_time) > 2.0 * rounds.max_offset
    if not is_regular or _has_late_steps(rounds, step.time):
        return False
    if float(step.time) - rounds.time >= 0.75 * rounds.period:
        return True
    return is_repeat and 2 * rounds.updated_count > expected_count


@cold_kernel
def _reassign_late_steps(state: State) -> None:
    """Count the open round's steps toward the last one, and wait for such steps from now on."""
    rounds = state.rounds
    for slot in range(rounds.asset_count):
        state.assets[slot].is_updated = False
    rounds.updated_count = rounds.count_at_time = 0
    rounds.majority_time = MIN_TIMESTAMP
    rounds.max_offset = max(rounds.max_offset, float(rounds.time) - rounds.closed_majority_time)


@inline
def record_step(state: State, step: buffers.Step) -> None:
    """Count a step toward its round, and set `is_complete` if it completes the round."""
    rounds, record, parameters = state.rounds, state.symbol_records[step.symbol], state.parameters
    if record.slot < 0:
        attach_symbol(state, step.symbol, step.series, step.is_restart)
    asset = state.assets[record.slot]
    if step.time > rounds.time and rounds.updated_count and _has_late_steps(rounds, step.time):
        _reassign_late_steps(state)
    # A symbol that lists or resumes opens no round, in which it would trade at an outdated price.
    may_join = not rounds.live_count or rounds.updated_count > 0 or parameters.has_grouped_steps
    if not (asset.is_live or may_join) and _is_regular(rounds):  # unless the next one is due
        may_join = float(step.time) - rounds.closed_time >= 0.75 * rounds.period
    is_counted = step.time > rounds.closed_time and (asset.is_live or may_join)
    gap = float(rounds.step_count - asset.last_step)
    if not asset.is_live:
        gap = min(gap, _compute_stale_timeout(state, asset, _compute_min_timeout(state)))
        asset.is_live, asset.is_removed = True, False
        rounds.live_count += 1
        rounds.has_returning_symbol |= not math.isnan(record.suspended_price)
    if gap:
        asset.sum_gaps = 0.99 * asset.sum_gaps + gap
        asset.sum_squared_gaps = 0.99 * asset.sum_squared_gaps + gap * gap
    rounds.step_count += 1
    asset.last_step = rounds.step_count
    rounds.stepped_count += not asset.round_steps
    deadline = rounds.step_count + int(_compute_min_timeout(state))
    rounds.next_staleness_check = min(rounds.next_staleness_check, deadline)

    if is_counted:
        if step.time > rounds.time:
            rounds.time, rounds.count_at_time = step.time, 0
        is_same_time = asset.is_updated and asset.time == step.time
        rounds.count_at_time += step.time == rounds.time and not is_same_time
        rounds.updated_count += not asset.is_updated
        rounds.has_repeat |= asset.is_updated
        asset.is_updated = True
    asset.round_steps += 1
    asset.time, asset.adjusted_price, asset.series = step.time, step.adjusted_price, step.series
    asset.forecast, asset.half_width = step.forecast, step.half_width
    asset.lower, asset.upper, asset.reference_width = step.lower, step.upper, step.reference_width
    asset.is_issued, asset.is_suspect, asset.is_outlier = (
        step.is_issued,
        step.is_suspect,
        step.is_outlier,
    )
    asset.is_frozen = step.is_suspect and (asset.is_frozen or step.alert & buffers.FROZEN > 0)
    if not step.is_outlier or math.isnan(asset.trusted_price):
        asset.trusted_price = step.adjusted_price
    rounds.has_interval |= step.is_issued

    if rounds.step_count > rounds.next_staleness_check:
        _mark_stale_symbols(state, step.time)
    # A round of grouped steps waits for the last of its group.
    if not parameters.has_grouped_steps:
        rounds.is_complete = rounds.updated_count == rounds.live_count


@inline
def start_next_round(rounds: RoundState) -> None:
    """Update the estimates of the rounds' timing with the one that is closing."""
    has_majority = rounds.majority_time != MIN_TIMESTAMP
    majority_time = rounds.majority_time if has_majority else rounds.time
    if has_majority:
        rounds.max_offset = max(0.99 * rounds.max_offset, float(rounds.time - majority_time))
    if rounds.closed_time != MIN_TIMESTAMP:
        spacing = float(rounds.time) - rounds.closed_time
        is_on_time = abs(spacing - rounds.period) < 0.25 * rounds.period
        is_shared = has_majority or 2 * rounds.count_at_time > max(rounds.updated_count, 2)
        is_regular = not rounds.has_repeat and (
            is_on_time or (is_shared and spacing > rounds.period)
        )
        rounds.closed_count += 1
        rounds.regularity += (is_regular - rounds.regularity) / min(
            rounds.closed_count + 1, REGULARITY_MEMORY
        )
        if is_on_time:
            rounds.period += 0.1 * (spacing - rounds.period)
        elif _is_regular(rounds):
            rounds.period *= 1.01 if spacing > rounds.period else 0.95
        else:
            rounds.period = spacing
    rounds.closed_time, rounds.closed_majority_time = rounds.time, majority_time
    rounds.previous_count, rounds.majority_time = rounds.stepped_count, MIN_TIMESTAMP
    rounds.updated_count = rounds.count_at_time = rounds.stepped_count = 0
    rounds.has_repeat = False
