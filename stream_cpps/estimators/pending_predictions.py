"""Predictions that await their label, keyed by their features."""

from collections import OrderedDict
from copy import copy
from typing import Any, NamedTuple

from stream_cpps.estimators.approximate_matching import ApproximateMatcher

MAX_PENDING = 10_000
MAX_EXACT_MISSES = 32  # consecutive labels, before approximate matching starts


def _create_key(x: Any) -> Any:
    try:
        return frozenset(x.items())
    except AttributeError, TypeError:  # a string, or unhashable values
        return repr(x)


class PendingRow(NamedTuple):
    key: Any
    prediction: Any
    repeat_count: int = 0  # further consecutive predictions for the same features


class PendingPredictions:
    """Stores the latest `MAX_PENDING` predictions, and finds the one that a label is for.

    Consecutive predictions for equal features, with no label between them, count as one row.
    A label usually follows its prediction directly, so the newest row is not hashed.
    """

    def __init__(self) -> None:
        self._newest_x: Any = None
        self._newest: Any = None
        self._rows: OrderedDict[int, PendingRow] = OrderedDict()  # by row number
        self._last_rows: dict[Any, int] = {}  # by key
        self._row_count = self._next_row = self._miss_count = self._repeat_count = 0
        self._fifo_row = -1  # the row of the last label, if every row is labelled in order
        self._last_match = PendingRow(None, None)
        self._matcher: ApproximateMatcher | None = None

    def add(self, x: Any, prediction: Any) -> None:
        if self._newest_x is None:
            self._repeat_count = 0
        elif self._is_newest(x):
            self._repeat_count += 1
        else:
            self._store_newest()
        self._newest_x, self._newest = x.copy() if type(x) is dict else copy(x), prediction

    def pop(self, x: Any) -> Any:
        """Remove and return the prediction for `x`, or return None.

        Of several with equal features, it is the next in order, else the newest.
        """
        if not self._rows and not self._repeat_count and self._is_newest(x):
            self._newest_x, self._miss_count = None, 0
            return self._newest
        if self._newest_x is not None:
            self._store_newest()
        if not self._rows:
            return None
        key = _create_key(x)
        self._fifo_row += 1
        if self._matcher is None and isinstance(key, frozenset):
            self._matcher = ApproximateMatcher(dict(key))
        row: int | None = self._next_row
        if self._next_row not in self._rows or self._rows[self._next_row].key != key:
            last_key, prediction, repeat_count = self._last_match
            if repeat_count and key == last_key:
                self._last_match = PendingRow(key, prediction, repeat_count - 1)
                return prediction
            row = self._last_rows.get(key)
        self._miss_count = self._miss_count + 1 if row is None else 0
        if self._miss_count > MAX_EXACT_MISSES and self._matcher and isinstance(key, frozenset):
            row = self._matcher.find_row(x, self._rows, self._fifo_row, self._next_row)
            if row is not None:  # it stays pending, since the match may be wrong
                self._next_row = row + 1
                return self._rows[row].prediction
        if row is None:
            return None
        self._next_row, self._last_match = row + 1, self._remove_row(row)
        return self._last_match.prediction

    def _store_newest(self) -> None:
        self.append_row(_create_key(self._newest_x), self._newest)
        self._newest_x = None

    def append_row(self, key: Any, prediction: Any) -> None:
        self._rows[self._row_count] = PendingRow(key, prediction, self._repeat_count)
        self._last_rows[key] = self._row_count
        if not self._row_count:  # until its first update, a scaler maps every row to zeros
            self._fifo_row -= self._repeat_count
        self._row_count, self._repeat_count = self._row_count + 1, 0
        if len(self._rows) > MAX_PENDING:
            self._remove_row(next(iter(self._rows)))

    def _remove_row(self, row: int) -> PendingRow:
        removed = self._rows.pop(row)
        if self._last_rows.get(removed.key) == row:
            del self._last_rows[removed.key]
        return removed

    def _is_newest(self, x: Any) -> Any:
        try:
            return x == self._newest_x
        except ValueError:  # arrays among the features
            return False
