"""One HTTP request to the SDK, and the reply that its client gets."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, cast

from mcp.server.streamable_http import check_accept_headers
from mcp_types import LOG_LEVEL_META_KEY
from starlette.requests import Request as HttpRequest

from . import large
from .wire import Request, is_modern

if TYPE_CHECKING:
    from mcp_types import JSONRPCMessage
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

EXCHANGE = "hostcore.exchange"
"""The key, in an ASGI scope, of its `Exchange` while that runs."""
QUICK_SECONDS = 0.02
KEEP_ALIVE_SECONDS = 15

asking: ContextVar[Exchange | None] = ContextVar("asking", default=None)
"""The exchange of the call for which this task is putting a question to the client."""

_JSON, _STREAM = b"application/json", b"text/event-stream"
_UNBUFFERED = (b"cache-control", b"no-cache, no-transform"), (b"x-accel-buffering", b"no")
_EVENT = b"event: message\r\ndata: %b\r\n\r\n"


def exchange_of(request: Request) -> Exchange | None:
    """A request's exchange, if it came over HTTP and has not ended."""
    return None if request.request is None else request.request.scope.get(EXCHANGE)


class Exchange:
    """A request to the SDK in its JSON mode, whose reply becomes a stream only when it has to.

    In its other mode the SDK readies a stream and several tasks, which costs more than most calls.
    In this one it sends nothing before the result, and notices no client leaving. Both are added
    here. `read` has the messages that have been received already, and are to be given again.
    """

    def __init__(
        self,
        scope: Scope,
        read: list[Message],
        receive: Receive,
        send: Send,
        on_rejection: Callable[[Scope, bytes, bytes], Awaitable[None]],
    ) -> None:
        self.headers = [*_UNBUFFERED]
        """Those of a reply that begins before the SDK's does."""
        self.request: Request | None = None
        """The SDK's record of it, once the transport has passed it on."""
        self._scope = scope
        self._unread = read
        self._receive = receive
        self._send = send
        self._on_rejection = on_rejection
        self._body: list[bytes] = []
        self._chunks: list[bytes] = []
        self._begun_as: bytes | None = None
        self._is_rejected = self._is_answered = self._has_left = False
        self._turn = asyncio.Lock()
        self._task = cast("asyncio.Task[None]", asyncio.current_task())
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None

    @cached_property
    def may_stream(self) -> bool:
        """Whether the client takes an event stream."""
        return check_accept_headers(HttpRequest(self._scope))[1]

    async def run(self, app: ASGIApp, is_stream: bool) -> None:
        """`is_stream` says that the SDK answers with a stream of its own, and watches that."""
        self._is_answered = is_stream
        self._scope.update({EXCHANGE: self, large.RESULT: self._chunks})
        try:
            await app(self._scope, self._next_message, self._reply)
        except asyncio.CancelledError:
            if not self._has_left or self._task.uncancel():  # Someone else has cancelled it.
                raise
            if not self._begun_as:  # Middleware may take a missing reply for a fault.
                await self._send({"type": "http.response.start", "status": 400})
            await self._send({"type": "http.response.body"})
        finally:
            self._end_early_messages()
            # The SDK may refer to this request for as long as its session lasts.
            del self._scope[EXCHANGE], self._scope[large.RESULT]
            self.request = None
            self._body.clear()
            self._chunks.clear()

    async def tell(self, message: JSONRPCMessage) -> None:
        """Send a notice or a question before the result, unless the client cannot get it."""
        if self.may_stream and self._begun_as != _JSON:
            text = message.model_dump_json(by_alias=True, exclude_unset=True)
            await self._send_early(_STREAM, _EVENT % text.encode())

    async def _send_early(self, kind: bytes, body: bytes) -> None:
        if is_first := not (self._begun_as or self._is_answered):
            self._begun_as = kind
        async with self._turn:
            if is_first:
                headers = [(b"content-type", kind), *self.headers]
                await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            if not self._is_answered:
                await self._send({"type": "http.response.body", "body": body, "more_body": True})

    def _end_early_messages(self) -> None:
        self._is_answered = True
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None

    async def _next_message(self) -> Message:
        message = self._unread.pop(0) if self._unread else await self._receive()
        self._body.append(message.get("body", b""))
        if not (message.get("more_body") or self._is_answered or self._watcher):
            self._watcher = self._task.get_loop().call_later(QUICK_SECONDS, self._start_watching)
        return message

    def _start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._until_client_leaves())

    async def _until_client_leaves(self) -> None:
        left = asyncio.ensure_future(self._receive())
        try:
            while not (await asyncio.wait([left], timeout=KEEP_ALIVE_SECONDS))[0]:
                # The SDK's client refuses an event over 1 MiB, and JSON may start with white space.
                if self._begun_as != _JSON and self.may_stream and self._may_have_notices():
                    await self._send_early(_STREAM, b": ping\r\n\r\n")
                else:
                    await self._send_early(_JSON, b" ")
        except OSError:
            pass  # How some servers say that the client has left.
        finally:
            left.cancel()
        self._has_left = True
        self._task.cancel()

    def _may_have_notices(self) -> bool:
        """From 2026-07-28, a request gets only those that it has asked for."""
        if not (self.request and is_modern(self.request)):
            return True
        meta = (self.request.params or {}).get("_meta", ())
        return "progressToken" in meta or LOG_LEVEL_META_KEY in meta

    async def _reply(self, message: Message) -> None:
        if "status" in message:
            self._is_rejected = message["status"] == 400 and not self.request
            if self._begun_as:
                async with self._turn:
                    return self._end_early_messages()
            self._end_early_messages()
            return await self._send(self._with_length(message) if self._chunks else message)
        body = message.get("body", b"")
        if self._is_rejected:
            await self._on_rejection(self._scope, b"".join(self._body), body)
        if self._begun_as == _STREAM:
            message = {**message, "body": _EVENT % body}
        return await (self._send_large if self._chunks else self._send)(message)

    def _with_length(self, start: Message) -> Message:
        more = sum(map(len, self._chunks)) - len(large.STAND_IN)
        headers = [
            (name, b"%d" % (int(value) + more) if name == b"content-length" else value)
            for name, value in start["headers"]
        ]
        return {**start, "headers": headers}

    async def _send_large(self, message: Message) -> None:
        """Send the reply, with the chunks of its result in the stand-in's place."""
        before, stand_in, after = message.get("body", b"").partition(large.STAND_IN)
        if stand_in:
            self._chunks[0] = before + self._chunks[0]
            while self._chunks[1:]:
                await self._send({**message, "body": self._chunks.pop(0), "more_body": True})
                await asyncio.sleep(0)
            message = {**message, "body": self._chunks.pop() + after}
        await self._send(message)
