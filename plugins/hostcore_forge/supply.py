"""The catalog's source of forged tools: finding and listing them, and watching for changes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import (
    ForgedTool,
    ForgeStorageError,
    HostcoreError,
    PolicyError,
    Tool,
    ToolContext,
    ToolNotFoundError,
)

from .database import FRESH_SECONDS
from .forging import FORGE_TOOL
from .needs import UNFORGED_ONLY, Survey, Traits
from .scopes import SHARED, Scope, ids_of, owner_of
from .states import refusal, waits_for_a_tool

if TYPE_CHECKING:
    from hostcore import Env

    from .registry import Registry

_IDLE_SCOPE_SECONDS = 600


class _Listing(NamedTuple):
    """`tools` is right for as long as what it was made from stays the same."""

    owned: list[ForgedTool]
    unforged: dict[str, Traits | None]
    withdrawals: int
    tools: list[Tool]


class Supply:
    def __init__(self, env: Env, registry: Registry) -> None:
        self._env = env
        self._registry = registry
        self._database = registry.database
        self._offers = registry.offers
        self._last_shared: _Listing | None = None
        self._listed_at: dict[Scope, float] = {}
        self._outage: ForgeStorageError | None = None
        self._watching: asyncio.Task[None] | None = None
        self._catalog_changed = False
        self._lost: set[str] = set()

    async def find_tool(self, name: str, context: ToolContext) -> Tool | None:
        if UNFORGED_ONLY in context.extra:
            if context.extra[UNFORGED_ONLY]:
                # Or the catalog would compare the name with every other, to suggest one.
                raise ToolNotFoundError(f"Only a forged tool is named {name!r}.")
            return None
        if name == FORGE_TOOL.name:
            return FORGE_TOOL if self._env.settings_store.get("forge.enabled") else None
        if not name.isprintable():
            return None
        try:
            self._do_not_wait_again()
            stored = await self._database.named(name, *ids_of(context))
            if stored is None:
                return None
            stored, traits = await self._registry.survey().settle(stored)
        except ForgeStorageError as error:
            self._lose(error)
            if name in self._lost:
                raise
            return None
        tool = self._offers.update(stored, traits, owner_of(stored) in self._listed_at)
        if traits.denial:
            raise PolicyError(f"The forged tool {name!r} cannot run. {traits.denial}")
        if stored.state.status != "active":
            raise refusal(name, stored)
        return tool

    async def list_tools(self, context: ToolContext) -> Iterable[Tool]:
        if UNFORGED_ONLY in context.extra:
            return ()
        session_id, agent_id = ids_of(context)
        tools = [FORGE_TOOL] if self._env.settings_store.get("forge.enabled") else []
        scopes = [SHARED]
        scopes += [Scope("agent", agent_id=agent_id)] if agent_id else []
        scopes += [Scope("session", session_id)] if session_id else []
        survey = self._registry.survey()
        try:
            self._do_not_wait_again()
            for scope in scopes:
                tools += await self._relist(scope, survey)
        except ForgeStorageError as error:
            self._lose(error)
        self._start_watching()
        return tools

    async def end_session(self, session_id: str) -> None:
        """Delete a session's tools. A stateless server ends a session after every call."""
        if session_id in self._registry.sessions_with_tools:
            await self._registry.cleanup_session(session_id)

    def _do_not_wait_again(self) -> None:
        """After a timeout only the watcher tries the database, so other tools stay quick."""
        if self._outage and self._database.is_located and self._database.worker.is_unresponsive:
            raise ForgeStorageError(*self._outage.args)

    async def _relist(self, scope: Scope, survey: Survey) -> list[Tool]:
        offers = self._offers
        last = self._last_shared if scope == SHARED else None
        has_same_steps = last and await survey.still_finds(last.unforged)
        owned = await self._database.owned(scope)
        if last and has_same_steps and last.owned is owned:
            if last.withdrawals == offers.shared_withdrawals:
                return last.tools
        offers.withdraw(offers.ids_in(scope) - {stored.id for stored in owned})
        settled = await survey.settle_all(owned)
        was_listed = scope in self._listed_at
        tools = [tool for each in settled if (tool := offers.update(*each, was_listed))]
        if scope == SHARED:
            listing = _Listing(owned, dict(survey.unforged), offers.shared_withdrawals, tools)
            lacks_a_step = any(waits_for_a_tool(each.state) for each, _ in settled)
            self._last_shared = None if lacks_a_step else listing
        if owned or scope == SHARED:
            self._listed_at[scope] = time.monotonic()
        else:
            # A stateless server has a new session for each call, and nearly all own nothing.
            self._forget(scope)
        return tools

    def withdraw_scope(self, scope: Scope) -> None:
        self._offers.withdraw(self._offers.ids_in(scope))
        self._forget(scope)

    def _forget(self, scope: Scope) -> None:
        self._listed_at.pop(scope, None)
        self._database.forget(scope)

    def _lose(self, error: ForgeStorageError) -> None:
        self._outage = error
        self._env.report(f"Forged tools are left out. {error}")
        self._lost.update(tool.name for tool in self._offers.withdraw_all())
        self._start_watching()
        self._listed_at.setdefault(SHARED, time.monotonic())  # So that their return is announced.

    def _start_watching(self) -> None:
        if not (self._watching or self._env.closed):
            self._watching = self._env.create_task(self._watch())

    async def _watch(self) -> None:
        """Announce what other processes, and step tools that come and go, do to shared tools."""
        for event in ("TOOL_ADDED", "TOOL_REMOVED"):
            self._env.on_event(event, self._notice)
        seen = None
        while not self._env.closed:
            await asyncio.sleep(FRESH_SECONDS)
            try:
                stored = await self._database.owned(SHARED)
                if stored is not seen or self._catalog_changed or self._outage:
                    seen, self._catalog_changed, self._outage = stored, False, None
                    await self._relist(SHARED, self._registry.survey())
            except ForgeStorageError as error:
                self._lose(error)
            except HostcoreError as error:
                self._env.report(f"Forged tools are left out. {error}")
            self._forget_idle_scopes()

    def _notice(self, event: Mapping[str, Any]) -> None:
        self._catalog_changed |= event["tool"].origin != "forge"

    def _forget_idle_scopes(self) -> None:
        long_ago = time.monotonic() - _IDLE_SCOPE_SECONDS
        for scope, listed_at in list(self._listed_at.items()):
            if scope != SHARED and listed_at < long_ago:
                self.withdraw_scope(scope)
