"""Forged tools in the tool catalog: their dependencies, their `Tool` records, and `forge_tool`."""

from __future__ import annotations

import asyncio
import operator
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import (
    ForgedTool,
    ForgeStorageError,
    HostcoreError,
    NotFoundError,
    PolicyError,
    Tool,
    ToolContext,
    ToolFailedError,
    ToolInfo,
    ToolMembers,
    ToolNotFoundError,
    ToolRefusedError,
)
from hostcore.tree import same
from hostcore_hookspecs.api.forge import ForgeTier
from hostcore_hookspecs.api.mcp import FOR_NOBODY
from hostcore_hookspecs.api.policy import SHOW_DENIED
from hostcore_hookspecs.api.serve import Identities, is_temporary

from .calls import Runner
from .database import FRESH_SECONDS, Database, RestrictionWriter
from .definitions import SCHEMA, arguments_schema, shape_problem, tools_used
from .scopes import SHARED, Scope, ids_of, make_scope, owner_of
from .states import MISSING_TOOL, StateChange, new_state, refusal, waits_for_a_tool, with_state

if TYPE_CHECKING:
    from hostcore import Env


async def _forge(
    args: Mapping[str, Any], context: ToolContext, tier: ForgeTier = "session"
) -> dict[str, str]:
    if not context.session_id:
        raise ToolRefusedError(
            "A forged tool belongs to a session, and this call has none. Call with "
            "ToolContext(session_id=...), or use `hostcore forge add`."
        )
    try:
        tool = await context.env.forge.register(args, tier=tier, context=context)
    except HostcoreError as error:
        raise ToolFailedError(str(error)) from error
    return {"id": tool.id, "name": tool.name, "tier": tool.tier}


FORGE_TOOL = Tool(
    "forge_tool",
    _forge,
    "Make a new tool for this session, from steps that call existing tools or from Python code. "
    "Its tests run first. If they pass, the tool can be called by its name at once.",
    {**SCHEMA, "additionalProperties": False},
    raw=True,
    needs_session=True,
)
# For a signed-in person on a stateless server, who is an agent and has no session.
_PERSONAL_FORGE_TOOL = FORGE_TOOL._replace(
    fn=partial(_forge, tier="agent"),
    description=FORGE_TOOL.description.replace("for this session", "of your own"),
    needs_session=False,
)


UNFORGED_ONLY = "hostcore_forge.unforged_only"
"""A key in `ToolContext.extra` that hides forged tools from the forge's own look-ups.

Its value says whether a forged tool is known to have the name.
"""
# The check of dependencies is shared by all principals. Each step is judged when it is called.
_LOOKUP_CONTEXTS = [
    ToolContext(extra={UNFORGED_ONLY: is_forged, SHOW_DENIED: True, FOR_NOBODY: True})
    for is_forged in (False, True)
]


class InheritedFlags(NamedTuple):
    """The flags that a forged tool inherits from the tools that it calls.

    `denial` is the message of a policy that denies one of them.
    """

    safe: bool = True
    secret: bool = False
    interactive: bool = False
    denial: str | None = None

    def combined(self, other: InheritedFlags) -> InheritedFlags:
        if self == other:
            return self
        return InheritedFlags(
            self.safe and other.safe,
            self.secret or other.secret,
            self.interactive or other.interactive,
            self.denial or other.denial,
        )


