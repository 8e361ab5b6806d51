"""The user's real positions: their quantities, their risk, and the orders toward the target."""

import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_cpps.common.limits import MAX_PRICE
from stream_cpps.core import entry_points
from stream_cpps.core.portfolio import factor_model, interval, risk
from stream_cpps.engine import event_builder
from stream_cpps.engine.concurrency import query
from stream_cpps.engine.orders import compute_orders
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.engine.tick_validation import convert_number
from stream_cpps.errors import InputError, SettingsError
from stream_cpps.events import Risk


def _validate_number(name: str, value: Any, symbol: Any) -> float:
    number = convert_number(name, value, symbol)
    if number is None or not abs(number) <= MAX_PRICE:
        raise InputError(
            f"{name} must be a finite number, got {value!r:.60} (symbol={symbol!r:.60})."
        )
    return number


def _validate_quantities(positions: Any) -> dict[str, float]:
    if not hasattr(positions, "items"):
        raise InputError(f"positions is {positions!r:.80}. Give a dict of symbol to quantity.")
    return {
        symbol: quantity
        if type(quantity) is float and abs(quantity) <= MAX_PRICE
        else _validate_number("quantity", quantity, symbol)
        for symbol, quantity in positions.items()
        if not (type(quantity) in (int, float) and quantity == 0)
    }


def require_prices(pipeline: Pipeline) -> None:
    if pipeline.settings.selector is None:
        raise SettingsError(
            "selector is None, so there are no rounds and no risk model. Keep a selector."
        )
    if pipeline.settings.returns:
        raise SettingsError("returns is True, but quantities need prices. Feed prices instead.")


def _compute_units(pipeline: Pipeline, indexes: Any, quantities: Any) -> Any:
    """Return a position's value per unit of adjusted price, which a split leaves unchanged."""
    multipliers = pipeline.state["symbol_records"]["multiplier"][indexes]
    return multipliers * quantities / pipeline.state["last_ticks"]["split_factor"][indexes]


def _attach_parked_symbols(pipeline: Pipeline, indexes: list[int]) -> NDArray[Any]:
    """Give a slot to each stale symbol that has left its own. Return all the slots, or -1."""
    state, slots = pipeline.state, pipeline.state["symbol_records"]["slot"]
    for index in np.compress(slots[indexes] < 0, indexes).tolist():
        series = int(state["last_ticks"]["series"][index])
        if series >= 0 and state["parked_assets"]["symbol"][series] == index:
            pipeline.reserve_portfolio()
            entry_points.attach_symbol.call(state.address, index, series, False)
    return slots[indexes]


def _write_quantities(pipeline: Pipeline, indexes: list[int], quantities: Any) -> None:
    state, records = pipeline.state, pipeline.state["symbol_records"]
    units = _compute_units(pipeline, indexes, quantities)
    change = np.count_nonzero(units) - np.count_nonzero(records["units"][indexes])
    state["risk"]["position_count"] += change
    records["quantity"][indexes], records["units"][indexes] = quantities, units
    slots = _attach_parked_symbols(pipeline, indexes)
    state["assets"]["units"][slots[slots >= 0]] = units[slots >= 0]
    state["risk"]["has_positions"] = True


def replace_positions(pipeline: Pipeline, quantities: Mapping[str, float], cash: float) -> None:
    """`cash` is NaN if it is not tracked."""
    indexes = pipeline.register_symbols(quantities)
    held = np.flatnonzero(pipeline.state["symbol_records"]["units"]).tolist()
    changes = dict.fromkeys(held, 0.0) | dict(zip(indexes, quantities.values(), strict=True))
    _write_quantities(pipeline, list(changes), np.array(list(changes.values())))
    pipeline.state["risk"]["cash"] = cash


