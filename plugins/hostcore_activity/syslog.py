"""Sending the log's lines to syslog."""

from __future__ import annotations

import errno
import json
import os
import selectors
import socket
import sys
from typing import Any
from urllib.parse import urlsplit

_LOCAL_SOCKETS = ("/dev/log", "/var/run/syslog")
_PRIORITY = 14  # user.info
_SECONDS = 1
# What rsyslog keeps of a message by default, and what the smallest datagram holds.
_LONGEST, _ALWAYS_SENDABLE = 8000, 2000


class Syslog:
    """The `Output` for a Unix socket's path, `udp://HOST:PORT` or `tcp://HOST:PORT`.

    Only connecting waits for the daemon.
    """

    most_bytes = 0

    def __init__(self, address: str | bool) -> None:
        local = next(filter(os.path.exists, _LOCAL_SOCKETS), _LOCAL_SOCKETS[0])
        self._address = address if isinstance(address, str) else local
        self.name = f"syslog at {self._address}"
        self._socket: socket.socket | None = None
        self._unsent = b""

    def _open(self) -> socket.socket:
        places: list[tuple[Any, ...]]
        if self._address.startswith("/"):
            if sys.platform == "win32":
                raise OSError("Windows has no local syslog, so give a udp:// or tcp:// address")
            kinds = (socket.SOCK_STREAM, socket.SOCK_DGRAM)
            places = [(socket.AF_UNIX, kind, self._address) for kind in kinds]
        else:
            try:
                url = urlsplit(self._address)
                kind = socket.SOCK_STREAM if url.scheme == "tcp" else socket.SOCK_DGRAM
                found = socket.getaddrinfo(url.hostname, url.port or 514, type=kind)
            except ValueError as error:
                raise OSError(str(error)) from None
            places = [(family, kind, place) for family, kind, _, _, place in found]
        failure = OSError("this system has no Unix sockets")
        for family, kind, place in places:
            opened = socket.socket(family, kind)
            try:
                opened.settimeout(_SECONDS)
                opened.connect(place)
                # A daemon that has stopped reading still accepts, and one command would never know.
                with selectors.DefaultSelector() as selector:
                    selector.register(opened, selectors.EVENT_WRITE)
                    if not selector.select(_SECONDS):
                        raise TimeoutError("it has stopped reading")
                opened.setblocking(False)
                return opened
            except OSError as error:
                opened.close()
                failure = error
        raise failure

    def _connected(self) -> socket.socket:
        """The socket, opened again if its peer has gone: a write would not always say so."""
        if known := self._socket:
            try:
                if known.type == socket.SOCK_STREAM:
                    if not known.recv(1, socket.MSG_PEEK):
                        self.close()
                elif self._address.startswith("/"):
                    known.connect(self._address)
            except BlockingIOError:
                pass
            except OSError:
                self.close()
        self._socket = self._socket or self._open()
        return self._socket

    def probe(self) -> None:
        self._connected()

    def write(self, line: bytes) -> None:
        connected, head = self._connected(), f"<{_PRIORITY}>hostcore[{os.getpid()}]: ".encode()
        self._unsent = self._unsent or head + _shortened(line, _LONGEST)
        while self._unsent:
            try:
                self._unsent = self._unsent[connected.send(self._unsent) :]
            except BlockingIOError:
                raise
            except OSError as error:
                short = head + _shortened(line, _ALWAYS_SENDABLE)
                if error.errno != errno.EMSGSIZE or short == self._unsent:
                    self.close()  # Part of the line may have gone.
                    raise
                self._unsent = short

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._unsent = None, b""


def _shortened(line: bytes, most: int) -> bytes:
    """A record of at most `most` bytes, with its longest values cut and `cut` naming them."""
    if len(line) <= most:
        return line
    record = {**json.loads(line), "cut": []}
    while len(line) > most:
        parts = (record, record["principal"], record["error"] or {})
        values = [(p, key) for p in parts for key in p if key not in ("principal", "error", "cut")]
        part, key = max(values, key=lambda pair: len(json.dumps(pair[0][pair[1]])))
        value = part[key]
        part[key] = value[: len(value) // 2] if isinstance(value, str | list) else None
        record["cut"] = sorted({*record["cut"], key})
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
    return line
