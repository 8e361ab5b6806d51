"""The compiled engine's rounds, selections and risk equal the reference engine's at every tick."""

import numpy as np
import pytest
from msgspec.structs import replace

from stream_cpps import (
    Book,
    Engine,
    EqualWeight,
    InverseWidth,
    LowerTail,
    MaxLowerBound,
    MaxPortfolioLowerBound,
    Replay,
    RiskParity,
    Tick,
    TwoTails,
    UpperTail,
    read_ticks,
    sample_path,
)
from tests.portfolio.factories import (
    BASIC_RULES,
    SCALED_RULES,
    build_rows,
    build_table,
    generate_correlated_prices,
    generate_irregular_prices,
    sample_scenario,
    select_momentum,
)
from tests.reference.engine import Engine as Reference
from tests.support.factories import (
    DAY,
    MINUTE,
    SECOND,
    START,
    generate_daily_ticks,
    generate_irregular_ticks,
)
from tests.support.reference_comparison import assert_matches_reference

pytestmark = pytest.mark.slow

TAIL_NAMES = {LowerTail(): "lower", UpperTail(): "upper", TwoTails(): "two"}


def create_engines(**settings):
    """Return a compiled engine, and a reference engine with the same settings."""
    settings = {"selector": MaxPortfolioLowerBound(), "book": Book(), "warmup": 30} | settings
    engine = Engine(**settings)
    settings.pop("multipliers", None)
    settings["tails"] = TAIL_NAMES.get(engine.settings.tails, "symmetric")
    return engine, Reference(**settings | {"every": engine.settings.bar_length})


def convert_to_ticks(rows):
    return [Tick(*row) for row in rows]


def assert_engines_match(ticks, positions=None, **settings):
    """`positions` maps tick indexes to quantities. Return the kinds of event that were compared."""
    engine, reference = create_engines(**settings)
    kinds, start = set(), 0
    for end, quantities in (positions or {}).items():
        kinds |= assert_matches_reference(engine, reference, ticks[start:end])
        engine.set_positions(quantities)
        multipliers, start = engine.settings.multipliers, end
        sizes = {symbol: q * multipliers.get(symbol, 1) for symbol, q in quantities.items()}
        reference.portfolio_stage.set_positions(sizes)
    return kinds | assert_matches_reference(engine, reference, ticks[start:])


@pytest.mark.parametrize("seed", range(60))
def test_reference_matches_for_each_rule_and_book(seed):
    rules = [*BASIC_RULES, *SCALED_RULES, select_momentum]
    rule, book, market, rows, _ = sample_scenario(seed, rules)
    engine, reference = create_engines(selector=rule, book=book, **market)
    assert "selection" in assert_matches_reference(engine, reference, convert_to_ticks(rows))
    late_nets = Engine(selector=rule, book=book, **market).run(build_table(rows)).selections
    expected = reference.portfolio_stage.portfolio.late_nets[1:]
    actual = late_nets["late_net"][: len(expected)]
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (0, {}),
        (1, {"alpha": 0.01, "selector": RiskParity()}),
        (2, {"alpha": [0.3, 0.1], "horizon": [5, 1], "selector": InverseWidth()}),
        (3, {"tails": UpperTail(), "selector": MaxLowerBound()}),
        (4, {"every": "1m"}),
    ],
)
def test_reference_matches_on_out_of_order_trades(seed, settings):
    ticks = generate_irregular_ticks(4000, seed)
    for i in np.random.default_rng(seed).integers(5, len(ticks), 60):
        ticks.insert(i, ticks.pop(i - 5))
    kinds = assert_engines_match(ticks, {1500: {"WILD": 10, "HALTS": -300}}, **settings)
    assert kinds >= {"selection", "risk", "rejected", "stale"}


