"""Convert long or wide tables to the engine's tick table."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from stream_cpps.common.timestamps import infer_epoch_unit
from stream_cpps.io.formats.dispatch import is_path
from stream_cpps.io.formats.frames import frame_to_table
from stream_cpps.io.raw_table import TIME
from stream_cpps.io.reader import COLUMNS, read_all_ticks
from stream_cpps.io.schema.column_names import get_field

__all__ = ["TIME", "infer_integer_time_unit", "is_frame", "to_tick_table"]
_TYPES = dict(zip(COLUMNS, [TIME, pl.String, *[pl.Float64] * 4, pl.Int64], strict=True))


def is_frame(source: Any) -> bool:
    return not is_path(source) and not isinstance(source, list | tuple | Iterator)


def _is_normalised(table: pl.DataFrame, features: Sequence[str]) -> bool:
    schema, key = table.schema, COLUMNS[:3]
    return (
        {*key, *features} <= schema.keys()
        and all(_TYPES[name] == schema[name] for name in _TYPES.keys() & schema.keys())
        and all(get_field(name) in ("", "other") for name in schema.keys() - _TYPES.keys())
        and ("high" in schema) == ("low" in schema)
        and not any(table[name].has_nulls() for name in key)
        and table["time"].is_sorted()
    )


def infer_integer_time_unit(source: Any) -> int | None:
    """Return the ns per unit of a frame's integer `time` column, or None if it has no value."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        is_integer = source.collect_schema().get("time", TIME).is_integer()
        first = source.lazy().select(pl.min("time")).collect().item() if is_integer else None
    elif is_frame(source) and "time" in (table := frame_to_table(source[:0])).names:
        column = table.names.index("time")
        is_integer = table.sample[:, column].dtype.is_integer()
        first = next(frame_to_table(source).read_blocks())[:, column].min() if is_integer else None
    else:
        first = None
    return None if first is None else infer_epoch_unit(first)


def to_tick_table(
    source: Any,
    features: Sequence[str] = (),
    *,
    integer_time_unit: int | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Return what `run` and `Replay` take as a long table in time order, with no null key.

    It is `read_ticks`, but keeps `forecast`, `seq` and `features`, and a long frame's rows mean
    what they would to `Engine.update`: a missing price is NaN. Integers in a frame's `time` are
    multiples of `integer_time_unit` ns, by default that of `infer_integer_time_unit`.
    """
    is_plain = isinstance(source, pl.DataFrame) and options.keys() <= {"returns", "differences"}
    if is_plain and _is_normalised(source, features):
        names = dict.fromkeys([*COLUMNS, *features])
        return pl.DataFrame([source[name] for name in names if name in source])
    unit = integer_time_unit or infer_integer_time_unit(source)
    table = read_all_ticks(
        source, features, as_given=is_frame(source), integer_time_unit=unit, **options
    )
    if is_frame(source) and not isinstance(source, pl.DataFrame | pl.LazyFrame):
        return table[pl.int_range(len(table), eager=True)]  # a copy, as pandas can change in place
    return table
