"""MCP over HTTP: the ASGI application."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, cast

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hostcore import Env, HostcoreError, http
from hostcore_hookspecs.api.activity import ActivityLog

from . import large
from .authentication import Authentication
from .calls import DISPATCHED, Refusals
from .handshakes import Handshakes
from .identity import IDENTITY, NotAdmittedError, principal_in
from .listener import descriptor_limit
from .ports import HOST
from .probes import Probes
from .server import CatalogServer
from .shares import Streams

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_SESSIONS = 10_000
IDLE_SECONDS = 30 * 60
QUICK_SECONDS = 0.02
KEEP_ALIVE_SECONDS = 15

_LOOPBACK = (HOST, "localhost", "[::1]")
_DESCRIPTORS = 65_536
_stopped = partial(PlainTextResponse, "This server has stopped.", 503)
_LISTEN = b"subscriptions/listen"
_MODERN = {version.encode() for version in MODERN_PROTOCOL_VERSIONS}
_HEADERS = [(b"content-type", b"application/json"), (b"x-accel-buffering", b"no")]
_REPLY = re.compile(
    rb"event: message\r\ndata: "
    rb'(\{"jsonrpc":"2.0","id":(?:\d+|"[^"]*"),"(?:result|error)":.*)\r\n\r\n'
)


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
        manager = partial(
            StreamableHTTPSessionManager,
            server,
            stateless=server.stateless,
            security_settings=security,
            max_request_body_size=MAX_BODY_BYTES,
            max_sessions=MAX_SESSIONS,
            session_idle_timeout=None,
        )
        self._plain, self._streaming = manager(json_response=True), manager()
        self._handshakes = Handshakes(
            self._streaming.asgi_app, server.sessions, MAX_SESSIONS, IDLE_SECONDS
        )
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
        async with self._plain.run(), self._streaming.run():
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
        reply = _LargeReply(send)
        scope[large.RESULT] = reply.chunks
        tap = _RejectionTap(self._server.refusals, scope, read, receive, reply.send)
        try:
            await self._route(scope, headers, tap)
        except RuntimeError:
            if not self._closed.is_set():  # Else the SDK stopped while the body was coming.
                raise
            await _stopped()(scope, receive, send)
        finally:
            # The SDK may refer to this request for as long as its session lasts.
            del scope[large.RESULT]
            reply.chunks.clear()
            tap.forget()

    async def _route(self, scope: Scope, headers: dict[bytes, bytes], tap: _RejectionTap) -> None:
        """Give a request to the SDK in JSON mode, unless its reply may need a stream.

        In its other mode the SDK readies a stream and two tasks, which costs more than most calls.
        """
        is_older = headers.get(b"mcp-protocol-version") not in _MODERN
        if not is_older and headers.get(b"mcp-method") == b"tools/call":
            first = await tap.peek()
            body = first.get("body", b"")
            if not (first.get("more_body") or b"progressToken" in body or b"logLevel" in body):
                await _JsonExchange(tap.receive, tap.send).run(self._plain.asgi_app, scope)
                return
        send: Send = _SingleReply(tap.send) if is_older and scope["method"] == "POST" else tap.send
        app = (
            self._handshakes
            if is_older and not self._server.stateless
            else self._streaming.asgi_app
        )
        await app(scope, tap.receive, send)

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


class _RejectionTap:
    """One request's `receive` and `send`, which record it if the transport turns it away.

    `read` has the messages that have been received already, and are to be given again.
    """

    def __init__(
        self, refusals: Refusals, scope: Scope, read: list[Message], receive: Receive, send: Send
    ) -> None:
        self._refusals = refusals
        self._scope = scope
        self._receive = receive
        self._send = send
        self._body: list[bytes] = [message.get("body", b"") for message in read]
        self._unread = read
        self._is_rejected = False

    async def peek(self) -> Message:
        """The next message, which `receive` will give again."""
        self._unread.insert(0, await self.receive())
        return self._unread[0]

    async def receive(self) -> Message:
        if self._unread:
            return self._unread.pop(0)
        message = await self._receive()
        self._body.append(message.get("body", b""))
        return message

    async def send(self, message: Message) -> None:
        if self._is_rejected:
            body, reply = b"".join(self._body), message.get("body", b"")
            await self._refusals.record_rejected(principal_in(self._scope), body, reply)
        self._is_rejected = message.get("status") == 400 and DISPATCHED not in self._scope
        await self._send(message)

    def forget(self) -> None:
        self._body.clear()


class _LargeReply:
    """One request's `send`, which puts the `chunks` of a large result in its stand-in's place."""

    def __init__(self, send: Send) -> None:
        self.chunks: list[bytes] = []
        self._send = send
        self._is_sending = False

    def send(self, message: Message) -> Awaitable[None]:
        return self._send_large(message) if self.chunks else self._send(message)

    async def _send_large(self, message: Message) -> None:
        if self._is_sending:
            return  # A sign of life, which would land inside the result.
        more = sum(map(len, self.chunks)) - len(large.STAND_IN)
        if "headers" in message:
            headers = [
                (name, b"%d" % (int(value) + more) if name == b"content-length" else value)
                for name, value in message["headers"]
            ]
            message = {**message, "headers": headers}
        before, stand_in, after = message.get("body", b"").partition(large.STAND_IN)
        if stand_in:
            self._is_sending = True
            self.chunks[0] = before + self.chunks[0]
            while self.chunks[1:]:
                await self._send({**message, "body": self.chunks.pop(0), "more_body": True})
                await asyncio.sleep(0)
            message = {**message, "body": self.chunks.pop() + after}
        await self._send(message)


class _JsonExchange:
    """A call in the SDK's JSON mode, which notices no client leaving and sends no sign of life.

    Both are added here, for only those calls that take long enough to need them.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._begun = False
        self._has_left = False
        self._task = cast("asyncio.Task[None]", asyncio.current_task())
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] = (
            asyncio.get_running_loop().call_later(QUICK_SECONDS, self._start_watching)
        )

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        try:
            await app(scope, self._receive, self._reply)
        except asyncio.CancelledError:
            if not self._has_left or self._task.uncancel():  # Someone else has cancelled it.
                raise
            # Nobody gets it, but middleware may take a missing reply for a fault.
            await self._reply({"type": "http.response.start", "status": 400})
            await self._reply({"type": "http.response.body"})
        finally:
            self._watcher.cancel()

    def _start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._until_client_leaves())

    async def _until_client_leaves(self) -> None:
        left = asyncio.ensure_future(self._receive())
        try:
            while not (await asyncio.wait([left], timeout=KEEP_ALIVE_SECONDS))[0]:
                await self._begin(
                    {"type": "http.response.start", "status": 200, "headers": _HEADERS}
                )
                # JSON may start with any amount of white space.
                await self._send({"type": "http.response.body", "body": b" ", "more_body": True})
        except OSError:
            pass  # How some servers say that the client has left.
        finally:
            left.cancel()
        self._has_left = True
        self._task.cancel()

    async def _begin(self, start: Message) -> None:
        if not self._begun:
            self._begun = True
            await self._send(start)

    async def _reply(self, message: Message) -> None:
        self._watcher.cancel()
        await (self._begin if message["type"] == "http.response.start" else self._send)(message)


class _SingleReply:
    """An ASGI `send` that puts JSON in place of an event stream with nothing but the reply.

    Before 2026-07-28 the SDK opens a stream for every request. Its client hangs up on a stream at
    the reply, and so pays for a new connection with each call; it also refuses an event over 1 MiB.
    """

    def __init__(self, send: Send) -> None:
        self._send = send
        self._start: Message | None = None
        self._replied = False

    async def __call__(self, message: Message) -> None:
        if dict(message.get("headers", ())).get(b"content-type") == b"text/event-stream":
            self._start = message
        elif self._start:
            start, self._start = self._start, None
            if reply := _REPLY.fullmatch(message.get("body", b"")):
                self._replied = True
                headers = {
                    **dict(start["headers"]),
                    b"content-type": b"application/json",
                    b"content-length": b"%d" % len(body := reply[1]),
                }
                start = {**start, "headers": list(headers.items())}
                message = {"type": "http.response.body", "body": body}
            await self._send(start)
            await self._send(message)
        elif not self._replied:
            await self._send(message)
