"""A max-heap of the assets that may be bought in a round."""

from typing import TYPE_CHECKING

from stream_cpps.jit.compiler import inline, kernel
from stream_cpps.jit.record_types import Array1D

if TYPE_CHECKING:
    from stream_cpps.core.state import State


class RankedAsset:
    """A symbol on one side, or a candidate portfolio. Of equal keys, the earlier row wins."""

    index: int
    side: float
    key: float
    upper: float
    heap_entry: int  # this column is the heap: it holds row indexes, and the rows never move


@inline
def append_asset(state: State, index: int, side: float, key: float, upper: float) -> None:
    row = state.ranked_assets[state.portfolio.ranked_count]
    row.index, row.side, row.key, row.upper = index, side, key, upper
    row.heap_entry = state.portfolio.ranked_count
    state.portfolio.ranked_count += 1


@inline
def _is_better(rows: Array1D[RankedAsset], first: int, second: int) -> bool:
    first_key, second_key = rows[first].key, rows[second].key
    return first_key > second_key or (first_key == second_key and first < second)


@kernel
def _sift_down(rows: Array1D[RankedAsset], index: int, size: int) -> None:
    entry = rows[index].heap_entry
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size and _is_better(
            rows, rows[child + 1].heap_entry, rows[child].heap_entry
        ):
            child += 1
        if _is_better(rows, entry, rows[child].heap_entry):
            break
        rows[index].heap_entry, index = rows[child].heap_entry, child
    rows[index].heap_entry = entry


@inline
def build_heap(rows: Array1D[RankedAsset], size: int) -> None:
    """Cost: O(size)."""
    for index in range(size // 2 - 1, -1, -1):
        _sift_down(rows, index, size)


@inline
def pop_best(rows: Array1D[RankedAsset], size: int) -> RankedAsset:
    """Return the best of a heap of `size`, and move its entry to the end. Cost: O(log size)."""
    best = rows[0].heap_entry
    rows[0].heap_entry, rows[size - 1].heap_entry = rows[size - 1].heap_entry, best
    _sift_down(rows, 0, size - 1)
    return rows[best]
