"""Selectors: the rules that choose what to hold."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from stream_cpps.config.base import Component, Count, OneOf, Positive, Probability
from stream_cpps.errors import SettingsError

Weights = dict[str, Annotated[float, Meta(ge=-100, le=100)]]


class RandomMixes(Component, frozen=True):
    """`count` candidates, each of `size` symbols at random weights.

    They are drawn from the symbols that have ticked when the first interval's round closes.
    """

    count: Annotated[int, Meta(ge=1, le=100_000)] = 100
    size: Annotated[int, Meta(ge=1, le=1000)] = 3
    seed: Annotated[int, Meta(ge=0)] = 0


class Selector(Component, frozen=True):
    method: ClassVar[str]  # a constant of `core.portfolio.allocation`
    holds_cash: ClassVar[bool] = False
    default_hurdle: ClassVar[float | None] = None  # None if no hurdle applies
    has_no_trade_region: ClassVar[bool] = False

    def to_fields(self) -> dict[str, Any]:
        """Return fields of `core.portfolio.allocation.RuleParameters`."""
        return {"method": self.method}


class BasicSelector(Selector, frozen=True):
    """A built-in rule that a risk budget can scale."""


class RankingSelector(BasicSelector, frozen=True):
    """A rule that holds the best few assets."""

    method = "BY_LOWER_BOUND"
    default_hurdle = 5.0


class MaxPortfolioLowerBound(BasicSelector, frozen=True):
    """Hold the long-only weights with the highest lower bound, net of transaction costs.

    No purchase takes a weight above `max_weight`, by default max(0.25, 2 / N) for N symbols.
    """

    default_hurdle = 1.0
    max_weight: Annotated[float, Meta(gt=0, le=1)] | None = None

    def to_fields(self) -> dict[str, Any]:
        return {"method": "PORTFOLIO_LOWER_BOUND", "max_weight": self.max_weight or 0.0}


class RiskParity(BasicSelector, frozen=True):
    """Hold every symbol, so that each contributes equally to the portfolio's risk."""

    method = "RISK_PARITY"
    has_no_trade_region = True


class MaxLowerBound(RankingSelector, frozen=True):
    """Hold the symbol with the highest lower bound."""


class MaxForecast(RankingSelector, frozen=True):
    """Hold the symbol with the highest forecast."""

    method = "BY_FORECAST"
    default_hurdle = 0.0


class TopK(RankingSelector, frozen=True):
    """Hold the `k` symbols with the highest lower bounds, equally."""

    k: Count = 5

    def to_fields(self) -> dict[str, Any]:
        return {"method": self.method, "top_k": self.k}


class HighReturnLowRisk(RankingSelector, frozen=True):
    """Of the `m` candidates with the highest lower bounds, hold that with the highest upper one.

    Candidates are the single symbols, or mappings from symbol to weight, or `RandomMixes`.
    """

    m: Count = 3
    candidates: (
        Annotated[tuple[Weights, ...], Meta(min_length=1, max_length=100_000)] | RandomMixes | None
    ) = None

    def validate(self) -> None:
        for number, weights in enumerate(
            self.candidates if isinstance(self.candidates, tuple) else (), 1
        ):
            if not 0 < (total := sum(map(abs, weights.values()))) <= 1 + 1e-9:
                raise SettingsError(
                    f"The absolute weights of candidate {number} sum to {total:g}. The sum must "
                    "be above 0 and at most 1; the rest is cash."
                )

    def to_fields(self) -> dict[str, Any]:
        return {"method": self.method, "shortlist_size": self.m if self.m > 1 else 0}


class EqualWeight(BasicSelector, frozen=True):
    """Hold every symbol equally."""

    method = "EQUAL"


class InverseWidth(BasicSelector, frozen=True):
    """Hold every symbol, in inverse proportion to its interval's width."""

    method = "INVERSE_WIDTH"
    has_no_trade_region = True


class Proportional(BasicSelector, frozen=True):
    """Hold `(lower - floor) / span` of each symbol whose lower bound is above `floor`.

    The rest is cash. Weights that sum to more than the portfolio are scaled down.
    """

    holds_cash = has_no_trade_region = True
    floor: Annotated[float, Meta(ge=-1, le=1)] = 0.0
    span: Positive = 0.01

    def to_fields(self) -> dict[str, Any]:
        return {"method": "PROPORTIONAL", "floor": self.floor, "span": self.span}


class RiskBudget(Selector, frozen=True):
    """Scale what `rule` holds, up to `leverage`, so that its lower bound is `-loss` per round."""

    holds_cash = has_no_trade_region = True
    loss: Probability = 0.005
    rule: OneOf[BasicSelector] = InverseWidth()
    leverage: Annotated[float, Meta(gt=0, le=100)] = 1.0

    def to_fields(self) -> dict[str, Any]:
        return self.rule.to_fields() | {"max_loss": self.loss, "leverage": self.leverage}


class Outlook(msgspec.Struct, frozen=True, gc=False):
    """A symbol's interval, scaled to one round."""

    forecast: float
    lower: float
    upper: float


class Round(msgspec.Struct, frozen=True):
    """The argument of a custom rule: the symbols that may be bought, and the drifted weights."""

    time: int
    outlooks: dict[str, Outlook]
    held: dict[str, float]


Rule = Callable[[Round], Mapping[str, float]]


class Custom(Selector, frozen=True):
    """A function from `Round` to weights. Passing the function as the selector is equivalent."""

    method = "CUSTOM"
    rule: Any = None
