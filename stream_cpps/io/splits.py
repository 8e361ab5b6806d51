"""Read stock splits, and locate the tick before which each applies."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from stream_cpps.common.limits import MAX_PRICE, MIN_PRICE
from stream_cpps.common.timestamps import DAY
from stream_cpps.errors import InputError
from stream_cpps.io.formats.dispatch import open_tables, resolve_sources
from stream_cpps.io.options import ReaderOptions
from stream_cpps.io.parser import TickParser
from stream_cpps.io.raw_table import LINE, TIME, NoRowsError, RawTable
from stream_cpps.io.schema.column_names import normalise_name

_SCHEMA = pl.Schema({"time": TIME, "symbol": pl.String(), "ratio": pl.Float64()})
_RATIO_NAMES = ("ratio", "split", "splitratio", "splits", "stocksplits", "splitfactor")


def read_value_tables(
    source: Any, parse: Callable[[RawTable, ReaderOptions], pl.DataFrame], options: dict[str, Any]
) -> list[pl.DataFrame]:
    """Apply `parse` to each table of `source` that has rows."""
    parsed, reader_options = [], ReaderOptions.from_keywords(**options, as_given=True)
    for item in resolve_sources(source):
        with suppress(NoRowsError), open_tables(item, reader_options) as tables:
            parsed += [parse(table, reader_options) for table in tables if len(table.sample)]
    return parsed


def parse_value_column(table: RawTable, options: ReaderOptions) -> pl.DataFrame:
    """Parse `table` as ticks, for a value other than a price. A missing value is NaN."""
    return pl.concat(TickParser(table, options)).with_columns(pl.col("symbol").str.strip_chars())


def _parse_splits(table: RawTable, options: ReaderOptions) -> pl.DataFrame:
    named = [i for i, name in enumerate(table.names, 1) if normalise_name(name) in _RATIO_NAMES]
    if not named:
        raise InputError(f"{table.name} has no column 'ratio'. Give time, symbol and ratio.")
    splits = parse_value_column(table, replace(options, columns={"price": str(named[0])}))
    for line, ratio in splits.select(LINE, "price").iter_rows():
        if not MIN_PRICE < ratio < MAX_PRICE:
            advice = "Give new shares per old, such as 4 or 0.1."
            raise table.make_error(line, f"the ratio is {ratio}. {advice}")
    if len(duplicates := splits.filter(~pl.struct("time", "symbol").is_first_distinct())):
        raise table.make_error(duplicates[LINE][0], "this split is listed twice. Remove one.")
    return splits.select("time", "symbol", ratio="price").cast(_SCHEMA)


def read_adjustments(source: Any, **options: Any) -> pl.DataFrame:
    """Return `time, symbol, ratio` in time order. The options are those of `read_ticks`."""
    splits = pl.concat([_SCHEMA.to_frame(), *read_value_tables(source, _parse_splits, options)])
    return splits.unique(maintain_order=True).sort("time", maintain_order=True)


def read_adjustments_like(source: Any, reader_options: Mapping[str, Any]) -> pl.DataFrame | None:
    """Read splits, if any, with the zone and date order of the prices that they apply to."""
    shared = {name: reader_options.get(name) for name in ("zone", "date_order")}
    return None if source is None else read_adjustments(source, **shared)


def locate_adjustments(
    source: Any, ticks: pl.DataFrame, known: Mapping[str, int]
) -> list[tuple[int, str, float]]:
    """Return the row before which each split applies, its symbol and its ratio, in order.

    known: the time of each symbol's last accepted tick, before these.

    A split falls between two accepted ticks of its symbol, and applies before the second, so
    it is applied once however the ticks are divided into runs.
    """
    if source is None:
        return []
    # Beside ticks in 1970, such as counted steps, integer times are ns whatever their size.
    unit = 1 if len(ticks) and ticks["time"].to_physical()[0] < 365 * DAY else None
    splits = read_adjustments(source, integer_time_unit=unit).with_columns(
        pl.col("time").to_physical()
    )
    is_valid = pl.col("price").is_between(MIN_PRICE, MAX_PRICE)
    if "forecast" in ticks:
        is_valid &= pl.col("forecast").fill_nan(None).fill_null(0).abs() <= MAX_PRICE
    rows = (
        ticks.with_row_index("#row")
        .filter(is_valid & pl.col("symbol").is_in(splits["symbol"].implode()))
        .select("#row", pl.col("time").to_physical(), "symbol")
        .with_columns(has_earlier_tick=~pl.col("symbol").is_first_distinct())
    )
    located = splits.join_asof(
        rows, on="time", by="symbol", strategy="forward", check_sortedness=False
    )
    ordered = located.drop_nulls().sort("#row", "time")
    return [
        (row, symbol, ratio)
        for time, symbol, ratio, row, has_earlier_tick in ordered.rows()
        if (known[symbol] < time if symbol in known else has_earlier_tick)
    ]
