"""One call of a forged tool: it stops when the tool is restricted, and counts as a use."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hostcore import PendingCall, ToolContext, ToolFailedError

from .batches import Uses
from .program import FAILURES, Program
from .scopes import ids_of
from .states import refusal, waits_for_a_tool
from .steps import Steps

if TYPE_CHECKING:
    from hostcore import Env

    from .registry import Registry

_CALLERS = "hostcore_forge.callers"


class _Stopwatch:
    """A tool's own time, which leaves out the time that guards take over its steps."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._paused: float | None = None

    @property
    def seconds(self) -> float:
        return (self._paused or time.perf_counter()) - self._started

    def pause(self) -> None:
        self._paused = self._paused or time.perf_counter()

    def resume(self) -> None:
        self._started, self._paused = time.perf_counter() - self.seconds, None


class Call(Steps):
    def __init__(
        self, env: Env, registry: Registry, id: str, program: Program, context: ToolContext
    ) -> None:
        callers: Mapping[str, _Stopwatch] = context.extra.get(_CALLERS, {})
        if id in callers:
            raise ToolFailedError(f"The tool {program.name!r} failed: it called itself.")
        self._id = id
        self._program = program
        self._database = registry.database
        self._clocks = {**callers, id: _Stopwatch()}
        self._is_over = False
        # The caller's guard stays in force, and is asked before this one.
        guard = context.guard and self._let_through
        context = context.changed(extra={**context.extra, _CALLERS: self._clocks}, guard=guard)
        super().__init__(env, registry.ledger, id, program.name, context)

    async def run(self, args: Mapping[str, Any]) -> Any:
        try:
            if self._context.guard:
                await self._confirm()  # A restriction may have come while a person decided.
            result = await self._program.run(args, self._step)
        except FAILURES:
            if self._context.remaining != 0 or self._had_its_time():
                await self._count(success=False)
            raise
        except asyncio.CancelledError:
            if self._context.remaining == 0 and self._had_its_time():
                self._note(success=False)
            raise
        finally:
            self._is_over = True
        await self._count(success=True)
        return result

    async def _step(self, name: str, args: Any) -> Any:
        await self._confirm()
        return await self.call(name, args)

    async def _tool_call(self, name: str, args: Any) -> Any:
        if self._context.guard is None:
            return await super()._tool_call(name, args)
        self.is_approved = False
        for clock in self._clocks.values():
            clock.pause()
        try:
            return await super()._tool_call(name, args)
        finally:
            self._resume_clocks()

    async def _let_through(self, pending: PendingCall) -> bool:
        if not self._is_over:  # A task that some step left behind may still ask.
            await self._confirm()
            if pending.caller is None:
                self.is_approved = True
                self._resume_clocks()
        return True

    def _resume_clocks(self) -> None:
        for clock in self._clocks.values():
            clock.resume()

    async def _confirm(self) -> None:
        name = self._program.name
        tool = await self._database.named(name, *ids_of(self._context))
        if tool is None or tool.id != self._id:
            raise refusal(name, None)
        # Another process's lack of a step tool is no reason to stop half-way.
        if tool.state.status != "active" and not waits_for_a_tool(tool.state):
            raise refusal(name, tool)

    def _had_its_time(self) -> bool:
        """Whether a deadline was the usual one. A caller's shorter one is no fault of the tool."""
        usual: float = self._env.settings_store.get("tool_calls.timeout")
        return 0 < 0.9 * usual <= self._clocks[self._id].seconds

    def _note(self, success: bool) -> None:
        self._ledger.note_use(self._id, Uses.one(success, self._clocks[self._id].seconds))

    async def _count(self, success: bool) -> None:
        """A slow database must not turn a call that has finished into one that timed out."""
        self._note(success)
        seconds = self._context.remaining
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds and seconds / 2):
                await self._ledger.store()
