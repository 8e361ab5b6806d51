"""Real positions and their risk."""

import copy
import math

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from stream_cpps import Engine, InputError, Risk, RiskLevels, SettingsError
from tests.support.factories import (
    DAY,
    START,
    build_tick_table,
    feed_ticks,
    filter_events,
    run_batch,
)
from tests.support.panels import convert_panel, generate_panel, list_alarms

PRICES = generate_panel(2500, 4, correlation=0.8)
TICKS = convert_panel(PRICES)
POSITIONS = {"S0": 100, "S1": -60, "S2": 5.5}


def create_warm_engine(day_count=600, **settings):
    engine = Engine(**{"warmup": 20} | settings)
    engine.run(build_tick_table(TICKS[: 4 * day_count]))
    return engine


@pytest.mark.parametrize("weights", [(1, 1, 0, 0), (1, -1, 0, 0), (1, 0, 0, 0), (1, 1, -1, -1)])
@pytest.mark.parametrize("horizon", [1, 10])
def test_first_risk_is_close_to_the_true_normal_figures(weights, horizon):
    engine = create_warm_engine(2500)
    engine.set_positions(
        {f"S{i}": 1e6 * weight / PRICES[-1, i] for i, weight in enumerate(weights)}
    )
    risk = engine.get_risk(horizon=horizon)
    deviation = 1e4 * math.sqrt(horizon * (weights @ (0.8 + 0.2 * np.eye(4)) @ weights))
    assert risk.value_at_risk == pytest.approx(2.326 * deviation, rel=0.25)
    assert risk.expected_shortfall == pytest.approx(2.665 * deviation, rel=0.25)
    assert sum(risk.contributions.values()) == pytest.approx(risk.value_at_risk)
    assert risk.market_value == pytest.approx(1e6 * sum(weights), abs=1e-6)


def test_what_if_equals_real_positions_and_changes_no_state():
    engine = create_warm_engine()
    engine.set_positions({"S3": 1}, cash=5)
    expected = engine.to_bytes()
    risk = engine.get_risk(POSITIONS, confidence=0.975, horizon=10)
    assert engine.to_bytes() == expected
    engine.set_positions(POSITIONS)
    assert engine.get_risk(confidence=0.975, horizon=10) == risk
    assert (engine.positions, engine.cash) == (POSITIONS, None)


def test_risk_scales_with_leverage_and_multipliers():
    risk = create_warm_engine().get_risk(POSITIONS)
    levered = create_warm_engine().get_risk({name: 1e6 * x for name, x in POSITIONS.items()})
    assert levered.value_at_risk == pytest.approx(1e6 * risk.value_at_risk)
    futures = create_warm_engine(multipliers={"S0": 50})
    assert futures.get_risk(POSITIONS | {"S0": 2}) == risk
    futures.set_positions({}, cash=1000)
    futures.apply_fill("S0", 2, 3.0)
    assert (futures.positions, futures.cash) == ({"S0": 2}, 700)


def test_fills_that_cancel_leave_no_position():
    engine = create_warm_engine()
    for quantity in (0.1, 0.2, -0.3):
        engine.apply_fill("S0", quantity, 10)
    assert engine.positions == {}
    assert (engine.get_risk().value_at_risk, engine.get_risk().contributions) == (0, {})