class DependencyCheck:
    """One check that the tools which forged tools call exist. It looks each name up once."""

    def __init__(self, env: Env, database: Database, restrictions: RestrictionWriter) -> None:
        self._env = env
        self._tools = env.service(ToolMembers, None)
        self._database = database
        self._restrictions = restrictions
        self._reported = restrictions.reported_missing
        self._shared: dict[str, ForgedTool] = {}
        self._checked: dict[str, tuple[ForgedTool, InheritedFlags] | None] = {}
        self.unforged: dict[str, InheritedFlags | None] = {}

    async def unforged_tool(self, name: str, is_forged: bool = False) -> ToolInfo | Tool | None:
        """The tool of that name from any other plugin, even if it is secret or one provider's."""
        if self._tools is None:
            return None
        try:
            return await self._tools.tool_info(name, _LOOKUP_CONTEXTS[is_forged])
        except ToolNotFoundError:
            return self._provider_tools.get(name)

    @cached_property
    def _provider_tools(self) -> dict[str, Tool]:
        return {tool.name: tool for _, tool in self._env.declared("tool") if tool.provider}

    async def still_finds(self, unforged: Mapping[str, InheritedFlags | None]) -> bool:
        """Whether the other plugins' tools are as an earlier, complete check found them."""
        return all([await self._unforged_flags(n, t is None) == t for n, t in unforged.items()])

    async def check_all(
        self, tools: Sequence[ForgedTool]
    ) -> list[tuple[ForgedTool, InheritedFlags]]:
        self._shared |= {tool.name: tool for tool in tools if tool.tier == "shared"}
        return [await self.check(tool) for tool in tools]

    async def check(self, tool: ForgedTool) -> tuple[ForgedTool, InheritedFlags]:
        """`tool`, suspended if a tool that it calls is missing, or reactivated if all are back."""
        flags, missing = InheritedFlags(), []
        if tool.state.status != "active" and not waits_for_a_tool(tool.state):
            return tool, flags
        if known := self._checked.setdefault(tool.id, None):
            return known
        for name in tools_used(tool.definition):
            key = name, tool.session_id, tool.agent_id
            is_forged = name in self._shared or self._database.is_cached(key)
            if found := await self._unforged_flags(name, is_forged) or await self._forged(*key):
                flags = flags.combined(found)
            else:
                missing.append(name)
        tool = await (self._suspended(tool, missing) if missing else self._reactivated(tool))
        self._checked[tool.id] = tool, flags
        return tool, flags

    async def _unforged_flags(self, name: str, is_forged: bool) -> InheritedFlags | None:
        if name not in self.unforged:
            try:
                info = await self.unforged_tool(name, is_forged)
                self.unforged[name] = info and InheritedFlags(
                    info.safe and not info.read_only, info.secret, info.interactive
                )
            except PolicyError as error:
                self.unforged[name] = InheritedFlags(denial=str(error))
            except HostcoreError:
                self.unforged[name] = None
        return self.unforged[name]

    async def _forged(self, name: str, *reach: str | None) -> InheritedFlags | None:
        # By the caller's own reach, so that no session can stand in for a shared tool's step.
        tool = self._shared.get(name) or await self._database.named(name, *reach)
        in_a_cycle = tool and self._checked.get(tool.id, True) is None
        if tool is None or in_a_cycle:
            return None
        tool, flags = await self.check(tool)
        return flags if tool.state.status == "active" else None

    async def _suspended(self, tool: ForgedTool, missing: list[str]) -> ForgedTool:
        if tool.state.status != "active":
            return tool
        state = new_state("suspended", MISSING_TOOL + ", ".join(missing), "library")
        if tool.id not in self._reported and not self._env.closed:
            self._reported.add(tool.id)
            with suppress(ForgeStorageError, NotFoundError):
                change = StateChange(state, if_state=tool.state)
                stored = await self._restrictions.restrict(tool.id, change)
                state = stored.state if stored and stored.state.status != "active" else state
        return with_state(tool, state)

    async def _reactivated(self, tool: ForgedTool) -> ForgedTool:
        self._reported.discard(tool.id)
        if tool.state.status != "active" and not self._env.closed:
            change = StateChange(new_state("active", "its tools are back", "library"), tool.state)
            with suppress(ForgeStorageError, NotFoundError):
                return await self._restrictions.lift(tool.id, change) or tool
        return tool


class _Published(NamedTuple):
    """A published `tool`, and what it was made from."""

    stored: ForgedTool
    flags: InheritedFlags
    scope: Scope
    tool: Tool

    def is_current(self, stored: ForgedTool, flags: InheritedFlags) -> bool:
        ours, theirs = self.stored.definition, stored.definition
        # `==` is the quicker, but takes 1 for true.
        equal = operator.eq if self.stored.revision == stored.revision else same
        return self.flags == flags and (ours is theirs or equal(ours, theirs))


