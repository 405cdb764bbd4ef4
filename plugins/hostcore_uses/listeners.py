"""Delivering activity records to each plugin in order, without holding up any use."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar
from typing import Any

from hostcore import Activity, Env, PluginInfo, threads

log = logging.getLogger("hostcore")

_MOST_WAITING = 100_000

# Nobody hears of what a listener itself uses, or each record would lead to another.
listening: ContextVar[Listener | None] = ContextVar("listening", default=None)


class Listener:
    """One plugin's `hostcore_activity`, and the records that it has yet to hear."""

    def __init__(self, env: Env, plugin: PluginInfo, hook: Callable[..., Any]) -> None:
        self.waiting: deque[Activity] = deque()
        self.task: asyncio.Task[None] | None = None
        self.name = plugin.name
        self.for_clients = hasattr(hook, "hostcore_for_clients")
        self._env = env
        self._call = hook
        self._is_async = threads.is_async(hook)

    def tell(self, record: Activity) -> None:
        if len(self.waiting) >= _MOST_WAITING:
            self._env.report(f"The plugin {self.name!r} is far behind, and misses some activity.")
            return
        self.waiting.append(record)
        if asyncio._get_running_loop() is self._env.loop:
            self.wake()
        else:
            with suppress(RuntimeError):  # An abandoned tool has outlived the loop.
                self._env.loop.call_soon_threadsafe(self.wake)

    def wake(self) -> None:
        if self.waiting and (self.task is None or self.task.done()):
            # In a context of its own: a listener is not under the limits of whoever called.
            self.task = self._env.loop.create_task(self._deliver(), context=Context())

    async def _deliver(self) -> None:
        listening.set(self)
        while self.waiting:
            try:
                if self._is_async:
                    await self._call(record=self.waiting.popleft())
                else:
                    await threads.in_thread(self._deliver_blocking)
            except (Exception, SystemExit):
                log.exception("hostcore_activity of the plugin %r failed.", self.name)

    def _deliver_blocking(self) -> Any:
        """All that waits, in one trip to a thread; or up to a hook that gives an awaitable."""
        while self.waiting:
            outcome = self._call(record=self.waiting.popleft())
            if isinstance(outcome, Coroutine):
                return outcome
        return None
