"""Infer column roles from values, for tables with no header."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_cpps.io.raw_table import RawTable
from stream_cpps.io.schema.column_names import BAR_FIELDS, get_field
from stream_cpps.io.values.date_formats import is_date, is_epoch
from stream_cpps.io.values.numbers import is_number


def is_symbol(cell: str) -> bool:
    is_flag = re.fullmatch(r"(?i)true|false|buy|sell|bid|ask|[\d:.]+", cell)
    return not (is_flag or is_number(cell) or is_date(cell))


def find_symbol_column(table: RawTable, columns: Sequence[int]) -> list[int]:
    """Return the first column of names. Single letters after a number are flags, such as b or s."""
    first_number = min(table.select_columns(columns, is_number), default=len(table.names))
    names = table.select_columns(columns, is_symbol)
    return [c for c in names if c < first_number or max(map(len, table.get_cells(c))) > 1][:1]


def _parse_approximately(table: RawTable, column: int) -> np.ndarray:
    """Parse a column with its last mark as the decimal mark, which suffices for comparisons."""
    text = table.sample.to_series(column).cast(pl.String).str.replace_all(r"[^-\d.,eE]", "")
    text = text.str.replace(r"[.,](\d*(?:[eE].*)?)$", "_${1}").str.replace_all("[.,]", "")
    return text.str.replace("_", ".").cast(pl.Float64, strict=False).to_numpy()


def has_bars(table: RawTable, columns: Sequence[int], min_rows: int = 1) -> bool:
    """Return whether the first four columns behave as open, high, low and close."""
    if len(columns) < 4:
        return False
    rows = np.array([_parse_approximately(table, column) for column in columns[:4]])
    opens, high, low, close = rows[:, ~np.isnan(rows).any(axis=0)]
    within = (high >= np.maximum(opens, close)) & (low <= np.minimum(opens, close))
    return len(within) >= min_rows and bool(np.mean(within & (high < 2 * low)) > 0.95)


def _is_price_like(values: np.ndarray) -> bool:
    if not len(values := values[np.isfinite(values)]) or np.mean(values > 0) < 0.9:
        return False
    steps = np.diff(np.log(values[values > 0]))
    is_counter = len(steps) > 2 and (steps > 0).all() and (values % 1 == 0).all()
    return not is_counter and bool(np.mean(np.abs(steps) < 0.1) > 0.8 if len(steps) else True)


def has_prices(table: RawTable, columns: Sequence[int] = ()) -> bool:
    """Return whether any of `columns`, or else of all columns, appears to contain prices."""
    if not columns and {"adjusted", "close", "price", "bid"} & set(map(get_field, table.names)):
        return True
    numeric = table.select_columns(columns or range(len(table.names))[:30], is_number)
    return any(_is_price_like(_parse_approximately(table, column)) for column in numeric)


def _order_bar_columns(table: RawTable, columns: list[int], times: pl.Series) -> list[int]:
    """Return four columns in OHLC order: the open is the one nearer to the previous close."""
    values = {c: _parse_approximately(table, c)[times.arg_sort().to_numpy()] for c in columns}
    low, first, second, high = sorted(columns, key=lambda column: np.nansum(values[column]))
    a, b = values[first], values[second]
    votes = np.nansum(np.sign(np.abs(a[1:] - b[:-1]) - np.abs(b[1:] - a[:-1])))
    if abs(votes) <= max(4 * np.sqrt(len(a) - 1), (len(a) - 1) / 2):  # inconclusive
        return columns
    return [second, high, low, first] if votes > 0 else [first, high, low, second]


def infer_fields(table: RawTable, columns: Sequence[int], times: pl.Series) -> dict[str, int]:
    """Return the columns of bars, of quotes or of a price, or {} if ambiguous."""
    if len(numeric := table.select_columns(columns, is_number)) == 1:
        return {"price": numeric[0]}
    epochs = table.select_columns(numeric[:30], is_epoch)
    numeric = [column for column in numeric[:30] if column not in epochs]
    values = {column: _parse_approximately(table, column) for column in numeric}
    for start in range(min(len(numeric) - 3, 3)):
        if has_bars(table, bar := _order_bar_columns(table, numeric[start : start + 4], times)):
            return dict(zip(BAR_FIELDS, bar, strict=True))
    if len(numeric) > 1:
        bid, ask = values[numeric[0]], values[numeric[1]]
        both = ~np.isnan(bid + ask)
        if both.any() and np.mean(((bid <= ask) & (ask < 1.02 * bid))[both]) > 0.95:
            return {"bid": numeric[0], "ask": numeric[1]}
    prices = [column for column in numeric if _is_price_like(values[column])]
    # A constant size is also price-like, so a constant column counts only if it comes first.
    prices = prices[:1] + [c for c in prices[1:] if np.nanmin(values[c]) < np.nanmax(values[c])]
    is_first = prices == numeric[:1] or (len(prices) == 1 and np.nanstd(values[prices[0]]) > 0)
    return {"price": prices[0]} if prices and is_first else {}
