"""Proportions with confidence intervals that allow for serial correlation, from chunks of rows."""

import math
from itertools import starmap
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray


class Proportion(msgspec.Struct, frozen=True):
    """`error` is the half-width of a 95% confidence interval. Both are None with no cases."""

    cases: int
    value: float | None
    error: float | None


class ProportionEstimator:
    """Estimates the mean of each boolean expression, over the rows where it is not null.

    Adjacent labels overlap, so the variance is clustered by blocks of `block_size` rows. Its floor
    is the binomial variance, with one trial per case, or one per block if there are under 20.
    """

    def __init__(self, expressions: dict[Any, pl.Expr], block_size: int) -> None:
        self._expressions, self._block_size = expressions, block_size
        self._incomplete = pl.DataFrame()  # the rows of the last block
        self._sums = np.zeros((6, len(expressions)), np.int64)

    def add_rows(self, rows: pl.DataFrame) -> None:
        columns = (value.alias(str(key)) for key, value in self._expressions.items())
        hits = pl.concat([self._incomplete, rows.select(columns)], how="diagonal")
        end = len(hits) - len(hits) % self._block_size
        self._sums += self._sum_blocks(hits[:end])
        self._incomplete = hits[end:]

    def compute_proportions(self) -> dict[Any, Proportion]:
        sums = (self._sums + self._sum_blocks(self._incomplete)).T.tolist()
        return dict(zip(self._expressions, starmap(_estimate_proportion, sums), strict=True))

    def _sum_blocks(self, rows: pl.DataFrame) -> NDArray[np.int64]:
        blocks = rows.group_by(
            block=pl.int_range(pl.len()) // self._block_size, maintain_order=True
        )
        hits, cases = (
            blocks.agg(count).drop("block").to_numpy().astype(np.int64)
            for count in (pl.all().sum(), pl.all().count())
        )
        terms = np.stack([np.sign(cases), hits, cases, hits**2, hits * cases, cases**2])
        return np.asarray(terms.sum(axis=1))


def _estimate_proportion(
    block_count: int, hits: int, cases: int, hit_squares: int, products: int, case_squares: int
) -> Proportion:
    """The arguments after `block_count` are sums over blocks. Integers avoid cancellation."""
    if not cases:
        return Proportion(0, None, None)
    residuals = cases**2 * hit_squares - 2 * hits * cases * products + hits**2 * case_squares
    clustered = residuals / cases**4 * block_count / max(block_count - 1, 1)
    value, trial_count = hits / cases, cases if block_count >= 20 else block_count
    smoothed = (value * trial_count + 2) / (trial_count + 4)
    binomial = smoothed * (1 - smoothed) / trial_count
    return Proportion(cases, value, 2 * math.sqrt(max(clustered, binomial)))
