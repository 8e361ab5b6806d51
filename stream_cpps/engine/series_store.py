"""The allocation of series: the models and score windows, which hold nearly all the memory."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_cpps.common.signal_deferral import defer_signals
from stream_cpps.common.timestamps import WEEK
from stream_cpps.core import clock, ingest
from stream_cpps.core.conformal import bank
from stream_cpps.core.conformal.score_window import compute_window_sizes
from stream_cpps.core.state import SeriesTables
from stream_cpps.jit.state_pointer import StateArrays, get_layout

if TYPE_CHECKING:
    from stream_cpps.engine.pipeline import ModelHook

type Indexes = NDArray[np.integer[Any]]


class SeriesStore:
    def __init__(
        self,
        state: StateArrays,
        signal_bank: bank.CalibratorBank | None,
        hooks: Sequence[ModelHook],
    ) -> None:
        self._state, self._signal_bank, self.hooks = state, signal_bank, hooks
        self._clock = state["clock"]
        self.reserve(1)

    @property
    def count(self) -> int:
        return int(self._clock["series_count"])

    def compute_sizes(self, count: int) -> dict[str, int]:
        """Return the size of each dimension for `count` series."""
        parameters = self._state["parameters"]
        window_count = count * int(parameters["horizon_count"] * parameters["tail_count"])
        return {
            "series": count,
            "windows": window_count,
            "calibrators": window_count * int(parameters["level_count"]),
            "signal_series": count if self._signal_bank else 0,
        }

    def count_signal_calibrators(self, count: int) -> int:
        return count * (1 + int(self._state["signal_parameters"]["is_mondrian"]))

    def grow_tables(self, count: int) -> None:
        if self._signal_bank:  # first, since the size of `series` is what kernels check
            self._signal_bank.reserve(self.count_signal_calibrators(count))
        # While symbols list, most columns are unused, and copying them would fault in their pages.
        windows = self._state["windows"]
        used = int(max(windows[name].max(initial=0) for name in ("count", "sorted_capacity")))
        filled = {name: size if used else 0 for name, size in compute_window_sizes(used).items()}
        self._state.reserve_capacity(filled, **self.compute_sizes(count))

    def reserve(self, spare_count: int) -> None:
        """Ensure capacity for `spare_count` more series, by eviction or else by growth."""
        if self.count + spare_count > (capacity := self._state.capacity["series"]):
            self.evict_dead()
            if (required := self.count + spare_count) > 0.75 * capacity:
                self.grow_tables(max(required, capacity * 3 // 2))

    def assign_series(self, symbols: Indexes, symbol_count: int) -> Indexes:
        """Return the series of each of `symbols`, for steps that bypass the ingest stage."""
        series = self._state["last_ticks"]["series"][:symbol_count]
        missing = np.flatnonzero(series < 0)
        self.reserve(len(missing))
        series[missing] = self.count + np.arange(len(missing))
        self._clock["series_count"] += len(missing)
        return series[symbols]

    def _iterate_tables(self) -> Iterator[tuple[StateArrays, str, NDArray[Any]]]:
        """Yield each table that has rows for every series, with one row of the view per series."""
        tables = [(self._state, name) for name in (*get_layout(SeriesTables), "sorted_scores")]
        if self._signal_bank:
            tables += [(self._signal_bank.arrays, name) for name in (*bank.TABLES, "sorted_scores")]
        for owner, name in tables:
            if owner[name].size:
                yield owner, name, owner[name].reshape(self._state.capacity["series"], -1)

    def copy_series(self, source: SeriesStore, indexes: Indexes, start: int) -> None:
        """Copy the series at `indexes` of `source` to consecutive ones from `start`."""
        for (*_, table), (*_, rows) in zip(
            self._iterate_tables(), source._iterate_tables(), strict=True
        ):
            table[start : start + len(indexes)] = rows[indexes]

    def _find_dead_symbols(self, origins: Indexes, targets: Indexes) -> NDArray[np.bool_]:
        """A dead symbol would restart at its next tick, so evicting it changes no event."""
        last, records = self._state["last_ticks"], self._state["symbol_records"]
        is_long = targets.astype(float) - origins > WEEK
        confirmed = float(origins[is_long].min(initial=self._clock["watermark"])) - WEEK
        gaps = np.maximum(ingest.RESTART_FACTOR * last["mean_gap"], ingest.MIN_RESTART_GAP)
        gaps[last["gap_count"] == 0] = ingest.FIRST_RESTART_GAP
        is_idle = (records["slot"] < 0) & (records["units"] == 0) & ~last["has_open_bar"]
        return is_idle & (confirmed - last["watermark"] > gaps)  # type: ignore[no-any-return]

    def evict_dead(self) -> None:
        """Free the series of long-dead symbols and of confirmed restarts, and pack the others."""
        state, last = self._state, self._state["last_ticks"]
        if not len(last) or state["cursors"]["portfolio_stage"] < state["cursors"]["steps"]:
            return  # buffered steps refer to their series by index
        jumps = state["timestamp_jumps"]
        is_open = (
            self._clock["accepted_count"] - jumps["accepted_count"] <= clock.CONFIRMATION_TICKS
        )
        jumps = jumps[is_open & (jumps["target"] > jumps["origin"])]
        is_dead = self._find_dead_symbols(jumps["origin"], jumps["target"])
        may_rewind = last["restart_time"] >= jumps["target"].min(initial=np.iinfo(np.int64).max)
        used = (
            np.arange(len(state["candidates"])),
            last["series"][~is_dead],
            last["previous_series"][may_rewind],
        )
        kept = np.unique(np.concatenate(used))
        if len(kept := kept[kept >= 0]) < self.count:
            with defer_signals():
                self._pack_series(kept)

    def _pack_series(self, kept: Indexes) -> None:
        state, first_gap = self._state, int(np.count_nonzero(kept == np.arange(len(kept))))
        self.copy_series(self, kept[first_gap:], first_gap)
        for owner, name, table in self._iterate_tables():
            owner.reset_rows(name, table[len(kept) : self.count])
        new_indexes = np.full(self.count + 1, -1)  # the last entry maps -1 to itself
        new_indexes[kept] = np.arange(len(kept))
        self._clock["series_count"] = len(kept)
        self.renumber_series(new_indexes)
        state["steps"]["series"][: state["cursors"]["steps"]] = 0

    def renumber_series(self, new_indexes: Indexes) -> None:
        last, assets = (
            self._state["last_ticks"],
            self._state["assets"][: self._state["rounds"]["asset_count"]],
        )
        for column in (last["series"], last["previous_series"], assets["series"]):
            column[...] = new_indexes[column]
        for hook in self.hooks:
            hook.learners = {
                int(new_indexes[i]): x for i, x in hook.learners.items() if new_indexes[i] >= 0
            }
