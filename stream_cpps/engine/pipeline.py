"""The compiled stages with their state and symbol names, and the Python that runs between them."""

import logging
from collections.abc import Iterable
from numbers import Real
from typing import Any, Protocol

from numpy.typing import NDArray

from stream_cpps import config
from stream_cpps.common.limits import (
    MAX_NAME_COUNT,
    MAX_PRICE,
    MAX_SYMBOL_COUNT,
    MAX_SYMBOL_LENGTH,
    MIN_PRICE,
    MIN_TIMESTAMP,
)
from stream_cpps.config.settings import Settings
from stream_cpps.core import buffers, entry_points, portfolio_stage
from stream_cpps.engine import event_builder, selection
from stream_cpps.engine.river_forecaster import RiverForecasterHook
from stream_cpps.engine.series_store import SeriesStore
from stream_cpps.engine.signal_generator import RiverSignalHook, create_signal_bank
from stream_cpps.engine.state_factory import create_portfolio_bank, create_state
from stream_cpps.errors import InputError, SettingsError
from stream_cpps.events import Event
from stream_cpps.jit.vectors import LANE_COUNT

log = logging.getLogger("stream_cpps")

BUFFERS = ("steps", "alerts", "selections", "selection_weights", "risks", "contributions")


class Hook(Protocol):
    """Python that runs between the ingest and interval stages."""

    def process(self, errors: list[BaseException]) -> None:
        """Process the new steps. Append what the user's code raises to `errors`."""


class ModelHook(Hook, Protocol):
    learners: dict[int, Any]  # by series

    def get_state(self) -> Any:
        """Return what a checkpoint pickles: builtins and the user's objects."""

    def set_state(self, saved: Any) -> None: ...


