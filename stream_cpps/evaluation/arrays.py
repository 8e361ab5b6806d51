"""Conversions between frames and the arrays of the compiled accumulators."""

from typing import Any

import numpy as np
import polars as pl
from numba import types
from numpy.typing import NDArray

from stream_cpps.io import symbol_codes

READONLY_FLOATS = types.Array(types.float64, 1, "C", readonly=True)


def get_float_columns(frame: pl.DataFrame, *names: str) -> list[NDArray[np.float64]]:
    """Return contiguous columns with NaN for null. Entry points do not validate their arrays."""
    return [np.ascontiguousarray(frame[name].to_numpy(), np.float64) for name in names]


def resize_rows(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `array`, padded with zeros to at least `row_count` rows."""
    if row_count <= len(array):
        return array
    resized = np.zeros((max(row_count, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized


class SymbolIndex:
    """Indexes for symbols, in order of arrival."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._indexes: dict[str, int] = {}

    def add_symbols(self, symbols: tuple[str, ...]) -> None:
        # An engine appends its new symbols, unless it has removed some.
        count = len(self.names)
        for symbol in symbols[count:] if [*symbols[:count]] == self.names else symbols:
            if symbol not in self._indexes:
                self._indexes[symbol] = len(self.names)
                self.names.append(symbol)

    def encode_symbols(self, symbols: pl.Series) -> NDArray[np.uint32]:
        """Return each symbol's index. The cost per row does not grow with the absent symbols."""
        present, codes = symbol_codes.encode_symbols(symbols)
        return np.array([self._indexes[symbol] for symbol in present], np.uint32).take(codes)


def unpack_record[Record](record: Any, record_type: type[Record]) -> Record:
    """Return a NumPy record as an instance of the class that declares its fields."""
    instance = record_type()
    vars(instance).update(zip(record.dtype.names, record.item(), strict=True))
    return instance
