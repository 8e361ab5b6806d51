"""The daily price panels of the portfolio benchmarks, and a disk cache for the peers' results."""

import os
from pathlib import Path

import numpy as np
import polars as pl
from joblib import Memory
from skfolio.datasets import load_sp500_dataset

from stream_cpps import read_ticks, sample_path

MAX_SYMBOL_COUNT = 70  # the peers' time grows with its square or cube
PANEL_FILES = {
    "23 ETFs": "series/etf_daily.csv.gz",
    "18 ETFs": "training/etf_18_daily.parquet",
    "4 US stocks and ETFs": "series/us_daily_high_low.csv.gz",
    "69 US stocks and ADRs": "training/daily_us_stocknet.parquet",
    "70 S&P 500 stocks": "training/sp500_471_daily.parquet",
    "18 currency pairs": "training/daily_forex.parquet",
    "5 equity indices": "training/daily_indices.parquet",
    "3 commodities": "training/daily_commodities.parquet",
}

# An entry is keyed by the function's source and arguments.
cache_on_disk = Memory(Path.home() / ".cache" / "stream_cpps_benchmarks", verbose=0).cache


def read_panel(source):
    """Return prices, a column per symbol, on the days on which every symbol has one."""
    table = read_ticks(source).pivot("symbol", index="time", values="price", sort_columns=True)
    prices = table.to_pandas().set_index("time")
    columns = np.sort(np.random.default_rng(0).permutation(prices.shape[1])[:MAX_SYMBOL_COUNT])
    return prices.iloc[:, columns].dropna()


def load_panels():
    """Return the panels by name. Without STREAM_CPPS_DATA, only the first two."""
    panels = {
        "12 ECB euro rates": read_panel(sample_path()),
        "20 US stocks": load_sp500_dataset().tz_localize("UTC"),
    }
    if directory := os.environ.get("STREAM_CPPS_DATA"):
        panels |= {name: read_panel(Path(directory, path)) for name, path in PANEL_FILES.items()}
    return panels


def compute_returns(prices):
    """Row t is the return from day t to day t + 1."""
    values = prices.to_numpy()
    return np.ascontiguousarray(values[1:] / values[:-1] - 1)


def convert_to_long(table, value_name):
    """Return `time, symbol, <value_name>` from a pandas table with a column per symbol."""
    wide = pl.from_pandas(table.rename_axis("time").reset_index())
    long = wide.unpivot(index="time", variable_name="symbol", value_name=value_name)
    return long.sort("time", maintain_order=True)
