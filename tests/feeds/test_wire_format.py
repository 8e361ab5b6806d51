import json

import pytest

from stream_cpps import Tick
from stream_cpps.feeds.counters import FeedCounters
from stream_cpps.feeds.wire_format import MessageDecoder, WireTick, parse_time, to_tick

NOON = 1_704_110_400 * 10**9
VALID_TICK = {"time": "2024-01-01T12:00:00Z", "symbol": "A", "price": 2}


def decode_message(payload):
    errors = []
    data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    decoder = MessageDecoder(WireTick, to_tick, lambda _, cause: errors.append(cause))
    return decoder.decode_message(data, "TOPIC"), len(errors)


@pytest.mark.parametrize(
    ("timestamp", "extra"),
    [
        ("2024-01-01T12:00:00Z", 0),
        ("2024-01-01t12:00:00.5z", 500_000_000),
        ("2024-01-01 13:00:00.123456789+01:00", 123_456_789),
        ("2024-01-01T12:00:00", 0),
        (1_704_110_400, 0),
        (1_704_110_400.123, 123_000_000),
        (1_704_110_400_123, 123_000_000),
        (1_704_110_400_123_456, 123_456_000),
        (1_704_110_400_123_456_789, 123_456_789),
    ],
)
def test_parse_time_accepts_text_and_every_epoch_unit(timestamp, extra):
    assert parse_time(timestamp) == NOON + extra


def test_quote_gives_the_mid_price_and_topic_gives_the_symbol():
    quote = {"time": NOON, "bid": 1, "ask": 2, "seq": 0, "size": 7}
    assert decode_message(quote) == ([Tick(NOON, "TOPIC", 1.5, seq=0)], 0)


@pytest.mark.parametrize(
    "change",
    [
        {"time": "yesterday"},
        {"time": 10**30},
        {"time": 1e300},
        {"time": True},
        {"time": None},
        {"price": "2"},
        {"price": None},
        {"price": None, "bid": 0, "ask": 2},
        {"symbol": ""},
        {"symbol": "x" * 257},
        {"symbol": 5},
        {"seq": -1},
        {"seq": 2**63},
        {"seq": 1.5},
        {"price": float("nan")},
        {"price": float("inf")},
        {"symbol": "\ud800"},
    ],
    ids=lambda change: str(change)[:30],
)
def test_invalid_tick_keeps_the_rest_of_its_array(change):
    assert decode_message([VALID_TICK, VALID_TICK | change, VALID_TICK]) == (
        [Tick(NOON, "A", 2.0)] * 2,
        1,
    )


@pytest.mark.parametrize(
    "payload",
    [b"", b"\xff", b"7", b"null", b"{", b"[" * 10**6, b'{"x":' * 10**6, b" " * 2**24 + b"[]"],
    ids=lambda payload: repr(payload[:8]),
)
def test_invalid_payload_is_counted(payload):
    assert decode_message(payload) == ([], 1)


@pytest.mark.parametrize("element", [b"", b"oops", b'{"symbol": "\xff"}'])
def test_invalid_json_is_one_error_at_any_size(element):
    payload = b"[%s]" % ((element + b",") * (2**24 // (len(element) + 1) - 2))
    assert decode_message(payload) == ([], 1)


def test_invalid_elements_are_decoded_up_to_a_limit():
    assert decode_message([VALID_TICK, *[0] * 10**6]) == ([Tick(NOON, "A", 2.0)], 10_001)


def test_features_are_limited_to_the_requested_names():
    wire = WireTick(NOON, "A", 2.0, features={"volume": 3.0, "depth": 1.0})
    assert to_tick(wire, "").features is None
    assert to_tick(wire, "", ["volume", "spread"]).features == {"volume": 3.0}


def test_error_warnings_are_rate_limited(caplog):
    counters = FeedCounters()
    for _ in range(500):
        counters.report_error("invalid", "Skipped.")
    assert (counters.counts["invalid"], len(caplog.records)) == (500, 1)
