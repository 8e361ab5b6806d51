"""Bad prints and false timestamps change no money, and stop nothing."""

import copy

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import stream_cpps as cpps
from stream_cpps import Book, Engine, EqualWeight, Interval, Rejected, read_ticks
from tests.support.factories import DAY, MINUTE, START, feed_ticks, filter_events, run_batch
from tests.support.panels import (
    compound_returns,
    convert_panel,
    generate_panel,
    index_selections,
    list_alarms,
)

RULES = [
    EqualWeight(),
    cpps.MaxPortfolioLowerBound(),
    cpps.InverseWidth(),
    cpps.RiskBudget(),
    cpps.TopK(3),
]


@pytest.mark.parametrize("rule", RULES, ids=repr)
@pytest.mark.parametrize(("factor", "length"), [(0.01, 1), (100, 1), (0.01, 2), (100, 2), (0.5, 1)])
@pytest.mark.slow
def test_bad_print_changes_no_wealth_and_is_reported(rule, factor, length):
    prices = generate_panel(260, 4, volatility=np.array([0.008, 0.01, 0.011, 0.012]))
    corrupted = prices.copy()
    corrupted[200 : 200 + length, 0] *= factor
    clean, events = (
        run_batch(Engine(selector=rule, warmup=20), convert_panel(x)) for x in (prices, corrupted)
    )
    assert compound_returns(events) == pytest.approx(compound_returns(clean), rel=0.01)
    assert list_alarms(events, "bad_print") == [("bad_print", "S0", 200 + length)]
    days = index_selections(events)
    assert abs(days[200].matured_gross) > 0.02  # it is marked
    assert [days[day].turnover for day in range(200, 200 + length)] == [0] * length


def test_bad_print_does_not_ruin_a_short_position():
    prices = generate_panel(100, 2)
    corrupted = prices.copy()
    corrupted[80, 0] *= 100
    settings = {
        "selector": lambda _: {"S0": -0.5, "S1": 0.5},
        "book": Book(short=True),
        "warmup": 20,
    }
    clean, events = (run_batch(Engine(**settings), convert_panel(x)) for x in (prices, corrupted))
    assert compound_returns(events) == pytest.approx(compound_returns(clean), rel=0.002)


def test_confirmed_outlier_trades_after_two_more_steps():
    prices = generate_panel(100, 3)
    prices[80:, 0] *= 0.5
    events = run_batch(Engine(selector=EqualWeight(), warmup=20), convert_panel(prices))
    days = index_selections(events)
    assert [days[day].weights["S0"] for day in (80, 81, 82)] == pytest.approx(
        [0.2, 0.2, 1 / 3], abs=0.01
    )
    assert list_alarms(events, "jump", "bad_print") == [("jump", "S0", 80)]


def test_bad_print_in_real_prices_changes_neither_rule_nor_baseline(real_data):
    ticks = read_ticks(real_data / "series" / "etf_daily.csv.gz")
    corrupted = ticks.with_columns(
        ticks["price"].clone().scatter(30_000, ticks["price"][30_000] * 0.01)
    )
    growth = pl.col("net").drop_nulls().add(1).product()
    clean, result = (Engine().run(each) for each in (ticks, corrupted))
    for select in (lambda x: x.selections, lambda x: x.baselines.filter(rule="equal_weight")):
        assert select(result).select(growth).item() == pytest.approx(
            select(clean).select(growth).item(), rel=0.005
        )


@pytest.mark.parametrize("has_positions", [False, True])
@pytest.mark.parametrize("factor", [0.01, 100])
@pytest.mark.slow
def test_bad_print_leaves_expected_shortfall_unchanged(factor, has_positions):
    prices = generate_panel(600, 3)
    corrupted, shortfalls = prices.copy(), []
    corrupted[500:502, 0] *= factor
    for panel in (prices, corrupted):
        engine = Engine(warmup=20)
        if has_positions:
            engine.set_positions({"S0": 10, "S1": -10})
        run_batch(engine, convert_panel(panel))
        shortfalls.append(
            [engine.get_risk({"S0": 1}, horizon=h).expected_shortfall for h in (1, 10)]
        )
    assert shortfalls[1] == pytest.approx(shortfalls[0], rel=0.1)


@pytest.mark.parametrize("every", [None, "2m"])
@pytest.mark.parametrize("burst", [1, 2, 21, 200])
@pytest.mark.parametrize("lead", [300 * MINUTE, 6 * DAY, 400 * DAY])
def test_false_timestamps_are_undone_for_any_lead_and_burst(lead, burst, every):
    ticks = convert_panel(generate_panel(900, 3, volatility=0.001), MINUTE)
    false = [replace(ticks[1200], time=ticks[1200].time + lead + i * MINUTE) for i in range(burst)]
    engine = Engine(warmup=20, every=every)
    events = feed_ticks(engine, ticks[:1201] + false)
    later = feed_ticks(copy.copy(engine), ticks[1201:])  # saving must evict nothing
    assert [x.seq for x in events + later] == list(range(len(events + later)))
    assert [alarm[:2] for alarm in list_alarms(later, "stamp")] == [("stamp", "S0")]
    assert len(filter_events(Rejected, later)) <= 22
    assert set(range(420, 898, 2)) <= index_selections(later, MINUTE).keys()
    times = {x.time for x in filter_events(Interval, later) if x.symbol == "S0"}
    assert START + 412 * MINUTE in times  # its models were kept


def test_resent_old_ticks_stay_late_and_move_no_clock():
    prices = generate_panel(200, 30)
    prices[np.arange(200) % 7 > 4] = np.nan
    ticks, engine = convert_panel(prices), Engine(warmup=20)
    feed_ticks(engine, ticks)
    events = feed_ticks(engine, ticks[-600:-30])
    assert [type(event) for event in events] == [Rejected] * 570


@pytest.mark.parametrize("tails", [cpps.Symmetric(), cpps.UpperTail()], ids=repr)
def test_finite_lower_bound_is_at_least_minus_one(tails):
    ticks = convert_panel(generate_panel(900, 2, volatility=0.06))
    lowers = [
        x.lower for x in filter_events(Interval, run_batch(Engine(horizon=250, tails=tails), ticks))
    ]
    assert min(lowers) == (-1 if tails == cpps.Symmetric() else -np.inf)
