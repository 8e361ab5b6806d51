"""The thresholds of the alarms."""

from typing import Annotated

from msgspec import Meta

from stream_cpps.config.base import ValidatedStruct


class Alarms(ValidatedStruct, frozen=True):
    """When alarms are raised.

    Parameters
    ----------
    jump : float
        A score is this many times the window's largest.
    regime : float
        Without a change, each direction's alarm occurs at most once in this many steps.
    patience : float
        A symbol is silent, or its price repeats, for this many times the expected length.
    """

    jump: Annotated[float, Meta(ge=1, le=1e18)] = 2.0
    regime: Annotated[float, Meta(ge=10, le=1e18)] = 100_000.0
    patience: Annotated[float, Meta(ge=2, le=1e6)] = 20.0
