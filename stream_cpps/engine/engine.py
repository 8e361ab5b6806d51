"""`Engine`: per-tick (`update`), batch (`run`) and async (`stream`) entry points."""

import asyncio
import os
import threading
import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, islice
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self, Unpack

from stream_cpps import config
from stream_cpps.common.atomic_write import write_atomically
from stream_cpps.common.timestamps import to_nanoseconds
from stream_cpps.config.settings import Settings
from stream_cpps.config.signals import Signals
from stream_cpps.engine import checkpoint, event_builder, reconfiguration, tick_entry
from stream_cpps.engine.concurrency import BUSY, IDLE, exclusive, query, view_access_mode
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.engine.positions import PositionMethods
from stream_cpps.engine.reconfiguration import SettingsChanges
from stream_cpps.engine.tick_validation import normalise_tick
from stream_cpps.errors import CheckpointError, InputError, SettingsError
from stream_cpps.events import Event, Interval, Tick

if TYPE_CHECKING:
    from stream_cpps.engine.result import Result

MAX_BLOCKING_SECONDS = 0.001  # for which `stream` may hold the event loop
TICKS_PER_CLOCK_READ = 32
_DEFAULTS = Settings()


async def _yield_to_event_loop() -> float:
    """Return the time at which to do so again."""
    await asyncio.sleep(0)
    return perf_counter() + MAX_BLOCKING_SECONDS


