"""Worked examples of the accounting and of each constraint in a `Book`."""

import numpy as np
import pytest

from stream_cpps import (
    Book,
    Engine,
    EqualWeight,
    HighReturnLowRisk,
    MaxForecast,
    MaxLowerBound,
    RandomMixes,
    RiskBudget,
    SettingsError,
    TopK,
)
from tests.portfolio.factories import (
    BASIC_RULES,
    PUBLISHED_RULE,
    SCALED_RULES,
    build_rows,
    build_table,
    collect_selections,
    generate_prices,
)
from tests.support.factories import DAY, START

EQUAL_VOLATILITY_PRICES = generate_prices(200, [0.01] * 4)
RANKED_PRICES = generate_prices(200, [0.001, 0.01, 0.05, 0.2])  # always ranked A, B, C, D


def test_turnover_accounts_for_weight_drift():
    prices = EQUAL_VOLATILITY_PRICES[:22, :2].copy()
    prices[21] = prices[20] * [1.03, 0.97]
    days = collect_selections(prices, selector=EqualWeight())
    assert days[21].turnover == pytest.approx(0.03)
    assert days[21].matured_gross == pytest.approx(0, abs=1e-15)
    assert days[10].turnover == 1  # the first purchase incurs transaction cost
    assert days[11].matured_net == pytest.approx(days[11].matured_gross - 0.0005)


@pytest.mark.parametrize(
    ("rule", "book", "weights"),
    [
        (MaxLowerBound(), Book(cap=0.4), {"A": 0.4, "B": 0.4, "C": 0.2}),
        (MaxLowerBound(), Book(caps={"A": 0}), {"B": 1}),
        (TopK(2), Book(reserve=0.2), {"A": 0.4, "B": 0.4}),
        (TopK(4), Book(caps={"D": 0.1}, cash=False), {"A": 0.4, "B": 0.25, "C": 0.25, "D": 0.1}),
        (HighReturnLowRisk(2), Book(cap=0.4, cash=False), {"C": 0.4, "B": 0.4, "A": 0.2}),
        (EqualWeight(), Book(caps={"A": 0.1}), {"A": 0.1, "B": 0.3, "C": 0.3, "D": 0.3}),
        (EqualWeight(), Book(cap=0.2), dict.fromkeys("ABCD", 0.2)),
    ],
)
def test_cap_excess_is_redistributed(rule, book, weights):
    assert collect_selections(RANKED_PRICES, selector=rule, book=book)[
        199
    ].weights == pytest.approx(weights)


