"""Orders from the real positions to the rule's target weights."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_cpps import config
from stream_cpps.core import entry_points
from stream_cpps.core.portfolio.accounting import MAX_DISTORTION
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.errors import InputError, SettingsError
from stream_cpps.jit.record_types import FloatArray

_TOLERANCE = 1e-9  # of a lot, so that rounding error does not lose one


def _compute_equity(pipeline: Pipeline, values: FloatArray) -> float:
    state, records = pipeline.state, pipeline.state["symbol_records"]
    if not pipeline.settings.has_selections:
        raise SettingsError("differences is True, so there is no selection to order toward.")
    if math.isnan(cash := float(state["risk"]["cash"])):
        raise InputError(
            "get_orders needs the cash. Call set_positions(positions, cash=...) first."
        )
    for index in np.flatnonzero((records["units"] != 0) & (records["slot"] < 0)).tolist():
        raise InputError(
            f"{pipeline.symbols[index]!r} has a position but no price. Feed its prices."
        )
    if not state["portfolio"]["round_count"]:
        raise InputError(
            "There is no selection yet, since no symbol has warmed up. Feed more prices."
        )
    if not (equity := cash + float(values.sum())) > 0:
        raise InputError(
            f"Equity is {equity:g}: cash {cash:g} plus the positions. It must be positive."
        )
    return equity


def _reconcile_weights(
    pipeline: Pipeline, assets: Any, real: FloatArray, latest: FloatArray
) -> FloatArray:
    """Close what may not be held, and invest the cash where `real` is furthest below `latest`."""
    book, is_tradable = pipeline.settings.book, assets["is_tradable"]
    may_hold = assets["is_eligible"] & (real * latest >= 0) & ((real > 0) | book.short)
    start = np.clip(real, -assets["max_weight"], assets["max_weight"]) * may_hold
    if (missing := np.abs(latest).sum() - np.abs(start).sum()) > 0:
        shortfall = np.maximum(np.abs(latest) - np.abs(start), 0)
        start += np.sign(latest) * shortfall * (missing / shortfall.sum())
    return np.where(is_tradable, start, real)


def _compute_target_weights(pipeline: Pipeline, assets: Any, real: FloatArray) -> FloatArray:
    state, settings = pipeline.state, pipeline.settings
    positions, portfolio, is_tradable = (
        state["positions"][: len(assets)],
        state["portfolio"],
        assets["is_tradable"],
    )
    is_pending = settings.book.delay and portfolio["ordered_until"] >= portfolio["round_count"]
    latest = positions["ordered_weight" if is_pending else "weight"] * is_tradable
    # What cannot be traded takes up its real weight, whatever the simulated portfolio holds.
    limit = float(
        state["limits"]["investable_fraction"]
        * state["limits"]["leverage"]
        * state["rule"]["leverage"]
    )
    if (total := np.abs(latest).sum()) > (
        available := max(limit - np.abs(real[~is_tradable]).sum(), 0)
    ):
        latest *= available / total
    if isinstance(settings.selector, config.Custom) or len(state["candidates"]):
        return np.where(is_tradable, latest, real)
    start = _reconcile_weights(pipeline, assets, real, latest)
    if not portfolio["is_rebalancing"]:
        return start
    saved_positions, saved_portfolio = positions.copy(), portfolio.copy()
    try:
        positions["weight"] = start
        entry_points.compute_targets.call(state.address)
        return positions["target"].copy()
    finally:
        positions[...], portfolio[...] = saved_positions, saved_portfolio


def compute_orders(
    pipeline: Pipeline, lot_size: float | Mapping[str, float], min_value: float
) -> dict[str, float]:
    state = pipeline.state
    assets = state["assets"][: state["rounds"]["asset_count"]]
    values = assets["units"] * assets["trusted_price"]
    equity, indexes = _compute_equity(pipeline, values), assets["symbol"]
    distortion = np.abs(assets["units"] * assets["adjusted_price"] - values).sum()
    if state["portfolio"]["is_distorted"] or distortion > MAX_DISTORTION * equity:
        return {}  # an unconfirmed outlier sizes no order, through the target or through equity
    weights = _compute_target_weights(pipeline, assets, values / equity)
    symbols = [pipeline.symbols[index] for index in indexes.tolist()]
    lots = (
        [lot_size.get(x, 1) for x in symbols]
        if isinstance(lot_size, Mapping)
        else [lot_size] * len(symbols)
    )
    prices = assets["adjusted_price"] / state["last_ticks"]["split_factor"][indexes]
    lot_values = prices * state["symbol_records"]["multiplier"][indexes] * np.array(lots, float)

    def round_lots(amounts: FloatArray) -> FloatArray:
        counts = np.trunc(amounts / lot_values + np.copysign(_TOLERANCE, amounts))
        return np.where(np.abs(counts) * lot_values >= min_value, counts, 0.0)

    is_tradable = assets["is_tradable"] & ~assets["is_outlier"]  # one may follow the round's close
    amounts = np.where(is_tradable, weights * equity - values, 0.0)
    sales = round_lots(np.minimum(amounts, 0))
    # Sales are rounded down too, so purchases are limited to the cash that they really raise.
    proceeds = -(sales * lot_values * (1 - assets["cost"])).sum()
    budget = float(state["risk"]["cash"]) + proceeds - min(1 - weights.sum(), 0) * equity
    purchases = round_lots(np.maximum(amounts, 0))
    if (required := (purchases * lot_values * (1 + assets["cost"])).sum()) > max(budget, 0):
        purchases = round_lots(purchases * lot_values * max(budget, 0) / required)
    rows = zip(symbols, (sales + purchases).tolist(), lots, strict=True)
    return {symbol: int(count) * lot for symbol, count, lot in rows if count}
