"""Broker URLs: address, credentials, TLS and topic names."""

import os
import re
import ssl
from functools import lru_cache
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from stream_cpps.errors import SettingsError

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_OPTIONS = ("username", "password_file", "ca", "cert", "key")
_URL_SYNTAX = (
    "Write a broker's URL as mqtt://host:port/prefix, or mqtts:// for TLS; the port and the "
    "prefix are optional. Percent-encode any of /?#@ in a password."
)


def is_broker_url(url: str) -> bool:
    return url.partition("://")[0].lower() in _PORTS


@lru_cache(maxsize=2**14)
def encode_topic_level(text: str) -> str:
    """Return `text` percent-encoded, so that it is one level of a topic and no wildcard."""
    return quote(text, safe="")


class BrokerUrl:
    """A parsed URL. Neither its `name` nor any error contains a credential."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            self.port = parts.port or _PORTS[parts.scheme]
            self.host = (parts.hostname or "").encode("idna").decode()
        except ValueError, KeyError:
            raise SettingsError(_URL_SYNTAX) from None
        if parts.scheme not in _PORTS or not self.host or "@" in parts.path or parts.fragment:
            raise SettingsError(_URL_SYNTAX)
        path = unquote(parts.path).strip("/")
        # A shared subscription's prefix is part of its topic filter, but not of any topic.
        self.share_prefix = shared[0] if (shared := re.match(r"\$share/[^/]+/", f"{path}/")) else ""
        self.prefix = path[len(self.share_prefix) :] or "cpps"
        if not path.isprintable() or {"+", "#"} & set(path) or self.prefix.startswith("$"):
            raise SettingsError(
                "A topic prefix cannot start with $, or hold +, # or a control character."
            )
        query = dict(parse_qsl(parts.query, keep_blank_values=True))
        if query.keys() - set(_OPTIONS):
            raise SettingsError(f"A broker's URL takes only the options {', '.join(_OPTIONS)}.")
        username, password_file, ca, cert, key = (
            query.get(name) or _get_environment_option(name) for name in _OPTIONS
        )
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{self.prefix}"
        self.username = unquote(parts.username or "") or username
        self.password = unquote(parts.password or "") or _read_password(password_file)
        if parts.scheme == "mqtt" and query.keys() & {"ca", "cert", "key"}:
            raise SettingsError("Certificates are for TLS. Start the URL with mqtts://.")
        self.tls = _create_tls_context(ca, cert, key) if parts.scheme == "mqtts" else None
        self._ca = ca
        self.has_mqtt5: bool | None = None  # set by the first connection

    def describe_certificate_error(self, error: ssl.SSLCertVerificationError) -> str:
        advice = (
            f"Check that {self._ca} signed it, and that it names the host {self.host}."
            if self._ca
            else "Check the host name, or give your own CA with ?ca=FILE."
        )
        return f"The certificate of {self.name} is not trusted: {error.verify_message}. {advice}"

    def get_topic(self, kind: str, name: str | None = None) -> str:
        return f"{self.prefix}/{kind}" + ("" if name is None else f"/{encode_topic_level(name)}")


def _get_environment_option(name: str) -> str | None:
    return os.environ.get(f"STREAM_CPPS_MQTT_{name.upper()}") or None


def _read_password(file: str | None) -> str | None:
    if file is None:
        return _get_environment_option("password")
    try:
        return Path(file).read_text("utf-8-sig").rstrip("\r\n")
    except UnicodeError:
        raise SettingsError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def _create_tls_context(ca: str | None, cert: str | None, key: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca)
        if ca:  # the recipe in mosquitto-tls(7) omits extensions that strict mode requires
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if cert:
            context.load_cert_chain(cert, key)
    except OSError as error:
        files = ", ".join(filter(None, (ca, cert, key)))
        raise SettingsError(f"Cannot load the PEM files {files}: {error.strerror}.") from None
    return context
