"""The application on a loopback port."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

import uvicorn

from hostcore import HostcoreError

from .asgi import PATH, App

if TYPE_CHECKING:
    from hostcore import Env

_HOST = "127.0.0.1"
# Longer than clients keep an idle connection, so that no call is sent down a closing one.
_KEEP_ALIVE_SECONDS = 620
_SHUTDOWN_SECONDS = 2


class _Embedded(uvicorn.Server):
    """Leaves the process's signals to its owner, and does not wake while it is idle."""

    def __init__(self, app: App) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self.stop = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self.stop.wait()


def listen_on(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise HostcoreError(f"There is no port {port}. Choose one up to 65535, or 0 for any.")
    try:
        listening = socket.create_server((_HOST, port), backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise HostcoreError(f"Port {port} cannot be used ({reason}). Choose another.") from error
    # Connections inherit it. Without it, each reply's body waits for the client to acknowledge.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


class Listener:
    """`McpListener`. The port accepts connections from the moment that this is made."""

    def __init__(self, env: Env, app: App, listening: socket.socket, token: str) -> None:
        self.url = f"http://{_HOST}:{listening.getsockname()[1]}{PATH}"
        self.token = token
        self._app = app
        self._server = _Embedded(app)
        self._running = env.create_task(self._serve(listening))

    async def _serve(self, listening: socket.socket) -> None:
        with listening:
            await self._server.serve([listening])

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def __repr__(self) -> str:
        return f"<McpListener {self.url}>"

    async def close(self) -> None:
        await self._app.close()
        self._server.stop.set()
        await asyncio.wait([self._running])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
