"""The engine's input and output. Times are ns since the epoch."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from stream_cpps.common.timestamps import format_rfc3339


class Tick(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """One price. The optional fields mean what the keywords of `Engine.update` do."""

    time: int | datetime
    symbol: str
    price: float
    high: float | None = None
    low: float | None = None
    forecast: float | None = None
    seq: int | None = None
    features: dict[str, Any] | None = None


class Event(msgspec.Struct, frozen=True, gc=False, tag=str.lower):
    """`seq` counts all events from 0, and is the same on every rerun."""

    seq: int
    time: int


class Interval(Event, frozen=True):
    """Bounds on the symbol's simple return over its next `horizon` steps.

    `confidence` is the nominal coverage, and `alpha` the adapted miscoverage level.
    `matured_return` and `matured_covered` are the outcome of the interval issued `horizon` steps
    ago, or None if there was none.
    """

    symbol: str
    price: float
    forecast: float
    lower: float
    upper: float
    alpha: float
    matured_return: float | None
    matured_covered: bool | None
    confidence: float = 0.9
    horizon: int = 1


class Signal(Event, frozen=True):
    """A prediction set for the symbol's direction over its next `horizon` steps.

    `action` is buy, sell or abstain, and `position` runs from -1 to 1. `classes` is the set:
    "down", "up", both or neither. `probability` is the model's, of up.
    """

    symbol: str
    price: float
    action: str
    position: float
    classes: tuple[str, ...]
    probability: float
    p_down: float
    p_up: float


class Selection(Event, frozen=True):
    """What to hold from `time`, with bounds on its return until the next selection.

    What `weights` leaves is cash. The `matured_` fields are the outcome of the last selection.
    With `Book(delay=...)`, `pending_weights` is the latest target that awaits its fill.
    """

    weights: dict[str, float]
    forecast: float
    lower: float
    upper: float
    turnover: float
    matured_gross: float | None
    matured_net: float | None
    matured_covered: bool | None
    pending_weights: dict[str, float] | None = None


class Risk(Event, frozen=True):
    """The risk of the user's positions over the next `horizon` rounds, in the prices' currency.

    `value_at_risk` and `expected_shortfall` are positive for a loss, and `contributions` sum to
    the first. `stale` names the held symbols whose price is frozen, an unconfirmed outlier, or
    older than the last round. `alpha` is the adapted level. The `matured_` fields are the outcome
    of the VaR issued `horizon` rounds ago, for the positions held then, or None if there was none.
    """

    confidence: float
    horizon: int
    value_at_risk: float
    expected_shortfall: float
    contributions: dict[str, float]
    stale: tuple[str, ...]
    market_value: float
    alpha: float
    matured_pnl: float | None
    matured_exception: bool | None


class Alarm(Event, frozen=True):
    """docs/engine.md lists each `kind`. `ratio` is a jump's likely split."""

    symbol: str
    kind: str
    detail: str
    ratio: float | None = None


class Rejected(Event, frozen=True):
    """A tick that was not used."""

    symbol: str
    reason: str


_ENCODER = msgspec.json.Encoder(enc_hook=str)  # a symbol may be a subclass of str, as NumPy's is


def _format_time(event: Event) -> Event:
    return replace(event, time=format_rfc3339(event.time))


def to_json(event: Event) -> bytes:
    """Return an event as JSON, with its time as RFC 3339 text and an infinite bound as null."""
    return _ENCODER.encode(_format_time(event))


def to_json_lines(events: Iterable[Event]) -> bytes:
    """Return events as JSON Lines, each as `to_json` gives it."""
    return _ENCODER.encode_lines(map(_format_time, events))
