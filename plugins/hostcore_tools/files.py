"""Following edits to tool files. Each is imported in a thread, so a slow one holds up no other."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from hostcore import threads

if TYPE_CHECKING:
    from hostcore import Env

# How long an import may keep others waiting: those that need it, and those that hardly do.
PATIENCE_SECONDS = 10
BRIEF_SECONDS = 0.25


class Import(NamedTuple):
    """One file on its way in."""

    task: asyncio.Task[None]
    began: float


class ToolFiles:
    """The imports that edits have started. `on_change` is called whenever the tools may differ."""

    def __init__(self, env: Env, on_change: Callable[[], None]) -> None:
        self.importing: dict[str, Import] = {}
        self._env = env
        self._rescan = env.rescan_tool_files
        self._on_change = on_change

    def follow(self, file: str | None = None, wait: bool = False) -> bool:
        """Start on any edits that can affect `file`; with `wait`, import them in this thread."""
        if not self._rescan(file, None if wait else self._start):
            return False
        for gone in [path for path in self.importing if not os.path.exists(path)]:
            self._env.loop.call_soon_threadsafe(self.importing.pop(gone).task.cancel)
        self._on_change()
        return True

    def _start(self, file: str, load: Callable[[], object], admit: Callable[[], None]) -> None:
        if asyncio._get_running_loop() is not self._env.loop:
            admit()
            return
        if outdated := self.importing.pop(file, None):
            outdated.task.cancel()
        earlier = list(self.importing.values())

        async def take_in() -> None:
            try:
                await threads.in_thread(load)
                # Of two files that claim one name, the same one should win as at start-up.
                await _wait(earlier, 1)
                admit()
            finally:
                if self.importing.get(file) is this:
                    del self.importing[file]
            self._on_change()

        this = self.importing[file] = Import(self._env.create_task(take_in()), time.monotonic())

    async def settled(self, seconds: float) -> None:
        """Wait for each import until it has taken `seconds`."""
        while self.importing and await _wait(list(self.importing.values()), seconds):
            pass  # A further edit may have replaced one meanwhile.

    async def imported(self, file: str) -> None:
        while (under_way := self.importing.get(file)) and not under_way.task.done():
            await asyncio.wait([under_way.task])


async def _wait(imports: list[Import], seconds: float) -> bool:
    """False if there was nothing to wait for."""
    has_waited = False
    for task, began in imports:
        if not task.done() and (left := began + seconds - time.monotonic()) > 0:
            await asyncio.wait([task], timeout=left)
            has_waited = True
    return has_waited
