"""The split conformal quantile."""

import math
from collections.abc import Iterable

import numpy as np

from stream_cpps.core.conformal.score_window import compute_conformal_rank
from stream_cpps.errors import InputError
from stream_cpps.estimators.validation import check_fraction


def conformal_quantile(scores: Iterable[float], alpha: float) -> float:
    """Return the k-th smallest of n scores, k = ceil((n + 1)(1 - alpha)), or infinity if k > n.

    Examples
    --------
    >>> conformal_quantile(range(1, 20), alpha=0.1)
    18.0
    """
    check_fraction("alpha", alpha)
    values = np.asarray(scores if isinstance(scores, np.ndarray) else list(scores), np.float64)
    if values.ndim != 1 or np.isnan(values).any():
        raise InputError("scores must be a one-dimensional sequence of numbers without NaN.")
    rank = max(compute_conformal_rank(len(values), alpha), 1)
    return float(np.partition(values, rank - 1)[rank - 1]) if rank <= len(values) else math.inf
