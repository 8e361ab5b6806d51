"""Rows with no valid time: notes, totals, repeated headers and further tables."""

import re
from collections import Counter

import polars as pl

from stream_cpps.io.raw_table import LINE, RawTable, format_cell
from stream_cpps.io.schema.aliases import MISSING, TOTALS
from stream_cpps.io.schema.column_names import get_field, normalise_name
from stream_cpps.io.schema.column_roles import ColumnRoles
from stream_cpps.io.values.numbers import is_number

_HEADER, _NOTE = "repeating the header", "of notes"
_SPLIT = "Save the rest as a separate file."


def classify_annotation(cells: list[str]) -> str | None:
    """Return why a row is not data ("" if it is blank), or None if it may be data."""
    if not (values := [cell for cell in cells if cell.lower() not in MISSING]):
        return ""
    if normalise_name(values[0]) in TOTALS:
        return "of totals"
    is_note = values[0].startswith("# ") or (len(values) == 1 and re.match(r"#|\D\S* ", values[0]))
    return _NOTE if is_note else None


class RowFilter:
    """Counts the rows that are not data in `counts`, and raises for any other row with no time."""

    def __init__(self, table: RawTable, roles: ColumnRoles, counts: Counter[str]) -> None:
        self._table, self._roles, self._counts, self._has_ended = table, roles, counts, False

    def select_data_rows(self, block: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """Return the data rows of `block`, and their times."""
        times, prices = self._roles.time_parser.parse_block(block), block[:, self._roles.prices[0]]
        end, note_line = 0 if self._has_ended else len(block), -1
        for index in times[:end].is_null().arg_true():
            *row, line = block.row(index)
            reason = self._classify_row(["" if c is None else str(c).strip() for c in row], line)
            if reason == _HEADER and not self._roles.symbol and index + 1 < len(block):
                is_restart = index > 0 and times[index + 1] == times[0]
                # A title and a header start another table, as in Kenneth French's files.
                if note_line == line - 1 and (is_restart or times[index + 1] is None):
                    end, self._has_ended = index, True
                    break
                if is_restart and prices[index + 1] != prices[0]:
                    raise self._table.make_error(line, f"another series starts here. {_SPLIT}")
            self._counts.update([reason] if reason else [])
            note_line = line if reason == _NOTE else note_line
        self._counts += Counter({"of further tables": len(block) - end})
        block = block[:end].filter(times[:end].is_not_null()) if times.has_nulls() else block[:end]
        return block, times[:end].drop_nulls()

    def _classify_row(self, cells: list[str], line: int) -> str:
        table, roles = self._table, self._roles
        time = " ".join(cells[column] for column in roles.time).strip()
        if cells[1:] in (table.names[1:], table.groups[1:]):
            return _HEADER
        if (reason := classify_annotation(cells)) is not None:
            return reason
        # A workbook's error cells are null. An add-in's formula is in the first row.
        is_formula = not time and "workbook" in table.description and line == table.sample[LINE][0]
        if is_formula or (time.startswith("#") and time.lower() in MISSING):
            return "with a formula error for the time"
        if get_field(time) and not any(map(is_number, cells)):
            pairs = [(cells[c], table.names[c] or cells[c]) for c in roles.prices if cells[c]]
            if all(new == old or get_field(new) == get_field(old) != "" for new, old in pairs):
                return _HEADER
            raise table.make_error(line, f"a header with other columns starts here. {_SPLIT}")
        cause = f"{format_cell(time)} does not match the format {roles.time_parser.description}"
        advice = f"Correct or remove the {table.unit}."
        raise table.make_error(line, f"{cause if time else 'the time is missing'}. {advice}")
