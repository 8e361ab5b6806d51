"""Several levels and horizons, no selector, and differences, in each output."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_cpps import Engine, SettingsError, synthetic_ticks
from tests.support.browser import open_page
from tests.support.results import generate_volatile_ticks

TICKS = generate_volatile_ticks(500, 2)
PAIRS = {"alpha": [0.05, 0.2], "horizon": [4, 1], "warmup": 50}
SPREAD = synthetic_ticks(900, spacing="1d").with_columns(price=1e4 * (pl.col("price") - 100))


def test_each_pair_is_backtested_separately():
    result = Engine(**PAIRS).run(TICKS)
    summary = result.summary()
    covered = pl.col("covered")
    expected = result.intervals.group_by("confidence", "horizon", "symbol").agg(
        intervals=pl.len(), outcomes=covered.count(), misses=(~covered).sum(),
        width=(pl.col("upper") - pl.col("lower")).filter(covered.is_not_null()).mean(),
    )  # fmt: skip
    actual = summary.symbols[expected.columns]
    assert_frame_equal(actual, expected, check_row_order=False, check_dtypes=False)
    pairs = [(0.95, 4), (0.8, 4), (0.95, 1), (0.8, 1)]
    assert summary.pairs["confidence", "horizon"].rows() == pairs
    assert summary.coverage == summary.to_dict()["pairs"][0]["coverage"]
    assert summary.select_pair(0.8, 1).coverage == pytest.approx(0.8, abs=0.02)
    assert summary.symbols["kupiec_p"].min() > 0.01  # each is tested at its own level
    assert str(summary).count("intervals covered") == 5  # and the portfolio's
    assert "(2 symbols, " in str(summary)


def test_plot_shows_the_requested_pair():
    result = Engine(**PAIRS).run(TICKS)
    figure = result.plot("SYN1", confidence=0.8, horizon=1)
    rows = result.intervals.filter(symbol="SYN1", confidence=0.8, horizon=1).drop_nulls("realised")
    assert figure.layout.title.text == "SYN1: 80% intervals, 1 step ahead"
    assert figure.data[0].y.tolist() == pytest.approx(rows["lower"].to_list())
    with pytest.raises(SettingsError, match=r"confidence=0\.9 at horizon=4 is not in this result"):
        result.plot("SYN1", confidence=0.9)


@pytest.mark.parametrize("settings", [{"selector": None}, {"differences": True}], ids=str)
def test_summary_without_selections_has_no_portfolio_or_note(settings):
    summary = Engine(**settings).run(synthetic_ticks(300, 2)).summary()
    assert summary.notes == ()
    assert "ortfolio" not in str(summary)
    assert summary.coverage == pytest.approx(0.9, abs=0.03)


def test_differences_are_amounts_whose_terciles_do_not_depend_on_the_unit():
    result = Engine(differences=True).run(SPREAD)
    summary, scaled = result.summary(), SPREAD.with_columns(pl.col("price") / 2**16)
    assert f" {summary.symbols['width'][0]:,.0f} " in str(summary)
    assert "%" not in result.plot("SYN0").layout.yaxis.tickformat
    columns = "calm", "turbulent"
    expected = Engine(differences=True).run(scaled).summary().symbols[columns]
    assert_frame_equal(summary.symbols[columns], expected, abs_tol=0.005)


@pytest.mark.slow
def test_report_shows_each_pair_and_the_risk_backtest(tmp_path):
    result = Engine(differences=True, **PAIRS).run(SPREAD, positions={"SYN0": 2})
    result.report(tmp_path / "report.html")
    with open_page(tmp_path / "report.html") as page:
        page.select_option("#picker", "SYN0: 80% intervals, 1 step ahead")
        rows = result.intervals.filter(confidence=0.8, horizon=1).drop_nulls("realised")
        plotted = page.evaluate("document.getElementById('symbol').data[0].y")
        assert plotted == pytest.approx(rows["lower"].to_list())
        text = page.inner_text("main")
        assert "95% intervals, 4 steps ahead" in text
        assert "P&L against VaR" in text
        assert "Portfolio" not in text
