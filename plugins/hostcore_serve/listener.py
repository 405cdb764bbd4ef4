"""The listener that runs the ASGI application on a port, within its descriptors, and drains it."""

from __future__ import annotations

import asyncio
import json
import math
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self, cast

import anyio
import uvicorn

from hostcore_hookspecs.api.process import child_limits

from .ports import authority, refuse_more

if TYPE_CHECKING:
    from hostcore import Env

    from .asgi import App

# Longer than clients keep an idle connection, so that no call is sent down a closing one.
_IDLE_CONNECTION_SECONDS = 620
_SHUTDOWN_SECONDS = 2
# In a drain, a proxy has this long to use its idle connections, each of which a reply then closes.
_RETIRE_SECONDS = 1
_LOOK_SECONDS = 0.02
# The share of the descriptors that connections leave to tools, files and child processes.
_RESERVED_SHARE = 1 / 8
_LINGERING = 8
_RETRY_SECONDS = 0.1
_FULL = "This server has too many connections. Try again later."
_FULL_BODY = json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": _FULL}})
_REFUSAL = (
    "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n"
    f"content-type: application/json\r\ncontent-length: {len(_FULL_BODY)}\r\n\r\n{_FULL_BODY}"
).encode()


def descriptor_limit(wanted: int = 0) -> float:
    """The process's soft limit on descriptors, raised towards `wanted` if the system lets it be."""
    if sys.platform == "win32":
        return math.inf
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return math.inf
    if (wanted := wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)) > soft:
        with suppress(ValueError, OSError):  # macOS has a limit below the hard one.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            child_limits.setdefault(resource.RLIMIT_NOFILE, soft)
            return wanted
    return soft


class _Acceptor:
    """The source of connections. Out of descriptors, asyncio's own logs each failure and hangs."""

    def __init__(self, env: Env, listening: socket.socket) -> None:
        self._env = env
        self._listening = listening
        # Given up when nothing else is left, so that a client can still be refused.
        self._spare: socket.socket | None = None
        self._refused: deque[socket.socket] = deque()
        self._has_spare()

    async def accept(self) -> socket.socket:
        """The next connection that there is room for. Cancelling it loses none."""
        while True:
            try:
                connection, _ = self._listening.accept()
            except BlockingIOError:
                await anyio.wait_readable(self._listening)
                continue
            except ConnectionError:
                continue
            except OSError:
                await self._make_room()
                continue
            # A new descriptor is the lowest that is free, so as many are in use.
            used = connection.fileno()
            if used < descriptor_limit(2 * used) * (1 - _RESERVED_SHARE) and self._has_spare():
                connection.setblocking(False)
                return connection
            self._refuse(connection)
            await asyncio.sleep(0)

    def _has_spare(self) -> bool:
        with suppress(OSError):
            self._spare = self._spare or socket.socket()
        return self._spare is not None

    async def _make_room(self) -> None:
        limit = descriptor_limit()
        if limit == math.inf or descriptor_limit(2 * int(limit)) == limit:
            await asyncio.sleep(_RETRY_SECONDS)
            self.close()

    def _refuse(self, connection: socket.socket) -> None:
        self._env.report(
            f"Clients are being refused, as this process may open only {descriptor_limit():,} "
            "files and connections. To serve more at once, raise its hard limit (ulimit -Hn)."
        )
        with suppress(OSError):
            connection.send(_REFUSAL)
            connection.shutdown(socket.SHUT_WR)
        # Closing at once would reset the connection, perhaps before the client has read this.
        self._refused.append(connection)
        if len(self._refused) > _LINGERING:
            _close_gently(self._refused.popleft())

    def close(self) -> None:
        while self._refused:
            _close_gently(self._refused.pop())
        if self._spare:
            self._spare.close()
            self._spare = None


def _close_gently(connection: socket.socket) -> None:
    with connection, suppress(OSError):
        connection.recv(65536)


