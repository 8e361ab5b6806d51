"""Forecasters. A forecast given with a tick overrides any of them."""

from typing import Annotated, Any, Protocol

from msgspec import Meta

from stream_cpps.config.base import Component, Positive


class RiverRegressor(Protocol):
    """As a forecaster, it stands for `River(model)`."""

    def learn_one(self, x: Any, y: Any) -> Any: ...


class Forecaster(Component, frozen=True):
    def to_fields(self) -> dict[str, Any]:
        """Return fields of `core.parameters.KernelParameters`."""
        return {}


class AR1(Forecaster, frozen=True):
    """The next return is `c + phi * r`, fitted online. `half_life` is in steps."""

    half_life: Positive = 2000.0

    def to_fields(self) -> dict[str, Any]:
        return {"is_autoregressive": True, "forecast_decay": 0.5 ** (1 / self.half_life)}


class NoForecast(Forecaster, frozen=True):
    """The next return is zero."""


class River(Forecaster, frozen=True):
    """A copy of a river regressor or pipeline for each symbol.

    Parameters
    ----------
    model : river regressor or pipeline
    lags : int
        The model receives this many past returns, as `lag_1`, `lag_2`, ...
    features : sequence of str
        The columns of a table that the model also receives. `update` passes all of a tick's.
    """

    model: Any = None
    lags: Annotated[int, Meta(ge=0, le=1000)] = 1
    features: tuple[str, ...] = ()

    def get_features(self) -> tuple[str, ...]:
        return self.features
