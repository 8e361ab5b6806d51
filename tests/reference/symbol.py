"""Converts one symbol's steps to its intervals and alarms."""

import copy
import math
from collections import defaultdict, namedtuple
from functools import partial
from types import SimpleNamespace

from tests.reference import outliers
from tests.reference.alarms import FrozenPriceDetector, RegimeDetector, match_split_ratio
from tests.reference.calibrators import ACI, IntervalCalibrator
from tests.reference.covariates import CovariateModel
from tests.reference.features import Feature
from tests.reference.forecaster import AR1
from tests.reference.seasonality import SeasonalModel
from tests.reference.session_breaks import Sessions
from tests.reference.volatility import VolatilityMix

# All that the portfolio side reads. The interval is that of the first level and horizon.
# `reference_width` is the half-width of a symmetric 90% interval for one step.
Step = namedtuple(
    "Step", "price forecast lower upper half_width reference_width is_issued is_suspect is_outlier"
)
REVERTED_ATTRIBUTES = (
    "scale", "initial_errors", "forecaster", "covariates", "frozen_detector", "regime", "last_jump"
)  # fmt: skip


class Symbol:
    """`calibrator` maps an alpha to one of `calibrators`; the default is ACI."""

    def __init__(
        self, alphas, horizons, warmup, tails="symmetric", calibrator=None, differences=False
    ):
        self.alphas, self.horizons, self.warmup = alphas, horizons, warmup
        self.tails, self.differences = tails, differences
        self.calibrators = {
            h: IntervalCalibrator(tails, alphas, calibrator or partial(ACI, horizon=h))
            for h in horizons
        }
        self.forecaster, self.scale, self.seasonality = AR1(), VolatilityMix(), SeasonalModel()
        self.covariates, self.initial_errors, self.outlier = CovariateModel(), [], None
        self.frozen_detector, self.regime = FrozenPriceDetector(), RegimeDetector()
        self.last_jump, self.reference_radius = -math.inf, 2.1
        self.tail_radius, self.sessions, self.features = 4.1, Sessions(), defaultdict(Feature)
        self.history = []  # a prediction for each step, also those of the warm-up

    def compute_return(self, price, earlier):
        return price - earlier if self.differences else price / earlier - 1

    def process_step(self, time, price, high, low, forecast, features=None):
        """Return a `Step`, the fields of each issued interval, and those of each alarm."""
        self.alarms, self.outcomes = [], {}
        if self.history:
            self.observe_price(time, price, high, low)
        new = self.predict_intervals(time, price, forecast, features or {})
        self.history.append(new)
        intervals = [
            {
                "price": price,
                "forecast": new.forecasts[horizon],
                "lower": new.bounds[horizon][alpha][0],
                "upper": new.bounds[horizon][alpha][1],
                "alpha": self.calibrators[horizon].get_alpha_t(alpha),
                "matured_return": self.outcomes.get((alpha, horizon), (None, None))[0],
                "matured_covered": self.outcomes.get((alpha, horizon), (None, None))[1],
                "confidence": 1 - alpha,
                "horizon": horizon,
            }
            for alpha in self.alphas
            for horizon in self.horizons
            if new.issued
        ]
        return self.build_step(new), intervals, self.alarms

    def build_step(self, new):
        alpha, horizon = self.alphas[0], self.horizons[0]
        half_width = new.sigmas[horizon] * self.calibrators[horizon].get_finite_radius(alpha)
        is_reference_pair = (alpha, horizon, self.tails) == (0.1, 1, "symmetric")
        return Step(
            new.price,
            new.forecasts[horizon],
            *new.bounds[horizon][alpha],
            half_width,
            half_width if is_reference_pair else new.reference_width,
            new.issued,
            self.frozen_detector.is_suspect(),
            self.outlier is not None,
        )

    def raise_alarm(self, kind, ratio=None):
        self.alarms.append({"kind": kind, "ratio": ratio})

    def observe_price(self, time, price, high, low):
        last = self.history[-1].price
        simple_return = self.compute_return(price, last)
        is_bad_print = self.resolve_outlier(simple_return)
        was_frozen = self.frozen_detector.is_frozen()
        self.frozen_detector.update(simple_return)
        self.sessions.record_gap(time)
        for horizon in self.horizons:
            if len(self.history) >= horizon:
                self.score_intervals(horizon, price, simple_return)
        if is_bad_print:
            self.alarms.clear()  # the reversal is no jump
            if len(self.initial_errors) == outliers.INITIAL_ERROR_COUNT:
                self.raise_alarm("bad_print")
        elif not self.frozen_detector.is_frozen():
            true_range = (max(high, last) - min(low, last)) / (1 if self.differences else last)
            self.update_models(simple_return, true_range if high > low else None)
        elif not was_frozen:
            self.raise_alarm("frozen")

    def resolve_outlier(self, simple_return):
        """If `simple_return` reverses an outlier, revert the outlier's updates and return True."""
        outlier, self.outlier = self.outlier, None
        if not outlier:
            return False
        if not outlier.is_reversed_by(simple_return):
            outlier.returns.append(simple_return)
            self.outlier = None if outlier.is_confirmed() else outlier
            return False
        vars(self).update(outlier.snapshot)
        self.forecaster.last_return = 0.0
        for horizon, calibrator in self.calibrators.items():
            if calibrator.is_finite():
                calibrator.zero_newest_scores(len(outlier.returns))
                for prediction in self.history[-len(outlier.returns) :]:
                    prediction.sigmas[horizon] = 0.0
        return True

    def score_intervals(self, horizon, price, simple_return):
        old, calibrator = self.history[-horizon], self.calibrators[horizon]
        outcome, sigma = self.compute_return(price, old.price), old.sigmas[horizon]
        error = (outcome - old.forecasts[horizon]) / sigma if sigma and old.gives_score else None
        misses = {
            alpha: (outcome < lower, outcome > upper)
            for alpha, (lower, upper) in old.bounds[horizon].items()
        }
        if old.issued:
            self.outcomes |= {(a, horizon): (outcome, not any(misses[a])) for a in self.alphas}
            if error and horizon == self.horizons[0]:
                floor = 5 if len(self.history) <= 100 and calibrator.has_prior() else 0
                self.detect_jump(abs(error), max(calibrator.get_max_score(), floor), simple_return)
        if not self.frozen_detector.is_frozen():
            calibrator.update_state(error, old.issued, misses)
        elif any(map(any, misses.values())):
            calibrator.update_state(None, old.issued, misses)

    def detect_jump(self, score, max_score, simple_return):
        ratio = None if self.differences else match_split_ratio(simple_return)
        if score > (1 if ratio else 2) * max_score > 0:
            if len(self.history) - self.last_jump >= 9 + self.horizons[0]:
                self.raise_alarm("jump", ratio)
            self.last_jump = len(self.history)

    def update_models(self, simple_return, true_range):
        last = self.history[-1]
        sigma = self.scale.sigma * last.seasonal_factor
        error = simple_return - last.one_step_forecast
        is_tie, loss_gradient, coverage_gradient = not (simple_return and error), 0.0, 0.0
        runs = self.frozen_detector.runs
        has_many_ties = runs.squares - 10 > 1.5 * runs.total
        if sigma:
            standardised_error = abs(error) / sigma
            if standardised_error > outliers.THRESHOLD and not self.outlier:
                snapshot = copy.deepcopy({key: vars(self)[key] for key in REVERTED_ATTRIBUTES})
                self.outlier = outliers.Outlier(simple_return, snapshot, self.differences)
            self.reference_radius *= 1.018 if abs(error) > last.reference_width else 0.998
            self.reference_radius = max(0.01, min(self.reference_radius, 100))
            if not is_tie:
                loss_gradient = max(1 - standardised_error / last.covariate_factor, -8) / 2
            coverage_gradient = (0.1 - (abs(error) > last.reference_width)) / math.sqrt(0.1)
            if has_many_ties:
                excess = 0.01 - (standardised_error / last.covariate_factor > self.tail_radius)
                self.tail_radius = max(0.01, min(self.tail_radius * (1 - 0.08 * excess), 100))
                coverage_gradient = 5.5 * excess
            self.covariates.update_state(
                simple_return / sigma, standardised_error, loss_gradient + coverage_gradient
            )
        self.forecaster.update_state(simple_return, sigma)
        if is_tie:
            return
        seasonal_factor = last.seasonal_factor
        if sigma:
            seasonal_factor = self.update_factors(abs(error), loss_gradient + coverage_gradient)
        error /= seasonal_factor
        self.scale.update_state(
            error,
            true_range and true_range / seasonal_factor,
            loss_gradient + (4 if has_many_ties else 2) * coverage_gradient,
        )
        if self.regime.detect_change(abs(error)):
            self.raise_alarm("regime")
        if len(self.initial_errors) < outliers.INITIAL_ERROR_COUNT:
            self.record_initial_error(abs(error))

    def get_break_base(self):
        return 0.6 * self.scale.sigma + 0.4 * self.scale.get_mean_abs_error(100)

    def update_factors(self, abs_error, gradient):
        """Update the factors of features, breaks and seasons. Return the one that fits the step."""
        last, sessions, sigma = self.history[-1], self.sessions, self.scale.sigma
        standardised_error = abs_error / (sigma * last.seasonal_factor * last.covariate_factor)
        flag_factor = math.prod(
            feature.update_state(standardised_error, gradient) for feature in self.features.values()
        )
        factor = last.seasonal_factor / last.flag_factor * flag_factor
        if sessions.last:
            sessions.last.update_factor(abs_error / flag_factor / self.get_break_base())
            if sessions.predicted or sessions.has_complete_bars():
                return flag_factor * sessions.last.factor * self.get_break_base() / sigma
        elif sessions.predicted:
            return flag_factor
        elif sessions.before_last:
            sessions.before_last.update_open_factor(abs_error / factor / sigma)
            return factor
        slow_sigma = self.scale.get_mean_abs_error(1000)
        self.seasonality.update_state(abs_error / factor, sigma, slow_sigma, sessions.is_long_gap)
        return factor

    def predict_seasonal_factor(self, time):
        factor, sessions = self.seasonality.predict_factor(time), self.sessions
        sessions.predict_break(time)
        if (entry := sessions.predicted) and self.scale.sigma:
            return entry.factor * (1 + 2 / entry.count) * self.get_break_base() / self.scale.sigma
        return factor * sessions.last.open_factor if sessions.last else factor

    def record_initial_error(self, abs_error):
        """Restart the models if the first errors, which had no scale, include an outlier."""
        self.initial_errors.append(abs_error)
        if len(self.initial_errors) < outliers.INITIAL_ERROR_COUNT:
            return
        if mean := outliers.compute_trimmed_mean(self.initial_errors):
            self.scale.restart_from(mean)
            self.forecaster, self.regime.mean_abs_error = AR1(), mean
            for calibrator in self.calibrators.values():
                if calibrator.is_finite() and len(self.history) < self.warmup:
                    calibrator.zero_newest_scores(outliers.INITIAL_ERROR_COUNT)

    def predict_intervals(self, time, price, external_forecast, features):
        forecasts = {
            h: self.forecaster.predict(h)
            if external_forecast is None
            else external_forecast * (h / self.horizons[0])
            for h in {1, *self.horizons}
        }
        sessions = self.sessions
        covariate_factor = self.covariates.predict_factor(sessions.gap, sessions.mean_gap.value)
        for name, value in features.items():
            self.features[name].observe_value(value, self.scale.sigma * covariate_factor)
        exponent = sum(feature.get_exponent() for feature in self.features.values())
        covariate_factor *= math.exp(max(-2, min(exponent, 2)))
        flag_factor = math.prod(feature.get_flag_factor() for feature in self.features.values())
        seasonal_factor = self.predict_seasonal_factor(time) * flag_factor
        sigma, sigmas = self.scale.predict_volatility() * covariate_factor, {}
        for h in forecasts:
            reversion = h / (2 * h + 20)
            later = (1 - reversion) * sigma + reversion * self.scale.get_mean_abs_error(1000)
            sigmas[h] = math.hypot(sigma * seasonal_factor, *[later] * (h - 1))
        return SimpleNamespace(
            price=price,
            forecasts=forecasts,
            sigmas=sigmas,
            bounds={h: self.compute_bounds(h, forecasts[h], sigmas[h]) for h in self.horizons},
            one_step_forecast=forecasts[1],
            reference_width=sigmas[1] * self.reference_radius,
            seasonal_factor=seasonal_factor,
            covariate_factor=covariate_factor,
            flag_factor=flag_factor,
            gives_score=self.scale.get_count() >= 5
            or not self.calibrators[self.horizons[0]].has_prior(),
            issued=len(self.history) >= self.warmup,
        )

    def compute_bounds(self, horizon, forecast, sigma):
        """Return each level's bounds: the union of its own and those of all larger alphas."""
        bounds = {}
        for alpha in self.alphas:
            radii = [self.calibrators[horizon].get_radii(a) for a in self.alphas if a >= alpha]
            below, above = (
                r if r == math.inf else r * sigma for r in map(max, zip(*radii, strict=True))
            )
            lower, upper = forecast - below, forecast + above
            if -math.inf < lower < -1 and not self.differences:
                lower, upper = -1.0, max(upper, -1.0)
            bounds[alpha] = lower, upper
        return bounds
