"""The buffered events as columns, for writers that need no event objects."""

from typing import Any, get_args

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cpps.engine.event_builder import ACTIONS, CLASS_SETS
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.events import Event, Interval, Selection, Signal
from stream_cpps.reporting.json_lines import EventFrames


def _build_frame(event_type: type[Event], records: NDArray[Any], **columns: Any) -> pl.DataFrame:
    """Return a column per field, from `columns` or else copied from the record field of that name.

    An optional field is null where the record holds NaN or a negative code, as in event objects.
    """
    for field in msgspec.structs.fields(event_type):
        if field.name not in columns:
            kind, *optional = get_args(field.type) or [field.type]
            values = records[field.name].copy()
            column = pl.Series(values.astype(kind, copy=False), nan_to_null=bool(optional))
            if optional and kind is not float:
                column = column.scatter(np.flatnonzero(values < 0), None)
            columns[field.name] = column
    return pl.DataFrame(columns)


def _build_weights(pipeline: Pipeline, counts: NDArray[Any], names: pl.Series) -> list[pl.Series]:
    """Return the weights and the pending weights, whose `counts` alternate. -1 stands for None."""
    rows = pipeline.state["selection_weights"][: pipeline.cursors["selection_weights"]]
    owners = np.repeat(np.arange(len(counts)), counts.clip(0))
    entries = pl.struct(key=names.gather(rows["symbol"].copy()), value=rows["weight"].copy())
    frame = pl.select(owner=owners, entries=entries).set_sorted("owner")
    lists = frame.group_by("owner", maintain_order=True).agg("entries")["entries"]
    # Cash alone has no rows, and takes the empty list at the end.
    indexes = np.where(counts > 0, np.cumsum(counts > 0) - 1, len(lists) - counts)
    lists.append(pl.Series([[], None], dtype=lists.dtype))
    return [lists.gather(indexes[start::2].copy()) for start in range(2)]


def build_event_frames(pipeline: Pipeline) -> EventFrames:
    """Return the buffered events, in frames that share no memory with the buffers."""
    if pipeline.cursors["risks"]:  # their contributions are not built as columns
        return {Event: pipeline.take_events()}
    names, steps = pl.Series(pipeline.symbols, dtype=pl.String), pipeline.get_steps()
    is_issued = steps["is_issued"]
    issued = steps if is_issued.all() else steps.compress(is_issued)
    selections = pipeline.state["selections"][: pipeline.cursors["selections"]]
    counts = np.column_stack([selections["weight_count"], selections["pending_count"]]).ravel()
    weights, pending = _build_weights(pipeline, counts, names)
    frames: dict[type[Event], pl.DataFrame | list[Event]] = {
        Interval: _build_frame(
            Interval,
            issued,
            symbol=names.gather(issued["symbol"].copy()),
            **{
                name: pipeline.state["pairs"][name][issued["pair"]]
                for name in ("confidence", "horizon")
            },
        ),
        Selection: _build_frame(Selection, selections, weights=weights, pending_weights=pending),
        Event: pipeline.build_alerts(),
    }
    if pipeline.signal_bank and (has_signal := pipeline.get_signal_mask()).any():
        signals = pipeline.state["signals"][: len(steps)].compress(has_signal)
        steps = steps.compress(has_signal)
        frames[Signal] = _build_frame(
            Signal, signals, seq=steps["seq"] + 1, time=steps["time"].copy(),
            symbol=names.gather(steps["symbol"].copy()), price=steps["price"].copy(),
            action=pl.Series(ACTIONS).gather(np.sign(signals["position"]).astype(int) + 1),
            classes=pl.Series([*map(list, CLASS_SETS)]).gather(signals["down"] + 2 * signals["up"]),
        )  # fmt: skip
    return frames
