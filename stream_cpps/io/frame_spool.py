"""A sequence of frames in a temporary file, so that several passes over them take flat memory."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

import polars as pl


class FrameSpool:
    """Consumes `frames`. It can then be iterated any number of times, in either direction."""

    def __init__(self, frames: Iterable[pl.DataFrame]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        weakref.finalize(self, self._file.close)
        sizes = (self._file.write(frame.write_ipc_stream(None).getbuffer()) for frame in frames)
        self._ranges = list(pairwise([0, *accumulate(sizes)]))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return map(self._read_frame, self._ranges)

    def __reversed__(self) -> Iterator[pl.DataFrame]:
        return map(self._read_frame, reversed(self._ranges))

    def _read_frame(self, byte_range: tuple[int, int]) -> pl.DataFrame:
        start, end = byte_range
        self._file.seek(start)
        return pl.read_ipc_stream(self._file.read(end - start))
