import numpy as np
import polars as pl
import pytest

from stream_cpps import synthetic_ticks
from stream_cpps.io.quality_checks import find_quality_issues
from stream_cpps.io.reader import TickChunks

TICKS = synthetic_ticks(30, 2, spacing="1d")


@pytest.mark.parametrize("chunk_rows", [1, 7, 1000])
@pytest.mark.parametrize(
    ("step_count", "expected"),
    [(1, {"bad_print": 1}), (2, {"bad_print": 1}), (3, {"split": 2}), (20, {"split": 1})],
)
def test_check_reports_a_reversed_jump_as_a_bad_print(chunk_rows, step_count, expected):
    factors = np.ones(len(TICKS))
    factors[20 : 20 + 2 * step_count : 2] = 0.25
    chunks = TickChunks(TICKS.with_columns(pl.col("price") * factors), rows=chunk_rows)
    _, issues = find_quality_issues(chunks)
    assert {issue.kind: issue.count for issue in issues} == expected
    assert issues[0].examples[0].startswith("SYN0 at 2024-01-11")
