"""The spacing of ticks, and the length of bars."""

import polars as pl

from stream_cpps.common.timestamps import DAY, HOUR, MINUTE, SECOND, format_rfc3339

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}


def infer_bar_length(ticks: pl.DataFrame, has_bars: bool) -> int | None:
    """Return the bar length in ns: 0 if the ticks are not bars, None if it is unknown.

    Prices without OHLC columns count as bars if their times are whole minutes.
    """
    ticks = ticks.head(20_000)
    if not has_bars and (ticks["time"] % MINUTE != 0).any():
        return 0
    gaps = ticks.select(pl.col("time").diff().abs().over("symbol")).to_series()
    if not len(gaps := gaps.filter(gaps > 0)):
        return DAY if (ticks["time"] % DAY == 0).all() else None
    modal_gap: int = gaps.mode().sort()[0]
    return DAY if 23 * HOUR <= modal_gap < 5 * DAY else modal_gap  # daily bars span weekends


def format_time(time: int) -> str:
    return format_rfc3339(time).removesuffix("T00:00:00Z")


def format_duration(duration: int) -> str:
    name, unit = next(((n, u) for n, u in _UNITS.items() if duration >= u), ("s", SECOND))
    return f"{round(duration / unit, 1):g}{name}"
