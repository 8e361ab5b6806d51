"""An input that is parsed once, then replayed by any number of engines and threads."""

import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from itertools import accumulate, pairwise
from threading import Lock
from typing import Any, NamedTuple, Self

import polars as pl

from stream_cpps.config.settings import Settings
from stream_cpps.io.reader import TickChunks
from stream_cpps.io.splits import read_adjustments_like
from stream_cpps.io.tick_table import is_frame
from stream_cpps.io.unit_checks import validate_input_units


class ReadRequest(NamedTuple):
    """A source and its reader options. It contains no file data, so it is cheap to serialise."""

    source: Any
    features: tuple[str, ...]
    options: dict[str, Any]
    adjustments: pl.DataFrame | None

    @classmethod
    def of(
        cls,
        source: Any,
        settings: Sequence[Settings],
        adjustments: Any,
        reader_options: Mapping[str, Any],
    ) -> Self:
        """Build the request for engines with `settings`; `reader_options` are for `read_ticks`."""
        features = tuple(dict.fromkeys(name for config in settings for name in config.features))
        options = {
            **reader_options,
            "returns": settings[0].returns,
            "differences": settings[0].differences,
            "as_given": is_frame(source),
        }
        return cls(source, features, options, read_adjustments_like(adjustments, reader_options))


class InputSummary(NamedTuple):
    description: str
    ticks: int
    symbols: list[str]


class TickCache:
    """Sorted chunks in a temporary file. Readers hold the lock only to copy bytes."""

    def __init__(self, request: ReadRequest) -> None:
        chunks = TickChunks(request.source, request.features, **request.options)
        validate_input_units(chunks)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        weakref.finalize(self, self._file.close)
        sizes = (self._file.write(chunk.write_ipc_stream(None).getbuffer()) for chunk in chunks)
        self._offsets = [0, *accumulate(sizes)]
        self._lock, self._stopped = Lock(), False
        self.adjustments = request.adjustments
        self.overview = InputSummary(chunks.describe(), len(chunks), chunks.symbols)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for start, end in pairwise(self._offsets):
            if self._stopped:
                raise CancelledError
            with self._lock:
                self._file.seek(start)
                data = self._file.read(end - start)
            yield pl.read_ipc_stream(data)

    def stop(self) -> None:
        """Cancel every reader at its next chunk."""
        self._stopped = True
