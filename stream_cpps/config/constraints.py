"""The limits under which any selector trades."""

import math
from typing import Annotated, Any

from msgspec import Meta

from stream_cpps.common.timestamps import parse_duration
from stream_cpps.config.base import Length, ValidatedStruct


class Book(ValidatedStruct, frozen=True):
    """The limits under which any selector trades.

    Parameters
    ----------
    cap, caps : float, dict of str to float
        The largest weight of any symbol, and of single symbols.
    cash : bool
        Whether the weight that the caps leave may be cash.
    reserve : float
        The fraction that is always cash.
    hurdle : float, optional
        Switch only for a gain of this many times the transaction cost of switching. By default
        each rule has its own hurdle or no-trade region; 0 turns both off.
    hold, rebalance : int or str
        The minimum time in a position, and between trades: rounds, or a duration.
    short : bool
        A symbol may be sold short, where that side ranks higher.
    delay : int
        Rounds between a decision and its fill.
    leverage : float
        The largest sum of absolute weights that a custom rule may request.
    """

    cap: Annotated[float, Meta(gt=0, le=100)] | None = None
    caps: dict[str, Annotated[float, Meta(ge=0, le=100)]] = {}
    cash: bool = True
    reserve: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    hurdle: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    hold: Length | str = 0
    rebalance: Length | str = 1
    short: bool = False
    delay: Annotated[int, Meta(ge=0, le=1000)] = 0
    leverage: Annotated[float, Meta(ge=1, le=100)] = 1.0

    def validate(self) -> None:
        self.to_fields()

    def to_fields(self) -> dict[str, Any]:
        """Return fields of `core.portfolio.accounting.BookLimits`."""
        fields = {
            "investable_fraction": 1 - self.reserve,
            "allows_short": self.short,
            "has_caps": self.cap is not None or bool(self.caps),
            "leverage": self.leverage,
            "delay": self.delay,
        }
        for name, value in (("hold", self.hold), ("rebalance", self.rebalance)):
            if isinstance(value, str):
                fields[f"{name}_time"] = parse_duration(value, name)
            else:
                fields[f"{name}_rounds"] = value
        return fields

    def get_cap(self, symbol: str) -> float:
        return self.caps.get(symbol, self.cap or math.inf)
