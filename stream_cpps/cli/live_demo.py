"""`demo --live`: a broker, a publisher, the service and a subscriber that draws a table."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import aiomqtt
import msgspec
import polars as pl
from rich.live import Live
from rich.table import Table

from stream_cpps.config.settings import Settings
from stream_cpps.datasets.ecb import sample_path
from stream_cpps.engine.engine import Engine
from stream_cpps.events import Event, Tick
from stream_cpps.feeds.mqtt.subscriber import Mqtt
from stream_cpps.feeds.mqtt.tick_publisher import TickPublisher
from stream_cpps.feeds.replay import Replay
from stream_cpps.io.reader import read_ticks
from stream_cpps.live.embedded_broker import embedded_broker, find_free_port
from stream_cpps.live.engine_setup import EngineSetup
from stream_cpps.live.http import create_http_server
from stream_cpps.live.manifest import SourceConfig
from stream_cpps.live.service import Service
from stream_cpps.live.shutdown import run_until_stopped
from stream_cpps.live.sinks import BrokerSink

if TYPE_CHECKING:
    from stream_cpps.live.http.server import HttpServer

DAYS, DAYS_PER_SECOND = 150, 12
DASHBOARD_DAYS, DASHBOARD_DAYS_PER_SECOND = 1200, 2
EXAMPLE_EXPOSURES = {"EURUSD": 4e5, "EURJPY": -2.5e5, "EURGBP": 3e5, "EURCHF": 2e5, "EURAUD": -1e5}


def _format_percent(value: float | None) -> str:
    return "none" if value is None else f"{value:+.2%}"


class LiveTable:
    """The latest published interval and weight of each symbol."""

    def __init__(self, url: str) -> None:
        self._url, self._day = url, ""
        self._intervals: dict[str, dict[str, Any]] = {}
        self._weights: dict[str, float] = {}
        self._outcomes: Counter[tuple[str, bool | None]] = Counter()

    def record_event(self, event: dict[str, Any]) -> None:
        self._day = event["time"][:10]
        if event["type"] == "selection":
            self._weights = event["weights"]
        else:
            self._intervals[event["symbol"]] = event
            self._outcomes[event["symbol"], event["matured_covered"]] += 1

    def build_table(self) -> Table:
        table = Table(
            "Symbol",
            title=f"ECB euro rates, replayed live: {self._day}",
            caption=f"Events from {self._url}, topics cpps/#",
        )
        for heading in ("Price", "Lower", "Forecast", "Upper", "Covered", "Held"):
            table.add_column(heading, justify="right")
        for symbol, event in sorted(self._intervals.items()):
            hits, misses = self._outcomes[symbol, True], self._outcomes[symbol, False]
            weight = self._weights.get(symbol)
            table.add_row(
                symbol,
                f"{event['price']:.5g}",
                *(_format_percent(event[name]) for name in ("lower", "forecast", "upper")),
                f"{hits / (hits + misses):.0%}" if hits + misses else "",
                f"{weight:.0%}" if weight else "",
                style="bold green" if weight else None,
            )
        return table


async def _pace_ticks(ticks: pl.DataFrame, days_per_second: int) -> AsyncIterator[Tick]:
    for _, day in ticks.group_by("time", maintain_order=True):
        for tick in Replay(day):
            yield tick
        await asyncio.sleep(1 / days_per_second)


async def _render_events(client: aiomqtt.Client, live_table: LiveTable, display: Live) -> None:
    async for message in client.messages:
        decoded = msgspec.json.decode(message.payload)
        for event in decoded if isinstance(decoded, list) else [decoded]:
            live_table.record_event(event)
        display.update(live_table.build_table())


async def _run_demo(service: Service, ticks: pl.DataFrame, url: str, port: int) -> None:
    days_per_second = DASHBOARD_DAYS_PER_SECOND if service.observers else DAYS_PER_SECOND
    async with aiomqtt.Client("127.0.0.1", port) as client:
        live_table = LiveTable(url)
        await client.subscribe([("cpps/intervals/+", 0), ("cpps/selection", 0)])
        with Live(live_table.build_table()) as display:
            tasks = [
                asyncio.create_task(coroutine)
                for coroutine in (service.run(), _render_events(client, live_table, display))
            ]
            try:
                while not (service.get_stats()["online"] or tasks[0].done()):
                    await asyncio.sleep(0.05)
                async with TickPublisher(url) as publisher:
                    await publisher.publish_ticks(
                        _pace_ticks(ticks, days_per_second), ticks["symbol"].n_unique()
                    )
                await asyncio.sleep(0.5)  # for the last events
                if service.observers:  # the dashboard stays up until Ctrl-C
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
                for task in tasks:
                    with suppress(asyncio.CancelledError):
                        await task


def _set_example_positions(engine: Engine, ticks: pl.DataFrame) -> None:
    prices = dict(ticks.group_by("symbol").agg(pl.last("price")).iter_rows())
    engine.set_positions(
        {symbol: round(value / prices[symbol], -1) for symbol, value in EXAMPLE_EXPOSURES.items()}
    )


async def _warm_up_and_run(settings: Settings, http_server: HttpServer | None) -> None:
    port = find_free_port()
    async with embedded_broker(port) as url:  # first, so that a missing extra is named at once
        ticks, engine = read_ticks(sample_path()), Engine.from_settings(settings)
        day_count = DASHBOARD_DAYS if http_server else DAYS
        recent = pl.col("time") >= ticks["time"].unique().sort()[-day_count]
        history, events = ticks.filter(~recent), list[Event]()
        engine.run(history, on_events=events.extend if http_server else None)
        feed, setup = Mqtt(url), EngineSetup(warm_engine=engine)
        service = Service(feed, [BrokerSink(url)], SourceConfig(feed.subscription), setup)
        if http_server:
            _set_example_positions(service.engine, history)
            http_server.observe_service(service)
            http_server.handle_events(events)  # so that the charts start full
        await _run_demo(service, ticks.filter(recent), url, port)


def run_live_demo(settings: Settings, http_address: str | None = None) -> None:
    """Warm up on the sample's earlier years, and play its last days through a broker."""
    run_until_stopped(_warm_up_and_run(settings, create_http_server(http_address)))
