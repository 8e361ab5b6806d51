"""Create a service's engine, or apply a restart's changes to the recovered one."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_cpps.config.settings import Settings
from stream_cpps.engine.checkpoint import MAGIC
from stream_cpps.engine.engine import Engine
from stream_cpps.errors import InputError, UserError
from stream_cpps.live.manifest import MANIFEST_NAME

log = logging.getLogger("stream_cpps")


def _is_saved_engine(path: Path) -> bool:
    if not path.is_file():
        return (path / MANIFEST_NAME).exists()
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


@dataclass
class EngineSetup:
    """What the command line says about the engine."""

    settings: Settings = field(default_factory=Settings)
    explicit_names: Collection[str] = ()  # the settings that override a saved engine's
    warm_paths: Sequence[Path] = ()  # history, optionally after a checkpoint or state directory
    reader_options: dict[str, Any] = field(default_factory=dict)
    symbols: list[str] | None = None  # the feed's, if known; history of others is skipped
    removed_symbols: Collection[str] = ()
    warm_engine: Engine | None = None  # replaces `settings` and `warm_paths`

    def create_engine(self) -> Engine:
        engine = self.warm_engine or self._create_warm_engine(self.settings, self.removed_symbols)
        self._remove_symbols(engine)
        self._warn_of_cold_symbols(engine)
        return engine

    def update_engine(self, engine: Engine) -> bool:
        """Change settings, add and remove symbols. Return True if `engine` has changed."""
        changes = [self._change_settings(engine), self._add_symbols(engine)]
        self._warn_of_cold_symbols(engine)
        return self._remove_symbols(engine) or any(changes)

    def _create_warm_engine(self, settings: Settings, excluded: Collection[str]) -> Engine:
        history = list(self.warm_paths)
        if history and _is_saved_engine(history[0]):
            self._change_settings(engine := Engine.load(history.pop(0)))
        else:
            engine = Engine.from_settings(settings)
        if history:
            from stream_cpps.io.tick_table import to_tick_table

            settings = engine.settings
            units = {"returns": settings.returns, "differences": settings.differences}
            ticks = to_tick_table(history, settings.features, **self.reader_options | units)
            if self.symbols:
                ticks = ticks.filter(ticks["symbol"].is_in(self.symbols))
            ticks = ticks.filter(~ticks["symbol"].is_in(list(excluded)))
            engine.run(ticks, more=True)
            log.info(
                "Warmed up on %s ticks, up to %s. A symbol starts cold if its next tick is over "
                "30 days and 250 of its mean gaps later.", f"{len(ticks):,}", ticks["time"].max(),
            )  # fmt: skip
        return engine

    def _change_settings(self, engine: Engine) -> bool:
        values = {name: getattr(self.settings, name) for name in self.explicit_names}
        changes = {k: v for k, v in values.items() if v != getattr(engine.settings, k)}
        if changes:
            engine.update_settings(**changes)
            summary = ", ".join(f"{name} to {value!r:.200}" for name, value in changes.items())
            log.info("Changed %s, after %d ticks.", summary, engine.tick_count)
        return bool(changes)

    def _add_symbols(self, engine: Engine) -> bool:
        if not self.warm_paths:
            return False
        excluded, symbols = {*engine.symbols, *self.removed_symbols}, []
        if not self.symbols or {*self.symbols} - excluded:
            try:
                warm_engine = self._create_warm_engine(engine.settings, excluded)
            except (
                UserError,
                FileNotFoundError,
            ) as error:  # flags from the first start may be stale
                log.warning("--warm is ignored: %s", error)
                return False
            symbols = [name for name in warm_engine.symbols if name not in excluded]
            symbols = sorted({*symbols} & {*(self.symbols or symbols)})
        added = []
        for symbol in symbols:
            with suppress(InputError):  # its history ends long before the others'
                engine.import_symbols(warm_engine, [symbol])
                added.append(symbol)
        log.info("--warm added %.300s.", ", ".join(added) or "no symbol to the saved state")
        return bool(added)

    def _remove_symbols(self, engine: Engine) -> bool:
        symbols = sorted({*self.removed_symbols} & {*engine.symbols})
        for symbol in symbols:
            engine.remove_symbol(symbol)
        if symbols:
            log.info("Removed %.300s.", ", ".join(symbols))
        if unknown := sorted({*self.removed_symbols} - {*symbols}):
            log.warning("--remove names %.300s, which the engine lacks.", ", ".join(unknown))
        return bool(symbols)

    def _warn_of_cold_symbols(self, engine: Engine) -> None:
        cold = sorted({*(self.symbols or ())} - {*engine.symbols, *self.removed_symbols})
        if self.warm_paths and cold:
            log.warning("--warm has no history for %.300s. Check the spelling.", ", ".join(cold))
