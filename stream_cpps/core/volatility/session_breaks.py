"""Session breaks, learnt from a series' timestamps, each with its own factor on the scale.

The table is searched only at a break, or at the time of a known one.
"""

import math
from typing import TYPE_CHECKING

from stream_cpps.common.timestamps import DAY, HOUR, MINUTE, WEEK
from stream_cpps.jit.compiler import cold_kernel, inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State

BREAK_COUNT, NO_BREAK = 8, -1
MIN_GAP, MIN_OVERNIGHT_GAP, MIN_WEEKEND_GAP = 14 * MINUTE, 8 * HOUR, 36 * HOUR
MAX_BAR_LENGTH, MAX_TOLERANCE = 5 * HOUR, 20 * MINUTE
LONG_GAP_FACTOR = 8.0  # in mean gaps. So long a gap is a break even among irregular ticks.
REGULAR_VOTES, MAX_VOTES = 6.0, 30.0
MIN_HIT_RATE = 0.4
OTHER_WEEKDAYS = 0b1111110
OPEN_FACTOR, OPEN_COUNT = 1.4, 6.0  # a prior and its weight
MEMORY, CLIP = 250.0, 5.0


class SessionState:
    time: int  # of the last step
    gap: float  # ns between the last two steps
    mean_gap: float
    bar_length: float  # the most frequent gap, by a majority vote
    bar_votes: float
    irregular_rate: float  # the recent share of gaps that are neither a bar nor a break
    time_to_close: float  # ns from the last step to the next time at which a break may start
    is_long_gap: bool
    is_break: bool  # the last gap was one
    is_at_close: bool  # a known break starts at the last step's time of day
    break_step: int = -(2**31)  # the step that ended the last break
    last_index: int = NO_BREAK  # in `session_breaks`, of the last gap
    open_index: int = NO_BREAK  # of the gap before the last
    next_index: int = NO_BREAK  # of the break that is predicted to follow the last step


class SessionBreak:
    close_time: int  # ns into a week, of the step before the break. It recurs every 24 hours.
    tolerance: int  # ns either side of `close_time`
    gap: int  # 0 in an unused row
    skipped_weekdays: int  # bit i: last time, no break came i days after `close_time`
    hit_rate: float
    expiry_time: float = -1e30  # the row with the earliest is replaced first
    factor: float  # the mean absolute error across the break, in base scales
    count: float  # of the errors in that mean, the prior included
    open_factor: float = OPEN_FACTOR  # for the first bar after the break
    open_count: float = OPEN_COUNT


@inline
def has_complete_bars(session: SessionState) -> bool:
    return session.irregular_rate < 0.05


@inline
def _compute_tolerance(session: SessionState) -> int:
    return int(min(0.4 * min(session.bar_length, session.mean_gap), MAX_TOLERANCE))


@kernel
def _match_close(session: SessionState, entry: SessionBreak, shift: int) -> int:
    """Return the weekday bit of the last step if it is `shift` after the entry's close, else 0."""
    tolerance = entry.tolerance
    elapsed = (session.time % WEEK - entry.close_time - shift + tolerance) % WEEK
    return 1 << elapsed // DAY if entry.gap and elapsed % DAY <= 2 * tolerance else 0


@cold_kernel
def _update_hit_rates(state: State, index: int, gap: int) -> int:
    """Score the entries that start at the last step. Return the one of the same kind as `gap`."""
    session, matched = state.sessions[index], NO_BREAK
    for i in range(BREAK_COUNT):
        entry = state.session_breaks[index, i]
        weekday, is_weekend = _match_close(session, entry, 0), entry.gap >= MIN_WEEKEND_GAP
        if weekday and session.is_break and (gap >= MIN_WEEKEND_GAP or not is_weekend):
            entry.hit_rate += 0.5 * (1.0 - entry.hit_rate)
            entry.skipped_weekdays &= ~weekday
            entry.expiry_time = float(session.time) + 4 * WEEK
            if is_weekend == (gap >= MIN_WEEKEND_GAP):
                matched, entry.gap = i, gap
        elif weekday & ~entry.skipped_weekdays:
            entry.hit_rate *= 0.5
            entry.skipped_weekdays |= weekday
    return matched


@cold_kernel
def _insert_break(state: State, index: int, gap: int) -> int:
    """Add the break after the last step. One at the same time, or an hour off, gives its prior."""
    session, is_weekend = state.sessions[index], gap >= MIN_WEEKEND_GAP
    is_regular = session.bar_votes >= REGULAR_VOTES
    step_length = session.bar_length if is_regular else session.mean_gap
    factor, count, oldest = (gap / step_length) ** 0.25, 2.0, 0
    hit_rate = 0.5 if gap > LONG_GAP_FACTOR * step_length else 0.25
    for i in range(BREAK_COUNT):
        entry = state.session_breaks[index, i]
        if entry.hit_rate > MIN_HIT_RATE and (is_weekend or entry.gap < MIN_WEEKEND_GAP):
            for shift in range(-HOUR, HOUR + 1, HOUR):
                if _match_close(session, entry, shift) and 4 * gap > 3 * entry.gap:
                    factor = entry.factor * (gap / entry.gap) ** 0.1
                    count = min(entry.count, 4.0)
        if entry.expiry_time < state.session_breaks[index, oldest].expiry_time:
            oldest = i
    entry = state.session_breaks[index, oldest]
    entry.close_time, entry.gap, entry.hit_rate = session.time % WEEK, gap, hit_rate
    entry.tolerance = _compute_tolerance(session)
    entry.skipped_weekdays, entry.factor, entry.count = OTHER_WEEKDAYS * is_weekend, factor, count
    entry.expiry_time = float(session.time) + 20.0 * gap
    entry.open_factor, entry.open_count = OPEN_FACTOR, OPEN_COUNT
    return oldest


