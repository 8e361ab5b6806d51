"""Range checks on a loaded state. Kernels check no bounds, so each stored index is checked."""

from typing import Any

import numpy as np

from stream_cpps.core import buffers
from stream_cpps.core.clock import JUMP_COUNT
from stream_cpps.core.forecasting.direction import FLAT, UP
from stream_cpps.core.outliers import CONFIRMATION_STEPS
from stream_cpps.core.volatility.seasonality import BUCKET_COUNT
from stream_cpps.core.volatility.session_breaks import BREAK_COUNT
from stream_cpps.engine.event_builder import ALARMS, REJECTION_REASONS
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.engine.stored_columns import Arrays, get_columns, get_sizes

MAX_COUNT = 2**62


def _require(condition: Any, name: str) -> None:
    if not np.all(condition):
        raise ValueError(f"{name} is out of range")


def _validate_ranges(pipeline: Pipeline, columns: Arrays) -> None:
    sizes, state = get_sizes(pipeline), pipeline.state
    symbol, series, pair = sizes["symbols"] - 1, sizes["series"] - 1, len(state["pairs"]) - 1
    ranges = [
        (0, MAX_COUNT, "series.step_count volatility.count volatility_snapshots.count"),
        (0, MAX_COUNT, "signal_step_counts signals.step_index last_ticks.gap_count"),
        (0, MAX_COUNT, "portfolio.round_count risk.round_count"),
        (0, MAX_COUNT, "clock.tick_count clock.next_seq clock.accepted_count"),
        (0, symbol, "assets.symbol selection_weights.symbol contributions.symbol alerts.symbol"),
        (0, max(symbol, 0), "open_bars steps.symbol last_intervals.symbol"),  # 0 if unused
        (0, max(symbol, 0), "timestamp_jumps.symbol constituents.symbol"),
        (-1, symbol, "portfolio.max_forecast_symbol portfolio.previous_max_forecast_symbol"),
        (-1, series, "last_ticks.series last_ticks.previous_series assets.series"),
        (-1, sizes["assets"] - 1, "symbol_records.slot"),
        (0, pair, "steps.pair last_intervals.pair"),
        (0, JUMP_COUNT - 1, "clock.contradicted_jump"),
        (0, CONFIRMATION_STEPS, "series.outlier_steps"),
        (0, 2 * BUCKET_COUNT - 2, "seasonality.bucket_indexes"),
        (-1, BREAK_COUNT - 1, "sessions.last_index sessions.open_index sessions.next_index"),
        (0, state.capacity["constituents"], "candidates.size"),
        (FLAT, UP, "signals.label"),
        (0, 0, "rounds.is_marked portfolio.awaiting_callback"),
    ]
    for low, high, names in ranges:
        for name in names.split():
            _require((low <= columns[name]) & (columns[name] <= high), name)
    _require(sizes["series"] >= len(state["candidates"]), "clock.series_count")
    _require(
        symbol >= 0
        or not (columns["last_intervals.is_issued"].any() or columns["steps.is_issued"].any()),
        "symbols",
    )
    for prefix in ("", "signal_", "portfolio_"):
        if (capacity := columns.get(f"{prefix}windows.capacity")) is not None:
            count, head = columns[f"{prefix}windows.count"], columns[f"{prefix}windows.head_index"]
            width = columns[f"{prefix}score_buffer"].shape[1]
            _require(
                (count >= 0) & (count <= capacity) & (capacity <= width), f"{prefix}windows.count"
            )
            _require((head >= 0) & (head < capacity), f"{prefix}windows.head_index")
            alpha = columns[f"{prefix}calibrators.alpha"]
            _require((alpha > 0) & (alpha < 1), f"{prefix}calibrators.alpha")


def _validate_links(columns: Arrays) -> None:
    slots, symbols = columns["symbol_records.slot"], columns["assets.symbol"]
    _require(slots[symbols] == np.arange(len(symbols)), "symbol_records.slot")
    _require((slots >= 0).sum() == len(symbols), "symbol_records.slot")
    series = np.concatenate([columns["last_ticks.series"], columns["last_ticks.previous_series"]])
    _require(np.unique(series[series >= 0], return_counts=True)[1] == 1, "last_ticks.series")
    has_open_bar = columns["last_ticks.has_open_bar"]
    _require(has_open_bar.sum() == columns["clock.open_bar_count"], "clock.open_bar_count")
    open_bars = np.sort(columns["open_bars"][: has_open_bar.sum()])
    _require(open_bars == np.flatnonzero(has_open_bar), "open_bars")
    _require(columns["last_ticks.series"][has_open_bar] >= 0, "last_ticks.series")


def _validate_buffers(columns: Arrays, has_signals: bool) -> None:
    for stage in ("interval_stage", "portfolio_stage"):
        _require(columns[f"cursors.{stage}"] == columns["cursors.steps"], f"cursors.{stage}")
    for stage in ("forecaster_hook", "signal_inputs", "signal_sets"):
        allowed: Any = (
            [columns["cursors.steps"]]
            if has_signals and stage != "forecaster_hook"
            else [0, columns["cursors.steps"]]
        )
        _require(np.isin(columns[f"cursors.{stage}"], allowed), f"cursors.{stage}")
    _require(np.isin(columns["alerts.kind"], [*ALARMS, *REJECTION_REASONS]), "alerts.kind")
    counts = np.append(
        columns["selections.weight_count"], columns["selections.pending_count"].clip(0)
    )
    _require(
        (counts >= 0) & (counts <= columns["cursors.selection_weights"]), "selections.weight_count"
    )
    _require(counts.sum() == columns["cursors.selection_weights"], "selections.weight_count")
    starts, counts = columns["risks.first_contribution"], columns["risks.contribution_count"]
    _require(
        (starts >= 0) & (counts >= 0) & (counts <= columns["cursors.contributions"] - starts),
        "risks",
    )
    seqs, is_issued = columns["steps.seq"], columns["steps.is_issued"]
    has_signal = is_issued & (columns["steps.kind"] == buffers.PRICE) & has_signals
    others = (columns[f"{name}.seq"] for name in ("alerts", "selections", "risks"))
    seqs = np.sort(np.concatenate([seqs[is_issued], seqs[has_signal] + 1, *others]))
    _require(len(seqs) == columns["cursors.event_count"], "cursors.event_count")
    _require(seqs == columns["clock.next_seq"] - len(seqs) + np.arange(len(seqs)), "seq")


def validate_state(pipeline: Pipeline) -> None:
    """Raise `ValueError`, naming the array, if a stored index or count is invalid."""
    columns = get_columns(pipeline)
    _validate_ranges(pipeline, columns)
    _validate_links(columns)
    _validate_buffers(columns, pipeline.signal_bank is not None)
