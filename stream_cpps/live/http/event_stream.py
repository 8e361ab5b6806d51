"""Server-sent events, with a bounded queue and a bounded rate per client."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stream_cpps.events import Event, to_json

MAX_QUEUED_EVENTS = 20_000
MAX_EVENTS_PER_FLUSH = 1000
FLUSH_INTERVAL = 0.1  # seconds
MAX_CPU_FRACTION = 0.02
STATS_INTERVAL = 1.0  # seconds


def _encode_message(name: str, data: bytes) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data)


class EventStream:
    """One client's queue. When it is full, the oldest events are dropped and counted."""

    def __init__(self) -> None:
        self._queue: deque[Event] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._skipped_count = 0

    def append_events(self, events: list[Event]) -> None:
        self._skipped_count += max(len(self._queue) + len(events) - MAX_QUEUED_EVENTS, 0)
        self._queue.extend(events)

    async def iterate_chunks(self, get_stats: Callable[[], dict[str, Any]]) -> AsyncIterator[bytes]:
        """Yield for ever. The server does not resume this while the client's socket is full."""
        stats_deadline = 0.0
        while True:
            start, chunk = time.monotonic(), self._encode_queued_events()
            if start >= stats_deadline:
                stats_deadline = start + STATS_INTERVAL
                chunk += _encode_message("stats", msgspec.json.encode(get_stats()))
            duration = time.monotonic() - start
            if chunk:
                yield chunk
            await asyncio.sleep(max(FLUSH_INTERVAL, duration / MAX_CPU_FRACTION))

    def _encode_queued_events(self) -> bytes:
        messages = []
        if self._skipped_count:
            messages.append(_encode_message("skipped", b'{"count":%d}' % self._skipped_count))
            self._skipped_count = 0
        for _ in range(min(len(self._queue), MAX_EVENTS_PER_FLUSH)):
            event = self._queue.popleft()
            messages.append(_encode_message(type(event).__name__.lower(), to_json(event)))
        return b"".join(messages)


class EventStreamResponse(StreamingResponse):
    """Keeps a new stream in `streams` until the client disconnects."""

    media_type = "text/event-stream"

    def __init__(self, streams: set[EventStream], get_stats: Callable[[], dict[str, Any]]) -> None:
        self._streams, self._stream = streams, EventStream()
        super().__init__(self._stream.iterate_chunks(get_stats))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._streams.add(self._stream)
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._streams.remove(self._stream)
