"""The compiled `update` behaves as a Python method with its signature would."""

import asyncio
import copy
import gc
import inspect
import math
import sys
import weakref
from datetime import UTC, datetime, tzinfo
from functools import partial
from unittest import mock

import numpy as np
import pytest
from river import linear_model

from stream_cpps import Engine, InputError, Interval, Replay, synthetic_ticks
from stream_cpps.core import entry_points
from tests.support.factories import START

TICKS = synthetic_ticks(60, 2, seed=3)
ROWS = list(zip(TICKS["time"].to_physical(), TICKS["symbol"], TICKS["price"], strict=True))
NEXT_TIME = ROWS[-1][0] + 60 * 10**9


def create_warm_engine(**settings):
    engine = Engine(**settings)
    for row in ROWS:
        engine.update(*row)
    return engine


@pytest.mark.parametrize(
    "call",
    [
        lambda update: update(NEXT_TIME, "SYN0", 101.0, high=103.0, low=99.0, seq=4),
        lambda update: update(NEXT_TIME, "SYN0", seq=4, low=99.0, price=101.0, high=103.0),
        lambda update: update(time=NEXT_TIME, symbol="SYN0", price=101.0, high=103.0, low=99.0),
        lambda update: update(NEXT_TIME, "SYN0", 101, **{"".join("high"): 103, "low": 99}),
        lambda update: update(np.int64(NEXT_TIME), "SYN0", np.float64(101.0), 103.0, 99.0),
        lambda update: update(datetime(2024, 1, 1, 1, tzinfo=UTC), "SYN0", 101.0, 103.0, 99.0),
    ],
)
def test_call_forms_give_equal_events_with_builtin_field_types(call):
    expected = create_warm_engine().update(NEXT_TIME, "SYN0", 101.0, 103.0, 99.0)
    events = call(create_warm_engine().update)
    assert events == expected
    assert (type(events[0].time), type(events[0].price)) == (int, float)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((), {}, "missing 3 required"),
        ((NEXT_TIME, "SYN0"), {}, "missing 1 required"),
        ((NEXT_TIME,), {"price": 1.0}, "missing 1 required"),
        ((), {"symbol": "SYN0", "price": 1.0}, "missing 1 required"),
        ((NEXT_TIME, "SYN0", 1.0), {"price": 1.0}, "multiple values"),
        ((NEXT_TIME, "SYN0", 1.0), {"volume": 1.0}, "unexpected keyword"),
        ((NEXT_TIME, "SYN0", 1.0, *[None] * 6), {}, "positional arguments"),
    ],
)
def test_invalid_call_raises_type_error_and_consumes_no_tick(arguments, keywords, message):
    engine = create_warm_engine()
    with pytest.raises(TypeError, match=message):
        engine.update(*arguments, **keywords)
    assert engine.tick_count == len(ROWS)


@pytest.mark.parametrize("time", [None, "2024-01-01", 1.7e18, 2**63, -(2**70)])
def test_invalid_time_raises_input_error_after_the_first_tick(time):
    with pytest.raises(InputError, match="time is"):
        create_warm_engine().update(time, "SYN0", 100.0)


def test_interrupt_during_an_argument_conversion_propagates():
    class InterruptingZone(tzinfo):
        def utcoffset(self, _):
            interrupt_once()
            return UTC.utcoffset(None)

    class InterruptingPrice:
        def __float__(self):
            interrupt_once()
            return 100.0

    def interrupt_once():
        if pending:
            raise pending.pop()

    engine = create_warm_engine()
    for time, price in [
        (datetime(2024, 1, 2, tzinfo=InterruptingZone()), 100.0),
        (NEXT_TIME, InterruptingPrice()),
    ]:
        pending = [KeyboardInterrupt()]
        with pytest.raises(KeyboardInterrupt):
            engine.update(time, "SYN0", price)
    assert engine.tick_count == len(ROWS)


def test_subclass_override_runs_once_per_tick():
    class CountingEngine(Engine):
        call_count = 0

        def update(self, *arguments, **keywords):
            self.call_count += 1
            return super().update(*arguments, **keywords)

    engine = CountingEngine()
    for row in ROWS:
        engine.update(*row)
    assert engine.call_count == engine.tick_count == len(ROWS)


