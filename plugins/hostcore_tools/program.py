"""What only the `hostcore` program may do about a tool that does not stop: the process is its own.

In an embedder's process, the signals, threads and children are the embedder's.
"""

from __future__ import annotations

import asyncio
import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from traceback import walk_stack
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .running import Watch, Watchdog

_LOOK_SECONDS = 0.25
_STALL_SECONDS = 0.5
_PR_SET_CHILD_SUBREAPER = 36
_STARTS = {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn"}


def _modules(frame: FrameType | None) -> list[str]:
    """The module of each frame, from the innermost."""
    return [str(each.f_globals.get("__name__")) for each, _ in walk_stack(frame)]


@cache
def _adopt_orphans() -> None:
    """Keep below this process the descendants whose parents end, so that they can be found."""
    with suppress(ImportError):
        if sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def adopt_from_first_child() -> None:
    """For a short command alone: nothing collects an adopted process when it ends."""
    sys.addaudithook(lambda event, _: event in _STARTS and _adopt_orphans())


class Unblocker:
    """Interrupts an async tool that blocks the loop when it should have stopped.

    No cancellation reaches one in `subprocess.run`, or at the end of `with ThreadPoolExecutor()`.
    """

    def __init__(self, watchdog: Watchdog, current: Callable[[], Watch | None]) -> None:
        self._watchdog = watchdog
        self._current = current
        self._loop = asyncio.get_running_loop()
        # The usual few workers would soon all be held by abandoned `asyncio.to_thread` calls.
        self._loop.set_default_executor(ThreadPoolExecutor(1024, "asyncio"))
        if hasattr(signal, "SIGURG") and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGURG, self._interrupt)  # Nothing else uses it, and none dies.
            threading.Thread(target=self._look, name="hostcore-unblocker", daemon=True).start()

    def _look(self) -> None:
        if sys.platform == "win32":
            return
        with suppress(RuntimeError):  # The loop has closed.
            while not self._loop.is_closed():
                time.sleep(_LOOK_SECONDS)
                if any(w.may_block and w.is_overdue for w in self._watchdog.watches.copy()):
                    answered = threading.Event()
                    self._loop.call_soon_threadsafe(answered.set)
                    if not answered.wait(_STALL_SECONDS):
                        _adopt_orphans()  # `subprocess.run` will kill only its own child.
                        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        watch = self._current()  # A handler runs in the context of the code that it interrupts.
        if not (watch and watch.may_block and watch.is_running and watch.is_overdue):
            return
        modules = _modules(frame)
        is_ours = modules[0].partition(".")[0] in ("asyncio", "hostcore", __package__)
        if not (is_ours or "importlib._bootstrap" in modules):  # Either would be left half done.
            if watch.due <= time.monotonic():
                watch.reason = watch.reason or "timeout"
            raise asyncio.CancelledError


def abandon(since: float) -> None:
    """Have the program end without waiting for what stopped calls began at or after `since`."""
    # `asyncio.run` waits for the workers of whichever executor the loop has at its end.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    leave_at_exit(since)


def leave_at_exit(since: float) -> None:
    from hostcore.cli import before_exit

    started = time.time() - (time.monotonic() - since)
    before_exit.append(lambda status: _leave(started, status))


def _leave(started: float, status: int) -> None:
    """Exit as Python does, but wait for no thread. It would wait even for a daemon's pool."""
    logging.getLogger("asyncio").disabled = True  # It would warn of each child that ends now.
    _end_children(started)
    steps = sys.stdout.flush, atexit._run_exitfuncs, sys.stdout.flush, sys.stderr.flush
    for step in (*steps, _flush_files):
        with suppress(Exception):
            step()
    os._exit(status)


def _flush_files() -> None:
    """Save what tools have written to files that are still open."""
    gc.unfreeze()
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                if each.seekable():  # A pipe could block.
                    each.flush()


def _end_children(started: float) -> None:
    import psutil

    def refuse_more(event: str, _: Any) -> None:
        # A tool whose child is ended would go on to its next.
        if event in _STARTS and threading.current_thread() is not threading.main_thread():
            raise SystemExit

    sys.addaudithook(refuse_more)
    ended: set[psutil.Process] = set()
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for child in {*ended, *psutil.Process().children(recursive=True)}:
            with suppress(psutil.Error):
                # An older one is not a stopped call's. The system tells the time to a second.
                if child.create_time() > started - 1.5:
                    end(child)
                    ended.add(child)
        patience = time.monotonic() + 1
        while any(map(_is_alive, ended)) and time.monotonic() < patience:
            time.sleep(0.01)


def _is_alive(process: Any) -> bool:
    import psutil

    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


class ImportTimeout(KeyboardInterrupt):
    """Raised in a tool file. Any other exception would only leave that file out."""


class ImportTimer:
    """Holds the tool files that start-up imports to `seconds` in all. Not on Windows."""

    def __init__(self, seconds: float) -> None:
        self.spent = 0.0
        self._seconds = seconds
        self._first_seen: float | None = None
        if sys.platform != "win32":
            signal.signal(signal.SIGALRM, self._look)
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)

    def _look(self, _: int, frame: FrameType | None) -> None:
        files = [module for module in _modules(frame) if module.startswith("hostcore_user_")]
        if files:
            self._first_seen = self._first_seen or time.monotonic()
            self.spent = time.monotonic() - self._first_seen
            if self.spent >= self._seconds:
                self.stop()
                raise ImportTimeout(f"{files[-1].rpartition('.')[2]}.py")

    def stop(self) -> None:
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)
