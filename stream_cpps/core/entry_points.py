"""The compiled stages. Every way of feeding the engine calls this same machine code."""

import math

from numba.types import Array, boolean, float64, int64, uint32

from stream_cpps.core import buffers, ingest, interval_stage, portfolio_stage
from stream_cpps.core.conformal import bounds, score_window
from stream_cpps.core.forecasting import direction
from stream_cpps.core.parameters import KernelParameters
from stream_cpps.core.portfolio import allocation, assets
from stream_cpps.core.portfolio.candidates import CANDIDATE_STEP
from stream_cpps.core.state import STATE, State
from stream_cpps.core.volatility import seasonality
from stream_cpps.core.volatility.scales import ScaleParameters
from stream_cpps.jit.array_type import prefetch_element
from stream_cpps.jit.compiler import CompiledFunction, entry_point, inline
from stream_cpps.jit.record_pointer import has_common_values
from stream_cpps.jit.record_types import Array1D, Array2D
from stream_cpps.jit.state_pointer import StateArrays, cast_address

PREFETCH_DISTANCE = 3  # grouped steps
MAX_CACHED_SERIES = 256  # whose recent state fits a level 2 cache

# Symbol codes are uint32, as in polars, so that no column is copied.
_INTS, _FLOATS, _CODES = (Array(kind, 1, "C", readonly=True) for kind in (int64, float64, uint32))
_COLUMNS = (_INTS, _INTS, _CODES, *[_FLOATS] * 4, _INTS, Array(float64, 2, "C", readonly=True))

advance_clock = entry_point(STATE, int64)(ingest.advance_clock)
attach_symbol = entry_point(STATE, int64, int64, boolean)(assets.attach_symbol)
release_slots = entry_point(STATE, int64)(assets.release_slots)
run_portfolio_stage = entry_point(STATE, nogil=True)(portfolio_stage.process_portfolio_stage)


@entry_point(STATE, int64, int64, int64, *_COLUMNS, nogil=True)
def ingest_rows(
    state: State, start: int, end: int, max_steps: int, symbols: Array1D[int], times: Array1D[int],
    codes: Array1D[int], prices: Array1D[float], highs: Array1D[float], lows: Array1D[float],
    forecasts: Array1D[float], seqs: Array1D[int], features: Array2D[float],
) -> int:  # fmt: skip
    """Ingest rows while there is capacity, and return the next row. Absent columns are empty."""
    for row in range(start, end):
        if state.cursors.steps >= max_steps or not ingest.has_capacity(state):
            return row
        for i in range(state.parameters.feature_count):
            state.tick_features[i] = features[row, i]
        ingest.ingest_tick(
            state, times[row], symbols[codes[row]], prices[row],
            highs[row] if len(highs) else math.nan,
            lows[row] if len(lows) else math.nan,
            forecasts[row] if len(forecasts) else math.nan,
            seqs[row] if len(seqs) else ingest.NO_SEQ,
        )  # fmt: skip
    return end


@entry_point(STATE, int64, int64, int64, nogil=True)
def group_steps(state: State, start: int, end: int, shift: int) -> None:
    """Counting-sort these steps into `grouped_steps`, by groups of 2**`shift` series.

    A group's state stays in cache, while the processor overlaps its series' independent steps.
    """
    ends = state.group_ends
    for group in range(len(ends)):
        ends[group] = 0
    for index in range(start, end):
        ends[state.steps[index].series >> shift] += 1
    total = start
    for group in range(len(ends)):
        ends[group], total = total, total + ends[group]
    for index in range(start, end):
        group = state.steps[index].series >> shift
        state.grouped_steps[ends[group]] = index
        ends[group] += 1


@inline
def _prefetch_series(state: State, index: int) -> None:
    """Overlap the cache misses that a step would otherwise take one after another."""
    window, seasonal_model = bounds.get_first_window(state, index, 0), state.seasonality[index]
    prefetch_element(state.series, index)
    prefetch_element(state.sessions, index)
    prefetch_element(state.detectors, index)
    prefetch_element(state.pending_intervals, (index, 0))
    prefetch_element(state.calibrators, window * state.parameters.level_count)
    prefetch_element(state.forecasters, index)
    prefetch_element(state.covariates, index)
    prefetch_element(state.volatility, index)
    score_window.prefetch_scores(state, window)
    for cycle in range(seasonality.CYCLE_COUNT):
        prefetch_element(seasonal_model.buckets, seasonal_model.bucket_indexes[cycle])


@inline
def _process_steps(state: State, start: int, end: int, is_grouped: bool) -> int:
    """Process a range of `steps` or of `grouped_steps`, and return its end.

    Threads may do so at once for different symbols, and while the portfolio stage runs.
    """
    if start == CANDIDATE_STEP:
        interval_stage.process_step(state, state.candidate_step, start)
        return end
    for i in range(start, end):
        if is_grouped and i + PREFETCH_DISTANCE < end:  # too scattered for the hardware prefetcher
            prefetch_element(state.steps, state.grouped_steps[i + PREFETCH_DISTANCE])
        row = state.grouped_steps[i] if is_grouped else i
        if state.steps[row].kind == buffers.PRICE:
            if not is_grouped and len(state.series) > MAX_CACHED_SERIES:
                _prefetch_series(state, state.steps[row].series)
            interval_stage.process_step(state, state.steps[row], row)
    return end


@entry_point(STATE, int64, int64, boolean, nogil=True)
def run_interval_stage(state: State, start: int, end: int, is_grouped: bool) -> int:
    return _process_steps(state, start, end, is_grouped)


@entry_point(STATE, int64, int64, boolean, nogil=True, is_specialised=True)
def run_common_interval_stage(state: State, start: int, end: int, is_grouped: bool) -> int:
    return _process_steps(state, start, end, is_grouped)


def select_interval_stage(state: StateArrays) -> CompiledFunction:
    """Return the stage with its loops over levels and horizons compiled out, if that is valid."""
    records = {KernelParameters: state["parameters"], ScaleParameters: state["scale"]}
    is_common = all(map(has_common_values, records, records.values(), strict=True))
    return run_common_interval_stage if is_common else run_interval_stage


@entry_point(STATE, boolean, nogil=True)
def run_signal_stage(state: State, inputs_only: bool) -> int:
    """Compute the signals of the new steps. A user's model runs after a call with `inputs_only`."""
    cursors, bank = state.cursors, cast_address(state, state.signal_parameters.bank_address)
    for index in range(cursors.signal_inputs, cursors.steps):
        if state.steps[index].kind == buffers.PRICE:
            direction.compute_inputs(state, index)
    cursors.signal_inputs = cursors.steps
    if not inputs_only:
        for index in range(cursors.signal_sets, cursors.steps):
            if state.steps[index].kind == buffers.PRICE:
                if not state.signal_parameters.has_user_model:
                    direction.predict_probability(state, index)
                direction.predict_set(state, bank, index)
        cursors.signal_sets = cursors.steps
    return cursors.steps


@entry_point(STATE)
def compute_targets(state: State) -> None:
    """Apply the rule to the weights in `positions`, outside a round."""
    allocation.collect_eligible_assets(state, False)
    allocation.compute_target_weights(state, True)
