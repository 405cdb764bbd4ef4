"""HTTP sessions before 2026-07-28, which begin with a handshake and are often never ended.

The SDK holds tasks and about 60 kB for each. So only a few idle ones stay with it. Of the others
the handshake is kept, and is repeated to the SDK if the client comes back.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any, Self

import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.runner import serve_connection
from mcp.server.streamable_http import StreamableHTTPServerTransport
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.shared.transport_context import TransportContext
from starlette.responses import JSONResponse

from .exchange import EXCHANGE, asking
from .identity import IDENTITY, owner_in
from .sessions import CLIENT, Client
from .shares import FairTable

if TYPE_CHECKING:
    from mcp.server.transport_security import TransportSecuritySettings
    from mcp.shared.message import SessionMessage
    from starlette.types import Message, Receive, Scope, Send

    from .server import CatalogServer

MAX_IDLE_OPEN = 50

_LAST_REPLIES_SECONDS, _LOOK_SECONDS = 1, 0.01
_ID = b"mcp-session-id"
_INITIALIZED = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'
_HEADERS = {
    b"host": b"localhost",
    b"accept": b"application/json, text/event-stream",
    b"content-type": b"application/json",
}
_MAY_ASK = TransportContext(kind="streamable-http", can_send_request=True)


def _refusal(status: int, code: int, message: str) -> JSONResponse:
    error = {"code": code, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status)


class _Outgoing:
    """A transport's write stream. A call's questions, which JSON mode drops, go to its exchange."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def send(self, item: SessionMessage, /) -> None:
        if getattr(item.metadata, "related_request_id", None) is None:
            await self._stream.send(item)
        elif exchange := asking.get():
            await exchange.tell(item.message)

    async def aclose(self, *_: object) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    __aexit__ = aclose


class _HttpClient(Client):
    """A client whose session has the `id`. While that is open in the SDK, it has a `transport`."""

    def __init__(self, owner: str | None) -> None:
        super().__init__(owner)
        self.id = secrets.token_hex(16).encode()
        self.transport: StreamableHTTPServerTransport | None = None
        self.initialize = b""
        self.requests = 0
        self.expiry: asyncio.TimerHandle | None = None
        self.resuming = asyncio.Lock()


