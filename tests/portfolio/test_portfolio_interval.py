"""The portfolio interval, and the risk budget."""

import numpy as np
import polars as pl
import pytest

from stream_cpps import (
    Book,
    Engine,
    EqualWeight,
    HighReturnLowRisk,
    InverseWidth,
    LowerTail,
    MaxForecast,
    MaxLowerBound,
    MaxPortfolioLowerBound,
    Proportional,
    RandomMixes,
    RiskBudget,
    RiskParity,
    Symmetric,
    TopK,
    read_ticks,
    sample_path,
)
from tests.portfolio.factories import (
    build_rows,
    build_table,
    collect_round_closes,
    collect_selections,
    generate_correlated_prices,
    generate_prices,
    recompute_accounts,
)
from tests.support.factories import DAY, START

RULES = [
    MaxPortfolioLowerBound(),
    RiskParity(),
    MaxLowerBound(),
    MaxForecast(),
    EqualWeight(),
    TopK(),
    InverseWidth(),
    Proportional(floor=-0.01),
    HighReturnLowRisk(),
    HighReturnLowRisk(5, RandomMixes()),
    RiskBudget(0.002),
]


@pytest.fixture(scope="module", params=["ecb_daily.csv", "synthetic_regime.csv", "etf_daily"])
def ticks(request):
    if request.param == "etf_daily":
        return read_ticks(request.getfixturevalue("real_data") / "series/etf_daily.csv.gz")
    return read_ticks(sample_path().with_name(request.param))


@pytest.mark.parametrize("rule", RULES, ids=repr)
@pytest.mark.slow
def test_portfolio_interval_has_nominal_coverage(ticks, rule):
    result = Engine(selector=rule).run(ticks)
    rounds = result.selections[:-1]
    in_interval = rounds.select(pl.col("gross").is_between("lower", "upper")).to_series()
    exposed = rounds["time"].is_in(result.weights["time"].implode())
    assert rounds["covered"].is_not_null().equals(exposed)
    assert rounds["covered"].drop_nulls().equals(in_interval.filter(exposed))
    assert 0.89 <= rounds["covered"].mean() <= 0.91


@pytest.mark.slow
def test_accounting_matches_the_weights_and_prices(ticks):
    settings = {"selector": InverseWidth(), "book": Book(rebalance=3, short=True)}
    rows = ticks.select(pl.col("time").cast(pl.Int64), "symbol", "price").rows()
    closes = collect_round_closes(engine := Engine(**settings), rows)
    recorded = Engine(**settings).run(ticks).selections["turnover", "gross", "net"].to_numpy()[:-1]
    expected = recompute_accounts(closes, engine.settings)[1]
    np.testing.assert_allclose(recorded, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("tails", "nominal_rate"), [(Symmetric(), 0.05), (LowerTail(), 0.1)])
@pytest.mark.parametrize("limits", [{}, {"delay": 1}, {"hold": 5}], ids=repr)
@pytest.mark.slow
def test_risk_budget_exception_rate_is_nominal(ticks, tails, nominal_rate, limits):
    def compute_exception_rate(hurdle):
        book = Book(hurdle=hurdle, **limits)
        engine = Engine(selector=RiskBudget(0.002, leverage=10), tails=tails, book=book)
        return (engine.run(ticks).selections["gross"] < -0.002).mean()

    assert compute_exception_rate(0) == pytest.approx(nominal_rate, abs=0.01)
    # The no-trade region lets exposure fall further below the budget than rise above it.
    assert 0.6 * nominal_rate < compute_exception_rate(None) < nominal_rate + 0.01


def test_risk_budget_equals_the_lower_bound_below_max_leverage():
    table = build_table(build_rows(generate_prices(600, [0.01] * 4)))
    result = Engine(selector=RiskBudget(0.011, leverage=1.5), book=Book(hurdle=0)).run(table)
    exposure = result.weights.group_by("time", maintain_order=True).agg(pl.sum("weight"))["weight"]
    lower, at_limit = result.selections["lower"].to_numpy(), np.isclose(exposure, 1.5)
    assert 0.02 < at_limit.mean() < 0.98
    np.testing.assert_allclose(lower[~at_limit], -0.011)
    assert (lower[at_limit] > -0.0110001).all()


@pytest.mark.parametrize("rule", [MaxLowerBound(), EqualWeight()])
@pytest.mark.parametrize("settings", [{}, {"every": "1s"}, {"horizon": 5}], ids=repr)
def test_portfolio_interval_has_nominal_coverage_on_irregular_ticks(rule, settings):
    random, rows = np.random.default_rng(1), []
    for seed, rate in enumerate([8, 2, 0.7]):
        times = np.sort(random.integers(6000 * 10**9, size=int(6000 * rate))).tolist()
        prices = generate_prices(len(times), [0.001 / rate**0.5], seed)[:, 0].tolist()
        rows += [(time, "ABC"[seed], price) for time, price in zip(times, prices, strict=True)]
    rounds = Engine(selector=rule, **settings).run(build_table(rows)).selections
    assert 0.89 <= rounds["covered"].mean() <= 0.91


@pytest.mark.slow
def test_portfolio_interval_widens_at_once_when_a_hedge_turns_long():
    def select_hedge_then_long(view):
        return {"A": 0.5, "B": -0.5 if view.time < START + 1000 * DAY else 0.5}

    settings = {"book": Book(short=True), "alpha": 0.01, "tails": LowerTail()}
    paths = [generate_correlated_prices(1061, [0.015, 0.015], 0.9, seed) for seed in range(12)]
    runs = [collect_selections(path, selector=select_hedge_then_long, **settings) for path in paths]
    for day, correlation in ((999, -0.9), (1000, 0.9)):
        true_quantile = -2.326 * 0.015 * np.sqrt((1 + correlation) / 2)
        assert np.mean([run[day].lower for run in runs]) == pytest.approx(true_quantile, rel=0.15)
    assert np.mean([run[day].matured_covered for run in runs for day in range(1001, 1061)]) > 0.98
