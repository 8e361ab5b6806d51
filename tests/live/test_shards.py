import random
import statistics
import time
from contextlib import ExitStack

import msgspec
import polars as pl
import pytest
from msgspec.structs import replace

from stream_cpps import Engine, LowerTail, Replay, Tick, TopK, TwoTails, synthetic_ticks, to_json
from stream_cpps.config.settings import Settings
from stream_cpps.feeds.counters import FeedCounters
from stream_cpps.feeds.wire_format import WireInterval, to_interval
from stream_cpps.live.engine_setup import EngineSetup
from stream_cpps.live.journal import JournalEntry
from stream_cpps.live.manifest import SourceConfig
from stream_cpps.live.pipelines import IntervalPipeline, TickPipeline
from tests.support.live import (
    compute_expected_events,
    create_live_process,
)
from tests.support.mqtt import Subscriber, publish_table
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow

TICKS = synthetic_ticks(500, 4)
SYMBOLS = ["SYN0", "SYN1", "SYN2", "SYN3"]


def filter_events(events, kind):
    return [{**event, "seq": None} for event in events if event["type"] == kind]


def get_intervals(events, symbol):
    actual = (
        event for event in events if event["type"] == "interval" and event["symbol"] == symbol
    )
    return [to_interval(msgspec.convert(event, WireInterval[str]), symbol) for event in actual]


def compute_shard_events(ticks, engine):
    """Return a shard's events as a broker carries them, with steps in place of intervals."""
    shard = TickPipeline(engine, SourceConfig([], is_shard=True), FeedCounters(), None)
    events = to_dicts(shard.apply_entry(JournalEntry(time.time_ns(), 0, list(Replay(ticks)))))
    return [
        e | {"type": "interval"} if "details" in e else e for e in events if e["type"] != "interval"
    ]


def create_selector(state=None, engine=None, **settings):
    return IntervalPipeline(
        engine or Engine(**settings), SourceConfig([], 10, SYMBOLS), FeedCounters(), state
    )


def to_dicts(events):
    return [msgspec.json.decode(to_json(event)) for event in events]


def select_in_random_order(settings, has_steps):
    """Return the selections of a selector that is restored after each batch, and of one engine."""
    frozen = (pl.col("symbol") == "SYN1") & pl.int_range(pl.len()).is_between(1000, 1600)
    ticks = TICKS.with_columns(price=pl.when(frozen).then(100.0).otherwise("price"))
    if "returns" in settings:
        ticks = ticks.with_columns(pl.col("price").pct_change().over("symbol").fill_null(0))
    events = list(compute_expected_events(ticks, Engine(**settings)).values())
    shard_events = compute_shard_events(ticks, Engine(**settings)) if has_steps else events
    queues, rng = [get_intervals(shard_events, symbol) for symbol in SYMBOLS], random.Random(0)
    pipeline, selections = create_selector(**settings), []
    while any(queues):
        queue, count = rng.choice(queues), rng.randint(1, 60)
        selections += (
            pipeline.apply_entry(JournalEntry(0, 0, pipeline.filter_duplicates(queue[:count] * 2)))
            or []
        )
        del queue[:count]
        pipeline = create_selector(
            pipeline.encode_state(), Engine.from_bytes(pipeline.engine.to_bytes())
        )
    actual, expected = (
        filter_events(to_dicts(selections), "selection"),
        filter_events(events, "selection"),
    )
    assert len(actual) == len(expected) > 100
    return zip(actual, expected, strict=True)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"every": "2m"},
        {"tails": LowerTail()},
        {"tails": TwoTails(), "selector": TopK(2)},
        {"returns": True},
        {"alpha": [0.05, 0.01], "horizon": 3},
    ],
    ids=str,
)
def test_selections_match_one_process_in_any_arrival_order(settings):
    for one, other in select_in_random_order(settings, has_steps=True):
        assert one.pop("weights") == pytest.approx(other.pop("weights"), rel=1e-9)
        assert one == {
            name: pytest.approx(value, rel=1e-9) if type(value) is float else value
            for name, value in other.items()
        }


def test_weights_from_plain_intervals_are_close_to_one_process():
    distances = [
        sum(abs(one["weights"].get(s, 0) - other["weights"].get(s, 0)) for s in SYMBOLS) / 2
        for one, other in select_in_random_order({}, has_steps=False)
    ]

    assert statistics.mean(distances) < 0.01


@pytest.mark.parametrize(
    "settings",
    [{}, {"every": "2m"}, {"every": "7m", "warmup": 10}, {"selector": TopK(2)}, {"horizon": 3}],
    ids=str,
)
def test_warm_start_uses_one_history_for_shards_and_selector(settings, tmp_path, caplog):
    def create_engine(symbols):
        return EngineSetup(Settings(**settings), (), [history], {}, symbols).create_engine()

    TICKS[:1600].write_parquet(history := tmp_path / "history.parquet")
    today, events = TICKS[1600:], []
    expected = list(compute_expected_events(today, create_engine(None)).values())
    for shard in (SYMBOLS[:2], SYMBOLS[2:]):
        events += compute_shard_events(
            today.filter(pl.col("symbol").is_in(shard)), create_engine(shard)
        )
    assert "stale" not in {event.get("kind") for event in events}
    intervals = [i for symbol in SYMBOLS for i in get_intervals(events, symbol)]
    selections = to_dicts(
        create_selector(engine=create_engine(SYMBOLS)).apply_entry(JournalEntry(0, 0, intervals))
    )
    expected = filter_events(expected, "selection")
    assert len(selections) == len(expected) > 10
    assert [s["time"] for s in selections] == [s["time"] for s in expected]
    for name in ("weights", "lower", "matured_net"):
        assert [s[name] for s in selections] == [pytest.approx(s[name], rel=1e-9) for s in expected]
    assert "no history for" not in caplog.text
    create_engine(["SYN0", "SYN-1"])
    assert "no history for SYN-1." in caplog.text


