import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from subprocess import PIPE

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_cpps import Engine, UserError, sample_path, synthetic_ticks
from stream_cpps.cli import result_writer
from stream_cpps.cli.app import build_app
from stream_cpps.config.signals import Signals
from stream_cpps.evaluation.frames import FRAMES
from stream_cpps.events import to_json_lines
from tests.support.results import generate_volatile_ticks

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "stream_cpps"]
TICKS = generate_volatile_ticks(300)


@pytest.fixture
def directory(tmp_path):
    TICKS.write_parquet(tmp_path / "prices.parquet")
    (tmp_path / "settings.toml").write_text("alpha = 0.2")
    (tmp_path / "splits.csv").write_text("time,symbol,ratio\n2024-07-01,SYN1,2\n")
    (tmp_path / "soft").symlink_to("prices.parquet")
    (tmp_path / "hard").hardlink_to(tmp_path / "prices.parquet")
    (tmp_path / "old.jsonl").write_text("kept")
    return tmp_path


def read_directory(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


def test_demo_fits_80_columns_and_imports_no_heavy_library(cli):
    process = cli("demo", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "COLUMNS": "80"})
    lines = [line.rstrip() for line in process.stdout.splitlines()]
    assert lines == str(Engine().run(sample_path()).summary()).splitlines()
    assert {"EURCHF", "MaxPortfolioLowerBound", "equal", "Alarms:"} <= set(process.stdout.split())
    loaded = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "polars" in loaded
    assert not loaded & {"scipy.stats", "pandas", "plotly", "jinja2", "rich.progress"}


def test_replay_outputs_match_the_library(cli, directory):
    process = cli(
        "replay", "prices.parquet", "--config", "settings.toml", "--adjustments", "splits.csv",
        "--json", "--out", "old.jsonl", "--frames", "f[1]", "--report", "r.html", "--threads", 1,
        "--signals", "Signals",
    )  # fmt: skip
    assert process.returncode == 0, process.stderr
    events = []
    engine = Engine(0.2, signals=Signals())
    result = engine.run(TICKS, adjustments=directory / "splits.csv", on_events=events.extend)
    assert not result.selections.equals(Engine(0.2).run(TICKS).selections)
    assert json.loads(process.stdout) == result.summary().to_dict()
    assert (directory / "old.jsonl").read_bytes() == to_json_lines(events)
    written = read_directory(directory / "f[1]")
    assert written.keys() == {f"{name}.parquet" for name in FRAMES if name != "risk"}
    for name, frame in result.frames().items():
        assert_frame_equal(pl.read_parquet(written[f"{name}.parquet"]), frame)
    assert "80% intervals" in (directory / "r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("prices.parquet --out prices.parquet", "is an input"),
        ("prices.parquet --report soft", "is an input"),
        ("prices.parquet --out hard", "is an input"),
        ("*.parquet --out ./prices.parquet", "is an input"),
        ("prices.parquet --config settings.toml --out settings.toml", "is an input"),
        ("prices.parquet --adjustments splits.csv --report splits.csv", "is an input"),
        ("prices.parquet --out a --report ./a", "written by --out too"),
        ("prices.parquet --out f/alarms.parquet --frames f", "written by --out too"),
        ("prices.parquet --out f --frames f", "Is a directory"),
        ("prices.parquet --out .", "is a directory"),
        ("prices.parquet --frames old.jsonl", "is a file"),
        ("settings.toml --frames f --out old.jsonl --report no/r.html", "no/r.html"),
        ("settings.toml --frames f --out old.jsonl --report r.html", "settings.toml"),
        ("absent.csv --out old.jsonl", "absent.csv"),
    ],
)
def test_invalid_arguments_name_the_cause_and_change_no_file(
    directory, monkeypatch, arguments, cause
):
    before = read_directory(directory)
    monkeypatch.chdir(directory)
    monkeypatch.setattr(result_writer, "unwind_on_signals", lambda: None)  # keep pytest's handlers
    with pytest.raises((UserError, OSError), match=cause):
        build_app()(["replay", *arguments.split()], standalone_mode=False)
    assert read_directory(directory) == before


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_replay_leaves_no_file(directory, signal_number):
    before = read_directory(directory)
    outputs = ["--out", "/dev/stdout", "--report", "old.jsonl", "--frames", "f"]
    with subprocess.Popen(
        [*COMMAND, "replay", "prices.parquet", *outputs], cwd=directory, stdout=PIPE, stderr=PIPE
    ) as process:
        # The replay blocks on the full pipe, so it is still running.
        assert process.stdout.read(1) == b"{"
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal_number
    assert read_directory(directory) == before


def test_chunked_replay_shows_progress_and_matches_one_run(tmp_path):
    ticks = synthetic_ticks(20_000, 30).sort("symbol", "time")
    ticks.write_parquet(tmp_path / "stacked.parquet")
    script = "from stream_cpps.cli import app, console; console.PROGRESS_DELAY = 0; app.main()"
    terminal, child_terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", script, "replay", "stacked.parquet", "--json", "--horizon", "3"],
        cwd=tmp_path, stdout=PIPE, stderr=child_terminal, env=os.environ | {"TERM": "xterm"},
    ) as process:  # fmt: skip
        os.close(child_terminal)
        output = b""
        with suppress(OSError):  # Linux raises EIO once the child has closed the terminal
            while text := os.read(terminal, 1 << 16):
                output += text
        os.close(terminal)
        assert json.load(process.stdout) == Engine(horizon=3).run(ticks).summary().to_dict()
    assert b"Replaying" in output
