"""Replay the recording in a state directory."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import polars as pl

from stream_cpps.engine.recorded_input import replay_recorded_ticks
from stream_cpps.engine.result import Result
from stream_cpps.errors import InputError, SettingsError
from stream_cpps.events import Event
from stream_cpps.feeds.counters import FeedCounters
from stream_cpps.feeds.future_timestamp_filter import Ticks, TimestampedTick
from stream_cpps.feeds.wire_format import drop_steps
from stream_cpps.io.tick_table import TIME
from stream_cpps.live.journal import JournalEntry
from stream_cpps.live.pipelines import TickPipeline
from stream_cpps.live.recovery import ServiceState
from stream_cpps.live.state_directory import StateDirectory
from stream_cpps.live.updates import split_entry

_COLUMNS = {"time": pl.Int64, "symbol": pl.String, "seq": pl.Int64}
_COLUMNS |= dict.fromkeys(("price", "high", "low", "forecast"), pl.Float64)
CHUNK_ROWS = 100_000

type OnEvents = Callable[[list[Event]], object] | None


def _build_frame(ticks: Ticks, features: tuple[str, ...]) -> pl.DataFrame:
    columns = {name: [getattr(tick, name) for tick in ticks] for name in _COLUMNS}
    columns |= {name: [(tick.features or {}).get(name) for tick in ticks] for name in features}
    frame = pl.DataFrame(columns, _COLUMNS | dict.fromkeys(features, pl.Float64))
    return frame.cast({"time": TIME})


def replay_recording(
    path: Path, explicit_settings: dict[str, Any], on_events: OnEvents = None
) -> Iterator[Result]:
    """Yield the results of the journals, chunk by chunk, as the service computed them.

    The replay continues from each boundary checkpoint, where a restart changed the engine.
    """
    directory = StateDirectory(path)
    manifest, indexes = directory.read_manifest(), directory.list_indexes("checkpoint")
    if manifest.source.selection_symbols or not (manifest.record and indexes):
        raise InputError(f"{path} has no recording of ticks. Start `live` with --record for one.")
    starts = [indexes[0], *(index for index in indexes[1:] if index in manifest.boundary_indexes)]
    next_seq = 0
    for start, end in pairwise([*starts, indexes[-1] + 1]):
        state = ServiceState.from_checkpoint(directory, start, FeedCounters())
        for name, value in explicit_settings.items():
            if (saved_value := getattr(state.engine.settings, name)) != value:
                raise SettingsError(
                    f"{path} was recorded with {name} = {saved_value!r}, not {value!r}. Omit that "
                    "setting."
                )
        events = [event for event in drop_steps(state.unconfirmed) if event.seq >= next_seq]
        if on_events and events:
            on_events(events)
        journals = (directory.read_entries(index, TimestampedTick) for index in range(start, end))
        yield from _replay_entries(state, (e for journal in journals for e in journal), on_events)
        next_seq = state.engine.next_seq


def _replay_entries(
    state: ServiceState, entries: Iterator[JournalEntry[TimestampedTick]], on_events: OnEvents
) -> Iterator[Result]:
    engine, sequencer = state.engine, cast(TickPipeline, state.pipeline).sequencer
    ticks: Ticks = []
    advances: list[tuple[int, int]] = []

    def replay_pending() -> Result:
        frame = _build_frame(ticks, engine.settings.features)
        result = replay_recorded_ticks(engine, frame, advances, on_events)
        ticks.clear()
        advances.clear()
        return result

    for entry in entries:
        if len(ticks) > CHUNK_ROWS:
            yield replay_pending()
        for part in split_entry(entry):
            if isinstance(part, JournalEntry):
                ticks += sequencer.process_ticks(part.items, part.received_at)
                if part.advance is not None:
                    advances.append((len(ticks), part.advance))
                continue
            if ticks or advances:
                yield replay_pending()
            if (events := state.updates.apply_update(part, entry.received_at)) and on_events:
                on_events(events)
    yield replay_pending()
