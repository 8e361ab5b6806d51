"""Prediction intervals around a river regressor."""

import math
from collections.abc import Iterator
from typing import Any

from stream_cpps import config
from stream_cpps.common.optional_dependencies import require_extra
from stream_cpps.config import OnlineCalibrator
from stream_cpps.core.conformal.bank import CalibratorBank, update_threshold
from stream_cpps.errors import InputError, SettingsError
from stream_cpps.estimators import validation
from stream_cpps.estimators.pending_predictions import PendingPredictions

with require_extra("learn"):
    from river import base
    from river.conf import Interval

MAX_SCALED_ERROR = 10.0  # errors are clipped to this many scales before they update the scale


class ConformalRegressor(base.Wrapper[Any], base.Regressor):
    """Prediction intervals whose long-run coverage is `1 - alpha`, calibrated online.

    An interval is infinite until about `1 / alpha` targets have been seen.

    Parameters
    ----------
    model
        A river regressor or pipeline. Its targets may be in any units.
    alpha
        The target miscoverage.
    scale
        `Ewma()` (the default), so that widths follow the recent errors, or `Unscaled()`.
    calibrator
        `ACI()` (the default), `DtACI()`, `PID()` or `Rolling()`.

    Examples
    --------
    >>> from river.linear_model import LinearRegression
    >>> model = ConformalRegressor(LinearRegression())
    >>> for y in [-1.0, 1.0] * 50:
    ...     model.learn_one({}, y)
    >>> round(model.predict_one({}, with_interval=True).width)
    2
    """

    def __init__(
        self,
        model: Any,
        alpha: float = 0.1,
        scale: config.Ewma | config.Unscaled | None = None,
        calibrator: OnlineCalibrator | None = None,
    ) -> None:
        if not isinstance(scale, config.Ewma | config.Unscaled | None):
            raise SettingsError(f"scale must be Ewma() or Unscaled(), got {scale!r}.")
        self.model = validation.check_river_model(model)
        self.alpha = validation.check_fraction("alpha", alpha)
        self.scale = scale or config.Ewma()
        self.calibrator = validation.check_calibrator(calibrator)
        self._ewma_rate = 1 - 0.5 ** (1 / getattr(self.scale, "half_life", math.inf))
        self._sigma = 0.0 if self._ewma_rate else 1.0
        self._error_count = 0
        self._threshold = math.inf
        self._pending = PendingPredictions()
        self._bank = CalibratorBank(
            self.calibrator.to_fields(self.alpha, scaled=bool(self._ewma_rate))
        )
        self._bank.reserve(1)

    @property
    def _wrapped_model(self) -> Any:
        return self.model

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model, preprocessing

        yield {"model": preprocessing.StandardScaler() | linear_model.LinearRegression()}

    def predict_one(self, x: dict[Any, Any], with_interval: bool = False, **kwargs: Any) -> Any:
        """Return the model's prediction, or river's `Interval` around it."""
        centre, radius, _ = prediction = self._compute_prediction(x, kwargs)
        self._pending.add(x, prediction)
        return Interval(centre - radius, centre + radius) if with_interval else centre

    def learn_one(self, x: dict[Any, Any], y: Any, **kwargs: Any) -> None:
        """Update the calibrator with the interval that was predicted for `x`, then the model."""
        if y is None or not math.isfinite(y):
            raise InputError(f"y must be a finite number, got {y!r}. Drop rows with no target.")
        centre, radius, sigma = self._pending.pop(x) or self._compute_prediction(x, {})
        error = abs(y - centre)
        if error < math.inf:  # a diverged model's error must not enter the score window
            score = error / sigma if sigma else math.nan if error else 0.0
            missed = not centre - radius <= y <= centre + radius
            self._threshold = update_threshold.call(self._bank.address, 0, score, True, missed)
            if error and self._ewma_rate:  # zero errors would shrink the scale below any real error
                self._error_count += 1
                clipped_error = min(error, MAX_SCALED_ERROR * self._sigma or error)
                self._sigma += max(self._ewma_rate, 1 / self._error_count) * (
                    clipped_error - self._sigma
                )
        self.model.learn_one(x, y, **kwargs)

    def _compute_prediction(
        self, x: dict[Any, Any], kwargs: dict[str, Any]
    ) -> tuple[float, float, float]:
        threshold, sigma = self._threshold, self._sigma
        radius = threshold if threshold == math.inf else max(threshold, 0.0) * sigma
        return self.model.predict_one(x, **kwargs), radius, sigma