@inline
def _detect_clock_shift(state: State, index: int, gap: int) -> int:
    """Return the hour, or 0, by which daylight saving time moved the open after a weekend."""
    session, known_gap = state.sessions[index], 0
    for i in range(BREAK_COUNT):
        entry = state.session_breaks[index, i]
        if entry.gap >= MIN_OVERNIGHT_GAP and _match_close(session, entry, 0):
            known_gap = max(known_gap, entry.gap)
    delay = (gap - known_gap + DAY // 2) % DAY - DAY // 2
    if known_gap and abs(abs(delay) - HOUR) <= _compute_tolerance(session):
        return HOUR if delay > 0 else -HOUR
    return 0


@cold_kernel
def _learn_break(state: State, index: int, gap: int) -> None:
    session = state.sessions[index]
    is_weekend = session.is_break and gap >= MIN_WEEKEND_GAP
    shift = _detect_clock_shift(state, index, gap) if is_weekend else 0
    gap -= shift
    session.last_index, session.time_to_close = _update_hit_rates(state, index, gap), 0.0
    is_session_gap = has_complete_bars(session) or gap > 2 * HOUR  # and not a lull in trading
    if session.is_break and session.last_index == NO_BREAK and is_session_gap:
        session.last_index = _insert_break(state, index, gap)
    for i in range(BREAK_COUNT):
        state.session_breaks[index, i].close_time += shift


@inline
def measure_gap(state: State, index: int, time: int, step_count: int) -> None:
    """Measure the gap to a step that follows `step_count` others, and learn from a break."""
    session = state.sessions[index]
    elapsed = time - session.time if step_count else 0
    session.gap = gap = float(max(elapsed, 0))
    session.time_to_close = session.time_to_close - gap if elapsed >= 0 else 0.0
    bar_length, long_gap = session.bar_length, LONG_GAP_FACTOR * session.mean_gap
    is_long = session.is_long_gap = gap > long_gap > 0.0
    session.is_break, session.open_index, session.last_index = False, session.last_index, NO_BREAK
    if abs(gap - bar_length) < 0.25 * bar_length:
        session.bar_votes = min(session.bar_votes + 1.0, MAX_VOTES)
        session.irregular_rate *= 1.0 - 0.01
    else:
        is_regular = session.bar_votes >= REGULAR_VOTES
        if gap > MIN_GAP and 0.0 < bar_length < MAX_BAR_LENGTH:
            session.is_break = is_long or (is_regular and gap > 1.5 * bar_length)
        if bar_length and gap <= MIN_GAP:
            session.irregular_rate += 0.01 * (1.0 - session.irregular_rate)
        session.bar_votes = max(session.bar_votes - 0.5, 0.0)
        if gap and not (session.bar_votes or session.is_break):
            session.bar_length = gap
    if session.is_break:
        session.break_step = step_count
    if session.is_break or session.is_at_close:
        _learn_break(state, index, elapsed)
    gap = long_gap if is_long else gap
    session.mean_gap += (gap - session.mean_gap) / min(max(step_count, 1), 100)


@cold_kernel
def _find_next_break(state: State, index: int) -> None:
    session = state.sessions[index]
    session.is_at_close, session.next_index = False, NO_BREAK
    time_to_close, longest_gap = DAY, 0
    for i in range(BREAK_COUNT):
        entry = state.session_breaks[index, i]
        weekday = _match_close(session, entry, 0)
        if weekday:
            session.is_at_close = True
            is_due = entry.hit_rate > MIN_HIT_RATE and not weekday & entry.skipped_weekdays
            if is_due and entry.gap > longest_gap:
                session.next_index, longest_gap = i, entry.gap
        if entry.gap:
            latest = entry.close_time + entry.tolerance
            remaining = (latest - session.time % DAY) % DAY - 2 * entry.tolerance
            time_to_close = min(time_to_close, remaining)
    session.time_to_close = time_to_close if time_to_close < DAY else math.inf


@inline
def predict_break(state: State, index: int, time: int) -> None:
    """Set `next_index` for the interval issued at `time`, from which the next gap is measured."""
    session = state.sessions[index]
    session.time = time
    if session.time_to_close <= 0.0:
        _find_next_break(state, index)


@inline
def predict_factor(entry: SessionBreak) -> float:
    """Return the factor, raised while few errors support it."""
    return entry.factor * (1.0 + 2.0 / entry.count)


@inline
def update_factor(entry: SessionBreak, ratio: float) -> float:
    """Update with an absolute error across the break, in base scales. Return the new factor."""
    entry.count = min(entry.count + 1.0, MEMORY)
    entry.factor += (min(ratio, CLIP * entry.factor) - entry.factor) / entry.count
    return entry.factor


@inline
def update_open_factor(entry: SessionBreak, ratio: float) -> None:
    """Update with the absolute error of the first bar after the break, over its scale."""
    entry.open_count = min(entry.open_count + 1.0, MEMORY)
    entry.open_factor *= 1.0 + (min(ratio, CLIP) - 1.0) / entry.open_count
