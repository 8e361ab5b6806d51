"""A replay of partitioned Parquet on two single-threaded workers, over one.

python benchmarks/cluster.py [--ticks 50000000] [--symbols 200]

It needs 60 bytes a tick in the directory that TMPDIR names.
"""

import argparse
import os
import resource
import shutil
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil
from distributed import Client, LocalCluster

from stream_cpps import Summary, run_on_cluster, synthetic_ticks

ESTIMATED_WORKERS = 100


class Measurement(NamedTuple):
    summary: Summary
    seconds: float
    cpu_seconds: float
    serial_fraction: float
    worker_megabytes: float
    client_megabytes: float


def write_partition(index, directory, step_count):
    """Student's t returns raise alarms, which cost the client time. Normal returns raise none."""
    variance = 4 / np.random.default_rng([1, index]).chisquare(4, (step_count, 1))
    ticks = synthetic_ticks(step_count, volatility=0.0005 * np.sqrt(variance), seed=index)
    (partition := directory / f"symbol=S{index:05}").mkdir()
    ticks.drop("symbol").write_parquet(partition / "0.parquet", compression="lz4")
    return partition


def get_peak_megabytes():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def get_client_cpu_seconds():
    """Leave out Dask's threads, whose polling follows the wall time and not the work."""
    dask_ids = {x.native_id for x in threading.enumerate() if x.name in ("IO loop", "Profile")}
    threads = [x for x in psutil.Process().threads() if x.id in dask_ids]
    return time.process_time() - sum(x.user_time + x.system_time for x in threads)


def measure_replay(client, partitions, output_directory, **settings):
    worker_start = sum(client.run(time.process_time).values())
    start, client_start = time.perf_counter(), get_client_cpu_seconds()
    summary = run_on_cluster(partitions, client, output_directory=output_directory, **settings)
    seconds, serial = time.perf_counter() - start, get_client_cpu_seconds() - client_start
    parallel = sum(client.run(time.process_time).values()) - worker_start
    shutil.rmtree(output_directory)
    peaks = max(client.run(get_peak_megabytes).values()), get_peak_megabytes()
    return Measurement(summary, seconds, serial + parallel, serial / (serial + parallel), *peaks)


def measure_replays(directory, tick_count, symbol_count):
    """Return the measurements by rule, input size and worker count. Peaks only rise."""
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its other HTTP routes
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        arguments = {"directory": directory, "step_count": tick_count // symbol_count}
        partitions = client.gather(client.map(write_partition, range(symbol_count), **arguments))
        tenth, output = partitions[: max(symbol_count // 10, 2)], directory / "frames"
        measure_replay(client, partitions[:2], output)  # loads the compiled code
        measurements = {
            ("None", "tenth", 2): measure_replay(client, tenth, output, selector=None),
            ("None", "all", 2): measure_replay(client, partitions, output, selector=None),
            ("Default", "tenth", 2): measure_replay(client, tenth, output),
        }
        cluster.scale(1)
        while len(client.nthreads()) > 1:
            time.sleep(0.1)
        measurements["None", "all", 1] = measure_replay(client, partitions, output, selector=None)
    return measurements


def estimate_speedup(serial_fraction):
    """Amdahl's law."""
    return 1 / (serial_fraction + (1 - serial_fraction) / ESTIMATED_WORKERS)


def main():
    from timing import print_table  # it imports river, which the workers need not load

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=50_000_000)
    parser.add_argument("--symbols", type=int, default=200)
    options = parser.parse_args()
    os.environ["POLARS_MAX_THREADS"] = "1"  # else one worker would use every core
    with TemporaryDirectory() as directory:
        measurements = measure_replays(Path(directory), options.ticks, options.symbols)
    header = [
        "Rule",
        "Ticks",
        "Workers",
        "Seconds",
        "CPU seconds",
        "Worker's peak",
        "Client's peak",
    ]
    rows = [
        (
            rule, f"{x.summary.ticks:,}", workers, f"{x.seconds:.1f}", f"{x.cpu_seconds:.1f}",
            f"{x.worker_megabytes:.0f} MB", f"{x.client_megabytes:.0f} MB",
            f"{x.serial_fraction:.2%}",
        )
        for (rule, _, workers), x in measurements.items()
    ]  # fmt: skip
    print_table([*header, "Serial fraction"], rows)
    one, two = (measurements["None", "all", workers] for workers in (1, 2))
    if one.summary != two.summary:
        sys.exit("The summaries of one worker and of two differ.")
    with_rule = measurements["Default", "tenth", 2]
    print(
        f"\nTwo workers are {one.seconds / two.seconds:.2f} times as fast as one. **An estimate, "
        f"not a measurement:** by Amdahl's law, {ESTIMATED_WORKERS} workers would be at most "
        f"{estimate_speedup(two.serial_fraction):.0f} times as fast as one with no rule, and "
        f"{estimate_speedup(with_rule.serial_fraction):.1f} times with the default rule."
    )


if __name__ == "__main__":
    main()