class Pipeline:
    def __init__(self, settings: Settings, symbols: Iterable[str] = ()) -> None:
        if isinstance(settings.selector, config.Custom) and not callable(settings.selector.rule):
            raise SettingsError(
                f"Custom: rule is {settings.selector.rule!r}. Give a function, in Python."
            )
        self.settings, self.state = settings, create_state(settings)
        self.cursors = self.state["cursors"]
        self.interval_stage = entry_points.select_interval_stage(self.state)
        self.symbols: list[str] = []
        self.indexes: dict[str, int] = {}
        self.context = event_builder.create_context(
            self.symbols, self.state["pairs"]["confidence"].tolist()
        )
        self.errors: list[BaseException] = []
        self.portfolio_bank = create_portfolio_bank(settings)
        self.state["parameters"]["bank_address"] = self.portfolio_bank.address
        self.signal_bank = create_signal_bank(settings, self.state)
        self.river_forecaster = None
        self.model_hooks: dict[str, ModelHook] = {}  # by the setting that holds the model
        if settings.signals and settings.signals.model is not None:
            self.model_hooks["signals"] = RiverSignalHook(settings.signals, self.state)
        if isinstance(settings.forecaster, config.River):
            self.river_forecaster = RiverForecasterHook(settings, settings.forecaster, self.state)
            self.model_hooks["forecaster"] = self.river_forecaster
        self.hooks: list[Hook] = list(self.model_hooks.values())
        self.state["parameters"]["has_hooks"] = bool(self.hooks)
        self.series = SeriesStore(self.state, self.signal_bank, list(self.model_hooks.values()))
        self.reserve_steps(0)
        self.register_symbols(symbols, is_limited=False)
        # Later, threads may be running the interval stage, when no table may move.
        self.register_symbols(name for each in settings.given_candidates for name in each)
        if self.state["parameters"]["candidate_count"]:  # the portfolio stage steps them
            self.link_stages()

    def link_stages(self) -> None:
        """Compile the stages, so that compiled code can call them by address."""
        stages = self.state["stages"]
        stages["signals"] = entry_points.run_signal_stage.address if self.signal_bank else 0
        stages["intervals"] = self.interval_stage.address
        stages["portfolio"] = entry_points.run_portfolio_stage.address

    def register_symbols(self, symbols: Iterable[Any], is_limited: bool = True) -> list[int]:
        """Return the indexes of `symbols`, and allocate state for the new ones."""
        for symbol in (symbols := list(symbols)):
            if not isinstance(symbol, str) or not 0 < len(symbol) <= MAX_SYMBOL_LENGTH:
                raise InputError(
                    f"symbol is {symbol!r:.60}. Give text of 1 to {MAX_SYMBOL_LENGTH} characters."
                )
        new = [str(symbol) for symbol in dict.fromkeys(symbols) if symbol not in self.indexes]
        if not new:
            return [self.indexes[symbol] for symbol in symbols]
        if is_limited and self.series.count + len(new) > MAX_SYMBOL_COUNT:
            self.series.evict_dead()
            if (count := self.series.count + len(new)) > MAX_SYMBOL_COUNT:
                raise InputError(
                    f"There are {count:,} symbols, and the limit is {MAX_SYMBOL_COUNT:,}. Check "
                    "that the symbol column is the right one, or divide the symbols among engines."
                )
        start, end, settings = len(self.symbols), len(self.symbols) + len(new), self.settings
        if end > MAX_NAME_COUNT:
            raise InputError(
                f"The engine has seen {end:,} symbols; the limit is {MAX_NAME_COUNT:,}."
            )
        if end > self.state.capacity["symbols"]:
            self.state.reserve_capacity(symbols=max(end, start * 3 // 2))
        records = self.state["symbol_records"][start:end]
        records["max_weight"] = [settings.book.get_cap(symbol) for symbol in new]
        records["cost"] = [settings.costs.get(symbol, settings.cost) for symbol in new]
        records["multiplier"] = [settings.multipliers.get(symbol, 1.0) for symbol in new]
        self.symbols += new
        self.indexes.update(zip(new, range(start, end), strict=True))
        return [self.indexes[symbol] for symbol in symbols]

    def reserve_steps(self, tick_count: int) -> None:
        """Grow the step buffer for `tick_count` more ticks, and for every open bar."""
        step_count = (self.state.capacity["series"] + 1) * len(self.state["pairs"]) + tick_count
        if (size := int(self.cursors["steps"]) + step_count + 2) > self.state.capacity["steps"]:
            self.state.reserve_capacity(steps=size, signal_steps=size if self.signal_bank else 0)

    def reserve_portfolio(self) -> None:
        """Grow the portfolio stage's tables for one more asset and one more round."""
        count, capacity = int(self.state["rounds"]["asset_count"]) + 1, self.state.capacity
        required = {"assets": count, "ranked_assets": count + len(self.state["candidates"])}
        spare = {"alerts": count + 8, "selections": 1, "selection_weights": 2 * count}
        spare |= {"risks": len(self.state["risk_pairs"]), "contributions": count}
        required |= {name: int(self.cursors[name]) + size for name, size in spare.items()}
        sizes = {
            name: -(-(4 if name in spare else 2) * size // LANE_COUNT) * LANE_COUNT
            for name, size in required.items()
            if size > capacity[name]
        }
        if "assets" in sizes:
            sizes["ranked_assets"] = sizes["assets"] + len(self.state["candidates"])
        if sizes:
            self.state.reserve_capacity(**sizes)

    def get_steps(self) -> NDArray[Any]:
        return self.state["steps"][: self.cursors["steps"]]

    def get_signal_mask(self) -> NDArray[Any]:
        """Return which buffered steps give a signal: those whose first pair was issued."""
        steps = self.get_steps()
        mask: NDArray[Any] = steps["is_issued"] & (steps["kind"] == buffers.PRICE)
        return mask

    def get_last_times(self) -> dict[str, int]:
        """Return the time of each symbol's last accepted tick."""
        pairs = zip(self.symbols, self.state["last_ticks"]["time"].tolist(), strict=False)
        return {symbol: time for symbol, time in pairs if time != MIN_TIMESTAMP}

    def apply_split(self, symbol: str, ratio: float) -> None:
        if self.settings.returns or self.settings.differences:
            name = "returns" if self.settings.returns else "differences"
            raise SettingsError(f"With {name}=True there is no price to adjust. Omit the split.")
        if symbol not in self.indexes:
            raise InputError(f"{symbol!r} has not ticked, so there is nothing to adjust.")
        factors, index = self.state["last_ticks"]["split_factor"], self.indexes[symbol]
        if not (isinstance(ratio, Real) and MIN_PRICE < factors[index] * ratio < MAX_PRICE):
            raise InputError(
                f"The ratio for {symbol!r} is {ratio!r}. Give new shares per old, such as 4 or 0.1."
            )
        factors[index] *= ratio
        self.state["symbol_records"]["quantity"][index] *= ratio

    def advance_clock(self, time: int) -> None:
        self.reserve_steps(0)
        entry_points.advance_clock.call(self.state.address, time)

    def append_steps(self, count: int) -> NDArray[Any]:
        """Return `count` new rows of the step buffer, for steps that have their intervals."""
        self.reserve_steps(count)
        self.cursors["interval_stage"] = self.cursors["steps"] = end = self.cursors["steps"] + count
        return self.state["steps"][end - count : end]

    def run_hooks(self) -> None:
        """Run the users' models and the signal stage on the new steps."""
        for hook in self.hooks:
            hook.process(self.errors)
        if self.signal_bank:
            entry_points.run_signal_stage.call(self.state.address, False)

    def run_interval_stage(self) -> None:
        start, end = int(self.cursors["interval_stage"]), int(self.cursors["steps"])
        self.interval_stage.call(self.state.address, start, end, False)
        self.cursors["interval_stage"] = end

    def run_portfolio_stage(self) -> None:
        while self.state["parameters"]["runs_portfolio_stage"] and (
            status := entry_points.run_portfolio_stage.call(self.state.address)
        ):
            if status == portfolio_stage.NEEDS_CAPACITY:
                self.reserve_portfolio()
            elif status == portfolio_stage.NEEDS_CANDIDATES:
                self._initialise_candidates()
            else:
                try:
                    selection.call_selector(self.state, self.symbols, self.settings)
                except BaseException as error:  # the user's code; raised once the round is recorded
                    self.errors.append(error)

    def flush_steps(self) -> None:
        """Take the buffered steps through the remaining stages.

        If a user's model or rule raises, the steps are still recorded, with no forecast or no
        trade. Then the error is raised, and their events come with the next call.
        """
        if self.cursors["interval_stage"] < self.cursors["steps"]:
            self.run_hooks()
            self.run_interval_stage()
        self.run_portfolio_stage()
        if self.errors:
            error, self.errors = self.errors[0], []
            if isinstance(error, StopIteration):  # an enclosing `map` would take it for its end
                raise RuntimeError("A rule or a model raised StopIteration.") from error
            raise error

    def build_alerts(self) -> list[Event]:
        rows = self.state["alerts"][: self.cursors["alerts"]].tolist()
        return [
            event_builder.create_alert(seq, time, self.symbols[symbol], kind, ratio)
            for seq, time, symbol, kind, ratio in rows
        ]

    def take_events(self) -> list[Event]:
        """Return the buffered events in order, and clear the buffers."""
        call, alerts = event_builder.build_events.call, self.build_alerts()
        return call(self.state.address, self.context, alerts, None, None)  # type: ignore[no-any-return]

    def clear_buffers(self) -> None:
        self.state.set_record("cursors", {})

    def _initialise_candidates(self) -> None:
        """Draw the candidates, now that the first symbols have intervals."""
        indexes = self.state["assets"]["symbol"][: self.state["rounds"]["asset_count"]]
        active_symbols = [self.symbols[index] for index in indexes.tolist()]
        try:
            selection.validate_universe(self.settings, self.get_last_times())
        except SettingsError as error:
            log.warning("%s The engine continues, in case more symbols tick.", error)
        for index, weights in enumerate(selection.draw_candidates(self.settings, active_symbols)):
            rows = list(
                zip([self.indexes[name] for name in weights], weights.values(), strict=True)
            )
            self.state["constituents"][index, : len(rows)] = rows
            self.state["candidates"]["size"][index] = len(rows)
        self.state["rounds"]["candidates_initialised"] = True
