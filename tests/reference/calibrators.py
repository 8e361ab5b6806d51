"""Calibrators: each has `alpha_t` and `radius`, and updates from `score` and `missed`.

`missed` is None where no interval was issued, and `score` where it is excluded from the window.
Each level has its own copy of the scores.
"""

import math
from collections import deque
from fractions import Fraction

from sortedcontainers import SortedList


class Rolling:
    def __init__(self, alpha, window=1000, finite=False):
        self.alpha = self.alpha_t = Fraction(str(alpha))
        self.window, self.finite = window, finite
        self.scores, self.score_queue = SortedList(), deque()
        self.radius = Rolling.get_quantile(self)  # that of the next interval

    def get_max_score(self):
        return self.scores[-1] if self.scores else 0.0

    def get_quantile(self):
        n = len(self.scores)
        k = math.ceil((n + 1) * (1 - self.alpha_t))
        if k < 1:
            return min(self.scores[0], 0.0) if n else 0.0
        if k <= n:
            return self.scores[k - 1]
        if not self.finite:
            return math.inf
        max_score = self.get_max_score()
        return max_score + abs(max_score) * float((Fraction(1, n + 1) - self.alpha_t) / self.alpha)

    def update_state(self, score, missed, max_radius):
        """`max_radius` is the largest radius among the levels that share the scores."""
        cap = max(10, 3 * max_radius) if self.finite else math.inf
        if missed is not None:
            self.update_alpha_t(score, missed)
        if score is not None:
            self.score_queue.append(max(-cap, min(score, cap)))
            self.scores.add(self.score_queue[-1])
            if len(self.score_queue) > self.window:
                self.scores.remove(self.score_queue.popleft())
        self.radius = self.get_quantile()

    def zero_newest_scores(self, count):
        scores = list(self.score_queue)
        self.score_queue = deque(scores[:-count] + [0.0] * len(scores[-count:]))
        self.scores = SortedList(self.score_queue)

    def update_alpha_t(self, score, missed):
        pass


class ACI(Rolling):
    def __init__(self, alpha, gamma=None, window=2000, finite=True, horizon=1):
        super().__init__(alpha, window, finite)
        self.gamma = Fraction(str(gamma)) if gamma else self.alpha / 10 / Fraction(horizon**0.5)
        self.horizon, self.prior_radius = horizon, 2.1

    def update_state(self, score, missed, max_radius):
        super().update_state(score, missed, max_radius)
        tail_count = float(len(self.scores) * self.alpha / self.horizon)
        if self.finite and tail_count < 200:
            if score is not None:
                excess = (self.score_queue[-1] > self.prior_radius) - 0.1 / self.sides
                radius = self.prior_radius * (1 + 0.005 / self.horizon * excess)
                self.prior_radius = max(0.01, min(radius, 100))
            weight = (
                min(self.prior_radius / 1.7, 1) ** 2 * (200 - tail_count) / (200 + 10 * tail_count)
            )
            self.radius = weight * self.get_prior() + (1 - weight) * self.radius

    def get_prior(self):
        floored = max(self.alpha_t, self.alpha / 4)
        level = float(floored * self.sides)
        multiple = (
            1.2 * (10 * level) ** -0.25 - 0.2 if level < 0.1 else (1 - level**0.5) / (1 - 0.1**0.5)
        )
        return self.prior_radius * multiple * float(1 + (floored - self.alpha_t) / self.alpha)

    def update_alpha_t(self, score, missed):
        self.alpha_t += self.gamma * (self.alpha - missed)
        if self.finite:
            self.alpha_t = min(self.alpha_t, 3 * self.alpha, (1 + self.alpha) / 2)


class DtACI(Rolling):
    GAMMAS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.128)

    def __init__(self, alpha, window=2000, finite=True):
        super().__init__(alpha, window, finite)
        self.expert_alphas, self.weights = [alpha] * 8, [1 / 8] * 8

    def update_alpha_t(self, score, missed):
        if score is None:
            return
        alpha, max_score = float(self.alpha), self.get_max_score()
        b = 1 - self.scores.bisect_left(score) / (len(self.scores) + 1)
        if self.finite and score > max_score and max_score:
            b -= alpha * (score - max_score) / abs(max_score)
        eta = 2.72 * 0.09 / (alpha * (1 - alpha))
        losses = [alpha * (b - a) - min(0, b - a) for a in self.expert_alphas]
        v = [w * math.exp(-eta * loss) for w, loss in zip(self.weights, losses, strict=True)]
        self.weights = [0.999 * each / sum(v) + 0.001 / 8 for each in v]
        self.expert_alphas = [
            a + gamma * (alpha - (a > b))
            for a, gamma in zip(self.expert_alphas, self.GAMMAS, strict=True)
        ]
        self.alpha_t = sum(w * a for w, a in zip(self.weights, self.expert_alphas, strict=True))


