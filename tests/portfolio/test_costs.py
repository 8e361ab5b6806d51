"""Transaction costs: turnover under each rule's default, costs per symbol, and late fills."""

import numpy as np
import pytest

from stream_cpps import (
    Book,
    Engine,
    EqualWeight,
    HighReturnLowRisk,
    InverseWidth,
    MaxForecast,
    MaxLowerBound,
    MaxPortfolioLowerBound,
    Proportional,
    RandomMixes,
    RiskBudget,
    RiskParity,
    TopK,
    read_ticks,
    sample_path,
)
from tests.portfolio.factories import (
    build_rows,
    build_table,
    collect_selections,
    generate_correlated_prices,
)

PRICES = generate_correlated_prices(1000, np.linspace(0.010, 0.012, 8), 0.3)
TABLE = build_table(build_rows(PRICES))
COST_AWARE_RULES = [
    MaxPortfolioLowerBound(),
    RiskParity(),
    MaxLowerBound(),
    TopK(3),
    HighReturnLowRisk(),
    HighReturnLowRisk(3, RandomMixes(20)),
    InverseWidth(),
    Proportional(-0.03, 0.1),
    RiskBudget(0.002),
]


def run_selections(table=TABLE, **settings):
    return Engine(**settings).run(table).selections


@pytest.mark.parametrize("rule", COST_AWARE_RULES, ids=repr)
@pytest.mark.slow
def test_default_turnover_is_a_fraction_of_that_without_a_hurdle(rule):
    ticks = read_ticks(sample_path())
    default, unrestricted = (
        run_selections(ticks, selector=rule, book=Book(hurdle=hurdle))["turnover"].mean()
        for hurdle in (None, 0)
    )
    assert 0 < default < unrestricted / 2.5


@pytest.mark.parametrize("rule", COST_AWARE_RULES, ids=repr)
def test_default_equals_no_hurdle_at_zero_cost(rule):
    default, unrestricted = (
        run_selections(selector=rule, cost=0, book=Book(hurdle=hurdle))["gross"].to_numpy()
        for hurdle in (None, 0)
    )
    np.testing.assert_allclose(default, unrestricted, atol=1e-12)


@pytest.mark.parametrize("rule", COST_AWARE_RULES, ids=repr)
def test_turnover_is_exactly_zero_when_nothing_trades(rule):
    rounds = run_selections(selector=rule, book=Book(rebalance=2))[:-1]
    idle_rounds = rounds.filter(rounds["turnover"] < 1e-9)
    assert len(idle_rounds) >= len(rounds) // 2
    assert (idle_rounds["turnover"] == 0).all()
    assert idle_rounds["net"].equals(idle_rounds["gross"])


def test_symbol_cost_is_charged_on_its_own_trades():
    def select_rotation(view):
        return {"B": 0.6, "C": 0.4} if "A" in view.held else {"A": 1}

    days = collect_selections(PRICES[:20], selector=select_rotation, costs={"A": 0.01, "B": 0})
    charges = [days[day].matured_gross - days[day].matured_net for day in (11, 12)]
    assert charges == pytest.approx([0.01, 0.01 + 0.4 * 0.0005])


def test_expensive_symbol_is_traded_less():
    def count_trades(**settings):
        days = collect_selections(PRICES, warmup=100, **settings)
        weights = np.array([day.weights.get("A", 0) for day in days.values()])
        gross = np.array([day.matured_gross for day in days.values()][1:])
        drifted = weights[:-1] * PRICES[101:, 0] / PRICES[100:-1, 0] / (1 + gross)
        return np.count_nonzero(abs(weights[1:] - drifted) > 1e-9)

    assert count_trades(costs={"A": 0.005}) < count_trades() / 3


def test_late_net_equals_a_delayed_simulation_of_a_single_symbol_rule():
    on_time, delayed = (
        run_selections(selector=MaxForecast(), book=Book(delay=delay)) for delay in (0, 1)
    )
    assert on_time["turnover"].mean() > 0.1
    np.testing.assert_allclose(on_time["late_net"], delayed["net"], atol=1e-15)


@pytest.mark.parametrize("rule", [EqualWeight(), InverseWidth(), TopK(3)], ids=repr)
def test_late_net_is_near_a_delayed_simulation_of_a_diversified_rule(rule):
    # A delayed order restores the weights, and a late fill the quantities: one round's drift.
    on_time, delayed = (
        run_selections(selector=rule, book=Book(hurdle=0, delay=delay))[:-1] for delay in (0, 1)
    )
    assert (on_time["late_net"] - delayed["net"]).std() < 0.03 * delayed["net"].std()


def test_late_net_exposes_a_profit_from_bid_ask_bounce():
    bounce = np.random.default_rng(1).choice([0.99, 1.01], PRICES.shape)
    rounds = run_selections(build_table(build_rows(PRICES * bounce)), selector=MaxForecast())
    assert rounds["net"].mean() > 0.005
    assert rounds["late_net"].mean() < 0.001


@pytest.mark.parametrize("rule", [Proportional(-0.017, 0.02), RiskBudget(0.003, TopK(2))], ids=repr)
def test_no_trade_region_leaves_no_residual_positions(rule):
    weights = Engine(selector=rule).run(TABLE).weights["weight"]
    assert (weights < 1e-6).mean() < 0.001


@pytest.mark.parametrize("factor", [0.01, 1e-4])
def test_bad_print_does_not_magnify_the_cost_of_the_last_trade(factor):
    prices = PRICES[:200, :2].copy()
    prices[101, 0] *= factor
    rounds = run_selections(
        build_table(build_rows(prices)), selector=lambda view: {"A": 1}, warmup=100
    )
    expected = 0.9995 * prices[199, 0] / prices[100, 0]
    for column in ("net", "late_net"):
        assert (1 + rounds[column]).product() == pytest.approx(expected, rel=0.001)


def test_no_trade_region_keeps_the_lower_bound_within_a_tenth_of_the_risk_budget():
    rounds = run_selections(selector=RiskBudget(0.002), cost=0.01)
    assert -0.0022 <= rounds["lower"].min() < -0.0021
