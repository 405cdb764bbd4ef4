"""Several processes that serve one port: their supervisor, and a worker's link to it.

Each worker is the same command again, in a new interpreter, so it reads settings and policy afresh.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hostcore.cli import before_exit

from .ending import stop_signals

log = logging.getLogger("hostcore")

_LONGEST_WAIT_SECONDS = 30
_METRICS = "PROMETHEUS_MULTIPROC_DIR"


class Supervisor:
    """The parent of the workers. It replaces those that end, and passes signals on to all."""

    def __init__(self, listening: socket.socket) -> None:
        self._listening = listening
        self._workers: dict[asyncio.subprocess.Process, socket.socket] = {}
        self._ending = asyncio.Event()
        self._status = 0
        self._serving = 0
        self._metrics = tempfile.TemporaryDirectory(prefix="hostcore-metrics-")

    async def run(self, count: int, announce: Callable[..., None]) -> int:
        """Serve until a signal, and give the exit status. `announce` gets a worker's greeting."""
        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, self._end, number)
        with self._listening, self._metrics:
            async with asyncio.TaskGroup() as group:
                greetings: asyncio.Queue[Any] = asyncio.Queue()
                # The first starts alone, so that whatever stops it is said once.
                for batch in (1, count - 1):
                    for _ in range(batch):
                        group.create_task(self._keep_one(greetings.put_nowait))
                    heard = [await greetings.get() for _ in range(batch)]
                    if not all(heard):
                        self._fail()
                        break
                else:
                    announce(*heard[0])
        return self._status

    async def _keep_one(self, started: Callable[[Any], None]) -> None:
        """Run a worker, and then each of its replacements."""
        if not await self._run_worker(started):
            return
        wait = 1
        while not self._ending.is_set():
            if await self._run_worker(lambda _: None):
                wait = 1
            elif not self._serving:  # Or clients would wait at a port where nobody answers.
                self._fail()
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._ending.wait(), wait)
                wait = min(2 * wait, _LONGEST_WAIT_SECONDS)

    async def _run_worker(self, started: Callable[[Any], None]) -> bool:
        """Run one worker to its end, and say whether it got as far as serving."""
        try:
            worker, link = await self._spawn()
        except OSError as error:
            if not self._ending.is_set():
                log.error("A worker cannot be started: %s.", error.strerror)
            started(None)
            return False
        with link:
            self._workers[worker] = link
            if self._ending.is_set():
                worker.terminate()
            try:
                line = await asyncio.get_running_loop().sock_recv(link, 65_536)
            except ConnectionError:  # It has ended with something unread.
                line = b""
            started(line and json.loads(line))
            self._serving += bool(line)
            status = await worker.wait()
            self._serving -= bool(line)
            del self._workers[worker]
        how = f"signal {-status}" if status < 0 else f"status {status}"
        if self._ending.is_set():
            self._status = self._status or int(bool(line and status))
        elif line:
            log.warning("The worker %d has ended with %s, and is replaced.", worker.pid, how)
        elif status < 0:
            log.error("The worker %d has ended with %s as it started.", worker.pid, how)
        return bool(line)

    async def _spawn(self) -> tuple[asyncio.subprocess.Process, socket.socket]:
        self._listening.getsockname()  # It fails once the port is closed.
        ours, theirs = socket.socketpair()
        with theirs:
            shared = self._listening.fileno(), theirs.fileno()
            worker = await asyncio.create_subprocess_exec(
                # -P keeps the project's files off the search path.
                *(sys.executable, "-P", "-m", "hostcore", *sys.argv[1:]),
                *("--worker", *map(str, shared)),
                stdin=subprocess.DEVNULL,
                pass_fds=shared,
                env={**os.environ, _METRICS: self._metrics.name},
            )
        ours.setblocking(False)
        return worker, ours

    def _fail(self) -> None:
        if not self._ending.is_set():
            self._status = 1
            self._end(signal.SIGTERM)

    def _end(self, number: int) -> None:
        self._ending.set()
        self._listening.close()  # First, so that the port closes with the last worker's copy.
        for worker, link in self._workers.items():
            with suppress(OSError):
                link.send(b"!")  # For `Worker.all_end`.
            with suppress(ProcessLookupError):
                worker.send_signal(number)


class Worker:
    """What a worker inherits: the listening socket, and a link that ends with its supervisor."""

    all_end = False
    """Whether the whole server is ending, and not this worker alone."""

    def __init__(self, listening: int, link: int) -> None:
        self.listening, self._link = socket.socket(fileno=listening), socket.socket(fileno=link)
        self.listening.setblocking(False)
        for each in (self.listening, self._link):
            each.set_inheritable(False)

    def greet(self, *greeting: str) -> None:
        """Tell the supervisor that this worker serves."""
        with suppress(OSError):
            self._link.sendall(json.dumps(greeting).encode())

    def when_orphaned(self, stop: Callable[[], None]) -> None:
        """Call `stop`, in a thread, once the supervisor is gone, and tidy up in its place."""

        def watch() -> None:
            with suppress(OSError):
                while self._link.recv(1):
                    self.all_end = True
            before_exit.append(lambda _: shutil.rmtree(os.environ[_METRICS], ignore_errors=True))
            stop()

        threading.Thread(target=watch, name="serve-supervisor", daemon=True).start()