class PID(Rolling):
    """Starts from the conformal quantile of the warm-up."""

    def __init__(self, alpha, rate=0.1, gain=None, saturation=1.0, window=100, finite=True):
        super().__init__(alpha, window, finite)
        self.rate, self.gain, self.saturation = rate, gain, saturation
        self.tracked_quantile = self.controlled_quantile = None
        self.step_count = self.miss_count = 0

    def get_quantile(self):
        return (
            super().get_quantile() if self.controlled_quantile is None else self.controlled_quantile
        )

    def update_state(self, score, missed, max_radius):
        issued_quantile = self.radius
        super().update_state(score, missed, max_radius)
        if missed is None:
            return
        if self.tracked_quantile is None:
            self.tracked_quantile = min(issued_quantile, self.get_max_score())
        alpha, score_range = float(self.alpha), self.scores[-1] - self.scores[0]
        self.step_count, self.miss_count = self.step_count + 1, self.miss_count + missed
        self.tracked_quantile += self.rate * score_range * (missed - alpha)
        angle = (
            (self.miss_count - alpha * self.step_count)
            * math.log(self.step_count)
            / (self.saturation * self.step_count)
        )
        max_angle = 1.5 if self.finite else math.pi / 2
        self.controlled_quantile = self.tracked_quantile + (self.gain or score_range) * math.tan(
            max(-max_angle, min(angle, max_angle))
        )
        if angle >= max_angle and not self.finite:
            self.controlled_quantile = math.inf
        self.radius = self.controlled_quantile


class IntervalCalibrator:
    """The radii below and above a forecast, in units of the scale, for each of `alphas`."""

    def __init__(self, tails, alphas, calibrator):
        sides = ("lower", "upper") if tails == "two" else (tails,)
        self.levels = {a: {side: calibrator(a / len(sides)) for side in sides} for a in alphas}
        self.calibrators = [each for level in self.levels.values() for each in level.values()]
        for each in self.calibrators:
            each.sides = 1 if tails == "symmetric" else 2

    def has_prior(self):
        return isinstance(self.calibrators[0], ACI) and self.is_finite()

    def get_alpha_t(self, alpha):
        return float(sum(calibrator.alpha_t for calibrator in self.levels[alpha].values()))

    def get_max_score(self):
        return max(calibrator.get_max_score() for calibrator in self.calibrators)

    def is_finite(self):
        return self.calibrators[0].finite

    def zero_newest_scores(self, count):
        for calibrator in self.calibrators:
            calibrator.zero_newest_scores(count)

    def get_radii(self, alpha):
        radii = {side: calibrator.radius for side, calibrator in self.levels[alpha].items()}
        if "symmetric" in radii:
            return (max(radii["symmetric"], 0.0),) * 2
        below, above = radii.get("lower", math.inf), radii.get("upper", math.inf)
        return below, max(above, -below)

    def get_finite_radius(self, alpha):
        """Return the mean radius of the calibrated tails, with the top score for infinity."""
        calibrators = self.levels[alpha].values()
        radii = [c.radius if c.radius < math.inf else c.get_max_score() for c in calibrators]
        return max(sum(radii) / len(radii), 0.0)

    def update_state(self, error, issued, misses):
        """`misses` maps each alpha to whether the outcome was below, and above, its interval."""
        for side in next(iter(self.levels.values())):
            score = error and {"symmetric": abs(error), "lower": -error, "upper": error}[side]
            max_radius = max(level[side].radius for level in self.levels.values())
            for alpha, (below, above) in misses.items():
                missed = {"symmetric": below or above, "lower": below, "upper": above}[side]
                self.levels[alpha][side].update_state(score, missed if issued else None, max_radius)
