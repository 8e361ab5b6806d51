"""Changes to a running engine that keep what it has learnt: settings, and its set of symbols."""

import copy
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np
from msgspec.structs import replace

from stream_cpps import config
from stream_cpps.common.signal_deferral import defer_signals
from stream_cpps.config.settings import Settings
from stream_cpps.core.state import EventBuffers, IngestState, PortfolioTables
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.engine.stored_columns import (
    get_columns,
    get_leading_rows,
    get_sizes,
    reserve_stored_sizes,
)
from stream_cpps.errors import InputError, SettingsError
from stream_cpps.jit.state_pointer import get_layout

_PORTFOLIO_SETTINGS = ("cost", "costs", "selector", "book", "alarms", "risk", "multipliers")


class SettingsChanges(TypedDict, total=False):
    """The settings that can change without invalidating the models."""

    cost: float
    costs: Mapping[str, float]
    selector: config.Selector | config.Rule | None
    book: config.Book
    alarms: config.Alarms


def copy_symbol_settings(pipeline: Pipeline) -> None:
    """Give each asset the cap and cost that the settings give its symbol."""
    assets = pipeline.state["assets"][: pipeline.state["rounds"]["asset_count"]]
    for name in ("max_weight", "cost"):
        assets[name] = pipeline.state["symbol_records"][name][assets["symbol"]]


def _get_candidates(settings: Settings) -> object:
    return settings.given_candidates, settings.random_mixes


def apply_changes(old: Pipeline, changes: SettingsChanges) -> Pipeline:
    """Return a pipeline that takes over the state of `old`, with these settings."""
    if fixed := changes.keys() - SettingsChanges.__optional_keys__:
        names = ", ".join(sorted(SettingsChanges.__optional_keys__))
        raise SettingsError(
            f"{min(fixed)} cannot change, since the models depend on it. Only {names} can."
        )
    settings = replace(old.settings, **changes)
    if settings.selector is None and old.state["risk"]["has_positions"]:
        raise SettingsError(
            "selector is None, but the risk of the positions needs rounds. Keep a rule."
        )
    new, source = Pipeline(settings, old.symbols), get_columns(old)
    tables = {*get_layout(IngestState), *get_layout(EventBuffers)}
    if settings.selector is not None:
        tables |= {*get_layout(PortfolioTables)}
        tables |= {"portfolio_calibrators", "portfolio_windows", "portfolio_score_buffer"}
    keeps_candidates = _get_candidates(settings) == _get_candidates(old.settings)
    if not keeps_candidates:
        tables -= {"candidates", "constituents"}
    if settings.book.delay != old.settings.book.delay:
        tables -= {"orders", "has_orders"}

    first, start = (0 if keeps_candidates else len(each.state["candidates"]) for each in (old, new))
    kept, sizes = np.arange(first, old.series.count), get_sizes(old)
    sizes |= {"series": start + len(kept), "assets": sizes["assets"] * ("assets" in tables)}
    reserve_stored_sizes(new, sizes)
    for name, column in get_columns(new).items():
        if name.partition(".")[0] in tables and name != "clock.series_count":
            get_leading_rows(column, source[name].shape)[...] = source[
                name
            ]  # it may have new symbols
    new.series.copy_series(old.series, kept, start)
    for name, hook in new.model_hooks.items():
        hook.set_state(old.model_hooks[name].get_state())
    new_indexes = np.full(old.series.count + 1, -1)
    new_indexes[kept] = start + np.arange(len(kept))
    new.series.renumber_series(new_indexes)
    if not keeps_candidates:
        new.state["rounds"]["candidates_initialised"], new.state["portfolio"]["candidate"] = (
            False,
            -1,
        )
    if "orders" not in tables:
        new.state["portfolio"]["ordered_until"] = 0
    copy_symbol_settings(new)
    return new


