"""The rules that use the factor model, judged on the reference engine's dense covariance."""

import cvxpy as cp
import numpy as np
import pytest

from stream_cpps import Book, Engine, MaxPortfolioLowerBound, RiskParity, Selection
from tests.portfolio.factories import (
    build_rows,
    build_table,
    collect_selections,
    generate_correlated_prices,
    generate_prices,
)
from tests.reference.engine import Engine as Reference
from tests.reference.optimisers import compute_covariance

pytestmark = pytest.mark.slow

SYMBOLS = "ABCDEFGHIJKL"
SECTORS = np.arange(12) % 3
PRICES = generate_correlated_prices(
    160, np.geomspace(0.006, 0.02, 12), 0.1 + 0.6 * (SECTORS[:, None] == SECTORS)
)


def iterate_decisions(shrinkage=0.02, **settings):
    """Yield each round's covariance, and the engine's weights before and after it trades."""
    settings = {"book": Book(), "warmup": 40} | settings
    engine, reference, weights = Engine(**settings), Reference(**settings), np.zeros(12)
    for index, row in enumerate(build_rows(PRICES)):
        reference.update(*row)
        for event in engine.update(*row):
            if isinstance(event, Selection):
                values = weights * PRICES[index // 12] / PRICES[index // 12 - 1]
                weights = np.array([event.weights.get(symbol, 0) for symbol in SYMBOLS])
                covariance = compute_covariance(
                    reference.portfolio_stage.universe, SYMBOLS, shrinkage
                )
                yield covariance, values / (values.sum() or 1), weights


@pytest.mark.parametrize(
    ("max_weight", "cost", "costs"),
    [(None, 0, {}), (1, 0, {}), (None, 0.0005, {}), (0.15, 0.0002, {"A": 0.002, "D": 0})],
)
def test_max_portfolio_lower_bound_reaches_the_convex_optimum(max_weight, cost, costs):
    rates, w = np.array([costs.get(symbol, cost) for symbol in SYMBOLS]), cp.Variable(12)
    decisions = iterate_decisions(
        selector=MaxPortfolioLowerBound(max_weight), cost=cost, costs=costs
    )
    gaps, turnover = [], 0
    for covariance, start, weights in list(decisions)[::4]:
        width = cp.norm(np.linalg.cholesky(covariance).T @ w)
        limits = np.maximum(start, max_weight or 0.25)  # drift forces no sale
        constraints = [w >= 0, w <= limits, cp.sum(w) == 1]
        # The first purchase ignores costs.
        objective = width + (rates * start.any()) @ cp.abs(w - start)
        optimum = cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)
        w.value = weights
        assert all(constraint.value(1e-12) for constraint in constraints)
        gaps.append(objective.value / optimum - 1)
        turnover += abs(weights - start).sum() * start.any()
    assert turnover > 0.05
    assert min(gaps) > -1e-5
    assert np.median(gaps) < 1e-4
    assert max(gaps) < 1e-3


def test_first_decision_reaches_the_convex_optimum_for_many_symbols():
    # Above 100 symbols it starts from reweighted targets. A late start leaves time to fit factors.
    sectors = np.arange(130) % 3
    correlation = 0.1 + 0.5 * (sectors[:, None] == sectors)
    prices = generate_correlated_prices(70, np.geomspace(0.008, 0.02, 130), correlation)
    engine = Engine(selector=lambda view: {}, warmup=30)
    reference = Reference(selector=lambda view: {}, book=Book(), warmup=30)
    *rows, last_row = build_rows(prices)
    engine.run(build_table(rows), more=True)
    engine.update_settings(selector=MaxPortfolioLowerBound())
    weights = engine.update(*last_row)[-1].weights
    for row in [*rows, last_row]:
        reference.update(*row)
    universe, w = reference.portfolio_stage.universe, cp.Variable(130)
    width = cp.norm(np.linalg.cholesky(compute_covariance(universe, universe.assets)).T @ w)
    constraints = [w >= 0, w <= 0.25, cp.sum(w) == 1]
    optimum = cp.Problem(cp.Minimize(width), constraints).solve(cp.CLARABEL)
    w.value = np.array([weights.get(symbol, 0) for symbol in universe.assets])
    assert all(constraint.value(1e-12) for constraint in constraints)
    assert width.value == pytest.approx(optimum, rel=1e-4)


def test_risk_parity_equalises_the_risk_contributions():
    decisions = list(iterate_decisions(0.3, selector=RiskParity(), book=Book(hurdle=0)))
    assert len(decisions) == 120
    contributions = np.array([w * (c @ w) / (w @ c @ w) for c, _, w in decisions])
    np.testing.assert_allclose(contributions[0], 1 / 12, rtol=1e-9)
    # Three iterations a round lag the correlations, which move fast while the model is new.
    np.testing.assert_allclose(contributions, 1 / 12, rtol=0.1)
    np.testing.assert_allclose(contributions[60:], 1 / 12, rtol=0.02)


def test_risk_parity_favours_the_uncorrelated_symbol():
    correlation = np.pad(np.full((4, 4), 0.9), (0, 1))
    prices = generate_correlated_prices(600, [0.01] * 5, correlation)
    weights = collect_selections(prices, selector=RiskParity())[599].weights
    # After shrinkage the correlation is 0.63, so the exact ratio is sqrt(1 + 3 * 0.63).
    ratio = weights.pop("E") / np.mean(list(weights.values()))
    assert ratio == pytest.approx(1.7, rel=0.2)


def test_restarted_symbol_is_not_taken_for_a_safe_one():
    prices = generate_prices(700, [0.01] * 9 + [0.03])
    prices[150:450, 9] = np.nan
    engine = Engine(warmup=100)
    engine.set_positions({"J": 1})  # a real position keeps its state through the gap
    weights = engine.run(build_table(build_rows(prices))).weights
    assert weights.filter(symbol="J")["weight"].max() < 0.05
