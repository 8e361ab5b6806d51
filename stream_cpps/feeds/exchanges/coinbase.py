"""The public stream of Coinbase Exchange."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stream_cpps.feeds.exchanges.base import Exchange, Fields, SubscriptionError

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection


class Coinbase(Exchange):
    """Symbols such as BTC-USD. It sends a quote only with a trade."""

    endpoint = "wss://ws-feed.exchange.coinbase.com"

    async def _serve_socket(self, socket: ClientConnection) -> None:
        self._snapshot_symbols: set[str] = set()
        await super()._serve_socket(socket)

    def _build_requests(self, symbols: list[str]) -> list[Fields]:
        channels = ["ticker" if self.quotes else "matches", "heartbeat"]
        return [{"type": "subscribe", "product_ids": symbols, "channels": channels}]

    def _decode_message(self, message: Any) -> Iterator[Fields]:
        kind = message["type"]
        if kind == "error":
            self._handle_error(message)
        if kind not in (("ticker",) if self.quotes else ("match", "last_match")):
            return
        fields = {"time": message["time"], "symbol": message["product_id"]}
        if self.quotes:
            if fields["symbol"] in self._snapshot_symbols:  # the first repeats the last trade
                yield fields | {"bid": message["best_bid"], "ask": message["best_ask"]}
            self._snapshot_symbols.add(fields["symbol"])
        elif kind == "match" or self.resuming:  # the snapshot is stale, except after a disconnect
            yield fields | {"price": message["price"], "seq": message["trade_id"]}

    def _handle_error(self, message: Fields) -> None:
        cause = ": ".join(str(message[key]) for key in ("message", "reason") if key in message)
        if "subscri" not in cause.lower():
            raise ConnectionError(cause)
        symbol = str(message.get("reason")).partition(" ")[0]  # "ABC-USD is delisted"
        if symbol not in self.symbols:
            raise SubscriptionError(cause)
        if symbol not in self._refused_symbols:
            self._exclude_symbol(symbol, cause)
            self._queue_requests()  # one invalid product can fail the whole request
