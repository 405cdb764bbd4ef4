"""Admitting a definition: its name, its place, the tools that it calls, and its tests."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import (
    EnvClosedError,
    ForgedTool,
    ForgeError,
    ForgeLimitError,
    ToolContext,
    ToolError,
    ToolMembers,
)
from hostcore_hookspecs.api.forge import ForgeTier
from hostcore_hookspecs.api.serve import check_session

from .definitions import checked, tools_used
from .scopes import Scope, check_ids, limit_of, make_scope, scope_of
from .source import FORGE_TOOL

if TYPE_CHECKING:
    from hostcore import Env

    from .calls import Runner
    from .database import RestrictionWriter
    from .source import ForgedToolSource, PublishedTools
    from .storage.reads import Reads
    from .storage.writes import Changes


class StoreRequest(NamedTuple):
    """A request to store a definition in a scope; with `replace`, over the tool that is there."""

    definition: Mapping[str, Any]
    scope: Scope
    limit: int | None
    id: str | None
    replace: bool

    def check(self, reads: Reads) -> ForgedTool | None:
        """Raise if it may not be stored. Gives the tool that it would replace."""
        name, existing = self.definition["name"], self._existing(reads)
        if existing is None:
            _check_place(reads, None, name, tools_used(self.definition), self.scope, self.limit)
        elif self.replace:
            _check_place(reads, existing.id, name, tools_used(self.definition), scope_of(existing))
        else:
            raise ForgeError(f"A forged tool has the id {self.id!r}. Use upsert to replace it.")
        return existing

    def store(self, changes: Changes, id: str) -> ForgedTool:
        if existing := self.check(changes):
            return changes.replace(existing, self.definition)
        return changes.add(id, self.definition, self.scope)

    def _existing(self, reads: Reads) -> ForgedTool | None:
        if self.id:
            return next(iter(reads.where("id = :id", id=self.id)), None)
        if not self.replace:
            return None
        place = self.scope.tier, self.scope.session_id
        rivals = reads.rivals(self.definition["name"], self.scope)
        return next((tool for tool in rivals if (tool.tier, tool.session_id) == place), None)


def check_promotion(reads: Reads, tool: ForgedTool, scope: Scope, limit: int | None) -> None:
    """Raise if `tool` may not move to `scope`."""
    used = tools_used(tool.definition)
    _check_place(reads, tool.id, tool.name, used, scope, limit)
    for name in used:
        is_forged = reads.named(name, tool.session_id, tool.agent_id)
        if is_forged and not reads.named(name, None, scope.agent_id):
            raise ForgeError(
                f"{tool.name!r} calls the forged tool {name!r}, which {scope} cannot reach. "
                "Promote that one first."
            )


def _check_place(
    reads: Reads,
    id: str | None,
    name: str,
    used: list[str],
    scope: Scope,
    limit: int | None = None,
) -> None:
    """Raise for a name that is taken, a scope that is full, or a cycle of calls."""

    def others(named: str) -> list[ForgedTool]:
        return [tool for tool in reads.rivals(named, scope) if tool.id != id]

    for rival in others(name):
        raise ForgeError(
            f"A forged tool named {name!r} exists, as {rival.id} in {scope_of(rival)}. "
            "Choose another name, or replace or remove that one."
        )
    if limit is not None and reads.count(scope) >= limit:
        raise ForgeLimitError(
            f"There is no room for {name!r}: {scope} may have {limit} forged tools. "
            f"Remove one, or raise forge.max_{scope.tier}_tools."
        )
    paths, seen = [[name, callee] for callee in used], set()
    while paths:
        path = paths.pop()
        if path[-1] == name:
            raise ForgeError(f"{name!r} would call itself: {' -> '.join(path)}. Break the cycle.")
        if path[-1] not in seen:
            seen.add(path[-1])
            for tool in others(path[-1]):
                paths += [[*path, callee] for callee in tools_used(tool.definition)]


_HOUR = 3600


class Admission:
    """The steps that admit a new definition: checking it, running its tests and storing it."""

    def __init__(
        self,
        env: Env,
        runner: Runner,
        restrictions: RestrictionWriter,
        published: PublishedTools,
        source: ForgedToolSource,
    ) -> None:
        self._env = env
        self._runner = runner
        self._restrictions = restrictions
        self._published = published
        self._source = source
        self._worker = runner.database.worker
        self._next_expiry = 0.0

    async def admit(
        self,
        given: Mapping[str, Any],
        replace: bool,
        /,
        *,
        tier: ForgeTier | None = None,
        session_id: str | None = None,
        agent_id: str | None = None,
        id: str | None = None,
        context: ToolContext | None = None,
    ) -> ForgedTool:
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        context = context or ToolContext()
        scope = make_scope(tier, session_id or context.session_id, agent_id or context.agent_id)
        check_ids(id, session_id, agent_id)
        definition = checked(given)
        if scope.tier == "session":
            check_session(scope.session_id, definition["name"])
        # Or an older clean-up or removal, when it is retried, would take the new tool.
        await self._restrictions.store()
        await self._expire_sessions()
        await self._check_name(definition["name"])
        wanted = StoreRequest(definition, scope, limit_of(self._env, scope), id, replace)
        # Tests have effects, so what would be refused after them is refused before them too.
        existing = await self._worker.read(wanted.check)
        id = existing.id if existing else id or os.urandom(8).hex()
        scope = scope_of(existing) if existing else scope
        # With the tool's own reach, so that it cannot pass by a tool that its callers will lack.
        reach = context.changed(session_id=scope.session_id, agent_id=scope.agent_id)
        await self._check_tools(definition, reach)
        # Check hooks must still see who is forging, whatever the tier.
        context = context.changed(
            session_id=scope.session_id or context.session_id,
            agent_id=scope.agent_id or context.agent_id,
        )
        await self._runner.test(id, definition, context)
        if scope.session_id:  # Before the write, which goes on if this call is cancelled.
            self._source.sessions_with_tools.add(scope.session_id)
        return await self._worker.change(lambda changes: wanted.store(changes, id))

    async def _expire_sessions(self) -> None:
        """Delete what sessions that were never cleaned up have left, such as after a crash."""
        days = self._env.settings_store.get("forge.session_days")
        if not days or time.monotonic() < self._next_expiry:
            return
        since = await self._worker.read(lambda reads: reads.days_ago(days))
        if await self._worker.read(lambda reads: reads.idle_sessions(since)):
            self._published.withdraw(await self._worker.change(lambda c: c.expire(since)))
        self._next_expiry = time.monotonic() + _HOUR

    async def _check_name(self, name: str) -> None:
        self._env.policy.enforce("tool", name)
        if name == FORGE_TOOL.name or await self._source.dependency_check().unforged_tool(name):
            raise ForgeError(f"A tool named {name!r} exists. Choose another name.")

    async def _check_tools(self, definition: Mapping[str, Any], context: ToolContext) -> None:
        for name in tools_used(definition):
            subject = f"{definition['name']!r} cannot call {name!r}"
            if name == FORGE_TOOL.name:
                raise ForgeError(f"{subject}: a forged tool may not forge.")
            if self._env.service(ToolMembers, None) is None:
                raise ForgeError(f"{subject} while the plugin 'tools' is disabled. Enable it.")
            try:
                await self._env.tool_info(name, context)
            except ToolError as error:
                raise ForgeError(f"{subject}. {error}") from error
