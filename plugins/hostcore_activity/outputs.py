"""What takes the log's lines, and the queue that holds them while it cannot."""

from __future__ import annotations

import logging
import os
import select
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, islice, takewhile
from typing import Protocol

from hostcore import FileError

from . import logfile

log = logging.getLogger("hostcore")

MOST_HELD = 10_000
_WHOLE_IN_A_PIPE = getattr(select, "PIPE_BUF", 512)
# An output that is slow to fail gets at most a twentieth of the time.
_PAUSE_FACTOR, _SLOW_SECONDS = 20, 0.1
# An output that is only busy has failed once it has taken nothing for this long.
_STALL_SECONDS = 1


class Output(Protocol):
    """A place for lines. Both `probe` and `write` raise `OSError` if it takes none now.

    After `BlockingIOError`, `write` is given the same line again.
    """

    name: str
    most_bytes: int
    """How much `write` takes at once of several lines."""

    def probe(self) -> None: ...
    def write(self, line: bytes) -> None: ...
    def close(self) -> None: ...


class File:
    """A file that is rotated."""

    def __init__(self, name: str) -> None:
        self.name = name
        may_be_pipe = os.path.exists(name) and not os.path.isfile(name)
        self.most_bytes = _WHOLE_IN_A_PIPE if may_be_pipe else 65536

    def probe(self) -> None:
        logfile.probe(self.name)

    def write(self, line: bytes) -> None:
        logfile.append(self.name, line)

    def close(self) -> None:
        pass


class Stream:
    """Standard output or error. It is not opened anew, since it may be a socket."""

    most_bytes = _WHOLE_IN_A_PIPE

    def __init__(self, name: str, descriptor: int) -> None:
        self.name = name
        self._descriptor = descriptor

    def probe(self) -> None:
        os.write(self._descriptor, b"")

    def write(self, line: bytes) -> None:
        with _alone_on(self._descriptor):
            while line:
                try:
                    line = line[os.write(self._descriptor, line) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])

    def close(self) -> None:
        pass


@contextmanager
def _alone_on(descriptor: int) -> Iterator[None]:
    """Keep other workers out, since a pipe takes only a short line in one piece."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    with suppress(OSError):  # Not `flock`, which workers would share with the descriptor.
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.lockf(descriptor, fcntl.LOCK_UN)


class Queue:
    """An output, the lines that it has yet to take, and why it last took none."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.held: deque[bytes] = deque()
        self.failure: str | None = None
        self._retry_at = 0.0
        self._busy_since: float | None = None

    def flush(self, leave: int = MOST_HELD) -> None:
        """Write what it takes now. A busy output is waited for while more than `leave` are held."""
        while self.held:
            if not self._tried(self._write_some):
                if self.failure or len(self.held) <= leave:
                    return
                time.sleep(0.001)

    def _write_some(self) -> None:
        sizes = accumulate(map(len, self.held))
        count = len([*takewhile(self.output.most_bytes.__ge__, sizes)]) or 1
        self.output.write(b"".join(islice(self.held, count)))
        for _ in range(count):
            self.held.popleft()

    def probe(self) -> None:
        if self.held:
            self.flush()
        else:
            self._tried(self.output.probe)

    def _tried(self, step: Callable[[], None]) -> bool:
        if (began := time.monotonic()) < self._retry_at:
            return False
        try:
            step()
            self.failure = self._busy_since = None
            return True
        except BlockingIOError:
            self._busy_since = self._busy_since or began
            if began - self._busy_since > _STALL_SECONDS:
                self.failure = "it does not keep up"
        except (OSError, FileError) as error:
            self.failure = str(getattr(error, "strerror", None) or error)
            if (seconds := time.monotonic() - began) > _SLOW_SECONDS:
                self._retry_at = began + seconds * _PAUSE_FACTOR
        return False

    def give_up(self, keep: int = 0) -> None:
        """Hand all but the oldest lines to the process's own log, so that none goes unseen."""
        for line in reversed([self.held.pop() for _ in range(len(self.held) - keep)]):
            log.warning("Not written to %s: %s", self.output.name, line.decode().strip())

    def close(self) -> None:
        self._retry_at = 0
        self.flush(leave=0)
        self.give_up()
        self.output.close()