def test_risk_events_match_get_risk_and_score_the_positions_held_at_the_time():
    engine, issued, exception_count = create_warm_engine(), {}, 0
    for day in range(600, 1100):
        quantities = np.random.default_rng(day // 5).integers(-100, 100, 4)
        engine.set_positions({f"S{i}": x for i, x in enumerate(quantities)})
        risks = filter_events(Risk, feed_ticks(engine, TICKS[4 * day : 4 * day + 4]))
        assert [(x.confidence, x.horizon) for x in risks] == [
            (0.99, 1),
            (0.99, 10),
            (0.975, 1),
            (0.975, 10),
        ]
        assert risks[0].value_at_risk >= risks[2].value_at_risk
        assert (
            replace(risks[0], seq=-1, matured_pnl=None, matured_exception=None) == engine.get_risk()
        )
        for risk in risks:
            issued[day, risk.confidence, risk.horizon] = quantities, risk.value_at_risk
            if earlier := issued.get((day - risk.horizon, risk.confidence, risk.horizon)):
                pnl = earlier[0] @ (PRICES[day] - PRICES[day - risk.horizon])
                assert (risk.matured_pnl, risk.matured_exception) == (
                    pytest.approx(pnl),
                    -pnl > earlier[1],
                )
            else:
                assert risk.matured_pnl is risk.matured_exception is None
        exception_count += bool(risks[0].matured_exception)
        assert exception_count <= 0.01 * (day - 600) + (0.01 - risks[0].alpha) / 0.0002 + 1e-6


def test_run_with_a_history_equals_setting_positions_before_each_day():
    history = {day: {"S0": day - 450.0, f"S{1 + day % 3}": 7.0} for day in range(400, 500, 7)}
    ticks = [tick for index, tick in enumerate(TICKS[:2000]) if index != 4 * 406 + 3]
    rows = [(START + day * DAY, *item) for day, each in history.items() for item in each.items()]
    table, events = pl.DataFrame(rows, ["time", "symbol", "quantity"], orient="row"), []
    result = Engine(warmup=20).run(
        build_tick_table(ticks), positions=table, on_events=events.extend
    )
    engine, expected = Engine(warmup=20), []
    for tick in ticks:
        expected += engine.advance(tick.time)
        if positions := history.get((tick.time - START) // DAY):
            engine.set_positions(positions)
        expected += feed_ticks(engine, [tick])
    assert events == expected
    daily = result.risk.filter(confidence=0.99, horizon=1)
    risks = [x for x in filter_events(Risk, events) if (x.confidence, x.horizon) == (0.99, 1)]
    assert daily["value_at_risk"].to_list() == [x.value_at_risk for x in risks]
    assert daily["pnl"].to_list() == [*(x.matured_pnl for x in risks[1:]), None]


@pytest.mark.parametrize("quantities", [{0: 100}, {0: 100, 500: 400}])
def test_positions_follow_splits_and_checkpoints(quantities):
    prices = PRICES[:520].copy()
    prices[500:, 1] /= 4
    split = pl.DataFrame({"time": [START + 500 * DAY], "symbol": ["S1"], "ratio": [4.0]})
    rows = [(START + day * DAY, "S1", quantity) for day, quantity in quantities.items()]
    history, engine = (
        pl.DataFrame(rows, ["time", "symbol", "quantity"], orient="row"),
        Engine(warmup=20),
    )
    result = engine.run(
        build_tick_table(convert_panel(prices)), adjustments=split, positions=history
    )
    expected = Engine(warmup=20).run(build_tick_table(TICKS[:2080]), positions={"S1": 100})
    assert result.risk.equals(expected.risk)
    assert copy.copy(engine).positions == {"S1": 400}
    engine = Engine(warmup=20)
    for chunk in build_tick_table(convert_panel(prices)).iter_slices(1010):
        risk = engine.run(chunk, adjustments=split, positions=history, more=True).risk
        assert risk["value_at_risk"].to_list() == (
            result.risk.filter(pl.col("time").is_in(risk["time"].implode()))[
                "value_at_risk"
            ].to_list()
        )
    assert engine.positions == {"S1": 400}


@pytest.mark.parametrize("last_day", [599, 500])
@pytest.mark.slow
def test_stale_price_is_flagged(last_day):
    prices = PRICES[:600].copy()
    prices[last_day:, 1] = np.nan
    run_batch(engine := Engine(warmup=20), convert_panel(prices))
    engine.advance(START + 600 * DAY)
    expected = engine.to_bytes()
    risk = engine.get_risk({"S1": 1})
    assert (risk.stale, engine.to_bytes()) == (("S1",), expected)
    last = engine.get_interval("S1")
    assert 1.2 < risk.value_at_risk / (last.price * last.upper) < 2  # 1.41 if returns are normal
    engine.set_positions(POSITIONS)
    assert engine.get_risk().stale == ("S1",)


def test_illiquid_symbol_gets_risk_from_its_second_moment():
    random = np.random.default_rng(4)
    prices = PRICES.copy()
    prices[:, 3] = 100 * np.exp(
        np.cumsum((random.random(2500) < 0.08) * random.normal(0, 0.106, 2500))
    )
    run_batch(engine := Engine(warmup=20), convert_panel(prices))
    assert engine.get_risk({"S3": 1 / prices[-1, 3]}).value_at_risk == pytest.approx(
        2.33 * 0.03, rel=0.5
    )


def test_unknown_or_cold_symbol_is_an_error_and_an_alarm_but_never_zero_risk():
    engine = create_warm_engine()
    engine.update(TICKS[2399].time, "COLD", 5.0)
    for symbol, message in (("NONE", "no price"), ("COLD", "not warmed up")):
        with pytest.raises(InputError, match=f"'{symbol}'.*{message}"):
            engine.get_risk({"S0": 1, symbol: 1})
        engine.set_positions({"S0": 1, symbol: 1})
        with pytest.raises(InputError, match=f"'{symbol}'.*{message}"):
            engine.get_risk()
    events = feed_ticks(engine, TICKS[2400:2440])
    assert (list_alarms(events, "unpriced"), filter_events(Risk, events)) == (
        [("unpriced", "COLD", 600)],
        [],
    )
    with pytest.raises(InputError, match="'NONE'"):
        engine.run(build_tick_table(TICKS[2440:2500]), positions={"NONE": 1})


@pytest.mark.parametrize(
    ("settings", "keywords", "error", "message"),
    [
        ({"day_count": 250, "warmup": 2}, {}, InputError, "needs 250 scored rounds"),
        ({}, {"confidence": 0.95}, SettingsError, "RiskLevels"),
        ({}, {"horizon": 5}, SettingsError, "RiskLevels"),
        ({"selector": None}, {}, SettingsError, "selector is None"),
        ({}, {"positions": None}, InputError, "No positions"),
        *[({}, {"positions": {"S0": x}}, InputError, "quantity") for x in (math.nan, "5", None)],
    ],
)
def test_get_risk_error_names_its_cause(settings, keywords, error, message):
    with pytest.raises(error, match=message):
        create_warm_engine(**settings).get_risk(**{"positions": {"S0": 1}} | keywords)


def test_risk_is_nearly_independent_of_the_interval_settings():
    levels = RiskLevels([0.95], [5])
    first, second = (
        create_warm_engine(1500, risk=levels, **settings).get_risk(
            POSITIONS, confidence=0.95, horizon=5
        )
        for settings in ({}, {"alpha": 0.01, "horizon": 10})
    )
    assert second.value_at_risk == pytest.approx(first.value_at_risk, rel=0.15)
