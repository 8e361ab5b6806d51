import json

import numpy as np
import polars as pl
import pytest
from skfolio import MultiPeriodPortfolio, Portfolio

from stream_cpps import Book, Engine, EqualWeight, TopK, sample_path, synthetic_ticks
from tests.support.results import generate_volatile_ticks


def build_ticks_after_warmup(*prices):
    """Return ticks of one symbol, whose first selection is at `prices[0]`."""
    ticks = synthetic_ticks(10 + len(prices), spacing="1d")
    return ticks.with_columns(price=pl.Series([*ticks["price"][:10], *prices]))


def test_drawdown_includes_the_first_loss():
    engine = Engine(warmup=10, cost=0, selector=EqualWeight())
    metrics = (
        engine.run(build_ticks_after_warmup(100.0, 90.0, 75.0))
        .summary()
        .portfolio.row(0, named=True)
    )
    assert metrics["rounds"] == 2
    assert (metrics["drawdown"], metrics["total_return"]) == pytest.approx((0.25, -0.25))
    assert metrics["annual_return"] is None  # under one year


def test_wealth_stays_at_zero_after_ruin():
    engine = Engine(warmup=10, selector=lambda _: {"SYN0": -1.0}, book=Book(short=True))
    summary = engine.run(build_ticks_after_warmup(100.0, 350.0, 1400.0, 700.0)).summary()
    metrics = json.loads(summary.to_json())["portfolio"][0]
    assert (metrics["total_return"], metrics["gross_return"], metrics["drawdown"]) == (-1, -1, 1)
    assert any("Custom portfolio lost all its equity" in note for note in summary.notes)


def test_portfolio_metrics_match_skfolio():
    result = Engine(warmup=100).run(sample_path())
    summary, returns = result.summary(), result.pandas_returns()
    assert 255 < summary.rounds_per_year < 257  # the ECB's working days
    for metrics in summary.portfolio.iter_rows(named=True):
        expected = Portfolio(
            returns[[metrics["rule"]]],
            [1],
            annualization_factor=summary.rounds_per_year,
            compounded=True,
        )
        wealth = expected.cumulative_returns[-1]
        years = 27 + (returns.index[-1] - result.pandas_weights().index[0].replace(2026)).days / 365
        assert metrics["total_return"] == pytest.approx(wealth - 1)
        assert metrics["annual_return"] == pytest.approx(wealth ** (1 / years) - 1)
        assert metrics["volatility"] == pytest.approx(expected.annualized_standard_deviation)
        assert metrics["sharpe"] == pytest.approx(expected.annualized_sharpe_ratio)
        assert metrics["drawdown"] == pytest.approx(expected.max_drawdown)


def test_late_and_gross_statistics_match_a_recount():
    result = Engine(selector=TopK(1), cost=0.01).run(generate_volatile_ticks())
    summary, rounds = result.summary(), result.selections.with_columns(rule=pl.lit("chosen"))
    for metrics in summary.portfolio.iter_rows(named=True):
        rows = pl.concat([rounds, result.baselines], how="diagonal").filter(rule=metrics["rule"])
        late, gross = rows["late_net"].drop_nulls(), rows["gross"].drop_nulls()
        assert metrics["late_return"] == pytest.approx((1 + late).product() - 1)
        assert metrics["gross_return"] == pytest.approx((1 + gross).product() - 1)
        sharpe = late.mean() / late.std() * summary.rounds_per_year**0.5
        assert metrics["late_sharpe"] == pytest.approx(sharpe)


def test_pandas_weights_and_prices_give_the_returns():
    ticks = synthetic_ticks(160, 4, spacing="1d")
    result = Engine(selector=TopK(2), cost=0).run(ticks)
    prices = ticks.to_pandas().pivot(index="time", columns="symbol", values="price")
    asset_returns, weights = prices.tz_localize(None).pct_change(), result.pandas_weights()
    held, actual = weights.shift().dropna(), result.pandas_returns()["chosen"]
    expected = MultiPeriodPortfolio(
        [Portfolio(asset_returns.loc[[day]], w) for day, w in held.iterrows()]
    )
    assert list(actual.index) == list(held.index)
    np.testing.assert_allclose(expected.returns, actual, atol=1e-12)


def test_turnover_costs_and_holdings_match_the_frames():
    result = Engine(selector=TopK(2), cost=0.001).run(generate_volatile_ticks())
    summary, rounds = result.summary(), result.selections.drop_nulls("net")
    metrics, weights = summary.portfolio.row(0, named=True), result.pandas_weights()
    assert metrics["turnover"] == pytest.approx(rounds["turnover"].mean())
    assert metrics["costs"] == pytest.approx(0.001 * rounds["turnover"].sum())
    assert metrics["gross_return"] == pytest.approx((rounds["gross"] + 1).product() - 1)
    assert summary.band == pytest.approx((rounds["covered"].count(), rounds["covered"].mean()))
    assert len(summary.holdings) == 3
    for symbol, *values in summary.holdings.iter_rows():
        column = weights[symbol]
        assert values == pytest.approx([(column != 0).mean(), column.mean(), column.iloc[-1]])


def test_pandas_frames_are_empty_without_selections():
    result = Engine().run(synthetic_ticks(5, 2))
    assert (result.pandas_returns().shape, result.pandas_weights().shape) == ((0, 3), (0, 2))
