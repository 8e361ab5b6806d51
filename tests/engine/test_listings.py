"""Symbols that list, halt, expire, return, and tick at an offset."""

import copy

import numpy as np
import pytest
from msgspec.structs import replace

from stream_cpps import Book, Engine, EqualWeight, InputError, Interval, Selection, Signals, Tick
from tests.support.factories import (
    DAY,
    MINUTE,
    SECOND,
    START,
    build_tick_table,
    feed_ticks,
    filter_events,
    run_batch,
)
from tests.support.panels import (
    convert_panel,
    generate_contracts,
    generate_panel,
    index_selections,
    list_alarms,
)


def hold_first_symbol(view):
    return {"S0": 1.0} if "S0" in view.outlooks and view.time < START + 300 * DAY else view.held


def get_intervals(events, symbol):
    return [replace(x, seq=0) for x in filter_events(Interval, events) if x.symbol == symbol]


@pytest.mark.parametrize("every", [None, "1d"])
@pytest.mark.parametrize(
    ("permanent_count", "lifetime", "count", "is_staggered"),
    [(3, 5, 1, False), (3, 21, 10, False), (3, 21, 10, True), (0, 21, 10, False), (0, 5, 1, False)],
)
def test_expired_contracts_do_not_stop_selections(
    permanent_count, lifetime, count, is_staggered, every
):
    contracts = generate_contracts(600, lifetime, count, is_staggered)
    ticks = convert_panel(np.hstack([generate_panel(600, permanent_count), contracts]))
    days = index_selections(run_batch(Engine(warmup=3, every=every), ticks))
    assert set(range(10, 598)) <= days.keys()


def test_stale_holding_moves_to_cash_and_its_gap_is_recorded_once():
    prices = generate_panel(700, 3)
    prices[300:500, 0], prices[500:, 0] = (
        np.nan,
        prices[299, 0] * 0.6 * prices[500:, 0] / prices[500, 0],
    )
    events = feed_ticks(
        Engine(selector=hold_first_symbol, cost=0, warmup=20), convert_panel(prices)
    )
    days = index_selections(events)
    (_, _, suspended), (_, _, resumed) = alarms = list_alarms(events, "suspended", "resumed")
    assert [alarm[:2] for alarm in alarms] == [("suspended", "S0"), ("resumed", "S0")]
    assert (suspended, resumed) == (pytest.approx(320, abs=2), 502)  # two steps confirm the gap
    assert days[suspended - 1].weights == {"S0": 1}
    assert (days[suspended].weights, days[suspended].turnover) == ({}, 0)
    gains = {day: x.matured_gross for day, x in days.items() if day > 300 and x.matured_gross}
    assert gains == {502: pytest.approx(prices[502, 0] / prices[299, 0] - 1)}
    assert days[502].matured_covered is None


def test_gap_is_recorded_for_the_suspended_quantity_even_after_eviction():
    prices = generate_panel(1200, 2)
    prices[100:1100, 0], prices[1100:, 0] = np.nan, prices[99, 0] / 2
    ticks, engine = convert_panel(prices), Engine(selector=EqualWeight(), cost=0, warmup=20)
    events = feed_ticks(engine, ticks[:1000])
    engine = copy.copy(engine)
    assert engine.get_interval("S0") is None
    days = index_selections(events + feed_ticks(engine, ticks[1000:]))
    equity = dict(
        zip(days, np.cumprod([1 + (x.matured_net or 0) for x in days.values()]), strict=True)
    )
    loss = equity[99] * days[99].weights["S0"] / 2
    gaps = [
        equity[day - 1] * (days[day].matured_gross - prices[day, 1] / prices[day - 1, 1] + 1)
        for day in range(1090, 1110)
    ]
    assert sum(gaps) == pytest.approx(-loss)


@pytest.mark.parametrize("offset", [SECOND, MINUTE, 60 * MINUTE, 360 * MINUTE])
@pytest.mark.parametrize("first_day", [0, 50])
def test_symbol_with_an_offset_is_held_at_its_own_days_price(offset, first_day):
    prices = generate_panel(300, 4)
    prices[:first_day, 3] = prices[150, 3] = prices[200, :3] = np.nan
    engine = Engine(selector=EqualWeight(), warmup=20)
    days = index_selections(feed_ticks(engine, convert_panel(prices, offsets=[0, 0, 0, offset])))
    for day in {*range(80, 300)} - {150, 200}:
        assert days[day].time == START + day * DAY + offset
        assert days[day].weights == pytest.approx({f"S{i}": 0.25 for i in range(4)})
        if day not in (151, 201):
            assert days[day].matured_gross == pytest.approx(
                np.mean(prices[day] / prices[day - 1] - 1)
            )