def test_silent_shard_is_excluded_after_the_timeout():
    events, pipeline = compute_expected_events(TICKS).values(), create_selector()
    assert (
        pipeline.apply_entry(
            JournalEntry(0, 0, [i for s in SYMBOLS[1:] for i in get_intervals(events, s)])
        )
        == []
    )
    assert pipeline.get_advance_time(0) is None
    selections = pipeline.apply_entry(JournalEntry(11, 0, advance=pipeline.get_advance_time(11)))
    assert len(selections) == 500 - pipeline.engine.settings.warmup_steps
    assert not any("SYN0" in selection.weights for selection in selections)


@pytest.mark.parametrize("used", [False, True])
def test_selector_follows_a_shard_that_rewinds_its_clock(used):
    rows, shard, events = list(Replay(TICKS)), Engine(), []
    rows.insert(1200, Tick(rows[1200].time + 10 * 86_400 * 10**9, "SYN0", rows[1200].price))
    for tick in rows:
        events += to_dicts(shard.update(tick.time, tick.symbol, tick.price))
    assert [event["kind"] for event in events if "kind" in event].count("stamp") == 1
    intervals = sorted((i for s in SYMBOLS for i in get_intervals(events, s)), key=lambda i: i.seq)
    split_index = intervals.index(max(intervals, key=lambda interval: interval.time)) + 1
    pipeline = create_selector()
    pipeline.apply_entry(JournalEntry(0, 0, intervals[:split_index]))
    if used:  # the wait for the other symbols ran out
        pipeline.apply_entry(JournalEntry(0, 0, advance=intervals[split_index - 1].time))
    selections = pipeline.apply_entry(
        JournalEntry(0, 0, pipeline.filter_duplicates(intervals[split_index : split_index + 40]))
    )
    pipeline = create_selector(pipeline.encode_state(), pipeline.engine)
    assert pipeline.filter_duplicates(intervals[split_index - 5 : split_index + 40]) == []
    selections += pipeline.apply_entry(JournalEntry(0, 0, intervals[split_index + 40 :]))
    times = sorted({interval.time for interval in intervals[split_index:]})
    assert [selection.time for selection in selections][-199:] == times[1:]
    assert pipeline.engine._pipeline.state["assets"]["is_live"][:4].all()


@pytest.mark.parametrize("released_count", [0, 2])
def test_selector_retracts_a_whole_burst_of_false_timestamps(released_count):
    events = compute_expected_events(TICKS).values()
    intervals = sorted((i for s in SYMBOLS for i in get_intervals(events, s)), key=lambda i: i.seq)
    burst = [
        replace(intervals[396], time=intervals[396].time + n * 86_400 * 10**9) for n in (1, 2, 3)
    ]
    pipeline = create_selector()
    pipeline.apply_entry(JournalEntry(0, 0, intervals[:400] + burst))
    if released_count:  # the other symbols confirm the first false timestamps
        ahead = [replace(i, time=burst[released_count - 1].time) for i in intervals[397:400]]
        pipeline.apply_entry(JournalEntry(0, 0, ahead))
    selections = pipeline.apply_entry(JournalEntry(0, 0, intervals[400:]))
    assert [s.time for s in selections][-100:] == [i.time for i in intervals[::4]][-100:]
    assert pipeline.get_advance_time(0) is pipeline.get_advance_time(10**12) is None


class MultiProcessSubscriber(Subscriber):
    """Each process counts its own `seq`."""

    def record_event(self, event):
        key = event["type"], event.get("symbol"), event["time"]
        self.conflict_count += self.events.setdefault(key, event) != event


def test_shard_kill_changes_no_interval_or_selection(mosquitto, broker, tmp_path):
    roles = [
        ("--share", "SYN0,SYN1"),
        ("--share", "SYN2,SYN3"),
        ("--select", ",".join(SYMBOLS), "--reorder", "5m"),
    ]
    expected = [e for e in compute_expected_events(TICKS).values() if e["type"] != "alarm"]
    with ExitStack() as stack:
        subscriber = stack.enter_context(
            MultiProcessSubscriber(broker.port, ("intervals", "selection"))
        )
        services = [
            stack.enter_context(
                create_live_process(tmp_path / "log", broker.url, "--state", tmp_path / str(n), *r)
            )
            for n, r in enumerate(roles)
        ]
        wait_until(lambda: subscriber.count_online() == 3)
        publish_table(broker.url, TICKS[:1000])
        wait_until(lambda: len(subscriber.events) > 300)
        services[0].kill()
        publish_table(broker.url, TICKS[1000:], 10)
        services[0].start()
        wait_until(lambda: len(subscriber.events) == len(expected))
    events = [
        subscriber.events[event["type"], event.get("symbol"), event["time"]] for event in expected
    ]
    assert filter_events(events, "interval") == filter_events(expected, "interval")
    weights = [
        [s["weights"] for s in filter_events(side, "selection")] for side in (events, expected)
    ]
    assert weights[0] == weights[1]
    assert subscriber.conflict_count == 0
