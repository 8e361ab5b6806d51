import json

import polars as pl
import pytest
from typer.testing import CliRunner

from stream_cpps import Engine, UserError, synthetic_ticks
from stream_cpps.cli.app import build_app
from stream_cpps.cli.commands import risk as risk_command
from stream_cpps.cli.risk_replay import RiskReplay
from stream_cpps.io.reader import TickChunks
from tests.support.browser import open_page

TICKS = synthetic_ticks(700, 3, spacing="1d")
BOOK = "Ticker,Shares\nSYN0,100\nSYN1,-250\n"
QUANTITIES = {"SYN0": 100, "SYN1": -250}
IS_SPLIT = (pl.col("symbol") == "SYN0") & (pl.int_range(pl.len()) >= 1500)  # from 2025-05-15


@pytest.fixture
def run_risk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(risk_command, "unwind_on_signals", lambda: None)

    def run_command(*flags, ticks=TICKS, book=BOOK):
        ticks.write_parquet("prices.parquet")
        (tmp_path / "book.csv").write_text(book)
        arguments = ["risk", "prices.parquet", "--positions", "book.csv", *flags]
        result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in flags else result.stdout

    return run_command


def test_risk_matches_the_library(run_risk):
    output, engine = run_risk("--json", "--multipliers", "SYN1=5"), Engine(multipliers={"SYN1": 5})
    summary = engine.run(TICKS, positions=QUANTITIES).summary().to_dict()
    assert (output["backtest"], output["exceptions"]) == (
        summary["risk"],
        summary["risk_exceptions"],
    )
    for row in output["risk"]:
        expected = engine.get_risk(confidence=row["confidence"], horizon=row["horizon"])
        assert row == {name: getattr(expected, name) for name in row}
    short, price = output["positions"][0], TICKS["price"][-2]
    assert (short["symbol"], short["price"], short["stale"]) == ("SYN1", price, False)
    assert short["market_value"] == pytest.approx(-250 * 5 * price)
    assert short["standalone_var"] == engine.get_risk({"SYN1": -250}).value_at_risk


def test_risk_takes_undated_quantities_to_include_every_split(run_risk, tmp_path):
    (tmp_path / "splits.csv").write_text("time,symbol,ratio\n2025-05-15,SYN0,4\n")
    unadjusted = TICKS.with_columns(
        pl.col("price") * pl.when(IS_SPLIT | (pl.col("symbol") != "SYN0")).then(1).otherwise(4)
    )
    actual = run_risk("--json", "--adjustments", "splits.csv", ticks=unadjusted)
    expected = run_risk("--json")
    for name in ("positions", "backtest"):
        assert actual[name] == [pytest.approx(row) for row in expected[name]]


def test_risk_uses_a_snapshot_dated_after_the_last_price_and_its_split(run_risk, tmp_path):
    (tmp_path / "splits.csv").write_text("time,symbol,ratio\n2025-12-01,SYN0,4\n")
    book = "date,symbol,qty\n2025-01-01,SYN2,7\n2025-12-01,SYN0,400\n2025-12-01,SYN1,-250\n"
    actual = run_risk("--json", "--adjustments", "splits.csv", book=book)
    assert actual["positions_time"] == "2025-12-01T00:00:00Z"
    assert actual["market_value"] == pytest.approx(run_risk("--json")["market_value"])
    for row in actual["positions"]:
        assert row["market_value"] == pytest.approx(row["quantity"] * row["price"])
    assert {row["symbol"] for row in actual["positions"]} == {"SYN0", "SYN1"}


def test_risk_of_a_history_does_not_depend_on_chunk_boundaries():
    times = TICKS["time"].gather([900, 900, 1200, 1530, 1800])
    positions = pl.DataFrame(
        {
            "time": times,
            "symbol": [f"SYN{i}" for i in (0, 1, 2, 0, 1)],
            "quantity": [1.0, -2, 3, 0, 5],
        }
    )
    chunks = TickChunks(TICKS, rows=300)
    assert len([*chunks]) > 5
    actual = RiskReplay(Engine().settings, chunks, positions, None).measure_risk([], lambda _: None)
    expected = Engine().run(TICKS, positions=positions).summary()
    assert actual.summary.to_dict()["risk"] == expected.to_dict()["risk"]
    assert actual.positions["symbol", "quantity"].rows() == [("SYN1", 5)]


