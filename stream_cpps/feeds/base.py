"""Base classes: a connection that reconnects, and a batched feed on top of one."""

import asyncio
import random
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import NamedTuple, Self

from stream_cpps.common.limits import MAX_SYMBOL_LENGTH
from stream_cpps.errors import SettingsError
from stream_cpps.events import Tick
from stream_cpps.feeds.counters import FeedCounters
from stream_cpps.feeds.sequencer import Sequencer
from stream_cpps.feeds.updates import Gap, Update

POLL_INTERVAL = 0.1  # seconds between the empty batches of an idle feed
BACKOFF_RESET_SECONDS = 10  # a connection that lasts this long resets the backoff
MAX_MESSAGE_IDS = 4096


def parse_symbols(symbols: str | Sequence[str]) -> list[str]:
    """Return the distinct symbols of a sequence, or of text such as "A,B", sorted."""
    names = [name.strip() for name in symbols.split(",")] if isinstance(symbols, str) else symbols
    if not names or not all(0 < len(name) <= MAX_SYMBOL_LENGTH for name in names):
        raise SettingsError(
            f"symbols must be names of 1 to {MAX_SYMBOL_LENGTH} characters, got {symbols!r:.300}."
        )
    return sorted(set(names))


class Connection(ABC):
    """Calls `_run_connection` with exponential backoff, inside an `async with` block."""

    min_backoff, max_backoff = 0.1, 5.0

    def __init__(self, name: str) -> None:
        self.name, self.counters = name, FeedCounters()
        self.connected = self._has_connected = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    async def _run_connection(self) -> None:
        """Serve one connection. Raise `ConnectionError` if the failure is retryable."""

    async def __aenter__(self) -> Self:
        self._wakeup = asyncio.Event()
        self._task = asyncio.create_task(self._reconnect_forever())
        self._task.add_done_callback(lambda _: self._wakeup.set())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def _set_connected(self) -> None:
        self.connected = self._has_connected = True
        self._wakeup.set()

    async def _reconnect_forever(self) -> None:
        backoff = self.min_backoff
        while True:
            start = time.monotonic()
            try:
                await self._run_connection()
            except ConnectionError as error:
                verb = "Lost" if self.connected else "Cannot reach"
                self.counters.report_error("reconnects", f"{verb} {self.name}: {error}. Retrying.")
            finally:
                self.connected = False
            if time.monotonic() - start > BACKOFF_RESET_SECONDS:
                backoff = self.min_backoff
            await asyncio.sleep(backoff * random.uniform(1, 1.5))
            backoff = min(2 * backoff, self.max_backoff)

    async def _wait_for_wakeup(self, timeout: float) -> None:
        """Wait at most `timeout` seconds. Raise the connection task's fatal error, if any."""
        if self._task.done():
            self._task.result()
        self._wakeup.clear()
        timer = asyncio.get_running_loop().call_later(timeout, self._wakeup.set)
        try:
            await self._wakeup.wait()
        finally:
            timer.cancel()


class Batch[Item](NamedTuple):
    """Call `acknowledge` once `items` are durable. A redelivered message keeps its id."""

    items: list[Item]
    message_ids: Sequence[int] = ()
    acknowledge: Callable[[], None] = lambda: None
    updates: Sequence[tuple[int, Update]] = ()  # each with the count of items before it


class Feed[Item](Connection):
    """A source that is read in batches."""

    def __init__(self, name: str, subscription: list[str]) -> None:
        super().__init__(name)
        self.subscription = subscription
        self.symbols: list[str] | None = None  # None accepts any symbol
        self.session: str | None = None  # the client id of a persistent broker session
        self.resuming = False  # an earlier process read this feed, and may have missed ticks
        self.features: Sequence[str] = ()  # the feature names that the engine accepts
        self.message_ids: dict[int, int] = {}

    @abstractmethod
    def _has_buffered_input(self) -> bool: ...

    @abstractmethod
    def _drain_buffer(self) -> Batch[Item]: ...

    @abstractmethod
    async def _ping_server(self) -> None:
        """Make a round trip, or raise `ConnectionError`."""

    async def create_session(self) -> None:
        """Make the server queue messages until this feed is read, if it supports that."""

    async def delete_session(self) -> None:
        """Make the server stop queueing messages for this feed."""

    async def read_batch(self, timeout: float = POLL_INTERVAL) -> Batch[Item]:
        """Return the buffered input, or an empty batch after `timeout` seconds."""
        is_ready = self._has_buffered_input()
        await (asyncio.sleep(0) if is_ready else self._wait_for_wakeup(timeout))
        return self._drain_buffer()

    async def is_caught_up(self) -> bool:
        """Return True if the server answers a ping and has no message in flight."""
        if not self.connected:
            return False
        try:
            async with asyncio.timeout(1):
                await self._ping_server()
        except ConnectionError, TimeoutError:
            return False
        return not self._has_buffered_input()

    def record_message_ids(self, message_ids: Sequence[int]) -> None:
        """Keep the latest `MAX_MESSAGE_IDS` ids, indexed by the packet id in their high bits."""
        for message_id in message_ids:
            self.message_ids[(message_id >> 32) % MAX_MESSAGE_IDS] = message_id

    def _is_known_message(self, message_id: int) -> bool:
        return self.message_ids.get((message_id >> 32) % MAX_MESSAGE_IDS) == message_id


class TickFeed(Feed[Tick]):
    """A feed that `Engine.stream` can read."""

    reorder = 0  # the reorder window, in ns

    async def __aiter__(self) -> AsyncGenerator[Tick]:
        sequencer = Sequencer(self.reorder, self.counters)
        async with self:
            while True:
                batch = await self.read_batch()
                for _, update in batch.updates:
                    if isinstance(update, Gap):
                        self.counters.report_error("gaps", update.detail)
                ticks = sequencer.filter_duplicates(batch.items)
                for tick in sequencer.process_ticks(ticks, time.time_ns()):
                    yield tick
                batch.acknowledge()
