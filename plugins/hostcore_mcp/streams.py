"""What stands between a transport and the SDK: repairs to replies, and a brake on floods."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Self

import anyio
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse

from .replies import repaired

# Of the messages that nobody asked for, in one second.
_UNPACED, _MOST_KEPT = 100, 1000
_TURN_SECONDS, _PAUSE_SECONDS = 0.0005, 0.003
_EXPENDABLE = ("notifications/message", "notifications/progress")


class Pacer:
    """Keeps one server's unasked output from taking the event loop from the others."""

    def __init__(self) -> None:
        self._count = 0
        self._second_ends = self._turn_ends = 0.0

    async def admits(self) -> bool:
        """Count a message, and pause if there are many. False for one past the second's limit."""
        if (now := time.monotonic()) > self._second_ends:
            self._count, self._second_ends = 0, now + 1
        self._count += 1
        if self._count > _UNPACED and now > self._turn_ends:
            await asyncio.sleep(_PAUSE_SECONDS)
            self._turn_ends = time.monotonic() + _TURN_SECONDS
        return self._count <= _MOST_KEPT


class _Wrapper:
    """One of a transport's two streams, and the requests that await an answer, by id."""

    def __init__(self, stream: Any, pending: dict[Any, JSONRPCRequest]) -> None:
        self._stream = stream
        self._pending = pending

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()


class _Outgoing(_Wrapper):
    async def send(self, item: SessionMessage) -> None:
        message = item.message
        if type(message) is JSONRPCRequest:
            self._pending[coerce_request_id(message.id)] = message
        elif type(message) is JSONRPCNotification and message.method == "notifications/cancelled":
            self._pending.pop(coerce_request_id((message.params or {})["requestId"]), None)
        await self._stream.send(item)


class _Incoming(_Wrapper):
    def __init__(self, stream: Any, pending: dict[Any, JSONRPCRequest]) -> None:
        super().__init__(stream, pending)
        self._pacer = Pacer()
        self._is_modern = True

    @property
    def last_context(self) -> Any:
        """The SDK runs the handler of a server's question in its request's context."""
        return getattr(self._stream, "last_context", None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage | Exception:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def receive(self) -> SessionMessage | Exception:
        while True:
            item: SessionMessage | Exception = await self._stream.receive()
            if isinstance(item, Exception):
                return item
            # By `type`, since `isinstance` is slow for pydantic's classes.
            message = item.message
            if type(message) is JSONRPCResponse:
                if request := self._pending.pop(coerce_request_id(message.id), None):
                    self._repair(request, message)
                    return item
            elif type(message) is JSONRPCError and message.id is not None:
                if self._pending.pop(coerce_request_id(message.id), None):
                    return item
            if await self._pacer.admits() or getattr(message, "method", "") not in _EXPENDABLE:
                return item

    def _repair(self, request: JSONRPCRequest, answer: JSONRPCResponse) -> None:
        self._is_modern &= request.method != "initialize"
        answer.result = repaired(
            request.method, request.params or {}, answer.result, self._is_modern
        )


@asynccontextmanager
async def tolerant(streams: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
    """A transport's streams for the SDK, whose own middleware would slow every call."""
    pending: dict[Any, JSONRPCRequest] = {}
    async with streams as (incoming, outgoing):
        yield _Incoming(incoming, pending), _Outgoing(outgoing, pending)
