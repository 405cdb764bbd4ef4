"""Letting a definition in: its name, its place, the tools that it calls, and its tests."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hostcore import EnvClosedError, ForgedTool, ForgeError, ToolContext, ToolError, ToolMembers
from hostcore_hookspecs.api.forge import ForgeTier

from .definitions import checked, tools_used
from .forging import FORGE_TOOL
from .placement import Placement
from .program import Program
from .scopes import check_ids, make_scope, room_in, scope_of
from .states import now
from .steps import Steps

if TYPE_CHECKING:
    from hostcore import Env

    from .registry import Registry

_HOUR = 3600


class Admission:
    def __init__(self, env: Env, registry: Registry) -> None:
        self._env = env
        self._registry = registry
        self._worker = registry.database.worker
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
        # Or an older clean-up or removal, when it is retried, would take the new tool.
        await self._registry.restrictions.store()
        await self._expire_sessions()
        await self._check_name(definition["name"])
        wanted = Placement(definition, scope, room_in(self._env, scope), id, replace)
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
        await self._test(id, definition, context)
        if scope.session_id:  # Before the write, which goes on if this call is cancelled.
            self._registry.sessions_with_tools.add(scope.session_id)
        return await self._worker.change(lambda changes: changes.put(wanted, id))

    async def _test(self, id: str, definition: Mapping[str, Any], context: ToolContext) -> None:
        ledger = self._registry.ledger
        steps = Steps(self._env, ledger, id, definition["name"], context)
        try:
            await Program(definition, self._registry.interpreter).test(steps.call)
        finally:
            if ledger.unwritten:
                await ledger.store()

    async def _expire_sessions(self) -> None:
        """Delete what sessions that were never cleaned up have left, such as after a crash."""
        days = self._env.settings_store.get("forge.session_days")
        if not days or time.monotonic() < self._next_expiry:
            return
        since = now(days_ago=days)
        if await self._worker.read(lambda reads: reads.idle_sessions(since)):
            self._registry.offers.withdraw(await self._worker.change(lambda c: c.expire(since)))
        self._next_expiry = time.monotonic() + _HOUR

    async def _check_name(self, name: str) -> None:
        self._env.policy.enforce("tool", name)
        if name == FORGE_TOOL.name or await self._registry.survey().unforged_tool(name):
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
