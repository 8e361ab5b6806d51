"""The statistics and the plot points of a balance curve, in one pass over chunks of trades."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

BATCH_COUNT = 30  # trades of several symbols overlap, so the standard error uses batch means
BUCKET_COUNT = 2500  # a plot shows the minimum and maximum of each


def compute_trade_statistics(
    chunks: Iterable[pl.DataFrame], trade_count: int
) -> dict[str, float | None]:
    """R² is that of a linear fit to the balance, which starts at 0, with the sign of its slope."""
    batch_ends = np.linspace(0, trade_count, min(trade_count, BATCH_COUNT) + 1, dtype=int)
    batch_balances = np.zeros(len(batch_ends))
    start, win_count = 1, 0
    peak = drawdown = total = sum_squares = covariance = 0.0
    for trades in chunks:
        balance, end = trades["balance"].to_numpy(), start + len(trades)
        peaks = np.maximum.accumulate(np.r_[peak, balance])
        peak, drawdown = peaks[-1], np.max(peaks[1:] - balance, initial=drawdown)
        total, sum_squares = total + balance.sum(), sum_squares + (balance**2).sum()
        covariance += ((np.arange(start, end) - trade_count / 2) * balance).sum()
        is_in_chunk = (start <= batch_ends) & (batch_ends < end)
        batch_balances[is_in_chunk] = balance[batch_ends[is_in_chunk] - start]
        start, win_count = end, win_count + int((trades["profit"] > 0).sum())
    profit_error = r_squared = None
    if trade_count > 1 and sum_squares > 0:
        point_count, gains = trade_count + 1, np.diff(batch_balances)
        variances = (point_count**3 - point_count) / 12 * (sum_squares - total**2 / point_count)
        r_squared = math.copysign(min(covariance**2 / variances, 1.0), covariance)
        profit_error = float(2 * gains.std(ddof=1) * len(gains) ** 0.5)
    return {
        "trades": trade_count,
        "won": win_count / trade_count if trade_count else None,
        "profit": float(batch_balances[-1]),
        "profit_error": profit_error,
        "drawdown": float(drawdown),
        "r_squared": r_squared,
    }


def downsample_trades(chunks: Iterable[pl.DataFrame], trade_count: int) -> Iterator[pl.DataFrame]:
    """Yield the first and last trade, and those with a bucket's lowest and highest balance."""
    start, index = 0, pl.col("index")
    bucket, balance = index.cast(pl.Int64) * BUCKET_COUNT // max(trade_count, 1), pl.col("balance")
    is_extreme = pl.any_horizontal(
        index == index.get(position).over(bucket)
        for position in (balance.arg_min(), balance.arg_max())
    )
    for trades in chunks:
        indexed, start = trades.with_row_index(offset=start), start + len(trades)
        if len(trades):
            indexed = indexed.filter(is_extreme | (index == 0) | (index == trade_count - 1))
        yield indexed.drop("index")
