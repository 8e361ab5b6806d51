"""The routes. Each is a coroutine, so it reads the engine between two batches, never during one."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from stream_cpps.errors import UserError
from stream_cpps.events import Event, to_json
from stream_cpps.live.http.event_stream import EventStream, EventStreamResponse
from stream_cpps.live.http.history import EventHistory
from stream_cpps.live.http.snapshot import SnapshotCache

if TYPE_CHECKING:
    from stream_cpps.engine.engine import Engine

MAX_EVENT_STREAMS = 16
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class RiskQuery(msgspec.Struct, forbid_unknown_fields=True):
    confidence: float
    horizon: int


def _respond_with_json(content: Any, status_code: int = 200) -> Response:
    body = to_json(content) if isinstance(content, Event) else msgspec.json.encode(content)
    return Response(body, status_code, media_type="application/json")


async def _respond_with_error(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = _respond_with_json({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _create_static_route(path: Path) -> Route:
    """Read the file now, so that an upgrade on disk cannot mix two versions."""
    content = path.read_bytes()

    async def get_file(_: Request) -> Response:
        return Response(content, media_type=MEDIA_TYPES[path.suffix])

    return Route("/" if path.name == "index.html" else f"/{path.name}", get_file)


class Api:
    def __init__(self, engine: Engine, get_stats: Callable[[], dict[str, Any]]) -> None:
        self._engine, self._get_stats = engine, get_stats
        self._history = EventHistory(engine.settings)
        self._snapshots = SnapshotCache(engine, self._history)
        self._streams: set[EventStream] = set()

    def handle_events(self, events: list[Event]) -> None:
        self._history.record_events(events)
        for stream in self._streams:
            stream.append_events(events)

    def create_app(self) -> Starlette:
        files = (Path(__file__).parent / "static").iterdir()
        routes = [
            Route("/api/intervals/{symbol:path}", self._serve_interval),
            Route("/api/selection", self._serve_selection),
            Route("/api/risk", self._serve_risk),
            Route("/api/stats", self._serve_stats),
            Route("/api/events", self._serve_events),
            Route("/snapshot", self._serve_snapshot),
            *(_create_static_route(path) for path in files if path.suffix in MEDIA_TYPES),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: _respond_with_error})

    async def _serve_interval(self, request: Request) -> Response:
        symbol = request.path_params["symbol"]
        if (interval := self._engine.get_interval(symbol)) is None:
            raise HTTPException(404, f"Symbol {symbol!r:.300} is unknown or still in its warm-up.")
        return _respond_with_json(interval)

    async def _serve_selection(self, _: Request) -> Response:
        if self._history.selection is None:
            raise HTTPException(404, "No selection has been made since the service started.")
        return _respond_with_json(self._history.selection)

    async def _serve_risk(self, request: Request) -> Response:
        levels = self._engine.settings.risk
        defaults = {"confidence": levels.confidence[0], "horizon": levels.horizon[0]}
        try:
            query = msgspec.convert({**defaults, **request.query_params}, RiskQuery, strict=False)
            risk = self._engine.get_risk(confidence=query.confidence, horizon=query.horizon)
        except msgspec.ValidationError as error:
            raise HTTPException(400, f"Invalid query: {error}.") from None
        except UserError as error:
            raise HTTPException(404, str(error)) from None
        return _respond_with_json(risk)

    async def _serve_stats(self, _: Request) -> Response:
        return _respond_with_json(self._get_stats())

    async def _serve_snapshot(self, request: Request) -> Response:
        return _respond_with_json(
            {
                "snapshot": self._snapshots.get_snapshot(),
                "refresh_seconds": self._snapshots.refresh_interval,
                "stats": self._get_stats(),
                "steps": self._history.get_steps(request.query_params.get("symbol", "")),
            }
        )

    async def _serve_events(self, request: Request) -> Response:
        if request.method == "HEAD":
            return Response(media_type=EventStreamResponse.media_type)
        if len(self._streams) >= MAX_EVENT_STREAMS:
            raise HTTPException(503, f"{MAX_EVENT_STREAMS} event streams are already open.")
        return EventStreamResponse(self._streams, self._get_stats)
