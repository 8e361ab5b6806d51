"""The base classes and field types of all settings."""

import re
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Union

import msgspec
from msgspec import Meta
from msgspec.structs import force_setattr

from stream_cpps.errors import SettingsError

Probability = Annotated[float, Meta(gt=0, lt=1)]
Positive = Annotated[float, Meta(gt=0, le=1e18)]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Length = Annotated[int, Meta(ge=0, le=10**9)]

_get_fields = cache(msgspec.structs.fields)


def _to_builtin(value: Any) -> Any:
    """Convert NumPy's and pandas' numbers and containers to Python's."""
    if isinstance(value, list | tuple):
        return [_to_builtin(item) for item in value]
    if hasattr(value, "items") and hasattr(value, "keys"):
        return {key: _to_builtin(item) for key, item in value.items()}
    return value.tolist() if type(value).__module__ == "numpy" else value


class ValidatedStruct(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, repr_omit_defaults=True
):
    """Validates its fields against their annotations on construction, as on decoding."""

    def __post_init__(self) -> None:
        for field in _get_fields(type(self)):
            value = getattr(self, field.name)
            try:
                valid = msgspec.convert(_to_builtin(value), field.type)
            except msgspec.ValidationError as error:
                owner = "" if type(self).__name__ == "Settings" else f"{type(self).__name__}: "
                cause = re.sub(r"`\$?", "", str(error))
                raise SettingsError(f"{owner}{field.name} is {value!r}. {cause}.") from None
            # `repr` omits a default only if it is the same object.
            force_setattr(self, field.name, field.default if valid == field.default else valid)
        self.validate()

    def validate(self) -> None:
        """Raise `SettingsError` for what annotations cannot exclude."""


class Component(ValidatedStruct, frozen=True, tag=True):
    """In TOML and JSON, a component is a table whose `type` is its class name."""

    def get_features(self) -> tuple[str, ...]:
        """Return the names of the tick features that it reads."""
        return ()


def get_components[T](kind: type[T]) -> list[type[T]]:
    """Return the concrete subclasses of a base class, such as `Calibrator`."""
    return [leaf for child in kind.__subclasses__() for leaf in get_components(child) or [child]]


if TYPE_CHECKING:
    type OneOf[T] = T
else:

    class OneOf:
        """`OneOf[Base]` is the union of the components of `Base`, which msgspec needs to decode."""

        def __class_getitem__(cls, kind):
            return Union[*get_components(kind)]
