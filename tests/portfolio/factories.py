"""Small synthetic markets, as rows for `update`."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from stream_cpps import (
    Alarm,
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
    Selection,
    Symmetric,
    TopK,
    TwoTails,
)
from tests.reference.account import Account
from tests.support.factories import DAY, START

PUBLISHED_RULE = {"selector": MaxLowerBound(), "book": Book(hurdle=0)}
RULES_WITH_HURDLES = [
    MaxPortfolioLowerBound(),
    MaxPortfolioLowerBound(max_weight=1),
    MaxLowerBound(),
    MaxForecast(),
    TopK(3),
    TopK(9),
    HighReturnLowRisk(3),
]
BASIC_RULES = [
    *RULES_WITH_HURDLES,
    EqualWeight(),
    InverseWidth(),
    RiskParity(),
    Proportional(-0.03, 0.02),
]
SCALED_RULES = [
    RiskBudget(0.01),
    RiskBudget(0.03, TopK(2), leverage=3),
    RiskBudget(0.012, MaxPortfolioLowerBound(), leverage=2),
]
MIXES = ({"A": 0.5, "B": 0.5}, {"B": 0.2, "C": 0.3, "D": 0.5}, {"E": 0.4, "F": 0.4}, {"G": 1.0})
CANDIDATE_RULES = [
    RiskBudget(0.01, HighReturnLowRisk(2, RandomMixes(12, 2))),
    HighReturnLowRisk(4, RandomMixes(20, 3)),
    HighReturnLowRisk(2, MIXES),
]


def select_momentum(view):
    rising = [symbol for symbol, outlook in view.outlooks.items() if outlook.forecast > 0]
    return dict.fromkeys(rising[:5], 0.1)


def generate_prices(days, volatility, seed=0):
    log_returns = np.random.default_rng(seed).standard_normal((days, len(volatility))) * volatility
    return 100 * np.exp(log_returns.cumsum(axis=0))


def generate_correlated_prices(days, volatility, correlation, seed=0):
    """`correlation` is a matrix, or one value for all pairs."""
    matrix = np.broadcast_to(correlation, (len(volatility),) * 2).copy()
    np.fill_diagonal(matrix, 1)
    noise = np.random.default_rng(seed).standard_normal((days, len(volatility)))
    return 100 * np.exp((noise @ np.linalg.cholesky(matrix).T * volatility).cumsum(axis=0))


def build_rows(prices):
    """Columns are the symbols A, B, ..., and NaN is no tick."""
    return [
        (START + day * DAY, chr(65 + column), price)
        for day, row in enumerate(np.asarray(prices, float).tolist())
        for column, price in enumerate(row)
        if not np.isnan(price)
    ]


def build_table(rows):
    table = pl.DataFrame(rows, schema=["time", "symbol", "price"], orient="row")
    return table.with_columns(pl.col("time").cast(pl.Datetime("ns", "UTC")))


def generate_irregular_prices(random, days=160, symbols=7):
    """One symbol lists late, one halts, one freezes, one disappears and one skips days."""
    volatility = random.uniform(0.01, 0.016, symbols)
    prices = generate_correlated_prices(days, volatility, 0.3, random.integers(2**32))
    late, halted, frozen, delisted, intermittent = 1 + random.permutation(symbols - 1)[:5]
    start, length = random.integers(30, days - 20, 4), random.integers(1, 45, 2)
    prices[: start[0] // 2, late] = np.nan
    prices[start[1] : start[1] + length[0], halted] = np.nan
    prices[start[2] : start[2] + length[1], frozen] = prices[start[2], frozen]
    prices[max(start[3], days * 3 // 4) :, delisted] = np.nan
    prices[random.random(days) < 0.1, intermittent] = np.nan
    return prices


def sample_scenario(seed, rules, has_outliers=True):
    """Return a rule, a book, the other settings, rows, and two row indexes."""
    random, rule = np.random.default_rng(seed), rules[seed % len(rules)]

    def sample_choice(*choices):
        return choices[random.integers(len(choices))]

    caps = sample_choice(
        {}, {}, {"cap": 0.3}, {"cap": 0.6, "caps": {"A": 0.1, "C": 0.25}}, {"cap": 0.12}
    )
    book = Book(
        **({} if getattr(rule, "candidates", None) == MIXES else caps),
        reserve=sample_choice(0, 0, 0.2),
        hurdle=sample_choice(None, None, 0, 2 * (rule in RULES_WITH_HURDLES)),
        hold=sample_choice(0, 0, 4),
        rebalance=sample_choice(1, 1, 3),
        short=sample_choice(False, False, True),
        delay=sample_choice(0, 0, 1, 3),
    )
    market = {
        "warmup": 12,
        "horizon": sample_choice(1, 1, 3),
        "every": sample_choice(None, None, "2d"),
        "tails": sample_choice(Symmetric(), Symmetric(), TwoTails(), LowerTail()),
        "cost": sample_choice(0.0005, 0.002),
        "costs": sample_choice({}, {"A": 0.004, "D": 0.0}),
    }
    prices = generate_irregular_prices(random)
    for start in random.integers(20, len(prices), sample_choice(0, 3) * has_outliers):
        end = start + sample_choice(1, 2, len(prices))  # a bad print, or a lasting change
        prices[start:end, random.integers(7)] *= sample_choice(0.01, 0.6, 1.5, 100)
    rows = build_rows(prices)
    return rule, book, market, rows, set(random.integers(len(rows), size=2).tolist())


def collect_selections(prices, **settings):
    """Return the selections by day."""
    engine = Engine(**{"warmup": 10} | settings)
    events = [event for row in build_rows(prices) for event in engine.update(*row)]
    return {(event.time - START) // DAY: event for event in events if isinstance(event, Selection)}


@dataclass
class RoundClose:
    """A selection, with the prices and tradable symbols at its time, and its round's alarms."""

    selection: Selection
    prices: dict
    tradable: set
    alarms: list = ()


