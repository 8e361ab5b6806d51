"""Each selector's weights, recomputed from the emitted intervals."""

import numpy as np
import polars as pl
import pytest

from stream_cpps import (
    ACI,
    Book,
    Engine,
    EqualWeight,
    HighReturnLowRisk,
    Interval,
    InverseWidth,
    MaxForecast,
    MaxLowerBound,
    MaxPortfolioLowerBound,
    Proportional,
    RandomMixes,
    RiskBudget,
    RiskParity,
    Selection,
    SettingsError,
    TopK,
)
from tests.portfolio.factories import (
    PUBLISHED_RULE,
    build_rows,
    build_table,
    collect_selections,
    generate_prices,
)
from tests.support.factories import DAY, START

PRICES = generate_prices(300, np.linspace(0.010, 0.013, 6))
MIXES = ({"A": 0.5, "B": 0.5}, {"B": 0.2, "C": 0.3, "D": 0.5}, {"E": 0.6, "F": -0.4}, {"A": 1.0})


def get_top_intervals(intervals, field, count=1):
    return sorted(intervals, key=lambda interval: -getattr(interval, field))[:count]


def compute_inverse_width_weights(intervals):
    total = sum(1 / (i.upper - i.lower) for i in intervals)
    return {i.symbol: 1 / (i.upper - i.lower) / total for i in intervals}


EXPECTED_WEIGHTS = {
    MaxLowerBound(): lambda day: {get_top_intervals(day, "lower")[0].symbol: 1},
    MaxForecast(): lambda day: {get_top_intervals(day, "forecast")[0].symbol: 1},
    HighReturnLowRisk(1): lambda day: {get_top_intervals(day, "lower")[0].symbol: 1},
    HighReturnLowRisk(3): lambda day: {
        get_top_intervals(get_top_intervals(day, "lower", 3), "upper")[0].symbol: 1
    },
    HighReturnLowRisk(99): lambda day: {get_top_intervals(day, "upper")[0].symbol: 1},
    TopK(4): lambda day: {i.symbol: 0.25 for i in get_top_intervals(day, "lower", 4)},
    EqualWeight(): lambda day: {i.symbol: 1 / 6 for i in day},
    InverseWidth(): compute_inverse_width_weights,
    Proportional(-0.018, 0.1): lambda day: {
        i.symbol: (i.lower + 0.018) / 0.1 for i in day if i.lower > -0.018
    },
}


@pytest.mark.parametrize("rule", EXPECTED_WEIGHTS, ids=repr)
def test_selector_weights_follow_from_the_intervals(rule):
    engine, day, selection_count = Engine(selector=rule, book=Book(hurdle=0), warmup=100), [], 0
    for event in (event for row in build_rows(PRICES) for event in engine.update(*row)):
        if isinstance(event, Interval):
            day.append(event)
        elif isinstance(event, Selection):
            assert event.weights == pytest.approx(EXPECTED_WEIGHTS[rule](day), abs=1e-12)
            day, selection_count = [], selection_count + 1
    assert selection_count == 200


@pytest.mark.parametrize("m", [1, 2, 4])
def test_candidates_are_ranked_by_intervals_of_their_own_returns(m):
    result = Engine(
        selector=HighReturnLowRisk(m, MIXES), book=Book(short=True, hurdle=0), warmup=100
    ).run(build_table(build_rows(PRICES)))
    # A second engine is given each candidate's returns as those of a symbol.
    mixes = np.array([[mix.get(symbol, 0) for symbol in "ABCDEF"] for mix in MIXES])
    returns = (PRICES[100:] / PRICES[99:-1] - 1) @ mixes.T
    forecasts = result.intervals["forecast"].to_numpy().reshape(-1, 6) @ mixes.T
    table = build_table(build_rows(returns)).with_columns(forecast=pl.Series(forecasts.ravel()))
    intervals = Engine(returns=True, warmup=100).run(table).intervals
    lower, upper = (intervals[name].to_numpy().reshape(-1, 4) for name in ("lower", "upper"))

    shortlists = np.argsort(-lower, axis=1)[:, :m]
    expected = [
        MIXES[max(shortlist, key=row.__getitem__)]
        for shortlist, row in zip(shortlists, upper, strict=True)
    ]
    held = [
        dict(day.select("symbol", "weight").rows()) for day in result.weights.partition_by("time")
    ]
    assert held == expected
    assert len(held) == 100


