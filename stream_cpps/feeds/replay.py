"""Stored ticks as an async source."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from stream_cpps.common.timestamps import SECOND
from stream_cpps.errors import SettingsError
from stream_cpps.events import Tick
from stream_cpps.io.tick_table import to_tick_table

SLICE_ROWS = 4096

type Slice = tuple[int, list[Iterable[Any]]]  # a row count, and a column per argument


class Replay:
    """The ticks of a table or of files, in time order.

    Parameters
    ----------
    ticks : table or paths
        As for `Engine.run`.
    speed : float, optional
        60 plays a minute in a second. None does not pace.
    features : sequence of str
        The columns to pass on as `Tick.features`.
    """

    def __init__(
        self, ticks: Any, speed: float | None = None, *, features: Sequence[str] = ()
    ) -> None:
        if speed is not None and not speed > 0:
            raise SettingsError(f"speed must be positive, or None for no pacing, got {speed!r}.")
        self._table, self._speed, self._features = to_tick_table(ticks, features), speed, features

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Tick]:
        """Yield the ticks with no pacing."""
        for batch in self._table.iter_slices(SLICE_ROWS):
            columns = self._convert_columns(batch, batch["symbol"].to_list())
            yield from map(Tick, *columns, strict=False)

    @property
    def unpaced_slices(self) -> Iterator[Slice] | None:
        """The ticks as arguments of `Engine.update`, unless they are paced or customised."""
        return self._iterate_slices() if self._speed is None and type(self) is Replay else None

    def _iterate_slices(self) -> Iterator[Slice]:
        from stream_cpps.io.symbol_codes import encode_symbols  # it imports Numba

        # One str per symbol, whose hash is then computed once.
        names, codes = encode_symbols(self._table["symbol"])
        symbols = np.array(names, object)
        for start in range(0, len(self), SLICE_ROWS):
            rows = slice(start, start + SLICE_ROWS)
            batch = self._table[rows]
            yield len(batch), self._convert_columns(batch, symbols[codes[rows]].tolist())

    async def __aiter__(self) -> AsyncGenerator[Tick]:
        if self._speed is None or not len(self):
            for tick in self:
                yield tick
            return
        clock, first_time = asyncio.get_running_loop().time, self._table["time"].to_physical()[0]
        start = clock()
        for tick in self:
            # Delays are measured from `start`, so that timer errors do not accumulate.
            delay = start + (tick.time - first_time) / SECOND / self._speed - clock()
            if delay > 0:
                await asyncio.sleep(delay)
            yield tick

    def _convert_columns(self, batch: pl.DataFrame, symbols: list[str]) -> list[Iterable[Any]]:
        """Return a column per field of `Tick`, up to the last that the table has."""
        names = ("time", "price", "high", "low", "forecast", "seq")
        columns = {name: batch[name].to_physical().to_list() for name in names if name in batch}
        columns["symbol"] = symbols
        if self._features:
            rows = batch.select(self._features).iter_rows(named=True)
            columns["features"] = [{k: v for k, v in row.items() if v is not None} for row in rows]
        end = max(map(Tick.__struct_fields__.index, columns)) + 1
        return [columns.get(name, repeat(None)) for name in Tick.__struct_fields__[:end]]
