"""`sweep` on two workers over one, and `replay` on a cluster beside one process.

python benchmarks/sweep.py [STEPS]
"""

import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from distributed import Client, LocalCluster
from river import linear_model
from timing import measure_min_seconds, print_table

from stream_cpps import (
    ACI,
    PID,
    DtACI,
    Engine,
    Ewma,
    Rolling,
    VolatilityMix,
    run_on_cluster,
    sweep,
    synthetic_ticks,
)

SYMBOLS = 20
GRID = {
    "scale": [VolatilityMix(), Ewma(5), Ewma(20), Ewma(80)],
    "calibrator": [ACI(), DtACI(), PID(), Rolling()],
}


def start_cluster(stack, workers):
    cluster = LocalCluster(
        n_workers=workers, threads_per_worker=1, processes=True,
        host="127.0.0.1", dashboard_address=None,
    )  # fmt: skip
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


def measure_speedups(path, clusters):
    jobs = {
        "`sweep`, threads": [partial(sweep, path, GRID, workers=count) for count in (1, 2)],
        "`sweep`, cluster": [partial(sweep, path, GRID, cluster=each) for each in clusters],
    }
    for name, pair in jobs.items():
        one, two = measure_min_seconds(*pair, repeats=3)
        yield name, "-", f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}"
    for name, settings in {
        "`replay`, cluster": {},
        "`replay`, cluster, river model": {"forecaster": linear_model.LinearRegression()},
    }.items():
        local, one, two = measure_min_seconds(
            lambda settings=settings: Engine(**settings).run(path),
            *(partial(run_on_cluster, path, each, **settings) for each in clusters),
            repeats=2,
        )
        yield name, f"{local:.2f}", f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}"


def main(steps):
    print(f"{steps * SYMBOLS:,} ticks of {SYMBOLS} symbols, in Parquet; a grid of 16; seconds\n")
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        synthetic_ticks(steps, SYMBOLS).write_parquet(path := Path(directory) / "ticks.parquet")
        clusters = [start_cluster(stack, workers) for workers in (1, 2)]
        header = ["Job", "No cluster", "One worker", "Two workers", "Gain"]
        print_table(header, measure_speedups(path, clusters))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
