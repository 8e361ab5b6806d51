import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from stream_cpps import UserError, synthetic_ticks
from stream_cpps.cli.app import build_app
from tests.support.browser import open_page

pytestmark = pytest.mark.slow


@pytest.fixture
def signals(tmp_path, monkeypatch):
    """Run the command in this process, on an autocorrelated series and a random walk."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stream_cpps.cli.commands.signals.unwind_on_signals", lambda: None)
    ticks = synthetic_ticks(3000, 2, volatility=0.001, autocorrelation=[0.95, 0], spacing="1h")
    ticks.write_csv("prices.csv")

    def run_command(*arguments, file="prices.csv"):
        line = ["signals", str(file), *arguments]
        result = CliRunner().invoke(build_app(), line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run_command


def test_json_is_the_only_stdout_output(signals, cli):
    metrics = json.loads(cli("signals", "prices.csv", "--only", "SYN0", "--json").stdout)
    assert metrics["steps"] == sum(metrics["sets"].values()) == 3000 - 24 - 5
    assert metrics["trade_rate"] > 0.3
    assert metrics["trade_accuracy"] > 0.75
    assert metrics["coverage"] == pytest.approx(0.9, abs=0.01)


def test_summary_shows_no_edge_in_a_random_walk(signals):
    text = " ".join(signals("--only", "SYN1").split())
    assert text.startswith("No edge shown.")
    assert "A 90% set does not mean that 90% of trades are correct" in text
    assert signals("--only", "SYN0").startswith("Accuracy above")


def test_bid_ask_bounce_is_not_reported_as_an_edge(signals):
    sides = np.random.default_rng(0).choice([0.999, 1.001], 5000)
    ticks = synthetic_ticks(5000, volatility=0.0003)
    ticks.with_columns(pl.col("price") * sides).write_csv("trades.csv")
    metrics = signals("--json", file="trades.csv")
    immediate, late = metrics["tester"], metrics["late_tester"]
    assert immediate["profit"] > 5 * immediate["profit_error"]
    assert late["profit"] < late["profit_error"]
    text = signals(file="trades.csv")
    assert text.startswith("An edge that is gone one step later.")
    assert "may not be executable" in text


def test_split_is_reported_and_can_be_adjusted(signals, tmp_path):
    ticks = pl.read_csv("prices.csv")
    later = (pl.col("time") >= "2024-03-01") & (pl.col("symbol") == "SYN1")
    ticks.with_columns(pl.col("price") / (1 + 3 * later)).write_csv("raw.csv")
    (tmp_path / "splits.csv").write_text("time,symbol,ratio\n2024-03-01,SYN1,4\n")
    assert "SYN1 on 2024-03-01" in " ".join(signals(file="raw.csv").split())
    assert signals("--adjustments", "splits.csv", "--json", file="raw.csv") == signals("--json")


@pytest.mark.parametrize(
    ("growth", "note"), [(1.0, "lower --markup"), (1.001, "one direction only")]
)
def test_constant_or_monotonic_prices_get_a_note(signals, growth, note):
    synthetic_ticks(500).with_columns(price=growth ** pl.int_range(500)).write_csv("monotonic.csv")
    assert note in " ".join(signals(file="monotonic.csv").split())


def test_no_trades_is_null(signals):
    metrics = signals("--alpha", "0.0001", "--json", "--report", "report.html")
    assert (metrics["trade_rate"], metrics["trade_accuracy"], metrics["coverage"]) == (0, None, 1)


def test_settings_from_flags_and_toml(signals, tmp_path):
    (tmp_path / "own.toml").write_text('horizon = 2\nevery = "2h"\n[signals]\nmarkup = 0.001\n')
    flags = signals("--horizon", "2", "--every", "2h", "--markup", "0.001", "--json")
    assert flags == signals("--config", "own.toml", "--json")
    assert flags["steps"] == 2 * (1499 - 21 - 2)


def test_forward_period_limits_the_output_file(signals, tmp_path):
    metrics = signals("--forward", "2024-03-01", "--out", "signals.jsonl", "--json")
    first = json.loads((tmp_path / "signals.jsonl").read_text().splitlines()[0])
    assert metrics["start"] == first["time"] == "2024-03-01T00:00:00Z"


def test_export_and_report(signals, tmp_path):
    metrics = signals("--only", "SYN0", "--export", "models", "--report", "report.html", "--json")
    assert metrics["steps"] == 900 - 5
    assert len(list((tmp_path / "models").iterdir())) == 4
    with open_page(tmp_path / "report.html") as page:
        assert page.locator(".plot").count() == 2
        assert f"{metrics['trade_accuracy']:.1%} ±" in page.inner_text("main")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--meta", "one symbol"),
        ("--only EURUSD", "SYN0, SYN1"),
        ("--every 1w", "Use more rows"),
        ("--forward soon", "must be a fraction"),
        ("--markup -1", "markup is -1"),
        ("--horizon 0", "horizon is 0"),
        ("--stop 0", "stop is 0"),
        ("--export prices.csv", "is a file"),
        ("--export models", "one symbol"),
        ("--out prices.csv", "is an input"),
    ],
)
def test_invalid_option_raises_and_writes_nothing(signals, tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        signals(*arguments.split(), "--report", "report.html")
    assert [path.name for path in tmp_path.iterdir()] == ["prices.csv"]


def test_real_hourly_rates_are_covered(signals, real_data):
    metrics = signals("--json", file=real_data / "series" / "eurusd_hourly.csv.gz")
    assert metrics["coverage"] == pytest.approx(0.9, abs=0.004)
    assert metrics["trade_accuracy"] < 0.56
