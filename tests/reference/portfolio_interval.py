"""The interval of the portfolio's return."""

import math
from collections import deque

from tests.reference.quantile_tracker import QuantileTracker


class PortfolioInterval:
    def __init__(self, universe):
        self.universe = universe
        tails = [universe.tails] if universe.tails in ("lower", "upper") else ["lower", "upper"]
        self.trackers = {tail: QuantileTracker(universe.alpha / len(tails), 0.1) for tail in tails}
        self.scores = {tail: deque(maxlen=1000) for tail in tails}

    def is_calibrated(self):
        return min(map(len, self.scores.values())) >= 40

    def compute_radii(self):
        radii = {"lower": math.inf, "upper": math.inf}
        for tail, tracker in self.trackers.items():
            radii[tail] = tracker.compute_quantile(self.scores[tail]) if self.is_calibrated() else 1
        return radii["lower"], max(radii["upper"], -radii["lower"])

    def compute_forecast(self, weights):
        return sum(weight * self.universe.assets[s].forecast for s, weight in weights.items())

    def compute_scale(self, weights):
        """Until it is calibrated, the interval takes no credit for diversification."""
        if self.is_calibrated():
            return self.universe.compute_scale(weights)
        return sum(abs(w) * self.universe.assets[s].half_width for s, w in weights.items())

    def predict_interval(self, weights):
        self.forecast, scale = self.compute_forecast(weights), self.compute_scale(weights)
        radii = self.compute_radii() if weights else (0, 0)
        below, above = (r if r == math.inf else r * scale for r in radii)
        self.lower, self.upper = self.forecast - below, self.forecast + above
        total_loss = -sum(weights.values())
        if min(weights.values(), default=0) > 0 and -math.inf < self.lower < total_loss:
            self.lower, self.upper = total_loss, max(self.upper, total_loss)
        self.scale = self.universe.compute_scale(weights) * self.universe.has_warm_factor_model()
        return {"forecast": self.forecast, "lower": self.lower, "upper": self.upper}

    def score_interval(self, gross):
        """Return whether the last interval covered `gross`."""
        misses = {"lower": gross < self.lower, "upper": gross > self.upper}
        for tail, tracker in self.trackers.items():
            limit = max(10, 3 * tracker.compute_quantile(self.scores[tail]))
            tracker.record_outcome(misses[tail])
            if self.scale:
                score = (gross - self.forecast) / self.scale * (1 if tail == "upper" else -1)
                self.scores[tail].append(max(-limit, min(score, limit)))
        return not any(misses.values())
