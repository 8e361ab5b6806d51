"""Alarms, and announced and unannounced splits."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import stream_cpps as cpps
from stream_cpps import Alarm, Engine, Interval, Selection, synthetic_ticks
from tests.support.factories import (
    DAY,
    START,
    build_price_path,
    build_tick_table,
    feed_ticks,
    filter_events,
    generate_daily_ticks,
    generate_irregular_ticks,
    generate_noise,
    run_batch,
)


def apply_split(ticks, symbol, time, ratio):
    def divide_prices(tick):
        fields = {name: getattr(tick, name) for name in ("price", "high", "low")}
        return replace(tick, **{name: value and value / ratio for name, value in fields.items()})

    return [divide_prices(t) if t.symbol == symbol and t.time >= time else t for t in ticks]


def clear_prices(events):
    return [replace(e, price=0) if isinstance(e, Interval) else e for e in events]


@pytest.mark.parametrize("options", [{}, {"horizon": 5}, {"every": "2m"}])
@pytest.mark.parametrize("ratio", [4, 0.125])  # powers of two, so division is exact
@pytest.mark.slow
def test_announced_split_changes_only_the_price(ratio, options):
    ticks = generate_irregular_ticks(3000)
    time = ticks[1200].time
    expected = clear_prices(feed_ticks(Engine(**options), ticks))
    ticks = apply_split(ticks, "HALTS", time, ratio)

    engine = Engine(**options)
    events = feed_ticks(engine, [tick for tick in ticks if tick.time < time])
    engine.adjust("HALTS", ratio)
    engine = Engine.from_bytes(engine.to_bytes())
    events += feed_ticks(engine, [tick for tick in ticks if tick.time >= time])
    assert clear_prices(events) == expected

    splits = build_tick_table([cpps.Tick(time, "HALTS", ratio)]).select(
        "time", "symbol", ratio="price"
    )
    assert run_batch(Engine(**options), ticks, adjustments=splits) == events


@pytest.mark.parametrize("horizon", [1, 20])
@pytest.mark.parametrize("ratio", [1.5, 2, 3, 7, 20, 0.5, 0.1])
def test_unannounced_split_raises_one_alarm_with_its_ratio(ratio, horizon):
    ticks = apply_split(build_price_path(generate_noise(600)), "A", START + 500 * DAY, ratio)
    jumps = [
        a
        for a in filter_events(Alarm, feed_ticks(Engine(horizon=horizon), ticks))
        if a.kind == "jump"
    ]
    assert [(each.time, each.ratio) for each in jumps] == [(START + 500 * DAY, ratio)]
    assert (f"{ratio}-for-1" if ratio > 1 else f"1-for-{round(1 / ratio)}") in jumps[0].detail


def test_split_ratios_of_aapl_are_detected(real_data):
    alarms = Engine().run(real_data / "series" / "aapl_daily_unadjusted.csv").alarms
    ratio_by_date = dict(alarms.select(pl.col("time").dt.date(), "ratio").drop_nulls().rows())
    expected = {date(2000, 6, 21): 2, date(2005, 2, 28): 2, date(2014, 6, 9): 7}
    assert expected.items() <= ratio_by_date.items()


def test_jump_alarm_and_miss_follow_the_eurchf_shock():
    result = Engine().run(cpps.sample_path())
    is_eurchf, day = pl.col("symbol") == "EURCHF", pl.col("time").dt.date()
    previous_day = result.intervals.filter(is_eurchf, day == date(2015, 1, 14)).row(0, named=True)
    assert (previous_day["realised"], previous_day["covered"]) == (
        pytest.approx(-0.144, abs=0.001),
        False,
    )
    jump = result.alarms.filter(is_eurchf, day == date(2015, 1, 15), kind="jump")
    assert jump["ratio"].to_list() == [None]


@pytest.mark.parametrize("seed", range(3))
def test_false_alarms_are_rare_at_constant_volatility(seed):
    assert len(Engine().run(synthetic_ticks(50_000, seed=seed)).alarms) <= 10


def test_false_jump_alarms_are_rare_for_new_symbols():
    assert len(Engine(selector=None).run(synthetic_ticks(100, 500)).alarms) <= 1


@pytest.mark.parametrize(
    ("factor", "steps", "direction"), [(4, 50, "risen"), (0.25, 150, "fallen")]
)
def test_regime_alarm_fires_once_on_a_fourfold_volatility_change(factor, steps, direction):
    volatility = np.repeat([[0.004], [0.004 * factor]], [1000, steps], axis=0)
    ticks = synthetic_ticks(1000 + steps, 20, volatility=volatility)
    alarms = (
        Engine().run(ticks).alarms.filter(pl.col("time") >= ticks["time"][20_000], kind="regime")
    )
    assert alarms["symbol"].n_unique() == len(alarms) >= 18
    assert alarms["detail"].str.contains(direction).all()


def test_frozen_symbol_alarms_once_and_is_excluded():
    ticks = generate_daily_ticks(700, "AB")
    ticks[600::2] = [replace(tick, price=ticks[598].price) for tick in ticks[600::2]]
    events = feed_ticks(Engine(), ticks)
    (alarm,) = [each for each in filter_events(Alarm, events) if each.symbol == "A"]
    assert (alarm.kind, alarm.time) == ("frozen", START + 320 * DAY)
    later_events = events[alarm.seq :]
    bounds = [
        (e.lower, e.upper, e.alpha)
        for e in filter_events(Interval, later_events)
        if e.symbol == "A"
    ]
    assert bounds[7:] == bounds[:-7] != []  # only weekly seasonality changes them
    weights = [each.weights for each in filter_events(Selection, later_events)]
    assert weights == [{"B": pytest.approx(1)}] * 380


def test_frozen_alarm_ignores_a_price_that_often_repeats():
    log_returns = generate_noise(20_000, volatility=1e-4) * (
        np.random.default_rng(1).random(20_000) < 0.1
    )
    alarms = filter_events(Alarm, run_batch(Engine(), build_price_path(log_returns)))
    assert not [each for each in alarms if each.kind == "frozen"]
