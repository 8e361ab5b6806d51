"""A column of symbols as integer codes, five times as fast as a cast to `pl.Categorical`."""

import secrets

import numpy as np
import polars as pl
from numba.types import Array, int64, uint32
from numpy.typing import NDArray

from stream_cpps.jit.compiler import entry_point
from stream_cpps.jit.record_types import Array1D, Array2D

SLICE_ROWS = 262_144  # whose hashes stay in cache
_HASH, _CODE, _FIRST_ROW = range(3)  # the columns of the hash table; codes count from 1 in it


@entry_point(
    Array(int64, 1, "C", readonly=True), int64[:, ::1], uint32[::1], int64, int64, nogil=True
)
def _assign_codes(
    hashes: Array1D[int], table: Array2D[int], codes: Array1D[int], start: int, count: int
) -> int:
    """Code the rows from `start`, by linear probing. Return the new count, or -1 if it is full."""
    mask = len(table) - 1
    for i in range(len(hashes)):
        slot = hashes[i] & mask
        while table[slot, _CODE] and table[slot, _HASH] != hashes[i]:
            slot = (slot + 1) & mask
        if not table[slot, _CODE]:
            count += 1
            if count * 4 > len(table):
                return -1
            table[slot, _HASH], table[slot, _CODE] = hashes[i], count
            table[slot, _FIRST_ROW] = start + i
        codes[start + i] = table[slot, _CODE] - 1
    return count


def encode_symbols(
    symbols: pl.Series, table_size: int = 2**12
) -> tuple[list[str], NDArray[np.uint32]]:
    """Return the distinct symbols in order of appearance, and each row's index among them.

    Symbols are told apart by a 64-bit hash with a random seed. Among 100,000 of them, the
    probability that any two collide is 3e-10.
    """
    codes, table = np.empty(len(symbols), np.uint32), np.zeros((table_size, 3), np.int64)
    count, seed = 0, secrets.randbits(63)
    for start in range(0, len(symbols), SLICE_ROWS):
        hashes = symbols.slice(start, SLICE_ROWS).hash(seed).to_numpy().view(np.int64)
        if (count := _assign_codes.call(hashes, table, codes, start, count)) < 0:
            return encode_symbols(symbols, 16 * table_size)
    first_rows = np.sort(table[table[:, _CODE] > 0, _FIRST_ROW])
    return symbols.gather(first_rows).to_list(), codes
