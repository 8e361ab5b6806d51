"""Convert a raw table to ticks, and count every row that produces none."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from stream_cpps.io.bar_frequency import infer_bar_length
from stream_cpps.io.formats.truncation import check_truncation
from stream_cpps.io.options import ReaderOptions
from stream_cpps.io.raw_table import LINE, RawTable, format_as_text, is_majority
from stream_cpps.io.schema.column_names import SIDES, get_field
from stream_cpps.io.schema.column_roles import ColumnRoles
from stream_cpps.io.schema.multi_series import MultiSeriesDetector
from stream_cpps.io.skipped_rows import RowFilter
from stream_cpps.io.values import time_zones
from stream_cpps.io.values.numbers import infer_decimal_mark, is_number, parse_numbers

BID, ASK = "#bid", "#ask"
type Columns = Sequence[int | None]


@dataclass
class ParseReport:
    """How one table was interpreted."""

    name: str
    details: dict[str, str]  # a description per topic
    prices: str  # a short description of the price columns
    notes: list[str]
    has_returns: bool  # by the name of the column
    default_symbol: str  # empty unless the symbol is the file's name
    ticks: int = 0
    first: int = 2**63 - 1
    last: int = -(2**63)
    bar: int | None = None  # the bar length in ns; 0 for trades or quotes; None if unknown
    symbols: set[str] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)


class TickParser:
    """Yields a table's ticks in the table's order, with `time` as integer ns."""

    def __init__(self, table: RawTable, options: ReaderOptions) -> None:
        self._table, self._options = table, options
        self._roles = roles = ColumnRoles(table, options)
        self._numeric_extras = [
            column for name, column in roles.extras.items()
            if name in ("forecast", "seq") or is_majority(is_number, table.get_cells(column) or "0")
        ]  # fmt: skip
        numeric, time_format = roles.prices + self._numeric_extras, roles.time_parser.description
        self._mark = options.decimal or infer_decimal_mark(table, numeric, time_format[:2] == "%d")
        names = list(roles.series)
        self._symbols = names if len(names) > 1 else [options.symbol or names[0] or table.symbol]
        self._price_name = "" if names[0] else table.names[roles.prices[0]].strip().lower()
        self.report = self._build_report()
        table.dtypes = dict.fromkeys(roles.prices if self._mark == "." else [], pl.Float64)
        if time_format.endswith("since 1970") and table.select_columns(roles.time, str.isdigit):
            table.dtypes[roles.time[0]] = pl.Int64
        table.dtypes |= dict.fromkeys([] if roles.symbol[1:] else roles.symbol, pl.String)

    def _build_report(self) -> ParseReport:
        table, roles = self._table, self._roles
        titles = {r: table.format_columns(c) for r, c in next(iter(roles.series.values())).items()}
        prices = titles.get("price") or f"the mid of {titles['bid']} and {titles['ask']}"
        if len(self._symbols) > 1:
            prices = f"{prices} of each symbol" if table.groups else "a column for each symbol"
        is_named = roles.symbol or self._symbols == list(roles.series)
        symbol = "the header" if is_named else f"no column, so {self._symbols[0]!r}"
        has_comma = self._mark == "," and table.sample[:, roles.prices[0]].dtype == pl.String
        ranges = [title for role, title in titles.items() if role.endswith(("high", "low"))]
        details = {
            "format": table.description,
            "time": f"{table.format_columns(*roles.time)}: {roles.time_parser.description}",
            "symbol": table.format_columns(*roles.symbol) or symbol,
            "price": f"{prices}, {roles.reason}{', with a decimal comma' if has_comma else ''}",
            "range": ", ".join([*ranges, "adjusted alike"] if "close" in titles else ranges),
            "unused": table.format_columns(*roles.unused),
        }
        has_returns = get_field(self._price_name) == "return"
        default_symbol = "" if is_named or self._options.symbol else table.symbol
        return ParseReport(table.name, details, prices, table.notes, has_returns, default_symbol)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        zone, ambiguous, direction = self._roles.time_parser.zone, [], 0
        row_filter = RowFilter(self._table, self._roles, self.report.skipped)
        detector = MultiSeriesDetector(self._table, self._roles, self._options)
        for raw_block in self._table.read_blocks():
            check_truncation(self._table, self._roles, raw_block)
            block, times = row_filter.select_data_rows(raw_block)
            detector.check_block(block, times)
            ticks = self._parse_block(block, times)
            if zone:
                direction += int(ticks["time"].diff().sign().sum())
                make_error = partial(self._make_error, ticks, self._roles.time[:1])
                times = time_zones.localise_times(ticks["time"], zone, make_error)
                ambiguous.append(ticks.filter(times.is_null()))
                ticks = ticks.with_columns(times).drop_nulls("time")
            yield self._record_ticks(ticks)
        if any(map(len, ambiguous)):
            ticks = time_zones.localise_ambiguous_times(pl.concat(ambiguous), zone, direction < 0)
            yield self._record_ticks(ticks)

    def _make_error(self, block: pl.DataFrame, columns: Columns, i: int, cause: str) -> Any:
        """Return an error for the cell at index `i` of the concatenation of `columns`."""
        position, row = divmod(i, len(block))
        title = self._table.format_columns(columns[position] or 0)
        return self._table.make_error(block[LINE][row], f"in {title}, {cause}")

    def _record_ticks(self, ticks: pl.DataFrame) -> pl.DataFrame:
        """Validate the symbols of `ticks`, and add the ticks to the report."""
        report, has_one_symbol = self.report, not self._roles.symbol and len(self._symbols) == 1
        rows = ticks.lazy().head(1) if has_one_symbol else ticks.lazy()
        names = rows.select("symbol").unique().collect(engine="streaming").to_series()
        is_trimmed = self._roles.symbol and not self._options.as_given
        if is_trimmed and not names.equals(normalised := _normalise_symbols(names)):
            ticks, names = ticks.with_columns(_normalise_symbols(ticks["symbol"])), normalised
        if names.has_nulls() or "" in names:
            line = ticks.filter(pl.col("symbol").fill_null("") == "")[LINE][0]
            raise self._table.make_error(line, "the symbol is missing. Fill it in.")
        if len(ticks) and not self._options.as_given:
            first, last = ticks.select(first=pl.min("time"), last=pl.max("time")).row(0)
            report.first, report.last = min(report.first, first), max(report.last, last)
            report.symbols.update(names)
            if report.bar is None:
                is_end = get_field(self._table.names[self._roles.time[0]]) == "end"
                report.bar = 0 if is_end else infer_bar_length(ticks, self._roles.has_bars)
        report.ticks += len(ticks)
        return ticks

    def _parse_block(self, block: pl.DataFrame, times: pl.Series) -> pl.DataFrame:
        series, count = self._roles.series.values(), len(self._symbols)
        ticks = pl.DataFrame({LINE: block[LINE], **self._parse_extras(block), "time": times})
        columns = {role: [s.get(role) for s in series] for role in set[str]().union(*series)}
        values = pl.DataFrame({role: self._parse_prices(block, columns[role]) for role in columns})
        symbols = pl.lit(self._symbols[0], pl.String)
        if count > 1:  # row-major, to preserve time order
            row, position = np.divmod(np.arange(len(block) * count), count)
            ticks, values = ticks[row], values[position * len(block) + row]
            symbols = pl.lit(pl.Series(self._symbols).gather(position))
        elif parts := [pl.lit(format_as_text(block[:, column])) for column in self._roles.symbol]:
            joined = pl.concat_str(parts, separator=":", ignore_nulls=True)
            symbols = joined if len(parts) > 1 else parts[0]
        ticks = ticks.with_columns(_combine_roles(values), symbol=symbols)
        if self._options.as_given and "" in self._roles.series and BID not in ticks:
            return ticks.with_columns(pl.col("price").fill_null(np.nan))
        if ticks["price"].has_nulls():
            ticks = ticks.filter(pl.any_horizontal(pl.col(f"^(price|{BID}|{ASK})$").is_not_null()))
            reason = "empty cells" if count > 1 else "with no price"
            self.report.skipped[reason] += len(values) - len(ticks)
        return ticks

    def _parse_prices(self, block: pl.DataFrame, columns: Columns) -> pl.Series:
        """Parse `columns` as numbers and concatenate them. A None column gives nulls."""
        nulls = pl.Series(dtype=pl.Float64).clear(len(block) if None in columns else 0)
        parts = [nulls if column is None else block.to_series(column) for column in columns]
        dtype = pl.Float64 if all(part.dtype.is_numeric() for part in parts) else pl.String
        cells = pl.concat([part if part.dtype == dtype else part.cast(dtype) for part in parts])
        has_returns, name = self.report.has_returns, self._price_name
        is_percent = self._options.percent or (has_returns and re.search("%|pct", name))
        if dtype == pl.String and (is_percent or has_returns):  # CRSP's codes for no return
            cells = cells.str.replace("^[A-E]$|%" if is_percent else "^[A-E]$", "")
        numbers = parse_numbers(cells, self._mark, partial(self._make_error, block, columns))
        if is_percent:  # Kenneth French's missing codes are -99.99 and -999
            return (numbers.replace([-99.99, -999], None) / 100).round(15)
        if name == "ret":  # CRSP's numeric codes
            return numbers.replace([-66, -77, -88, -99], None)
        is_crsp_price = name in ("prc", "mthprc")  # negative if it is a bid-ask midpoint
        return numbers.abs() if is_crsp_price and not self._options.differences else numbers

    def _parse_extras(self, block: pl.DataFrame) -> dict[str, pl.Series]:
        extras = {}
        for name, column in self._roles.extras.items():
            extras[name] = cells = block.to_series(column)
            if name == "forecast" or (cells.dtype == pl.String and column in self._numeric_extras):
                make_error = partial(self._make_error, block, [column])
                extras[name] = parse_numbers(cells, self._mark, make_error)
            if name == "seq":  # Float64 would round values above 2**53
                integers = cells.cast(pl.Int64, strict=False)
                extras[name] = integers.fill_null(extras[name].cast(pl.Int64, strict=False))
        return extras


def _normalise_symbols(symbols: pl.Series) -> pl.Series:
    # Quotes may remain from a one-block read, and an apostrophe protects a code's leading zeros.
    return symbols.str.replace_all(r"""^[\s"']+|[\s"]+$""", "").str.normalize("NFC")


def _combine_roles(values: pl.DataFrame) -> pl.DataFrame:
    """Return `price`, and `high`, `low` and the bid and ask where present."""
    columns = {"price": pl.col("price") if "price" in values else pl.lit(None, pl.Float64)}
    adjustment = pl.col("price") / pl.col("close")
    for part in ("high", "low"):
        if part in values:
            columns[part] = pl.col(part) * adjustment if "close" in values else pl.col(part)
        elif f"bid_{part}" in values:
            columns[part] = (pl.col(f"bid_{part}") + pl.col(f"ask_{part}")) / 2
    return values.select(**columns, **{f"#{s}": pl.col(s) for s in SIDES if s in values})