class PublishedTools:
    """The `Tool`s that the catalog has been given. Each stays the same object while unchanged."""

    def __init__(self, env: Env, runner: Runner, source_key: Callable[..., Any]) -> None:
        self.shared_withdrawals = 0
        self._env = env
        self._runner = runner
        self._source_key = source_key
        self._by_id: dict[str, _Published] = {}

    def update(
        self, stored: ForgedTool, flags: InheritedFlags, announce: bool = True
    ) -> Tool | None:
        """The tool for `stored`, if it may run. Without `announce`, a new one causes no event."""
        known = self._by_id.get(stored.id)
        runs = stored.state.status == "active" and not flags.denial
        if known and runs and known.is_current(stored, flags):
            if known.stored is not stored:  # A new read, perhaps after a promotion.
                self._by_id[stored.id] = _Published(stored, flags, owner_of(stored), known.tool)
                self._announce(added=[known.tool] if known.scope != owner_of(stored) else ())
            return known.tool
        self.withdraw([stored.id])
        if not runs:
            return None
        if problem := shape_problem(stored.definition):
            self._env.report(
                f"The forged tool {stored.name!r} is left out: {problem}. A newer hostcore may "
                "have made it; upgrade, or remove it."
            )
            return None
        tool = self._as_tool(stored, flags)
        self._by_id[stored.id] = _Published(stored, flags, owner_of(stored), tool)
        self._announce(added=[tool] if announce else ())
        return tool

    def _as_tool(self, stored: ForgedTool, flags: InheritedFlags) -> Tool:
        definition = stored.definition
        return Tool(
            stored.name,
            self._runner.function(stored),
            definition["description"],
            arguments_schema(definition),
            safe=flags.safe,
            secret=flags.secret,
            interactive=flags.interactive,
            raw=True,
            output_schema=definition.get("output_schema"),
        )

    def ids_in(self, scope: Scope) -> set[str]:
        return {id for id, entry in self._by_id.items() if entry.scope == scope}

    def ids_of(self, tool: str) -> set[str]:
        return {id for id, entry in self._by_id.items() if tool in (id, entry.stored.name)}

    def withdraw(self, ids: Iterable[str]) -> list[Tool]:
        published = [self._by_id.pop(id) for id in ids if id in self._by_id]
        self.shared_withdrawals += sum(entry.scope == SHARED for entry in published)
        tools = [entry.tool for entry in published]
        self._announce(removed=tools)
        return tools

    def withdraw_all(self) -> list[Tool]:
        return self.withdraw(list(self._by_id))

    def _announce(self, added: Iterable[Tool] = (), removed: Iterable[Tool] = ()) -> None:
        if (added or removed) and (tools := self._env.service(ToolMembers, None)):
            tools.tools_changed(self._source_key, added, removed)


_IDLE_SCOPE_SECONDS = 600


class _Listing(NamedTuple):
    """A cached listing of the shared `tools`, valid while the other fields stay the same."""

    owned: list[ForgedTool]
    unforged: dict[str, InheritedFlags | None]
    withdrawals: int
    tools: list[Tool]


