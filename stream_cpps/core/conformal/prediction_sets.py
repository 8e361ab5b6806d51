"""A calibrator as a prediction set uses it: for a threshold, or for a p-value."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core.conformal import calibrators, score_window
from stream_cpps.jit.compiler import inline, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State


@inline
def _has_enough_scores(state: State, index: int) -> bool:
    count, alpha = state.windows[index].count, state.calibrators[index].alpha
    return score_window.compute_conformal_rank(count, alpha) <= count


@inline
def get_threshold(state: State, index: int) -> float:
    """Return the radius, which is infinite while there are too few scores for alpha."""
    return state.calibrators[index].radius if _has_enough_scores(state, index) else math.inf


@inline
def compute_p_value(state: State, index: int, score: float) -> float:
    """Return (1 + the number of scores at or above `score`) / (n + 1)."""
    rank_count = state.windows[index].count + 1
    return (rank_count - score_window.count_below(state, index, score)) / rank_count


@kernel
def update_set(state: State, index: int, score: float, is_issued: bool, is_miss: bool) -> float:
    """Update with one outcome, and return the next threshold."""
    is_issued = is_issued and _has_enough_scores(state, index)
    calibrators.update_calibrators(state, index, 1, score, is_issued, int(is_miss))
    return get_threshold(state, index)
