"""Outliers: returns that the next two steps either confirm, or reverse as a bad print."""

import math
import statistics

THRESHOLD = 10  # in scales
INITIAL_ERROR_COUNT = 9


class Outlier:
    """An unconfirmed outlier, with a snapshot of the models from before it."""

    def __init__(self, simple_return, snapshot, differences):
        self.returns, self.snapshot, self.differences = [simple_return], snapshot, differences

    def compound_returns(self, returns):
        return sum(returns) if self.differences else math.prod(1 + r for r in returns) - 1

    def is_reversed_by(self, simple_return):
        before = self.compound_returns(self.returns)
        after = self.compound_returns([*self.returns, simple_return])
        return abs(after) < min(abs(before), abs(simple_return)) / 4

    def is_confirmed(self):
        return len(self.returns) > 2


def compute_trimmed_mean(abs_errors):
    """Return the mean without the errors far above the median, or None if there are none."""
    inliers = [e for e in abs_errors if e <= THRESHOLD * statistics.median(abs_errors)]
    return statistics.fmean(inliers) if len(inliers) < len(abs_errors) else None
