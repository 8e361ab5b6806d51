"""The public stream of Binance."""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from stream_cpps.errors import SettingsError
from stream_cpps.feeds.exchanges.base import Exchange, Fields, SubscriptionError

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection

MAX_STREAMS = 1024  # per connection
MAX_STREAM_BYTES = 4000  # per request; the server does not answer a frame above 4,096 bytes
MAX_NAMED_SYMBOLS = 20  # in one alarm


class Binance(Exchange):
    """Symbols such as BTCUSDT. Spot quotes carry no time, and get their arrival time."""

    endpoint = "wss://stream.binance.com:9443/stream"
    idle_timeout = None  # its heartbeats are ping frames, which websockets answers
    send_interval = 0.5  # the limit is 5 messages a second, pings and pongs included
    first_message_timeout = 30.0  # seconds; it acknowledges a subscription to any name

    def __init__(self, symbols: str | Sequence[str], **options: Any) -> None:
        super().__init__(symbols, **options)
        if len(self.symbols) > MAX_STREAMS:
            raise SettingsError(
                f"Binance allows {MAX_STREAMS:,} symbols per connection, got "
                f"{len(self.symbols):,}. Split them among several feeds."
            )
        self._seen_symbols: set[str] = set()

    def _normalise_symbol(self, symbol: str) -> str:
        if not re.fullmatch(r"\w+", symbol):
            raise SettingsError(f"Binance symbols have no separator, as BTCUSDT, got {symbol!r}.")
        return symbol.upper()

    def _build_requests(self, symbols: list[str]) -> list[Fields]:
        channel = "bookTicker" if self.quotes else "trade"
        groups: list[list[str]] = []
        free_bytes = 0
        for stream in (f"{symbol.lower()}@{channel}" for symbol in symbols):
            size = len(f'"{stream}",'.encode())
            if size > free_bytes:
                groups.append([])
                free_bytes = MAX_STREAM_BYTES
            groups[-1].append(stream)
            free_bytes -= size
        return [
            {"method": "SUBSCRIBE", "params": streams, "id": request_id}
            for request_id, streams in enumerate(groups, 1)
        ]

    async def _serve_socket(self, socket: ClientConnection) -> None:
        loop = asyncio.get_running_loop()
        timer = loop.call_later(self.first_message_timeout, self._report_unseen_symbols)
        try:
            await super()._serve_socket(socket)
        finally:
            timer.cancel()

    def _report_unseen_symbols(self) -> None:
        if not (unseen := [name for name in self.symbols if name not in self._seen_symbols]):
            return
        names = ", ".join(unseen[:MAX_NAMED_SYMBOLS])
        if len(unseen) > MAX_NAMED_SYMBOLS:
            names += f" and {len(unseen) - MAX_NAMED_SYMBOLS} more"
        self._report_gap(
            f"Binance has sent nothing for {names} in {self.first_message_timeout:g} s. It accepts "
            "unknown and delisted symbols: check the spelling, unless they trade rarely."
        )
        self.connected = bool(self._seen_symbols)

    def _decode_message(self, message: Any) -> Iterator[Fields]:
        if "msg" in (error := message.get("error", message)):
            raise SubscriptionError(error["msg"])
        data = message.get("data", message)
        kind = data.get("e", "bookTicker" if "u" in data else None)
        if kind not in (("bookTicker",) if self.quotes else ("trade", "aggTrade")):
            return
        if (symbol := data["s"]) not in self._seen_symbols:
            self._seen_symbols.add(symbol)
            self._set_connected()
        if self.quotes:
            timestamp = data.get("T") or time.time_ns()
            yield {"time": timestamp, "symbol": symbol, "bid": data["b"], "ask": data["a"]}
            return
        seq = data["t" if kind == "trade" else "a"]
        if data.get("X", "MARKET") == "MARKET":
            yield {"time": data["T"], "symbol": symbol, "price": data["p"], "seq": seq}
        else:  # futures: INSURANCE_FUND, ADL or NA, at prices that are not the order book's
            self.counters.record_skipped_trade(symbol, seq)
