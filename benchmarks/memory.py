"""Peak memory of `replay` as its input grows.

python benchmarks/memory.py [--ticks 1000000] [--symbols 100]
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import print_table

REPLAY = ["-m", "stream_cpps", "replay"]
GENERATE_SCRIPT = """
import sys, stream_cpps
steps, symbols, path = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
ticks = stream_cpps.synthetic_ticks(steps, symbols, volatility=0.001)
ticks.write_csv(path) if path.endswith("csv") else ticks.write_parquet(path)
"""
# Linux counts a parent's size toward the peak of the child that it forks, so a small process forks.
MEASURE_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
OUTPUT_FLAGS = ["", "--report r.html", "--frames f", "--out e.jsonl"]
CASES = [("csv", ""), *(("parquet", flags) for flags in OUTPUT_FLAGS)]


def run_python(*arguments):
    """Return the stdout and the wall time of a Python process."""
    start = time.perf_counter()
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout, time.perf_counter() - start


def measure_peak_memory(sizes, symbols):
    unit = 2**20 if sys.platform == "darwin" else 2**10
    for extension, flags in CASES:
        peaks, cells = [], []
        for size in sizes:
            if not (path := Path(f"{size}.{extension}")).exists():
                run_python("-c", GENERATE_SCRIPT, size // symbols, symbols, path)
            peak, seconds = run_python(
                "-c", MEASURE_SCRIPT, sys.executable, *REPLAY, path, *flags.split()
            )
            peaks.append(int(peak) / unit)
            cells.append(f"{peaks[-1]:.0f} MB, {seconds:.1f} s")
        yield f"{extension} {flags}".strip(), *cells, f"{peaks[1] / peaks[0]:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=1_000_000, help="then ten times as many")
    parser.add_argument("--symbols", type=int, default=100)
    options = parser.parse_args()
    sizes = options.ticks, 10 * options.ticks
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    with TemporaryDirectory() as directory, chdir(directory):
        header = ["Input", *(f"{size:,} ticks" for size in sizes), "Ratio of peaks"]
        print_table(header, measure_peak_memory(sizes, options.symbols))
