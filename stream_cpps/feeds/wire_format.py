"""The JSON encoding of ticks and intervals in messages."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, cast

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from stream_cpps.common.limits import MAX_SYMBOL_LENGTH
from stream_cpps.common.timestamps import SECOND, format_rfc3339, to_nanoseconds
from stream_cpps.events import Event, Interval, Tick

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_INVALID_ELEMENTS = 10_000  # then the rest of the array is skipped
_MAX_TIMESTAMP = 9 * 10**18  # in 2255, so that adding a bar's length cannot overflow
_FRACTION = re.compile(r"(.{19})[.,]([0-9]{1,9})[0-9]*(.*)")
_DECODE_ERRORS = (ValueError, ArithmeticError, RecursionError)  # msgspec's errors are ValueErrors


class WireTick(msgspec.Struct, gc=False, omit_defaults=True):
    time: int | float | str
    symbol: str | None = None
    price: float | None = None
    high: float | None = None
    low: float | None = None
    forecast: float | None = None
    seq: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    bid: float | None = None
    ask: float | None = None
    features: dict[str, float | bool] | None = None


class StepDetails(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """What the portfolio stage reads of a step, beside its interval. The names are `Step`'s."""

    adjusted_price: float
    half_width: float | None  # None is infinite
    reference_width: float | None
    is_outlier: bool
    is_suspect: bool
    alert: Annotated[int, Meta(ge=-128, le=127)]


class ShardStep(Interval, frozen=True, kw_only=True, tag="step"):
    """An internal copy of a shard's interval, with which the selector equals one engine."""

    details: StepDetails


def drop_steps(events: list[Event]) -> list[Event]:
    return [event for event in events if type(event) is not ShardStep]


class WireInterval[Time](msgspec.Struct, gc=False):
    """An infinite bound is None."""

    seq: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    time: Time
    symbol: str
    price: float
    forecast: float
    lower: float | None
    upper: float | None
    alpha: float
    confidence: float | None = None  # these two are absent from 0.1.0's intervals
    horizon: int | None = None
    details: StepDetails | None = None


@lru_cache(maxsize=256)
def _parse_whole_seconds(text: str) -> int:
    return to_nanoseconds(datetime.fromisoformat(text.upper()))


def _parse_rfc3339(text: str) -> int:
    if parts := _FRACTION.fullmatch(text):  # datetime would drop the nanoseconds
        return _parse_whole_seconds(parts[1] + parts[3]) + int(parts[2].ljust(9, "0"))
    return _parse_whole_seconds(text)


@lru_cache(maxsize=4, typed=True)  # the ticks of a bar share their timestamp
def parse_time(timestamp: int | float | str) -> int:
    """Return ns for RFC 3339 text, or an epoch whose magnitude gives its unit (s, ms, µs or ns)."""
    if isinstance(timestamp, str):
        time = _parse_rfc3339(timestamp[:64])
    else:
        unit = SECOND // 1000 ** bisect_right((1e11, 1e14, 1e17), abs(timestamp))
        time = int((timestamp if isinstance(timestamp, int) else Decimal(repr(timestamp))) * unit)
    if abs(time) > _MAX_TIMESTAMP:
        raise ValueError(f"time must be in the years 1685 to 2254, got {timestamp!r:.64}")
    return time


def compute_mid_price(bid: float | None, ask: float | None) -> float:
    if bid is None or ask is None:
        raise ValueError("price, or both bid and ask, is required")
    if not (bid > 0 and ask > 0):  # an empty side would halve the price
        raise ValueError(f"bid and ask must be positive, got {bid} and {ask}")
    return bid / 2 + ask / 2


def to_tick(wire: WireTick, topic_symbol: str, features: Sequence[str] = ()) -> Tick:
    symbol = topic_symbol if wire.symbol is None else wire.symbol
    if not 0 < len(symbol) <= MAX_SYMBOL_LENGTH:
        raise ValueError(f"symbol must have 1 to {MAX_SYMBOL_LENGTH} characters, got {len(symbol)}")
    price = compute_mid_price(wire.bid, wire.ask) if wire.price is None else wire.price
    supplied = wire.features if features else None
    return Tick(
        parse_time(wire.time), symbol, price, wire.high, wire.low, wire.forecast, wire.seq,
        supplied and {name: supplied[name] for name in features if name in supplied},
    )  # fmt: skip


def to_wire(tick: Tick) -> WireTick:
    time = format_rfc3339(to_nanoseconds(tick.time))
    return WireTick(
        time, tick.symbol, tick.price, tick.high, tick.low, tick.forecast, tick.seq,
        features=tick.features,
    )  # fmt: skip


def to_interval(wire: WireInterval[str], topic_symbol: str) -> WireInterval[int]:
    if wire.symbol != topic_symbol:
        raise ValueError(f"symbol {wire.symbol!r:.60} differs from the topic's")
    return cast(WireInterval[int], replace(wire, time=parse_time(wire.time)))


class MessageDecoder[Wire, Item]:
    """Decodes a message of one object or an array of them.

    `on_error` is called with the topic's symbol and the cause, for each invalid input.
    """

    def __init__(
        self,
        wire: type[Wire],
        convert: Callable[[Wire, str], Item],
        on_error: Callable[[str, str], None],
    ) -> None:
        self._decode_object = msgspec.json.Decoder(wire).decode
        self._decode_any = msgspec.json.Decoder(list[wire] | wire).decode  # type: ignore[valid-type]
        self._convert, self._on_error = convert, on_error

    def decode_message(self, payload: bytes | bytearray, topic_symbol: str = "") -> list[Item]:
        if len(payload) > MAX_MESSAGE_BYTES:
            self._on_error(topic_symbol, "the message exceeds 16 MB")
            return []
        payload, convert = payload.removeprefix(b"\xef\xbb\xbf"), self._convert
        try:
            decoded = self._decode_any(payload)
            if isinstance(decoded, list):
                return [convert(wire, topic_symbol) for wire in decoded]
            return [convert(decoded, topic_symbol)]
        except _DECODE_ERRORS:
            return self._decode_elements(payload, topic_symbol)

    def _decode_elements(self, payload: bytes | bytearray, topic_symbol: str) -> list[Item]:
        """Decode the valid elements of a message that has invalid ones."""
        try:
            decoded = json.loads(payload)  # unlike msgspec, it reads the NaN that Python writes
        except _DECODE_ERRORS as error:
            self._on_error(topic_symbol, f"the message is not valid JSON ({error})")
            return []
        items: list[Item] = []
        for index, element in enumerate(decoded if isinstance(decoded, list) else [decoded]):
            if index - len(items) == MAX_INVALID_ELEMENTS:
                self._on_error(topic_symbol, f"the array has {index - len(items):,} invalid items")
                break
            try:
                wire = self._decode_object(msgspec.json.encode(element))  # NaN becomes null
                items.append(self._convert(wire, topic_symbol))
            except _DECODE_ERRORS as error:
                self._on_error(topic_symbol, str(error))
        return items