@pytest.mark.parametrize("seed", range(4))
def test_reference_matches_on_risk_of_changing_positions(seed):
    random = np.random.default_rng(seed)
    prices = generate_irregular_prices(random, days=600)
    prices[[330, 420, 421], 0] *= 0.01
    prices[500:, 0] *= 0.7
    rows = build_rows(prices)
    positions = {
        index: {s: float(random.integers(-900, 900)) for s in "ABCDEFG" if random.random() < 0.6}
        for index in range(900 * seed, len(rows), 150)
    }
    positions |= {2850: {}, 3000: {"A": 5.0, "UNLISTED": 1.0}}
    kinds = assert_engines_match(convert_to_ticks(rows), positions, multipliers={"B": 50})
    assert kinds >= {"risk", "unpriced", "bad_print", "suspended"}


def test_reference_matches_on_risk_of_differences():
    prices = generate_correlated_prices(400, [0.01] * 3, 0.5) - 100
    prices[350, 1] += 80
    ticks = convert_to_ticks(build_rows(prices))
    kinds = assert_engines_match(ticks, {600: {"A": 3, "B": -2}}, differences=True)
    assert kinds >= {"risk", "bad_print"}
    assert "selection" not in kinds


@pytest.mark.parametrize("offset", [SECOND, 60 * MINUTE, 600 * MINUTE])
def test_reference_matches_with_offset_and_missing_daily_rows(offset):
    random = np.random.default_rng(0)
    ticks = [
        replace(tick, time=tick.time + offset * (tick.symbol == "E"))
        for tick in generate_daily_ticks(300, "ABCDE")
        if random.random() > 0.1 and tick.time // DAY % 7 < 5
    ]
    assert "selection" in assert_engines_match(ticks, selector=EqualWeight())


def test_reference_matches_as_contracts_expire():
    ticks = [
        replace(tick, symbol=f"D{(tick.time - START) // (15 * DAY)}")
        if tick.symbol == "D"
        else tick
        for tick in generate_daily_ticks(300, "ABCD")
    ]
    assert assert_engines_match(ticks, warmup=10) >= {"selection", "stale", "suspended"}


@pytest.mark.parametrize("positions", [None, {300: {"C": 10}}, {300: {}, 850: {"C": 10}}])
def test_reference_matches_when_a_symbol_restarts(positions):
    ticks = [
        tick
        for tick in generate_daily_ticks(500)
        if tick.symbol != "C" or not 120 < (tick.time - START) // DAY < 400
    ]
    assert assert_engines_match(ticks, positions) >= {"suspended", "resumed"}


@pytest.mark.parametrize("every", [None, "2m"])
@pytest.mark.parametrize("burst_length", [1, 3])
@pytest.mark.parametrize("lead", [60 * MINUTE, 6 * DAY, 900 * DAY])
def test_reference_matches_after_false_timestamps(lead, burst_length, every):
    ticks = [
        replace(tick, time=START + (tick.time - START) // 1440)
        for tick in generate_daily_ticks(250)
    ]
    for index in range(360, 360 + burst_length):
        ticks[index] = replace(ticks[index], time=ticks[index].time + lead)
    assert assert_engines_match(ticks, every=every) >= {"stamp", "selection"}


def test_reference_matches_through_the_eurchf_shock():
    symbols = ("EURCHF", "EURUSD", "EURGBP")
    ticks = [tick for tick in Replay(sample_path()) if tick.symbol in symbols][10_500:13_000]
    kinds = assert_engines_match(ticks, {0: {"EURCHF": 100, "EURUSD": -50}})
    assert kinds >= {"selection", "risk", "jump"}


@pytest.mark.parametrize("name", ["etf_daily.csv.gz", "ibm_trades.csv.gz", "us_equity_1min.csv"])
def test_reference_matches_on_real_prices(real_data, name):
    table = read_ticks(real_data / "series" / name)
    symbols = table["symbol"].unique(maintain_order=True)[:7]
    ticks = list(
        Replay(table.filter(table["symbol"].is_in(symbols.implode()))[: 600 * len(symbols)])
    )
    positions = {0: {ticks[0].symbol: 100} | {ticks[1].symbol: -40}}
    assert assert_engines_match(ticks, positions) >= {"selection", "risk"}
