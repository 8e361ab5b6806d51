import numpy as np
import polars as pl
import pytest

from stream_cpps import Engine, LowerTail, summarise, sweep, synthetic_ticks
from stream_cpps.reporting.assessment import assess_summary
from tests.support.results import run_in_chunks

TICKS = synthetic_ticks(1000, spacing="1d")
VAR = {"tails": LowerTail(), "alpha": 0.01}


def replace_prices(ticks, count, price):
    return ticks.with_columns(ticks["price"].clone().scatter(200 + 2 * np.arange(count), price))


@pytest.mark.parametrize(("count", "is_valid"), [(0, True), (10, True), (11, False), (390, False)])
def test_backtest_is_invalid_above_one_percent_rejected(count, is_valid):
    summary = Engine(**VAR).run(replace_prices(TICKS, count, np.inf)).summary()
    decoded, assessment = summary.to_dict(), assess_summary(summary)
    assert (decoded["valid"], decoded["rejected_fraction"]) == (is_valid, count / 1000)
    row = decoded["symbols"][0]
    assert (row["valid"], row["rejected"]) == (is_valid, count)
    for name in ("basel", "basel_misses", "kupiec_p", "christoffersen_p", "independence_p"):
        assert (row[name] is not None) == is_valid
    assert str(summary).startswith("Invalid backtest") != is_valid
    assert ("green" in str(summary)) == is_valid
    assert (assessment.tone == "good", "invalid" in assessment.headline) == (is_valid, not is_valid)


def test_missing_prices_and_duplicates_neither_invalidate_nor_dilute():
    numbered = TICKS.with_columns(seq=pl.int_range(pl.len()))
    assert Engine().run(replace_prices(numbered, 390, np.nan)).summary().valid
    summary = Engine().run(pl.concat([numbered] * 3)).summary()
    assert summary.to_dict()["rejected"] == {"duplicate seq": 2000}
    assert summary.valid
    ticks = replace_prices(TICKS, 8, -1.0)
    padded = ticks.with_columns(ticks["price"].clone().scatter(range(600, 1000), np.nan))
    assert Engine().run(padded).summary().rejected_fraction == 8 / 600


@pytest.mark.parametrize("settings", [{}, {"every": "2d"}], ids=str)
def test_clean_symbols_do_not_mask_an_invalid_one(settings):
    ticks = synthetic_ticks(800, 20, spacing="1d")
    is_bad = (pl.col("symbol") == "SYN0") & (pl.int_range(pl.len()) % 400 == 0)
    ticks = ticks.with_columns(price=pl.when(is_bad).then(0.0).otherwise("price"))
    summary = Engine(**settings).run(ticks).summary()
    assert summary.rejected_fraction < 0.01
    assert not summary.valid
    assert summary.symbols.filter(pl.col("basel").is_null())["symbol"].to_list() == ["SYN0"]
    assert "ticks of SYN0 were rejected" in assess_summary(summary).headline
    assert summarise(run_in_chunks(ticks, [5000, 9000], **settings)) == summary


def test_backtest_with_every_tick_rejected_is_invalid():
    engine = Engine()
    engine.run(TICKS[500:])
    summary = engine.run(TICKS[:500]).summary()
    assert (summary.rejected_fraction, summary.valid) == (1, False)
    assert "late (500)" in summary.notes[0]


def test_sweep_marks_an_invalid_backtest():
    grid = {"warmup": [20, 50]}
    assert sweep(TICKS, grid).table["valid"].all()
    ranking = sweep(replace_prices(TICKS, 50, -1.0), grid)
    assert not ranking.table["valid"].any()
    assert "10.00% of the ticks were rejected" in ranking.notes[0]
