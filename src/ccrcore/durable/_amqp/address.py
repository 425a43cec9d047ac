"""The broker's address and credentials. The only module that sees the URL."""

import contextlib
import ssl
from urllib.parse import quote, urlsplit

import pika
from pika import spec


class Address:
    """Its `str` has the host, the port and the virtual host, and never the password."""

    def __init__(self, url: str, lease: float, tls: ssl.SSLContext | None) -> None:
        if not isinstance(tls, ssl.SSLContext | None):
            raise TypeError(f"tls must be an ssl.SSLContext, not {type(tls).__name__}")
        parameters = _parse_url(url)
        if parameters is None:
            raise ValueError(
                "the broker's URL must be amqp[s]://user:password@host:port/vhost, with no query, "
                "and with characters such as / ? # and @ percent-encoded"
            )
        if tls and not parameters.ssl_options:
            raise ValueError("tls needs an amqps:// URL")
        self.tls = tls or (parameters.ssl_options.context if parameters.ssl_options else None)
        self.host: str = parameters.host
        self.port: int = parameters.port
        self.virtual_host: str = parameters.virtual_host
        # The broker closes a silent connection after two to three of these intervals.
        self.heartbeat = max(int(min(lease / 3, 60)), 1)
        self._credentials = parameters.credentials

    def __str__(self) -> str:
        return f"{self.host}:{self.port}/{quote(self.virtual_host, safe='')}"

    def build_login(self, start: spec.Connection.Start) -> spec.Connection.StartOk:
        capabilities = (
            "authentication_failure_close",
            "basic.nack",
            "connection.blocked",
            "consumer_cancel_notify",
            "publisher_confirms",
        )
        properties = {"product": "ccrcore", "capabilities": dict.fromkeys(capabilities, True)}
        _, response = self._credentials.response_for(start)
        return spec.Connection.StartOk(properties, "PLAIN", response or b"")


def _parse_url(url: str) -> pika.URLParameters | None:
    """Returns None for an invalid URL, because the parsers' own errors quote parts of it."""
    with contextlib.suppress(ValueError, TypeError):
        parts = urlsplit(url)
        # A bare / in a password ends the host early, and the rest would be shown as the path.
        is_path_valid = "@" not in parts.path and parts.path.count("/") <= 1
        if parts.hostname and is_path_valid and not (parts.query or parts.fragment):
            parts.hostname.encode("idna")  # as the resolver will
            parameters = pika.URLParameters(parts.geturl())
            if len(parameters.virtual_host.encode()) <= 255:
                return parameters
    return None
