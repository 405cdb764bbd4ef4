"""The Env members of the `tools` plugin; `ToolMembers` documents them."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from math import inf
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hostcore import (
    EnvClosedError,
    PendingCall,
    PluginInfo,
    Tool,
    ToolContext,
    ToolInfo,
    ToolMembers,
    ToolResult,
    Uses,
)
from hostcore.stdout import owns_process

from .catalog import PROGRAM, Availability, Catalog, Entry, key_of
from .definition import from_parts
from .results import as_result, masked_result

if TYPE_CHECKING:
    from hostcore import Env

    from .calls import Calls
    from .candidates import Candidates

_F = TypeVar("_F", bound=Callable[..., Any])


class Tools:
    """The `ToolMembers` service, and the methods of `ToolPreview` and `ToolCandidates`."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self.catalog = Catalog(env)
        self._availability = Availability(env)
        self._uses = env.service(Uses)
        self._candidates: Candidates | None = None

    @cached_property
    def _calls(self) -> Calls:
        from .calls import Calls

        return Calls(self._env, self._uses, self.catalog, self._availability)

    def _context(self, context: ToolContext | None) -> ToolContext:
        if context is None:
            return self._uses.plain
        if getattr(context, "agent", None) is not None and context.agent_id is None:
            context = _for_its_agent(context)
        return context

    async def tools(
        self,
        safe: bool = False,
        selector: str | None = None,
        context: ToolContext | None = None,
        *,
        secret: bool = False,
    ) -> dict[str, ToolInfo]:
        context = self.completed(context)
        context = context.changed(safe=safe or context.safe, selector=selector or context.selector)
        entries = await self._availability.among(await self.catalog.visible(context, secret))
        return {entry.tool.name: entry.info() for entry in entries}

    def completed(self, context: ToolContext | None) -> ToolContext:
        return self._uses.context(self._context(context))

    async def candidates(self, context: ToolContext) -> Candidates:
        entries = await self.catalog.existing(context)
        if self._candidates is None or self._candidates.entries is not entries:
            from .candidates import Candidates

            self._candidates = Candidates(self.catalog, self._availability, entries)
        return self._candidates

    async def tool_info(self, name: str, context: ToolContext | None = None) -> ToolInfo:
        self._env.policy.enforce("tool", name)
        context = self.completed(context)
        self.catalog.look_for(name, context)
        entry = (await self.catalog.serving(name, context))[0]
        if self._env.policy.sources and (denial := self._uses.denial(entry.target, context)):
            raise denial
        return entry.info()

    async def pending(
        self, name: str, args: Mapping[str, Any], context: ToolContext | None = None
    ) -> PendingCall:
        self._env.policy.enforce("tool", name)
        context = self.completed(context)
        self.catalog.look_for(name, context)
        entry = (await self.catalog.serving(name, context))[0]
        seen = await self._calls.previewed(entry, entry.renaming.restored(dict(args)), context)
        is_safe = entry.tool.safe and entry.tool.read_only is None
        return PendingCall(entry.info(), seen, is_safe)

    async def tool_call(
        self,
        name: str,
        args: Mapping[str, Any] | None = None,
        context: ToolContext | None = None,
        *,
        as_result: bool = False,
    ) -> Any:
        return await self._calls.call(name, args, self._context(context), as_result)

    async def tool_call_batch(
        self,
        calls: Iterable[tuple[str, Mapping[str, Any] | None]],
        context: ToolContext | None = None,
    ) -> list[Any]:
        return await self._calls.batch(calls, self._context(context))

    def tool_result(self, value: Any) -> ToolResult:
        return masked_result(as_result(value))

    def tool_add(
        self,
        name: str,
        fn: _F,
        schema: Mapping[str, Any] | None = None,
        *,
        builtin: bool = False,
        file: str | None = None,
        replace: bool = False,
        **flags: Any,
    ) -> _F:
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        tool = from_parts(name, fn, schema, flags)
        entry = Entry(tool, self._env.starting or self._owner(fn, sys._getframe(1)))
        entry.builtin |= builtin and entry.trusted
        entry.file = file or entry.file
        self.catalog.add(entry, replace)
        return fn

    def _owner(self, function: Callable[..., Any], caller: FrameType) -> PluginInfo:
        """A plugin gains no trust by adding a tool after its start hook, whoever wrote that."""
        code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
        for path in (caller.f_code.co_filename, code.co_filename if code else ""):
            for plugin in self._plugins:
                if path == plugin.file or (
                    plugin.folder and path.startswith(plugin.folder + os.sep)
                ):
                    return plugin
        return PROGRAM

    @cached_property
    def _plugins(self) -> list[PluginInfo]:
        roots = ("package", "user", "overlay")
        return [plugin for plugin in self._env.plugins() if plugin.root in roots]

    def tool_remove(self, name: str, provider: str | None = None) -> bool:
        return self.catalog.remove(key_of(name, provider))

    def tools_changed(
        self, source: Callable[..., Any], added: Iterable[Tool] = (), removed: Iterable[Tool] = ()
    ) -> None:
        supplier, taken = self.catalog.sources.named(source), self.catalog.has
        supplier.awake = True
        gone = [supplier.forget(tool) for tool in removed if not taken(tool.name)]
        self.catalog.announce([supplier.entry(t) for t in added if not taken(t.name)], gone)

    def tools_rescan(self, *, wait: bool = True) -> None:
        self.catalog.files.follow(wait=wait)

    def tool_storage_clear(
        self, *, session_id: str | None = None, agent_id: str | None = None
    ) -> None:
        storage = self._calls.runner.storage if "_calls" in vars(self) else {}
        for session in list(storage) if session_id is None else [session_id]:
            storage.get(session, {}).pop(agent_id, None)
            if agent_id is None or not storage.get(session):
                storage.pop(session, None)

    def close(self) -> None:
        since = min((each.began for each in self.catalog.files.importing.values()), default=inf)
        if "_calls" in vars(self):
            self._calls.runner.watchdog.close()
            since = min(since, self._calls.runner.watchdog.abandoned_since)
        if since < inf and owns_process():
            from .program import abandon

            abandon(since)


class Sessions:
    """The `ToolSessions` service."""

    def __init__(self, env: Env) -> None:
        self._tools = cast(Tools, env.service(ToolMembers))

    async def end(self, session_id: str) -> None:
        self._tools.tool_storage_clear(session_id=session_id)
        await self._tools.catalog.sources.end_session(session_id)


def _for_its_agent(context: ToolContext) -> ToolContext:
    """With what it lacks taken from its agent's own context, if that is one of our agents."""
    if not isinstance(own := getattr(context.agent, "context", None), ToolContext):
        return context
    names = ("guard", "selector", "session_id", "agent_id", "on_ask", "principal", "client")
    lacking = {name: getattr(own, name) for name in names if getattr(context, name) is None}
    lacking["extra"] = {**own.extra, **context.extra}
    return context.changed(safe=context.safe or own.safe, agent=own.agent, **lacking)