def _explain_missing_risk(pipeline: Pipeline, symbols: Any, horizon: int) -> InputError:
    state, last_times = pipeline.state, pipeline.get_last_times()
    for symbol in symbols:
        if symbol not in last_times:
            return InputError(
                f"{symbol!r:.60} has a position but no price. Check its spelling, or feed it."
            )
        slot = state["symbol_records"]["slot"][pipeline.indexes[symbol]]
        if slot < 0 or not (
            state["assets"]["is_issued"][slot] and state["vectors"][factor_model.VARIANCE, slot]
        ):
            return InputError(
                f"{symbol!r} has a position but has not warmed up. Feed more of its prices."
            )
    window = interval.WINDOW_COUNT + pipeline.settings.risk.horizon.index(horizon)
    return InputError(
        f"Risk at horizon {horizon} needs {risk.MIN_SCORE_COUNT} scored rounds, and has "
        f"{pipeline.portfolio_bank['windows']['count'][window]}. Feed more history."
    )


def _query_what_if(
    pipeline: Pipeline, quantities: dict[str, float], pair_index: int, horizon: int
) -> Risk:
    """Put `quantities` in place of the real positions for one query, then restore the state."""
    state, asset_count = pipeline.state, int(pipeline.state["rounds"]["asset_count"])
    if not quantities.keys() <= pipeline.indexes.keys():
        raise _explain_missing_risk(pipeline, quantities, horizon)
    indexes = [pipeline.indexes[symbol] for symbol in quantities]
    saved_rounds, saved_risk = state["rounds"].copy(), state["risk"].copy()
    saved_units = state["assets"]["units"][:asset_count].copy()
    try:
        slots = _attach_parked_symbols(pipeline, indexes)
        units = _compute_units(pipeline, indexes, np.fromiter(quantities.values(), float))
        state["assets"]["units"], state["risk"]["position_count"] = 0.0, np.count_nonzero(units)
        state["assets"]["units"][slots[slots >= 0]] = units[slots >= 0]
        return _query_risk(pipeline, quantities, pair_index, horizon)
    finally:
        state["assets"]["units"][:asset_count], state["assets"]["units"][asset_count:] = (
            saved_units,
            0.0,
        )
        if state["rounds"]["asset_count"] > asset_count:
            entry_points.release_slots.call(state.address, asset_count)
        state["rounds"][...], state["risk"][...] = saved_rounds, saved_risk


def _query_risk(
    pipeline: Pipeline, quantities: dict[str, float] | None, pair_index: int, horizon: int
) -> Risk:
    state = pipeline.state
    required = int(pipeline.cursors["contributions"]) + state.capacity["assets"]
    if required > state.capacity["contributions"]:
        state.reserve_capacity(contributions=required)
    result: Risk | None = event_builder.query_risk.call(state.address, pipeline.context, pair_index)
    if result is None:
        raise _explain_missing_risk(pipeline, quantities or get_quantities(pipeline), horizon)
    return result


def get_quantities(pipeline: Pipeline) -> dict[str, float]:
    quantities = pipeline.state["symbol_records"]["quantity"]
    return {pipeline.symbols[i]: float(quantities[i]) for i in np.flatnonzero(quantities).tolist()}


