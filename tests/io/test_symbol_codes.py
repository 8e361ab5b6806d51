"""Symbols as integer codes."""

import numpy as np
import polars as pl
import pytest

from stream_cpps.io.symbol_codes import SLICE_ROWS, encode_symbols


@pytest.mark.parametrize(
    ("name_count", "row_count"),
    [(1, 0), (1, 5), (1024, 9000), (1025, 9000), (70_000, SLICE_ROWS + 9)],
)
def test_codes_equal_those_of_a_dict(name_count, row_count):
    numbers = np.random.default_rng(0).integers(name_count, size=row_count).tolist()
    # Polars stores text of up to 12 bytes inline, and longer text apart.
    symbols = [f"{'€ long prefix ' * (number % 2)}{number}" for number in numbers]
    column = pl.concat([pl.Series(part, dtype=pl.String) for part in (symbols[:3], symbols[3:])])
    indexes = {symbol: index for index, symbol in enumerate(dict.fromkeys(symbols))}
    names, codes = encode_symbols(column)
    assert names == list(indexes)
    assert codes.tolist() == [indexes[symbol] for symbol in symbols]