class _Embedded(uvicorn.Server):
    """A uvicorn server that leaves signals to the process's owner, and sleeps while it is idle."""

    def __init__(self, env: Env, app: App, listening: socket.socket) -> None:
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
            timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS + 1,
        )
        super().__init__(config)
        self.stop = asyncio.Event()
        self.port_closing = asyncio.Event()
        self.port_closed = asyncio.Event()
        self._env = env
        self._listening = listening

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        with closing(_Acceptor(self._env, self._listening)) as acceptor:
            async with asyncio.TaskGroup() as group:
                accepting = group.create_task(self._accept(acceptor, group))
                await self.port_closing.wait()
                accepting.cancel()
                await asyncio.wait([accepting])
                # Closing resets whoever the system has let in, and their requests with them.
                last = []
                with self._listening, suppress(OSError):
                    while True:
                        last.append(self._listening.accept()[0])
                for connection in last:
                    group.create_task(self._connect(connection))
        self.port_closed.set()
        await self.stop.wait()

    async def _accept(self, acceptor: _Acceptor, group: asyncio.TaskGroup) -> None:
        while connection := await acceptor.accept():
            group.create_task(self._connect(connection))

    def _protocol(self) -> Any:
        return cast(Any, self.config.http_protocol_class)(self.config, self.server_state, {})

    async def _connect(self, connection: socket.socket) -> None:
        try:
            await self._env.loop.connect_accepted_socket(self._protocol, connection)
        except OSError:
            connection.close()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        timer = self._env.loop.call_later(_SHUTDOWN_SECONDS, self._drop_connections)
        try:
            await super().shutdown(sockets)
        finally:
            timer.cancel()

    def _drop_connections(self) -> None:
        """Those of clients that neither finish their request nor read their reply."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _is_idle(connection: Any) -> bool:
    return connection.cycle is None or connection.cycle.response_complete


def _has_call(connection: Any) -> bool:
    """Whether a request awaits its reply. A stream that only listens has none to await."""
    if _is_idle(connection):
        return bool(connection.transport.get_write_buffer_size())
    scope = connection.cycle.scope
    is_stream = (b"mcp-method", b"subscriptions/listen") in scope["headers"]
    return scope["method"] == "POST" and not is_stream


class Listener:
    """The `McpListener`. The port accepts connections from the moment that this is made."""

    def __init__(self, env: Env, app: App, listening: socket.socket, token: str) -> None:
        self.url = f"http://{authority(listening)}{app.path}"
        self.token = token
        self._app = app
        self._listening = listening
        self._server = _Embedded(env, app, listening)
        self._running = env.create_task(self._serve(listening))

    async def _serve(self, listening: socket.socket) -> None:
        with listening:
            await self._server.serve([])

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def __repr__(self) -> str:
        return f"<McpListener {self.url}>"

    async def drain(self, delay: float, seconds: float, is_last: Callable[[], bool]) -> bool:
        """Close the port after `delay`, and say whether the calls have ended within `seconds`.

        No call is refused with a status, since a proxy repeats a POST only if it was never sent.
        `is_last` says that no other process goes on serving the port.
        """
        state = self._server.server_state
        self._app.probes.is_draining = state.lame_duck = True
        for connection in state.connections:
            connection.retire(_RETIRE_SECONDS)
        await asyncio.sleep(delay + _LOOK_SECONDS)
        began = time.monotonic()
        # An answer is a new request. Half of the time is left for the calls that come meanwhile.
        while self._app.calls.awaits_answer and time.monotonic() < began + seconds / 2:
            await asyncio.sleep(_LOOK_SECONDS)
        if is_last():
            refuse_more(self._listening)
            await asyncio.sleep(_LOOK_SECONDS)  # For the handshakes that have begun.
        self._server.port_closing.set()
        await self._server.port_closed.wait()
        retired = time.monotonic() + _RETIRE_SECONDS
        while True:
            now, idle = time.monotonic(), list(filter(_is_idle, state.connections))
            for connection in idle if now > retired else ():
                connection.shutdown()
            is_busy = self._app.calls.is_busy or any(map(_has_call, state.connections))
            if now >= began + seconds or not (is_busy or idle):
                return not is_busy
            await asyncio.sleep(_LOOK_SECONDS)

    async def close(self) -> None:
        await self._app.close()
        self._server.port_closing.set()
        self._server.stop.set()
        await asyncio.wait([self._running])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
