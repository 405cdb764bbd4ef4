"""The stdio transport, over a child of the `process` plugin."""

from __future__ import annotations

import asyncio
import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import ObjectStream
from mcp.shared.message import SessionMessage
from mcp_types import (
    METHOD_NOT_FOUND,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCRequest,
    JSONRPCResponse,
)

from hostcore import ChildProcess, McpError, ProcessError
from hostcore.text import one_line
from hostcore_hookspecs.api.gateways import gateways

from .errors import NoAnswerError
from .logs import excerpt, without_tokens
from .messages import parsed
from .streams import Pacer

if TYPE_CHECKING:
    from .connection import Connection
    from .launch import Launch

# With `ignore_junk: false`, a stray line is forgiven if a real message follows it within this time.
_JUNK_SECONDS, _BANNER_SECONDS = 2, 5
_PROBE, _PROBE_SECONDS = "server/discover", 3
_LAST_OUTPUT_SECONDS = 0.2
_EXIT_SECONDS = 1
# A revoked server must be gone 2 s after the policy changes, and noticing that takes most of them.
_FAULT_EXIT_SECONDS = 0.4
# Text with no line end of its own, such as a progress bar, before an answer. After a colon or a
# space, the JSON is rather quoted by a log line.
_GLUED = re.compile(r'[^{]*?(?:[^\s:={"\'>]|\r)(?=\{ ?"(?:jsonrpc|id|result|error)")')


