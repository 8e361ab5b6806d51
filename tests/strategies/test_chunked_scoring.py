"""Scoring in chunks gives the results of scoring one table, and of plain formulas."""

import numpy as np
import polars as pl
import pytest
from msgspec import to_builtins
from polars.testing import assert_frame_equal

from stream_cpps import Settings, Tester, score_signals, synthetic_ticks
from stream_cpps.strategies import trade_statistics
from stream_cpps.strategies.features import to_steps
from stream_cpps.strategies.metrics import score_chunks
from stream_cpps.strategies.online_signals import SignalChunks
from stream_cpps.strategies.proportions import ProportionEstimator

SETTINGS, TESTER = Settings(horizon=4, warmup=20), Tester(4)


def generate_steps():
    """SYN0 lists late, SYN1 halts and splits, and SYN2 is delisted. Steps share times."""
    row, symbol = pl.int_range(pl.len()), pl.col("symbol")
    ticks = synthetic_ticks(600, 4, volatility=0.002, autocorrelation=0.6).with_columns(
        pl.col("time").dt.truncate("3m"),
        pl.col("price") / (1 + ((symbol == "SYN1") & (row > 1200))),
    )
    gaps = {"SYN0": (0, 300), "SYN1": (700, 1200), "SYN2": (1900, 2400)}
    return to_steps(
        ticks.filter(~((symbol == name) & row.is_between(*gap)) for name, gap in gaps.items())
    )


@pytest.mark.parametrize("chunk_size", [pytest.param(37, marks=pytest.mark.slow), 701])
def test_chunk_size_changes_no_row_trade_or_metric(chunk_size):
    steps = generate_steps()
    whole = pl.concat(SignalChunks([steps], SETTINGS, 0.8))
    chunks = SignalChunks(steps.iter_slices(chunk_size), SETTINGS, 0.8)
    assert_frame_equal(pl.concat(chunks), whole, check_exact=True)
    actual, expected = score_chunks(chunks, TESTER, downsample=False), score_signals(whole, TESTER)
    assert_frame_equal(actual.trades, expected.trades, check_exact=True)
    assert_frame_equal(actual.late_trades, TESTER.trade(whole, late=True), check_exact=True)
    assert len(expected.trades) > 100
    assert len(expected.figures["jumps"]) == 1
    for key in ("tester", "late_tester"):
        assert actual.figures.pop(key) == pytest.approx(expected.figures.pop(key), rel=1e-12)
    assert to_builtins(actual.figures) == to_builtins(expected.figures)


def test_proportion_matches_clustered_variance_formula():
    random = np.random.default_rng(0)
    hits = np.repeat(random.random(300) < 0.4, 10)
    is_case = (random.random(3000) < 0.5) & (np.arange(3000) // 70 != 3)
    rows = pl.DataFrame({"hit": hits, "is_case": is_case})
    estimator = ProportionEstimator({"hit": pl.when("is_case").then("hit")}, block_size=70)
    for chunk in rows.iter_slices(45):
        estimator.add_rows(chunk)
    mean = hits[is_case].mean()
    blocks = [hits[i : i + 70][is_case[i : i + 70]] for i in range(0, 3000, 70) if i != 210]
    variance = sum((block - mean).sum() ** 2 for block in blocks) / is_case.sum() ** 2 * 42 / 41
    actual = estimator.compute_proportions()["hit"]
    assert (actual.cases, actual.value) == (is_case.sum(), mean)
    assert actual.error == pytest.approx(2 * variance**0.5)


def test_trade_statistics_match_whole_array_formulas():
    profits = np.random.default_rng(0).normal(-0.1, 1, 900)
    trades = pl.DataFrame({"profit": profits, "balance": profits.cumsum()})
    balance = np.r_[0, profits.cumsum()]
    expected = {
        "trades": 900,
        "won": (profits > 0).mean(),
        "profit": profits.sum(),
        "profit_error": 2 * profits.reshape(30, 30).sum(axis=1).std(ddof=1) * 30**0.5,
        "drawdown": max(balance[i] - balance[i:].min() for i in range(901)),
        "r_squared": -(np.corrcoef(range(901), balance)[0, 1] ** 2),
    }
    chunks = [trades[:0], *trades.iter_slices(77)]
    assert trade_statistics.compute_trade_statistics(chunks, 900) == pytest.approx(expected)


def test_constant_balance_has_no_r_squared_or_error():
    trades = pl.DataFrame({"profit": [0.0] * 5, "balance": [0.0] * 5})
    actual = trade_statistics.compute_trade_statistics([trades], 5)
    assert (actual["r_squared"], actual["profit_error"]) == (None, None)


def test_downsampling_keeps_the_ends_and_each_buckets_extremes(monkeypatch):
    monkeypatch.setattr(trade_statistics, "BUCKET_COUNT", 10)
    balance = np.random.default_rng(0).standard_normal(1000)
    chunks = pl.DataFrame({"balance": balance}).iter_slices(300)
    buckets = balance.reshape(10, 100)
    expected = {balance[0], balance[-1], *buckets.min(axis=1), *buckets.max(axis=1)}
    assert set(pl.concat(trade_statistics.downsample_trades(chunks, 1000))["balance"]) == expected
