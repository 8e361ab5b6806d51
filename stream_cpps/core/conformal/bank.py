"""Calibrators outside an engine, for estimators and signals."""

from typing import Any

import numpy as np
from numba.types import boolean, float64, int64
from numpy.typing import NDArray

from stream_cpps.core.conformal import prediction_sets
from stream_cpps.core.conformal.calibrators import CalibratorState
from stream_cpps.core.conformal.score_window import ScoreWindow, compute_window_sizes
from stream_cpps.core.state import STATE, State
from stream_cpps.jit.compiler import entry_point
from stream_cpps.jit.record_types import create_record
from stream_cpps.jit.state_pointer import StateArrays

TABLES = ("calibrators", "windows", "score_buffer")

update_threshold = entry_point(STATE, int64, float64, boolean, boolean)(prediction_sets.update_set)
query_p_value = entry_point(STATE, int64, float64)(prediction_sets.compute_p_value)


def create_initial_rows(levels: list[dict[str, Any]]) -> dict[str, NDArray[Any]]:
    """Return a new window and its calibrators, from `Calibrator.to_fields` of each level."""
    fields = [{name: x for name, x in level.items() if name != "window"} for level in levels]
    return {
        "windows": create_record(ScoreWindow, capacity=levels[0]["window"]),
        "calibrators": np.stack([create_record(CalibratorState, **each) for each in fields]),
    }


class CalibratorBank:
    """`fields` comes from `Calibrator.to_fields`. Kernels check no bounds: call `reserve` first."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields
        self.arrays = StateArrays(State, create_initial_rows([fields]))
        self.address = self.arrays.address
        self.reserve(0)

    def reserve(self, count: int) -> None:
        sizes = compute_window_sizes(self._fields["window"])
        self.arrays.reserve_capacity(calibrators=count, windows=count, **sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        sizes = self.arrays.capacity
        return CalibratorBank, (self._fields,), (sizes, self.arrays.get_columns(TABLES, sizes))

    def __setstate__(self, saved: tuple[dict[str, int], dict[str, Any]]) -> None:
        self.reserve(saved[0]["calibrators"])
        for name, column in self.arrays.get_columns(TABLES, self.arrays.capacity).items():
            column[...] = saved[1].get(name, column)