class Handshakes:
    """The ASGI application of such sessions. It decides whose last how long."""

    def __init__(
        self,
        server: CatalogServer,
        security: TransportSecuritySettings,
        most: int,
        idle_seconds: float,
    ) -> None:
        self._server = server
        self._security = security
        self._most = most
        self._idle_seconds = idle_seconds
        self._clients: dict[bytes, _HttpClient] = {}
        # Each in the order in which its clients became idle.
        self._idle: dict[_HttpClient, None] = {}
        self._suspended: FairTable[bytes, _HttpClient] = FairTable(most)
        self._running: set[asyncio.Task[None]] = set()
        self._open_count = self._unanswered = 0
        self._is_closed = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        id, owner = dict(scope["headers"]).get(_ID), owner_in(scope)
        client = _HttpClient(owner) if id is None else self._clients.get(id)
        if self._is_closed:
            await _refusal(503, types.INTERNAL_ERROR, "Server stopped")(scope, receive, send)
        # Another person's session is like one that has ended.
        elif not client or client.session.owner != owner:
            await _refusal(404, types.INVALID_REQUEST, "Session not found")(scope, receive, send)
        elif not client.transport and self._open_count >= self._most:
            full = _refusal(503, types.INTERNAL_ERROR, "Too many open sessions")
            await full(scope, receive, send)
        else:
            self._clients[client.id] = client
            self._hold(client)
            self._unanswered += (is_post := scope["method"] == "POST")
            try:
                await (self._open if id is None else self._serve)(client, scope, receive, send)
            finally:
                self._unanswered -= is_post
                if not client.initialize or (client.transport and client.transport.is_terminated):
                    self._end(client)
                self._release(client)

    async def _open(self, client: _HttpClient, scope: Scope, receive: Receive, send: Send) -> None:
        body: list[bytes] = []

        async def keep_body() -> Message:
            body.append((message := await receive()).get("body", b""))
            return message

        async def note_success(message: Message) -> None:
            if message.get("status") == 200:
                client.initialize = b"".join(body)
            await send(message)

        scope[EXCHANGE].headers.append((_ID, client.id))
        await (await self._connect(client)).handle_request(scope, keep_body, note_success)

    async def _serve(self, client: _HttpClient, scope: Scope, receive: Receive, send: Send) -> None:
        scope[CLIENT] = client
        async with client.resuming:
            if not (transport := client.transport):
                transport = await self._connect(client)
                for body in (client.initialize, _INITIALIZED):
                    await _post(transport, client, scope, body)
        await transport.handle_request(scope, receive, send)

    async def _connect(self, client: _HttpClient) -> StreamableHTTPServerTransport:
        """Open the client's session in the SDK."""
        transport = client.transport = StreamableHTTPServerTransport(
            client.id.decode(), is_json_response_enabled=True, security_settings=self._security
        )
        self._open_count += 1
        is_ready = asyncio.Event()

        async def run() -> None:
            async with transport.connect() as (read, write):
                dispatcher = JSONRPCDispatcher(
                    read,
                    _Outgoing(write),
                    transport_builder=lambda _: _MAY_ASK,
                    inline_methods=frozenset({"initialize"}),
                )
                link = Connection.for_loop(dispatcher, session_id=transport.mcp_session_id)
                is_ready.set()
                await serve_connection(self._server, dispatcher, connection=link, lifespan_state={})

        self._start(run())
        await is_ready.wait()
        return transport

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._running.add(task := asyncio.create_task(work, context=Context()))
        task.add_done_callback(self._running.discard)

    def _hold(self, client: _HttpClient) -> None:
        client.requests += 1
        self._idle.pop(client, None)
        self._suspended.pop(client.session.owner, client.id)
        if client.expiry:
            client.expiry.cancel()
            client.expiry = None

    def _release(self, client: _HttpClient) -> None:
        client.requests -= 1
        if client.requests or client.id not in self._clients:
            return
        loop = asyncio.get_running_loop()
        # In an empty context, or the timer would keep the last request's alive.
        client.expiry = loop.call_later(self._idle_seconds, self._end, client, context=Context())
        self._idle[client] = None
        if len(self._idle) > MAX_IDLE_OPEN:
            # A call goes on when its connection is lost, and would end with the SDK's session.
            if oldest := next((each for each in self._idle if not each.running_calls), None):
                del self._idle[oldest]
                self._close_in_sdk(oldest)
                if ended := self._suspended.put(oldest.session.owner, oldest.id, oldest):
                    self._end(ended)

    def _close_in_sdk(self, client: _HttpClient) -> None:
        if client.transport:
            self._open_count -= 1
            self._start(client.transport.terminate())
        client.transport = None

    def _end(self, client: _HttpClient) -> None:
        if self._clients.pop(client.id, None):
            self._hold(client)
            self._close_in_sdk(client)
            client.end_subscriptions()
            self._server.sessions.end_soon(client.session)

    async def close(self) -> None:
        """End every session, once the calls that have been stopped have said so."""
        self._is_closed = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPLIES_SECONDS):
                while self._unanswered:
                    await asyncio.sleep(_LOOK_SECONDS)
        for client in list(self._clients.values()):
            self._end(client)
        await asyncio.gather(*self._running)


async def _post(
    transport: StreamableHTTPServerTransport, client: _HttpClient, like: Scope, body: bytes
) -> None:
    """Make a request in a client's place, as the person who has made the one that it is `like`."""

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async def send(_: Message) -> None:
        """Nobody waits for the reply."""

    headers = [*_HEADERS.items(), (_ID, client.id)]
    scope = {"type": "http", "method": "POST", "path": "/", "headers": headers}
    await transport.handle_request(
        {**scope, CLIENT: client, IDENTITY: like[IDENTITY]}, receive, send
    )
