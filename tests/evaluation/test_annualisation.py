import math
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from stream_cpps import Engine, EqualWeight, summarise, sweep
from stream_cpps.evaluation.annualisation import TradingClock
from tests.support.results import run_in_chunks

SETTINGS = {"warmup": 10, "cost": 0, "selector": EqualWeight()}


def generate_times(session_count, minutes=range(870, 1260), start="2024-01-08", weekmask="1111100"):
    """Return the ns timestamps of `minutes` after midnight UTC, on consecutive trading days."""
    days = np.busday_offset(start, np.arange(session_count), weekmask=weekmask)
    times = days.astype("datetime64[ns]")[:, None] + np.array(minutes, "timedelta64[m]")
    return times.ravel().astype(np.int64)


def build_ticks(times, prices=None):
    if prices is None:
        prices = 100 * np.cumprod(1 + np.random.default_rng(0).normal(1e-4, 1e-3, len(times)))
    return pl.DataFrame({"time": times, "symbol": "A", "price": prices})


def get_chosen_metrics(ticks):
    return Engine(**SETTINGS).run(ticks).summary().portfolio.row(0, named=True)


@pytest.mark.parametrize("growth", [1.0, 1.001, 0.999, 1.1])
def test_sharpe_is_null_for_constant_returns(growth):
    metrics = get_chosen_metrics(build_ticks(generate_times(400, [0]), growth ** np.arange(400)))
    assert (metrics["sharpe"], metrics["volatility"]) == (None, 0)


def test_sharpe_is_defined_for_tiny_returns():
    prices = 1 + np.cumsum(np.random.default_rng(0).normal(0, 1e-9, 400))
    assert get_chosen_metrics(build_ticks(generate_times(400, [0]), prices))["sharpe"] is not None


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (date(2023, 1, 1), date(2024, 1, 1), 1.0),
        (date(2024, 1, 1), date(2025, 1, 1), 1.0),
        (date(2024, 2, 29), date(2025, 2, 28), 1.0),
        (date(2023, 1, 3), date(2023, 12, 29), 1.0),  # the first and last trading days
        (date(1965, 3, 1), date(1967, 3, 1), math.sqrt(2) - 1),
        (date(2023, 1, 1), date(2023, 12, 1), None),
    ],
)
def test_cagr_of_a_doubling_follows_the_calendar(start, end, expected):
    days = pl.date_range(start - timedelta(days=10), end, eager=True)
    prices = 2 ** ((np.arange(len(days)) - 10) / (len(days) - 11))
    assert get_chosen_metrics(build_ticks(days, prices))["annual_return"] == pytest.approx(expected)


@pytest.mark.parametrize("start", ["2024-01-08", "2024-01-12"], ids=["Monday", "Friday"])
@pytest.mark.parametrize("session_count", [1, 2, 5, 20, 80])
def test_sharpe_of_intraday_sessions_uses_252_sessions_a_year(session_count, start):
    ticks = build_ticks(generate_times(session_count, start=start))
    result = Engine(**SETTINGS | {"warmup": 100}).run(ticks)
    net, metrics = result.selections["net"], result.summary().portfolio.row(0, named=True)
    scale = math.sqrt(252 * 390)
    tolerance = 0.005 if session_count <= 5 else 0.03  # the calendar here has no holidays
    assert metrics["sharpe"] == pytest.approx(net.mean() / net.std() * scale, rel=tolerance)
    assert metrics["volatility"] == pytest.approx(net.std() * scale, rel=tolerance)


ALL_WEEK = {"weekmask": "1111111"}
SCHEDULES = {
    "daily bars, one week": (generate_times(5, [0]), 252),
    "daily bars, one month": (generate_times(21, [0]), 252),
    "daily bars, every day": (generate_times(30, [0], **ALL_WEEK), 365.25),
    "weekly bars": (generate_times(8, [0], weekmask="1000000"), 365.25 / 7),
    "hourly bars": (generate_times(3, range(870, 1260, 60)), 252 * 7),
    "lunch break": (generate_times(3, [*range(90, 210), *range(300, 420)]), 252 * 240),
    "session across midnight": (generate_times(2, range(1380, 1740)), 252 * 360),
    "two partial sessions": (generate_times(2)[300:500], 252 * 390),
    "one early print": (np.sort([*generate_times(5), *generate_times(2, [660])[1:]]), 252 * 390),
    "one hour": (generate_times(1)[:60], 252 * 390),
    "24 hours on weekdays": (generate_times(10, range(1440)), 252 * 1440),
    "24 hours every day": (generate_times(3, range(1440), **ALL_WEEK), 365.25 * 1440),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_rounds_per_year_follow_the_trading_schedule(schedule):
    (times, expected), clock = SCHEDULES[schedule], TradingClock()
    clock.add_times(times)
    assert clock.compute_annual_frequency(len(times) - 1) == pytest.approx(expected, rel=0.05)


def test_rounds_per_year_do_not_depend_on_chunk_boundaries():
    ticks = build_ticks(generate_times(3))
    chunked = summarise(run_in_chunks(ticks, [5, 390, 390, 700, 781], **SETTINGS))
    assert chunked == Engine(**SETTINGS).run(ticks).summary()


def test_rounds_per_year_ignore_a_timestamp_that_was_rewound():
    times, clock = generate_times(2), TradingClock()
    for chunk in (times[:100], times[99:100] + 6 * 86_400 * 10**9, times[100:]):
        clock.add_times(chunk)
    assert clock.compute_annual_frequency(len(times)) == pytest.approx(252 * 390, rel=0.01)


def test_sweep_annualises_each_period_by_sessions():
    ticks, split = build_ticks(generate_times(3)), datetime(2024, 1, 10, tzinfo=UTC)
    ranking = sweep(ticks, {"alpha": [0.1]}, by="sharpe", split=split, **SETTINGS)
    net = Engine(**SETTINGS).run(ticks).selections.filter(pl.col("time") >= split)["net"]
    expected = net.mean() / net.std() * math.sqrt(252 * 390)
    assert ranking.table["later_score"][0] == pytest.approx(expected, rel=0.005)


def test_sweep_ranks_a_null_sharpe_last():
    ticks = build_ticks(generate_times(400, [0]), 1.001 ** np.arange(400))
    noisy = build_ticks(generate_times(400, [0])).with_columns(symbol=pl.lit("B"))
    rules = [lambda _: {"A": 1.0}, lambda _: {"B": 1.0}]
    table = sweep(pl.concat([ticks, noisy]), {"selector": rules}, warmup=10, cost=0).table
    assert table["rank"].to_list() == [1, None]
    assert table["score"][1] is None
