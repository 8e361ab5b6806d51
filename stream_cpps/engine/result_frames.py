"""Columns of records, reshaped into the frames of a `Result`."""

import math
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cpps.config import RiskLevels
from stream_cpps.core.buffers import UNKNOWN
from stream_cpps.engine.event_builder import REJECTION_REASONS, create_alert
from stream_cpps.evaluation.alarm_metrics import AlarmRow, build_alarm_frame
from stream_cpps.evaluation.frames import BASELINES, CHOSEN
from stream_cpps.events import Event, Risk, Selection
from stream_cpps.io.tick_table import TIME

_COVERED = pl.when(pl.col("matured_covered") >= 0).then(pl.col("matured_covered") == 1)


def get_float_fields(event: type[Event]) -> list[str]:
    fields = msgspec.structs.fields(event)
    return [f.name for f in fields if f.type is float and f.name not in ("price", "confidence")]


def build_selections(
    selections: pl.DataFrame, weights: pl.DataFrame, names: pl.Series
) -> dict[str, pl.DataFrame]:
    counts = selections.select("weight_count", pl.col("pending_count").clip(0)).to_numpy()
    if counts[:, 1].any():  # the rows of a pending order follow those of its selection
        weights = weights.filter(np.repeat(np.tile([True, False], len(counts)), counts.ravel()))
    times = pl.Series(np.repeat(selections["time"].to_physical().to_numpy(), counts[:, 0])).cast(
        TIME
    )
    symbols = get_names(names, weights["symbol"])
    baselines = (
        selections.select(
            "time", pl.lit(rule).alias("rule"), *_shift_returns(rule, "gross", "net"),
            pl.col(f"{rule}_turnover").alias("turnover"), *_shift_returns(rule, "late_net"),
        )
        for rule in BASELINES
    )  # fmt: skip
    return {
        "selections": selections.select(
            "time", *get_float_fields(Selection), *_shift_returns("matured", "gross", "net"),
            _COVERED.shift(-1).alias("covered"), *_shift_returns("matured", "late_net"),
        ),
        "weights": pl.DataFrame({"time": times, "symbol": symbols, "weight": weights["weight"]}),
        "baselines": pl.concat(baselines),
    }  # fmt: skip


def build_alerts(alerts: pl.DataFrame) -> dict[str, pl.DataFrame]:
    is_rejection = pl.col("kind").is_in(list(REJECTION_REASONS))
    rows = alerts.filter(~is_rejection).cast({"time": int}).iter_rows()
    read_fields = attrgetter(*AlarmRow._fields)
    alarms = [AlarmRow._make(read_fields(create_alert(0, *row))) for row in rows]
    reason = pl.col("kind").replace_strict(REJECTION_REASONS)
    return {
        "alarms": build_alarm_frame(alarms),
        "rejected": alerts.filter(is_rejection).select("time", "symbol", reason=reason),
    }


def build_risk(risks: pl.DataFrame, levels: RiskLevels) -> dict[str, pl.DataFrame]:
    """Put each outcome beside the VaR that it tests, or in `earlier_risk` if that is not here."""
    risks, pair_count = (
        risks.rename({"round_index": "round"}),
        len(levels.confidence) * len(levels.horizon),
    )
    # The events are in the order of this key, so they need no hash join.
    level = pl.col("confidence").replace_strict(levels.confidence, range(len(levels.confidence)))
    horizon = pl.col("horizon").replace_strict(levels.horizon, range(len(levels.horizon)))
    key = pl.col("round") * pair_count + level * len(levels.horizon) + horizon
    outcomes = risks.filter(pl.col("matured_exception") >= 0).select(
        "confidence",
        "horizon",
        pl.col("round") - pl.col("horizon"),
        pnl="matured_pnl",
        exception=pl.col("matured_exception") == 1,
        pnl_time="time",
    )
    keys, outcome_keys = (x.select(key).to_series().to_numpy() for x in (risks, outcomes))
    rows = keys.searchsorted(outcome_keys)  # an outcome's own row has a larger key
    is_here = keys[rows] == outcome_keys
    indexes = np.full(len(risks), -1)
    indexes[rows[is_here]] = np.flatnonzero(is_here)
    matured = outcomes.select(
        pl.col("pnl", "exception", "pnl_time").gather(pl.Series(indexes).replace(-1, None))
    )
    issued = risks.select("time", "confidence", "horizon", *get_float_fields(Risk), "round")
    return {"risk": issued.hstack(matured), "earlier_risk": outcomes.filter(~is_here)}


def prepend_ticks(
    intervals: pl.DataFrame, ticks: pl.DataFrame, skip_counts: NDArray[np.int64]
) -> pl.DataFrame:
    """Put its tick before each interval. Those after the last that follows a skip are not copied.

    Page faults on new memory can cost as much as the interval stage.
    """
    indexes, head_count = np.cumsum(skip_counts + 1) - 1, max(len(skip_counts) - 1, 0)
    tail = ticks.slice(head_count + int(skip_counts.sum()), len(intervals) - head_count)
    parts = [ticks[indexes[:head_count]], intervals[:head_count]], [tail, intervals[head_count:]]
    return pl.concat([pl.concat(part, how="horizontal") for part in parts])


def get_names(names: pl.Series, indexes: pl.Series) -> pl.Series:
    """`names.gather` would take its page faults on one thread."""
    return indexes.to_frame().lazy().select(pl.lit(names).gather(pl.first())).collect().to_series()


def _shift_returns(prefix: str, *names: str) -> list[pl.Expr]:
    """A record carries the previous selection's return; a row of a frame carries its own."""
    return [pl.col(f"{prefix}_{name}").shift(-1).alias(name) for name in names]


def build_earlier_returns(selections: pl.DataFrame) -> pl.DataFrame:
    """The first selection holds the outcome of the last one of an earlier run, if any."""
    names, rows = ("gross", "net", "late_net"), []
    for first in selections.head(1).iter_rows(named=True):
        for rule, prefix in {CHOSEN: "matured", **{x: x for x in BASELINES}}.items():
            code = first["matured_covered"] if rule == CHOSEN else UNKNOWN
            if not math.isnan(first[f"{prefix}_gross"]):
                returns = (first[f"{prefix}_{name}"] for name in names)
                rows.append((rule, *returns, None if code == UNKNOWN else bool(code)))
    schema: dict[str, Any] = {"rule": str, **dict.fromkeys(names, float), "covered": bool}
    return pl.DataFrame(rows, schema, orient="row")
