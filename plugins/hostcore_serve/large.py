"""Large messages, kept out of the SDK's hands.

The SDK serialises a result several times, each in one step that stops the loop, and holds on to a
session's last request and reply. So a large result is encoded here, in slices. The SDK sends a
stand-in, and the transport puts the slices in its place.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Iterator
from contextvars import ContextVar
from gc import get_referents
from itertools import islice
from operator import length_hint
from typing import TYPE_CHECKING, Any

from pydantic_core import PydanticSerializationError, to_json

from .wire import Request, encodable

if TYPE_CHECKING:
    from mcp.server.context import CallNext, HandlerResult

SMALL_BYTES = 16_000
RESULT = "hostcore.result"
"""The key, in an ASGI scope, of the list in which the transport wants a large result's chunks."""

_KEY = os.urandom(16).hex()
STAND_IN = to_json({_KEY: 0})
_ITEM_BYTES = 16
_SLICE_ITEMS = 100
_BATCHES_FREED = 50
_WORK_SECONDS = 0.008
_REST_SECONDS = 0.001
_CHUNK_BYTES = 128 * 1024

stdio_chunks: ContextVar[list[bytes]] = ContextVar("chunks")
"""The chunks of the large result that this task is about to send on standard output."""
_structured: ContextVar[Any] = ContextVar("structured", default=None)


def is_small(value: object) -> bool:
    """Whether plain data has about `SMALL_BYTES` of JSON at most. It is quick for any value."""
    level, size = [value], 0
    while level:
        size += len(level) * _ITEM_BYTES
        if size > SMALL_BYTES or (size := size + sum(map(length_hint, level))) > SMALL_BYTES:
            return False
        level = get_referents(*level)  # The items of every list and dict, with no loop in Python.
    return True


def past_validation(result: dict[str, Any]) -> dict[str, Any]:
    """A tool's result less its structured content, which the SDK would copy to check it."""
    if "structuredContent" in result:
        _structured.set(result.pop("structuredContent"))
    return result


async def middleware(ctx: Request, call_next: CallNext) -> HandlerResult:
    """Encode a large result, and let go of large arguments."""
    try:
        result = await call_next(ctx)
    finally:
        _release_arguments(ctx)
    if not isinstance(result, dict):
        return result
    if (structured := _structured.get()) is not None:
        _structured.set(None)
        result["structuredContent"] = structured
    if is_small(result):
        return result
    batches: list[object] = []
    pacer = _Pacer()
    chunks = await _chunks(result, batches, pacer)
    # Freeing a million rows in one step would stop the loop too, so the batches hold them last.
    del result, structured
    while batches:
        del batches[-_BATCHES_FREED:]
        await pacer.pause()
    if ctx.request is None:
        stdio_chunks.set(chunks)
    elif (wanted := ctx.request.scope.get(RESULT)) is not None:  # Else the client has left.
        wanted += chunks
    return {_KEY: 0}


def _release_arguments(ctx: Request) -> None:
    if ctx.request is not None and len(getattr(ctx.request, "_body", b"")) > SMALL_BYTES:
        del ctx.request._body
        if isinstance(arguments := (ctx.params or {}).get("arguments"), dict):
            arguments.clear()  # Handlers have had a copy.


class _Pacer:
    """Gives other tasks and threads their turns during long work on the loop."""

    def __init__(self) -> None:
        self._rest_at = time.monotonic() + _WORK_SECONDS

    async def pause(self) -> None:
        if time.monotonic() < self._rest_at:
            await asyncio.sleep(0)
        else:
            # A loop that never waits takes the interpreter's lock back before any thread can.
            await asyncio.sleep(_REST_SECONDS)
            self._rest_at = time.monotonic() + _WORK_SECONDS


async def _chunks(value: Any, batches: list[object], pacer: _Pacer) -> list[bytes]:
    chunks, chunk = [], bytearray()
    for piece in _pieces(value, batches):
        chunk += piece
        if len(chunk) >= _CHUNK_BYTES:
            chunks.append(bytes(chunk))
            chunk.clear()
            await pacer.pause()
    return [*chunks, bytes(chunk)]


def _pieces(value: Any, batches: list[object]) -> Iterator[bytes]:
    """A value's JSON, in pieces that each take little time. `batches` gets its items."""
    if isinstance(value, str):
        yield b'"'
        for start in range(0, len(value), _CHUNK_BYTES):
            yield _json(value[start : start + _CHUNK_BYTES])[1:-1]
        yield b'"'
    elif isinstance(value, dict | list) and not is_small(value):
        is_object = isinstance(value, dict)
        # Of a few items any may be the large one. Many are taken to be like their neighbours.
        step = _SLICE_ITEMS if len(value) > _SLICE_ITEMS else 1
        items: Iterator[Any] = iter(value.items() if isinstance(value, dict) else value)
        before = b"{" if is_object else b"["
        while batch := list(islice(items, step)):
            if is_small(batch[0]):
                batches.append(batch)
                yield before + _json(dict(batch) if is_object else batch)[1:-1]
            else:
                for item in batch:
                    yield before + (_json({item[0]: 0})[1:-2] if is_object else b"")
                    yield from _pieces(item[1] if is_object else item, batches)
                    before = b","
            before = b","
        yield b"}" if is_object else b"]"
    else:
        yield _json(value)


def _json(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except PydanticSerializationError:
        return to_json(encodable(value), inf_nan_mode="null")
