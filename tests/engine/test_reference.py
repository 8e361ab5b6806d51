"""The compiled engine's intervals and alarms equal the reference engine's at every tick."""

from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

import stream_cpps
from stream_cpps import (
    Engine,
    LowerTail,
    Replay,
    Tick,
    TwoTails,
    UpperTail,
    read_ticks,
    sample_path,
)
from tests.reference import calibrators
from tests.reference.engine import Engine as Reference
from tests.support.factories import (
    DAY,
    MINUTE,
    START,
    build_price_path,
    compute_intervals,
    generate_irregular_ticks,
    generate_noise,
)
from tests.support.reference_comparison import assert_matches_reference

WARMUP = 100


def assert_intervals_match(ticks, alpha=0.1, horizon=1, warmup=WARMUP, **settings):
    """Compare engines that have no portfolio. Return the kinds of event that were compared."""
    engine = Engine(alpha, horizon=horizon, warmup=warmup, selector=None, **settings)
    return assert_matches_reference(engine, Reference(alpha, horizon, warmup, **settings), ticks)


@pytest.mark.parametrize(
    ("seed", "alpha", "horizon"),
    [(0, 0.1, 1), (1, 0.01, 1), (2, 0.3, 5), (3, [0.05, 0.2, 0.04], [1, 4]), (4, 0.1, [3, 1])],
)
@pytest.mark.slow
def test_reference_matches_on_out_of_order_trades(seed, alpha, horizon):
    ticks = generate_irregular_ticks(3000, seed)
    for i in np.random.default_rng(seed).integers(5, len(ticks), 60):
        ticks.insert(i, ticks.pop(i - 5))
    kinds = assert_intervals_match(ticks, alpha, horizon)
    assert kinds >= {"interval", "rejected", "jump", "regime", "frozen"}


def test_reference_matches_on_bars():
    engine = Engine(every="1m", warmup=WARMUP, selector=None)
    reference = Reference(every=MINUTE, warmup=WARMUP)
    kinds = assert_matches_reference(engine, reference, generate_irregular_ticks(5000))
    assert kinds >= {"interval", "rejected", "jump"}


@pytest.mark.parametrize("horizon", [1, [2, 1, 5]])
@pytest.mark.parametrize("first_index", [0, 1, 4, 8, 9, 15])
@pytest.mark.slow
def test_reference_matches_on_bad_prints_from_the_first_ticks_on(first_index, horizon):
    ticks = build_price_path(generate_noise(300, first_index))
    for i in (first_index, 60, 61, 150, 200, 201, 250, 251, 252):
        ticks[i] = replace(ticks[i], price=ticks[i].price * 0.01)
    assert "bad_print" in assert_intervals_match(ticks, [0.1, 0.02], horizon, warmup=20)


def test_reference_matches_where_the_lower_bound_is_floored():
    ticks = build_price_path(generate_noise(400, volatility=0.25))
    assert min(event.lower for event in compute_intervals(ticks, horizon=10)) == -1
    assert "interval" in assert_intervals_match(ticks, [0.1, 0.5], [10, 1])


def test_reference_matches_on_differences():
    prices = np.cumsum(generate_noise(600, volatility=2.0))
    prices[[200, 300, 301]] += 90
    assert prices.min() < 0 < prices.max()
    ticks = [
        Tick(START + i * DAY, "A", price, price + 1 + i % 3, price - 1)
        for i, price in enumerate(prices.tolist())
    ]
    kinds = assert_intervals_match(ticks, [0.1, 0.01], [1, 3], differences=True)
    assert kinds >= {"interval", "jump", "bad_print"}


@pytest.mark.parametrize(
    ("name", "options", "tails", "reference_tails"),
    [
        ("ACI", {"gamma": 0.05, "window": 50, "finite": False}, None, "symmetric"),
        ("ACI", {"gamma": 0.5, "window": 7}, None, "symmetric"),
        ("ACI", {}, TwoTails(), "two"),
        ("ACI", {}, LowerTail(), "lower"),
        ("ACI", {}, UpperTail(), "upper"),
        ("Rolling", {"window": 149}, None, "symmetric"),
        ("DtACI", {"window": 200}, None, "symmetric"),
        ("DtACI", {"finite": False}, LowerTail(), "lower"),
        ("PID", {}, None, "symmetric"),
        ("PID", {"rate": 0.01, "gain": 2.0, "saturation": 0.05}, TwoTails(), "two"),
        ("PID", {"saturation": 0.02, "finite": False}, None, "symmetric"),
    ],
)
@pytest.mark.slow
def test_reference_matches_for_each_calibrator_and_tail(name, options, tails, reference_tails):
    settings = {"tails": tails} if tails else {}
    calibrator = getattr(stream_cpps, name)(**options)
    engine = Engine([0.1, 0.2], calibrator=calibrator, warmup=WARMUP, selector=None, **settings)
    calibrator = partial(getattr(calibrators, name), **options)
    reference = Reference([0.1, 0.2], warmup=WARMUP, tails=reference_tails, calibrator=calibrator)
    ticks = [tick for tick in generate_irregular_ticks(2000) if tick.symbol in ("WILD", "FREEZES")]
    assert "interval" in assert_matches_reference(engine, reference, ticks)


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.slow
def test_reference_matches_across_session_breaks_and_outliers(horizon):
    hours = [(day, hour) for day in range(280) if day % 7 < 5 for hour in np.arange(14, 17, 0.25)]
    log_returns = generate_noise(len(hours), volatility=0.001) * [
        6 if hour == 14 else 1 for _, hour in hours
    ]
    ticks = [
        replace(tick, time=START + day * DAY + int(hour * 60) * MINUTE)
        for tick, (day, hour) in zip(build_price_path(log_returns), hours, strict=True)
    ]
    for i, factor in ((50, 10), (605, 0.1), (1200, 2), (1811, 10), (1812, 10)):
        ticks[i] = replace(ticks[i], price=ticks[i].price * factor)
    assert assert_intervals_match(ticks, horizon=horizon) >= {"jump", "bad_print"}


def test_reference_matches_through_the_eurchf_shock():
    ticks = [tick for tick in Replay(sample_path()) if tick.symbol in ("EURCHF", "EURUSD")]
    assert assert_intervals_match(ticks[5000:8600]) >= {"jump", "regime"}


@pytest.mark.parametrize(
    "name",
    [
        "etf_daily.csv.gz",
        "eurusd_hourly.csv.gz",
        "ibm_trades.csv.gz",
        "us_equity_1min.csv",
        "aapl_daily_unadjusted.csv",
    ],
)
def test_reference_matches_on_real_prices(real_data, name):
    ticks = Replay(read_ticks(real_data / "series" / name).head(4000))
    assert "interval" in assert_intervals_match(ticks)
