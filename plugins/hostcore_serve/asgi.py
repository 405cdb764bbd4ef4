"""MCP over HTTP, as an ASGI application."""

from __future__ import annotations

import asyncio
import hmac
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from hostcore import Env, HostcoreError

from .clients import MAX_SESSIONS
from .plain_calls import route
from .server import CatalogServer

PATH = "/mcp"
MAX_BODY_BYTES = 16 * 1024 * 1024
IDLE_SECONDS = 30 * 60
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


def _at_any_port(option: str, values: Sequence[str], *own: str) -> list[str]:
    if isinstance(values, str):
        raise TypeError(f"{option}= takes a list, such as [{values!r}].")
    return [form for value in (*own, *values) for form in (value, f"{value}:*")]


class App:
    """`McpApp`. It runs from the moment it is made, as no lifespan reaches a mounted app."""

    def __init__(
        self,
        env: Env,
        server: CatalogServer,
        token: str,
        hosts: Sequence[str],
        origins: Sequence[str],
    ) -> None:
        local_pages = (f"http://{host}" for host in _LOOPBACK)
        security = TransportSecuritySettings(
            allowed_hosts=_at_any_port("hosts", hosts, *_LOOPBACK),
            allowed_origins=_at_any_port("origins", origins, *local_pages),
        )
        manager = partial(
            StreamableHTTPSessionManager,
            server,
            stateless=server.stateless,
            security_settings=security,
            max_request_body_size=MAX_BODY_BYTES,
            max_sessions=MAX_SESSIONS,
            session_idle_timeout=IDLE_SECONDS,
        )
        self._plain, self._streaming = manager(json_response=True), manager()
        self._server = server
        self._token = token.encode()
        self._loop = env.loop
        self._started = asyncio.Event()
        self._closed = asyncio.Event()
        self._running = env.create_task(self._run())

    async def _run(self) -> None:
        async with self._plain.run(), self._streaming.run():
            self._started.set()
            await self._closed.wait()
            await self._server.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if asyncio.get_running_loop() is not self._loop:
            raise HostcoreError(
                "The application runs on another event loop than its Env. Open the Env inside the "
                "server's loop, or use hostcore_serve.asgi.create_app."
            )
        if scope["type"] == "lifespan":
            await Starlette(lifespan=self._lifespan)(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif refusal := self._refusal(scope):
            await refusal(scope, receive, send)
        else:
            await self._started.wait()
            await route(self._plain.asgi_app, self._streaming.asgi_app, scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        await self.close()

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        path = scope["path"].rstrip("/")
        if PATH not in (path, path.removeprefix(scope.get("root_path", ""))):
            return PlainTextResponse(f"MCP is served at {PATH}.", 404)
        given = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
        scheme, _, token = given.partition(b" ")
        if not (hmac.compare_digest(token.strip(), self._token) and scheme.lower() == b"bearer"):
            advice = "Send this server's token in the header `Authorization: Bearer TOKEN`."
            return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
        if self._closed.is_set():
            return PlainTextResponse("This server has stopped.", 503)
        return None

    async def close(self) -> None:
        self._closed.set()
        await asyncio.wait([self._running])


def create_app(project: str | os.PathLike[str] = ".", **options: Any) -> ASGIApp:
    """An application that opens `project` when its server starts. `options` are `mcp_app`'s."""

    @asynccontextmanager
    async def lifespan(outer: Starlette) -> AsyncIterator[None]:
        async with Env.open(project) as env:
            outer.router.default = env.mcp_app(**options)
            yield

    return Starlette(lifespan=lifespan)
