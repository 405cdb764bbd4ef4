"""Origins, and an HTTP client that never reaches this machine by way of a proxy."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from ssl import SSLContext

    from httpx2 import AsyncClient

__all__ = ["USUAL_PORTS", "address_of", "client", "is_loopback", "origin_of"]

USUAL_PORTS = {"http": 80, "https": 443}


def address_of(url: str) -> tuple[str, int]:
    """The host and port that a request for `url` goes to. Raises `ValueError` for a bad URL."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if not host.isascii():
        import idna  # As requests do. Python's own codec reads ß as ss, which is another host.

        host = idna.encode(host).decode()
    return host.rstrip("."), parts.port or USUAL_PORTS.get(parts.scheme, 0)


def origin_of(url: str) -> str:
    """Scheme, host and port, in one spelling."""
    scheme, (host, port) = urlsplit(url).scheme, address_of(url)
    host = f"[{host}]" if ":" in host else host
    return f"{scheme}://{host}" + ("" if port == USUAL_PORTS.get(scheme) else f":{port}")


def is_loopback(url: str) -> bool:
    """Whether `url` names this machine. Servers print 0.0.0.0, and people paste it, so it does."""
    host = address_of(url)[0]
    with suppress(ValueError, OSError):
        address = ip_address(host if ":" in host else socket.inet_aton(host))  # 127.1 is one too.
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def client(url: str, *, one_origin: bool = False, **options: Any) -> AsyncClient:
    """An httpx2 client for `url`. `one_origin` promises that it asks no other, and is quicker.

    A proxy has another loopback, and would read the credentials that are meant for this one.
    """
    import httpx2
    from httpx2._utils import get_environment_proxies

    is_direct = one_origin and is_loopback(url)
    if is_direct and urlsplit(url).scheme == "http":
        return httpx2.AsyncClient(trust_env=False, verify=False, **options)
    trust = _certificates(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    limits = {key: options[key] for key in options.keys() & {"limits"}}

    def through(proxy: str) -> httpx2.AsyncBaseTransport:
        def refuse(request: httpx2.Request) -> httpx2.Response:
            raise httpx2.ProxyError("a proxy variable is not an http, https or socks5 address")

        with suppress(ValueError, ImportError, httpx2.InvalidURL):  # Only its own requests fail.
            address = proxy.replace("socks://", "socks5://", 1)  # As GNOME writes it.
            return httpx2.AsyncHTTPTransport(proxy=address, verify=trust, **limits)
        return httpx2.MockTransport(refuse)

    proxies = {} if is_direct else get_environment_proxies()
    mounts = {pattern: through(proxy) if proxy else None for pattern, proxy in proxies.items()}
    hosts = ["localhost", "127.0.0.1", "::1", urlsplit(url).hostname if is_loopback(url) else None]
    mounts |= {f"all://{f'[{host}]' if ':' in host else host}": None for host in hosts if host}
    return httpx2.AsyncClient(mounts=mounts, verify=trust, trust_env=False, **options)


@cache
def _certificates(*_variables: str | None) -> SSLContext:
    import httpx2

    return httpx2.create_ssl_context()
