"""Steps across files and chunks: joining dated files, deduplication, and mid prices."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import polars as pl

from stream_cpps.common.timestamps import format_rfc3339
from stream_cpps.errors import InputError
from stream_cpps.io.parser import ASK, BID, ParseReport

type Reports = list[ParseReport]
FILE = "#file"
MAX_REVISION = 0.01
_DATE_IN_NAME = re.compile(r"[-_. ]*(?<!\d)((\d\d[-_.]?){2})?(19|20)\d\d([-_.]?\d\d){0,3}(?!\d)")


def join_dated_files(reports: Reports) -> dict[int, str]:
    """Return one symbol, by file index, for consecutive files whose names differ only by date."""
    groups, renamed = defaultdict(list), {}
    for file, report in sorted(enumerate(reports), key=lambda item: item[1].first):
        if report.symbols and _DATE_IN_NAME.search(report.default_symbol):
            stem = _DATE_IN_NAME.sub("", report.default_symbol).strip("-_. ")
            groups[stem or Path(report.name.split(".zip/")[0]).absolute().parent.name].append(file)
    for symbol, files in groups.items():
        # Dated files that overlap in time are different instruments, such as futures contracts.
        if files[1:] and all(reports[a].last <= reports[b].first for a, b in pairwise(files)):
            for file in files:
                reports[file].symbols, renamed[file] = {symbol}, symbol
                reports[file].details["symbol"] = f"no column, so {symbol!r}"
    return renamed


def find_overlapping_files(reports: Reports) -> set[int]:
    """Return the indexes of files that share a symbol and a time range with another."""
    files_by_symbol, found = defaultdict(list), set()
    for file in sorted(range(len(reports)), key=lambda file: reports[file].first):
        for symbol in reports[file].symbols:
            files_by_symbol[symbol].append(file)
    for latest_file, *files in files_by_symbol.values():
        for file in files:
            report, end_time = reports[file], reports[latest_file].last
            # Trades that only touch at one instant are different trades.
            if report.first < end_time or (report.first == end_time and report.bar != 0):
                found |= {file, latest_file}
            latest_file = file if report.last > end_time else latest_file
    return found


def drop_duplicates(ticks: pl.DataFrame, reports: Reports, files: set[int]) -> pl.DataFrame:
    """Keep one copy of each bar or trade: that of the file which ends last."""
    file = pl.col(FILE)
    is_bar = file.is_in([i for i in files if reports[i].bar != 0])
    value = pl.coalesce(name for name in ("price", BID, ASK) if name in ticks)
    copies = ticks.with_row_index("#row").filter(file.is_in(files)).select(
        "#row", "time", "symbol", FILE,
        value=value, trade=pl.when(~is_bar).then(value),
        end=file.replace_strict({i: reports[i].last for i in files}, return_dtype=pl.Int64),
    )  # fmt: skip
    key = ["time", "symbol", "trade"]
    copies = copies.with_columns(nth=pl.int_range(pl.len()).over(*key, FILE)).sort("end", FILE)
    kept = pl.col(FILE, "value").last().over(*key, "nth").name.prefix("kept")
    dropped = copies.with_columns(kept).filter(file != pl.col(f"kept{FILE}"))
    differs = (pl.col("value") / pl.col("keptvalue") - 1).abs().fill_nan(0) > MAX_REVISION
    # A file's last bar may have been saved before it closed.
    conflicts = dropped.filter(differs & (pl.col("time") < pl.col("end"))).sort("time")
    for row in conflicts.head(1).rows(named=True):
        raise InputError(
            f"{reports[row[FILE]].name} and {reports[row[f'kept{FILE}']].name} give "
            f"{row['symbol']!r} at {format_rfc3339(row['time'])} as {row['value']:g} and "
            f"{row['keptvalue']:g}. Remove one or, if they are different assets, rename one."
        )
    return ticks.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(dropped["#row"].implode()))


class MidPriceBuilder:
    """Prices quotes at their mid. A missing side is forward-filled per symbol."""

    def __init__(self, is_signed: bool) -> None:
        self._is_signed = is_signed
        self._last = pl.DataFrame(schema={"symbol": pl.String, BID: pl.Float64, ASK: pl.Float64})

    def add_prices(self, ticks: pl.DataFrame) -> pl.DataFrame:
        quotes = pl.concat([self._last, ticks.select("symbol", BID, ASK)])
        if quotes[BID].has_nulls() or quotes[ASK].has_nulls():
            quotes = quotes.with_columns(pl.col(BID, ASK).forward_fill().over("symbol"))
        bid, ask = quotes.tail(len(ticks))[BID, ASK]
        self._last = quotes.unique("symbol", keep="last")
        # An empty side, written as 0, must give a bad price and not half of a good one.
        minimum = pl.min_horizontal(bid, ask)
        mid = pl.when((minimum > 0) | self._is_signed).then((bid + ask) / 2).otherwise(minimum)
        return ticks.with_columns(pl.col("price").fill_null(mid)).drop_nulls("price")
