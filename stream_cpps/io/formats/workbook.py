"""Excel workbooks, one table per sheet."""

import logging
import zipfile
from typing import Any

import polars as pl

from stream_cpps.errors import InputError
from stream_cpps.io.formats.sources import Source
from stream_cpps.io.options import ReaderOptions
from stream_cpps.io.raw_table import SAMPLE_ROWS, NoRowsError, RawTable, frame_to_block
from stream_cpps.io.schema import headerless
from stream_cpps.io.schema.header import find_header
from stream_cpps.io.schema.time_columns import find_time_columns


def read_workbook(source: Source, options: ReaderOptions) -> list[RawTable]:
    try:
        import fastexcel
    except ImportError:
        advice = "To read it, run pip install '.[xlsx]' in the checkout."
        raise InputError(f"{source.name} is a workbook. {advice}") from None
    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns of every empty column
    with source.open_stream() as stream, zipfile.ZipFile(stream) as archive:
        source.check_size(sum(entry.file_size for entry in archive.infolist()))
        workbook = fastexcel.read_excel(source.read_bytes())
        sheets = [name for name in workbook.sheet_names if options.sheet in ("", name)]
        tables = [table for name in sheets if (table := _read_sheet(source, workbook, name))]
    if not tables:
        raise NoRowsError(f"{source.name} has no selected sheet of prices: {workbook.sheet_names}.")
    # Sheets of calculations have no times, or no column that behaves like a price.
    selected = [table for table in tables if find_time_columns(table)] or tables
    if not (options.returns or options.percent or options.differences):
        selected = list(filter(headerless.has_prices, selected)) or selected
    ignored = [t.symbol for t in tables if not any(t is table for table in selected)]
    selected[0].notes += [f"ignored sheet {name!r} (--sheet selects it)" for name in ignored]
    if len(selected) == 1 and not options.sheet:
        selected[0].symbol = source.symbol
    return selected


def _read_sheet(source: Source, workbook: Any, sheet: str) -> RawTable | None:
    from fastexcel import CalamineCellError

    def load_rows(start: int, **arguments: Any) -> Any:
        return workbook.load_sheet(sheet, header_row=None, skip_rows=start, **arguments).to_polars()

    top = load_rows(0, n_rows=SAMPLE_ROWS, dtypes="string")
    if not (header := find_header([[(cell or "").strip() for cell in row] for row in top.rows()])):
        return None
    try:
        columns = list(load_rows(header.start, schema_sample_rows=None))
    except CalamineCellError:  # a cell such as #NAME? fails inference, but is null in a given type
        texts, numbers = (load_rows(header.start, dtypes=dtype) for dtype in ("string", "float"))
        columns = [
            number if number.count() == text.count() and not text.str.contains(r"^0\d").any()
            else text.str.strip_prefix("1899-12-31 ")
            for text, number in zip(texts, numbers, strict=True)
        ]  # fmt: skip
    # A workbook stores a time of day as a datetime on its epoch date.
    clocks = [c.dt.time() for c in columns if c.dtype == pl.Datetime and (c.dt.year() < 1900).all()]
    frame, first_row = pl.DataFrame(columns).with_columns(clocks), header.start + 1
    block = frame_to_block(frame[:, : len(header.names)], first_row)
    return RawTable(
        f"{source.name}, sheet {sheet}", sheet, f"a workbook, with data from row {first_row}",
        header.names, block.head(SAMPLE_ROWS), lambda: iter([block]), header.groups,
    )  # fmt: skip
