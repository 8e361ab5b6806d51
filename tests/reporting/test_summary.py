import dataclasses
import json

import numpy as np
import polars as pl
import pytest

from stream_cpps import (
    ACI,
    Engine,
    EqualWeight,
    LowerTail,
    Proportional,
    Split,
    synthetic_ticks,
)
from stream_cpps.reporting.assessment import assess_summary
from tests.support.results import delist_symbol, generate_volatile_ticks

TICKS = synthetic_ticks(400, 3)


def get_notes(ticks, **settings):
    return " ".join(Engine(warmup=100, **settings).run(ticks).summary().notes)


def test_notes_are_empty_for_an_ordinary_replay():
    assert get_notes(TICKS) == ""


def test_note_reports_an_incomplete_warmup():
    assert "too short to warm up: a symbol's first interval needs 101 ticks" in get_notes(
        TICKS[:300]
    )
    assert "too short" not in get_notes(TICKS[:303])
    assert get_notes(delist_symbol(TICKS, "SYN1", 0.1)).endswith("101 ticks: SYN1.")


def test_note_reports_rounds_in_cash():
    assert "Proportional stayed in cash for 300 of 300 rounds" in get_notes(
        TICKS, selector=Proportional()
    )
    assert "cash" not in get_notes(TICKS, selector=Proportional(floor=-0.5))


def test_note_reports_a_suspended_holding_until_it_resumes():
    delisted = delist_symbol(TICKS, "SYN1", 0.6)
    notes = get_notes(delisted, selector=EqualWeight())
    assert "1 suspended, 0 resumed with the price gap booked. Still suspended: SYN1 on" in notes
    notes = get_notes(pl.concat([delisted[:-20], TICKS[-30:]]), selector=EqualWeight())
    assert notes.endswith("1 suspended, 1 resumed with the price gap booked.")


def test_summary_describes_the_costs_of_single_symbols():
    summary = Engine(costs={"SYN0": 0.002, "SYN1": 0.0001, "SNY2": 0.001}).run(TICKS).summary()
    assert "costs are 5 bp (1 to 20 bp for 3 symbols)" in str(summary)
    assert "costs names symbols with no prices: 'SNY2'" in summary.notes[0]


def test_rule_name_stays_on_one_line_beside_extreme_returns():
    sides = np.random.default_rng(0).choice([0.97, 1.03], 2400)
    ticks = synthetic_ticks(800, 3, spacing="1d").with_columns(pl.col("price") * sides)
    text = str(Engine().run(ticks).summary())
    assert "\nMaxPortfolioLowerBound " in text
    assert " Late " in text


def test_note_reports_an_unadjusted_split():
    after = (pl.col("symbol") == "SYN2") & (pl.int_range(pl.len()) > 900)
    ticks = TICKS.with_columns(pl.col("price") / pl.when(after).then(4).otherwise(1))
    assert "SYN2 on 2024-01-01 05:00:00 (ratio 4)" in get_notes(ticks)
    again = after & (pl.int_range(pl.len()) > 1050)
    ticks = ticks.with_columns(pl.col("price") / pl.when(again).then(7).otherwise(1))
    assert "(ratio 4), SYN2 on 2024-01-01 05:50:00 (ratio 7)" in get_notes(ticks)


def test_note_reports_bid_ask_bounce():
    sides = np.random.default_rng(0).choice([0.97, 1.03], len(TICKS))
    assert "may be bid-ask bounce" in get_notes(TICKS.with_columns(pl.col("price") * sides))


def test_note_reports_infinite_bounds():
    assert "infinite bound" in get_notes(TICKS, calibrator=ACI(gamma=0.3, finite=False))
    assert "infinite" not in get_notes(TICKS, tails=LowerTail())


def test_rejections_are_counted_by_reason():
    ticks = TICKS.with_columns(TICKS["price"].clone().scatter([5, 6, 7], [0.0, -1.0, float("inf")]))
    summary = Engine().run(ticks).summary()
    assert summary.to_dict()["rejected"] == {"price is zero or negative": 2, "price is infinite": 1}
    assert "price is zero or negative (2)" in str(summary)
    assert summary.ticks == len(ticks)


EDGE_CASES = {
    "empty": (TICKS[:0], {}),
    "one selection": (TICKS[:303], {}),
    "one round": (TICKS[:306], {}),
    "constant prices": (TICKS.with_columns(price=1.0), {}),
    "never finite": (TICKS, {"alpha": 0.001, "calibrator": ACI(finite=False)}),
    "extreme volatility": (
        synthetic_ticks(400, 3, volatility=1.5, spacing="1ns"),
        {"selector": EqualWeight()},
    ),
    "many symbols": (synthetic_ticks(120, 60, volatility=1e-6), {}),
    "long names": (TICKS.with_columns(pl.col("symbol") + "_PERPETUAL" * 9), {}),
}


@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_give_strict_json_and_fit_80_columns(case):
    ticks, settings = EDGE_CASES[case]
    summary = Engine(warmup=100, **settings).run(ticks).summary()
    decoded = json.loads(summary.to_json(), parse_constant=pytest.fail)
    assert len(decoded["symbols"]) == ticks["symbol"].n_unique()
    lines = str(summary).splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) < 70
    assert "…" not in str(summary)
    assert "nan" not in str(summary)


def test_terminal_summary_escapes_control_characters():
    ticks = TICKS.with_columns(pl.col("symbol").replace({"SYN0": "\x1b[2J", "SYN1": "[red]x"}))
    text = str(Engine(selector=EqualWeight()).run(ticks).summary())
    assert "\x1b" not in text
    assert text.count("\\x1b[2J") == text.count("[red]x") == 3


def test_summary_is_an_immutable_value():
    first, second = (Engine().run(TICKS).summary() for _ in range(2))
    assert len({first, second}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.ticks = 0


@pytest.mark.parametrize(
    ("ticks", "settings", "expected"),
    [
        (generate_volatile_ticks(), {}, "passed the coverage backtest"),
        (TICKS[:330], {"warmup": 100}, "too few outcomes"),
        (TICKS[:30], {}, "nothing to backtest"),
        (
            synthetic_ticks(600, volatility=[[0.01]] * 300 + [[0.05]] * 300),
            {"calibrator": Split()},
            "too many exceptions",
        ),
        (
            synthetic_ticks(600, volatility=[[0.05]] * 200 + [[0.01]] * 400),
            {"calibrator": Split()},
            "fewer exceptions",
        ),
    ],
)
def test_assessment_follows_the_exception_count(ticks, settings, expected):
    assert expected in assess_summary(Engine(**settings).run(ticks).summary()).headline
