"""The steps that the portfolio stage needs: written by each shard, merged by the client.

One process orders steps by timestamp, then by the tick that opened the step. That tick is the
step's own, or the first accepted one of its bar. Ticks are in order of timestamp, then of file.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cpps.common.limits import MAX_PRICE, MIN_PRICE
from stream_cpps.config.settings import Settings
from stream_cpps.core import buffers
from stream_cpps.engine.sharding import PORTFOLIO_FIELDS
from stream_cpps.jit.record_types import get_dtype

MERGE_ROWS, MIN_BLOCK_ROWS = 65_536, 256  # buffered for all files together, and for each
_STEP = get_dtype(buffers.Step)
_RECORD = np.dtype(
    [("opening_time", np.int64), ("input_index", np.uint32)]
    + [(name, _STEP[name]) for name in PORTFOLIO_FIELDS]
)
_ROW = np.dtype((np.void, _RECORD.itemsize))  # NumPy copies these whole, and records by field


def _is_accepted(ticks: pl.DataFrame, settings: Settings) -> pl.Expr:
    """As in the ingest stage. Sorted ticks are never late, and a duplicate opens no bar."""
    min_price = -MAX_PRICE if settings.differences else MIN_PRICE
    is_valid = (pl.col("price") + float(settings.returns)).is_between(min_price, MAX_PRICE)
    if "forecast" in ticks:
        is_valid &= pl.col("forecast").fill_nan(None).fill_null(0).abs() <= MAX_PRICE
    return is_valid


class StepWriter:
    """Writes every step for a rule, and otherwise only those that raise an alarm."""

    def __init__(
        self, file: BinaryIO, settings: Settings, symbol_indexes: Mapping[str, int], has_rule: bool
    ) -> None:
        self._file, self._settings, self._has_rule = file, settings, has_rule
        self._symbol_indexes, self._first_tick = symbol_indexes, 0
        self._input_indexes: NDArray[np.uint32] = np.empty(0, np.uint32)
        self._opening_ticks = pl.DataFrame()  # of the bars that have no step yet, in order

    def add_ticks(self, ticks: pl.DataFrame, input_indexes: NDArray[np.uint32]) -> None:
        """Take note of a chunk, before the engine ingests it."""
        self._first_tick += len(self._input_indexes)
        self._input_indexes = input_indexes
        if bar_length := self._settings.bar_length:
            accepted = (
                ticks.with_columns(pl.col("time").to_physical(), pl.Series("#input", input_indexes))
                .filter(_is_accepted(ticks, self._settings))
                .select("time", "symbol", "#input", bar=pl.col("time") // bar_length)
            )
            self._opening_ticks = pl.concat([self._opening_ticks, accepted], how="diagonal").unique(
                ["symbol", "bar"], keep="first", maintain_order=True
            )

    def write_steps(self, steps: NDArray[Any], symbols: Sequence[str]) -> None:
        """`symbols` names the shard's own symbol indexes."""
        is_price = steps["kind"] == buffers.PRICE
        is_kept = is_price if self._has_rule else is_price & (steps["alert"] != 0)
        rows = np.flatnonzero(is_kept)
        records = np.empty(len(rows), _RECORD)
        for name in PORTFOLIO_FIELDS:
            records[name] = steps[name][rows]
        records["symbol"] = np.take([self._symbol_indexes[x] for x in symbols], records["symbol"])
        if self._settings.bar_length:
            count = np.count_nonzero(is_price)
            closed, self._opening_ticks = self._opening_ticks[:count], self._opening_ticks[count:]
            records["opening_time"] = closed["time"].to_numpy()[is_kept[is_price]]
            records["input_index"] = closed["#input"].to_numpy()[is_kept[is_price]]
        else:
            tick_rows = steps["tick_index"][rows] - self._first_tick
            records["opening_time"] = records["time"]
            records["input_index"] = self._input_indexes[tick_rows]
        self._file.write(records.data)


class _StepReader:
    """Holds no file open, since there may be more shards than file descriptors."""

    def __init__(self, path: Path, block_rows: int) -> None:
        self._path, self._block_rows, self._offset = path, block_rows, 0
        self._rows, self.is_exhausted = np.empty(0, _ROW), False

    @property
    def times(self) -> NDArray[np.int64]:
        return self._rows.view(_RECORD)["time"]

    def fill_buffer(self) -> None:
        """Read until the buffer holds a block and two timestamps, or the file ends."""
        while not self.is_exhausted and (
            len(self._rows) < self._block_rows or self.times[0] == self.times[-1]
        ):
            block = np.fromfile(self._path, _ROW, self._block_rows, offset=self._offset)
            self._offset += block.nbytes
            self._rows = np.concatenate([self._rows, block])
            self.is_exhausted = len(block) < self._block_rows

    def take_rows(self, limit: int | None) -> NDArray[Any]:
        """Remove and return the rows with a timestamp before `limit`, or all if it is None."""
        count = len(self._rows) if limit is None else self.times.searchsorted(limit)
        rows, self._rows = self._rows[:count], self._rows[count:]
        return rows


def merge_step_files(paths: Sequence[Path]) -> Iterator[NDArray[Any]]:
    """Yield at least one array of records, in the order of one process. None splits a timestamp."""
    readers = [_StepReader(path, max(MERGE_ROWS // len(paths), MIN_BLOCK_ROWS)) for path in paths]
    while readers:
        for reader in readers:
            reader.fill_buffer()
        limit = min((x.times[-1] for x in readers if not x.is_exhausted), default=None)
        rows = np.concatenate([reader.take_rows(limit) for reader in readers])
        records = rows.view(_RECORD)
        # An earlier bar has earlier ticks, so `time` need not be a key.
        yield rows[np.lexsort((records["input_index"], records["opening_time"]))].view(_RECORD)
        readers = [reader for reader in readers if len(reader.times) or not reader.is_exhausted]
