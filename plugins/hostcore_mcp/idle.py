"""Stopping a server that nobody uses."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hostcore import Env

    from .server import ManagedServer

# A client's lists come close together, and many servers add tools just after their start.
LISTED_SECONDS = 2


class IdleTimer:
    """A context manager that counts an instance's users, and stops it when it has had none.

    One that `holds_state` has been asked for more than lists, and stops only by `idle_seconds`.
    """

    def __init__(self, env: Env, server: ManagedServer) -> None:
        self.count = 0
        self.ended_at = time.monotonic()
        self.holds_state = False
        self._env = env
        self._server = server
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        self.ended_at = time.monotonic()

    def _seconds_left(self) -> float | None:
        """Until it is stopped; None for never. A remote one's connection brings its notices."""
        server = self._server
        seconds: float | None = server.entry.get("idle_seconds")
        if not (server.holds_state or "url" in server.entry):
            seconds = min(seconds or LISTED_SECONDS, LISTED_SECONDS)
        if not (seconds and (live := server.supervisor.live)) or self._env.closed:
            return None
        if self.count or live.is_busy or server.relay.subscriptions.any:
            self.ended_at = time.monotonic()
        return self.ended_at + seconds - time.monotonic()

    def started(self) -> None:
        self.ended_at, self.holds_state = time.monotonic(), False
        self._env.loop.call_soon(self.watch)  # By then the start has ended.

    def watch(self) -> None:
        """Set the timer anew, after a start or a change of the settings."""
        if self._timer:
            self._timer.cancel()
        if (left := self._seconds_left()) is not None:
            self._timer = self._env.loop.call_later(max(left, 0), self._when_due)

    def _is_due(self) -> bool:
        return (left := self._seconds_left()) is not None and left <= 0

    def _when_due(self) -> None:
        if self._is_due():
            self._env.create_task(self._stop())
        else:
            self.watch()

    async def _stop(self) -> None:
        await self._server.lists.complete()
        if self._is_due():
            await self._server.supervisor.stop()
        else:
            self.watch()
