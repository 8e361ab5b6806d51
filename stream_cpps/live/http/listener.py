"""The listening socket, and the credentials that its address requires."""

import os
import re
import socket
from ipaddress import ip_address

from stream_cpps.errors import SettingsError

TOKEN_VARIABLE = "STREAM_CPPS_HTTP_TOKEN"
MIN_TOKEN_LENGTH = 16


class Listener:
    """Binds `address`, which is PORT or HOST:PORT. Port 0 takes a free port."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        if not re.fullmatch(r"([\w.:%\[\]-]*:)?\d{1,5}", address) or int(port) >= 2**16:
            raise SettingsError(f"--http must be PORT or HOST:PORT, got {address!r}.")
        host = host.strip("[]") or "127.0.0.1"
        self.token = os.environ.get(TOKEN_VARIABLE, "").strip()
        try:
            family, *_, endpoint = socket.getaddrinfo(host, int(port), type=socket.SOCK_STREAM)[0]
            if self.token or not ip_address(endpoint[0]).is_loopback:
                self._validate_token(host)
            self.socket = socket.create_server(endpoint, family=family)
        except (OSError, UnicodeError) as error:
            raise SettingsError(
                f"Cannot serve --http on {address}: {error}. Give another host or port."
            ) from None
        url_host = f"[{host}]" if ":" in host else host
        self.url = f"http://{url_host}:{self.socket.getsockname()[1]}/"
        # DNS rebinding gives a foreign page no token, so with one any host name is safe.
        self.allowed_hosts = ["*"] if self.token else ["localhost", "127.0.0.1", "[::1]", url_host]

    def _validate_token(self, host: str) -> None:
        if len(self.token) < MIN_TOKEN_LENGTH:
            raise SettingsError(
                f"--http on {host} needs a token of at least {MIN_TOKEN_LENGTH} characters in "
                f"{TOKEN_VARIABLE}, got {len(self.token)}. Without one, only loopback is served."
            )
