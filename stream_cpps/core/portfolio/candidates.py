"""Candidate portfolios, each with a conformal interval for its own return over a round."""

import math
from typing import TYPE_CHECKING

from stream_cpps.core.portfolio import heap, outlooks
from stream_cpps.jit.compiler import call_address, kernel

if TYPE_CHECKING:
    from stream_cpps.core.state import State


CANDIDATE_STEP = -1  # as a step index, it stands for `State.candidate_step`


class Candidate:
    size: int
    lower: float
    upper: float
    is_issued: bool


class Constituent:
    symbol: int
    weight: float


@kernel
def update_candidates(state: State) -> bool:
    """Step each candidate with its return over the round. Return whether any has an interval."""
    parameters, step, any_issued = state.parameters, state.candidate_step, False
    for index in range(parameters.candidate_count):
        candidate = state.candidates[index]
        simple_return, forecast, min_variance, is_priced = 0.0, 0.0, 0.0, candidate.size > 0
        for i in range(candidate.size):
            constituent = state.constituents[index, i]
            slot = state.symbol_records[constituent.symbol].slot
            asset = state.assets[slot] if slot >= 0 else state.blank_asset
            simple_return += constituent.weight * asset.round_return
            forecast += constituent.weight * asset.round_forecast
            min_variance += (constituent.weight * outlooks.compute_min_width(asset)) ** 2
            # A stale or frozen constituent would understate the candidate's volatility.
            is_priced &= asset.round_count > 1 and asset.is_live and not asset.is_suspect
        if is_priced:
            step.time, step.half_width, step.series = state.rounds.time, math.nan, index
            step.simple_return, step.forecast = simple_return, forecast
            call_address(state.stages.intervals, state, CANDIDATE_STEP, 0, False)
            below, above = outlooks.compute_distances(
                parameters.tails, forecast, step.lower, step.upper, step.half_width
            )
            if min_variance > 0.0:  # a constituent is illiquid
                minimum = math.sqrt(min_variance) * parameters.width_ratio
                below, above = max(below, minimum), max(above, minimum)
            candidate.lower, candidate.upper = forecast - below, forecast + above
            # The part of the warm-up that waits for a long horizon does not apply.
            warmup = parameters.warmup - parameters.horizon + 1
            candidate.is_issued = state.series[index].step_count > warmup
        any_issued |= candidate.is_issued
    return any_issued


@kernel
def collect_eligible_candidates(state: State) -> None:
    """Rank the candidates whose constituents can each be bought, or are held and locked."""
    for index in range(state.parameters.candidate_count):
        candidate = state.candidates[index]
        is_eligible = candidate.is_issued and candidate.lower > -math.inf and candidate.size > 0
        cost = gross = 0.0
        for i in range(candidate.size):
            constituent = state.constituents[index, i]
            slot = state.symbol_records[constituent.symbol].slot
            is_eligible &= slot >= 0
            if is_eligible:
                position = state.positions[slot]
                is_held = position.is_locked and position.weight * constituent.weight > 0.0
                is_eligible = is_held or state.assets[slot].is_eligible
                cost += abs(constituent.weight) * state.assets[slot].cost
                gross += abs(constituent.weight)
        if is_eligible:
            sign = 1.0 if index == state.portfolio.candidate else -1.0
            bonus = sign * state.limits.hurdle * cost / gross
            heap.append_asset(state, index, 1.0, candidate.lower + bonus, candidate.upper + bonus)


@kernel
def set_targets(state: State, index: int) -> None:
    state.portfolio.candidate = index
    for i in range(state.candidates[index].size):
        constituent = state.constituents[index, i]
        position = state.positions[state.symbol_records[constituent.symbol].slot]
        if not position.is_locked:
            position.target = constituent.weight * state.limits.investable_fraction
