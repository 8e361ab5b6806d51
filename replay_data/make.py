"""Rebuild this directory's files: python replay_data/make.py eurofxref-hist.zip"""

import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl

from stream_cpps import synthetic_ticks

HERE = Path(__file__).parent
CURRENCIES = ["USD", "JPY", "GBP", "CHF", "SEK", "NOK", "CZK", "HUF", "PLN", "AUD", "CAD", "NZD"]

history = zipfile.ZipFile(sys.argv[1]).read("eurofxref-hist.csv")
rates = pl.read_csv(history, infer_schema=False)
rates = rates.select(pl.col("Date").alias("time"), pl.col(CURRENCIES).name.prefix("EUR"))
rates.sort("time").write_csv(HERE / "ecb_daily.csv")

steps = 5000
volatility = np.where(np.arange(steps)[:, None] < steps // 2, 1, 4) * [0.0004, 0.0007, 0.001, 0.002]
ticks = synthetic_ticks(steps, 4, volatility=volatility, autocorrelation=[0, 0.2, -0.2, 0], seed=1)
ticks.write_csv(HERE / "synthetic_regime.csv", datetime_format="%FT%TZ", float_precision=4)
