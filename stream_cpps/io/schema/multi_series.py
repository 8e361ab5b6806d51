"""Detect several series that would be read as one symbol, because a column's role is unknown."""

import polars as pl

from stream_cpps.common.timestamps import DAY
from stream_cpps.io.options import ReaderOptions, format_option
from stream_cpps.io.raw_table import LINE, SAMPLE_ROWS, RawTable, is_majority
from stream_cpps.io.schema.column_names import get_field
from stream_cpps.io.schema.column_roles import ColumnRoles
from stream_cpps.io.schema.headerless import is_symbol

MIN_SERIES_ROWS = 10


class MultiSeriesDetector:
    """Raises if an unused column separates rows with equal times, or changes as time restarts."""

    def __init__(self, table: RawTable, roles: ColumnRoles, options: ReaderOptions) -> None:
        self._table, self._roles, self._row_count, self._span = table, roles, 0, (0, 0)
        is_explicit = "symbol" in options.columns or (options.as_given and roles.symbol)
        is_exempt = is_explicit or options.symbol or len(roles.series) > 1
        unused = [] if is_exempt else list(filter(table.get_cells, roles.unused))
        self._constant, self._first_row = [] if roles.symbol else unused, pl.DataFrame()
        fields = {column: get_field(table.names[column]) for column in unused}
        ids = [c for c in unused if fields[c] == "symbol" or table.names[c].lower() == "id"]
        # Beside a symbol, any unknown column may be an expiry or a strike.
        ids += [column for column in unused if roles.is_symbol_certain and not fields[column]]
        labels = {*ids, *table.select_columns(unused, is_symbol)}
        self._labels = sorted(labels, key=lambda column: table.sample[:, column].n_unique())
        for column in [] if roles.is_symbol_certain else self._labels:
            cells = table.get_cells(column, SAMPLE_ROWS)
            is_repeated = 1 < len(set(cells)) <= len(cells) / 2 and not fields[column]
            if is_repeated and is_majority(lambda cell: len(cell) > 2 and cell.isupper(), cells):
                raise self._make_error(table.sample[LINE][0], [column])

    def check_block(self, block: pl.DataFrame, times: pl.Series) -> None:
        if not len(block):
            return
        if not self._row_count:
            self._first_row, self._span = block.head(1), (times[0], times[0])
        for column in list(self._constant):
            for row in block[:, column].ne_missing(self._first_row[:, column]).arg_true()[:1]:
                self._constant.remove(column)
                previous = times[row - 1] if row else self._span[1]
                is_restart = (times[row] - previous) * (previous - self._span[0]) < 0
                if is_restart and self._row_count + row >= MIN_SERIES_ROWS:
                    raise self._make_error(block[LINE][row], [column])
        self._row_count, self._span = self._row_count + len(block), (self._span[0], times[-1])
        if self._labels:
            self._check_duplicates(block, times)

    def _check_duplicates(self, block: pl.DataFrame, times: pl.Series) -> None:
        roles, is_daily = self._roles, (times % DAY == 0).all()
        if roles.is_symbol_certain and not (is_daily or roles.has_bars):
            return
        # Daily bars never share a time, others only as daylight saving ends, and trades often.
        limit = len(block) * (0 if is_daily else 0.005 if roles.has_bars else 1 / 3)
        keys = pl.DataFrame([times.alias("time"), *map(block.to_series, roles.symbol)])
        is_first, lines = keys.to_struct().is_first_distinct(), {}
        for column in [] if is_first.all() else self._labels:
            labelled = keys.hstack([block.to_series(column)])
            rows = (labelled.to_struct().is_first_distinct() & ~is_first).arg_true()
            if len(rows) > limit and 2 * block[:, column].n_unique() <= len(block):  # not a row id
                keys, lines[column] = labelled, block[LINE][rows[0]]
                is_first = keys.to_struct().is_first_distinct()
        if lines:
            raise self._make_error(min(lines.values()), list(lines))

    def _make_error(self, line: int, columns: list[int]) -> Exception:
        numbers = [str(column + 1) for column in self._roles.symbol + columns]
        option = format_option("columns", f"symbol={'+'.join(numbers)}")
        otherwise = f"--columns symbol={numbers[0]}" if self._roles.symbol else "--symbol"
        cause = f"{self._table.format_columns(*columns)} may contain symbols of separate series"
        return self._table.make_error(line, f"{cause}. If so, give {option}, or else {otherwise}.")
