"""Running a call that has been admitted: its context, its time and how it fails."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hostcore import (
    HostcoreError,
    ToolCancelledError,
    ToolContext,
    ToolError,
    ToolTimeoutError,
    threads,
)

from .contexts import Call
from .deadlines import Reason, StoppedError, Watch, Watchdog
from .entries import Entry
from .limits import NONE, Limits, in_force
from .results import failure

if TYPE_CHECKING:
    from hostcore import Env

_ON_TIMEOUT_SECONDS = 5


class Runner:
    def __init__(self, env: Env) -> None:
        self.watchdog = Watchdog()
        self.storage: dict[tuple[str | None, str | None], dict[object, dict[str, Any]]] = {}
        self._env = env

    def _watch(self, context: ToolContext, timeout: float = math.inf) -> Watch:
        call, deadline, leader = context.call, context.deadline, None
        if call and isinstance(call, Call) and deadline == call.deadline:
            leader = call.watch if call.watch.is_running else None
            deadline = leader.deadline if leader else call.watch.end
        deadline = math.inf if deadline is None else deadline
        return Watch(self.watchdog, context.cancellation, deadline, timeout, leader)

    @contextmanager
    def preparing(self, name: str, context: ToolContext) -> Iterator[Watch]:
        """For what a call needs first, such as a server's start, within its caller's limits."""
        try:
            with self._watch(context) as watch:
                yield watch
        except StoppedError:
            raise _stopped(name, watch.reason) from None

    async def run(
        self,
        entry: Entry,
        args: dict[str, Any],
        values: dict[str, Any],
        context: ToolContext,
        limits: Limits,
        default_timeout: float,
    ) -> Any:
        tool, call = entry.tool, None
        allowed = None if context.deadline is None else context.remaining
        if allowed == 0 or (context.cancellation and context.cancelled):
            raise _stopped(tool.name, "timeout" if allowed == 0 else "cancelled")
        # A person may take any time to answer.
        timeout = tool.timeout or (not tool.interactive and default_timeout) or math.inf
        watch = self._watch(context, timeout)
        if tool.sandbox or tool.on_timeout or entry.binder.takes_context:
            call = Call(self._env, entry, limits, watch)
            context = self._own_context(entry, context, call)
        token = None if limits is NONE else in_force.set(limits)
        try:
            with watch:
                if not tool.interactive:
                    return await self._started(entry, values, context)
                with watch.for_a_person():
                    return await self._started(entry, values, context)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            is_cancelled = isinstance(error, asyncio.CancelledError) and watch.cancelled_by_caller()
            if call and (is_cancelled or watch.reason):
                call.cancellation.cancel()
            if is_cancelled or isinstance(error, HostcoreError):
                raise
            if not watch.reason:
                raise failure(tool.name, error) from error
        finally:
            if token:
                in_force.reset(token)
        stopped = _stopped(tool.name, watch.reason, min(timeout, allowed or math.inf))
        if watch.reason == "timeout" and tool.on_timeout:
            return await _instead(stopped, limits.run(tool.on_timeout, args, context))
        raise stopped

    def _started(self, entry: Entry, args: dict[str, Any], context: ToolContext) -> Awaitable[Any]:
        if entry.tool.sandbox:
            from .sandbox.host import run_confined

            confined = entry.tool._replace(safe=entry.is_read_only(args))
            return run_confined(self._env, confined, args, context)
        work = entry.binder.bound(args, context)
        return work() if entry.is_async else threads.in_thread(work)

    def _own_context(self, entry: Entry, context: ToolContext, call: Call) -> ToolContext:
        storage, name = None, entry.tool.storage
        if name:
            scope = self.storage.setdefault((context.session_id, context.agent_id), {})
            key = (entry.plugin.name, entry.tool.name if name is True else None, name)
            storage = scope.setdefault(key, {})
        return context.changed(
            call=call, storage=storage, cancellation=call.cancellation, deadline=call.deadline
        )


def _stopped(name: str, reason: Reason | None, seconds: float | None = None) -> ToolError:
    """Without `seconds`, the tool never started."""
    if reason != "timeout":
        why = "its Env closed" if reason == "closed" else "it was cancelled"
        return ToolCancelledError(f"The call of the tool {name!r} was stopped: {why}.")
    if seconds is None:
        return ToolTimeoutError(f"The tool {name!r} did not run: its deadline is past.")
    return ToolTimeoutError(
        f"The tool {name!r} timed out after {round(seconds, 2):g} s. It may have done part of its "
        "work."
    )


async def _instead(timeout: ToolError, on_timeout: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(_ON_TIMEOUT_SECONDS):
            result = await on_timeout
    except Exception as error:
        raise ToolTimeoutError(f"{timeout} Its on_timeout failed too: {error!r}") from error
    if result is None:
        raise timeout
    return result