def test_state_does_not_grow_with_expired_contracts():
    sizes = []
    for row_count in (2000, 8000):
        prices = generate_panel(row_count, 5)
        ticks = [
            Tick(START + row * DAY, f"C{column}_{row // 25}", prices[row, column])
            for row in range(row_count)
            for column in range(5)
        ]
        (engine := Engine(warmup=10)).run(build_tick_table(ticks))
        sizes.append(len(engine.to_bytes()))
        assert engine._pipeline.state["rounds"]["asset_count"] <= 10
    assert (sizes[1] - sizes[0]) / (6000 // 25 * 5) < 300  # bytes per expired contract


@pytest.mark.parametrize("signals", [None, Signals()])
@pytest.mark.parametrize(("gap", "restarts"), [(240, False), (260, True)])
def test_restart_depends_only_on_the_symbols_own_gap(gap, restarts, signals):
    prices = generate_panel(gap + 200, 3)
    prices[100 : 100 + gap, 0] = np.nan
    ticks, engine, events = convert_panel(prices), Engine(warmup=20, signals=signals), []
    for start in range(0, len(ticks), 97):  # each copy evicts what it can
        engine = copy.copy(engine)
        events += feed_ticks(engine, ticks[start : start + 97])
    assert events == run_batch(Engine(warmup=20, signals=signals), ticks)
    own = [tick for tick in ticks if tick.symbol == "S0"]
    intervals = get_intervals(events, "S0")
    assert intervals == get_intervals(run_batch(Engine(warmup=20), own), "S0")
    assert (
        intervals[80:] == get_intervals(run_batch(Engine(warmup=20), own[100:]), "S0")
    ) == restarts


def test_restart_leaves_no_outcome_beside_an_earlier_interval():
    prices = generate_panel(600, 1)
    prices[100:500] = np.nan
    intervals = Engine(warmup=20, horizon=3).run(build_tick_table(convert_panel(prices))).intervals
    assert np.flatnonzero(intervals["realised"].is_null()).tolist() == [77, 78, 79, 157, 158, 159]


def test_position_prevents_eviction():
    prices = generate_panel(1200, 2)
    prices[400:, 0] = np.nan
    engine = Engine(warmup=20)
    engine.set_positions({"S0": 10})
    run_batch(engine, convert_panel(prices))
    risk = copy.copy(engine).get_risk()
    assert (risk.stale, risk.market_value) == (("S0",), pytest.approx(10 * prices[399, 0]))
    assert risk.value_at_risk > 0.01 * risk.market_value


@pytest.mark.parametrize("every", [None, "1d"])
def test_remove_symbol_frees_it_and_a_later_tick_starts_anew(every):
    prices = generate_panel(200, 3)
    prices[100:150, 0] = np.nan
    ticks, engine = convert_panel(prices), Engine(warmup=20, every=every, book=Book(delay=1))
    feed_ticks(engine, ticks[:300])
    size = len(engine.to_bytes())
    engine.remove_symbol("S0")
    assert (engine.symbols, engine.get_interval("S0")) == (["S1", "S2"], None)
    assert len(engine.to_bytes()) < size - 16_000
    events = feed_ticks(copy.copy(engine), ticks[300:])
    assert list_alarms(events, "stale", "resumed") == []
    assert all("S0" not in x.weights for x in filter_events(Selection, events)[:69])
    assert len(index_selections(events)) == 100
    later = [tick for tick in ticks[300:] if tick.symbol == "S0"]
    assert get_intervals(events, "S0") == get_intervals(
        feed_ticks(Engine(warmup=20, every=every), later), "S0"
    )


def test_remove_symbol_rejects_an_unknown_or_held_symbol():
    engine = Engine()
    engine.apply_fill("A", 5, 1.0)
    for symbol, message in (("A", "position of 5"), ("B", "has not ticked")):
        with pytest.raises(InputError, match=message):
            engine.remove_symbol(symbol)
