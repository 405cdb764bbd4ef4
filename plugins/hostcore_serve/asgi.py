"""MCP over HTTP: the ASGI application."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import RequestBodyLimitMiddleware, TransportSecuritySettings
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hostcore import Env, HostcoreError, http
from hostcore_hookspecs.api.activity import ActivityLog

from .authentication import Authentication
from .exchange import Exchange
from .handshakes import Handshakes
from .identity import IDENTITY, NotAdmittedError
from .listener import descriptor_limit
from .ports import HOST
from .probes import Probes
from .server import CatalogServer
from .shares import Streams

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_SESSIONS = 10_000
IDLE_SECONDS = 30 * 60

_LOOPBACK = (HOST, "localhost", "[::1]")
_DESCRIPTORS = 65_536
_stopped = partial(PlainTextResponse, "This server has stopped.", 503)
_LISTEN = b"subscriptions/listen"
_OLDER = {None, *(version.encode() for version in HANDSHAKE_PROTOCOL_VERSIONS)}


def _at_any_port(option: str, values: Sequence[str], *own: str) -> list[str]:
    if isinstance(values, str):
        raise TypeError(f"{option}= takes a list, such as [{values!r}].")
    return [form for value in (*own, *values) for form in (value, f"{value}:*")]


class App:
    """The `McpApp`. It runs from the moment it is made, as no lifespan reaches a mounted app."""

    def __init__(
        self,
        env: Env,
        server: CatalogServer,
        authentication: Authentication,
        path: str,
        hosts: Sequence[str],
        origins: Sequence[str],
    ) -> None:
        pages = [f"http://{host}" for host in _LOOPBACK]
        public = [http.origin_of(authentication.url)] if authentication.url else []
        names = [*_LOOPBACK, *(re.sub(r"^\w+://|:\d+$", "", origin) for origin in public)]
        security = TransportSecuritySettings(
            allowed_hosts=_at_any_port("hosts", hosts, *names),
            allowed_origins=[*_at_any_port("origins", origins, *pages), *public],
        )
        self._sessionless = StreamableHTTPSessionManager(
            server,
            stateless=True,
            json_response=True,
            security_settings=security,
            max_request_body_size=MAX_BODY_BYTES,
        )
        self._handshakes = Handshakes(server, security, MAX_SESSIONS, IDLE_SECONDS)
        self._in_session = RequestBodyLimitMiddleware(self._handshakes, MAX_BODY_BYTES)
        self.path = path
        self.calls = server.calls
        self.probes = Probes(env, authentication.shared_token, self._is_ready)
        self._server = server
        self._authentication = authentication
        self._streams = Streams()
        self._loop = env.loop
        self._started = asyncio.Event()
        self._closed = asyncio.Event()
        self._running = env.create_task(self._run())

    async def _is_ready(self) -> bool:
        return not self._closed.is_set() and await self._authentication.is_ready()

    async def _run(self) -> None:
        async with self._sessionless.run():
            self._started.set()
            await self._closed.wait()
            self._authentication.close()
            await self._server.stop_calls()
            await self._handshakes.close()
            await self._server.sessions.close()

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
        elif other := self._other_reply(scope):
            await other(scope, receive, send)
        else:
            try:
                await self._admit({**scope}, receive, send)
            except NotAdmittedError as error:
                await self._authentication.refusal(error)(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(reversed(scope["headers"]))  # Of two with one name the SDK reads the first.
        read: list[Message] = []

        async def peek() -> Message:
            read.append(await receive())
            return read[-1]

        credentials = headers.get(b"authorization", b"")
        identity = scope[IDENTITY] = await self._authentication.identify(scope, credentials, peek)
        # Tools can reach their request, and have no business with this.
        scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"authorization"]
        serve = partial(self._serve, scope, headers, read)
        if identity and (scope["method"] == "GET" or headers.get(b"mcp-method") == _LISTEN):
            await self._streams.serve(identity, serve, receive, send)
        else:
            await serve(receive, send)

    async def _serve(
        self,
        scope: Scope,
        headers: dict[bytes, bytes],
        read: list[Message],
        receive: Receive,
        send: Send,
    ) -> None:
        await self._started.wait()
        is_older = headers.get(b"mcp-protocol-version") in _OLDER
        has_session = is_older and not self._server.stateless
        is_listening = not is_older and headers.get(b"mcp-method") == _LISTEN
        try:
            await Exchange(scope, read, receive, send, self._server.refusals.record_rejected).run(
                self._in_session if has_session else self._sessionless.asgi_app,
                is_stream=is_listening or scope["method"] != "POST",
            )
        except RuntimeError:
            if not self._closed.is_set():  # Else the SDK stopped while the body was coming.
                raise
            await _stopped()(scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        await self.close()

    def _other_reply(self, scope: Scope) -> ASGIApp | None:
        """The reply to a request that is not for MCP, or comes too late."""
        path, paths = scope["path"].rstrip("/"), self._authentication.paths
        if path in paths or path.removeprefix(scope.get("root_path", "")) in paths:
            return _stopped() if self._closed.is_set() else None
        return (
            self.probes.route(scope)
            or self._authentication.metadata(path, scope["method"])
            or PlainTextResponse(f"MCP is served at {self.path}.", 404)
        )

    async def close(self) -> None:
        self._closed.set()
        await asyncio.wait([self._running])


def create_app(project: str | os.PathLike[str] = ".", **options: Any) -> ASGIApp:
    """An application that opens `project` when its server starts. `options` are `mcp_app`'s."""
    opening = asyncio.Lock()
    mounted = AsyncExitStack()

    @asynccontextmanager
    async def lifespan(outer: Starlette) -> AsyncIterator[None]:
        descriptor_limit(_DESCRIPTORS)  # At once, since another server accepts the connections.
        async with Env.open(project) as env:
            if log := env.service(ActivityLog, None):
                log.allow_stdout()
            outer.router.default = env.mcp_app(**options)
            yield

    async def first_request(scope: Scope, receive: Receive, send: Send) -> None:
        """No lifespan reaches an application that is mounted in another."""
        async with opening:
            if app.router.default is first_request:
                await mounted.enter_async_context(lifespan(app))
        await app.router.default(scope, receive, send)

    app = Starlette(lifespan=lifespan)
    app.router.default = first_request
    return app
