"""A grid of settings, validated in full before any trial runs."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import islice, product
from typing import Any, NamedTuple

from stream_cpps.config.settings import Settings
from stream_cpps.errors import SettingsError

MAX_POINTS = 10_000


class GridPoint(NamedTuple):
    varied: dict[str, str]  # as text
    settings: Settings


def _validate_axis(name: str, values: Any) -> list[Any]:
    if name in ("returns", "differences"):
        raise SettingsError(f"{name} describes the input, so it cannot vary in the grid.")
    if name in ("risk", "multipliers"):
        raise SettingsError(f"{name} affects only real positions, and a sweep has none. Omit it.")
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    if not (is_list and (items := list(islice(values, MAX_POINTS + 1)))):
        raise SettingsError(f"grid[{name!r}] must be a list of values, got {values!r:.80}.")
    return items


def expand_grid(
    grid: Mapping[str, Any], fixed: Mapping[str, Any], build: Callable[[dict[str, Any]], Settings]
) -> list[GridPoint]:
    """Return every combination of the grid's values. `build` converts one to `Settings`."""
    if not grid:
        raise SettingsError("The grid is empty. Give a setting and its values, such as alpha.")
    if unknown := {*grid, *fixed} - {*Settings.__struct_fields__}:
        known = ", ".join(Settings.__struct_fields__)
        raise SettingsError(f"There is no setting {min(unknown)!r}. The settings are {known}.")
    axes = {name: _validate_axis(name, values) for name, values in grid.items()}
    if math.prod(map(len, axes.values())) > MAX_POINTS:
        raise SettingsError(f"The grid has over {MAX_POINTS:,} combinations. Give fewer values.")
    points = []
    for values in product(*axes.values()):
        combination = dict(zip(axes, values, strict=True))
        try:
            settings = build({**fixed, **combination})
        except SettingsError as error:
            label = ", ".join(f"{name}={value!s:.80}" for name, value in combination.items())
            raise SettingsError(f"With {label}: {error}") from None
        if len(settings.alphas) * len(settings.horizons) > 1:
            raise SettingsError(
                f"alpha is {settings.alpha} and horizon is {settings.horizon}, but a sweep scores "
                "one level and horizon at a time. Vary them in the grid, as in alpha=0.05,0.01."
            )
        points.append(GridPoint({name: str(getattr(settings, name)) for name in axes}, settings))
    return points
