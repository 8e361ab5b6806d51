"""Adaptive conformal inference for the portfolio's interval and for value at risk."""

import math
from fractions import Fraction


class QuantileTracker:
    """`rate` is ACI's gamma as a fraction of `alpha`. The caller keeps the scores."""

    def __init__(self, alpha, rate):
        self.alpha = self.alpha_t = Fraction(str(round(alpha, 12)))
        self.gamma = Fraction(str(rate)) * self.alpha

    def record_outcome(self, is_miss):
        alpha_t = self.alpha_t + self.gamma * (self.alpha - bool(is_miss))
        self.alpha_t = min(alpha_t, 3 * self.alpha, (1 + self.alpha) / 2)

    def compute_quantile(self, scores):
        rank = math.ceil((len(scores) + 1) * (1 - self.alpha_t))
        if rank <= len(scores):
            return sorted(scores)[rank - 1]
        max_score, deficit = max(scores, default=0.0), Fraction(1, len(scores) + 1) - self.alpha_t
        return max_score + abs(max_score) * float(deficit / self.alpha)
