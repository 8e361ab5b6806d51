"""Apply positions, fills and gap reports to the engine, each at most once."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

from stream_cpps.engine.engine import Engine
from stream_cpps.errors import UserError
from stream_cpps.events import Alarm, Event
from stream_cpps.feeds.counters import FeedCounters
from stream_cpps.feeds.updates import Fill, Gap, Positions, Update
from stream_cpps.live.journal import JournalEntry

MAX_UPDATE_IDS = 100_000


def split_entry(entry: JournalEntry[Any]) -> Iterator[JournalEntry[Any] | Update]:
    """Yield an entry's updates, and its items as entries without updates, in order of arrival."""
    start = 0
    for index, update in entry.updates:
        yield JournalEntry(entry.received_at, 0, entry.items[start:index])
        yield update
        start = index
    yield JournalEntry(entry.received_at, 0, entry.items[start:], advance=entry.advance)


class UpdateApplier:
    """`ids` are those of the latest positions and fills, oldest first."""

    def __init__(self, engine: Engine, counters: FeedCounters, ids: Sequence[str] = ()) -> None:
        self._engine, self._counters = engine, counters
        self.ids = OrderedDict.fromkeys(ids)

    def apply_update(self, update: Update, now: int) -> list[Event]:
        if isinstance(update, Gap):
            return [self.create_gap_alarm(update.detail, now)]
        kind = "fill" if isinstance(update, Fill) else "positions"
        key = kind if update.id is None else f"{kind} {update.id}"
        if isinstance(update, Positions) and update.is_retained and self.ids:
            return []  # it may be older than what has been applied
        if update.id is not None and key in self.ids:
            self._counters.report_error("repeated", f"Dropped {key!r}, which was applied before.")
            return []
        try:
            if isinstance(update, Fill):
                self._engine.apply_fill(update.symbol, update.quantity, update.price)
            else:
                self._engine.set_positions(update.positions, cash=update.cash)
        except UserError as error:
            return [self.create_gap_alarm(f"Skipped {key!r}: {error}", now)]
        self.ids[key] = None
        if len(self.ids) > MAX_UPDATE_IDS:
            self.ids.popitem(last=False)
        return []

    def create_gap_alarm(self, detail: str, now: int) -> Alarm:
        self._counters.report_error("gaps", detail)
        self._engine.next_seq += 1
        return Alarm(self._engine.next_seq - 1, now, "", "gap", detail)
