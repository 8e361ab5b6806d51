"""Convert local times to UTC, across daylight saving transitions."""

import re
from typing import Any

import polars as pl

from stream_cpps.common.timestamps import DAY
from stream_cpps.io.raw_table import LINE, ErrorFactory

_NAIVE = pl.Datetime("ns")


def is_zone(name: str) -> bool:
    try:
        pl.Series([], dtype=_NAIVE).dt.replace_time_zone(name)
    except pl.exceptions.PolarsError:
        return False
    return True


def find_zone_in_name(column_name: str) -> str:
    """Return the zone that a heading such as "Time (EET)" or "Time GMT+2" names, if any."""
    offset = re.search(r"(?:UTC|GMT) ?([-+]\d\d?)(?::?00)?(?![\d:.])", column_name)
    match = re.search(r"\((\w+/[\w/]+|[CEW]ET)\)", column_name)
    # Etc/GMT zones invert the sign.
    name = f"Etc/GMT{-int(offset[1]):+}" if offset else match[1] if match else ""
    return name if name and is_zone(name) else ""


def _convert_to_utc(local: pl.Series, zone: str, ambiguous: Any) -> pl.Series:
    zoned = local.cast(_NAIVE).dt.replace_time_zone(zone, ambiguous=ambiguous, non_existent="null")
    return zoned.to_physical()


def localise_times(local: pl.Series, zone: str, make_error: ErrorFactory) -> pl.Series:
    """Return ns since the epoch, or null for an ambiguous local time."""
    if not (times := _convert_to_utc(local, zone, "null")).has_nulls():
        return times
    earliest = _convert_to_utc(local, zone, "earliest")
    if (local % DAY == 0).all():  # a date whose midnight is skipped starts when the previous ends
        return earliest.fill_null(_convert_to_utc(local - 1, zone, "latest") + 1)
    for row in earliest.is_null().arg_true()[:1]:
        cause = f"clocks in {zone} skipped {local.cast(_NAIVE)[row]}"
        raise make_error(row, f"{cause}, so the times are in another zone. Name the right one.")
    return times


def localise_ambiguous_times(ticks: pl.DataFrame, zone: str, newest_first: bool) -> pl.DataFrame:
    """Resolve ambiguous local times by row order.

    A symbol's second occurrence of the hour starts where its time decreases. If it never does
    and each timestamp occurs twice, as with hourly bars, the second of each pair is the later.
    """
    time = pl.col("time")
    steps_back = (time.diff() < 0).fill_null(False)
    pairs = ~steps_back.any() & (pl.len() == 2 * time.n_unique())
    is_second = (steps_back.cum_sum() > 0) | (pairs & ~time.is_first_distinct())
    ticks = ticks.sort(LINE, descending=newest_first, maintain_order=True)
    second = ticks.select(is_second.over("symbol", time.cast(_NAIVE).dt.date())).to_series()
    early, late = (_convert_to_utc(ticks["time"], zone, which) for which in ("earliest", "latest"))
    return ticks.with_columns(time=late.zip_with(second, early)).sort(LINE, maintain_order=True)