def remove_symbol(pipeline: Pipeline, symbol: str) -> None:
    state, index = pipeline.state, pipeline.indexes.get(symbol)
    if index is None:
        raise InputError(
            f"symbol is {symbol!r:.60}, which has not ticked, so there is nothing to remove."
        )
    record, clock, rounds = state["symbol_records"][index], state["clock"], state["rounds"]
    if record["quantity"]:
        raise InputError(f"{symbol!r} has a position of {record['quantity']:g}. Close it first.")
    pipeline.flush_steps()
    with defer_signals():
        if (slot := int(record["slot"])) >= 0:
            asset = state["assets"][slot]
            rounds["live_count"] -= asset["is_live"]
            rounds["updated_count"] -= asset["is_updated"]
            rounds["count_at_time"] -= asset["is_updated"] and asset["time"] == rounds["time"]
            # Its slot is freed at the end of the round, once its last return is recorded.
            asset["is_live"] = asset["is_updated"] = False
            asset["series"], asset["is_removed"], rounds["has_stale_symbol"] = -1, True, True
        record["suspended_values"], record["suspended_price"] = 0.0, np.nan
        if state["last_ticks"]["has_open_bar"][index]:
            open_bars = state["open_bars"][: clock["open_bar_count"]]
            open_bars[:-1], clock["open_bar_count"] = (
                open_bars[open_bars != index],
                len(open_bars) - 1,
            )
        factor = state["last_ticks"]["split_factor"][
            index
        ]  # its slot may still hold an adjusted price
        state.reset_rows("last_ticks", state["last_ticks"][index : index + 1])
        state["last_ticks"]["split_factor"][index] = factor
        pipeline.series.evict_dead()


def import_symbols(pipeline: Pipeline, source: Pipeline, symbols: Sequence[str]) -> None:
    for name in Settings.__struct_fields__:
        own, other = (getattr(each.settings.without_code(), name) for each in (pipeline, source))
        if name == "warmup":
            continue
        if name not in _PORTFOLIO_SETTINGS and own != other:
            raise SettingsError(
                f"The other engine has {name} = {other!r}; expected {own!r}, as in this one."
            )
    times, known, symbols = (
        source.get_last_times(),
        pipeline.get_last_times(),
        [*dict.fromkeys(symbols)],
    )
    for symbol in symbols:
        if (
            symbol in known
            or symbol not in times
            or source.state["last_ticks"]["series"][source.indexes[symbol]] < 0
        ):
            cause = (
                "is already in this engine. Remove it first"
                if symbol in known
                else "has no recent tick in the other engine"
            )
            raise InputError(f"{symbol!r} {cause}.")
    source.flush_steps()
    indexes, old_indexes = pipeline.register_symbols(symbols), [source.indexes[x] for x in symbols]
    pipeline.series.reserve(len(symbols) + 1)
    with defer_signals():
        rows, start = source.state["last_ticks"][old_indexes], pipeline.series.count
        pipeline.series.copy_series(source.series, rows["series"], start)
        new_series = start + np.arange(len(symbols))
        for name, hook in pipeline.model_hooks.items():
            for old, new in zip(rows["series"].tolist(), new_series.tolist(), strict=True):
                if learner := source.model_hooks[name].learners.get(old):
                    hook.learners[new] = copy.deepcopy(learner)
        for name in ("last_intervals", "parked_assets"):  # they name the other engine's symbols
            pipeline.state.reset_rows(name, pipeline.state[name][start : start + len(symbols)])
        rows["series"], rows["previous_series"], rows["has_open_bar"] = new_series, -1, False
        rows["watermark"] = np.maximum(rows["time"], pipeline.state["clock"]["watermark"])
        pipeline.state["last_ticks"][indexes] = rows
        pipeline.state["clock"]["series_count"] += len(symbols)
        records = pipeline.state["symbol_records"]
        records["units"][indexes] = (
            records["quantity"][indexes] * records["multiplier"][indexes] / rows["split_factor"]
        )
    pipeline.reserve_steps(0)
