"""Parquet and Arrow IPC files."""

from collections.abc import Iterator

import polars as pl

from stream_cpps.io.formats.sources import Source
from stream_cpps.io.raw_table import SAMPLE_ROWS, NoRowsError, RawTable, frame_to_block

BLOCK_CELLS = 2**19


def read_columnar_table(source: Source, prefix: bytes) -> RawTable:
    with source.open_raw() as raw:
        data = source.path if source.path and raw.read(4) == prefix[:4] else source.read_bytes()
    if prefix.startswith(b"PAR1"):
        description, frame = "Parquet", pl.scan_parquet(data, glob=False, hive_partitioning=False)
    elif prefix.startswith(b"ARROW1"):
        description, frame = "Arrow", pl.scan_ipc(data, glob=False, hive_partitioning=False)
    else:
        description, frame = "an Arrow stream", pl.read_ipc_stream(data).lazy()
    names = frame.collect_schema().names()

    def read_blocks() -> Iterator[pl.DataFrame]:
        size = max(BLOCK_CELLS // len(names), SAMPLE_ROWS)
        for offset in range(0, frame.select(pl.len()).collect().item(), size):
            yield frame_to_block(frame.slice(offset, size).collect(), offset + 1)

    if not len(sample := frame_to_block(frame.head(SAMPLE_ROWS).collect(), 1)):
        raise NoRowsError(f"{source.name} has no rows.")
    return RawTable(source.name, source.symbol, description, names, sample, read_blocks)
