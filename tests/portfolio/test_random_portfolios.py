"""Seeded combinations of selector, constraints and irregular prices: the accounts and limits."""

import numpy as np
import polars as pl
import pytest

from stream_cpps import Book, Engine, EqualWeight, MaxForecast
from tests.portfolio.factories import (
    BASIC_RULES,
    CANDIDATE_RULES,
    SCALED_RULES,
    build_table,
    collect_round_closes,
    recompute_accounts,
    sample_scenario,
    select_momentum,
)

pytestmark = pytest.mark.slow

ALL_RULES = [*BASIC_RULES, *SCALED_RULES, *CANDIDATE_RULES, select_momentum]


def assert_limits_hold(book, leverage, closes, drifted_weights):
    entry_rounds, trade_rounds = {}, set()
    for index, (close, before) in enumerate(zip(closes, drifted_weights, strict=True)):
        after = close.selection.weights
        for symbol in before | after:
            old, new = before.get(symbol, 0), after.get(symbol, 0)
            if abs(new - old) < 1e-12:
                continue
            trade_rounds.add(index)
            assert symbol in close.tradable
            assert abs(new) <= book.get_cap(symbol) + 1e-12
            assert new >= 0 or book.short
            if old * new <= 0:
                assert not old or index - entry_rounds[symbol] >= book.hold
                entry_rounds[symbol] = index
            if abs(new) > abs(old):
                assert sum(map(abs, after.values())) <= (1 - book.reserve) * leverage + 1e-9
        assert (close.selection.turnover != 0) == (index in trade_rounds)
    assert min(trade_rounds) >= book.delay
    assert (np.diff(sorted(trade_rounds)) >= book.rebalance).all()


@pytest.mark.parametrize("seed", range(1000, 1000 + 8 * len(ALL_RULES)))
def test_accounting_is_consistent_and_constraints_hold(seed):
    rule, book, market, rows, resume_at = sample_scenario(seed, ALL_RULES, has_outliers=False)
    engine = Engine(selector=rule, book=book, **market)
    load_options = {"selector": rule} if callable(rule) else {}
    closes = collect_round_closes(engine, rows, resume_at, **load_options)
    drifted_weights, expected = recompute_accounts(closes, engine.settings)
    assert_limits_hold(book, getattr(rule, "leverage", 1), closes, drifted_weights)

    result = Engine(selector=rule, book=book, **market).run(build_table(rows))
    recorded = result.selections.select("turnover", "gross", "net").to_numpy()[:-1]
    np.testing.assert_allclose(recorded, expected, rtol=0, atol=1e-10)
    weights = [weight for close in closes for weight in close.selection.weights.values()]
    assert result.weights["weight"].to_list() == weights


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("name", "rule"), [("equal_weight", EqualWeight()), ("max_forecast", MaxForecast())]
)
def test_baseline_equals_its_unconstrained_selector(seed, name, rule):
    other, book, market, rows, _ = sample_scenario(seed, BASIC_RULES, has_outliers=False)
    # No gap may be an outlier: that pauses a selector's other trades, and not a baseline's.
    log_returns = pl.col("price").log().diff().fill_null(0).clip(-0.03, 0.03)
    table = build_table(rows).with_columns(price=log_returns.cum_sum().exp().over("symbol"))
    columns = ["turnover", "gross", "net", "late_net"]
    baseline = Engine(selector=other, book=book, **market).run(table).baselines.filter(rule=name)
    standalone = Engine(selector=rule, book=Book(hurdle=0), **market).run(table).selections
    np.testing.assert_allclose(
        baseline[columns].to_numpy(), standalone[columns].to_numpy(), atol=1e-12
    )