class StdioTransport(ObjectStream[SessionMessage]):
    """A child's pipes. It is itself the SDK's streams: queues would cost a quarter of a call."""

    name = "stdio"
    _connection: Connection

    def __init__(self, child: ChildProcess, launch: Launch, legacy: bool) -> None:
        self.is_legacy = legacy
        self._child = child
        self._launch = launch
        self._junk_timer: asyncio.TimerHandle | None = None
        self._has_spoken = False
        self._last_junk = ""
        self._pacer = Pacer()
        self._probe_id: int | str | None = None
        self._probe_deadline: float | None = None
        self._is_backed_up = asyncio.Event()

    @property
    def needs_legacy(self) -> bool:
        """Whether it crashed on the probe, as some do on a first request but `initialize`."""
        is_silent = self._probe_id is not None and not self._has_spoken
        return is_silent and _PROBE in self._child.stderr_tail

    @asynccontextmanager
    async def streams(self, connection: Connection) -> AsyncIterator[Any]:
        self._connection = connection
        self._probe_deadline = asyncio.get_running_loop().time() + _PROBE_SECONDS
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_input)
            tasks.start_soon(self._watch_exit)
            try:
                yield self, self
            finally:
                tasks.cancel_scope.cancel()

    async def receive(self) -> SessionMessage:
        if self._probe_deadline is not None:
            deadline, self._probe_deadline = self._probe_deadline, None
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    return await self._next_message()
            if self.needs_legacy:
                self._connection.fail(f"cannot take {_PROBE}")
            elif self._probe_id is not None:
                # Some servers ignore the probe, and the SDK would wait longer than a listing does.
                # It goes on to `initialize`, and probes again if a newer server was only slow.
                error = ErrorData(code=METHOD_NOT_FOUND, message="No answer")
                return SessionMessage(JSONRPCError(jsonrpc="2.0", id=self._probe_id, error=error))
        return await self._next_message()

    async def _next_message(self) -> SessionMessage:
        try:
            while line := await self._child.readline():
                text = line.decode(errors="replace").removeprefix("\ufeff")
                if (message := parsed(text) or self._after_junk(text)) is None:
                    self._note_junk(text)
                    await self._pacer.admits()
                    continue
                self._has_spoken, self._last_junk = True, ""
                if self._junk_timer:
                    self._junk_timer.cancel()
                    self._junk_timer = None
                return SessionMessage(message)
        except ProcessError:
            self._connection.fail("wrote a line too long to be a message")
        else:
            await self._wait_for_exit()
            self._connection.fail("stopped" if self._child.exit else "closed its output")
        raise anyio.EndOfStream

    def _after_junk(self, line: str) -> JSONRPCMessage | None:
        """The answer that follows other text on one line."""
        if junk := _GLUED.match(line):
            message = parsed(line[junk.end() :])
            if isinstance(message, JSONRPCResponse | JSONRPCError):
                self._launch.log.write(f"[stdout] {junk[0]}")
                return message
        return None

    def _quoted(self, line: str) -> str:
        return repr(one_line(without_tokens(self._launch.masked(line)).strip())[:200])

    def _note_junk(self, line: str) -> None:
        if not line.strip():
            return
        connection, self._last_junk = self._connection, line
        self._launch.log.write(f"[stdout] {line}")

        def fail_if_awaited() -> None:
            self._junk_timer = None
            if connection.is_busy:
                message = (
                    f"The MCP server {self._launch.name!r} wrote {self._quoted(line)} to stdout in "
                    f"place of an answer. Make it log to stderr, or unset "
                    f"{self._launch.key}.ignore_junk."
                )
                # At its start this is as slow as a hang, and listings should not wait twice.
                connection.fail((McpError if connection.is_open else NoAnswerError)(message))

        if not (self._junk_timer or self._launch.entry.get("ignore_junk", True)):
            seconds = _JUNK_SECONDS if self._has_spoken else _BANNER_SECONDS
            self._junk_timer = asyncio.get_running_loop().call_later(seconds, fail_if_awaited)

    async def send(self, item: SessionMessage) -> None:
        """Write without waiting, so that a server that does not read delays no cancellation."""
        message, stdin = item.message, self._child.stdin
        if self._probe_id is None and isinstance(message, JSONRPCRequest):
            self._probe_id = message.id if message.method == _PROBE else None
        if not stdin.is_closing():
            stdin.write(f"{message.model_dump_json(by_alias=True, exclude_unset=True)}\n".encode())
        if stdin.is_closing() or stdin.transport.get_write_buffer_size():
            self._is_backed_up.set()

    async def aclose(self) -> None:
        """The pipes last until `end`."""

    send_eof = aclose

    async def _watch_input(self) -> None:
        with suppress(ProcessError):
            while await self._is_backed_up.wait():
                self._is_backed_up.clear()
                await self._child.write(b"")
        self._connection.fail("stopped" if self._child.exit else "closed its input")

    async def _watch_exit(self) -> None:
        # A child of the server may keep the output open after the server itself has gone.
        await self._child.wait()
        await asyncio.sleep(_LAST_OUTPUT_SECONDS)
        self._connection.fail("stopped")

    async def _wait_for_exit(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                await self._child.wait()

    async def _wait_for_question(self) -> None:
        """A server that asks something after its input has closed would wait for the answer."""
        with suppress(ProcessError):
            while line := await self._child.readline():
                if isinstance(parsed(line.decode(errors="replace")), JSONRPCRequest):
                    return
                await self._pacer.admits()
        await self._wait_for_exit()

    async def translate(self, error: BaseException) -> None:
        """What a program's failure means is in its exit status and its stderr."""

    def diagnostics(self) -> str:
        logs = f"hostcore mcp logs {shlex.quote(self._launch.name)}"
        if self._launch.env in gateways:  # Its output may be about other people's calls.
            return f" The operator can see its output with: {logs}"
        first, tail = self._launch.log.first_stderr, self._child.stderr_tail
        if not tail.startswith(first):
            tail = first + tail.split("\n", 1)[-1]  # Its own first line is cut.
        said = without_tokens(self._launch.masked(tail)).strip()
        junk = f" Its stdout ended: {self._quoted(self._last_junk)}." if self._last_junk else ""
        if len(shown := excerpt(said)) < len(said):
            shown += f"\nFor all of it: {logs}"
        return junk + (f" Its stderr ended:\n{shown}" if said else "")

    async def end(self, politely: bool) -> str:
        child = self._child
        if self._junk_timer:
            self._junk_timer.cancel()
        if politely:
            child.close_stdin()
            waits = [*map(asyncio.create_task, (self._wait_for_exit(), self._wait_for_question()))]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in waits:
                    task.cancel()
        own_exit = child.exit
        try:
            exit = await child.kill(_EXIT_SECONDS if politely else _FAULT_EXIT_SECONDS)
        except ProcessError as error:
            return f" {error}"
        self._launch.log.note(f"It {exit}.")
        return f" It {exit}{'' if own_exit else ' when hostcore stopped it'}.{self.diagnostics()}"
