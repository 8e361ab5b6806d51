"""The public stream of Kraken."""

import asyncio
import time
from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast

from stream_cpps.events import Tick
from stream_cpps.feeds.exchanges.base import Exchange, Fields, SubscriptionError
from stream_cpps.feeds.future_timestamp_filter import MIN_REWIND, Ticks, TimestampedTick

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection

_NO_RANGE = {"high": None, "low": None}  # a ticker's are those of the last 24 hours


class Kraken(Exchange):
    """Symbols such as BTC/USD or AAPLx/USD, through version 2 of its API.

    After a disconnect, each symbol's snapshot of its last 50 trades fills the gap. Trades are
    buffered until all snapshots have arrived, and are then merged in time order.
    """

    endpoint = "wss://ws.kraken.com/v2"
    snapshot_timeout = 3.0  # seconds

    def _normalise_symbol(self, symbol: str) -> str:
        return "/".join(name.upper() if name.islower() else name for name in symbol.split("/"))

    def _build_requests(self, symbols: list[str]) -> list[Fields]:
        trades = {"channel": "trade", "snapshot": self.resuming}
        quotes = {"channel": "ticker", "event_trigger": "bbo", "snapshot": False}
        params = quotes if self.quotes else trades
        return [{"method": "subscribe", "params": {**params, "symbol": symbols}}]

    async def _serve_socket(self, socket: ClientConnection) -> None:
        self._pending_snapshots = set(self.symbols if self.resuming and not self.quotes else ())
        self._merge_buffer: Ticks = []
        loop = asyncio.get_running_loop()
        timer = loop.call_later(self.snapshot_timeout, self._flush_merge_buffer)
        try:
            await super()._serve_socket(socket)
        finally:
            timer.cancel()
            self._flush_merge_buffer()

    async def is_caught_up(self) -> bool:
        return self.connected and not self._pending_snapshots and await super().is_caught_up()

    def _append_tick(self, tick: Tick) -> None:
        if self._pending_snapshots:
            self._merge_buffer.append(cast(TimestampedTick, tick))
        else:
            super()._append_tick(tick)

    def _complete_snapshots(self, symbols: set[str]) -> None:
        self._pending_snapshots -= symbols
        if not self._pending_snapshots:
            self._flush_merge_buffer()

    def _flush_merge_buffer(self) -> None:
        self._pending_snapshots.clear()
        ticks, self._merge_buffer = sorted(self._merge_buffer, key=attrgetter("time")), []
        for tick in ticks:
            # An illiquid pair's snapshot can be old enough to rewind the feed's clock.
            if tick.time >= ticks[-1].time - MIN_REWIND:
                self._append_tick(tick)

    def _decode_message(self, message: Any) -> Iterator[Fields]:
        if message.get("success") is False:
            if (symbol := message.get("symbol")) not in self.symbols:
                raise SubscriptionError(message["error"])
            self._exclude_symbol(symbol, message["error"])
            self._complete_snapshots({symbol})
        if message.get("channel") != ("ticker" if self.quotes else "trade"):
            return
        if self.quotes:
            for quote in message["data"]:
                yield {"time": quote.get("timestamp") or time.time_ns(), **quote, **_NO_RANGE}
        elif message["type"] == "update" or self.resuming:
            for trade in sorted(message["data"], key=lambda trade: trade.get("trade_id", 0)):
                yield {"time": trade.get("timestamp"), "seq": trade.get("trade_id"), **trade}
            if message["type"] == "snapshot":
                self._complete_snapshots({trade["symbol"] for trade in message["data"]})
