"""The exported MQL5 advisor, compiled as C++ and run against a simulated broker."""

import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from stream_cpps import MetaLabelling, Signals, export_strategy, synthetic_ticks

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]

FORWARD_START = 1400
# Each bar opens at the previous close, so its range includes that price.
_ENDS = pl.col("price"), pl.col("price").shift()
BARS = synthetic_ticks(2000, volatility=0.001, autocorrelation=0.7, spacing="1h").with_columns(
    high=pl.max_horizontal(_ENDS) * 1.0004, low=pl.min_horizontal(_ENDS) * 0.9996
)
DEFAULT_ARGUMENTS = {
    "start": FORWARD_START, "lots": 0, "is_netting": 0, "min_volume": 0.01, "stops_level": 0,
    "spread": 0, "bar_seconds": 3600, "user_entry": 0, "user_exit": 0,
}  # fmt: skip


def translate_to_cpp(source):
    """Rewrite the declarations that C++ lacks. Statements stay as they are."""
    for pattern, replacement in [
        (r"#include .*|^input ", ""),
        (r'#resource (".*") as uchar (\w+)\[\]', r"string \2 = \1;"),
        (r"double (&?\w+)\[\]", r"std::vector<double> \1"),
    ]:
        source = re.sub(pattern, replacement, source, flags=re.M)
    prototypes = re.findall(r"^\w+ \w+\(.*\)$", source, re.M)
    return "".join(f"{prototype};\n" for prototype in prototypes) + source


@pytest.fixture(scope="module", params=[{}, {"stop": 0.002, "take": np.inf}], ids=str)
def export(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("advisor")
    booster = HistGradientBoostingClassifier(max_iter=10, early_stopping=False)
    signals = Signals((3, 10, 120), markup=0)
    strategy = MetaLabelling(signals=signals, booster=booster, **request.param).fit(BARS)
    export_strategy(strategy, directory)
    (directory / "advisor.hpp").write_text(
        translate_to_cpp((directory / "advisor.mq5").read_text())
    )
    np.savetxt(directory / "bars.txt", BARS.select("price", "high", "low").to_numpy())
    main_path = Path(__file__).with_name("mql5_main.cpp")
    subprocess.run(
        ["g++", "-std=c++17", "-I.", main_path, "-o", "advisor"], cwd=directory, check=True
    )
    return directory, strategy


def run_advisor(export, **arguments):
    """Return the fields of the broker's output lines, by their first word."""
    directory, events = export[0], defaultdict(list)
    sessions = {path.name: onnxruntime.InferenceSession(path) for path in directory.glob("*.onnx")}
    command = [directory / "advisor", *map(str, (DEFAULT_ARGUMENTS | arguments).values())]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=directory, text=True, **pipes) as process:
        for kind, *fields in map(str.split, process.stdout):
            if kind == "onnx":
                [[outputs]] = sessions[fields[0]].run(None, {"X": np.float32([fields[1:]])})
                print(*outputs.tolist(), file=process.stdin, flush=True)
            else:
                events[kind].append(fields)
    assert process.returncode == 0
    return events


def parse_trades(events):
    schema = {"origin": str, "entry": int, "exit": int, "volume": float, "gain": float}
    return pl.DataFrame(events["closed"], dict.fromkeys(schema, str), orient="row").cast(schema)


@pytest.mark.parametrize(
    "broker", [{}, {"is_netting": 1, "min_volume": 1}, {"stops_level": 2}], ids=str
)
def test_advisor_trades_match_tester(export, broker):
    strategy = export[1]
    steps = strategy.forward().with_columns(time=pl.int_range(pl.len()))
    expected = strategy.config.tester.trade(steps).filter(pl.col("closed") < len(BARS) - 1)
    events = run_advisor(export, **broker)
    actual = parse_trades(events)[: len(expected)]
    assert len(expected) > 50
    assert {"stop", "time"} <= set(expected["exit"])
    assert not events["log"]
    # An order at one bar's close is placed on the next bar's first tick.
    assert actual["entry"].to_list() == (expected["opened"] + 1).to_list()
    assert actual["exit"].to_list() == (expected["closed"] + (expected["exit"] == "time")).to_list()
    assert (
        actual["volume"].to_list()
        == (expected["position"] * broker.get("min_volume", 0.01)).to_list()
    )
    assert actual["gain"].to_list() == pytest.approx(
        expected["profit"].to_list(), abs=1e-4
    )  # a tick
    assert ("broker" in actual["origin"]) == ("stops_level" not in broker)


def test_stops_level_is_measured_from_the_closing_quote(export):
    events = run_advisor(export, stops_level=0.3, spread=0.2)
    assert len(events["opened"]) > 50
    assert not events["log"]
    assert all(float(stop) > 0 for _, stop, _ in events["opened"])


@pytest.mark.parametrize("is_advisor_first", [False, True])
def test_netting_account_position_of_the_user_is_never_traded(export, is_advisor_first):
    baseline = parse_trades(run_advisor(export))
    entry = baseline["entry"][5] if is_advisor_first else FORWARD_START
    events = run_advisor(export, is_netting=1, user_entry=entry, user_exit=1700)
    [position] = parse_trades(events).filter(pl.col("exit").is_between(entry + 1, 1700)).to_dicts()
    assert position["origin"] == "user"
    assert position["volume"] == pytest.approx(5 + is_advisor_first * baseline["volume"][5])
    bars = [int(bar) for bar, _, _ in events["opened"]]
    assert not [bar for bar in bars if entry < bar <= 1700]
    assert max(bars) > 1700
    assert len(events["alert"]) == 1


def test_hedging_account_position_of_the_user_is_ignored(export):
    trades = parse_trades(run_advisor(export, user_entry=FORWARD_START, user_exit=1700))
    assert trades.filter(origin="user").select("exit", "volume").rows() == [(1700, 5)]
    assert trades.filter(pl.col("origin") != "user").equals(parse_trades(run_advisor(export)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lots": 0.01, "min_volume": 0.1}, "Lots must be from 0.1 to 100 in steps of 0.1"),
        ({"lots": 0.25, "min_volume": 0.1}, "got 0.25"),
        ({"lots": 101}, "got 101"),
        ({"bar_seconds": 60}, "steps of 3600 seconds"),
    ],
)
def test_invalid_volume_or_timeframe_prevents_start(export, arguments, message):
    events = run_advisor(export, **arguments)
    assert message in " ".join(*events["log"])
    assert not events["opened"]


def test_valid_volume_is_traded(export):
    assert set(parse_trades(run_advisor(export, lots=0.3, min_volume=0.1))["volume"]) == {-0.3, 0.3}
