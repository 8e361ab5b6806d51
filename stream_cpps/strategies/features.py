"""Ticks as a table of steps, with the inputs and labels of batch models."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Any

import polars as pl

from stream_cpps.common.limits import MAX_PRICE, MIN_PRICE
from stream_cpps.common.timestamps import to_nanoseconds
from stream_cpps.config.signals import Signals
from stream_cpps.engine.step_table import StepTableBuilder
from stream_cpps.errors import InputError, SettingsError
from stream_cpps.io.tick_table import to_tick_table

log = logging.getLogger("stream_cpps")

_PRICE = pl.col("price")


def iterate_steps(
    chunks: Iterable[pl.DataFrame],
    features: Sequence[str] = (),
    every: str | None = None,
    returns: bool = False,
    adjustments: Any = None,
) -> Iterator[pl.DataFrame]:
    """Yield `time, symbol, price, high, low` and `features` for the steps of each chunk of ticks.

    Prices are split-adjusted. With `returns`, they are the compounded growth.
    """
    builder = StepTableBuilder(every=every, returns=returns, adjustments=adjustments)
    names = [name for name in features if name not in ("price", "high", "low")]
    values, first_row = pl.DataFrame(), 0  # the features of ticks that an open bar may end on
    for ticks in chunks:
        steps = builder.process_ticks(ticks).rename({"adjusted_price": "price"})
        rows = steps.drop_in_place("row") - first_row
        if names:
            values = pl.concat([values, ticks.select(names)], how="diagonal_relaxed")
            steps, used_count = steps.hstack(values[rows]), int(rows.to_numpy().max(initial=-1)) + 1
            values, first_row = values[used_count:], first_row + used_count
        if returns:
            steps = steps.with_columns(pl.col("price", "high", "low").exp())
        yield steps.filter(_PRICE.is_between(MIN_PRICE, MAX_PRICE))
    if rejected_count := builder.rejected_count:
        log.warning("Rejected %s duplicate, late or invalid ticks.", f"{rejected_count:,}")


def to_steps(source: Any, features: Sequence[str] = ()) -> pl.DataFrame:
    """Return the steps of a frame or of files, as one table."""
    return pl.concat(iterate_steps([to_tick_table(source, features)], features))


def find_forward_start(chunks: Iterable[pl.DataFrame], forward: float | date) -> int:
    """Return the forward period's first row, from its fraction of the rows or its start time."""
    row_count = sum(map(len, chunks))
    if isinstance(forward, date):
        time = to_nanoseconds(forward)
        row = sum(int(steps["time"].to_physical().search_sorted(time)) for steps in chunks)
    elif isinstance(forward, float) and 0 < forward < 1:
        row = round(row_count * (1 - forward))
    else:
        kind = "a datetime.date" if isinstance(forward, str) else "a date"
        raise SettingsError(
            f"forward must be a fraction between 0 and 1 or {kind}, got {forward!r}."
        )
    if row >= row_count:
        raise InputError(f"forward={forward} leaves no rows to test on. Start it earlier.")
    return row


def build_input_columns(signals: Signals) -> list[pl.Expr]:
    """Return one symbol's inputs as float32, null until the moving average has a full window."""
    log_price = _PRICE.log()
    distances = [log_price - log_price.rolling_mean(period) for period in signals.periods]
    columns = [*distances, *map(pl.col, signals.features)]
    return [
        column.cast(pl.Float32).alias(name)
        for column, name in zip(columns, signals.inputs, strict=True)
    ]


def compute_realised_return(horizon: int) -> pl.Expr:
    return (_PRICE.shift(-horizon) / _PRICE - 1).alias("realised")


def compute_direction_label(markup: float) -> pl.Expr:
    """Return 1 for up and -1 for down, 0 for a return within `markup`, and null if unknown."""
    realised = pl.col("realised")
    return ((realised > markup).cast(pl.Int8) - (realised < -markup).cast(pl.Int8)).alias("label")
