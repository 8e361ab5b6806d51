"""Time `read_ticks` against polars with a known schema, and measure the memory of `TickChunks`.

python benchmarks/reading.py [ROWS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from timing import measure_min_seconds, print_table

from stream_cpps import read_ticks, synthetic_ticks

# Linux carries ru_maxrss over from the parent, so the child reads its own high-water mark.
PEAK = """
import sys
from stream_cpps import TickChunks
sum(map(len, TickChunks(sys.argv[1])))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def generate_prices(rows, symbols):
    ticks = synthetic_ticks(rows // symbols, symbols, volatility=1e-4, spacing="1s")
    return ticks.with_columns((pl.col("price") * 20).round(2))


def write_cases(rows, path):
    """Write each dialect, and yield its name and its `polars.read_csv` options."""
    ticks, time, price = generate_prices(rows, 100), pl.col("time"), pl.col("price")
    ticks.write_csv(path)
    yield "Clean, 100 symbols", {"schema": ticks.schema}
    ticks.sort("symbol", "time").write_csv(path)
    yield "Clean, stacked by symbol", {"schema": ticks.schema}
    epochs = ticks.with_columns(time.dt.epoch("ms"))
    epochs.write_csv(path)
    yield "Epochs in ms", {"schema": epochs.schema}
    single_symbol = generate_prices(rows, 1)
    single_symbol.write_csv(path)
    yield "Clean, one symbol", {"schema": single_symbol.schema}
    bars = single_symbol.select(
        time.dt.date().alias("<DATE>"),
        time.dt.time().alias("<TIME>"),
        *(price.alias(f"<{name}>") for name in ("OPEN", "HIGH", "LOW", "CLOSE")),
    )
    bars.write_csv(path, separator="\t", date_format="%Y.%m.%d", time_format="%H:%M:%S")
    yield "MetaTrader bars", {"schema": bars.schema, "separator": "\t"}
    german = ticks.rename({"time": "Datum", "symbol": "Wertpapier", "price": "Kurs"})
    style = {"separator": ";", "decimal_comma": True}
    german.reverse().write_csv(path, datetime_format="%d.%m.%Y %H:%M:%S", **style)
    polars_options = {"Datum": pl.Datetime("ns"), "Wertpapier": pl.String, "Kurs": pl.Float64}
    yield "German, newest first", {"schema": polars_options, **style}


def measure_speed(rows, path):
    for name, polars_options in write_cases(rows, path):
        reader_seconds, polars_seconds = measure_min_seconds(
            lambda: read_ticks(path, date_order="dmy"),
            lambda polars_options=polars_options: pl.read_csv(path, **polars_options),
            repeats=2,
        )
        yield (
            name,
            f"{reader_seconds:.2f}",
            f"{polars_seconds:.2f}",
            f"{reader_seconds / polars_seconds:.2f}",
        )


def measure_memory(rows, directory):
    for name in ("sorted.csv", "stacked.csv", "sorted.parquet"):
        peaks, path = [], directory / name
        for size in (rows // 10, rows):
            ticks = generate_prices(size, 100)
            ticks = ticks.sort("symbol", "time") if "stacked" in name else ticks
            (ticks.write_csv if path.suffix == ".csv" else ticks.write_parquet)(path)
            peaks.append(int(subprocess.check_output([sys.executable, "-c", PEAK, path])) / 1024)
        yield name, *(f"{peak:.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}"


if __name__ == "__main__":
    rows = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    with tempfile.TemporaryDirectory() as directory:
        header = [f"{rows:,} rows", "read_ticks, s", "polars.read_csv, s", "Ratio"]
        print_table(header, measure_speed(rows, Path(directory, "prices.csv")))
        print()
        header = ["Chunks of", f"Peak MB at {rows // 10:,} rows", f"At {rows:,}", "Ratio"]
        print_table(header, measure_memory(rows, Path(directory)))
