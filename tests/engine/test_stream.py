"""`stream` applies backpressure, yields to the event loop, and closes its source."""

import asyncio
import itertools
from contextlib import aclosing

import pytest

from stream_cpps import Engine, InputError, Replay, SettingsError, Tick, synthetic_ticks
from tests.support.factories import SECOND, build_tick_table


class FakeSource:
    """Yields `count` ticks without suspending, then `last_tick`, or blocks if that is None."""

    def __init__(self, count, last_tick=None):
        self.count, self.last_tick = count, last_tick
        self.yielded_count, self.closed, self.exhausted = 0, False, asyncio.Event()

    async def __aiter__(self):
        try:
            while self.yielded_count < self.count:
                self.yielded_count += 1
                yield Tick(self.yielded_count, "A", 100.0 + self.yielded_count % 7)
            self.exhausted.set()
            yield self.last_tick or await asyncio.Future()
        finally:
            self.closed = True


async def consume_stream(source):
    async for _ in Engine().stream(source):
        pass


async def test_stream_reads_no_tick_ahead_of_the_consumer():
    source = FakeSource(1000)
    async with aclosing(Engine().stream(source)) as events:
        assert source.yielded_count == 0
        for _ in range(20):
            event = await anext(events)
            await asyncio.sleep(0)
            assert source.yielded_count == event.time
    assert source.closed


async def test_stream_yields_to_other_tasks_when_the_source_never_suspends():
    source = FakeSource(1_000_000)
    task = asyncio.create_task(consume_stream(source))
    for _ in range(5):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert 0 < source.yielded_count < 100_000
    assert source.closed


async def test_cancellation_closes_a_blocked_source():
    source = FakeSource(3)
    task = asyncio.create_task(consume_stream(source))
    await source.exhausted.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert source.closed


async def test_error_closes_the_source():
    source = FakeSource(3, last_tick=Tick(4, "A", "text"))
    with pytest.raises(InputError):
        await consume_stream(source)
    assert source.closed


async def test_source_needs_no_aclose():
    class BareIterator:
        times = itertools.count()

        def __aiter__(self):
            return self

        async def __anext__(self):
            if (time := next(self.times)) == 3:
                raise StopAsyncIteration
            return Tick(time, "A", 0.0)

    assert [event.time async for event in Engine().stream(BareIterator())] == [0, 1, 2]


async def test_paced_replay_keeps_its_schedule_with_a_slow_consumer(monkeypatch):
    now = 0.0

    async def advance_clock(seconds):
        nonlocal now
        now += seconds

    monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: now)
    monkeypatch.setattr(asyncio, "sleep", advance_clock)
    ticks = build_tick_table([Tick(time * SECOND, "A", 1.0) for time in (600, 660, 660, 720, 1200)])
    arrival_times = []
    async for _ in Replay(ticks, speed=60):
        arrival_times.append(now)
        now += 0.25
    assert arrival_times == pytest.approx([0, 1, 1.25, 2, 10])


@pytest.mark.parametrize("speed", [0, -1, float("nan")])
def test_replay_speed_must_be_positive(speed):
    with pytest.raises(SettingsError, match="speed"):
        Replay(synthetic_ticks(3), speed)
