"""A running child: its streams, its exit record and its end."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Self, cast

from hostcore import ProcessError, ProcessExit, ProcessExitedError
from hostcore.masking import masked

from .supervisor import GRACE_SECONDS
from .tree import Tree

TAIL_BYTES = 64 * 1024
MAX_OUTPUT_BYTES = 256 * 1024 * 1024
_SHORTEST_CREDENTIAL = 8
_STDERR_PAUSE_SECONDS = 0.002


class Stdout(asyncio.StreamReaderProtocol):
    """A child's stdout. It blocks the child while nobody reads, and drains once that is gone."""

    def __init__(self) -> None:
        self.reader = asyncio.StreamReader(limit=256 * 1024)
        super().__init__(self.reader)
        self._released = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._pipe = cast(asyncio.ReadTransport, transport)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._released:
            self._pipe.resume_reading()

    def eof_received(self) -> bool:
        super().eof_received()
        return False  # Else Windows keeps the pipe open, and complains of it at exit.

    def release(self) -> None:
        self._released = True
        self._pipe.resume_reading()


class Stderr(asyncio.Protocol):
    """The tail of a child's stderr, with credentials masked. `on_lines` gets all, line by line."""

    def __init__(
        self, credentials: Iterable[str], on_lines: Callable[[str], object] | None = None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended = self._loop.create_future()
        self._kept = bytearray()
        self._unfinished = b""
        self._on_lines = on_lines
        parts = {part for whole in credentials for part in (whole, *whole.splitlines())}
        self._credentials = [each for each in parts if len(each) >= _SHORTEST_CREDENTIAL]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._pipe = cast(asyncio.ReadTransport, transport)

    def _masked(self, data: bytes | bytearray) -> bytes:
        if not self._credentials:
            return bytes(data)
        text = masked(data.decode(errors="surrogateescape"), self._credentials, "***")
        return text.encode(errors="surrogateescape")

    def data_received(self, data: bytes) -> None:
        self._kept[:] = self._masked(self._kept + data)  # Before the cut, which could split one.
        del self._kept[:-TAIL_BYTES]
        if self._on_lines:
            text = self._masked(self._unfinished + data)
            end = text.rfind(b"\n") + 1
            end = end if len(text) - end < 2 * TAIL_BYTES else len(text) - TAIL_BYTES
            self._unfinished = text[end:]
            if end:
                self._on_lines(text[:end].decode(errors="replace"))
        # A child that writes without end must not keep the loop busy.
        self._pipe.pause_reading()
        self._loop.call_later(_STDERR_PAUSE_SECONDS, self._pipe.resume_reading)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set_result(None)
        if self._on_lines and self._unfinished:
            self._on_lines(self._unfinished.decode(errors="replace"))

    @property
    def tail(self) -> str:
        # The cut may have fallen inside a character.
        return self._kept.lstrip(bytes(range(0x80, 0xC0))).decode(errors="replace")


# A dead program's stderr is in the pipe already, but a descendant may hold that open.
_STDERR_DRAIN_SECONDS = 0.1
_EXIT_WAIT_SECONDS = 2.0


class Child:
    """A running child. The `ChildProcess` Protocol documents its members."""

    def __init__(self, name: str, tree: Tree, stderr: Stderr) -> None:
        self.name = name
        self.pid = tree.pid
        self._tree = tree
        self._stdin: asyncio.StreamWriter | None = None
        self._stdout: Stdout | None = None
        self._stderr = stderr
        self._line_start = bytearray()

    def __repr__(self) -> str:
        return f"<ChildProcess {self.pid}: {self.name} {self.exit or 'runs'}>"

    async def connect(self) -> None:
        loop, pipes = self._tree.loop, self._tree.pipes
        if pipes.stdin is None:
            self._stderr.connection_lost(None)
            return
        (_, self._stdout), _, (transport, protocol) = await asyncio.gather(
            loop.connect_read_pipe(Stdout, pipes.stdout),
            loop.connect_read_pipe(lambda: self._stderr, pipes.stderr),
            loop.connect_write_pipe(asyncio.streams.FlowControlMixin, pipes.stdin),
        )
        self._stdin = asyncio.StreamWriter(transport, protocol, None, loop)
        self._tree.gone.add_done_callback(self._release_pipes)

    def _release_pipes(self, _: object) -> None:
        assert self._stdout
        self._stdout.release()
        if not self.stdin.is_closing() or self.stdin.transport.get_write_buffer_size():
            self.stdin.transport.abort()

    def _no_pipes(self) -> ProcessError:
        return ProcessError(f"{self.name} is interactive, so it has the terminal and no pipes.")

    @property
    def stdin(self) -> asyncio.StreamWriter:
        if self._stdin is None:
            raise self._no_pipes()
        return self._stdin

    @property
    def stdout(self) -> asyncio.StreamReader:
        if self._stdout is None:
            raise self._no_pipes()
        return self._stdout.reader

    @property
    def stderr_tail(self) -> str:
        return self._stderr.tail

    @property
    def exit(self) -> ProcessExit | None:
        if not self._tree.status.done():
            return None
        status = self._tree.status.result()
        if status >= 0:
            return ProcessExit(status, None, self.stderr_tail)
        names = {int(known): known.name for known in signal.Signals}
        return ProcessExit(None, names.get(-status, f"SIG{-status}"), self.stderr_tail)

    async def write(self, data: bytes) -> None:
        with suppress(ConnectionError):
            if not (self.stdin.is_closing() or self._tree.status.done()):
                self.stdin.write(data)
                await self.stdin.drain()
                if not self.stdin.is_closing():
                    return
        if (await asyncio.wait([self._tree.status], timeout=_EXIT_WAIT_SECONDS))[0]:
            raise ProcessExitedError(self.name, await self.wait())
        raise ProcessError(f"The input of {self.name} is closed, so it takes no more.")

    def close_stdin(self) -> None:
        self.stdin.close()

    async def read(self, size: int = 65536) -> bytes:
        if not self._line_start:
            return await self.stdout.read(size)
        if size < 0:
            self._line_start += await self.stdout.read()
            size = len(self._line_start)
        data = bytes(self._line_start[:size])
        del self._line_start[:size]
        return data

    async def readline(self) -> bytes:
        # The stream's own limit sets the backpressure, and is too small for a line of JSON.
        while True:
            try:
                end = await self.stdout.readuntil()
            except asyncio.IncompleteReadError as error:
                end = error.partial
            except asyncio.LimitOverrunError as error:
                self._line_start += await self.stdout.read(error.consumed)
                self._check_size(self._line_start, "in one line")
                continue
            line, self._line_start = b"".join((self._line_start, end)), bytearray()
            return line

    def _check_size(self, output: bytearray, where: str) -> None:
        if len(output) > MAX_OUTPUT_BYTES:
            raise ProcessError(
                f"{self.name} wrote over {MAX_OUTPUT_BYTES >> 20} MiB {where}. Use read() to "
                "take its output in pieces."
            )

    async def communicate(self, input: bytes = b"", *, check: bool = False) -> bytes:
        if not self.stdin.is_closing():
            self.stdin.write(input)
            self.close_stdin()
        self._tree.status.add_done_callback(lambda _: self._tree.end(GRACE_SECONDS))
        output = bytearray()
        try:
            while data := await self.read(1 << 20):
                output += data
                self._check_size(output, "in all")
            await self.wait(check=check)
        finally:
            await self.kill()
        return bytes(output)

    async def wait(self, *, check: bool = False) -> ProcessExit:
        await asyncio.shield(self._tree.status)
        if not self._stderr.ended.done():
            await asyncio.wait([self._stderr.ended], timeout=_STDERR_DRAIN_SECONDS)
        exit = self.exit
        assert exit
        if check and exit.code != 0:
            raise ProcessExitedError(self.name, exit)
        return exit

    def send_signal(self, number: int) -> None:
        if number not in range(signal.NSIG):
            raise ProcessError(f"{number!r} is no signal. Give one from the `signal` module.")
        self._tree.send_signal(number)

    async def kill(self, grace: float = GRACE_SECONDS) -> ProcessExit:
        self._tree.end(grace)
        if survivors := await asyncio.shield(self._tree.gone):
            raise ProcessError(
                f"{self.name} left processes that this user cannot end: "
                f"{', '.join(map(str, survivors))}. End them as their owner."
            )
        return await self.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.kill()
