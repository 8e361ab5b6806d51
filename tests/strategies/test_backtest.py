import math
from datetime import date

import numpy as np
import polars as pl
import pytest

from stream_cpps import Engine, InputError, Settings, Signals, synthetic_ticks
from stream_cpps.strategies.backtest import Tester
from stream_cpps.strategies.features import find_forward_start, iterate_steps, to_steps
from stream_cpps.strategies.metrics import score_signals
from stream_cpps.strategies.online_signals import SignalChunks
from stream_cpps.strategies.proportions import ProportionEstimator
from stream_cpps.strategies.trade_statistics import compute_trade_statistics


def generate_signals(steps, settings):
    return pl.concat(SignalChunks([steps], settings))


def build_bars(*rows):
    """Each row is position, price, high, low."""
    frame = pl.DataFrame(rows, ["position", "price", "high", "low"], orient="row").cast(pl.Float64)
    return frame.with_columns(time=pl.int_range(pl.len()), symbol=pl.lit("A"))


@pytest.mark.parametrize(
    ("position", "bar", "exit", "gain"),
    [
        (1, (100, 102.5, 99), "take", 0.02),
        (1, (100, 101, 94), "stop", -0.05),
        (1, (103, 103, 94), "stop", -0.05),  # both limits
        (-1, (97, 106, 97), "stop", -0.05),
        (-1, (99, 100, 97), "take", 0.02),
        (1, (88, 90, 87), "stop", -0.12),  # a gap past the stop
        (-1, (101, 101, 99), "time", -0.01),
        (0.25, (101, 101, 99), "time", 0.01),
    ],
)
def test_trade_exit_reason_and_profit(position, bar, exit, gain):
    steps = build_bars((position, 100, 200, 50), (0, *bar))  # the entry bar's range is already past
    [trade] = Tester(1, 0.001, 0.05, 0.02).trade(steps).to_dicts()
    assert trade["exit"] == exit
    assert trade["profit"] == pytest.approx(abs(position) * (gain - 0.001))


def test_trades_do_not_overlap_and_open_trades_are_excluded():
    steps = build_bars(*[(1, price, price, price) for price in (100, 105, 110, 104, 99, 120)])
    trades = Tester(2, 0, math.inf, math.inf).trade(steps)
    assert trades.select("opened", "closed").rows() == [(0, 2), (2, 4)]
    assert compute_trade_statistics([trades], 2) == pytest.approx(
        {
            "trades": 2,
            "won": 0.5,
            "profit": 0,
            "profit_error": 0.4,
            "drawdown": 0.1,
            "r_squared": 0,
        },
        abs=1e-12,
    )


def test_late_fills_take_the_next_prices_at_both_ends():
    steps = build_bars(
        *[(p, price, price, price) for p, price in [(-1, 100), (0, 95), (0, 99), (0, 1)]]
    )
    immediate, late = (
        Tester(2, 0, 0.1, 0.02).trade(steps, late)["profit"] for late in (False, True)
    )
    assert (immediate.item(), late.item()) == pytest.approx((0.05, 1 - 99 / 95))


def test_r_squared_has_the_sign_of_the_slope():
    steps = build_bars(*[(-1, 1.01**i, 1.01**i, 1.01**i) for i in range(20)])
    assert compute_trade_statistics([Tester(1).trade(steps)], 19)["r_squared"] == pytest.approx(-1)


def test_default_limits_suit_any_price_level_and_volatility():
    ticks = synthetic_ticks(3000, volatility=0.0001).with_columns(position=1.0)
    low_volatility, high_volatility = (
        Tester(20).trade(ticks.with_columns(price_scale * (pl.col("price") / 100) ** power))["exit"]
        for price_scale, power in ((1e-5, 1), (6e4, 30))
    )
    assert set(low_volatility) == {"stop", "take", "time"}
    assert (high_volatility == "stop").mean() == pytest.approx(
        (low_volatility == "stop").mean(), abs=0.02
    )


def test_bars_match_the_engine():
    ticks = synthetic_ticks(900, 2, spacing="25s")
    ticks = ticks.with_columns(ticks["price"].clone().scatter(55, 0.0))
    steps, settings = (
        pl.concat(iterate_steps([ticks], every="1m")),
        Settings(every="1m", signals=Signals()),
    )
    names = ["time", "symbol", "price", "position", "p_up"]
    expected = Engine.from_settings(settings).run(ticks).signals.select(names)
    assert generate_signals(steps, settings).drop_nulls("position").select(names).equals(expected)
    first = ticks.filter(symbol="SYN0")["price"][:3]
    assert steps.select("price", "high", "low").row(0) == (first[-1], first.max(), first.min())


