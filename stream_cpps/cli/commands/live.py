import logging
import re
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec.structs import replace
from typer import Option

from stream_cpps.cli.reader_options import with_reader_options
from stream_cpps.cli.settings_options import with_settings
from stream_cpps.common.timestamps import parse_duration
from stream_cpps.config.settings import Settings
from stream_cpps.errors import SettingsError

if TYPE_CHECKING:
    from stream_cpps.feeds.base import Feed
    from stream_cpps.live.manifest import SourceConfig
    from stream_cpps.live.sinks import Sink

log = logging.getLogger("stream_cpps")

_URL_HELP = (
    "mqtt://HOST[:PORT][/PREFIX], binance://BTCUSDT, coinbase://BTC-USD or kraken://BTC/USD."
)
_OUT_HELP = "A broker's URL, a JSON Lines file or -. May be repeated. [the broker, else stdout]"
_WARM_HELP = "History, optionally after a checkpoint or state directory. May be repeated."
_RECOVER_HELP = "Go on from a damaged journal or a restored copy, with higher seq numbers."
_URL_START = re.compile(r"mqtts?:|.*://", re.IGNORECASE)
_REORDER_HELP = "How long a tick waits for older ones; with --select, for a silent symbol. [0; 10s]"


def _create_feed(
    url: str, share: str | None, select: str | None, reorder: str | None
) -> tuple[Feed[Any], SourceConfig]:
    from stream_cpps.feeds.exchanges.url import create_exchange_feed
    from stream_cpps.feeds.mqtt.subscriber import Mqtt, MqttIntervals
    from stream_cpps.feeds.mqtt.url import is_broker_url
    from stream_cpps.live.manifest import SourceConfig

    if share is not None and select is not None:
        raise SettingsError("--share and --select are for separate processes. Give one.")
    if (share, select) != (None, None) and not is_broker_url(url):
        raise SettingsError("--share and --select read from a broker. Give an mqtt:// URL.")
    if select is not None:
        intervals = MqttIntervals(url, select)
        intervals.subscribe_to_positions()
        timeout = parse_duration(reorder or "10s", "reorder")
        return intervals, SourceConfig(intervals.subscription, timeout, intervals.symbols)
    is_mqtt = is_broker_url(url)
    feed = Mqtt(url, share, reorder=reorder) if is_mqtt else create_exchange_feed(url, reorder)
    if isinstance(feed, Mqtt) and share is None:
        feed.subscribe_to_positions()
    return feed, SourceConfig(feed.subscription, feed.reorder, is_shard=share is not None)


def _create_position_feed(url: str, out: list[str]) -> Feed[Any] | None:
    """With ticks from an exchange, positions and fills come from the first output broker."""
    from stream_cpps.feeds.mqtt.subscriber import MqttPositions
    from stream_cpps.feeds.mqtt.url import is_broker_url

    broker_url = next(filter(is_broker_url, out), None)
    return MqttPositions(broker_url) if broker_url and not is_broker_url(url) else None


def _create_sink(url: str, out: str, share: str | None) -> Sink:
    from stream_cpps.feeds.base import parse_symbols
    from stream_cpps.feeds.mqtt.url import is_broker_url
    from stream_cpps.live.sinks import BrokerSink, JsonLinesSink

    out = out or (url if is_broker_url(url) else "-")
    if _URL_START.match(out):
        return BrokerSink(out, share and parse_symbols(share)[0])
    return JsonLinesSink(None if out == "-" else Path(out))


@with_settings
@with_reader_options
def command(
    url: Annotated[str, typer.Argument(help=_URL_HELP)],
    settings: Settings,
    given: dict[str, Any],
    reading: dict[str, Any],
    state: Annotated[Path | None, Option(help="Directory for crash recovery.")] = None,
    record: Annotated[bool, Option("--record", help="Keep the whole journal, to replay.")] = False,
    recover: Annotated[bool, Option("--recover", help=_RECOVER_HELP)] = False,
    out: Annotated[list[str] | None, Option(help=_OUT_HELP)] = None,
    warm: Annotated[list[Path] | None, Option(help=_WARM_HELP)] = None,
    remove: Annotated[str | None, Option(help="Forget these symbols, as A,B.")] = None,
    reorder: Annotated[str | None, Option(help=_REORDER_HELP)] = None,
    share: Annotated[str | None, Option(help="Serve only these symbols, as A,B.")] = None,
    select: Annotated[
        str | None, Option(help="Select among these symbols, from the shards' intervals.")
    ] = None,
    metrics: Annotated[str | None, Option(help="Serve Prometheus metrics on [HOST:]PORT.")] = None,
    http: Annotated[str | None, Option(help="Serve a dashboard and API on [HOST:]PORT.")] = None,
) -> None:
    """Follow a broker or an exchange, and publish intervals and selections."""
    from stream_cpps.feeds.base import parse_symbols
    from stream_cpps.live.broker_session import reserve_broker_session
    from stream_cpps.live.http import create_http_server
    from stream_cpps.live.prometheus import serve_metrics
    from stream_cpps.live.shutdown import handle_shutdown_signals, run_until_stopped
    from stream_cpps.live.state_directory import StateDirectory

    if state is None and (record or recover):
        raise SettingsError("--record and --recover need a state directory. Add --state DIR.")
    if state and _URL_START.match(str(state)):
        raise SettingsError("--state must be a directory, got a URL.")
    feed, source = _create_feed(url, share, select, reorder)
    http_server = create_http_server(http)
    sinks = [_create_sink(url, target, share) for target in dict.fromkeys(out or [""])]
    position_feed = _create_position_feed(url, out or [])
    removed_symbols = [] if remove is None else parse_symbols(remove)
    if select:  # signals come from the shards
        settings = replace(settings, signals=None)
    directory = StateDirectory(state, accepts_loss=recover) if state else None
    if directory is None:
        log.warning("No state is saved, so a restart begins cold. Add --state DIR to resume.")
    lock = directory.acquire_lock(source, record) if directory else nullcontext()
    session = reserve_broker_session(position_feed or feed, directory)
    with handle_shutdown_signals() as stopped, lock, session:
        # These import the engine, which is slow, so only now that the broker queues ticks.
        from stream_cpps.live.engine_setup import EngineSetup
        from stream_cpps.live.service import Service

        setup = EngineSetup(settings, given, warm or [], reading, feed.symbols, removed_symbols)
        service = Service(feed, sinks, source, setup, directory, position_feed)
        if metrics:
            serve_metrics(metrics, service.get_stats)
        if http_server:
            http_server.observe_service(service)
        if stopped.is_set():
            raise KeyboardInterrupt
        run_until_stopped(service.run())
    counts = ", ".join(f"{count:,} {name}" for name, count in feed.counters.counts.items() if count)
    log.info("Stopped: %s.", counts or "nothing received")
