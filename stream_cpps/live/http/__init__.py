"""The dashboard and the read-only JSON API of the live service."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_cpps.live.http.server import HttpServer


def create_http_server(address: str | None) -> HttpServer | None:
    """Bind the value of `--http`. Without one, the extra `http` is not imported."""
    if address is None:
        return None
    from stream_cpps.live.http.server import HttpServer

    return HttpServer(address)