def test_duplicate_ticks_are_rejected_as_by_the_engine(caplog):
    ticks = synthetic_ticks(600).with_columns(seq=pl.int_range(pl.len()))
    repeated = pl.concat([ticks, ticks]).sort("time")
    assert to_steps(repeated).equals(to_steps(ticks))
    assert "Rejected 600 " in caplog.text
    expected = Engine(horizon=5, signals=Signals()).run(repeated).intervals["realised"].count()
    assert score_ticks(repeated)["steps"] == expected == 571


@pytest.mark.parametrize("every", [None, "5m"])
def test_steps_have_the_features_of_their_last_valid_tick_across_chunks(every):
    index = pl.int_range(pl.len())
    ticks = synthetic_ticks(100, 3).with_columns(pl.when(index % 4 > 0).then("price").otherwise(-1))
    ticks = ticks.with_columns(row=2 * pl.col("price"))
    steps = pl.concat(iterate_steps(ticks.iter_slices(7), ["row"], every))
    assert steps.equals(pl.concat(iterate_steps([ticks], ["row"], every)))
    assert len(steps) == (57 if every else 225)
    assert (steps["row"] == 2 * steps["price"]).all()


def test_returns_are_compounded_to_prices():
    ticks = synthetic_ticks(3).with_columns(price=pl.Series([0.1, -0.5, 1.0]))
    [steps] = iterate_steps([ticks], returns=True)
    assert steps["price"].to_list() == steps["low"].to_list() == pytest.approx([1.1, 0.55, 1.1])


def score_ticks(ticks):
    return score_signals(generate_signals(to_steps(ticks), Settings(horizon=5)), Tester()).figures


@pytest.mark.parametrize("seed", range(3))
def test_edge_is_found_with_autocorrelation_and_not_in_a_random_walk(seed):
    walk, autocorrelated = (
        score_ticks(synthetic_ticks(6000, volatility=0.001, autocorrelation=phi, seed=seed))
        for phi in (0, 0.95)
    )
    assert walk["trade_accuracy"] < 0.56
    assert autocorrelated["trade_rate"] > 0.3
    assert autocorrelated["trade_accuracy"] > 0.75
    assert [walk["coverage"], autocorrelated["coverage"]] == pytest.approx([0.9, 0.9], abs=0.01)


def test_confidence_interval_covers_with_overlapping_labels():
    random, inside, naive = np.random.default_rng(0), 0, 0
    for _ in range(200):
        rises = np.convolve(random.standard_normal(3000), np.ones(10), "valid") > 0
        estimator = ProportionEstimator({"hit": pl.col("hit")}, block_size=100)
        estimator.add_rows(pl.DataFrame({"hit": rises}))
        actual = estimator.compute_proportions()["hit"]
        inside += abs(actual.value - 0.5) < actual.error
        naive += abs(actual.value - 0.5) < 1 / math.sqrt(actual.cases)
    assert 182 <= inside <= 198
    assert naive < 140


def test_scorecard_matches_worked_example():
    steps = build_bars(*[(p, 100, 100, 100) for p in (None, 1, 1, -1, 0, 0, 1)]).with_columns(
        realised=pl.Series([0.1, 0.1, 0.00005, 0.1, -0.1, 0.1, None]),
        up=pl.Series([None, True, True, False, True, False, True]),
        down=pl.Series([None, False, False, True, True, False, False]),
        p_up=0.5,
        p_down=0.2,
    )
    actual = score_signals(steps, Tester(1)).figures
    assert actual["sets"] == {"empty": 1, "single": 3, "multiple": 1}
    assert (actual["trade_rate"], actual["trade_accuracy"], actual["base_rate"]) == (
        0.6,
        1 / 3,
        2 / 3,
    )
    assert (actual["coverage"], actual["flat_rate"]) == (0.5, 0.2)
    assert [actual["class_coverage"][name].value for name in ("down", "up")] == [1, 1 / 3]
    assert [row["traded"] for row in actual["levels"]] == [0, 5, 5, 5, 0, 0, 0]
    assert actual["levels"][0]["trade_accuracy"] is None


def test_engine_result_scores_equal_command_scores():
    ticks, settings = synthetic_ticks(1000, 2), Settings(horizon=5, signals=Signals())
    result = Engine.from_settings(settings).run(ticks)
    with pytest.raises(InputError, match="no column 'realised'"):
        score_signals(result.signals, Tester(5))
    from_result, from_command = (
        score_signals(rows, Tester(5, stop=0.02, take=0.01)).figures
        for rows in (
            result.signals.with_columns(result.intervals["realised"]),
            generate_signals(to_steps(ticks), settings),
        )
    )
    assert from_result == from_command


def test_forward_period_accepts_a_fraction_or_a_date():
    ticks = synthetic_ticks(100, spacing="1d")
    assert [
        find_forward_start([ticks[:20], ticks[20:]], forward) for forward in (0.3, date(2024, 2, 1))
    ] == [70, 31]
    with pytest.raises(InputError, match="no rows"):
        find_forward_start([ticks[:20], ticks[20:]], date(2030, 1, 1))
