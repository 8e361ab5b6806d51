"""Seeded synthetic prices for examples, tests and benchmarks."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from stream_cpps.common.timestamps import parse_duration
from stream_cpps.io.tick_table import TIME

START = 1_704_067_200 * 10**9  # 2024-01-01


def synthetic_ticks(
    steps: int,
    symbols: int = 1,
    *,
    volatility: ArrayLike = 0.01,
    autocorrelation: ArrayLike = 0.0,
    drift: ArrayLike = 0.0,
    spacing: str = "1m",
    seed: int = 0,
) -> pl.DataFrame:
    """Return `time, symbol, price` for symbols SYN0, SYN1, ..., whose log returns are AR(1).

    `volatility` is the standard deviation of the shocks. It and `drift` broadcast to
    (steps, symbols), and `autocorrelation` to (symbols,).
    """
    log_returns = np.random.default_rng(seed).standard_normal((steps, symbols)) * np.asarray(
        volatility, float
    )
    phi = np.asarray(autocorrelation, float)
    if phi.any():
        for step in range(1, steps):
            log_returns[step] += phi * log_returns[step - 1]
    prices = 100 * np.exp(np.cumsum(log_returns + np.asarray(drift, float), axis=0))
    times = START + np.arange(steps) * parse_duration(spacing, "spacing")
    names = pl.Series([f"SYN{i}" for i in range(symbols)])
    return pl.DataFrame(
        {
            "time": pl.Series(np.repeat(times, symbols)).cast(TIME),
            "symbol": names.gather(np.tile(np.arange(symbols), steps)),
            "price": prices.ravel(),
        }
    )
