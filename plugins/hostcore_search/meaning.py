"""Waiting for the embedding model, which a search does without if it fails or is slow."""

from __future__ import annotations

import asyncio
import inspect
import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hostcore import EnvClosedError, ToolContext, ToolInfo, threads
from hostcore.text import one_line

if TYPE_CHECKING:
    from hostcore import Env

    from .vectors import Similarities, Step, VectorIndex

STALLED_SECONDS = 10
# Well inside the minute after which MCP clients give up on a call.
MODELS_WAIT_SECONDS = 20
RETRY_SECONDS = 600
_TICK_SECONDS = 0.2


class SemanticRanker:
    """The ranking by one embedding model. Its download and its work run in threads."""

    def __init__(self, env: Env, model: str) -> None:
        self.model = model
        self._env = env
        self._index: VectorIndex | None = None
        self._loading: asyncio.Task[None] | None = None
        self._overdue: asyncio.Task[object] | None = None
        self._retry_at = 0.0
        self._steps: dict[int, str] = {}  # Of the present search, by the percentage done.
        self._stalls_at = math.inf

    async def similarities(
        self, tools: Mapping[str, ToolInfo], query: str, context: ToolContext
    ) -> Similarities | None:
        """None if this search must rank by words alone."""
        if time.monotonic() < self._retry_at or (self._overdue and not self._overdue.done()):
            return None
        patience = MODELS_WAIT_SECONDS if context.from_model else math.inf
        remaining = math.inf if context.remaining is None else context.remaining / 2
        deadline = time.monotonic() + min(patience, remaining)
        if self._overdue:
            self._overdue, self._steps = None, {}
        if self._index is None:
            if self._loading is None or self._loading.done():
                self._loading = self._env.create_task(self._load())
            await self._wait(self._loading, deadline, context)
        if self._index is None:
            return None
        work = self._env.create_task(self._compare(self._index, tools, query))
        return work.result() if await self._wait(work, deadline, context) else None

    async def _load(self) -> None:
        def load() -> VectorIndex:
            from .vectors import VectorIndex

            return VectorIndex(self.model, self._env.paths.cache, self._note)

        try:
            self._index = await threads.in_thread(load)
        except Exception as error:
            self._fail(error)

    async def _compare(
        self, index: VectorIndex, tools: Mapping[str, ToolInfo], query: str
    ) -> Similarities | None:
        try:
            found: Similarities | None = await threads.run(index.similarities, tools, query)
        except Exception as error:
            self._fail(error)
            return None
        return found

    def _note(self, step: Step, share: float = 0) -> None:
        """Hear from a thread how far it is, and stop it if the Env has closed."""
        if self._env.closed:
            raise EnvClosedError("This Env is closed.")
        self._stalls_at = time.monotonic() + STALLED_SECONDS if step == "download" else math.inf
        tenths = min(int(10 * share), 9)
        if step == "download":
            self._steps[5 * tenths] = (
                f"Downloading the embedding model {self.model}: {10 * tenths}%"
            )
        elif step == "index":
            self._steps[50 + 5 * tenths] = f"Indexing the tools: {10 * tenths}%"

    def _fail(self, error: Exception) -> None:
        self._retry_at, self._stalls_at = time.monotonic() + RETRY_SECONDS, math.inf
        if not self._env.closed:
            self._report(f"cannot be loaded ({one_line(str(error))[:300] or type(error).__name__})")

    def _report(self, fault: str) -> None:
        self._env.report(
            f"Tools are ranked by words alone, since the embedding model {self.model} {fault}. "
            'tool_search.model can be the absolute path of its folder, or "" to do without.'
        )

    async def _wait(
        self, work: asyncio.Task[object], deadline: float, context: ToolContext
    ) -> bool:
        """Whether `work` ended in time. If not, it goes on, and later searches do not wait."""
        told = -1
        while not work.done():
            if (now := time.monotonic()) > min(deadline, self._stalls_at):
                self._overdue = work
                self._report("is not ready yet" if now > deadline else "is not downloading")
                return False
            await asyncio.wait([work], timeout=_TICK_SECONDS)
            if context.on_progress and (done := max(steps := {**self._steps}, default=-1)) > told:
                if inspect.isawaitable(sent := context.on_progress(told := done, 100, steps[done])):
                    await sent
        self._steps = {}
        return not work.cancelled()
