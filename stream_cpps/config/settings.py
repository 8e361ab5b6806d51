"""One definition of the settings, for Python, TOML, flags and checkpoints."""

from datetime import timedelta
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import force_setattr, replace

from stream_cpps import config
from stream_cpps.common.timestamps import parse_duration
from stream_cpps.config.base import OneOf
from stream_cpps.config.signals import Signals
from stream_cpps.errors import SettingsError

Alpha = Annotated[float, Meta(ge=1e-6, lt=1)]
Horizon = Annotated[int, Meta(ge=1, le=10_000)]
Cost = Annotated[float, Meta(ge=0, lt=0.5)]
UP_TO_EIGHT = Meta(min_length=1, max_length=8)

COMPONENT_KINDS: dict[str, type[config.Component]] = {
    kind.__name__.lower(): kind
    for kind in (config.Forecaster, config.Scale, config.Calibrator, config.Tails, config.Selector)
}


class Settings(config.ValidatedStruct, frozen=True, kw_only=True):
    """The keywords of `Engine`, as one validated object."""

    alpha: Alpha | Annotated[tuple[Alpha, ...], UP_TO_EIGHT] = 0.1
    horizon: Horizon | Annotated[tuple[Horizon, ...], UP_TO_EIGHT] = 1
    every: str | None = None
    cost: Cost = 0.0005
    costs: dict[str, Cost] = {}
    returns: bool = False
    differences: bool = False
    warmup: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    forecaster: OneOf[config.Forecaster] = config.AR1()
    scale: OneOf[config.Scale] | None = None
    calibrator: OneOf[config.Calibrator] = config.ACI()
    tails: OneOf[config.Tails] = config.Symmetric()
    selector: OneOf[config.Selector] | None = config.MaxPortfolioLowerBound()
    book: config.Book = config.Book()
    alarms: config.Alarms = config.Alarms()
    signals: Signals | None = None
    risk: config.RiskLevels = config.RiskLevels()
    multipliers: dict[str, config.Positive] = {}

    def __post_init__(self) -> None:
        given: Any = self
        if isinstance(given.every, timedelta):
            force_setattr(self, "every", f"{given.every // timedelta(microseconds=1)}us")
        if hasattr(given.forecaster, "learn_one"):
            force_setattr(self, "forecaster", config.River(given.forecaster))
        if callable(given.selector) and not isinstance(given.selector, type):
            force_setattr(self, "selector", config.Custom(given.selector))
        if self.scale is None:
            is_split = isinstance(self.calibrator, config.Split)
            force_setattr(self, "scale", config.Unscaled() if is_split else config.VolatilityMix())
        for name, kind in COMPONENT_KINDS.items():
            component = getattr(self, name)
            if not isinstance(component, kind) and (name, component) != ("selector", None):
                options = ", ".join(f"{each.__name__}()" for each in config.get_components(kind))
                raise SettingsError(f"{name} is {component!r}. Give one of {options}.")
        super().__post_init__()
        for name, values in (("alpha", self.alphas), ("horizon", self.horizons)):
            if len(set(values)) < len(values):
                raise SettingsError(f"{name} is {values}. Give each value once.")
            if len(values) == 1:
                force_setattr(self, name, values[0])

    def validate(self) -> None:
        _ = self.bar_length
        if self.warmup is not None and isinstance(self.calibrator, config.Split):
            raise SettingsError(
                f"warmup is {self.warmup}, but Split warms up for train + calibrate steps. "
                "Omit warmup."
            )
        if self.warmup is not None and self.warmup < max(self.horizons):
            raise SettingsError(
                f"warmup ({self.warmup}) is less than horizon ({self.horizon}), so the first "
                "interval would have no conformity score. Raise warmup."
            )
        if isinstance(self.selector, config.RiskBudget) and self.tails == config.UpperTail():
            raise SettingsError("RiskBudget needs a lower bound, and UpperTail gives none.")
        self._validate_differences()
        if self.book.leverage > 1 and not isinstance(self.selector, config.Custom):
            raise SettingsError(
                f"Book: leverage is {self.book.leverage:g}, which only a custom rule can use. "
                "For a built-in one, use RiskBudget(leverage=...)."
            )
        if not self.book.cash and self.selector and self.selector.holds_cash:
            name = type(self.selector).__name__
            raise SettingsError(f"{name} keeps the rest in cash. Omit Book(cash=False).")
        if self.book.hurdle and self.rule and self.rule.default_hurdle is None:
            raise SettingsError(
                f"hurdle is {self.book.hurdle:g}, but {type(self.rule).__name__} ranks nothing. "
                "To trade less, use Book(rebalance=...)."
            )
        for number, weights in enumerate(self.given_candidates, 1):
            for symbol, weight in weights.items():
                if weight < 0 and not self.book.short:
                    raise SettingsError(
                        f"Candidate {number} is short {symbol!r}. Allow it with Book(short=True)."
                    )
                if abs(weight) > (cap := self.book.get_cap(symbol)):
                    raise SettingsError(
                        f"Candidate {number} holds {weight:g} of {symbol!r}, above its cap of "
                        f"{cap:g}. Lower the weight or raise the cap."
                    )

    def _validate_differences(self) -> None:
        has_rule = self.selector not in (None, config.MaxPortfolioLowerBound())
        conflicts = {"returns": self.returns, "signals": self.signals, "selector": has_rule}
        for name in conflicts if self.differences else ():
            if conflicts[name]:
                raise SettingsError(
                    f"differences is True, so prices have no returns, and {name} does not apply. "
                    "Omit one of them."
                )

    @property
    def alphas(self) -> tuple[float, ...]:
        """Every level. The first, at the first horizon, drives selection and alarms."""
        return self.alpha if isinstance(self.alpha, tuple) else (self.alpha,)

    @property
    def horizons(self) -> tuple[int, ...]:
        return self.horizon if isinstance(self.horizon, tuple) else (self.horizon,)

    @property
    def confidences(self) -> tuple[float, ...]:
        """1 - alpha for each level, without binary rounding error."""
        return tuple(round(1 - alpha, 12) for alpha in self.alphas)

    @property
    def has_selections(self) -> bool:
        return self.selector is not None and not self.differences

    @property
    def bar_length(self) -> int:
        """`every` in ns, or 0."""
        return 0 if self.every is None else parse_duration(self.every, "every")

    @property
    def warmup_steps(self) -> int:
        """The warm-up of the first horizon."""
        return self.get_warmup(self.horizons[0])

    def get_warmup(self, horizon: int) -> int:
        if isinstance(self.calibrator, config.Split):
            return self.calibrator.train + self.calibrator.calibrate + horizon - 1
        return self.warmup or (19 if self.has_tail_prior else 99) + horizon

    @property
    def has_tail_prior(self) -> bool:
        """Whether a prior supports the quantile while there are few conformity scores."""
        is_finite_aci = isinstance(self.calibrator, config.ACI) and self.calibrator.finite
        return is_finite_aci and self.scale != config.Unscaled()

    @property
    def numeric_features(self) -> tuple[str, ...]:
        """The tick features that compiled code reads: the signals', then the scale's."""
        assert self.scale
        return (self.signals.features if self.signals else ()) + self.scale.get_features()

    @property
    def features(self) -> tuple[str, ...]:
        """The columns of a table that any component reads."""
        return tuple(dict.fromkeys(self.forecaster.get_features() + self.numeric_features))

    @property
    def rule(self) -> config.Selector | None:
        """The selector, or the one that a risk budget scales."""
        return self.selector.rule if isinstance(self.selector, config.RiskBudget) else self.selector

    @property
    def given_candidates(self) -> tuple[dict[str, float], ...]:
        match self.rule:
            case config.HighReturnLowRisk(candidates=tuple() as candidates):
                return candidates
        return ()

    @property
    def random_mixes(self) -> config.RandomMixes | None:
        match self.rule:
            case config.HighReturnLowRisk(candidates=config.RandomMixes() as mixes):
                return mixes
        return None

    def to_builtins(self) -> dict[str, Any]:
        """Return the settings as plain data, with None for a user's model or rule."""
        plain: dict[str, Any] = msgspec.to_builtins(self.without_code())
        return plain

    def without_code(self) -> Settings:
        changes: dict[str, Any] = {}
        if isinstance(self.forecaster, config.River):
            changes["forecaster"] = replace(self.forecaster, model=None)
        if isinstance(self.selector, config.Custom):
            changes["selector"] = config.Custom()
        if self.signals:
            changes["signals"] = replace(self.signals, model=None)
        return replace(self, **changes)
