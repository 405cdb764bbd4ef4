"""Process trees, which end as a whole: the interface, and its POSIX implementation."""

from __future__ import annotations

import asyncio
import atexit
import os
import signal
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from hostcore import ProcessError
from hostcore_hookspecs.api.process import child_limits

from . import supervisor
from .supervisor import GRACE_SECONDS


class Launch(NamedTuple):
    """All that is needed to start a program."""

    command: list[str] | str
    variables: Mapping[str, str]
    cwd: Path
    interactive: bool
    pass_fds: Sequence[int]


class Tree(ABC):
    """A program and its descendants. `pipes` holds the program's standard streams."""

    pipes: subprocess.Popen[bytes]
    pid = 0

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.status: asyncio.Future[int] = self.loop.create_future()
        """The program's exit code, or its signal as a negative number."""
        self.gone: asyncio.Future[list[int]] = self.loop.create_future()
        """Done once nothing more can be ended, with the ids of any that could not."""

    @abstractmethod
    async def start(self, launch: Launch) -> None:
        """Start the program, or raise the system's `OSError`."""

    @abstractmethod
    def send_signal(self, number: int) -> None:
        """Signal the program. This is safe in a signal handler, and on any thread."""

    @abstractmethod
    def end(self, grace: float) -> None:
        """Ask every process to stop, and kill what is left after `grace` seconds."""

    @abstractmethod
    def join(self) -> None:
        """Block until an ended tree is gone, without the event loop."""

    @abstractmethod
    def disown(self) -> None:
        """Close the handle that keeps the tree alive, as a fork of the host must."""


live_trees: set[Tree] = set()


@atexit.register
def _end_all() -> None:
    trees = list(live_trees)
    for tree in trees:
        tree.end(GRACE_SECONDS)
    for tree in trees:
        tree.join()


def _disown_all() -> None:
    while live_trees:
        live_trees.pop().disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


# Some builds of Python do not start without these.
_INTERPRETER_NEEDS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def _folder_with_psutil() -> Path:
    """Where psutil is. The supervisor runs without site-packages, whose `.pth` files are slow."""
    spec = find_spec("psutil")
    if not (spec and spec.origin):
        raise ProcessError("Ending child processes needs psutil. Install hostcore again.")
    return Path(spec.origin).parents[1]


class SupervisedTree(Tree):
    """A tree on POSIX, under a supervisor process that ends it when their socket closes."""

    def __init__(self) -> None:
        super().__init__()
        self._started: asyncio.Future[int | None] = self.loop.create_future()
        self._survivors: list[int] | None = None
        self._unread = b""

    async def start(self, launch: Launch) -> None:
        request = supervisor.encode(
            [os.fsencode(word) for word in launch.command],
            {os.fsencode(name): os.fsencode(value) for name, value in launch.variables.items()},
            os.fsencode(launch.cwd),
            list(launch.pass_fds),
            os.fsencode(_folder_with_psutil()),
            dict(child_limits),
        )
        self._start_supervisor(launch)
        try:
            await self.loop.sock_sendall(self._channel, request)
            errno = await asyncio.shield(self._started)
            if errno is None:
                raise ProcessError(f"{sys.executable} failed to run {supervisor.__file__}.")
            if errno:
                raise OSError(errno, os.strerror(errno))
        except BaseException:
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
            for pipe in filter(None, (self.pipes.stdin, self.pipes.stdout, self.pipes.stderr)):
                pipe.close()
            await asyncio.shield(self.gone)
            raise

    def _start_supervisor(self, launch: Launch) -> None:
        self._channel, theirs = socket.socketpair()
        stream = None if launch.interactive else subprocess.PIPE
        live_trees.add(self)
        try:
            self.pipes = subprocess.Popen(
                [sys.executable, "-I", "-S", supervisor.__file__, str(theirs.fileno())],
                bufsize=0,
                stdin=stream,
                stdout=stream,
                stderr=stream,
                cwd="/",
                env={name: os.environ[name] for name in _INTERPRETER_NEEDS if name in os.environ},
                pass_fds=(theirs.fileno(), *launch.pass_fds),
                start_new_session=not launch.interactive,
            )
        except BaseException:
            live_trees.discard(self)
            self._channel.close()
            raise
        finally:
            theirs.close()
        self._channel.setblocking(False)
        self.loop.add_reader(self._channel, self._read_reports)

    def _read_reports(self) -> None:
        try:
            data = self._channel.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        *lines, self._unread = (self._unread + data).split(b"\n")
        for report, value in map(supervisor.decode, lines):
            if report == "started":
                self.pid = value
                self._started.set_result(0)
            elif report == "failed":
                self._started.set_result(value)
            elif report == "exited":
                self.status.set_result(value)
            else:
                self._survivors = value
        if not data:
            self._finish()

    def _finish(self) -> None:
        self.loop.remove_reader(self._channel)
        self._channel.close()
        self.pipes.wait()
        live_trees.discard(self)
        if not self._started.done():
            self._started.set_result(None)
        if sys.platform != "win32" and not self.status.done():
            if self.pid and self._survivors is None:
                # Someone killed the supervisor. The program and its group are all that we know.
                for target in (-self.pid, self.pid):
                    with suppress(OSError):
                        os.kill(target, signal.SIGKILL)
            self.status.set_result(-signal.SIGKILL)
        self.gone.set_result(self._survivors or [])

    def _send_command(self, order: str, value: float) -> None:
        with suppress(OSError):  # The tree is gone already.
            self._channel.send(supervisor.encode(order, value))

    def send_signal(self, number: int) -> None:
        self._send_command("signal", int(number))

    def end(self, grace: float) -> None:
        self._send_command("end", float(grace))

    def join(self) -> None:
        self.pipes.wait()

    def disown(self) -> None:
        self._channel.close()
