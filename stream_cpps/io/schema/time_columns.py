"""Find the time columns: a timestamp, a date and a time of day, or calendar fields."""

import re
from collections.abc import Sequence
from itertools import takewhile

from stream_cpps.io.raw_table import RawTable
from stream_cpps.io.schema import column_names, headerless
from stream_cpps.io.schema.aliases import CALENDAR
from stream_cpps.io.values.date_formats import is_date, is_epoch, is_short_date, is_time_of_day


def find_time_columns(table: RawTable, fields: Sequence[str] = ()) -> list[int]:
    """Return the time columns, or [] if there are none or several epoch columns are candidates."""
    fields, select = fields or list(map(column_names.get_field, table.names)), table.select_columns
    candidates = range(min(len(fields), 100))
    named = [column for column, field in enumerate(fields) if field in column_names.TIME_FIELDS]
    named.sort(key=lambda column: column_names.get_alias_rank(table.names[column]))
    named = list(filter(table.get_cells, named)) or named
    clocks = select(named, is_time_of_day)
    found = [column for column in named if column not in clocks] or select(candidates, is_date)
    if not found:  # the year, month and day, then any hour, minute and second
        integers = select(candidates, str.isdigit)
        keys = {column_names.normalise_name(table.names[column]): column for column in integers}
        parts = (next((keys[n] for n in names.split() if n in keys), -1) for names in CALENDAR)
        if len(calendar := list(takewhile(lambda column: column >= 0, parts))) >= 3:
            return calendar
    if not found and not named:
        found = select(candidates, is_epoch) or select(candidates[:1], is_short_date)
        if len(found) > 1 and not headerless.has_bars(table, range(1, len(fields))):
            return []
    found = found[:1] or sorted(named, key=lambda column: fields[column] != "date")[:1]
    dates = [c for day in found for c in table.get_cells(day) if is_date(c) or is_short_date(c)]
    if not dates or not all(re.fullmatch(r"[^:]*( 00:00:00[.0]*)?", date) for date in dates):
        return found
    # A time of day is the next column, or a column so named, or else the only one.
    following = min(found[0] + 1, len(fields) - 1)
    plain = select({*candidates, following}, lambda cell: ":" in cell and is_time_of_day(cell))
    clocks = [following] if following in plain else clocks or (plain if len(plain) == 1 else [])
    return found + [c for c in clocks if c != found[0] and fields[c] in ("time", "")][:1]