def test_risk_flags_a_missing_last_price_and_scores_the_last_day(run_risk):
    is_last = pl.col("time") == TICKS["time"][-1]
    ticks = TICKS.filter(~is_last | (pl.col("symbol") != "SYN1"))
    ticks = ticks.with_columns(pl.col("price") * pl.when(is_last).then(0.5).otherwise(1))
    output = run_risk("--json", ticks=ticks)
    assert {row["symbol"]: row["stale"] for row in output["positions"]}["SYN1"]
    assert output["exceptions"][-1]["time"] == "2025-11-30T00:00:00Z"
    assert "SYN1 on 2025-11-29" in output["notes"][0]
    assert "The last price of SYN0 is a jump" in output["notes"][1]


def test_risk_prints_in_80_columns_at_the_requested_levels(run_risk):
    text = run_risk("--confidence", "0.95,0.99", "--horizon", "5", "--differences")
    assert max(map(len, text.splitlines())) <= 80
    assert "Contributions to the 5-day 95% VaR" in text
    assert "one currency" in text


def test_risk_of_a_flat_book_is_zero(run_risk):
    book = "date,symbol,quantity\n2025-06-01,SYN0,5\n2025-07-01,SYN0,0\n"
    assert run_risk("--json", book=book)["risk"][0]["value_at_risk"] == 0
    assert "0 positions" in run_risk("--report", "report.html", book=book)


@pytest.mark.parametrize(
    ("flags", "inputs", "message"),
    [
        ((), {"book": BOOK + "syn2,1\n"}, r"no prices: 'syn2' \(did you mean 'SYN2'\?\)"),
        (
            (),
            {"ticks": TICKS.filter((pl.col("symbol") != "SYN1") | (pl.int_range(pl.len()) > 2090))},
            "'SYN1' has a position but has not warmed up",
        ),
        ((), {"ticks": TICKS[:600]}, "needs 250 scored rounds"),
        ((), {"book": "Ticker,Amount held\nSYN0,1\n"}, "--position-columns quantity=NAME"),
        (("--confidence", "99"), {}, r"confidence is \[99.0\]"),
        (("--report", "book.csv"), {}, "is an input"),
    ],
)
def test_risk_error_names_the_cause(run_risk, flags, inputs, message):
    with pytest.raises(UserError, match=message):
        run_risk(*flags, **inputs)


@pytest.mark.slow
def test_risk_report_shows_the_figures_and_escapes_markup(run_risk, tmp_path):
    name = "<img src=x>"
    ticks = TICKS.with_columns(pl.col("symbol").replace({"SYN1": name}))[:-2]
    output = run_risk("--json", "--report", "r.html", ticks=ticks, book=BOOK.replace("SYN1", name))
    with open_page(tmp_path / "r.html") as page:
        headline = page.inner_text("h1").replace(",", "")
        assert float(headline.split()[5]) == pytest.approx(output["risk"][0]["value_at_risk"], 1e-3)
        assert "one currency" in page.inner_text("main")
        assert f"{name} (stale)" in page.text_content("#contributions")
        page.select_option("#risk-picker", "1-day 97.5%")
        exceptions = [
            x for x in output["exceptions"] if (x["confidence"], x["horizon"]) == (0.975, 1)
        ]
        plotted = page.evaluate("document.getElementById('pnl').data.at(-1).y")
        assert plotted == [row["pnl"] for row in exceptions]
        dates = page.locator(".risk-panel:visible td:first-child").all_inner_texts()
        assert dates == [row["time"][:10] for row in reversed(exceptions)]
