"""HTTP sessions before 2026-07-28, which begin with a handshake and are often never ended.

The SDK holds tasks and about 60 kB for each. So only a few idle ones stay with it. Of the others
the handshake is kept, and is repeated to the SDK if the client comes back.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

from .identity import IDENTITY, Identity, owner_in
from .sessions import CLIENT, Client, Sessions
from .shares import FairTable

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_IDLE_OPEN = 50

_ID = b"mcp-session-id"
_INITIALIZED = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'
_HEADERS = {
    b"host": b"localhost",
    b"accept": b"application/json, text/event-stream",
    b"content-type": b"application/json",
}


class _HttpClient(Client):
    """A client whose session has the `id`. The SDK knows it as `sdk_id`, or for now not at all."""

    def __init__(self, id: bytes, owner: str | None, initialize: bytes) -> None:
        super().__init__(owner)
        self.id = id
        self.sdk_id: bytes | None = id
        self.initialize = initialize
        self.requests = 0
        self.expiry: asyncio.TimerHandle | None = None
        self.resuming = asyncio.Lock()


class Handshakes:
    """ASGI middleware around the SDK's stateful `app`. It decides whose sessions last how long."""

    def __init__(self, app: ASGIApp, sessions: Sessions, most: int, idle_seconds: float) -> None:
        self._app = app
        self._sessions = sessions
        self._idle_seconds = idle_seconds
        self._clients: dict[bytes, _HttpClient] = {}
        # Each in the order in which its clients became idle.
        self._idle: dict[_HttpClient, None] = {}
        self._suspended: FairTable[bytes, _HttpClient] = FairTable(most)
        self._closing: set[asyncio.Task[object]] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if _ID not in headers:
            await self._open(scope, receive, send)
        elif (client := self._clients.get(headers[_ID])) and (
            client.session.owner == owner_in(scope)
        ):
            self._hold(client)
            try:
                await self._serve(client, scope, receive, send)
            finally:
                self._release(client)
        else:  # Another person's session is like one that has ended: the SDK answers 404.
            scope.update(_with_id(scope, b"unknown"))
            await self._app(scope, receive, send)

    async def _open(self, scope: Scope, receive: Receive, send: Send) -> None:
        body: list[bytes] = []
        client: _HttpClient | None = None

        async def keep_body() -> Message:
            body.append((message := await receive()).get("body", b""))
            return message

        async def note_id(message: Message) -> None:
            nonlocal client
            if message.get("status") == 200 and (id := dict(message["headers"]).get(_ID)):
                client = self._clients[id] = _HttpClient(id, owner_in(scope), b"".join(body))
                self._hold(client)
            await send(message)

        try:
            await self._app(scope, keep_body, note_id)
        finally:
            if client:
                self._release(client)

    async def _serve(self, client: _HttpClient, scope: Scope, receive: Receive, send: Send) -> None:
        if client.sdk_id is None:
            async with client.resuming:
                post = partial(self._ask, "POST", scope[IDENTITY])
                if not client.sdk_id and (id := await post(None, client.initialize)):
                    await post(id, _INITIALIZED, client)
                    client.sdk_id = id

        def send_as_known(message: Message) -> Awaitable[None]:
            if "status" in message:
                if scope["method"] == "DELETE" and message["status"] == 200:
                    client.sdk_id = None
                    self._end(client)
                message = _with_id(message, client.id)
            return send(message)

        scope.update(_with_id(scope, client.sdk_id or client.id), **{CLIENT: client})
        await self._app(scope, receive, send_as_known)

    async def _ask(
        self,
        method: str,
        identity: Identity | None,
        id: bytes | None,
        body: bytes = b"",
        client: Client | None = None,
    ) -> bytes | None:
        """Make a request in a client's place. Gives the session id of a successful reply."""
        unread: asyncio.Queue[Message] = asyncio.Queue()
        unread.put_nowait({"type": "http.request", "body": body})
        replied: dict[bytes, bytes] = {}

        async def send(message: Message) -> None:
            replied.update(message["headers"] if message.get("status") == 200 else ())

        headers = [*_HEADERS.items(), *([(_ID, id)] if id else [])]
        scope = {"type": "http", "method": method, "path": "/", "headers": headers}
        await self._app({**scope, CLIENT: client, IDENTITY: identity}, unread.get, send)
        return replied.get(_ID)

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
        if client.sdk_id:
            task = asyncio.create_task(self._ask("DELETE", None, client.sdk_id))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
        client.sdk_id = None

    def _end(self, client: _HttpClient) -> None:
        if self._clients.pop(client.id, None):
            self._hold(client)
            self._close_in_sdk(client)
            client.end_subscriptions()
            self._sessions.end_soon(client.session)

    async def close(self) -> None:
        """End every session. The SDK closes its own when it stops."""
        for client in list(self._clients.values()):
            client.sdk_id = None
            self._end(client)
        await asyncio.gather(*self._closing)


def _with_id(message: Message, id: bytes) -> Message:
    headers = [(name, id if name == _ID else value) for name, value in message["headers"]]
    return {**message, "headers": headers}
