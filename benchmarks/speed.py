"""The default engine per entry point, against river and MAPIE: python benchmarks/speed.py"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import peers
from timing import (
    convert_to_rows,
    measure_min_seconds,
    print_table,
    run_river_jackknife,
    run_stream,
    run_updates,
)

import stream_cpps
from stream_cpps import Engine, synthetic_ticks

SEED = 2027
PER_SYMBOL = {"symbols", "series", "calibrators", "windows"}
BASELINE_SCRIPT = """
import numba, polars
@numba.njit(cache=True)
def add(x): return x + 1
add(1)
"""


def generate_ticks(ticks, symbols):
    return synthetic_ticks(ticks // symbols, symbols, volatility=0.001, seed=SEED)


def run_engine(ticks, threads, settings):
    Engine(**settings).run(ticks, threads=threads)


def print_entry_point_table():
    small, large, huge = (
        generate_ticks(200_000, 20),
        generate_ticks(2_000_000, 20),
        generate_ticks(10_000_000, 100),
    )
    rows, returns = (
        convert_to_rows(small),
        np.random.default_rng(SEED).normal(0, 0.01, peers.TEST_START + 500),
    )
    jobs = {
        "river's `RegressionJackknife`": (len(rows), lambda: run_river_jackknife(rows)),
        "MAPIE's ACI, step by step": (
            500,
            lambda: deque(peers.iterate_mapie_intervals(returns, 0.1), 0),
        ),
        "`update`, 20 symbols": (len(rows), lambda: run_updates(Engine(), rows)),
        "`stream(Replay(...))`, 20 symbols": (len(rows), lambda: run_stream(Engine(), small)),
    }
    for name, ticks, threads, settings in [
        ("one core, 20 symbols, 170,000 ticks", generate_ticks(170_000, 20), 1, {}),
        ("one core, one symbol, 170,000 ticks", generate_ticks(170_000, 1), 1, {}),
        ("one core, 20 symbols, 2 million ticks", large, 1, {}),
        ("two cores, 100 symbols, 10 million ticks", huge, 2, {}),
        ("two cores, 100 symbols, 10 million ticks, `selector=None`", huge, 2, {"selector": None}),
    ]:
        job = len(ticks), partial(run_engine, ticks, threads, settings)
        jobs[f"`run`, {name}"] = job
        if ticks is huge:
            # A virtual machine may return idle pages to its host and be slow to fault them in.
            jobs[f"`run`, {name}, repeated immediately"] = job
    seconds = measure_min_seconds(*(job for _, job in jobs.values()))
    seconds_per_tick = [
        total / ticks for total, (ticks, _) in zip(seconds, jobs.values(), strict=True)
    ]
    print_table(
        ["Entry point", "ns per tick", "Speedup over river", "Speedup over MAPIE"],
        [
            [
                name,
                f"{cost * 1e9:,.0f}",
                f"{seconds_per_tick[0] / cost:.3g}",
                f"{seconds_per_tick[1] / cost:,.0f}",
            ]
            for name, cost in zip(jobs, seconds_per_tick, strict=True)
        ],
    )


def measure_latency():
    update, clock, latencies = Engine().update, time.perf_counter_ns, []
    for timestamp, symbol, price in convert_to_rows(generate_ticks(1_000_000, 20)):
        start = clock()
        update(timestamp, symbol, price)
        latencies.append(clock() - start)
    return (
        " / ".join(f"{latency / 1000:.1f}" for latency in np.percentile(latencies, [50, 99, 99.9]))
        + " µs"
    )


def measure_scaling():
    shapes = [(1_000_000, 100), (10_000_000, 100), (10_000_000, 1000)]
    tables = [generate_ticks(*shape) for shape in shapes]
    seconds = measure_min_seconds(
        *(lambda table=table: Engine().run(table) for table in tables), repeats=3
    )
    yield (
        "Cost per tick of `run` with 10 times the steps",
        f"{seconds[1] / 10 / seconds[0]:.2f} times",
    )
    yield "... with 10 times the symbols (100 to 1,000)", f"{seconds[2] / seconds[1]:.2f} times"


def measure_state_size():
    engine = Engine()
    engine.run(generate_ticks(4000 * 100, 100))
    state = engine._pipeline.state
    bytes_per_symbol = (
        sum(
            state[name].nbytes
            for name, table in state.layout.items()
            if PER_SYMBOL & {*table.dimensions}
        )
        / 100
    )
    checkpoint_bytes = len(engine.to_bytes()) / 100
    return f"{bytes_per_symbol / 1000:.0f} KB, and {checkpoint_bytes / 1000:.0f} KB in a checkpoint"


def measure_startup(directory):
    def build_process_job(*arguments, **variables):
        command, environment = [sys.executable, *map(str, arguments)], os.environ | variables
        return lambda: subprocess.run(command, env=environment, capture_output=True, check=True)

    compileall.compile_dir(Path(stream_cpps.__file__).parent, quiet=1)  # as pip does on installing
    generate_ticks(2000, 4).write_csv(directory / "small.csv")
    (directory / "floor.py").write_text(BASELINE_SCRIPT)
    replay = ("-m", "stream_cpps", "replay", directory / "small.csv")
    numpy, usage, baseline, small = measure_min_seconds(
        build_process_job("-c", "import numpy"), build_process_job("-m", "stream_cpps", "--help"),
        build_process_job(directory / "floor.py"), build_process_job(*replay), repeats=10,
    )  # fmt: skip
    (first,) = measure_min_seconds(
        build_process_job(*replay, NUMBA_CACHE_DIR=str(directory / "cache")), repeats=1
    )
    yield "`--help`, over importing NumPy", f"{usage / numpy:.2f} times"
    yield (
        "`replay` of a small file, over importing Numba and polars and calling a cached function",
        f"{small / baseline:.2f} times",
    )
    yield "The first `replay`, which compiles", f"{first:.1f} s"


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="mapie")  # printing them would count as its time
    print_entry_point_table()
    print()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            ["Measure", "Result"],
            [
                ("`update`: median, 99th and 99.9th percentile", measure_latency()),
                *measure_scaling(),
                ("State per symbol", measure_state_size()),
                *measure_startup(Path(scratch)),
            ],
        )
