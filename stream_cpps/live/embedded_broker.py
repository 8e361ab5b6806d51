"""An in-process broker without persistence, for demonstrations."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from stream_cpps.common.optional_dependencies import require_extra


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port: int = server.getsockname()[1]
        return port


@asynccontextmanager
async def embedded_broker(port: int) -> AsyncIterator[str]:
    """Yield the URL of a broker that listens on the loopback interface only."""
    with require_extra("broker"):
        from amqtt.broker import Broker
    for name in ("amqtt", "transitions"):  # they warn at every disconnect
        logging.getLogger(name).setLevel(logging.CRITICAL)
    broker = Broker(
        {
            "listeners": {"default": {"type": "external"}},
            "plugins": {
                "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
            },
        }
    )
    await broker.start()

    async def serve_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):  # from closing a socket that the client has closed
            await broker.stream_connected(reader, writer, "default")

    # amqtt's own listener waits at shutdown for sockets that it never closes.
    server = await asyncio.start_server(serve_client, "127.0.0.1", port)
    try:
        yield f"mqtt://127.0.0.1:{port}"
    finally:
        server.close()
        await broker.shutdown()
        server.abort_clients()
