"""A stable sort of ticks by time, in bounded memory."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import polars as pl

SEGMENTS_PER_RUN = 16


def _concat_sorted(frames: list[pl.DataFrame]) -> pl.DataFrame:
    ticks = pl.concat(frames, how="diagonal_relaxed", rechunk=False)
    return ticks if ticks["time"].is_sorted() else ticks.sort("time", maintain_order=True)


class ExternalSorter:
    """An external merge sort, which spills to disk only beyond `rows` ticks.

    Each run of about `rows` ticks is sorted and stored in segments. The merge loads segments by
    first time, so it holds about one segment of each run that spans the current time.
    """

    def __init__(self, rows: float) -> None:
        self._buffer: list[pl.DataFrame] = []
        self._segments: list[tuple[int, int, int]] = []  # first time, file offset and size
        self._file: IO[bytes] | None = None
        self._rows, self._empty = rows, pl.DataFrame()

    def add_ticks(self, ticks: pl.DataFrame) -> None:
        self._empty = pl.concat([self._empty, ticks.clear()], how="diagonal_relaxed")
        self._buffer.append(ticks)
        if sum(map(len, self._buffer)) > self._rows:
            self._spill_run()

    def _spill_run(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
            weakref.finalize(self, self._file.close)
        run, self._buffer = _concat_sorted(self._buffer), []
        for segment in run.iter_slices(int(self._rows) // SEGMENTS_PER_RUN + 1):
            data = segment.write_ipc_stream(None).getbuffer()
            self._segments.append((segment["time"][0], self._file.seek(0, 2), len(data)))
            self._file.write(data)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Yield at least one frame. Ticks with equal times are always in the same frame."""
        if not self._file:
            yield _concat_sorted([self._empty, *self._buffer])
            return
        if self._buffer:
            self._spill_run()
        segments, loaded = sorted(self._segments), dict[int, pl.DataFrame]()
        for start in range(0, len(segments), SEGMENTS_PER_RUN):
            end = start + SEGMENTS_PER_RUN
            for _, offset, size in segments[start:end]:
                self._file.seek(offset)
                loaded[offset] = pl.read_ipc_stream(self._file.read(size))
            limit, ready = segments[end][0] if segments[end:] else 2**63 - 1, []
            for offset, ticks in sorted(loaded.items()):  # in order of arrival, for stability
                count = ticks["time"].search_sorted(limit, "left")
                ready.append(ticks[:count])
                loaded[offset] = ticks[count:]
            loaded = {offset: ticks for offset, ticks in loaded.items() if len(ticks)}
            if any(map(len, ready)):
                yield _concat_sorted([self._empty, *ready])
