"""The options of the file reader."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from stream_cpps.errors import SettingsError
from stream_cpps.io.values.time_zones import is_zone

ROLES = ("time", "symbol", "price", "bid", "ask", "high", "low")
EPOCH_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DECIMAL_MARKS = {"": "", "point": ".", "comma": ",", ".": ".", ",": ","}


@dataclass
class ReaderOptions:
    """The validated keywords of `read_ticks`, and the internal ones of `to_tick_table`."""

    columns: dict[str, str] = field(default_factory=dict)
    date_order: str = ""
    time_format: str = ""
    zone: str = ""
    decimal: str = ""
    symbol: str = ""
    sheet: str = ""
    encoding: str = "utf-8"
    returns: bool = False
    percent: bool = False
    differences: bool = False
    features: Sequence[str] = field(default=(), repr=False)
    in_memory: bool = field(default=False, repr=False)  # all ticks are kept, so need no blocks
    as_given: bool = field(default=False, repr=False)  # interpret rows as `Engine.update` would
    integer_time_unit: int = field(default=0, repr=False)  # in ns, for `as_given`; 0 to infer it

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        if unknown := keywords.keys() - {option.name for option in fields(cls)}:
            known = ", ".join(option.name for option in fields(cls) if option.repr)
            raise SettingsError(f"There is no option {min(unknown)!r}. The options are {known}.")
        return cls(**{name: value for name, value in keywords.items() if value is not None})

    def __post_init__(self) -> None:
        self.zone, self.date_order = str(self.zone), self.date_order.lower()
        given: Any = self.columns
        if isinstance(given, str):
            given = dict(pair.partition("=")[::2] for pair in given.split(","))
        roles = {role.strip().lower(): str(name).strip() for role, name in given.items()}
        if roles.keys() - ROLES or not all(roles.values()):
            choices = f"names or numbers (from 1), as in time=Date,price=4, for {', '.join(ROLES)}"
            raise self._make_error("columns", choices)
        if self.date_order not in ("", "dmy", "mdy", "ymd", "ym"):
            raise self._make_error("date_order", "dmy, mdy, ymd or ym")
        if self.time_format not in ("", "serial", *EPOCH_UNITS) and "%" not in self.time_format:
            raise self._make_error("time_format", "s, ms, us, ns, serial, or a pattern like %d%m%Y")
        if self.zone and not is_zone(self.zone):
            raise self._make_error("zone", "a name like America/New_York, or an offset like +02:00")
        if self.decimal not in _DECIMAL_MARKS:
            raise self._make_error("decimal", "point or comma")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise self._make_error("encoding", "a name such as utf-8, cp1252 or gbk") from None
        self.columns, self.decimal = roles, _DECIMAL_MARKS[self.decimal]

    def _make_error(self, name: str, choices: str) -> SettingsError:
        return SettingsError(f"{name} is {getattr(self, name)!r}. Give {choices}.")


def format_option(name: str, value: str) -> str:
    """Format an option as both a flag and a keyword, for an error message."""
    argument = f'"{value}"' if " " in value else value
    return f"--{name.replace('_', '-')} {argument} (in Python, {name}={value!r})"