class PositionMethods:
    """The methods of `Engine` for real positions. All prices are taken to be in one currency."""

    _pipeline: Pipeline
    _lock: threading.RLock
    _access: memoryview

    @property
    def positions(self) -> dict[str, float] | None:
        """The quantity of each real position, or None if none were ever set."""
        return (
            get_quantities(self._pipeline)
            if self._pipeline.state["risk"]["has_positions"]
            else None
        )

    @property
    def cash(self) -> float | None:
        """The cash beside the real positions, or None if it was not given."""
        cash = float(self._pipeline.state["risk"]["cash"])
        return None if math.isnan(cash) else cash

    @query
    def set_positions(self, positions: Mapping[str, float], cash: float | None = None) -> None:
        """Replace all real positions. From now on each round ends with `Risk` events.

        Parameters
        ----------
        positions : mapping of str to float
            Quantities; negative for a short position. They follow announced splits.
        cash : float, optional
            Needed only by `get_orders`.
        """
        require_prices(self._pipeline)
        amount = math.nan if cash is None else _validate_number("cash", cash, None)
        replace_positions(self._pipeline, _validate_quantities(positions), amount)

    @query
    def apply_fill(self, symbol: str, quantity: float, price: float) -> None:
        """Add a signed `quantity` to a position, and take its value at `price` from the cash."""
        pipeline = self._pipeline
        require_prices(pipeline)
        quantity, price = (
            _validate_number("quantity", quantity, symbol),
            _validate_number("price", price, symbol),
        )
        if price <= 0 and not pipeline.settings.differences:
            raise InputError(f"price must be positive, got {price!r} (symbol={symbol!r:.60}).")
        indexes = pipeline.register_symbols([symbol])
        record = pipeline.state["symbol_records"][indexes[0]]
        total = record["quantity"] + quantity
        is_closed = abs(total) <= 1e-12 * abs(quantity)  # 0.1 + 0.2 - 0.3 leaves no position
        _write_quantities(pipeline, indexes, np.array([0.0 if is_closed else total]))
        pipeline.state["risk"]["cash"] -= quantity * price * record["multiplier"]

    @query
    def get_risk(
        self,
        positions: Mapping[str, float] | None = None,
        *,
        confidence: float = 0.99,
        horizon: int = 1,
    ) -> Risk:
        """Return the value at risk and expected shortfall at the latest prices. No state changes.

        Parameters
        ----------
        positions : mapping of str to float, optional
            Quantities for a what-if query, in place of the real positions.
        confidence, horizon : float, int
            One of the levels, and one of the horizons in rounds, of the `risk` setting.

        Examples
        --------
        >>> from stream_cpps import Engine, synthetic_ticks
        >>> engine = Engine()
        >>> _ = engine.run(synthetic_ticks(500, 2))
        >>> risk = engine.get_risk({"SYN0": 100, "SYN1": -50})
        >>> 0 < risk.value_at_risk <= risk.expected_shortfall
        True
        """
        pipeline, levels = self._pipeline, self._pipeline.settings.risk
        require_prices(pipeline)
        if confidence not in levels.confidence or horizon not in levels.horizon:
            raise SettingsError(
                f"confidence={confidence!r} at horizon={horizon!r} is not tracked: the levels are "
                f"{levels.confidence} and the horizons {levels.horizon}. Set "
                "Engine(risk=RiskLevels(confidence=..., horizon=...))."
            )
        level = sorted(levels.confidence).index(confidence)
        pair_index = levels.horizon.index(horizon) * len(levels.confidence) + level
        if positions is not None:
            return _query_what_if(pipeline, _validate_quantities(positions), pair_index, horizon)
        if not pipeline.state["risk"]["has_positions"]:
            raise InputError(
                "No positions are set. Call set_positions, or pass quantities to get_risk."
            )
        return _query_risk(pipeline, None, pair_index, horizon)

    @query
    def get_orders(
        self, lot_size: float | Mapping[str, float] = 1, min_value: float = 0.0
    ) -> dict[str, float]:
        """Return the signed quantities that take the real positions to the rule's target.

        The rule starts from the positions and cash that `set_positions` and `apply_fill` gave, so
        partial fills and manual trades are reconciled. No state changes.

        Parameters
        ----------
        lot_size : float, or mapping of str to float
            Orders are whole multiples of it. A symbol that a mapping omits has lots of 1.
        min_value : float
            Smaller orders are omitted.
        """
        require_prices(self._pipeline)
        sizes = lot_size.values() if isinstance(lot_size, Mapping) else [lot_size]
        if not all(_validate_number("lot_size", size, None) > 0 for size in sizes):
            raise InputError(f"lot_size must be positive, got {lot_size!r:.80}.")
        return compute_orders(
            self._pipeline, lot_size, _validate_number("min_value", min_value, None)
        )
