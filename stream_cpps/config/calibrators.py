"""Calibrators: rules that select an interval's radius from past conformity scores."""

import math
from typing import Annotated, Any

from msgspec import Meta

from stream_cpps.config.base import Component, Count, Length, Positive

Window = Annotated[int, Meta(ge=2, le=1_000_000)]


class Calibrator(Component, frozen=True):
    def to_fields(self, alpha: float, *, scaled: bool = False, horizon: int = 1) -> dict[str, Any]:
        """Return the initial fields of `CalibratorState`. `scaled` means that scores are near 1."""
        fields = {"is_finite": False} | self.get_own_fields(alpha, horizon)
        radius, clip_scores = (0.0, scaled) if fields["is_finite"] else (math.inf, False)
        return fields | {
            "alpha": alpha,
            "alpha_t": alpha,
            "radius": radius,
            "clip_scores": clip_scores,
        }

    def get_own_fields(self, alpha: float, horizon: int) -> dict[str, Any]:
        raise NotImplementedError


class OnlineCalibrator(Calibrator, frozen=True):
    """A calibrator that never stops updating."""


class ACI(OnlineCalibrator, frozen=True):
    """Adaptive conformal inference. `gamma` defaults to 0.1 * alpha / sqrt(horizon).

    With `finite=False` it runs as published: nothing is clipped, and a bound may be infinite.
    """

    gamma: Annotated[float, Meta(gt=0, le=1)] | None = None
    window: Window = 2000
    finite: bool = True

    def get_own_fields(self, alpha: float, horizon: int) -> dict[str, Any]:
        # Overlapping outcomes miss together, which would make alpha_t oscillate at the full rate.
        gamma = self.gamma or 0.1 * alpha / math.sqrt(horizon)
        return {"method": "ACI", "window": self.window, "is_finite": self.finite, "gamma": gamma}


class DtACI(OnlineCalibrator, frozen=True):
    """Eight ACIs with different gammas, weighted by their recent quantile loss."""

    window: Window = 2000
    finite: bool = True

    def get_own_fields(self, alpha: float, horizon: int) -> dict[str, Any]:
        fields = {"method": "DTACI", "window": self.window, "is_finite": self.finite}
        return fields | {"expert_alphas": alpha}


class PID(OnlineCalibrator, frozen=True):
    """Conformal PID control of the radius. `gain` defaults to the range of the window."""

    rate: Positive = 0.1
    gain: Positive | None = None
    saturation: Positive = 1.0
    window: Window = 100
    finite: bool = True

    def get_own_fields(self, alpha: float, horizon: int) -> dict[str, Any]:
        fields = {"method": "PID", "window": self.window, "is_finite": self.finite}
        return fields | {"gamma": self.rate, "gain": self.gain or 0, "saturation": self.saturation}


class Rolling(OnlineCalibrator, frozen=True):
    """The textbook quantile of the last `window` scores, at a fixed level."""

    window: Window = 1000

    def get_own_fields(self, alpha: float, horizon: int) -> dict[str, Any]:
        return {"method": "FIXED", "window": self.window}


class Split(Calibrator, frozen=True):
    """Fit on `train` steps, score the next `calibrate`, then fix the forecaster and the radius."""

    train: Length = 100
    calibrate: Count = 99

    def get_own_fields(self, alpha: float, horizon: int) -> dict[str, Any]:
        return {"method": "FIXED", "window": self.calibrate}
