"""The state that a service journals, and its recovery from a state directory."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, Self, Union

import msgspec

from stream_cpps.engine.engine import Engine
from stream_cpps.errors import CheckpointError
from stream_cpps.events import Event
from stream_cpps.feeds.counters import FeedCounters
from stream_cpps.feeds.wire_format import ShardStep
from stream_cpps.live.journal import JournalEntry
from stream_cpps.live.manifest import SourceConfig
from stream_cpps.live.pipelines import create_pipeline
from stream_cpps.live.state_directory import ServiceCheckpoint, StateDirectory, report_damage
from stream_cpps.live.updates import UpdateApplier, split_entry

READ_ATTEMPTS = 3  # a running service may replace its checkpoint during a read

_EVENT_LIST: Any = list[Union[*Event.__subclasses__(), ShardStep]]  # type: ignore[misc]


class ServiceState:
    """A deterministic function of a checkpoint and the journal entries after it."""

    def __init__(
        self,
        engine: Engine,
        source: SourceConfig,
        counters: FeedCounters,
        saved: ServiceCheckpoint | None = None,
    ) -> None:
        saved = saved or ServiceCheckpoint(b"", b"", [])
        self.engine, self.message_ids = engine, saved.message_ids
        self.pipeline = create_pipeline(engine, source, counters, saved.pipeline_state)
        self.updates = UpdateApplier(engine, counters, saved.update_ids)
        self.unconfirmed: list[Event] = msgspec.msgpack.decode(
            saved.unconfirmed_events, type=_EVENT_LIST
        )

    @classmethod
    def from_checkpoint(cls, directory: StateDirectory, index: int, counters: FeedCounters) -> Self:
        saved, path = directory.read_checkpoint(index), directory.get_path(index, "checkpoint")
        engine = Engine.from_bytes(saved.engine, source=str(path))
        with report_damage(path):
            return cls(engine, directory.manifest.source, counters, saved)

    def create_checkpoint(self, message_ids: Sequence[int]) -> ServiceCheckpoint:
        return ServiceCheckpoint(
            self.engine.to_bytes(),
            self.pipeline.encode_state(),
            list(message_ids),
            list(self.updates.ids),
            msgspec.msgpack.encode(self.unconfirmed),
        )

    def apply_entry(self, entry: JournalEntry[Any]) -> list[Event] | None:
        """Return the events, or None if the entry changed nothing."""
        if not entry.updates:
            return self.pipeline.apply_entry(entry)
        events: list[Event] = []
        for part in split_entry(entry):
            if isinstance(part, JournalEntry):
                events += self.pipeline.apply_entry(part) or ()
            else:
                events += self.updates.apply_update(part, entry.received_at)
        return events

    def skip_used_seqs(self, cause: str) -> None:
        """Go above every `seq` that an earlier process may have sent, and report the gap.

        The wall clock in µs is such a bound, because no service sends a million events a second.
        """
        now, first_seq = time.time_ns(), self.engine.next_seq
        self.engine.next_seq = max(now // 1000, first_seq + 10**9)
        detail = (
            f"seq jumps to {self.engine.next_seq}, because {cause}. Ticks or events before this "
            "one may be missing."
        )
        self.unconfirmed.append(self.updates.create_gap_alarm(detail, now))


def recover_state(directory: StateDirectory, counters: FeedCounters) -> ServiceState:
    """Replay the journal on the latest checkpoint. This writes nothing."""
    if not (indexes := directory.list_indexes("checkpoint")):
        raise CheckpointError(f"{directory.path} has no checkpoint yet.")
    state = ServiceState.from_checkpoint(directory, index := indexes[-1], counters)
    unconfirmed, counters.muted = state.unconfirmed, True
    for entry in directory.read_entries(index, state.pipeline.item_type):
        state.message_ids += entry.message_ids
        del unconfirmed[: bisect_left(unconfirmed, entry.confirmed_seq, key=attrgetter("seq"))]
        unconfirmed += state.apply_entry(entry) or ()
    counters.muted = False
    journal = directory.get_path(index, "journal")
    if directory.is_format_1(index) and (not journal.exists() or journal.stat().st_size):
        # The release that wrote this journal computed other events from it.
        unconfirmed.clear()
        directory.manifest.gap_cause = "the journal was written by an earlier release"
    return state


def read_state(path: Path) -> ServiceState:
    """Return the state in a directory, whose service may be running."""
    for attempts_left in reversed(range(READ_ATTEMPTS)):
        directory = StateDirectory(path)
        directory.read_manifest()
        indexes = directory.list_indexes("checkpoint")
        try:
            state = recover_state(directory, FeedCounters())
        except CheckpointError, FileNotFoundError:
            if not attempts_left:
                raise
        else:
            if indexes == directory.list_indexes("checkpoint") or not attempts_left:
                break
    return state


def read_engine_bytes(path: Path) -> bytes:
    """Return the engine of a state directory, after its last journalled tick, as a checkpoint."""
    return read_state(path).engine.to_bytes()