@pytest.mark.parametrize(
    ("rule", "book", "expected_message"),
    [
        (EqualWeight(), Book(cap=0.2, cash=False), "caps of the 4 symbols sum to 0.8"),
        (EqualWeight(), Book(caps={"Z": 0.1}), "names 'Z'"),
        (HighReturnLowRisk(1, ({"A": 0.5, "Z": 0.5},)), Book(), "Candidate 1 names 'Z'"),
        (HighReturnLowRisk(1, ({"A": 0.5},)), Book(cash=False), "Candidate 1 holds 0.5"),
        (HighReturnLowRisk(1, RandomMixes(5, 2)), Book(cap=0.4, cash=False), "mix of 2 sum to 0.8"),
    ],
)
def test_infeasible_constraints_are_rejected(rule, book, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        Engine(selector=rule, book=book).run(build_table(build_rows(EQUAL_VOLATILITY_PRICES)))


@pytest.mark.parametrize("delay", [0, 1, 3])
@pytest.mark.parametrize("rule", [MaxForecast(), HighReturnLowRisk(2, RandomMixes(9, 1))])
def test_hurdle_above_any_gain_stops_switching(rule, delay):
    days = collect_selections(
        EQUAL_VOLATILITY_PRICES, selector=rule, book=Book(hurdle=1000, delay=delay)
    )
    assert sum(day.turnover for day in days.values()) == pytest.approx(1)


def test_delay_shifts_the_weights():
    immediate, delayed = (
        collect_selections(
            EQUAL_VOLATILITY_PRICES, selector=MaxLowerBound(), book=Book(hurdle=0, delay=delay)
        )
        for delay in (0, 2)
    )
    assert delayed[10].weights == delayed[11].weights == {}
    assert all(
        delayed[day + 2].weights == pytest.approx(immediate[day].weights) for day in range(10, 198)
    )


@pytest.mark.parametrize("constraint", ["hold", "rebalance"])
def test_duration_equals_the_same_number_of_daily_rounds(constraint):
    in_rounds, in_time = (
        collect_selections(
            EQUAL_VOLATILITY_PRICES,
            selector=MaxLowerBound(),
            book=Book(hurdle=0, **{constraint: duration}),
        )
        for duration in (5, "5d")
    )
    assert in_rounds == in_time
    trades = [day for day, selection in in_rounds.items() if selection.turnover]
    assert min(np.diff(trades)) == 5


@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize(
    "rule",
    [MaxLowerBound(), RiskBudget(0.005, MaxLowerBound()), HighReturnLowRisk(2, RandomMixes(9, 1))],
)
def test_min_hold_opens_no_residual_positions(rule, delay):
    days = collect_selections(
        EQUAL_VOLATILITY_PRICES,
        selector=rule,
        book=Book(hurdle=0, hold=5, reserve=0.2, delay=delay),
    )
    assert max(len(day.weights) for day in days.values()) == 1


def test_halted_position_is_kept_and_realises_the_gap_on_reopening():
    prices = RANKED_PRICES.copy()
    prices[100:115, 0] = np.nan
    prices[115:, 0] = prices[99, 0] * 0.5 * prices[115:, 0] / prices[115, 0]
    days = collect_selections(prices[:, [1, 2, 0, 3]], **PUBLISHED_RULE)
    for day in range(100, 115):
        assert (days[day].weights, days[day].turnover) == ({"C": 1}, 0)
    assert (days[115].matured_gross, days[115].matured_covered) == (pytest.approx(-0.5), False)


def test_stale_position_moves_to_cash_and_realises_the_gap_once():
    prices = RANKED_PRICES.copy()
    prices[100:150, 0] = np.nan
    prices[150:, 0] = prices[99, 0] * 0.5 * prices[150:, 0] / prices[150, 0]
    days = collect_selections(
        prices,
        selector=lambda view: view.held or ({"A": 1} if view.time < START + 99 * DAY else {}),
        cost=0,
    )
    assert (days[115].weights, days[125].weights) == (pytest.approx({"A": 1}), {})
    # The gap is an outlier, so it is booked once two more steps confirm it.
    returns = {day: days[day].matured_gross for day in range(100, 200) if days[day].matured_gross}
    assert returns == {152: pytest.approx(prices[152, 0] / prices[99, 0] - 1)}
    assert days[152].matured_covered is None


def test_delisted_position_does_not_block_rebalancing():
    prices = RANKED_PRICES.copy()
    prices[100:, 0] = np.nan
    weights = collect_selections(prices, selector=TopK(2))[199].weights
    assert weights == pytest.approx({"B": 0.5, "C": 0.5})


def test_delayed_order_does_not_buy_a_frozen_symbol():
    prices = RANKED_PRICES.copy()
    prices[11:, 0] = prices[10, 0]
    days = collect_selections(prices, selector=MaxLowerBound(), book=Book(hurdle=0, delay=5))
    assert not any("A" in day.weights for day in days.values())


def test_bankrupt_portfolio_restarts_from_cash_once_the_price_is_confirmed():
    prices = EQUAL_VOLATILITY_PRICES.copy()
    prices[50:, 0] *= 3
    days = collect_selections(prices, selector=lambda view: {"A": -1}, book=Book(short=True))
    assert [days[day].matured_gross for day in (50, 51)] == pytest.approx([0, 0], abs=1e-15)
    assert days[52].matured_gross == pytest.approx(1 - prices[52, 0] / prices[49, 0])
    assert (days[52].weights, days[52].turnover) == ({"A": -1}, 1)


@pytest.mark.parametrize("rule", [r for r in BASIC_RULES if not r.holds_cash], ids=repr)
def test_rule_stays_fully_invested_within_caps_without_cash(rule):
    book = Book(cap=0.3, caps={"A": 0.1}, cash=False, reserve=0.05)
    for day in collect_selections(RANKED_PRICES, selector=rule, book=book).values():
        assert sum(day.weights.values()) == pytest.approx(0.95)
        assert all(weight <= book.get_cap(s) + 1e-12 for s, weight in day.weights.items())


def test_book_leverage_admits_a_custom_rule_above_full_investment():
    book, prices = Book(short=True, leverage=2.5), EQUAL_VOLATILITY_PRICES
    days = collect_selections(prices, selector=lambda view: {"A": 1.5, "B": -1}, book=book)
    assert (days[10].weights, days[10].turnover) == ({"A": 1.5, "B": -1}, 2.5)
    returns = prices[11] / prices[10] - 1
    assert days[11].matured_net == pytest.approx(1.5 * returns[0] - returns[1] - 2.5 * 0.0005)
    with pytest.raises(SettingsError, match=r"sum to 2\.6; expected at most 2\.5"):
        collect_selections(prices, selector=lambda view: {"A": 1.6, "B": -1}, book=book)
    with pytest.raises(SettingsError, match="only a custom rule"):
        Engine(book=book)


@pytest.mark.parametrize("rule", [*BASIC_RULES, *SCALED_RULES], ids=repr)
@pytest.mark.parametrize("delay", [1, 3])
def test_pending_weights_are_the_weights_after_the_delay(rule, delay):
    days = collect_selections(EQUAL_VOLATILITY_PRICES, selector=rule, book=Book(delay=delay))
    assert days[10].pending_weights
    for day in range(10, 200 - delay):
        if days[day + delay].turnover:
            assert days[day + delay].weights == pytest.approx(days[day].pending_weights)
        if days[day].pending_weights is None:
            assert not any(days[day + age].turnover for age in range(1, delay + 1))


def test_pending_weights_are_none_without_a_delay():
    days = collect_selections(EQUAL_VOLATILITY_PRICES)
    assert {day.pending_weights for day in days.values()} == {None}
