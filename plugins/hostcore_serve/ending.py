"""Ending `hostcore serve`, also when a tool will not let it."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from hostcore.cli import open_env

if TYPE_CHECKING:
    from hostcore import Env

# A wrapper may pass on the Ctrl-C that the terminal has sent already.
_SAME_SIGNAL_SECONDS = 1
_PATIENCE_SECONDS = 4
_LOOK_SECONDS = 0.1


async def until_stopped(serving: Callable[[Env, Backstop], Awaitable[None]]) -> None:
    """Serve until a signal, which is the normal way to end: the Env closes, with status 0."""
    backstop = Backstop()

    def stop() -> None:
        if not task.cancelling():  # Or it would interrupt the clean-up.
            task.cancel()

    async with await open_env() as env:
        task = asyncio.ensure_future(serving(env, backstop))
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            # One that is ignored, as under nohup, stays so. Windows has only KeyboardInterrupt.
            with suppress(AttributeError, NotImplementedError):
                if signal.getsignal(number := getattr(signal, name)) != signal.SIG_IGN:
                    env.loop.add_signal_handler(number, stop)
                    signal.signal(number, backstop.on_signal)  # It needs no running loop.
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        backstop.start()
    backstop.env_closed.set()


class Backstop:
    """Ends the process if a tool blocks the loop, or ignores cancellation, once it should end."""

    def __init__(self) -> None:
        self.env_closed = threading.Event()
        self._loop = asyncio.get_running_loop()
        self._since: float | None = None

    def on_signal(self, number: int, _: object) -> None:
        if self._since and time.monotonic() > self._since + _SAME_SIGNAL_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self.start()

    def start(self) -> None:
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