def collect_round_closes(engine, rows, resume_at=(), **load_options):
    """Return a `RoundClose` per selection, reloading from a checkpoint at the rows `resume_at`."""
    closes, cursor, prices, timestamps, alarms = [], 0, {}, {}, []
    in_bars = engine.settings.every is not None  # a bar excludes a tick at its end time
    for index, row in enumerate(rows):
        if index in resume_at:
            engine = type(engine).from_bytes(engine.to_bytes(), **load_options)
        for event in engine.update(*row):
            if isinstance(event, Alarm):
                alarms.append(event)
            elif isinstance(event, Selection):
                while cursor <= index and rows[cursor][0] + in_bars <= event.time:
                    time, symbol, prices[rows[cursor][1]] = rows[cursor]
                    timestamps[symbol], cursor = time + in_bars, cursor + 1
                previous_time = closes[-1].selection.time if closes else -math.inf
                updated_symbols = {
                    symbol for symbol, time in timestamps.items() if time > previous_time
                }
                closes.append(RoundClose(event, dict(prices), updated_symbols, alarms))
                alarms = []
    return closes


def recompute_accounts(closes, settings):
    """Return each round's weights before its trades, and all but the last one's returns.

    The returns are rows of `turnover, gross, net`.
    """
    account = Account(lambda symbol: settings.costs.get(symbol, settings.cost))
    drifted_weights, rows = [], []
    for close in closes:
        turnover = account.turnover
        gap_pnl = sum(
            account.resume_holding(alarm.symbol, close.prices[alarm.symbol])
            for alarm in close.alarms
            if alarm.kind == "resumed"
        )
        _, gross, net, _ = account.settle_round(close.prices, gap_pnl, ())
        rows.append((turnover, gross, net))
        for alarm in close.alarms:
            if alarm.kind == "suspended":
                account.suspend_holding(alarm.symbol)
        drifted_weights.append(account.get_weights())
        account.trade_to(close.selection.weights)
    return drifted_weights, rows[1:]
