"""Synthetic intraday bars with session breaks."""

import numpy as np
import polars as pl

from tests.support.factories import DAY, MINUTE, SECOND, START

# The start of each 5-minute bar, in minutes after midnight UTC.
US_SESSION = np.arange(870, 1260, 5)
LUNCH_SESSION = np.r_[np.arange(90, 210, 5), np.arange(300, 420, 5)]


def generate_session_ticks(
    day_count, symbol_count, minutes=US_SESSION, jitter=0.0, shift=(0, 0), seed=0
):
    """Return weekday bars. Nights are 8 times as volatile as a bar, and shorter breaks 3 times.

    `jitter` is in seconds, either way. `shift` is a day, and the hours by which it and all later
    sessions move.
    """
    random, days = np.random.default_rng(seed), np.arange(day_count)[:, None]
    times = START + days * DAY + (minutes + 60 * shift[1] * (days >= shift[0])) * MINUTE
    times = times[days[:, 0] % 7 < 5].ravel()
    gaps = np.diff(times, prepend=times[0]) // MINUTE
    volatility = 0.001 * np.select([gaps > 600, gaps > np.diff(minutes).min()], [8, 3], 1)
    tables = [
        pl.DataFrame(
            {
                "time": times + (random.uniform(-jitter, jitter, len(times)) * SECOND).astype(int),
                "symbol": f"S{i}",
                "price": 100 * np.exp(np.cumsum(volatility * random.standard_t(6, len(times)))),
            }
        )
        for i in range(symbol_count)
    ]
    return pl.concat(tables).sort("time").cast({"time": pl.Datetime("ns", "UTC")})


def add_gap_minutes(intervals):
    """Add `gap`: the minutes from each interval to its symbol's next step."""
    return intervals.with_columns(
        gap=pl.col("time").diff().shift(-1).over("symbol").dt.total_minutes()
    )
