"""Read positions: a snapshot of quantities, or a history of snapshots."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from stream_cpps.errors import InputError
from stream_cpps.io.formats.dispatch import is_path
from stream_cpps.io.options import ReaderOptions, format_option
from stream_cpps.io.raw_table import LINE, TIME, RawTable, format_cell
from stream_cpps.io.schema.aliases import QUANTITIES
from stream_cpps.io.schema.column_names import TIME_FIELDS, get_field, normalise_name
from stream_cpps.io.schema.time_columns import find_time_columns
from stream_cpps.io.skipped_rows import classify_annotation
from stream_cpps.io.splits import parse_value_column, read_value_tables
from stream_cpps.io.values.date_formats import is_date
from stream_cpps.io.values.numbers import infer_decimal_mark, is_number

_SIDE_NAMES = ("side", "direction", "longshort", "ls", "buysell", "positionside")
_SIGNS = dict.fromkeys(["long", "l", "buy", "b"], 1) | dict.fromkeys(["short", "s", "sell"], -1)
_SNAPSHOT_DATE = re.compile(r"asof|cob|(asof|cob|report|position|valuation|business|holdings?)date")
_LOT_DATE = re.compile(r"expir|matur|acquir|purchase|bought|open|entry|settle|exdate|div")
_SUMMARY_ROW = r"(?i)^cash\b|\btotals?\b"


def read_positions(source: Any, **options: Any) -> pl.DataFrame:
    """Read positions from a file, a frame or a dict.

    Parameters
    ----------
    source
        A path, a polars or pandas frame, or a dict of symbol to quantity. A table is long, with a
        symbol and a quantity (or qty, shares, position) and optionally a time and a long/short
        side, or wide, with a column for each symbol.
    **options
        Those of `read_ticks`. `columns` takes `time`, `symbol` and `quantity`.

    Returns
    -------
    polars.DataFrame
        `time` (absent if the source has none), `symbol` and `quantity`, in time order. A short
        position is negative, and the lots of a symbol at one time are summed.

    Examples
    --------
    >>> read_positions({"JPM": 100, "BAC": -250}).rows()
    [('JPM', 100.0), ('BAC', -250.0)]
    """
    columns = options.get("columns") or {}
    options["columns"] = (
        re.sub(r"\bquantity *=", "price=", columns)
        if isinstance(columns, str)
        else {"price" if role == "quantity" else role: name for role, name in columns.items()}
    )
    tables = read_value_tables(_convert_to_frame(source), _parse_positions, options)
    if len({"time" in table for table in tables}) > 1:
        raise InputError("Some of the positions have times and others do not. Give all or none.")
    if not tables and is_path(source):  # a failed export must not read as no risk
        raise InputError(f"{source} has no positions. For a flat book, give a quantity of 0.")
    positions = pl.concat(tables or [pl.Schema({"symbol": str, "quantity": float}).to_frame()])
    lots = positions.group_by(positions.columns[:-1], maintain_order=True).sum()
    return lots.sort("time", maintain_order=True) if "time" in lots else lots


def _convert_to_frame(source: Any) -> Any:
    """Return a dict or a pandas series as a frame, and any other source as it is."""
    if not isinstance(source, Mapping) and getattr(source, "ndim", 0) != 1:
        return source
    if getattr(getattr(source, "index", None), "nlevels", 1) > 1:
        return source.rename("quantity")
    symbols = pl.Series((str(key) for key, _ in source.items()), dtype=pl.String)
    values = [value for _, value in source.items()]
    if any(isinstance(value, Mapping) for value in values):  # a snapshot for each time
        rows = [(time, s, str(q)) for time, snapshot in source.items() for s, q in snapshot.items()]
        return pl.DataFrame(rows, ["time", "symbol", "quantity"], orient="row")
    if any(hasattr(value, "__len__") and not isinstance(value, str) for value in values):
        return pl.DataFrame(dict(source), strict=False)
    cells = pl.Series(map(str, values), dtype=pl.String)
    has_text = any(isinstance(value, str) for value in values)
    quantities = cells if has_text else cells.cast(pl.Float64, strict=False)
    return pl.DataFrame({"symbol": symbols, "quantity": quantities})


def _find_time_columns(table: RawTable, is_long: bool) -> list[int]:
    """Return the columns of the snapshot's time, ignoring dates that describe a lot."""
    keys = list(map(normalise_name, table.names))
    fields = ["date" if _SNAPSHOT_DATE.fullmatch(key) else get_field(key) for key in keys]
    if not is_long:  # after the first column, DIA and DAY are tickers
        fields[1:] = ["time" if key == "time" else "other" for key in keys[1:]]
        if keys[0] != "time" and table.select_columns([0], _is_quantity):
            fields[0] = ""
    found = find_time_columns(table, fields)
    if not found or (is_long and _LOT_DATE.search(keys[found[0]])):
        return []
    if fields[found[0]] in TIME_FIELDS or not keys[found[0]]:
        return found
    if table.select_columns(found[:1], is_number):
        return []  # a large quantity or an account number
    if is_long:
        raise InputError(
            f"{table.name}: {table.format_columns(found[0])} may be the time of each snapshot. If "
            f"so, give {format_option('columns', f'time={found[0] + 1}')}. If not, remove it."
        )
    return found


def _is_data_row(row: tuple[Any, ...]) -> bool:
    """Return whether a row is a position. SUM is a ticker, and a lone BRK B lacks its quantity."""
    cells = ["" if cell is None else str(cell).strip() for cell in row]
    is_ticker = re.fullmatch(r"[A-Z0-9]{1,4}( [A-Z0-9]+)?", next(filter(None, cells), ""))
    return bool(is_ticker) or classify_annotation(cells) is None


