"""Each feature through each entry point, on 1, 20 and 5,000 symbols: python benchmarks/features.py

Cells are speedups over river. Small inputs and whole processes follow, in milliseconds.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from river import linear_model
from timing import (
    convert_to_rows,
    measure_min_seconds,
    print_table,
    run_river_jackknife,
    run_stream,
    run_updates,
)

import stream_cpps as cpps
from stream_cpps import Engine, synthetic_ticks

SIZES = {1: 50_000, 20: 100_000, 5000: 1_000_000}  # symbols: ticks, at least 200 steps each
FEATURES = {
    "default": {},
    "`selector=None`": {"selector": None},
    "positions, with four `Risk` events a round": {"positions": True},
    "`alpha=[0.1, 0.01]`, `horizon=[1, 10]`": {"alpha": [0.1, 0.01], "horizon": [1, 10]},
    "a feature in the scale": {"scale": cpps.VolatilityMix(features=["vix"])},
    "`NoForecast`, `Unscaled`": {"forecaster": cpps.NoForecast(), "scale": cpps.Unscaled()},
    "`Ewma`": {"scale": cpps.Ewma()},
    "`DtACI`": {"calibrator": cpps.DtACI()},
    "`PID`": {"calibrator": cpps.PID()},
    "`Rolling`": {"calibrator": cpps.Rolling()},
    "`Split`": {"calibrator": cpps.Split(50, 49)},
    "`TwoTails`": {"tails": cpps.TwoTails()},
    "`horizon=10`": {"horizon": 10},
    '`every="1m"`, one tick a bar': {"every": "1m"},
    '`every="10m"`': {"every": "10m", "warmup": 10},
    "`EqualWeight`": {"selector": cpps.EqualWeight()},
    "`TopK`": {"selector": cpps.TopK()},
    "`RiskBudget`": {"selector": cpps.RiskBudget()},
    "`RiskParity`": {"selector": cpps.RiskParity()},
    "`Signals`": {"signals": cpps.Signals()},
    "a rule in Python": {"selector": lambda view: dict.fromkeys(list(view.outlooks)[:1], 1.0)},
    "a river forecaster": {"forecaster": linear_model.LinearRegression()},
}


def generate_ticks(ticks, symbols):
    return synthetic_ticks(
        ticks // symbols, symbols, volatility=0.002, autocorrelation=-0.1, seed=8
    )


def build_engine(symbols, positions=False, **settings):
    engine = Engine(**settings)
    if positions:
        engine.set_positions(dict.fromkeys(symbols, 100), cash=0)
    return engine


def run_updates_with_features(engine, rows):
    update, features = engine.update, {"vix": 20.0}
    for timestamp, symbol, price in rows:
        update(timestamp, symbol, price, features=features)


def time_entry_points(settings, ticks, rows):
    """Return seconds per tick for river, `update`, `stream` and `run`."""
    peer_rows = convert_to_rows(generate_ticks(20_000, 20))
    create_engine = partial(build_engine, ticks["symbol"].unique().to_list(), **settings)
    update_all = run_updates
    if getattr(settings.get("scale"), "features", None):
        ticks, update_all = ticks.with_columns(vix=20.0), run_updates_with_features
    create_engine().run(ticks[:1000])
    seconds = measure_min_seconds(
        lambda: run_river_jackknife(peer_rows),
        lambda: update_all(create_engine(), rows),
        lambda: run_stream(create_engine(), ticks),
        lambda: create_engine().run(ticks),
        repeats=3 if len(rows) < 500_000 else 1,
    )
    return seconds[0] / len(peer_rows), *(total / len(rows) for total in seconds[1:])


def measure_features():
    tables = [generate_ticks(ticks, symbols) for symbols, ticks in SIZES.items()]
    inputs = [(table, convert_to_rows(table)) for table in tables]
    for name, settings in FEATURES.items():
        costs = [time_entry_points(settings, *arguments) for arguments in inputs]
        yield [
            name,
            *(
                " / ".join(f"{c[0] / c[entry_point]:.1f}" for c in costs)
                for entry_point in (1, 2, 3)
            ),
        ]


def build_jobs(ticks, directory):
    path, engine = directory / "ticks.csv", Engine()
    ticks.write_csv(path)
    result = engine.run(ticks)
    engine.set_positions(dict.fromkeys(ticks["symbol"].unique().to_list(), 100), cash=1e6)

    def build_replay_job(*options):
        command = [sys.executable, "-m", "stream_cpps", "replay", path, *options]
        return lambda: subprocess.run(command, capture_output=True, check=True)

    return {
        "`read_ticks`, CSV": lambda: cpps.read_ticks(path),
        "`run`": lambda: Engine().run(ticks),
        "`summary`": result.summary,
        "`report`": lambda: result.report(directory / "report.html"),
        "`get_orders`": engine.get_orders,
        "`save`": lambda: engine.save(directory / "engine"),
        "`load`": lambda: Engine.load(directory / "engine"),
        "`stream-cpps replay`": build_replay_job(),
        "... with `--out`": build_replay_job("--out", directory / "events.jsonl"),
        "... with `--report`": build_replay_job("--report", directory / "report.html"),
    }


def print_job_table():
    shapes = [(1000, 1), (2_000_000, 1), (2_000_000, 20), (2_000_000, 5000)]
    columns = {}
    for ticks, symbols in shapes:
        with tempfile.TemporaryDirectory() as directory:
            jobs = build_jobs(generate_ticks(ticks, symbols), Path(directory))
            seconds = measure_min_seconds(*jobs.values(), repeats=2)
        columns[f"{ticks:,} ticks, {symbols:,} symbol{'s' * (symbols > 1)}"] = [
            f"{s * 1000:,.{0 if s >= 0.01 else 2}f}" for s in seconds
        ]
    print_table(["Job, in ms", *columns], zip(jobs, *columns.values(), strict=True))


if __name__ == "__main__":
    print_table(["Feature", "`update`", "`stream`", "`run`"], measure_features())
    print()
    print_job_table()
