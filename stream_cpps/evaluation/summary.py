"""The statistics of a backtest, and their JSON form."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import msgspec
import polars as pl

from stream_cpps.common.timestamps import format_rfc3339
from stream_cpps.config.settings import Settings
from stream_cpps.evaluation.interval_metrics import CONDITION_COUNTS, CONDITIONS
from stream_cpps.evaluation.pairs import (
    PAIR_COLUMNS,
    filter_pair,
    get_first_pair,
    resolve_pair,
    split_settings,
)
from stream_cpps.evaluation.validity import MAX_REJECTED_FRACTION

JSON_VERSION = 1


def compute_coverage(condition: str = "") -> pl.Expr:
    """Return the coverage from columns of counts, over all outcomes or those of a condition."""
    prefix = condition and f"{condition}_"
    coverage = 1 - pl.col(f"{prefix}misses") / pl.col(f"{prefix}outcomes")
    return coverage.fill_nan(None).alias(f"{prefix}coverage")


class PortfolioCoverage(NamedTuple):
    """Coverage of the portfolio's interval, over the rounds in which it had exposure."""

    rounds: int
    coverage: float | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SummaryStatistics:
    """The fields of the public `Summary`, which adds the rendering."""

    settings: Settings
    ticks: int
    selections: int
    in_cash: int  # selections with no holdings
    first_selection: int | None
    last_selection: int | None
    rounds_per_year: float | None
    band: PortfolioCoverage
    symbols: pl.DataFrame  # a row per pair of level and horizon, and symbol
    portfolio: pl.DataFrame
    holdings: pl.DataFrame
    risk: pl.DataFrame
    risk_exceptions: pl.DataFrame
    alarms: pl.DataFrame
    latest_alarms: pl.DataFrame
    bad_prints: pl.DataFrame
    rejected: pl.DataFrame
    rejected_fraction: float  # of the ticks, excluding missing prices and duplicates
    notes: tuple[str, ...] = ()
    data_notes: tuple[str, ...] = ()  # those of `notes` that concern the input
    round_name: str = "round"  # in text on the risk of positions; "day" if rounds are daily

    @property
    def coverage(self) -> float | None:
        """The fraction of all symbols' outcomes that the first pair's intervals covered."""
        rows = filter_pair(self.symbols, get_first_pair(self.settings))
        outcomes = int(rows["outcomes"].sum())
        return 1 - int(rows["misses"].sum()) / outcomes if outcomes else None

    @property
    def pairs(self) -> pl.DataFrame:
        """The outcomes, misses and coverage over all symbols, a row per level and horizon."""
        groups = self.symbols.group_by(PAIR_COLUMNS, maintain_order=True)
        totals = groups.agg(pl.col("outcomes", "misses", *CONDITION_COUNTS).sum())
        return totals.with_columns(compute_coverage(), *map(compute_coverage, CONDITIONS))

    def select_pair(self, confidence: float | None = None, horizon: int | None = None) -> Self:
        """Return the summary with the intervals of only one level and horizon.

        Parameters
        ----------
        confidence, horizon
            By default, the first. The portfolio is always that of the engine's first pair.
        """
        pair = resolve_pair(self.settings, confidence, horizon)
        return next(each for each in self.split_pairs() if get_first_pair(each.settings) == pair)

    def split_pairs(self) -> list[Self]:
        """Return `select_pair` of each level and horizon, starting with the first."""
        return [
            replace(self, settings=settings, symbols=filter_pair(self.symbols, pair))
            for pair, settings in split_settings(self.settings).items()
        ]

    @property
    def valid(self) -> bool:
        """False if over 1% of all ticks, or of a scored symbol's ticks, were rejected."""
        return self.rejected_fraction <= MAX_REJECTED_FRACTION and self.symbols["valid"].all()

    def to_json(self) -> str:
        """Return the JSON text that `--json` prints."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values["pairs"] = self.pairs
        del values["data_notes"], values["round_name"]
        for name, value in values.items():
            if isinstance(value, pl.DataFrame):
                values[name] = convert_to_records(value)
        for name in ("first_selection", "last_selection"):
            values[name] = None if values[name] is None else format_rfc3339(values[name])
        values |= {
            "settings": self.settings.to_builtins(),
            "coverage": self.coverage,
            "valid": self.valid,
            "band": self.band._asdict(),
            "alarms": dict(self.alarms.iter_rows()),
            "rejected": dict(self.rejected.iter_rows()),
        }
        return msgspec.json.encode({"version": JSON_VERSION, **values}).decode()

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON as built-in types."""
        return msgspec.json.decode(self.to_json(), type=dict[str, Any])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SummaryStatistics) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.to_json())


def convert_to_records(frame: pl.DataFrame) -> list[dict[str, Any]]:
    if "time" in frame:
        times = [format_rfc3339(time) for time in frame["time"].to_physical()]
        frame = frame.with_columns(time=pl.Series(times, dtype=pl.String))
    return frame.to_dicts()