def _is_quantity(cell: str) -> bool:
    return is_number(cell) and not is_date(cell) and not cell[4:].isdigit()


def _append_time_column(table: RawTable) -> RawTable:
    """Return `table` with a last column of zeros, and without its notes and totals."""

    def convert_block(block: pl.DataFrame) -> pl.DataFrame:
        is_data = pl.Series(map(_is_data_row, block.drop(LINE).iter_rows()), dtype=pl.Boolean)
        time = pl.lit(0, TIME).alias(str(len(table.names)))
        return block.filter(is_data).select(pl.exclude(LINE), time, LINE)

    return replace(
        table,
        names=[*table.names, ""],
        sample=convert_block(table.sample),
        read_blocks=lambda: map(convert_block, table.read_blocks()),
        groups=[],
    )


def _make_column_error(table: RawTable, role: str) -> InputError:
    listed = table.format_columns(*range(len(table.names)))
    advice = f"Name it, as in {format_option('columns', f'{role}=NAME')}."
    return InputError(f"{table.name} has no {role} column. It has {listed}. {advice}")


def _resolve_columns(table: RawTable, options: ReaderOptions, sides: list[int]) -> dict[str, str]:
    """Return the `columns` option that reads quantities as prices. It may have no time."""
    keys, columns = list(map(normalise_name, table.names)), dict(options.columns)
    named = [column for column, name in enumerate(table.names) if get_field(name) == "symbol"]
    quantities = [keys.index(name) for name in QUANTITIES if name in keys]
    if quantities := [column for column in quantities if column not in sides]:
        columns.setdefault("price", str(quantities[0] + 1))
    elif "price" not in columns and len(table.select_columns(named, is_number)) < len(named):
        raise _make_column_error(table, "quantity")
    is_long = "price" in columns or not any(keys)
    time = [] if "time" in columns else _find_time_columns(table, is_long)
    if time:
        columns["time"] = _join_column_numbers(time)
    others = [column for column in range(len(keys)) if column not in (*time, *sides, *quantities)]
    if not is_long:  # every column is a symbol, whatever its name
        excluded = "", "Total", "total", "TOTAL", "Cash", "cash", columns.get("time")
        symbols = [column for column in others if table.names[column] not in excluded]
        if not symbols:
            raise _make_column_error(table, "quantity")
        columns["price"] = _join_column_numbers([*symbols, symbols[0]])  # two or more make it wide
    elif any(keys) and not (named or options.symbol or "symbol" in columns):
        if not (unnamed := [column for column in others if not keys[column]]):
            raise _make_column_error(table, "symbol")
        columns["symbol"] = str(unnamed[0] + 1)  # as pandas writes an index
    return columns


def _join_column_numbers(columns: Iterable[int]) -> str:
    return "+".join(str(column + 1) for column in columns)


def _infer_decimal_mark(table: RawTable) -> str:
    """Take 1,000 for a thousand where commas do not mark decimals; otherwise leave it to infer."""
    if table.separator not in ("", ","):
        return ""
    with suppress(InputError):
        numeric = table.select_columns(range(len(table.names)), is_number)
        return infer_decimal_mark(table, numeric, is_day_first=False)
    return "."


def _parse_positions(table: RawTable, options: ReaderOptions) -> pl.DataFrame:
    keys = list(map(normalise_name, table.names))
    named = [c for c, key in enumerate(keys) if key in _SIDE_NAMES and table.get_cells(c)]
    possible = [c for c, key in enumerate(keys) if key in ("position", "type")]
    sides = named + table.select_columns(possible, lambda cell: cell.lower() in _SIGNS)
    columns, features = _resolve_columns(table, options, sides), [str(c + 1) for c in sides[:1]]
    if (price := columns.get("price", "")).isdecimal() and int(price) <= len(keys):
        cells = table.sample.to_series(int(price) - 1).cast(pl.String)
        for line in table.sample[LINE].filter(cells.str.contains("%"))[:1]:
            raise table.make_error(line, "the quantity is a percentage. Give shares or contracts.")
    if not (has_time := "time" in columns):
        table = _append_time_column(table)
        columns["time"] = str(len(table.names))
    decimal = options.decimal or _infer_decimal_mark(table)
    options = replace(options, columns=columns, decimal=decimal, features=features)
    rows = parse_value_column(table, options)
    if not has_time and "+" in price and rows[LINE].n_unique() > 1:
        raise _make_column_error(table, "time")
    rows = rows.filter(~(pl.col("price").is_nan() & pl.col("symbol").str.contains(_SUMMARY_ROW)))
    for line, symbol in rows.filter(~pl.col("price").is_finite())[:1].select(LINE, "symbol").rows():
        cause = f"the quantity of {symbol!r} is missing or infinite"
        raise table.make_error(line, f"{cause}. Give a number, or 0 for no position.")
    quantity = _apply_sides(table, rows, features[0]) if features else rows["price"]
    positions = rows.select(pl.col("time").cast(TIME), "symbol", quantity=quantity)
    return positions if has_time else positions.drop("time")


def _apply_sides(table: RawTable, rows: pl.DataFrame, side_column: str) -> pl.Series:
    quantities = []
    for line, side, quantity in rows.select(LINE, side_column, "price").iter_rows():
        sign = _SIGNS.get(str(side).strip().lower(), 0)
        if quantity and (not sign or (sign > 0 > quantity)):
            cause = f"the side is {format_cell(side or '')} and the quantity is {quantity:g}"
            raise table.make_error(line, f"{cause}. Give long or short, to match the sign.")
        quantities.append(math.copysign(quantity, sign))
    return pl.Series(quantities, dtype=pl.Float64)
