"""A window of conformity scores: all in order of arrival, and the largest in sorted order.

A 90% interval reads only the top tenth or so, so only the `sorted_count` largest scores are
sorted. A request for a deeper rank raises `sorted_capacity` permanently.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from stream_cpps.jit.array_type import prefetch_element, shift_values
from stream_cpps.jit.compiler import cold_kernel, inline, kernel
from stream_cpps.jit.vectors import (
    LANE_COUNT,
    compute_maximum,
    compute_minimum,
    fill_vector,
    load_vector,
    select_if_greater,
    store_vector,
    sum_lanes,
)

if TYPE_CHECKING:
    from stream_cpps.core.state import State

# A row of `sorted_scores` holds +inf before FIRST_COLUMN, and -inf after its last score. So scores
# move a block at a time, with no search and no test for either end.
FIRST_COLUMN, BLOCK_SIZE = 8, 4 * LANE_COUNT
SPARE_RANKS = 32


class ScoreWindow:
    DERIVED_FIELDS = ("sorted_count", "sorted_capacity")  # rebuilt on first use, so not stored

    capacity: int
    count: int
    head_index: int  # where the next score goes
    sorted_count: int  # how many of the largest scores are sorted
    sorted_capacity: int


def compute_window_sizes(capacity: int) -> dict[str, int]:
    """Return the column counts of `score_buffer` and `sorted_scores`."""
    return {"window": capacity, "sorted_window": _count_sorted_columns(capacity)}


@inline
def _count_sorted_columns(capacity: int) -> int:
    return (capacity // BLOCK_SIZE + 1) * BLOCK_SIZE + 2 * FIRST_COLUMN


@inline
def compute_conformal_rank(count: int, alpha: float) -> int:
    """Return k = ceil((n + 1)(1 - alpha)): the radius is the k-th smallest of n scores.

    The tolerance undoes binary rounding, which makes 150 * (1 - 0.18) slightly above 123.
    """
    return count + 1 - math.floor((count + 1) * alpha * (1.0 + 1e-12))


@inline
def _count_above(state: State, index: int, score: float) -> int:
    """Return how many sorted scores exceed `score`, by a branchless 4-ary search."""
    scores, start, length = state.sorted_scores, FIRST_COLUMN, state.windows[index].sorted_count
    while length >= 4:
        quarter, quarters_above = length >> 2, 0
        for i in range(1, 4):
            quarters_above += scores[index, start + i * quarter - 1] > score
        start, length = start + quarters_above * quarter, length - 3 * quarter
    count = start - FIRST_COLUMN
    for i in range(3):
        count += i < length and scores[index, start + i] > score
    return count


@inline
def _get_sorted(state: State, index: int, rank: int) -> float:
    return state.sorted_scores[index, FIRST_COLUMN - 1 + rank]


@kernel
def _insert_sorted(state: State, index: int, score: float) -> None:
    """Insert among the sorted scores, and drop the smallest if they exceed their capacity."""
    window, scores = state.windows[index], state.sorted_scores
    start = FIRST_COLUMN + (window.sorted_count & -BLOCK_SIZE)
    while True:
        for column in range(start + BLOCK_SIZE - LANE_COUNT, start - 1, -LANE_COUNT):
            raised = compute_maximum(load_vector(scores, (index, column)), score)
            shifted = load_vector(scores, (index, column - 1))
            store_vector(scores, (index, column), compute_minimum(shifted, raised))
        if scores[index, start - 1] >= score:
            break
        start -= BLOCK_SIZE
    window.sorted_count = min(window.sorted_count + 1, window.sorted_capacity)
    scores[index, FIRST_COLUMN + window.sorted_capacity] = -math.inf


@kernel
def _remove_sorted(state: State, index: int, score: float) -> None:
    window, scores = state.windows[index], state.sorted_scores
    window.sorted_count -= 1
    start = FIRST_COLUMN + (window.sorted_count & -BLOCK_SIZE)
    shifted = load_vector(scores, (index, start + BLOCK_SIZE - LANE_COUNT + 1))
    while True:
        for column in range(start + BLOCK_SIZE - LANE_COUNT, start - 1, -LANE_COUNT):
            kept = load_vector(scores, (index, column))
            # Selecting `kept` or `shifted` would compile to a masked store, which is slow on AMD.
            result = compute_maximum(select_if_greater(kept, score, kept, -math.inf), shifted)
            shifted = load_vector(scores, (index, column - LANE_COUNT + 1))  # before the store
            store_vector(scores, (index, column), result)
        if scores[index, start - 1] > score:
            break
        start -= BLOCK_SIZE


@kernel
def _replace_sorted(state: State, index: int, old: float, new: float) -> None:
    """Shift only the scores between the two, a third of those that removal and insertion would."""
    scores = state.sorted_scores
    source = FIRST_COLUMN + _count_above(state, index, old)
    target = FIRST_COLUMN + _count_above(state, index, new) - (old > new)
    offset = 1 if target < source else -1
    shift_values(scores, (index, min(source + 1, target)), abs(target - source), offset)
    scores[index, target] = new


@cold_kernel
def _extend_sorted(state: State, index: int, rank: int) -> None:
    """Sort the scores down to `rank` and beyond. Those above the smallest sorted one stay."""
    window, scores, limit = state.windows[index], state.sorted_scores, math.inf
    window.sorted_capacity = max(window.sorted_capacity, min(rank + SPARE_RANKS, window.capacity))
    if window.sorted_count:
        limit = _get_sorted(state, index, window.sorted_count)
        window.sorted_count = _count_above(state, index, limit)
    scores[index, FIRST_COLUMN - 1] = math.inf
    end = _count_sorted_columns(window.sorted_capacity)
    for column in range(FIRST_COLUMN + window.sorted_count, end):
        scores[index, column] = -math.inf
    for i in range(window.count):
        score = state.score_buffer[index, i]
        if _get_sorted(state, index, window.sorted_capacity) < score <= limit:
            _insert_sorted(state, index, score)


@inline
def get_nth_largest(state: State, index: int, rank: int) -> float:
    """Return the score at a `rank` from 1 to `count`."""
    if rank > state.windows[index].sorted_count:
        _extend_sorted(state, index, rank)
    return _get_sorted(state, index, rank)


@inline
def sum_largest(state: State, index: int, count: int) -> float:
    """Return the sum of the `count` largest scores."""
    if count > state.windows[index].sorted_count:
        _extend_sorted(state, index, count)
    total, tail = 0.0, count & -LANE_COUNT
    for rank in range(tail + 1, count + 1):
        total += _get_sorted(state, index, rank)
    totals = fill_vector(0.0)
    for column in range(FIRST_COLUMN, FIRST_COLUMN + tail, LANE_COUNT):
        totals = totals + load_vector(state.sorted_scores, (index, column))
    return total + sum_lanes(totals)


@inline
def get_max_score(state: State, index: int) -> float:
    return get_nth_largest(state, index, 1) if state.windows[index].count else 0.0


@inline
def get_min_score(state: State, index: int) -> float:
    count = state.windows[index].count
    return get_nth_largest(state, index, count) if count else 0.0


@kernel
def count_below(state: State, index: int, score: float) -> int:
    window = state.windows[index]
    if window.count > window.sorted_count:
        _extend_sorted(state, index, window.capacity)
    return window.count - _count_above(state, index, float(np.nextafter(score, -math.inf)))


@inline
def insert_score(state: State, index: int, score: float) -> None:
    """Add a finite score, and drop the oldest if the window is full.

    Cost: O(1) for a score below the sorted ones, else a shift of those that it exceeds.
    """
    window = state.windows[index]
    oldest = state.score_buffer[index, window.head_index]
    if window.sorted_count == window.capacity:
        _replace_sorted(state, index, oldest, score)
    else:
        if window.count == window.capacity:
            window.count -= 1
            if window.sorted_count and oldest >= _get_sorted(state, index, window.sorted_count):
                _remove_sorted(state, index, oldest)
        count = window.sorted_count
        if count and (count == window.count or score > _get_sorted(state, index, count)):
            _insert_sorted(state, index, score)
        window.count += 1
    state.score_buffer[index, window.head_index] = score
    window.head_index = window.head_index + 1 if window.head_index + 1 < window.capacity else 0


@inline
def prefetch_scores(state: State, index: int) -> None:
    window = state.windows[index]
    prefetch_element(state.sorted_scores, (index, FIRST_COLUMN))
    prefetch_element(state.sorted_scores, (index, FIRST_COLUMN - 1 + window.sorted_count))
    prefetch_element(state.score_buffer, (index, window.head_index))


@inline
def zero_newest_scores(state: State, index: int, count: int) -> None:
    window = state.windows[index]
    for age in range(1, min(count, window.count) + 1):
        state.score_buffer[index, (window.head_index - age) % window.capacity] = 0.0
    window.sorted_count = 0  # the next read sorts the scores again
