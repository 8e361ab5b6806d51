import numpy as np
import polars as pl
import pytest

from stream_cpps import Engine, InputError, LowerTail
from tests.support.browser import open_page
from tests.support.results import generate_volatile_ticks


def test_plot_shows_one_symbols_intervals_exceptions_and_alarms():
    result = Engine().run(generate_volatile_ticks())
    rows = result.intervals.filter(symbol="SYN1").drop_nulls("realised")
    lower, upper, returns, exceptions, alarms, coverage, alpha = result.plot("SYN1").data
    np.testing.assert_array_equal(lower.x, rows["time"].to_numpy())
    for actual, name in [(lower.y, "lower"), (upper.y, "upper"), (returns.y[::2], "realised")]:
        np.testing.assert_allclose(actual, rows[name], rtol=1e-6)
    np.testing.assert_allclose(exceptions.y, rows.filter(covered=False)["realised"], rtol=1e-6)
    np.testing.assert_allclose(alpha.y[::2], rows["alpha"], rtol=1e-6)
    expected = rows["covered"].cast(pl.Float64).rolling_mean(100)
    np.testing.assert_allclose(coverage.y[::2], expected, rtol=1e-6)
    assert list(alarms.text) == result.alarms.filter(symbol="SYN1")["detail"].to_list() != []


def test_plot_downsamples_a_long_series_and_keeps_the_worst_exception():
    result = Engine(tails=LowerTail()).run(generate_volatile_ticks(20_000, 1))
    _, upper, _, exceptions, *_ = result.plot("SYN0").data
    assert len(upper.x) <= 4096
    assert np.isfinite(upper.y).all()
    worst = result.intervals.filter(covered=False)["realised"].min()
    assert exceptions.y.min() == pytest.approx(worst)


def test_plot_names_a_symbol_that_it_cannot_show():
    result = Engine(warmup=100).run(generate_volatile_ticks(50))
    with pytest.raises(InputError, match=r"symbol='syn0' is not in this result.*'SYN0', 'SYN1'"):
        result.plot("syn0")
    with pytest.raises(InputError, match="symbol='SYN0' has no scored interval"):
        result.plot("SYN0")


@pytest.mark.slow
def test_plot_matches_the_report_and_escapes_markup(tmp_path):
    symbol = "<b>A&amp;"
    result = Engine().run(generate_volatile_ticks(symbols=1).with_columns(symbol=pl.lit(symbol)))
    result.report(report_path := tmp_path / "report.html")
    figure = result.plot(symbol)
    with open_page(report_path) as page:
        traces = page.evaluate("document.getElementById('symbol').data")
    for expected, actual in zip(traces, figure.data, strict=True):
        np.testing.assert_allclose(actual.y, np.array(expected["y"], float), rtol=1e-6)
    figure.write_html(plot_path := tmp_path / "plot.html")
    with open_page(plot_path) as page:
        assert page.text_content(".gtitle") == f"{symbol}: 90% intervals"
