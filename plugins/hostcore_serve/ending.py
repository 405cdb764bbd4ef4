"""Ending `hostcore serve`, also when a tool will not let it."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from hostcore.cli import open_env

if TYPE_CHECKING:
    from hostcore import Env

# A wrapper may pass on the Ctrl-C that the terminal has sent already.
_SAME_SIGNAL_SECONDS = 1
_PATIENCE_SECONDS = 4
_LOOK_SECONDS = 0.1


def stop_signals() -> list[int]:
    """The signals that end a server. One that is ignored, as under nohup, stays so."""
    numbers = (getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP"))
    return [number for number in numbers if number and signal.getsignal(number) != signal.SIG_IGN]


async def until_stopped(serving: Callable[[Env, Ending], Awaitable[None]]) -> None:
    """Serve until a signal, which is the normal way to end: the Env closes, with status 0."""
    async with await open_env() as env:
        ending = Ending(partial(serving, env))
        for number in stop_signals():
            with suppress(NotImplementedError):  # Windows has only KeyboardInterrupt.
                env.loop.add_signal_handler(number, lambda: None)  # So that the loop wakes.
                signal.signal(number, ending.on_signal)  # It needs no running loop.
        await asyncio.wait([ending.task])
        if not ending.task.cancelled():
            ending.task.result()
        ending.start()
    ending.env_closed.set()


class Ending:
    """The end of the `task` that serves: a drain, a stop, and an exit if a tool is in the way."""

    def __init__(self, serving: Callable[[Ending], Awaitable[None]]) -> None:
        self.task = asyncio.ensure_future(serving(self))
        self.env_closed = threading.Event()
        self._loop = asyncio.get_running_loop()
        self._since: float | None = None
        self._drain_seconds: Callable[[], float] | None = None
        self._drain_since: float | None = None
        self._should_drain = asyncio.Event()

    async def until_drain(self, longest: Callable[[], float]) -> None:
        """Wait for SIGTERM. The task should then end within `longest()` seconds."""
        self._drain_seconds = longest
        await self._should_drain.wait()

    def on_signal(self, number: int, _: object) -> None:
        now = time.monotonic()
        if self._since and now > self._since + _SAME_SIGNAL_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if number != signal.SIGTERM or self._drain_seconds is None or self._since:
            self.stop()
        elif self._drain_since is None:
            self._drain_since = now
            self._loop.call_soon_threadsafe(self._should_drain.set)
            # In a thread, since a tool may block the loop for longer than that.
            longest = self._drain_seconds
            threading.Thread(target=self._start_after, args=[longest], daemon=True).start()
        elif now > self._drain_since + _SAME_SIGNAL_SECONDS:
            self.stop()

    def _start_after(self, seconds: Callable[[], float]) -> None:
        if not self.env_closed.wait(seconds()):
            self.start()

    def stop(self) -> None:
        """Stop the running calls, and end. Any thread may call it."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._cancel)
        self.start()

    def _cancel(self) -> None:
        if not self.task.cancelling():  # Or it would interrupt the clean-up.
            self.task.cancel()

    def start(self) -> None:
        """From now on, exit if a tool blocks the loop or ignores cancellation."""
        if self._since is None:
            self._since = time.monotonic()
            threading.Thread(target=self._watch, name="serve-backstop", daemon=True).start()

    def _watch(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nothing on it is in the way.
            while not self.env_closed.wait(_LOOK_SECONDS):
                answered = threading.Event()
                self._loop.call_soon_threadsafe(answered.set)
                if not (answered.wait(_PATIENCE_SECONDS) or self._loop.is_closed()):
                    _exit("blocks the event loop", 1)
            time.sleep(_PATIENCE_SECONDS)
            if not self._loop.is_closed():
                _exit("ignores cancellation", 0)


def _exit(reason: str, status: int) -> None:
    from hostcore.cli import before_exit

    try:
        os.write(2, f"warning: A tool {reason}. The server ends without it.\n".encode())
        for step in before_exit:
            step(status)
    finally:
        os._exit(status)