@pytest.mark.parametrize("horizon", [1, 20])
def test_candidates_warm_up_for_the_one_step_warmup_at_any_horizon(horizon):
    rule = HighReturnLowRisk(2, RandomMixes(10))
    assert (
        min(collect_selections(PRICES, selector=rule, horizon=horizon, warmup=99 + horizon))
        == 199 + horizon
    )


def test_random_mixes_are_seeded_and_fully_invested_within_caps():
    def collect_weights(seed):
        rule, book = HighReturnLowRisk(3, RandomMixes(30, 3, seed)), Book(cap=0.4, cash=False)
        return [
            day.weights for day in collect_selections(PRICES, selector=rule, book=book).values()
        ]

    assert collect_weights(1) == collect_weights(1) != collect_weights(2)
    for weights in collect_weights(1):
        assert (len(weights), sum(weights.values())) == (3, pytest.approx(1))
        assert max(weights.values()) <= 0.4


def test_candidate_interval_does_not_shrink_while_a_constituent_is_frozen():
    prices = generate_prices(700, [0.01, 0.03])
    prices[200:600, 1] = prices[200, 1]
    prices[600:, 1] *= prices[200, 1] / prices[600, 1]
    days = collect_selections(
        prices, selector=HighReturnLowRisk(1, ({"A": 1}, {"B": 1})), warmup=50
    )
    assert all(days[day].weights == {"A": 1} for day in range(200, 700))


def test_proportional_holds_cash_while_no_lower_bound_exceeds_floor():
    days = collect_selections(PRICES, selector=Proportional(), warmup=100).values()
    assert {(d.turnover, d.lower, d.upper, d.matured_covered) for d in days} == {(0, 0, 0, None)}


@pytest.mark.parametrize("rule", [MaxLowerBound(), HighReturnLowRisk(6), TopK(6), InverseWidth()])
def test_infinite_lower_bound_is_never_selected(rule):
    engine = Engine(selector=rule, calibrator=ACI(gamma=0.1, finite=False))
    result = engine.run(build_table(build_rows(PRICES)))
    unbounded = result.intervals.filter(pl.col("lower").is_infinite())
    assert len(unbounded) > 50
    assert result.weights.join(unbounded, on=["time", "symbol"]).is_empty()
    assert np.isfinite(result.selections.select("lower", "upper").to_numpy()).all()


def test_ties_go_to_the_first_listed_symbol():
    identical_prices = np.repeat(PRICES[:, :1], 5, axis=1)
    assert collect_selections(identical_prices, **PUBLISHED_RULE)[50].weights == {"A": 1}
    assert collect_selections(identical_prices, selector=TopK(2))[50].weights == {
        "A": 0.5,
        "B": 0.5,
    }


def test_ranking_uses_volatility_per_second_not_per_tick():
    random, rows = np.random.default_rng(0), []
    for symbol, rate, per_second in [("busy", 25, 0.003), ("calm", 4, 0.001), ("slow", 1, 0.002)]:
        times = np.sort(random.integers(900 * 10**9, size=900 * rate)).tolist()
        prices = generate_prices(len(times), [per_second / rate**0.5], rate)[:, 0].tolist()
        rows += [(START + time, symbol, price) for time, price in zip(times, prices, strict=True)]
    result = Engine(**PUBLISHED_RULE).run(build_table(rows))
    assert (result.weights["symbol"] == "calm").mean() > 0.9


