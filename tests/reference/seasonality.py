"""Factors on the scale for the time at which an interval is issued."""

import math
from collections import Counter, defaultdict
from datetime import UTC, datetime

from tests.reference.volatility import RunningMean


class SeasonalTable:
    """A factor for each bucket, such as an hour of the day."""

    def __init__(self, get_bucket, prior, long_gap_prior=None):
        self.get_bucket, self.priors = get_bucket, {False: prior, True: long_gap_prior or prior}
        self.factors, self.counts = defaultdict(lambda: 1.0), Counter()
        self.mean = RunningMean(1 / 500, 1.0)

    def update_state(self, timestamp, ratio, is_long_gap):
        bucket = self.get_bucket(timestamp)
        observed = min(ratio, 40 if is_long_gap else 10) * self.factors[bucket]
        self.mean.update(observed)
        self.counts[bucket] += 1
        weight = min(self.counts[bucket], 1000) + self.priors[is_long_gap]
        self.factors[bucket] += (observed / self.mean.value - self.factors[bucket]) / weight


class SeasonalModel:
    def __init__(self):
        self.day = SeasonalTable(lambda timestamp: timestamp.hour, 50, long_gap_prior=2)
        self.week = SeasonalTable(lambda timestamp: (timestamp.weekday(), timestamp.hour), 150)
        self.hour = SeasonalTable(lambda timestamp: timestamp.minute, 500)

    def predict_factor(self, time):
        self.timestamp = datetime.fromtimestamp(time // 10**9 + 1, UTC)
        tables = (self.day, self.week, self.hour)
        return math.prod(table.factors[table.get_bucket(self.timestamp)] for table in tables)

    def update_state(self, abs_error, sigma, slow_sigma, is_long_gap):
        """Update from the deseasonalised `abs_error`."""
        self.day.update_state(self.timestamp, abs_error / slow_sigma, is_long_gap)
        self.week.update_state(self.timestamp, abs_error / sigma, is_long_gap)
        self.hour.update_state(self.timestamp, abs_error / sigma, is_long_gap)