class ForgedToolSource:
    """The catalog's source of forged tools: it finds and lists them, and watches for changes."""

    def __init__(
        self,
        env: Env,
        database: Database,
        restrictions: RestrictionWriter,
        published: PublishedTools,
    ) -> None:
        # The sessions that this Env has forged for. Ending any other needs no database.
        self.sessions_with_tools: set[str] = set()
        self._env = env
        self._database = database
        self._restrictions = restrictions
        self._published = published
        self._last_shared: _Listing | None = None
        self._listed_at: dict[Scope, float] = {}
        self._outage: ForgeStorageError | None = None
        self._watching: asyncio.Task[None] | None = None
        self._catalog_changed = False
        self._lost: set[str] = set()

    def dependency_check(self) -> DependencyCheck:
        return DependencyCheck(self._env, self._database, self._restrictions)

    def _forge_tool(self, context: ToolContext) -> Tool | None:
        if not self._env.settings_store.get("forge.enabled"):
            return None
        if context.agent_id and (not context.session_id or is_temporary(context.session_id)):
            people = self._env.service(Identities, None)
            if people and people.is_authenticated(context.principal):
                return _PERSONAL_FORGE_TOOL
        return FORGE_TOOL

    async def find_tool(self, name: str, context: ToolContext) -> Tool | None:
        if UNFORGED_ONLY in context.extra:
            if context.extra[UNFORGED_ONLY]:
                # Or the catalog would compare the name with every other, to suggest one.
                raise ToolNotFoundError(f"Only a forged tool is named {name!r}.")
            return None
        if name == FORGE_TOOL.name:
            return self._forge_tool(context)
        if not name.isprintable():
            return None
        try:
            self._fail_fast_in_outage()
            stored = await self._database.named(name, *ids_of(context))
            if stored is None:
                return None
            stored, flags = await self.dependency_check().check(stored)
        except ForgeStorageError as error:
            self._begin_outage(error)
            if name in self._lost:
                raise
            return None
        tool = self._published.update(stored, flags, owner_of(stored) in self._listed_at)
        if flags.denial:
            raise PolicyError(f"The forged tool {name!r} cannot run. {flags.denial}")
        if stored.state.status != "active":
            raise refusal(name, stored)
        return tool

    async def list_tools(self, context: ToolContext) -> Iterable[Tool]:
        if UNFORGED_ONLY in context.extra:
            return ()
        session_id, agent_id = ids_of(context)
        tools = [own] if (own := self._forge_tool(context)) else []
        scopes = [SHARED]
        scopes += [Scope("agent", agent_id=agent_id)] if agent_id else []
        scopes += [Scope("session", session_id)] if session_id else []
        dependencies = self.dependency_check()
        try:
            self._fail_fast_in_outage()
            for scope in scopes:
                tools += await self._relist(scope, dependencies)
        except ForgeStorageError as error:
            self._begin_outage(error)
        self._start_watching()
        return tools

    async def end_session(self, session_id: str) -> None:
        """Delete a session's tools. A stateless server ends a session after every call."""
        if session_id in self.sessions_with_tools:
            await self.remove_session(session_id)

    async def remove_session(self, session_id: str) -> int:
        """Delete a session's tools, whichever process made them, and say how many there were."""
        scope = make_scope("session", session_id, None)
        self.sessions_with_tools.discard(session_id)
        removing = self._restrictions.remove_session(session_id)
        self._withdraw_scope(scope)
        self._restrictions.reported_missing.difference_update(gone := await removing or [])
        return len(gone)

    def _fail_fast_in_outage(self) -> None:
        """Raise at once after a timeout. Only the watcher retries, so other tools stay quick."""
        if self._outage and self._database.is_located and self._database.worker.is_unresponsive:
            raise ForgeStorageError(*self._outage.args)

    async def _relist(self, scope: Scope, dependencies: DependencyCheck) -> list[Tool]:
        published = self._published
        last = self._last_shared if scope == SHARED else None
        has_same_steps = last and await dependencies.still_finds(last.unforged)
        owned = await self._database.owned(scope)
        if last and has_same_steps and last.owned is owned:
            if last.withdrawals == published.shared_withdrawals:
                return last.tools
        published.withdraw(published.ids_in(scope) - {stored.id for stored in owned})
        checked = await dependencies.check_all(owned)
        was_listed = scope in self._listed_at
        tools = [tool for each in checked if (tool := published.update(*each, was_listed))]
        if scope == SHARED:
            listing = _Listing(
                owned, dict(dependencies.unforged), published.shared_withdrawals, tools
            )
            lacks_a_step = any(waits_for_a_tool(each.state) for each, _ in checked)
            self._last_shared = None if lacks_a_step else listing
        if owned or scope == SHARED:
            self._listed_at[scope] = time.monotonic()
        else:
            # A stateless server has a new session for each call, and nearly all own nothing.
            self._forget(scope)
        return tools

    def _withdraw_scope(self, scope: Scope) -> None:
        self._published.withdraw(self._published.ids_in(scope))
        self._forget(scope)

    def _forget(self, scope: Scope) -> None:
        self._listed_at.pop(scope, None)
        self._database.forget(scope)

    def _begin_outage(self, error: ForgeStorageError) -> None:
        self._outage = error
        self._env.report(f"Forged tools are left out. {error}")
        self._lost.update(tool.name for tool in self._published.withdraw_all())
        self._start_watching()
        self._listed_at.setdefault(SHARED, time.monotonic())  # So that their return is announced.

    def _start_watching(self) -> None:
        if not (self._watching or self._env.closed):
            self._watching = self._env.create_task(self._watch())

    async def _watch(self) -> None:
        """Announce what other processes, and step tools that come and go, do to shared tools."""
        for event in ("TOOL_ADDED", "TOOL_REMOVED"):
            self._env.on_event(event, self._note_catalog_change)
        seen = None
        while not self._env.closed:
            await asyncio.sleep(FRESH_SECONDS)
            try:
                stored = await self._database.owned(SHARED)
                if stored is not seen or self._catalog_changed or self._outage:
                    seen, self._catalog_changed, self._outage = stored, False, None
                    await self._relist(SHARED, self.dependency_check())
            except ForgeStorageError as error:
                self._begin_outage(error)
            except HostcoreError as error:
                self._env.report(f"Forged tools are left out. {error}")
            self._forget_idle_scopes()

    def _note_catalog_change(self, event: Mapping[str, Any]) -> None:
        self._catalog_changed |= event["tool"].origin != "forge"

    def _forget_idle_scopes(self) -> None:
        long_ago = time.monotonic() - _IDLE_SCOPE_SECONDS
        for scope, listed_at in list(self._listed_at.items()):
            if scope != SHARED and listed_at < long_ago:
                self._withdraw_scope(scope)
