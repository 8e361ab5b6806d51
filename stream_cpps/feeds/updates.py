"""Inputs other than ticks, which are journalled in order with them."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import astuple, replace

from stream_cpps.common.limits import MAX_SYMBOL_LENGTH
from stream_cpps.feeds.wire_format import MessageDecoder

Name = Annotated[str, Meta(min_length=1, max_length=MAX_SYMBOL_LENGTH)]


class Positions(msgspec.Struct, frozen=True, tag=str.lower, forbid_unknown_fields=True):
    """Replaces all positions. `is_retained` marks a message from before the subscription."""

    positions: dict[Name, float]
    cash: float | None = None
    id: Name | int | None = None
    is_retained: bool = False


class WireFill(msgspec.Struct, frozen=True):
    id: Name | int
    symbol: Name
    quantity: float
    price: float


class Fill(WireFill, frozen=True, tag=str.lower):
    """`WireFill` has no tag, so that a sender's own key `type` is ignored."""


class Gap(msgspec.Struct, frozen=True, tag=str.lower):
    """Input was lost. The service reports it as an alarm."""

    detail: str


type Update = Positions | Fill | Gap


def decode_updates(kind: str, payload: bytes, is_retained: bool) -> list[Update]:
    """Decode a message of `kind` "positions" or "fills". Invalid input gives a `Gap`."""
    if not payload or (is_retained and kind == "fills"):  # an empty one clears a retained message
        return []
    errors: list[str] = []
    decoder: MessageDecoder[Any, Update] = MessageDecoder(
        WireFill if kind == "fills" else Positions,
        lambda wire, _: (
            Fill(*astuple(wire)) if kind == "fills" else replace(wire, is_retained=is_retained)
        ),
        lambda _, cause: errors.append(cause),
    )
    updates = decoder.decode_message(payload)
    if errors:
        updates.append(Gap(f"Skipped {len(errors):,} invalid {kind}: {errors[0]:.200}."))
    return updates
