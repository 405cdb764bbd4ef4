"""MCP on standard input and output. The pipes are taken first, so the SDK is imported late."""

from __future__ import annotations

import asyncio
import json
import os
import select
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self, cast

if TYPE_CHECKING:
    from mcp.server.context import CallNext, HandlerResult
    from mcp.shared.message import SessionMessage

    from .server import CatalogServer
    from .wire import Request

MAX_LINE_BYTES = 16 * 1024 * 1024
_READ_BYTES = 64 * 1024
_LAST_ANSWERS_SECONDS = 2
_SETTLE_SECONDS = 0.02
_TOO_LONG = {
    "code": -32600,  # JSON-RPC's "invalid request".
    "message": f"A message may have at most {MAX_LINE_BYTES:,} bytes. Send less.",
}


class Pipes:
    """The protocol's private ends of standard input and output, out of every tool's reach.

    Waking a thread costs more than most calls do, so the loop reads and writes where it cannot
    block. Threads do the rest, such as a file or a Windows pipe. They are daemons on private
    files, so a client that stops writing or reading delays no exit.
    """

    def __init__(self) -> None:
        """Descriptors 0 and 1 stay diverted: a plugin may still print as the process exits."""
        self._in, self._out = os.dup(0), open(os.dup(1), "wb")  # noqa: SIM115
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._queued = self._written = 0

    def start(self, on_data: Callable[[bytes], object]) -> None:
        """Give `on_data` the input as it comes, and no bytes when either pipe has ended."""
        loop = asyncio.get_running_loop()

        def read_once() -> None:
            if not (data := self._read()):
                loop.remove_reader(self._in)
            on_data(data)

        def read_all() -> None:
            for data in iter(self._read, b""):
                loop.call_soon_threadsafe(on_data, data)

        def until_ended(work: Callable[[], None]) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                with suppress(OSError):
                    work()
                loop.call_soon_threadsafe(on_data, b"")

        thread = partial(threading.Thread, target=until_ended, daemon=True)
        try:
            loop.add_reader(self._in, read_once)
        except (OSError, NotImplementedError):
            thread(args=[read_all], name="serve-input").start()
        self._writer = thread(args=[self._write_queued], name="serve-output")
        self._writer.start()

    def on_hang_up(self, callback: Callable[[], None]) -> None:
        """Call back, from a thread, when the client closes the input. A blocked loop would not."""

        if sys.platform == "win32":
            return

        def wait() -> None:
            poll = select.poll()
            poll.register(self._in, select.POLLHUP)
            if any(events & select.POLLHUP for _, events in poll.poll()):
                callback()

        threading.Thread(target=wait, name="serve-hang-up", daemon=True).start()

    def _read(self) -> bytes:
        try:
            return os.read(self._in, _READ_BYTES)
        except OSError:
            return b""

    def write(self, line: bytes) -> None:
        """Send a line or a part of one, in order, without waiting."""
        # After an error the thread tries, and ends the server if the pipe is closed.
        with suppress(OSError, ValueError):
            if self._queued == self._written and self._has_room(len(line)):
                self._write(line)
                return
        self._queued += 1
        self._outbox.put(line)

    def _has_room(self, size: int) -> bool:
        if sys.platform == "win32" or size > select.PIPE_BUF:
            return False
        return any(select.select([], [self._out], [], 0))

    def _write(self, line: bytes) -> None:
        self._out.write(line)
        self._out.flush()

    def _write_queued(self) -> None:
        for line in iter(self._outbox.get, None):
            self._write(line)
            self._written += 1

    def finish(self, seconds: float) -> None:
        """Wait at most so long for the last lines to be written."""
        self._outbox.put(None)
        self._writer.join(seconds)


class _Lines:
    """The pipes, as the text files that the SDK's transport takes."""

    def __init__(self, pipes: Pipes) -> None:
        self._pipes = pipes
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._unanswered = 0
        self._unfinished = bytearray()
        pipes.start(self._on_data)

    def _on_data(self, data: bytes) -> None:
        *ends, start = data.split(b"\n") if data else (b"", b"")
        for end in ends:
            self._add(end)
            if len(self._unfinished) <= MAX_LINE_BYTES and self._unfinished.strip():
                self._lines.put_nowait(bytes(self._unfinished))
            self._unfinished.clear()
        self._add(start)
        if not data:
            self._lines.put_nowait(b"")

    def _add(self, part: bytes) -> None:
        """Keep a part of a line. One that passes the limit is refused, and the rest dropped."""
        if len(self._unfinished) <= MAX_LINE_BYTES:
            self._unfinished += part
            if len(self._unfinished) > MAX_LINE_BYTES:
                refusal = {"jsonrpc": "2.0", "id": None, "error": _TOO_LONG}
                self._pipes.write(f"{json.dumps(refusal)}\n".encode())

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._lines.get():
            yield line.decode("utf-8-sig", "replace")
        # The end of input cancels every call, and a script's last requests come just before it.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ANSWERS_SECONDS):
                await asyncio.sleep(_SETTLE_SECONDS)
                while self._unanswered:
                    await asyncio.sleep(_SETTLE_SECONDS)
                await asyncio.sleep(_SETTLE_SECONDS)

    async def write(self, text: str) -> None:
        self._pipes.write(text.encode())

    async def flush(self) -> None:
        """Each line is flushed as it is written."""

    async def count(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        """Middleware that counts the requests which are owed a reply."""
        owed = ctx.request_id is not None and ctx.method != "subscriptions/listen"
        self._unanswered += owed
        try:
            return await call_next(ctx)
        finally:
            self._unanswered -= owed


class _Replies:
    """The SDK's write stream, without the task and the hand-overs of its own."""

    def __init__(self, pipes: Pipes) -> None:
        from .large import STAND_IN, stdio_chunks

        self._pipes = pipes
        self._stand_in, self._chunks = STAND_IN, stdio_chunks

    async def send(self, item: SessionMessage, /) -> None:
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        before, stand_in, after = f"{text}\n".encode().partition(self._stand_in)
        self._pipes.write(before)
        if stand_in:
            chunks = self._chunks.get()
            for chunk in (*chunks, after):
                self._pipes.write(chunk)
            chunks.clear()

    async def aclose(self, *_: object) -> None:
        """The pipe outlives the stream."""

    async def __aenter__(self) -> Self:
        return self

    __aexit__ = aclose


async def serve_stdio(server: CatalogServer, pipes: Pipes) -> None:
    """Serve until the client closes either pipe."""
    from mcp.server.stdio import stdio_server

    lines = _Lines(pipes)
    server.middleware.append(lines.count)
    try:
        async with stdio_server(cast(Any, lines), cast(Any, lines)) as (read, write), write:
            await server.run(read, _Replies(pipes), server.create_initialization_options())
    finally:
        await server.stop_calls()
        await server.sessions.close()
        pipes.finish(_LAST_ANSWERS_SECONDS)
