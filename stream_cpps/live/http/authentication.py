"""Require the token on every request."""

from base64 import b64decode
from hmac import compare_digest

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def extract_token(authorization: bytes) -> bytes:
    """Return a bearer token, or the password of basic authentication, which browsers prompt for."""
    scheme, _, credentials = authorization.partition(b" ")
    try:
        if scheme.lower() == b"basic":
            return b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""


class TokenMiddleware:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode(errors="surrogateescape")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = extract_token(dict(scope["headers"]).get(b"authorization", b""))
        if compare_digest(token, self._token):
            await self._app(scope, receive, send)
        else:
            await JSONResponse(
                {"error": "Send the token as a bearer token, or as the password of any user name."},
                401,
                {"WWW-Authenticate": 'Basic realm="stream-cpps", charset="UTF-8"'},
            )(scope, receive, send)
