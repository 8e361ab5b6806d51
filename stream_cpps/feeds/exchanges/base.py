"""The base class of the exchanges' public WebSocket streams.

Each venue numbers a symbol's trades consecutively. That number becomes the tick's `seq`.
"""

import asyncio
import logging
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import msgspec

from stream_cpps.common.timestamps import parse_duration
from stream_cpps.errors import SettingsError
from stream_cpps.events import Tick
from stream_cpps.feeds import wire_format
from stream_cpps.feeds.base import Batch, TickFeed, parse_symbols
from stream_cpps.feeds.exchanges.counters import ExchangeCounters
from stream_cpps.feeds.updates import Gap

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection

log = logging.getLogger("stream_cpps")

MAX_BUFFERED_TICKS = 100_000  # above this, reading pauses
MAX_RETRY_DELAY = 3 * 86_400  # seconds; the longest ban of Binance
_DECODE_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)

type Fields = dict[str, Any]


class SubscriptionError(Exception):
    """The venue has answered with an error."""


def parse_retry_after(value: str) -> float:
    """Return the seconds to wait for a Retry-After header (RFC 9110), or 0 if it is invalid."""
    try:
        seconds = (
            int(value)
            if value.isdecimal()
            else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError, OverflowError:
        return 0
    return min(max(seconds, 0), MAX_RETRY_DELAY)


class Exchange(TickFeed):
    """A venue's public trades or, with `quotes`, its mid prices.

    Parameters
    ----------
    symbols : str or sequence of str
        In the venue's spelling.
    endpoint : str, optional
        A `wss://` address that replaces the venue's default.
    reorder : str, optional
        How long a tick waits for older ones, such as "200ms".
    """

    min_backoff, max_backoff = 1.0, 30.0  # well inside every venue's limit on connects
    endpoint: str
    idle_timeout: float | None = 30  # seconds with no message, not even a heartbeat
    send_interval = 0.0  # minimum seconds between two messages to the venue
    symbols: list[str]
    counters: ExchangeCounters

    def __init__(
        self,
        symbols: str | Sequence[str],
        *,
        quotes: bool = False,
        endpoint: str | None = None,
        reorder: str | None = None,
    ) -> None:
        if not find_spec("websockets"):
            raise SettingsError(
                "Exchanges need websockets. Run pip install '.[exchanges]' in the checkout."
            )
        if endpoint and not endpoint.startswith(("ws://", "wss://")):
            raise SettingsError("endpoint must start with wss:// or ws://.")
        names = sorted({self._normalise_symbol(symbol) for symbol in parse_symbols(symbols)})
        self.quotes, self.endpoint = quotes, endpoint or self.endpoint
        venue, channel = type(self).__name__, "quotes" if quotes else "trades"
        super().__init__(venue, [f"{venue} {channel} of {symbol}" for symbol in names])
        self.symbols, self.counters = names, ExchangeCounters()
        self.reorder = parse_duration(reorder, "reorder") if reorder else 0
        self._ticks: list[Tick] = []
        self._gaps: list[Gap] = []
        self._retry_time = self._next_send_time = time.monotonic()
        self._socket: ClientConnection | None = None

    @abstractmethod
    def _build_requests(self, symbols: list[str]) -> list[Fields]:
        """Return the messages that subscribe to `symbols`."""

    @abstractmethod
    def _decode_message(self, message: Any) -> Iterator[Fields]:
        """Yield each tick's fields, as the venue writes them, or raise `SubscriptionError`."""

    def _normalise_symbol(self, symbol: str) -> str:
        return symbol.upper()

    async def _run_connection(self) -> None:
        from websockets.asyncio.client import connect

        await asyncio.sleep(self._retry_time - time.monotonic())
        self._has_capacity, is_reconnect = asyncio.Event(), self._has_connected
        self.resuming |= is_reconnect
        try:
            with self._wrap_websocket_errors():
                async with connect(self.endpoint, close_timeout=1) as self._socket:
                    log.info("Connected to %s.", self.name)
                    await self._serve_socket(self._socket)
        except SubscriptionError as error:
            if is_reconnect:
                raise ConnectionError(str(error)) from None
            raise SettingsError(f"{self.name} refused the subscription: {error}.") from None

    @contextmanager
    def _wrap_websocket_errors(self) -> Iterator[None]:
        from websockets.exceptions import InvalidStatus, WebSocketException

        try:
            yield
        except InvalidStatus as error:
            status, headers = error.response.status_code, error.response.headers
            if status == HTTPStatus.UNAVAILABLE_FOR_LEGAL_REASONS:
                raise SubscriptionError(
                    "HTTP 451, it does not serve this region. Set endpoint to a server that does"
                ) from None
            delay = max(map(parse_retry_after, headers.get_all("Retry-After")), default=0)
            self._retry_time = time.monotonic() + delay
            suffix = f", with Retry-After of {delay:,.0f} s" if delay else ""
            raise ConnectionError(f"HTTP {status}{suffix}") from None
        except (OSError, WebSocketException) as error:
            raise ConnectionError(str(error) or "no answer") from None

    async def _serve_socket(self, socket: ClientConnection) -> None:
        self._refused_symbols: set[str] = set()
        self._requests: asyncio.Queue[Fields] = asyncio.Queue()
        self._queue_requests()
        sender = asyncio.create_task(self._send_requests(socket))
        self._set_connected()
        try:
            await self._receive_messages(socket)
        finally:
            sender.cancel()

    def _queue_requests(self) -> None:
        symbols = [symbol for symbol in self.symbols if symbol not in self._refused_symbols]
        for request in self._build_requests(symbols):
            self._requests.put_nowait(request)

    async def _send_requests(self, socket: ClientConnection) -> None:
        from websockets.exceptions import ConnectionClosed

        with suppress(ConnectionClosed):  # `_receive_messages` raises it too
            while True:
                request = await self._requests.get()
                await asyncio.sleep(self._next_send_time - time.monotonic())
                self._next_send_time = time.monotonic() + self.send_interval
                await socket.send(msgspec.json.encode(request), text=True)

    def _exclude_symbol(self, symbol: str, cause: str) -> None:
        """Continue this connection without a symbol that the venue refused, if another remains."""
        self._refused_symbols.add(symbol)
        if self._refused_symbols.issuperset(self.symbols):
            raise SubscriptionError(cause)
        self._report_gap(f"{self.name} refused {symbol}: {cause:.200}. The other symbols continue.")

    def _report_gap(self, detail: str) -> None:
        self._gaps.append(Gap(detail))
        self._wakeup.set()

    async def _receive_messages(self, socket: ClientConnection) -> None:
        while True:
            async with asyncio.timeout(self.idle_timeout):
                message = await socket.recv(decode=False)
            try:
                for fields in self._decode_message(msgspec.json.decode(message)):
                    self._buffer_tick(fields)
            except _DECODE_ERRORS as error:
                self._report_invalid(error)
            while len(self._ticks) >= MAX_BUFFERED_TICKS:
                self._has_capacity.clear()
                await self._has_capacity.wait()

    def _buffer_tick(self, fields: Fields) -> None:
        try:
            wire = msgspec.convert(fields, wire_format.WireTick, strict=False)  # prices are text
            tick = wire_format.to_tick(wire, "")
            if not 0 < tick.price < float("inf"):
                raise ValueError(f"price must be positive and finite, got {tick.price}")
        except _DECODE_ERRORS as error:
            self._report_invalid(error)
        else:
            self._append_tick(tick)

    def _append_tick(self, tick: Tick) -> None:
        self._ticks.append(tick)
        self._wakeup.set()

    def _report_invalid(self, error: Exception) -> None:
        self.counters.report_error("invalid", f"Skipped input from {self.name}: {error!r}.")

    def _has_buffered_input(self) -> bool:
        return bool(self._ticks or self._gaps)

    def _drain_buffer(self) -> Batch[Tick]:
        ticks, gaps, self._ticks, self._gaps = self._ticks, self._gaps, [], []
        if ticks:
            self._has_capacity.set()
        return Batch(ticks, updates=[(0, gap) for gap in gaps])

    async def is_caught_up(self) -> bool:
        if not self.connected or not self._requests.empty():
            return False
        # A ping counts towards the venue's rate limit.
        return time.monotonic() >= self._next_send_time and await super().is_caught_up()

    async def _ping_server(self) -> None:
        assert self._socket
        self._next_send_time = time.monotonic() + self.send_interval
        with self._wrap_websocket_errors():
            await (await self._socket.ping())
