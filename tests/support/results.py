"""Synthetic ticks for the tests of statistics and reports, and chunked runs over them."""

from itertools import pairwise

import numpy as np
import polars as pl

from stream_cpps import Engine, synthetic_ticks


def generate_volatile_ticks(steps=900, symbols=3, seed=0, spacing="1d"):
    """Return ticks with cyclical volatility, 2% of the rows missing and one negative price."""
    volatility = 0.01 * 5 ** np.sin(np.arange(steps) / 60)[:, None]
    ticks = synthetic_ticks(steps, symbols, volatility=volatility, spacing=spacing, seed=seed)
    ticks = ticks.filter(np.random.default_rng(seed).random(len(ticks)) > 0.02)
    return ticks.with_columns(ticks["price"].clone().scatter(len(ticks) // 2, -1.0))


def delist_symbol(ticks, symbol, fraction):
    """Return `ticks` without the rows of `symbol` after `fraction` of the table."""
    is_late = pl.int_range(pl.len()) > fraction * len(ticks)
    return ticks.filter(~(is_late & (pl.col("symbol") == symbol)))


def run_in_chunks(ticks, boundaries, engine=None, **settings):
    """Yield one engine's results for `ticks`, split at the row indexes in `boundaries`."""
    engine = engine or Engine(**settings)
    for start, end in pairwise([0, *sorted(boundaries), len(ticks)]):
        yield engine.run(ticks[start:end])
