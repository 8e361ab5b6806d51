"""Join successive results: the outcomes of a run's last rows arrive in later runs."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import polars as pl

from stream_cpps.evaluation.frames import CHOSEN, ResultFrames
from stream_cpps.evaluation.pairs import PAIR_COLUMNS


class JoinedResult(NamedTuple):
    """A result, and the rows of earlier results that matured in it."""

    result: ResultFrames
    matured: dict[str, pl.DataFrame]  # by frame name; the column `row` is the index in that frame

    def iter_batches(self, name: str) -> Iterator[pl.DataFrame]:
        """Yield a frame's matured rows, then its new rows, some of which have no outcome yet."""
        if name in self.matured:
            yield self.matured[name]
        yield getattr(self.result, name)


class _PendingRows:
    """The rows of one frame that have no outcome yet, which `keys` match with their outcomes.

    The key `age` is 1 for the last row with the other keys. A row whose age exceeds `max_age`
    will never mature, as after a restart of its symbol.
    """

    def __init__(self, outcome: str, keys: list[str], max_age: pl.Expr) -> None:
        self._outcome, self._keys, self._max_age = outcome, keys, max_age
        self._groups = [key for key in keys if key not in ("age", "round")]
        self._rows: pl.DataFrame | None = None
        self._row_count = 0

    def match_outcomes(self, frame: pl.DataFrame, outcomes: pl.DataFrame) -> pl.DataFrame | None:
        """Buffer the rows of `frame`, and return the earlier rows that `outcomes` completes."""
        indexes = frame[self._outcome].is_null().arg_true().cast(pl.Int64)
        new_rows = frame[indexes].hstack([(indexes + self._row_count).alias("row")])
        self._row_count += len(frame)
        if self._rows is None:
            self._rows = new_rows
            return None
        rows = self._select_candidates(self._rows, new_rows)
        rows = rows.with_columns(age=pl.int_range(pl.len(), 0, -1).over(self._groups))
        values = [name for name in outcomes.columns if name in frame and name not in self._keys]
        rows = (
            rows.filter(pl.col("age") <= self._max_age)
            .drop(values)
            .join(outcomes.select(*self._keys, *values), self._keys, "left", maintain_order="left")
            .select(new_rows.columns)
        )
        is_pending = rows[self._outcome].is_null()
        self._rows = pl.concat([rows.filter(is_pending), new_rows])
        return rows.filter(~is_pending)

    def _select_candidates(self, rows: pl.DataFrame, new_rows: pl.DataFrame) -> pl.DataFrame:
        return rows


class _PendingIntervals(_PendingRows):
    """Keeps the rows of inactive symbols out of the join, whose cost would grow with them."""

    def __init__(self) -> None:
        super().__init__("realised", ["symbol", *PAIR_COLUMNS, "age"], pl.col("horizon"))
        self._inactive: dict[str, list[Any]] = {}

    def _select_candidates(self, rows: pl.DataFrame, new_rows: pl.DataFrame) -> pl.DataFrame:
        active = new_rows["symbol"].unique()  # a symbol's last interval has no outcome
        is_active = rows["symbol"].is_in(active.implode())
        physical = rows.with_columns(pl.col("time").to_physical())
        self._inactive |= physical.filter(~is_active).rows_by_key("symbol", include_key=True)
        resumed = [row for symbol in active for row in self._inactive.pop(symbol, ())]
        resumed_rows = pl.DataFrame(resumed, physical.schema, orient="row").cast(rows.schema)
        return pl.concat([resumed_rows, rows.filter(is_active)])


def join_outcomes(results: Iterable[ResultFrames]) -> Iterator[JoinedResult]:
    """Pair each of one engine's successive results with the earlier rows that matured in it."""
    pending = {
        "intervals": _PendingIntervals(),
        "selections": _PendingRows("gross", ["rule"], pl.lit(1)),
        "baselines": _PendingRows("gross", ["rule"], pl.lit(1)),
        "risk": _PendingRows("pnl", [*PAIR_COLUMNS, "round"], pl.col("horizon")),
    }
    for result in results:
        selections = result.selections.with_columns(rule=pl.lit(CHOSEN))
        batches = {
            "intervals": (result.intervals, result.earlier_outcomes),
            "selections": (selections, result.earlier_earnings),
            "baselines": (result.baselines, result.earlier_earnings),
        }
        if result.earlier_risk.width:
            batches["risk"] = result.risk, result.earlier_risk
        matched = {name: pending[name].match_outcomes(*batch) for name, batch in batches.items()}
        matured = {name: rows for name, rows in matched.items() if rows is not None}
        if "intervals" in matured:
            covered = pl.col("realised").is_between("lower", "upper")
            matured["intervals"] = matured["intervals"].with_columns(covered=covered)
        yield JoinedResult(result, matured)
