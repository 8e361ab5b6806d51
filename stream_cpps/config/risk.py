"""The levels and horizons at which the risk of real positions is tracked."""

from typing import Annotated

from msgspec import Meta

from stream_cpps.config.base import ValidatedStruct
from stream_cpps.errors import SettingsError

_Confidence = Annotated[float, Meta(ge=0.5, le=0.9999)]
_Horizon = Annotated[int, Meta(ge=1, le=1000)]


class RiskLevels(ValidatedStruct, frozen=True):
    """The confidence levels, and the horizons in rounds, of `Risk` events and `get_risk`."""

    confidence: Annotated[tuple[_Confidence, ...], Meta(min_length=1, max_length=8)] = (0.99, 0.975)
    horizon: Annotated[tuple[_Horizon, ...], Meta(min_length=1, max_length=8)] = (1, 10)

    def validate(self) -> None:
        for name, values in (("confidence", self.confidence), ("horizon", self.horizon)):
            if len(set(values)) < len(values):
                raise SettingsError(f"RiskLevels: {name} is {values}. Give each value once.")
