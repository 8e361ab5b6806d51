"""The watermark, and the jumps in it that later ticks may prove false."""

from typing import TYPE_CHECKING

from stream_cpps.common.limits import MIN_TIMESTAMP
from stream_cpps.common.timestamps import SECOND, WEEK
from stream_cpps.jit.compiler import cold_kernel, inline

if TYPE_CHECKING:
    from stream_cpps.core.state import State

JUMP_COUNT = 8  # jumps that are remembered
MIN_JUMP, JUMP_FACTOR = 10 * SECOND, 2.0  # a jump exceeds both; the factor is of the mean gap
EXTREME_FACTOR = 20.0  # an extreme jump is over a week, and this many times the longest gap
MAX_CONTRADICTIONS = 20
CONFIRMATION_TICKS = 10_000  # accepted ticks after which a jump is final


class Clock:
    tick_count: int
    accepted_count: int
    next_seq: int
    series_count: int
    integer_time_unit: int  # ns per unit of integer times in tables; 0 until the first tick

    bar_start: int = MIN_TIMESTAMP
    bar_end: int = MIN_TIMESTAMP
    open_bar_count: int

    watermark: int = MIN_TIMESTAMP  # the latest accepted timestamp
    mean_gap: float
    max_gap: float
    contradicted_jump: int
    contradiction_count: int


class TimestampJump:
    origin: int
    target: int  # equal to `origin` in an unused row
    accepted_count: int  # ticks before the one that jumped
    symbol: int
    earlier_max_gap: float


@cold_kernel
def _record_jump(state: State, time: int, symbol: int) -> None:
    """Replace the remembered jump that is shortest for its age."""
    clock, chosen, min_priority = state.clock, 0, 1e30
    for index in range(JUMP_COUNT):
        jump = state.timestamp_jumps[index]
        age = clock.accepted_count - jump.accepted_count
        priority = (float(jump.target) - jump.origin) / (1 + age) * (age <= CONFIRMATION_TICKS)
        if priority < min_priority:
            chosen, min_priority = index, priority
    jump = state.timestamp_jumps[chosen]
    jump.origin, jump.target, jump.symbol = clock.watermark, time, symbol
    jump.accepted_count, jump.earlier_max_gap = clock.accepted_count, clock.max_gap


@inline
def update_watermark(state: State, time: int, symbol: int) -> None:
    """Count an accepted tick."""
    clock = state.clock
    if time > clock.watermark:
        if clock.watermark != MIN_TIMESTAMP:
            gap = float(time) - clock.watermark
            if gap > MIN_JUMP and gap > JUMP_FACTOR * clock.mean_gap:
                _record_jump(state, time, symbol)
            clock.max_gap = max(clock.max_gap, gap)
            if clock.mean_gap:
                clock.mean_gap += (min(gap, 10.0 * clock.mean_gap) - clock.mean_gap) / 16.0
            else:
                clock.mean_gap = gap
        clock.watermark = time
    clock.accepted_count += 1


@cold_kernel
def find_false_jump(state: State, time: int, symbol: int) -> int:
    """Count a valid tick as evidence. Return the index of a jump that it proves false, or -1."""
    clock = state.clock
    for index in range(JUMP_COUNT):
        jump = state.timestamp_jumps[index]
        age = clock.accepted_count - jump.accepted_count
        if not jump.origin <= time < jump.target or age > CONFIRMATION_TICKS:
            continue
        length = float(jump.target) - jump.origin
        is_near_origin = 2.0 * (float(time) - jump.origin) < length
        is_extreme = length > WEEK and length > EXTREME_FACTOR * jump.earlier_max_gap > 0.0
        if is_extreme and is_near_origin and age == 1:
            return index
        if time > jump.origin:  # one at the origin may be a duplicate, and proves nothing
            if clock.contradiction_count and index == clock.contradicted_jump:
                clock.contradiction_count += 1
            else:
                clock.contradicted_jump, clock.contradiction_count = index, int(is_near_origin)
        return index if clock.contradiction_count >= MAX_CONTRADICTIONS else -1
    jump = state.timestamp_jumps[clock.contradicted_jump]
    if symbol != jump.symbol or time < jump.target:  # a symbol cannot confirm its own jump
        clock.contradiction_count = 0
    return -1


@inline
def discard_jumps(state: State, first: TimestampJump) -> None:
    """Take the watermark back to the origin of `first`, and forget it and all later jumps."""
    clock = state.clock
    clock.watermark, clock.max_gap = first.origin, first.earlier_max_gap
    clock.contradiction_count = 0
    for index in range(JUMP_COUNT):
        jump = state.timestamp_jumps[index]
        if jump.origin >= clock.watermark:
            jump.origin = jump.target = clock.watermark
