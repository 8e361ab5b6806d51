"""Polars and pandas frames."""

from typing import Any

import polars as pl

from stream_cpps.errors import InputError
from stream_cpps.io.raw_table import SAMPLE_ROWS, RawTable, frame_to_block
from stream_cpps.io.schema.header import merge_header_rows


def frame_to_table(frame: Any) -> RawTable:
    if type(frame).__module__.startswith("pandas"):
        frame, names, groups = _convert_pandas(frame)
    elif isinstance(frame, pl.DataFrame | pl.LazyFrame):
        names, groups = (frame := frame.lazy().collect()).columns, []
    else:
        kind = type(frame).__name__
        raise InputError(f"A {kind} cannot be read. Give a polars or pandas table, or paths.")
    sample = (block := frame_to_block(frame, 1)).head(SAMPLE_ROWS)
    return RawTable("The table", "asset", "a frame", names, sample, lambda: iter([block]), groups)


def _convert_pandas(frame: Any) -> tuple[pl.DataFrame, list[str], list[str]]:
    if frame.ndim == 1:
        frame = frame.to_frame("price" if frame.name is None else frame.name)
    index, header = frame.index, frame.columns
    is_default_index = index.names == [None] and index.dtype.kind in "iu"
    levels = [] if is_default_index else [index.get_level_values(i) for i in range(index.nlevels)]
    columns = [*(level.to_series() for level in levels), *(column for _, column in frame.items())]
    level_names = [str(level.name or "") for level in levels]
    rows = [[*level_names, *map(str, header.get_level_values(i))] for i in range(header.nlevels)]
    names, groups = (rows[0], []) if len(rows) == 1 else merge_header_rows(rows, len(columns))
    return pl.DataFrame({str(i): _convert_series(c) for i, c in enumerate(columns)}), names, groups


def _convert_series(column: Any) -> Any:
    try:
        return pl.from_pandas(column.reset_index(drop=True).rename(""))
    except TypeError, ValueError:  # objects of mixed types
        return _convert_series(column.astype("string"))
