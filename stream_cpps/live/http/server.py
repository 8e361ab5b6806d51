"""Run uvicorn in the service's event loop."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from stream_cpps.common.optional_dependencies import require_extra
from stream_cpps.events import Event
from stream_cpps.live.http.listener import Listener

with require_extra("http"):
    import uvicorn
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    from stream_cpps.live.http.api import Api
    from stream_cpps.live.http.authentication import TokenMiddleware

if TYPE_CHECKING:  # importing the engine is slow, and the port is bound before it
    from stream_cpps.live.service import Service

log = logging.getLogger("stream_cpps")

MAX_CONNECTIONS = 200  # above this, requests get 503
RESPONSE_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]


class _EmbeddedServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave SIGINT and SIGTERM to the service."""
        yield

    async def shutdown(self, sockets: Any = None) -> None:
        """Abort connections: an event stream or a stalled client would never finish."""
        for server in self.servers:
            server.close()
            server.abort_clients()
        await super().shutdown(sockets)


class HttpServer:
    """Binds `address` at once, and serves the dashboard and the API while the service runs."""

    def __init__(self, address: str) -> None:
        self.listener = Listener(address)

    def observe_service(self, service: Service) -> None:
        service.observers.append(self)
        listener, self._api = self.listener, Api(service.engine, service.get_stats)
        app = self._api.create_app()
        app.add_middleware(TrustedHostMiddleware, listener.allowed_hosts, www_redirect=False)
        if listener.token:
            app.add_middleware(TokenMiddleware, listener.token)
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            headers=RESPONSE_HEADERS,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=1,
        )
        self._server = _EmbeddedServer(config)

    def handle_events(self, events: list[Event]) -> None:
        self._api.handle_events(events)

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._server.serve([self.listener.socket]))
        log.info("Dashboard: %s", self.listener.url)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.should_exit = True
        await self._task
