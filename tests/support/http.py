"""Serve an engine over HTTP in this process, and request it on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager, closing
from http.client import HTTPConnection
from types import SimpleNamespace

from stream_cpps.live.http.server import HttpServer


def send_request(port, path, method="GET", **headers):
    """Return the status, the body (decoded if it is JSON) and the headers."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        body = response.read()
    is_json = body and response.headers["Content-Type"] == "application/json"
    return response.status, json.loads(body) if is_json else body, response.headers


class ServedEngine:
    def __init__(self, engine):
        self.engine, self.stats = engine, {"online": True, "lag_seconds": 0.012, "received": 0}
        self.server = HttpServer("0")
        self.server.observe_service(
            SimpleNamespace(engine=engine, get_stats=lambda: self.stats, observers=[])
        )
        self.url, self.port = self.server.listener.url, self.server.listener.socket.getsockname()[1]

    def run_ticks(self, ticks):
        events = []
        self.engine.run(ticks, on_events=events.extend)
        self.server.handle_events(events)
        return events

    async def send_request(self, path, method="GET", **headers):
        return await asyncio.to_thread(send_request, self.port, path, method, **headers)


@asynccontextmanager
async def serve_engine(engine):
    served = ServedEngine(engine)
    async with served.server:
        yield served
