"""An invalid tick emits `Rejected` and an invalid call raises. Neither changes later events."""

import json
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from stream_cpps import Engine, InputError, Rejected, SettingsError, Tick, to_json
from stream_cpps.events import to_json_lines
from tests.support.factories import (
    DAY,
    START,
    feed_ticks,
    filter_events,
    generate_daily_ticks,
    update_engine,
)

TICKS = generate_daily_ticks(160)
BEFORE, AFTER = TICKS[:361], TICKS[361:]
NOW = BEFORE[-1].time


def create_warm_engine(**settings):
    engine = Engine(**settings)
    feed_ticks(engine, BEFORE)
    return engine


def feed_remaining_ticks(engine):
    return [replace(event, seq=0) for event in feed_ticks(engine, AFTER)]


@pytest.mark.parametrize("every", [None, "1d"])
@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"price": math.nan}, "not a number"),
        ({"price": None}, "not a number"),
        ({"price": pd.NA}, "not a number"),
        ({"price": math.nan, "symbol": "NEW"}, "not a number"),
        ({"price": math.inf}, "infinite"),
        ({"price": -math.inf}, "infinite"),
        ({"price": 0}, "zero or negative"),
        ({"price": -37.63}, "zero or negative"),
        ({"price": 1e300}, "out of range"),
        ({"price": 5e-324}, "out of range"),
        ({"forecast": math.inf}, "forecast"),
        ({"time": NOW - 1}, "late"),
    ],
    ids=str,
)
def test_rejected_tick_changes_no_later_event(fields, reason, every):
    engine, tick = (
        create_warm_engine(every=every),
        replace(Tick(NOW + 9 * DAY, "A", 100.0), **fields),
    )
    (event,) = update_engine(engine, tick)
    assert (type(event), event.time, event.symbol) == (Rejected, tick.time, tick.symbol)
    assert reason in event.reason
    assert feed_remaining_ticks(engine) == feed_remaining_ticks(create_warm_engine(every=every))


def test_duplicate_seq_is_rejected_but_a_reset_is_accepted():
    timestamps_and_seqs = [(1, 0), (1, 0), (1, 1), (2, 5), (1, 1), (3, 0), (3, 1), (3, 1)]
    events = feed_ticks(
        Engine(), [Tick(time, "A", 1.0, seq=seq) for time, seq in timestamps_and_seqs]
    )
    assert [(each.time, each.reason) for each in events] == [
        (t, "duplicate seq") for t in (1, 1, 3)
    ]


def test_returns_of_minus_one_or_less_are_rejected():
    ticks = [Tick(0, "A", value) for value in (-0.99, 0.0, 5.0, -1.0, -3.0)]
    assert len(filter_events(Rejected, feed_ticks(Engine(returns=True), ticks))) == 2


@pytest.mark.parametrize(
    ("high", "low"), [(1, 200), (math.inf, 1), (math.nan, 1), (200, 0), (200, None)]
)
def test_invalid_high_low_range_is_ignored(high, low):
    invalid_ticks = [replace(tick, high=high, low=low) for tick in TICKS]
    assert feed_ticks(Engine(), invalid_ticks) == feed_ticks(Engine(), TICKS)


@pytest.mark.parametrize(
    ("method", "arguments", "expected_message"),
    [
        ("update", (1.7e9, "A", 100.0), "nanoseconds"),
        ("update", ("2024-06-01", "A", 100.0), "nanoseconds"),
        ("update", (pd.NaT, "A", 100.0), "NaT"),
        ("update", (2**63, "A", 100.0), "years"),
        ("update", (np.datetime64("3000-01-01"), "A", 100.0), "years"),
        ("update", (NOW, None, 100.0), "symbol"),
        ("update", (NOW, ["A"], 100.0), "symbol"),
        ("update", (NOW, "", 100.0), "symbol"),
        ("update", (NOW, "A" * 257, 100.0), "symbol"),
        ("update", (NOW, "A", "1.5"), "price must be a real number"),
        ("update", (NOW, "NEW", 100.0, "high"), "high must be a real number"),
        ("update", (NOW, "A", 100.0, None, None, None, 1.5), "seq must be"),
        ("advance", (None,), "nanoseconds"),
        ("adjust", ("Z", 2), "has not ticked"),
        *[("adjust", ("A", ratio), "ratio") for ratio in (0, -2, math.nan, math.inf, "4", None)],
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_call_names_its_cause_and_changes_no_state(method, arguments, expected_message):
    engine = create_warm_engine()
    with pytest.raises(InputError, match=expected_message):
        getattr(engine, method)(*arguments)
    assert feed_remaining_ticks(engine) == feed_remaining_ticks(create_warm_engine())


def test_adjust_is_rejected_in_returns_mode():
    with pytest.raises(SettingsError, match="returns=True"):
        create_warm_engine(returns=True).adjust("A", 2)


@pytest.mark.parametrize("price", [100, np.float32(100), np.int64(100), Decimal(100)], ids=repr)
@pytest.mark.parametrize("symbol", ["B", np.str_("B")], ids=repr)
def test_json_is_identical_for_numpy_and_python_types(symbol, price):
    expected = to_json_lines(create_warm_engine().update(NOW, "B", 100.0))
    assert to_json_lines(create_warm_engine().update(NOW, symbol, price)) == expected != b""


def test_json_keeps_nanosecond_precision():
    (event,) = Engine().update(START + 1, "A", 0.0)
    assert json.loads(to_json(event)) == {
        "type": "rejected",
        "seq": 0,
        "time": "2024-01-01T00:00:00.000000001Z",
        "symbol": "A",
        "reason": "price is zero or negative",
    }


def test_selector_interrupt_leaves_weights_unchanged():
    def select_weights(view):
        if view.time == NOW:
            raise KeyboardInterrupt
        return {"A": 1.0}

    engine = create_warm_engine(selector=select_weights)
    with pytest.raises(KeyboardInterrupt):
        feed_ticks(engine, AFTER)
    assert [event.weights for event in engine.advance(NOW) if hasattr(event, "weights")] == [
        {"A": 1}
    ]
