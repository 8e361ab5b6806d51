"""Events as JSON Lines, encoded from columns. The bytes equal those of `events.to_json_lines`."""

import io
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO, Self

import msgspec
import numpy as np
import polars as pl

from stream_cpps.common.atomic_write import start_writeback
from stream_cpps.events import Event, to_json

type EventFrames = Mapping[type[Event], pl.DataFrame | Sequence[Event]]

MAX_PENDING_BATCHES = 4
# polars writes 1e+16 where msgspec writes 1e16. The first group skips JSON strings.
_STRING_OR_EXPONENT = r'("(?:[^"\\]|\\.)*")|(e)\+'


def _format_times(times: pl.Series) -> pl.Expr:
    """Return `times` as `format_rfc3339` does, formatting each run of equal times once."""
    values = times.to_physical().to_numpy()
    is_new = np.append(True, values[1:] != values[:-1])
    text = pl.lit(pl.Series(values[is_new])).cast(pl.Datetime("ns")).dt.to_string("iso:strict")
    return (text.str.strip_suffix(".000000000") + "Z").gather(pl.Series(is_new.cumsum() - 1))


def _encode_rows(event_type: type[Event], rows: pl.DataFrame | Sequence[Event]) -> pl.DataFrame:
    if not isinstance(rows, pl.DataFrame):
        lines = [to_json(event).decode() for event in rows]
        return pl.DataFrame({"seq": [event.seq for event in rows], "line": lines})
    struct_config = event_type.__struct_config__
    columns = [pl.lit(struct_config.tag).alias(str(struct_config.tag_field))]
    for field in msgspec.structs.fields(event_type):
        column = _format_times(rows["time"]) if field.name == "time" else pl.col(field.name)
        match rows.schema[field.name]:
            case pl.List(inner=pl.Struct(fields=[key, value])) if key.name == "key":
                column = column.cast(pl.Map(pl.String, value.dtype))
        columns.append(column.alias(field.encode_name))
    frame = rows.select(pl.col("seq").cast(pl.Int64), line=pl.struct(columns).struct.json_encode())
    if frame["line"].str.contains("e+", literal=True).any():
        frame = frame.with_columns(pl.col("line").str.replace_all(_STRING_OR_EXPONENT, "${1}${2}"))
    return frame


def encode_event_frames(frames: EventFrames) -> bytes:
    """Return one batch of events as JSON Lines, in `seq` order.

    `frames` maps each event type to a list of events, or to a frame with a column per field. In
    a frame, None is null, and a dict is a Map or a list of `key`, `value` structs.
    """
    buffer = io.BytesIO()
    if encoded := [_encode_rows(kind, rows) for kind, rows in frames.items() if len(rows)]:
        lines = pl.concat(encoded).sort("seq").select("line")
        lines.write_csv(buffer, include_header=False, quote_style="never")
    return buffer.getvalue()


class EventWriter:
    """An `on_events` callback that encodes and writes batches in order, on other threads.

    The engine recognises it, and calls `write_frames` without creating event objects.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._pool = file, ThreadPoolExecutor(2)
        self._pending = deque[Future[None]]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if self._pending and error_type is None:
                self._pending[-1].result()
        finally:
            self._pool.shutdown(cancel_futures=True)

    def __call__(self, events: Sequence[Event]) -> None:
        self.write_frames({Event: events})

    def write_frames(self, frames: EventFrames) -> None:
        previous = self._pending[-1] if self._pending else None
        self._pending.append(self._pool.submit(self._write_batch, frames, previous))
        if len(self._pending) > MAX_PENDING_BATCHES:
            self._pending.popleft().result()

    def _write_batch(self, frames: EventFrames, previous: Future[None] | None) -> None:
        data = encode_event_frames(frames)
        if previous:
            previous.result()
        self._file.write(data)
        start_writeback(self._file)
