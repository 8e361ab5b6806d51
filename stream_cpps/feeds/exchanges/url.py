"""Exchange URLs."""

from urllib.parse import parse_qsl, unquote

from stream_cpps.errors import SettingsError
from stream_cpps.feeds.exchanges.base import Exchange
from stream_cpps.feeds.exchanges.binance import Binance
from stream_cpps.feeds.exchanges.coinbase import Coinbase
from stream_cpps.feeds.exchanges.kraken import Kraken

VENUES: dict[str, type[Exchange]] = {"binance": Binance, "coinbase": Coinbase, "kraken": Kraken}


def create_exchange_feed(url: str, reorder: str | None) -> Exchange:
    """Return the feed for `venue://SYMBOL,SYMBOL`, with optional `?quotes` and `?endpoint=`."""
    venue, _, rest = url.partition("://")
    symbols, _, query = rest.partition("?")
    options = dict(parse_qsl(query, keep_blank_values=True))
    quotes, endpoint = options.pop("quotes", None), options.pop("endpoint", None)
    if venue.lower() not in VENUES or options or quotes not in (None, "", "true"):
        raise SettingsError(
            "Give a URL such as mqtt://localhost, binance://BTCUSDT,ETHUSDT, coinbase://BTC-USD "
            "or kraken://BTC/USD?quotes."
        )
    return VENUES[venue.lower()](
        unquote(symbols), quotes=quotes is not None, endpoint=endpoint, reorder=reorder
    )
