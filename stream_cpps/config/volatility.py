"""Scales: models of the size of the next forecast error."""

from typing import Annotated, Any

from msgspec import Meta

from stream_cpps.config.base import Component, Positive
from stream_cpps.errors import SettingsError


class Scale(Component, frozen=True):
    def to_fields(self) -> dict[str, Any]:
        """Return fields of `core.volatility.scales.ScaleParameters`."""
        raise NotImplementedError


class VolatilityMix(Scale, frozen=True):
    """A fitted mixture of moving averages of the absolute error, with intraday seasonality.

    Parameters
    ----------
    season : bool
        Learn factors for the time of day and week, and for session breaks.
    high_low : bool
        Use a step's true range, where it has one.
    features : sequence of str
        Columns of a table, or keys of `update(features=...)`, whose values are known when an
        interval is issued. One that is only ever 0 or 1 is a flag, such as "earnings come before
        the next step". Any other is a number, such as VIX. A missing value is neutral.
    """

    season: bool = True
    high_low: bool = True
    features: Annotated[tuple[str, ...], Meta(max_length=100)] = ()

    def validate(self) -> None:
        if len(set(self.features)) < len(self.features):
            raise SettingsError(f"VolatilityMix: features is {self.features}. Give each name once.")

    def get_features(self) -> tuple[str, ...]:
        return self.features

    def to_fields(self) -> dict[str, Any]:
        fields = {"method": "MIXTURE", "is_seasonal": self.season, "uses_range": self.high_low}
        return fields | {"feature_count": len(self.features)}


class Ewma(Scale, frozen=True):
    """One moving average of the absolute error. `half_life` is in steps."""

    half_life: Positive = 20.0

    def to_fields(self) -> dict[str, Any]:
        return {"method": "EWMA", "ewma_rate": 1 - 0.5 ** (1 / self.half_life)}


class Unscaled(Scale, frozen=True):
    """Conformity scores are plain errors."""

    def to_fields(self) -> dict[str, Any]:
        return {"method": "UNSCALED"}
