"""The errors for arguments of `Engine.update` that have the wrong type."""

import math
import operator
from collections.abc import Mapping
from typing import Any

from stream_cpps import config
from stream_cpps.common.timestamps import infer_epoch_unit, to_nanoseconds
from stream_cpps.config.settings import Settings
from stream_cpps.errors import InputError
from stream_cpps.events import Tick

_UNIT_NAMES = {10**3: "microseconds", 10**6: "milliseconds", 10**9: "seconds"}


def convert_number(name: str, value: Any, symbol: str) -> float | None:
    if value is None or type(value).__name__ == "NAType":
        return None
    try:
        return math.fsum([value])  # unlike float(), it rejects text
    except TypeError, ValueError, OverflowError:
        raise InputError(
            f"{name} must be a real number, got {value!r:.60} (symbol={symbol!r:.60})."
        ) from None


def normalise_tick(tick: Tick, settings: Settings, checks_unit: bool) -> tuple[Any, ...]:
    """Return the fields of `tick` in types that compiled code accepts, or raise `InputError`."""
    symbol, seq, features = tick.symbol, tick.seq, tick.features
    time = to_nanoseconds(tick.time)
    if checks_unit and hasattr(tick.time, "__index__") and (unit := infer_epoch_unit(time)) > 1:
        raise InputError(
            f"time is {time}, which looks like {_UNIT_NAMES[unit]} since the epoch, but integer "
            f"times are nanoseconds. Multiply it by {unit:_}, or give a datetime."
        )
    names = ("price", "high", "low", "forecast")
    numbers = [convert_number(name, getattr(tick, name), symbol) for name in names]
    if seq is not None and not (hasattr(seq, "__index__") and abs(operator.index(seq)) < 2**63):
        raise InputError(f"seq must be a 64-bit integer, got {seq!r:.60} (symbol={symbol!r:.60}).")
    if features is not None:
        if not (settings.numeric_features or isinstance(settings.forecaster, config.River)):
            raise InputError(
                f"features is {features!r:.60}, but no river forecaster, Signals(features=...) or "
                "VolatilityMix(features=...) reads it. Omit features."
            )
        if not (isinstance(features, Mapping) or hasattr(features, "keys")):
            raise InputError(
                f"features must be a dict, got {features!r:.60} (symbol={symbol!r:.60})."
            )
        features = dict(features)
        for name in features.keys() & settings.numeric_features:
            features[name] = convert_number(f"features[{name!r}]", features[name], symbol)
    return time, symbol, *numbers, None if seq is None else operator.index(seq), features
