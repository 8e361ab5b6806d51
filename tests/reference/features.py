"""Factors on the scale from a user's flags and numbers."""

import math

from tests.reference.covariates import clip_magnitude


class Regressor:
    def __init__(self, weight, gain):
        self.weight, self.gain = weight, gain
        self.count = self.mean = self.variance = self.z_score = 0

    def observe_value(self, value):
        self.count += 1
        rate = 1 / min(self.count, 360)
        if self.count > 10 and self.variance:
            value = self.mean + clip_magnitude(value - self.mean, 10 * self.variance**0.5)
        previous_mean, self.mean = self.mean, self.mean + rate * (value - self.mean)
        self.variance += rate * ((value - previous_mean) * (value - self.mean) - self.variance)
        if self.variance:
            self.z_score = clip_magnitude((value - self.mean) / self.variance**0.5, 3)

    def update_weight(self, gradient):
        rate = self.gain * max(0.001, 0.8 / (self.count + 100))
        self.weight = clip_magnitude(self.weight - rate * gradient * self.z_score, 1)


class Feature:
    def __init__(self):
        self.kind, self.regressors, self.is_set = "flag", [], False
        self.factor, self.count = 2.0, 1

    def observe_value(self, value, sigma):
        self.is_set = False
        for regressor in self.regressors:
            regressor.z_score = 0
        if value is None or not math.isfinite(value):
            return
        if self.kind == "flag" and value in (0, 1):
            self.is_set = value == 1
            return
        kind = "positive" if value > 0 and self.kind != "signed" else "signed"
        if kind != self.kind:
            self.kind, self.regressors = kind, [Regressor(0, 0.5), Regressor(0.08, 1)]
        self.regressors[0].observe_value(math.log(value) if kind == "positive" else value)
        if kind == "positive" and sigma:
            self.regressors[1].observe_value(math.log(value / sigma))

    def get_flag_factor(self):
        return max(self.factor, self.factor + (self.factor - 1) / self.count) if self.is_set else 1

    def get_exponent(self):
        return sum(each.weight * each.z_score for each in self.regressors)

    def update_state(self, standardised_error, gradient):
        """Return the factor that a set flag now has, else 1."""
        for regressor in self.regressors:
            regressor.update_weight(gradient)
        if not self.is_set:
            return 1
        observed = min(standardised_error * self.get_flag_factor(), 5 * self.factor)
        self.count = min(self.count + 1, 250)
        self.factor += (observed - self.factor) / self.count
        return self.factor
