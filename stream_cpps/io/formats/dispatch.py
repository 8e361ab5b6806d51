"""Select each source's format from its content."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from stream_cpps.errors import InputError
from stream_cpps.io.formats import columnar, csv, frames, json, workbook
from stream_cpps.io.formats.sources import Source, find_files, open_sources
from stream_cpps.io.options import ReaderOptions
from stream_cpps.io.raw_table import RawTable


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def resolve_sources(source: Any) -> list[Source | RawTable]:
    """Return the file sources, then the frames, of a source or a list of sources."""
    if not (inputs := list(source) if isinstance(source, list | tuple | Iterator) else [source]):
        raise InputError("The list of files is empty.")
    files = [m for path in find_files([*filter(is_path, inputs)]) for m in open_sources(path)]
    return [*files, *(frames.frame_to_table(item) for item in inputs if not is_path(item))]


@contextmanager
def open_tables(source: Source | RawTable, options: ReaderOptions) -> Iterator[list[RawTable]]:
    """Yield the tables of `source`, and name it in any polars error raised while they are read."""
    try:
        yield [source] if isinstance(source, RawTable) else _read_tables(source, options)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{source.name} cannot be read: {str(error).splitlines()[0]}") from None


def _read_tables(source: Source, options: ReaderOptions) -> list[RawTable]:
    prefix = source.read_bytes(256)
    if prefix.startswith(b"PK\x03\x04"):
        return workbook.read_workbook(source, options)
    if prefix.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{source.name} is an old or locked workbook. Save it as xlsx or CSV.")
    if prefix.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        return [columnar.read_columnar_table(source, prefix)]
    if re.match(rb'\{"|\[[{\[]', re.sub(rb"[^!-~]", b"", prefix)):
        return [json.read_json_table(source, options.encoding)]
    return [csv.read_csv_table(source, options)]
