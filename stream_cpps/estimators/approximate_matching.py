"""Match a label to its prediction when the features changed in between.

In `StandardScaler() | ConformalRegressor(...)`, the scaler is updated while a label is pending, so
`learn_one` gets slightly different features from `predict_one`. River passes no row identifier.
"""

import math
from collections import deque
from collections.abc import Iterable
from statistics import mode
from typing import Any

# Squared distances, as fractions of the mean squared distance between rows.
EXPECTED_TOLERANCE, SEARCH_TOLERANCE = 0.01, 0.1
FIFO_RATE = 0.02
SEARCH_RADIUS = 64  # rows on each side of an expected row
FULL_SEARCH_PERIOD = 32  # local searches per search of all pending predictions
MAX_FAILURES, RETRY_PERIOD, DELAY_HISTORY = 32, 256, 64  # in labels


def compute_squared_distance(x: dict[Any, Any], other: dict[Any, Any]) -> float:
    """A missing feature counts as 0, and a non-numeric one adds 1 if it differs."""
    total = 0.0
    for name in x if x.keys() == other.keys() else x | other:
        value, other_value = x.get(name, 0), other.get(name, 0)
        try:
            difference = float(value - other_value)
        except TypeError:
            difference = value != other_value
        if math.isfinite(square := difference * difference):
            total += square
    return total


class ApproximateMatcher:
    """Tries the rows that the order of labels suggests, and then searches for the nearest.

    Cost: three distances or fewer per label if labels arrive in order or with a constant delay.
    A search takes about `4 * SEARCH_RADIUS + len(pending) / FULL_SEARCH_PERIOD`.
    """

    def __init__(self, reference: dict[Any, Any]) -> None:
        self._reference = reference
        self._mean_distance = 0.0  # from `_reference`
        self._fifo_distance = 0.0  # a moving average, from the row in first-in, first-out order
        self._label_count = self._search_count = self._failure_count = 0
        self._delays = deque([0], maxlen=DELAY_HISTORY)  # of the latest matches, in rows

    def find_row(
        self, x: dict[Any, Any], pending: dict[int, Any], fifo_row: int, next_row: int
    ) -> int | None:
        """Return the row number in `pending` whose features match `x`, or None.

        `fifo_row` matches if every row is labelled in order. `next_row` follows the last match.
        """
        self._label_count += 1
        distance = compute_squared_distance(x, self._reference)
        self._mean_distance += (distance - self._mean_distance) / self._label_count
        distance, row = _find_nearest(x, pending, [fifo_row])
        rate = max(FIFO_RATE, 1 / self._label_count)
        self._fifo_distance += rate * (min(distance, self._mean_distance) - self._fifo_distance)
        if self._fifo_distance < SEARCH_TOLERANCE * self._mean_distance:
            return row

        self._failure_count += 1
        if self._failure_count > MAX_FAILURES and self._failure_count % RETRY_PERIOD:
            return None  # these labels are for rows that were never predicted
        newest_row = next(reversed(pending))
        expected = next_row, newest_row - mode(self._delays)
        distance, row = _find_nearest(x, pending, expected)
        if distance >= EXPECTED_TOLERANCE * self._mean_distance:
            rows: Iterable[int] = pending
            if self._search_count % FULL_SEARCH_PERIOD and self._failure_count <= MAX_FAILURES:
                offsets = range(-SEARCH_RADIUS, SEARCH_RADIUS)
                rows = {centre + offset for centre in expected for offset in offsets}
            self._search_count += 1
            distance, row = _find_nearest(x, pending, rows)
        if row is None or distance >= SEARCH_TOLERANCE * self._mean_distance:
            return None
        self._failure_count = 0
        self._delays.append(newest_row - row)
        return row


def _find_nearest(
    x: dict[Any, Any], pending: dict[int, Any], rows: Iterable[int]
) -> tuple[float, int | None]:
    distances = (
        (compute_squared_distance(x, dict(pending[row].key)), row)
        for row in rows
        if row in pending and isinstance(pending[row].key, frozenset)
    )
    return min(distances, default=(math.inf, None))
