"""The address that a server listens on."""

from __future__ import annotations

import errno
import os
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address

from hostcore import HostcoreError

HOST = "127.0.0.1"

_SO_BINDTOIFINDEX = 62
_NO_INTERFACE = 2**31 - 1


def _bare(host: str) -> str:
    """`host` as sockets take it. No resolver gets a say in what localhost is."""
    return HOST if host.lower() == "localhost" else host.removeprefix("[").removesuffix("]")


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach `host`. Any other name may come to mean any address."""
    try:
        return ip_address(_bare(host)).is_loopback
    except ValueError:
        return False


def listen_on(port: int, host: str = HOST) -> socket.socket:
    """A listening socket, or an error that says why there is none."""
    if not 0 <= port <= 65535:
        raise HostcoreError(f"There is no port {port}. Choose one up to 65535, or 0 for any.")
    no_address = f"{host!r:.200} is no address of this machine. Give one, or 0.0.0.0 for all."
    try:
        family, *_, address = socket.getaddrinfo(_bare(host), port, type=socket.SOCK_STREAM)[0]
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        listening = socket.create_server(address, family=family, backlog=2048, dualstack_ipv6=both)
    except (socket.gaierror, UnicodeError) as error:
        raise HostcoreError(no_address) from error
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            raise HostcoreError(no_address) from error
        reason = os.strerror(error.errno) if error.errno else error
        raise HostcoreError(f"Port {port} cannot be used ({reason}). Choose another.") from error
    # Connections inherit it. Without it, each reply's body waits for the client to acknowledge.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listening.setblocking(False)
    return listening


def refuse_more(listening: socket.socket) -> None:
    """Have Linux refuse new connections, for all who share a socket, and keep those that wait.

    Closing it would reset any that came since the last `accept`, and lose their requests.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # Before 5.7 it takes privileges.
            listening.setsockopt(socket.SOL_SOCKET, _SO_BINDTOIFINDEX, _NO_INTERFACE)


def authority(listening: socket.socket) -> str:
    """The host and port at which this machine reaches a socket, as a URL has them."""
    host, port = listening.getsockname()[:2]
    host = {"0.0.0.0": HOST, "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