class Engine(PositionMethods):
    """Turns ticks into intervals, selections, alarms and rejections.

    Parameters
    ----------
    alpha : float or sequence of float
        The miscoverage level: the fraction of outcomes that may fall outside their interval.
    horizon : int or sequence of int
        The number of steps that an interval spans. Each step gives one interval per pair of
        `alpha` and `horizon`; the first pair drives selection and alarms.
    every : str or timedelta, optional
        The length of a bar, such as "1m", if steps are bars and not ticks.
    cost, costs : float, mapping of str to float
        The transaction cost as a fraction of the amount traded, and that of single symbols.
    returns : bool
        The input holds simple returns in place of prices.
    differences : bool
        Intervals are for price changes, not returns, and prices may be zero or negative.
    warmup : int, optional
        The number of steps before a symbol's first interval: by default 19 + `horizon`, or with
        `Unscaled` or a calibrator other than `ACI`, 99 + `horizon`. `Split` sets its own.
    forecaster, scale, calibrator, tails : components
        How intervals are computed. `scale` defaults to `VolatilityMix()`, or with `Split` to
        `Unscaled()`.
    selector : Selector, callable or None
        The rule that chooses what to hold. With None there are only intervals.
    book : Book
        The limits under which it trades.
    alarms : Alarms
    signals : Signals, optional
        Adds a buy, sell or abstain `Signal` after each interval.
    risk : RiskLevels
        The levels and horizons at which the risk of real positions is tracked.
    multipliers : mapping of str to float
        Contract sizes, for risk and orders.

    Examples
    --------
    >>> from stream_cpps import Engine, synthetic_ticks
    >>> result = Engine(alpha=0.1).run(synthetic_ticks(5000, seed=1))
    >>> round(result.summary().coverage, 1)
    0.9
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = _DEFAULTS.alpha,
        *,
        horizon: int | Sequence[int] = _DEFAULTS.horizon,
        every: str | timedelta | None = None,
        cost: float = _DEFAULTS.cost,
        costs: Mapping[str, float] = _DEFAULTS.costs,
        returns: bool = False,
        differences: bool = False,
        warmup: int | None = None,
        forecaster: config.Forecaster | config.RiverRegressor = _DEFAULTS.forecaster,
        scale: config.Scale | None = None,
        calibrator: config.Calibrator = _DEFAULTS.calibrator,
        tails: config.Tails = _DEFAULTS.tails,
        selector: config.Selector | config.Rule | None = _DEFAULTS.selector,
        book: config.Book = _DEFAULTS.book,
        alarms: config.Alarms = _DEFAULTS.alarms,
        signals: Signals | None = None,
        risk: config.RiskLevels = _DEFAULTS.risk,
        multipliers: Mapping[str, float] = _DEFAULTS.multipliers,
    ) -> None:
        arguments = locals()
        self._attach_pipeline(
            Pipeline(Settings(**{x: arguments[x] for x in Settings.__struct_fields__}))
        )
        try:
            checkpoint.pickle_models(self._pipeline)
        except CheckpointError as error:
            warnings.warn(str(error), stacklevel=2)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(**{name: getattr(settings, name) for name in Settings.__struct_fields__})

    def _attach_pipeline(self, pipeline: Pipeline) -> Self:
        self._pipeline, self._access = pipeline, view_access_mode(pipeline.state)
        self._lock = getattr(self, "_lock", None) or threading.RLock()
        self._tick_context = tick_entry.create_context(pipeline, Engine._finish_tick)
        return self

    @property
    def settings(self) -> Settings:
        return self._pipeline.settings

    @property
    def symbols(self) -> list[str]:
        """The symbols that have had an accepted tick."""
        return list(self._pipeline.get_last_times())

    @property
    def tick_count(self) -> int:
        """The number of ticks consumed so far, including rejected ones."""
        return int(self._pipeline.state["clock"]["tick_count"])

    @property
    def next_seq(self) -> int:
        """The `seq` of the next event. It may be raised, to skip numbers that were used before."""
        return int(self._pipeline.state["clock"]["next_seq"])

    @next_seq.setter
    @exclusive
    def next_seq(self, seq: int) -> None:
        if not self.next_seq <= seq < 2**62 or self._pipeline.cursors["event_count"]:
            raise InputError(
                f"next_seq is {self.next_seq}; got {seq}. It can only rise, with no event pending."
            )
        self._pipeline.state["clock"]["next_seq"] = seq

    def __repr__(self) -> str:
        return repr(self.settings).replace("Settings", "Engine", 1)

    @tick_entry.update.intercept_calls
    def update(
        self,
        time: int | datetime,
        symbol: str,
        price: float,
        high: float | None = None,
        low: float | None = None,
        forecast: float | None = None,
        seq: int | None = None,
        features: dict[str, Any] | None = None,
    ) -> Sequence[Event]:
        """Process one tick, and return the events that it causes.

        Parameters
        ----------
        time : int or datetime
            Nanoseconds since the epoch, or a datetime, which is UTC if it has no zone.
        symbol : str
        price : float
        high, low : float, optional
            The extremes since the symbol's last tick, if this one is a bar's close.
        forecast : float, optional
            Your own forecast of the return over the next `horizon` steps.
        seq : int, optional
            The feed's sequence number, by which a duplicate is rejected.
        features : mapping, optional
            Further inputs for a river forecaster, or those that `Signals` names.
        """
        # This body runs only for the first tick, and for those that compiled code declines.
        tick = Tick(time, symbol, price, high, low, forecast, seq, features)
        return tick_entry.update.call_compiled(self, *self._prepare_tick(tick))  # type: ignore[no-any-return]

    @exclusive
    def _prepare_tick(self, tick: Tick) -> tuple[Any, ...]:
        """Validate a tick that compiled code declined, and remove the cause."""
        pipeline, clock = self._pipeline, self._pipeline.state["clock"]
        arguments = normalise_tick(tick, self.settings, checks_unit=clock["integer_time_unit"] != 1)
        pipeline.register_symbols([tick.symbol])
        pipeline.series.reserve(1)
        pipeline.reserve_steps(0)
        if not pipeline.state["access"]["accepts_ticks"]:
            pipeline.link_stages()
            clock["integer_time_unit"] = clock["integer_time_unit"] or 1
            pipeline.state["access"]["accepts_ticks"] = True
        return arguments

    def _finish_tick(self, features: dict[str, Any] | None) -> Sequence[Event]:
        """Run the user's code for a tick that was ingested. `exclusive` would cost half a tick."""
        with self._lock:
            pipeline, access = self._pipeline, self._access
            try:
                access[0] = BUSY  # it was idle, or the tick would have been declined
                if features and (hook := pipeline.river_forecaster):
                    hook.features[self.tick_count - 1] = dict(features)
                for each in pipeline.hooks:
                    each.process(pipeline.errors)
                if pipeline.hooks and not pipeline.errors:
                    events = tick_entry.finish_steps.call(pipeline.state.address, pipeline.context)
                    if events is not None:
                        return events  # type: ignore[no-any-return]
                pipeline.flush_steps()
                return pipeline.take_events()
            finally:
                access[0] = IDLE

    @exclusive
    def advance(self, time: int | datetime) -> Sequence[Event]:
        """Advance the clock with no tick, and return the events of a bar or round that closes."""
        self._pipeline.advance_clock(to_nanoseconds(time))
        self._pipeline.flush_steps()
        return self._pipeline.take_events()

    @query
    def adjust(self, symbol: str, ratio: float) -> None:
        """Announce a split before the first tick at the new price: 4 new shares for 1 is 4."""
        self._pipeline.apply_split(symbol, ratio)

    @query
    def get_interval(self, symbol: str) -> Interval | None:
        """Return the symbol's latest interval for the first level and horizon, or None."""
        pipeline = self._pipeline
        index = pipeline.indexes.get(symbol)
        series = -1 if index is None else int(pipeline.state["last_ticks"]["series"][index])
        if series < 0:
            return None
        build_interval = event_builder.build_last_interval.call
        return build_interval(pipeline.state.address, pipeline.context, series)  # type: ignore[no-any-return]

    @exclusive
    def remove_symbol(self, symbol: str) -> None:
        """Free a symbol's state. Its simulated holding becomes cash at its last price."""
        reconfiguration.remove_symbol(self._pipeline, symbol)

    @exclusive
    def import_symbols(self, other: Engine, symbols: Sequence[str]) -> None:
        """Copy the models of new `symbols` from an engine that has replayed their history."""
        reconfiguration.import_symbols(self._pipeline, other._pipeline, symbols)

    @exclusive
    def update_settings(self, **changes: Unpack[SettingsChanges]) -> None:
        """Change `cost`, `costs`, `selector`, `book` or `alarms`, and keep what was learnt."""
        self._pipeline.flush_steps()
        self._pipeline.state["access"]["accepts_ticks"] = False  # `update` may have begun on it
        self._attach_pipeline(reconfiguration.apply_changes(self._pipeline, changes))

    @exclusive
    def run(
        self,
        ticks: Any,
        *,
        adjustments: Any = None,
        positions: Any = None,
        threads: int | None = None,
        on_events: Callable[[list[Event]], object] | None = None,
        more: bool = False,
    ) -> Result:
        """Replay a table or files, continuing from the engine's state.

        Parameters
        ----------
        ticks : polars or pandas table, long or wide, or paths
            They are sorted stably by time.
        adjustments : table or path, optional
            Rows of `time, symbol, ratio`, each applied as by `adjust` before the first tick at
            or after its time.
        positions : table, mapping or path, optional
            Rows of `time, symbol, quantity`, for `Result.risk`. The rows of one time replace all
            positions, as `set_positions` does. Without `time`, they are held throughout.
        threads : int, optional
            For the interval stage; by default, every core. It changes no result.
        on_events : callable, optional
            Called with each batch of events, as `update` would have returned them.
        more : bool
            Further ticks will follow, so a candidate or cap may name a symbol yet to come.
        """
        from stream_cpps.engine.table_input import replay_table

        if threads is not None and threads < 1:
            raise SettingsError(f"threads is {threads}. Give 1 or more.")
        # The table may change the unit of integer times.
        self._pipeline.state["access"]["accepts_ticks"] = False
        return replay_table(self._pipeline, ticks, adjustments, positions, threads, on_events, more)

    async def stream(self, source: AsyncIterable[Tick]) -> AsyncGenerator[Event]:
        """Yield the events of each tick of `source`, reading no tick before the consumer asks.

        It yields to the event loop about every millisecond, and closes `source` when it ends.
        """
        countdown, deadline, update = 0, 0.0, self.update
        if slices := getattr(source, "unpaced_slices", None):  # no Tick objects needed
            for row_count, columns in slices:
                results = map(update, *columns, strict=False)
                for _ in range(0, row_count, TICKS_PER_CLOCK_READ):
                    for event in chain.from_iterable(islice(results, TICKS_PER_CLOCK_READ)):
                        yield event
                    if perf_counter() > deadline:
                        deadline = await _yield_to_event_loop()
            return
        ticks = aiter(source)
        try:
            async for tick in ticks:
                for event in update(
                    tick.time, tick.symbol, tick.price,
                    tick.high, tick.low, tick.forecast, tick.seq, tick.features,
                ):  # fmt: skip
                    yield event
                if (countdown := countdown - 1) < 0:
                    countdown = TICKS_PER_CLOCK_READ
                    if perf_counter() > deadline:
                        deadline = await _yield_to_event_loop()
        finally:
            if close := getattr(ticks, "aclose", None):
                await close()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint atomically."""
        data = self.to_bytes()
        with write_atomically(path) as file:
            file.write(data)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        allow_pickle: bool = False,
        **changes: Unpack[SettingsChanges],
    ) -> Self:
        """Return the engine that `save` wrote.

        Parameters
        ----------
        path : path
            A checkpoint, or the state directory of a live service, which may be running.
        allow_pickle : bool
            Unpickle the engine's river models, which can run any code in the file.
        cost, costs, selector, book, alarms : optional
            Replace the stored settings. Code is not saved, so a custom rule must be given again.
        """
        if Path(path).is_dir():
            from stream_cpps.live.recovery import read_engine_bytes

            return cls.from_bytes(read_engine_bytes(Path(path)), source=str(path), **changes)
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise CheckpointError(f"{path} cannot be read: {error.strerror}.") from None
        return cls.from_bytes(data, source=str(path), allow_pickle=allow_pickle, **changes)

    @query
    def to_bytes(self) -> bytes:
        """Return what `save` writes."""
        self._pipeline.flush_steps()
        return checkpoint.encode_checkpoint(self._pipeline)

    @classmethod
    def from_bytes(
        cls, data: bytes, *, source: str = "The checkpoint", allow_pickle: bool = False,
        **changes: Unpack[SettingsChanges],
    ) -> Self:  # fmt: skip
        """Return the engine in `data`, as `load` does. `source` names it in errors."""
        # None keeps the stored selector, so that a caller can pass an optional rule through.
        if changes.get("selector", True) is None:
            del changes["selector"]
        pipeline = checkpoint.decode_checkpoint(data, source, changes, allow_pickle)
        return cls.__new__(cls)._attach_pipeline(pipeline)

    def __reduce__(self) -> tuple[Any, ...]:
        # Compiled code reaches the state by address, so a copy must be rebuilt.
        selector = self.settings.selector
        rule = selector.rule if isinstance(selector, config.Custom) else None
        return partial(self.from_bytes, selector=rule, allow_pickle=True), (self.to_bytes(),)