@pytest.mark.parametrize(
    "rule",
    [
        *EXPECTED_WEIGHTS,
        MaxPortfolioLowerBound(),
        RiskParity(),
        HighReturnLowRisk(2, RandomMixes(20, 2)),
    ],
    ids=repr,
)
def test_forward_filled_symbol_is_excluded(rule):
    prices = generate_prices(700, [0.004, 0.01, 0.01, 0.01])
    prices[300:, 0] = prices[300, 0]
    days = collect_selections(prices, selector=rule, warmup=100)
    # A holding is locked from the second repeat, and sold when the 21st shows that it is frozen.
    for day in range(302, 321):
        drifted_weight = days[day - 1].weights.get("A", 0) / (1 + days[day].matured_gross)
        assert days[day].weights.get("A", 0) == pytest.approx(drifted_weight)
    assert not any("A" in days[day].weights for day in range(321, 700))


@pytest.mark.parametrize(
    "rule",
    [
        MaxPortfolioLowerBound(),
        MaxPortfolioLowerBound(max_weight=1),
        RiskParity(),
        MaxLowerBound(),
        TopK(2),
        HighReturnLowRisk(2),
        HighReturnLowRisk(1, RandomMixes(20, 1)),
        InverseWidth(),
        Proportional(-0.03, 0.05),
        RiskBudget(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("hurdle", [None, 0])
def test_illiquid_symbol_is_not_taken_for_a_safe_one(rule, hurdle):
    random = np.random.default_rng(0)
    log_returns = random.standard_normal((2000, 4)) * [0.01, 0.01, 0.01, 0.03 / 0.08**0.5]
    log_returns[random.random(2000) < 0.92, 3] = 0
    table = build_table(build_rows(100 * np.exp(log_returns.cumsum(axis=0))))
    weights = Engine(selector=rule, book=Book(hurdle=hurdle)).run(table).weights
    # Weights in inverse proportion to the true volatilities give it 10%.
    assert weights.filter(symbol="D")["weight"].sum() / weights["weight"].sum() < 0.12


def test_custom_selector_matches_its_built_in_equivalent():
    def select_max_lower_bound(view):
        return {max(view.outlooks, key=lambda symbol: view.outlooks[symbol].lower): np.float32(1)}

    assert collect_selections(PRICES, selector=select_max_lower_bound) == collect_selections(
        PRICES, **PUBLISHED_RULE
    )


@pytest.mark.parametrize("book", [Book(), Book(delay=1), Book(short=True, cash=False)], ids=repr)
def test_custom_selector_may_return_the_current_weights(book):
    def buy_once(view):
        return view.held or {"A": 0.5, "B": -0.5 if book.short else 0.5}

    days = collect_selections(PRICES, selector=buy_once, book=book)
    assert days[299].weights.keys() == {"A", "B"}
    # Otherwise turnover is higher: delayed orders are stale, and drifted shorts are rescaled.
    if book == Book():
        assert sum(day.turnover for day in days.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("returned_weights", "book", "expected_message"),
    [
        (None, Book(), "Return a dict"),
        ({"Z": 0.5}, Book(), "'Z'. It is neither held nor"),
        ({"A": "half"}, Book(), "finite number"),
        ({"A": None}, Book(), "finite number"),
        ({"A": float("nan")}, Book(), "finite number"),
        ({"A": -0.5}, Book(), "short=True"),
        ({"A": 0.7}, Book(cap=0.6), "cap is 0.6"),
        ({"A": 0.7, "B": 0.7}, Book(), "sum to 1.4"),
        ({"A": 0.7}, Book(cash=False), "cash=False"),
    ],
)
def test_invalid_selector_result_is_named_and_trades_nothing(
    returned_weights, book, expected_message
):
    def select_invalid_once(view):
        return returned_weights if view.time == START + 20 * DAY else {"A": 0.5, "B": 0.5}

    engine, rows = (
        Engine(selector=select_invalid_once, book=book, warmup=10),
        build_rows(PRICES[:22, :2]),
    )
    engine.run(build_table(rows[:41]))
    with pytest.raises(SettingsError, match=expected_message):
        engine.update(*rows[41])
    events = [event for row in rows[42:] for event in engine.update(*row)]
    failed, following = (event for event in events if isinstance(event, Selection))
    assert (failed.turnover, failed.weights.keys()) == (0, {"A", "B"})
    assert following.weights == {"A": 0.5, "B": 0.5}
