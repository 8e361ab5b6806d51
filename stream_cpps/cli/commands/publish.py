import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_cpps.cli.reader_options import with_reader_options
from stream_cpps.errors import SettingsError

log = logging.getLogger("stream_cpps")

CONNECT_TIMEOUT = 5  # seconds, for the first connection


@with_reader_options
def command(
    file: Annotated[Path, typer.Argument(help="A price file, or a directory of them.")],
    url: Annotated[str, typer.Argument(help="mqtt://HOST[:PORT][/PREFIX], or mqtts://.")],
    reading: dict[str, Any],
    speed: Annotated[
        float | None, typer.Option(help="60 plays a minute in a second. [as fast as it is read]")
    ] = None,
    batch: Annotated[int, typer.Option(min=1, max=10_000, help="Ticks in a message.")] = 1,
    wait: Annotated[
        bool, typer.Option("--wait", help="Start only once a `live` service is online.")
    ] = False,
    feature: Annotated[
        list[str] | None, typer.Option(help="A further column to send. May be repeated.")
    ] = None,
) -> None:
    """Play a price file into a broker."""
    import asyncio

    from stream_cpps.feeds.mqtt.tick_publisher import TickPublisher
    from stream_cpps.feeds.replay import Replay
    from stream_cpps.io.tick_table import to_tick_table
    from stream_cpps.live.shutdown import run_coroutine

    publisher, features = TickPublisher(url), feature or []
    ticks = Replay(to_tick_table(file, features, **reading), speed, features=features)

    async def publish_file() -> int:
        async with publisher:
            try:
                await asyncio.wait_for(publisher.wait_until_connected(), CONNECT_TIMEOUT)
            except TimeoutError:
                raise SettingsError(f"{publisher.name} does not answer. Is it running?") from None
            if wait:
                log.info("Waiting for a service at %s.", publisher.name)
                await publisher.wait_until_online()
            return await publisher.publish_ticks(ticks, batch)

    count = run_coroutine(publish_file())
    log.info("Published %s ticks to %s.", f"{count:,}", publisher.name)
