"""The test set: the symbols of `$STREAM_CPPS_DATA/training` whose name has an odd CRC-32.

The engine's constants were tuned on the others.
"""

import os
import zlib
from pathlib import Path

import polars as pl

TIME = pl.col("time").cast(pl.Datetime("ns", "UTC"))


def list_data_sets():
    directory = os.environ.get("STREAM_CPPS_DATA")
    paths = sorted(Path(directory, "training").glob("*.parquet")) if directory else []
    return {path.stem: path for path in paths}


def read_test_symbols(path, max_symbols):
    """Return a table for each of up to `max_symbols` test symbols, evenly spaced by name."""
    ticks = pl.read_parquet(path).drop("open", "volume", strict=False)
    ticks = ticks.with_columns(TIME, pl.col(pl.Float32).cast(pl.Float64)).sort("symbol", "time")
    tables = [t for t in ticks.partition_by("symbol") if zlib.crc32(t["symbol"][0].encode()) % 2]
    return tables[:: max(-(-len(tables) // max_symbols), 1)]
