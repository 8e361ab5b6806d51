"""Delimited text. The `csv` module defines the dialect, and polars parses regular blocks faster."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from stream_cpps.errors import InputError
from stream_cpps.io import raw_table
from stream_cpps.io.formats.sources import Source
from stream_cpps.io.options import ReaderOptions
from stream_cpps.io.raw_table import SAMPLE_ROWS, NoRowsError, RawTable, rows_to_block
from stream_cpps.io.schema.header import Row, find_header
from stream_cpps.io.values.date_formats import is_date, is_timestamp

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas", " ": "spaces"}


def _split_line(line: str, separator: str) -> Row:
    with suppress(csv.Error):
        reader = csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)
        return [cell.strip() for cell in next(reader, [])]
    return [line]


def _infer_separator(lines: list[str]) -> str:
    """Return the separator that isolates most timestamps, then gives the most uniform rows."""
    lines, scores = [line for line in lines if line.strip()], {}
    for separator in _SEPARATORS:
        rows = [_split_line(line, separator) for line in lines[:: len(lines) // 20 + 1]]
        rows = [row for row in rows if len(row) > 1]
        uniform_count = max(Counter(map(len, rows)).values(), default=0)
        scores[separator] = sum(any(map(is_timestamp, row[:100])) for row in rows), uniform_count
    best = max("\t;|,", key=scores.__getitem__)
    return best if 2 * scores[best][1] >= scores[" "][1] or not scores[" "][0] else " "


class _BlockParser:
    """Parses text into blocks, and raises for a row that would be lost, merged or shifted."""

    def __init__(self, table: RawTable, rows: list[Row]) -> None:
        self._table, self._separator, self._width = table, table.separator, len(table.names)
        self._field_count = max(Counter(map(len, rows)).most_common(1)[0][0], self._width)
        # Some exporters omit trailing empty cells. Cells that are typically filled are required.
        ends = sorted(max(i for i, cell in enumerate(row) if cell) for row in rows)
        self._min_field_count = min(ends[len(ends) // 2] + 1, self._width)

    def parse_block(self, first_line: int, text: str) -> pl.DataFrame:
        table, dtypes = self._table, self._table.dtypes
        if not text.endswith(("\n", '"')):
            table.unterminated_line, dtypes = first_line + text.count("\n"), {}
        if self._separator != " " and not ('"' in text and f'{self._separator} "' in text):
            # A typed block is parsed in one pass. Text is needed to name a cell that is invalid.
            for attempt in [dtypes, {}] if dtypes else [{}]:
                with suppress(pl.exceptions.PolarsError):
                    if (block := self._parse_regular(text, attempt)) is not None:
                        return raw_table.frame_to_block(block, first_line)
        return self._parse_irregular(first_line, text)

    def _parse_regular(self, text: str, dtypes: raw_table.Dtypes) -> pl.DataFrame | None:
        separator, is_quoted = self._separator, '"' in text
        block = self._read_csv(text.encode(), dtypes)
        if is_quoted and (text.count('"') % 2 or len(block) != text.count("\n", 0, -1) + 1):
            return None
        if block[:, -1].has_nulls():  # polars raises for a long row, but pads a short one
            counts = pl.col(pl.String).str.count_matches(separator, literal=True).sum()
            quoted_count = sum(c[0] for c in block.select(counts)) if is_quoted else 0
            if text.count(separator) - quoted_count != len(block) * (self._field_count - 1):
                return None
        return None if any(c.count() for c in block[:, self._width :]) else block[:, : self._width]

    def parse_file(self, path: Any, start: int) -> pl.DataFrame | None:
        """Parse a large UTF-8 file as one block, or return None unless it is plainly regular."""
        with open(path, "rb") as file, suppress(pl.exceptions.PolarsError):
            has_lone_return = b"\r" in file.read(2**16).replace(b"\r\n", b"")
            if file.seek(-1, os.SEEK_END) > 2**20 and file.read() == b"\n" and not has_lone_return:
                block = self._read_csv(path, self._table.dtypes, skip_lines=start, quote_char=None)
                untyped = (c for c in block if int(c.name) not in self._table.dtypes)
                is_quoted = any(cells.str.starts_with('"').any() for cells in untyped)
                if block.width == self._width and not (block[:, -1].has_nulls() or is_quoted):
                    return raw_table.frame_to_block(block, start + 1)
        return None

    def _read_csv(self, data: Any, dtypes: raw_table.Dtypes, **options: Any) -> pl.DataFrame:
        options["schema"] = {str(c): dtypes.get(c, pl.String) for c in range(self._field_count)}
        return pl.read_csv(data, has_header=False, separator=self._separator, glob=False, **options)

    def _parse_irregular(self, first_line: int, text: str) -> pl.DataFrame:
        lines = [line.strip(" ") + "\n" for line in text.split("\n")]
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        rows, line = [], first_line
        try:
            for row in reader:
                # Allow a multi-line cell, but not rows enclosed by two unbalanced quotes.
                if any("\n" in c and c.count(self._separator) >= self._width - 1 for c in row):
                    raise csv.Error
                if any(row):
                    rows.append((line, self._fit_row(row, line)))
                line = first_line + reader.line_num
        except csv.Error:
            cause = "a quote opens here and does not close at the end of its cell"
            raise self._table.make_error(line, f"{cause}, or the cell is too long.") from None
        return rows_to_block(rows, self._width)

    def _fit_row(self, row: Row, line: int) -> Row:
        if len(row) >= self._min_field_count and not "".join(row[self._width :]).strip():
            return row
        if re.match(r"#|[^\W\d]\S* +\S", row[0]) and not any(is_date(c.strip()) for c in row):
            return ["# note"]
        hint = "It may be truncated" if len(row) < self._width else "A cell may need quotes"
        cause = f"the table has {self._width} cells a row, and this has {len(row)}"
        raise self._table.make_error(line, f"{cause}. {hint}: correct or remove the line.")


def read_csv_table(source: Source, options: ReaderOptions) -> RawTable:
    _, head = next(source.read_text_blocks(options.encoding), (1, ""))
    if not head.strip():
        raise NoRowsError(f"{source.name} is empty.")
    line_count = min(max(head.count("\n", 0, 2**20) + 1, 10), SAMPLE_ROWS)
    lines = head.split("\n", line_count)[:line_count]
    separator = _infer_separator(lines)
    rows = [_split_line(line, separator) for line in lines]
    raw_table.check_width(source.name, max(map(len, rows)))
    if not (header := find_header(rows)):
        # Only a header-only file may be skipped among other files.
        error = NoRowsError if sum(map(any, rows)) <= 1 else InputError
        raise error(f"{source.name} has no row with a time and a price in {len(lines):,} lines.")

    def read_blocks() -> Iterator[pl.DataFrame]:
        is_plain = options.encoding == "utf-8" and separator != " " and table.dtypes
        is_narrow = len(header.names) < 16  # so unused cells fit in memory
        path = source.path if options.in_memory and is_plain and is_narrow else None
        if path and (block := parser.parse_file(path, header.start)) is not None:
            yield block
            return
        for line, text in source.read_text_blocks(options.encoding):
            skipped_count = header.start if line == 1 else 0
            yield parser.parse_block(line + skipped_count, text.split("\n", skipped_count)[-1])

    filled = [(line, row) for line, row in enumerate(rows, 1) if line > header.start and any(row)]
    table = RawTable(
        source.name, source.symbol,
        f"text split by {_SEPARATORS[separator]}, with data from line {header.start + 1}",
        header.names, rows_to_block(filled, len(header.names)), read_blocks, header.groups,
        separator, "line",
    )  # fmt: skip
    parser = _BlockParser(table, [row for _, row in filled])
    return table
