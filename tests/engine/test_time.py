"""Steps, rounds and bars."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest
from msgspec.structs import replace

from stream_cpps import (
    Alarm,
    Book,
    Engine,
    EqualWeight,
    Interval,
    MaxLowerBound,
    Rejected,
    Replay,
    Selection,
    Tick,
)
from tests.support.factories import (
    DAY,
    MINUTE,
    SECOND,
    START,
    build_price_path,
    compute_intervals,
    feed_ticks,
    filter_events,
    generate_daily_ticks,
    generate_irregular_ticks,
    generate_noise,
    update_engine,
)


def collect_selections_by_tick(engine, ticks):
    return [
        (tick, each)
        for tick in ticks
        for each in filter_events(Selection, update_engine(engine, tick))
    ]


def get_day_index(event):
    return (event.time - START) // DAY


@pytest.mark.parametrize(
    "time",
    [
        np.int64(START),
        date(2024, 1, 1),
        datetime(2024, 1, 1),
        datetime(2024, 1, 1, tzinfo=UTC),
        datetime(2024, 1, 1, 9, tzinfo=timezone(timedelta(hours=9))),
        np.datetime64("2024-01-01"),
        pd.Timestamp("2023-12-31 19:00", tz="America/New_York"),
    ],
    ids=repr,
)
def test_timestamp_accepts_every_supported_type(time):
    engine = Engine(warmup=1)
    engine.update(START - DAY, "A", 1.0)
    timestamp = engine.update(time, "A", 2.0)[0].time
    assert (timestamp, type(timestamp)) == (START, int)


@pytest.mark.parametrize("alpha", [0.5, 0.1, 0.001, 1e-6])
def test_warmup_is_followed_by_one_finite_interval_per_step(alpha):
    ticks = [
        replace(tick, time=START) for tick in build_price_path(generate_noise(400))
    ]  # equal timestamps are valid
    intervals = compute_intervals(ticks, alpha=alpha)
    assert [each.price for each in intervals] == [tick.price for tick in ticks[20:]]
    assert all(-np.inf < each.lower < each.upper < np.inf for each in intervals)


def test_round_closes_on_the_last_tick_of_each_day(real_data):
    ticks = list(Replay(real_data / "series" / "etf_daily.csv.gz"))
    last_ticks = list({tick.time: tick for tick in ticks}.values())[20:]
    selected = collect_selections_by_tick(Engine(), ticks)
    assert [(tick, each.time) for tick, each in selected] == [(t, t.time) for t in last_ticks]


@pytest.mark.parametrize("by_advance", [False, True])
def test_round_with_a_missing_row_closes_when_time_advances(by_advance):
    engine, ticks = Engine(selector=EqualWeight()), generate_daily_ticks(122)
    before = filter_events(Selection, feed_ticks(engine, ticks[:360]))[-1]
    assert not filter_events(Selection, feed_ticks(engine, ticks[360:362]))  # C is missing
    assert not engine.advance(ticks[360].time)
    events = (
        engine.advance(ticks[360].time + 1) if by_advance else update_engine(engine, ticks[363])
    )
    selection = events[0]
    assert selection.time == ticks[360].time
    assert selection.weights["C"] == pytest.approx(
        before.weights["C"] / (1 + selection.matured_gross)  # drifted, and not traded
    )
    assert not engine.advance(ticks[360].time + 2)


@pytest.mark.parametrize(
    ("first_days", "delays"),
    [
        ((0, 0, 7), (0, 0, 0)),
        ((0, 0, 0), (0, 1, 2)),
        ((0, 0, 7), (0, 1, 2)),
        ((0, 0, 7), (0, 0, 2)),
    ],
)
def test_rounds_never_mix_days(first_days, delays):
    first_days, delays = (dict(zip("ABC", each, strict=True)) for each in (first_days, delays))
    last_day, traded = {}, []

    def record_eligible_days(view):
        traded.append({last_day[symbol] for symbol in view.outlooks})
        return {}

    engine = Engine(warmup=10, selector=record_eligible_days)
    for tick in generate_daily_ticks(40):
        if get_day_index(tick) >= first_days[tick.symbol]:
            # A round that ends before this tick has not seen it.
            engine.advance(time := tick.time + delays[tick.symbol] * SECOND)
            last_day[tick.symbol] = get_day_index(tick)
            engine.update(time, tick.symbol, tick.price)
    assert traded[-20:] == [{day} for day in range(20, 40)]


@pytest.mark.parametrize("every", [None, "20s"])
def test_selection_times_strictly_increase(every):
    ticks = generate_irregular_ticks(3000)
    for i in range(9, len(ticks), 9):
        ticks.insert(i, ticks.pop(i - 8))
    times = [each.time for each in filter_events(Selection, feed_ticks(Engine(every=every), ticks))]
    assert len(times) > 100
    assert times == sorted(set(times))


def test_ranking_is_not_biased_by_tick_rate():
    busy = build_price_path(generate_noise(9000, 1, 0.004), "BUSY", MINUTE)  # 0.012 over nine steps
    slow = build_price_path(generate_noise(1000, 2, 0.006), "SLOW", 9 * MINUTE)
    engine = Engine(selector=MaxLowerBound(), book=Book(hurdle=0))
    selections = filter_events(
        Selection, feed_ticks(engine, sorted(busy + slow, key=lambda tick: tick.time))
    )
    assert np.mean(["SLOW" in each.weights for each in selections[200:]]) > 0.95


def test_stale_symbol_is_excluded_until_it_resumes():
    ticks = [
        t
        for t in generate_daily_ticks(400, "AB")
        if t.symbol == "A" or not 150 <= get_day_index(t) < 300
    ]
    eligible = {}
    engine = Engine(
        selector=lambda view: eligible.update({get_day_index(view): set(view.outlooks)}) or {}
    )
    (alarm,) = [
        each for each in filter_events(Alarm, feed_ticks(engine, ticks)) if each.kind == "stale"
    ]
    assert (alarm.symbol, get_day_index(alarm)) == ("B", 170)
    assert all(eligible[day] == {"A"} for day in range(170, 300))
    assert all(eligible[day] == {"A", "B"} for day in range(303, 400))  # the gap is an outlier


def test_session_break_raises_no_stale_alarm():
    engine = Engine()
    feed_ticks(engine, generate_daily_ticks(150))
    assert not engine.advance(START + 900 * DAY)
    later = [replace(tick, time=tick.time + 900 * DAY) for tick in generate_daily_ticks(152)[450:]]
    assert not filter_events(Alarm, feed_ticks(engine, later))


def test_bars_match_resampled_ticks_without_filling():
    ticks = [
        Tick(t.time, t.symbol, t.price)
        for t in generate_irregular_ticks(4000)
        if 0 < t.price < np.inf
    ]
    price = pl.col("price")
    bars = (
        pl.DataFrame(
            [(t.time, t.symbol, t.price) for t in ticks], ["time", "symbol", "price"], orient="row"
        )
        .group_by(pl.col("time") // MINUTE * MINUTE + MINUTE, "symbol", maintain_order=True)
        .agg(price.last(), high=price.max(), low=price.min())
    )
    engine = Engine(every="1m")
    events = [*feed_ticks(engine, ticks), *engine.advance(ticks[-1].time + MINUTE)]
    expected = compute_intervals([Tick(*row) for row in bars.rows()])
    assert len(expected) > 1000
    assert [replace(e, seq=0) for e in filter_events(Interval, events)] == [
        replace(e, seq=0) for e in expected
    ]


def test_bar_closes_on_a_later_tick_or_advance_and_stays_closed():
    engine = Engine(every=timedelta(minutes=1), warmup=1)
    engine.update(START, "A", 100.0)
    assert not engine.update(START + MINUTE, "A", 101.0)
    assert not engine.update(START + 2 * MINUTE - 1, "A", 102.0)
    assert not engine.advance(START + 2 * MINUTE - 1)
    interval, selection = engine.advance(START + 2 * MINUTE)
    assert (interval.time, interval.price) == (selection.time, 102.0) == (START + 2 * MINUTE, 102.0)

    (rejected,) = engine.update(START + 2 * MINUTE - 1, "B", 5.0)
    assert rejected.reason == "late"
    assert not engine.advance(START)
    assert not engine.advance(START + 9 * MINUTE)
    assert not engine.update(START + 9 * MINUTE, "A", 103.0)
    interval, _ = engine.update(START + 60 * MINUTE, "B", 5.0)
    assert (interval.time, interval.symbol, interval.price) == (START + 10 * MINUTE, "A", 103.0)


@pytest.mark.parametrize("every", [None, "5m"])
@pytest.mark.parametrize("index", [600, 601, 602])
def test_future_timestamp_outlier_rejects_no_later_tick(every, index):
    prices = 100 * np.exp(np.cumsum(generate_noise(1500)))
    ticks = [Tick(START + i // 3 * MINUTE, "ABC"[i % 3], p) for i, p in enumerate(prices)]
    corrupted = [
        *ticks[:index],
        replace(ticks[index], time=START + 9000 * DAY),
        *ticks[index + 1 :],
    ]
    clean, events = (
        feed_ticks(Engine(every=every, warmup=10), each) for each in (ticks, corrupted)
    )

    assert filter_events(Rejected, events) == []
    assert [(a.kind, a.symbol) for a in filter_events(Alarm, events)] == [
        ("stamp", ticks[index].symbol)
    ]
    times = [
        [each.time for each in filter_events(Selection, output)[-50:]] for output in (clean, events)
    ]
    assert times[0] == times[1]


def test_timestamp_jump_is_kept_once_confirmed():
    days = [*range(50), 5000, 5001, 50]
    events = feed_ticks(Engine(warmup=10), [Tick(START + d * DAY, "A", 100 + d % 7) for d in days])
    assert [(get_day_index(each), each.reason) for each in filter_events(Rejected, events)] == [
        (50, "late")
    ]
    assert "stamp" not in [alarm.kind for alarm in filter_events(Alarm, events)]
