"""The registry of forged tools, `env.forge`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hostcore import (
    Forge,
    ForgeAuditEntry,
    ForgedTool,
    ForgeEffect,
    ForgeError,
    ForgeState,
    ForgeStorageError,
    ForgeUsage,
    HostcoreError,
)
from hostcore.text import one_line
from hostcore_hookspecs.api.forge import ForgeSetter, ForgeStatus, ForgeTier

from . import scopes, states
from .admission import Admission, check_promotion
from .calls import Runner
from .database import FRESH_SECONDS, Database, RestrictionWriter
from .scopes import Scope, check_ids
from .source import ForgedToolSource, PublishedTools
from .states import MOST_DAYS, StateChange
from .storage.batches import UseCounts, new_effect
from .usage import WRITES_WAIT, UsageBuffer

if TYPE_CHECKING:
    from hostcore import Env

    from .storage.writes import Changes

_YEAR = 365 * 24 * 3600
_PRUNE_PAUSE = 0.1


class Registry(Forge):
    """The `Forge` service of one Env. The Protocol documents its members."""

    def __init__(self, env: Env, source_key: Callable[..., Any]) -> None:
        self._env = env
        self._retrying: asyncio.Task[None] | None = None
        self._database = Database(env)
        self._restrictions = RestrictionWriter(env, self._database, self._retry_soon)
        self._usage = UsageBuffer(env, self._database, self._suspend_or_promote, self._retry_soon)
        self._runner = Runner(env, self._database, self._usage)
        self._published = PublishedTools(env, self._runner, source_key)
        self.source = ForgedToolSource(env, self._database, self._restrictions, self._published)

    @cached_property
    def _admission(self) -> Admission:
        return Admission(self._env, self._runner, self._restrictions, self._published, self.source)

    async def register(self, definition: Mapping[str, Any], **options: Any) -> ForgedTool:
        return await self._publish(await self._admission.admit(definition, False, **options))

    async def upsert(self, definition: Mapping[str, Any], **options: Any) -> ForgedTool:
        return await self._publish(await self._admission.admit(definition, True, **options))

    async def _publish(self, tool: ForgedTool) -> ForgedTool:
        tool, flags = await self.source.dependency_check().check(self._database.restricted(tool))
        self._published.update(tool, flags)
        return tool._replace(eligible=scopes.eligibility(self._env)(tool))

    async def _current(self, tools: Sequence[ForgedTool]) -> Sequence[ForgedTool]:
        checked = await self.source.dependency_check().check_all(tools)
        eligible = scopes.eligibility(self._env)
        return [tool._replace(eligible=True) if eligible(tool) else tool for tool, _ in checked]

    async def get(self, tool: str) -> ForgedTool | None:
        found = await self._database.find(tool)
        return found and (await self._current([found]))[0]

    async def list(
        self,
        tier: ForgeTier | None = None,
        *,
        session_id: str | None = None,
        agent_id: str | None = None,
    ) -> Sequence[ForgedTool]:
        check_ids(session_id, agent_id)
        wanted = tier and scopes.checked_tier(tier), session_id, agent_id
        tools = await self._database.tools(lambda reads: reads.listed(*wanted))
        return await self._current(tools)

    async def remove(self, tool: str) -> bool:
        check_ids(tool)
        gone = await self._restrictions.remove(tool) or []
        self._published.withdraw(gone)
        return bool(gone)

    async def cleanup_session(self, session_id: str) -> int:
        return await self.source.remove_session(session_id)

    async def promote(
        self,
        tool: str,
        tier: ForgeTier | None = None,
        *,
        agent_id: str | None = None,
        by: ForgeSetter = "host",
    ) -> ForgedTool:
        states.check_setter(by)
        eligible = scopes.eligibility(self._env)
        limit = scopes.limit_of(self._env, Scope("agent"))

        def job(changes: Changes) -> ForgedTool:
            found = self._database.restricted(changes.require(tool))
            scope = scopes.next_scope(found, tier, agent_id)
            if by == "library" and scope.tier == "shared":
                raise ForgeError(f"Only the host may share {found.name!r}.")
            if by == "library" and not eligible(found):
                raise ForgeError(f"{found.name!r} is not eligible for promotion.")
            check_promotion(changes, found, scope, limit if scope.tier == "agent" else None)
            return changes.move(found, scope, by)

        await self._restrictions.store()
        await self._database.require(tool)  # Or a wrong name would make a database.
        return await self._publish(await self._database.worker.change(job))

    async def suspend(self, tool: str, reason: str = "") -> ForgeState:
        return await self.set_state(tool, "suspended", reason)

    async def demote(self, tool: str, reason: str = "") -> ForgeState:
        return await self.set_state(tool, "demoted", reason)

    async def reactivate(self, tool: str, reason: str = "") -> ForgeState:
        return await self.set_state(tool, "active", reason)

    async def set_state(
        self,
        tool: str,
        status: ForgeStatus,
        reason: str = "",
        *,
        set_by: ForgeSetter = "host",
        if_state: ForgeState | None = None,
        request: Any = ...,
    ) -> ForgeState:
        check_ids(tool)
        state = states.new_state(status, reason, set_by)
        change = StateChange(state, if_state, states.encoded_request(request))
        write = self._restrictions.lift if status == "active" else self._restrictions.restrict
        written = await write(tool, change)
        if written is None:
            self._database.pending.wrote()  # Or a recent read would let it run for another second.
            self._published.withdraw(self._published.ids_of(tool))
            return states.removed()
        self._restrictions.reported_missing.discard(written.id)
        return (await self._publish(written)).state

    async def state(self, tool: str, *, stored: bool = False) -> ForgeState | None:
        check_ids(tool)
        if stored:
            found = await self._database.worker.read(lambda reads: reads.find(tool))
            return found and found.state
        try:
            found = await self.get(tool)
        except ForgeStorageError:
            pending = self._database.pending.restrictions
            if unstored := [each for each in pending if each.tool == tool]:
                return unstored[-1].change.state
            raise
        return found and found.state

    async def is_active(self, tool: str) -> bool:
        state = await self.state(tool)
        return state is not None and state.status == "active"

    async def record_use(self, tool: str, *, success: bool, seconds: float) -> None:
        if not 0 <= seconds < _YEAR:
            raise ForgeError(f"A use cannot take {seconds} seconds.")
        found = await self._database.require(tool)
        caller = os.urandom(12).hex()  # Each failure that the host itself records counts.
        self._usage.note_use(found.id, UseCounts.one(success, float(seconds), caller))
        await self._usage.store()

    async def usage(self, tool: str) -> ForgeUsage | None:
        found = await self._database.find(tool)
        return found and found.usage

    async def record_effect(self, tool: str, action: str, *, success: bool = True) -> None:
        found = await self._database.require(tool)
        owner = found.session_id, found.agent_id
        effect = new_effect(found.id, found.name, one_line(action), *owner)
        self._usage.note_effect(effect._replace(outcome="succeeded" if success else "failed"))
        await self._usage.store()

    async def effects(self, tool: str | None = None, *, limit: int = 0) -> Sequence[ForgeEffect]:
        check_ids(tool)
        return await self._database.worker.read(lambda reads: reads.effects(tool, limit))

    async def audit(self, tool: str | None = None, *, limit: int = 0) -> Sequence[ForgeAuditEntry]:
        check_ids(tool)
        return await self._database.worker.read(lambda reads: reads.audit(tool, limit))

    async def prune(self, *, days: float) -> int:
        if not 0 <= days <= MOST_DAYS:
            raise ForgeError(f"The logs cannot keep {days} days. Give 0 to {MOST_DAYS:,}.")
        worker = self._database.worker
        if worker.is_unused:
            return 0
        before, total = await worker.read(lambda reads: reads.days_ago(days)), 0
        await worker.change(lambda changes: changes.start_pruning(before))
        while deleted := await worker.change(lambda changes: changes.prune(before)):
            total += deleted
            await asyncio.sleep(_PRUNE_PAUSE)  # SQLite's other writers poll for their turn.
        return total

    async def ready(self) -> None:
        await self._database.worker.submit(lambda store: store.read(lambda reads: None))

    @property
    def persistent(self) -> bool:
        return self._database.location.key is not None

    async def flush(self) -> None:
        try:
            await self._restrictions.store()
        finally:
            await self._usage.flush()

    async def _suspend_or_promote(self, tool: ForgedTool, failures_in_a_row: int) -> None:
        """Suspend or promote a tool whose uses have just been stored."""
        setting = self._env.settings_store.get
        if tool.state.status == "active" and failures_in_a_row >= setting("forge.max_failures"):
            reason = f"{failures_in_a_row} failures in a row"
            state = states.new_state("suspended", reason, "library")
            await self._restrictions.restrict(tool.id, StateChange(state, if_state=tool.state))
        elif tool.tier == "session" and tool.agent_id and setting("forge.auto_promote"):
            if scopes.eligibility(self._env)(tool):
                await self.promote(tool.id, "agent", by="library")

    def _retry_soon(self) -> None:
        if not (self._retrying or self._env.closed):
            self._retrying = self._env.create_task(self._retry())

    async def _retry(self) -> None:
        while True:
            await asyncio.sleep(FRESH_SECONDS)
            try:
                await self.flush()
            except HostcoreError as error:
                self._env.report(f"{WRITES_WAIT} {error}")
            if not (self._usage.unwritten or self._restrictions.failed()):
                self._retrying = None
                return

    async def close(self) -> None:
        if not self._database.is_located:
            return
        async with AsyncExitStack() as closing:
            closing.push_async_callback(self._database.worker.close)
            closing.push_async_callback(self._usage.close)
            closing.callback(self._runner.close)
            try:
                await self.flush()
            except ForgeStorageError as error:
                if lost := ", ".join(map(str, self._restrictions.unstored())):
                    raise ForgeStorageError(
                        f"The forge closed without storing {lost}. {error}"
                    ) from None
