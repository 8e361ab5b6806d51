"""Batches of records, appended to columns that grow."""

from functools import cache
from typing import Any

import numpy as np
import polars as pl
from numba.types import int64
from numpy.typing import NDArray

from stream_cpps.io.tick_table import TIME
from stream_cpps.jit.compiler import entry_point
from stream_cpps.jit.record_types import IntArray


@entry_point(int64[:, ::1], int64[:, ::1], int64, nogil=True)
def _transpose_words(rows: IntArray, columns: IntArray, start: int) -> None:
    for row in range(len(rows)):
        for column in range(len(columns)):
            columns[column, start + row] = rows[row, column]


class ColumnBuffer:
    """One allocation for all batches gets huge pages, and its unused rows are never touched."""

    def __init__(self, dtype: np.dtype[Any], capacity: int) -> None:
        self._dtype, self._count = dtype, 0
        self._words = np.empty((dtype.itemsize // 8, capacity), np.int64)

    def append_rows(self, rows: NDArray[Any]) -> None:
        start, self._count = self._count, self._count + len(rows)
        if self._count > self._words.shape[1]:
            old, self._words = self._words, np.empty((len(self._words), 2 * self._count), np.int64)
            self._words[:, :start] = old[:, :start]
        if len(rows):
            _transpose_words.call(rows.view(np.int64).reshape(len(rows), -1), self._words, start)

    def build_frame(self) -> pl.DataFrame:
        """Return a column per field, except `seq`. A field of eight bytes is not copied."""
        if not self._count:
            return _create_empty(self._dtype)
        return _split_words(self._words[:, : self._count], self._dtype)


def _split_words(words: IntArray, dtype: np.dtype[Any]) -> pl.DataFrame:
    columns = []
    for name, (kind, offset, *_) in (dtype.fields or {}).items():
        word, byte = divmod(offset, 8)
        if name != "seq":
            values = words[word].view(kind)[byte // kind.itemsize :: 8 // kind.itemsize]
            columns.append(pl.Series(name, np.ascontiguousarray(values)))
    return pl.DataFrame([x.cast(TIME) if x.name == "time" else x for x in columns])


@cache
def _create_empty(dtype: np.dtype[Any]) -> pl.DataFrame:
    return _split_words(np.empty((dtype.itemsize // 8, 0), np.int64), dtype)
