"""What the methods of a running tool's context do, on the loop or in a sync tool's thread."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from hostcore import Cancellation, ToolError

from . import EVENTS
from .deadlines import Watch
from .entries import Entry
from .limits import Limits

if TYPE_CHECKING:
    from hostcore import Env

_T = TypeVar("_T")


class Call:
    """`deadline` is the one that the tool was given."""

    def __init__(self, env: Env, entry: Entry, limits: Limits, watch: Watch) -> None:
        self.cancellation = Cancellation()
        self.limits = limits
        self.watch = watch
        self.deadline = end if (end := watch.end) < math.inf else None
        self._env = env
        self._entry = entry
        self._loop = asyncio.get_running_loop()

    def _on_loop(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def postponed(self, deadline: float) -> float:
        return self.watch.end if deadline == self.deadline else deadline

    def status_set(self, status: Any) -> None:
        self._entry.status = status
        payload = {"tool": self._entry.info()}
        self.notify(EVENTS.emit, self._env, "TOOL_STATUS_CHANGED", payload)

    def notify(self, listener: Callable[..., object], *values: Any) -> None:
        if not self._on_loop():
            with suppress(RuntimeError):  # An abandoned tool has outlived the loop.
                self._loop.call_soon_threadsafe(self.notify, listener, *values)
        elif not self._env.closed and inspect.iscoroutine(outcome := listener(*values)):
            self._env.create_task(outcome)

    def wait(self, work: Awaitable[_T]) -> _T:
        if self._on_loop():
            getattr(work, "close", lambda: None)()
            raise ToolError("An async tool must use `await` in place of context.wait.")

        async def awaited() -> _T:
            return await work

        future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        self.cancellation.callbacks.add(future.cancel)
        try:
            if self.cancellation.cancelled:
                future.cancel()
            return future.result()
        finally:
            self.cancellation.callbacks.discard(future.cancel)
