"""Locate the first data row, and parse the header rows above it."""

import re
from collections import Counter
from functools import partial
from itertools import accumulate, takewhile
from typing import NamedTuple

from stream_cpps.io.raw_table import Predicate
from stream_cpps.io.schema.aliases import CURRENCIES, MISSING, QUANTITIES
from stream_cpps.io.schema.column_names import PRICE_FIELDS, get_field, normalise_name
from stream_cpps.io.values.date_formats import is_date, is_epoch, is_short_date, is_timestamp
from stream_cpps.io.values.numbers import is_number

type Row = list[str]
MAX_HEADER_ROWS = 4  # non-empty rows above the data that are searched for names


class Header(NamedTuple):
    start: int  # the index of the first row of data
    names: Row
    groups: Row


def _find_time_column(rows: list[Row]) -> tuple[int, Predicate] | None:
    """Return the column with most dates, or else epochs or six-digit dates, and that predicate."""
    rows = [row for row in rows[:: len(rows) // 20 + 1] + rows[-2:] if any(row)]
    for predicate, width in ((is_date, 100), (is_epoch, 100), (is_short_date, 3)):
        found = Counter(i for row in rows for i, cell in enumerate(row[:width]) if predicate(cell))
        if found and 3 * max(found.values()) >= len(rows):
            return found.most_common(1)[0][0], predicate
    return None


def _is_full(row: Row) -> bool:
    return sum(map(bool, row)) >= max(2, len(row) / 2)


def _find_data_start(rows: list[Row]) -> int | None:
    for i, row in enumerate(rows[:20]):  # positions may have no time column
        has_quantity = not set(QUANTITIES).isdisjoint(map(normalise_name, row[:100]))
        if has_quantity and "symbol" in map(get_field, row):
            return next((j for j in range(i + 1, len(rows)) if any(rows[j])), None)
    first_numeric = next((i for i, row in enumerate(rows) if any(map(is_number, row))), None)
    if not (found := _find_time_column(rows)):
        return first_numeric
    column, predicate = found
    times = [row[column] if column < len(row) else "" for row in rows]
    timed = (i for i, time in enumerate(times) if predicate(time) or is_timestamp(time))

    def list_numbers(i: int) -> list[str]:
        return [cell for index, cell in enumerate(rows[i]) if index != column and is_number(cell)]

    def is_data(i: int) -> bool:
        """Include a row with an invalid timestamp, which as a title would be dropped silently."""
        if not list_numbers(i) or (get_field(times[i]) and times[i].lower() not in MISSING):
            return is_timestamp(times[i])
        under_header = any(get_field(cell) for row in rows[:i] if _is_full(row) for cell in row)
        has_decimals = not all(map(str.isdigit, list_numbers(i)))
        return times[i][:1].isdigit() or (under_header and (has_decimals or bool(times[i])))

    if (start := next(filter(list_numbers, timed), None)) is None:
        return next((i for i, time in enumerate(times) if is_timestamp(time)), first_numeric)
    above = (i for i in reversed(range(start)) if any(rows[i]))
    return min(takewhile(is_data, above), default=start)


def merge_header_rows(rows: list[Row], width: int) -> tuple[Row, Row]:
    """Return each column's name, and its symbol if a second row gives those."""
    rows = [[*row[:width], *[""] * (width - len(row))] for row in rows]
    if not (full := [i for i, row in enumerate(rows) if _is_full(row)]):
        return [""] * width, []
    known = {i: [field for field in map(get_field, rows[i]) if field] for i in full}
    name_row = max(full, key=lambda i: (len(set(known[i]) - {"symbol"}), len(known[i]), i))
    names = rows[name_row]
    for row in rows[name_row + 1 :]:  # pandas names its index on a row of its own
        if not any(row[1:]) or not names[0]:
            names[0] = row[0] or names[0]
    return _extract_groups(names, [row for row in reversed(rows) if row is not names])


def _extract_groups(names: Row, others: list[Row]) -> tuple[Row, Row]:
    forward_fill = partial(accumulate, func=lambda last, cell: cell or last)  # for merged cells
    for row in others:
        merged = [names[0], *forward_fill(names[1:])] if all(row[1:]) else names
        prices = [i for i, name in enumerate(merged) if i and get_field(name) in PRICE_FIELDS]
        groups = list(forward_fill(row))
        if not prices or not all(re.search(r"\w", groups[i]) for i in prices):
            continue
        pairs = {(merged[i], groups[i]) for i in prices}
        repeats = len({merged[i] for i in prices}) < len(prices)
        one_symbol = len(set(row[1:])) == 1 and row[1] and normalise_name(row[1]) not in CURRENCIES
        is_labelled = not row[0] or get_field(row[0]) == "symbol"
        if (len(pairs) == len(prices)) if repeats else one_symbol and is_labelled:
            return merged, groups
    return names, []


def find_header(rows: list[Row]) -> Header | None:
    """Return the header of a table's first rows, or None if they hold no data."""
    if (start := _find_data_start(rows)) is None:
        return None
    width = Counter(len(row) for row in rows[start:] if any(row)).most_common(1)[0][0]
    above = [row for row in rows[:start] if any(row) and 2 * len(row) > width][-MAX_HEADER_ROWS:]
    names, groups = merge_header_rows(above, max(map(len, above), default=width))
    count = max((i + 1 for i, name in enumerate(names) if name), default=width)
    has_time_name = any(get_field(name) in ("time", "date") for name in names)
    if width == count + 1 and not has_time_name and is_date(rows[start][0]) and rows[start][-1]:
        names, count = ["", *names], width  # R gives its row names no heading
    return Header(start, names[:count] + [""] * (count - len(names)), groups)