def test_uninitialised_engine_raises():
    with pytest.raises(AttributeError):
        Engine.__new__(Engine).update(START, "SYN0", 100.0)


def test_bound_method_follows_a_settings_change():
    engine = create_warm_engine()
    update = engine.update
    engine.update_settings(cost=0.01)
    assert update(NEXT_TIME, "SYN0", 100.0) == [engine.get_interval("SYN0")]


def test_deep_copy_rebinds_a_cached_method():
    engine = create_warm_engine()
    engine_copy, update = copy.deepcopy((engine, engine.update))
    update(NEXT_TIME, "SYN0", 100.0)
    assert (engine.tick_count, engine_copy.tick_count) == (len(ROWS), len(ROWS) + 1)


def test_autospec_mock_receives_the_engine():
    engine = create_warm_engine()
    with mock.patch.object(Engine, "update", autospec=True, side_effect=Engine.update) as spy:
        assert len(engine.update(NEXT_TIME, "SYN0", 100.0)) == 1
    spy.assert_called_once_with(engine, NEXT_TIME, "SYN0", 100.0)


def test_tick_reaches_the_state_that_replaced_the_old_one_during_a_conversion():
    class ReconfiguringPrice:
        def __float__(self):
            if changes:  # as another thread could
                engine.update_settings(cost=changes.pop())
                gc.collect()
            return 100.0

    engine, changes = create_warm_engine(), [0.01]
    events = engine.update(NEXT_TIME, "SYN0", ReconfiguringPrice())
    assert events == [engine.get_interval("SYN0")]
    assert (engine.tick_count, engine.settings.cost) == (len(ROWS) + 1, 0.01)


def test_stream_raises_if_a_rule_raises_stop_iteration():
    async def consume_events():
        return [x async for x in Engine(selector=lambda _: next(iter(()))).stream(Replay(TICKS))]

    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(consume_events())


def test_signature_and_docstring_survive_compilation():
    update = Engine().update
    parameters = inspect.signature(update).parameters
    assert list(parameters)[:5] == ["time", "symbol", "price", "high", "low"]
    assert parameters["features"].default is None
    assert update.__doc__.startswith("Process one tick")


@pytest.mark.parametrize("settings", [{}, {"forecaster": linear_model.LinearRegression()}])
def test_update_leaks_no_object_and_creates_no_cycle(settings):
    engine, price = create_warm_engine(**settings), math.pi
    send_tick = partial(engine.update, symbol="SYN0", price=price)
    for step in range(2000):  # the tables stop growing
        send_tick(NEXT_TIME + step)
    reference_count, block_count = sys.getrefcount(price), sys.getallocatedblocks()
    for step in range(2000, 12_000):
        send_tick(NEXT_TIME + step)
    assert sys.getrefcount(price) == reference_count
    assert sys.getallocatedblocks() - block_count < 1000

    reference = weakref.ref(engine)
    gc.disable()
    try:
        del engine, send_tick
        assert reference() is None
    finally:
        gc.enable()


def test_bar_events_carry_the_bar_time_and_not_that_of_the_closing_tick():
    engine, events = Engine(every="1m", warmup=3), []
    for step in range(8):
        events += engine.update(START + step * 60 * 10**9 + 5, "A", 100.0 + step % 3)
    intervals = [(x.time - START, x.price) for x in events if isinstance(x, Interval)]
    assert intervals == [((step + 1) * 60 * 10**9, 100.0 + step % 3) for step in range(3, 7)]


def test_specialised_interval_stage_equals_the_general_one():
    ticks, results = synthetic_ticks(3000, 3, spacing="1h", seed=5), []
    for stage in (entry_points.run_common_interval_stage, entry_points.run_interval_stage):
        engine = Engine()
        assert engine._pipeline.interval_stage is entry_points.run_common_interval_stage
        engine._pipeline.interval_stage = stage
        results.append(engine.run(ticks).intervals)
    assert results[0].equals(results[1])
