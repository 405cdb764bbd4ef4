"""One Env's view of the database: what is stored, under the restrictions held here."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from hostcore import ForgedTool

from .holds import Hold, Holds, holds_for, under
from .scopes import Scope, check_ids
from .storage.location import Location, locate
from .storage.reads import Reads
from .storage.worker import Worker

if TYPE_CHECKING:
    from hostcore import Env

FRESH_SECONDS = 1.0
"""How long one read may answer for a tool's calls, and so how soon other processes are heard."""


class Database:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._recent: dict[Hashable, ForgedTool] = {}
        self._recent_since = (0.0, 0)
        self._scopes: dict[Scope, tuple[object, list[ForgedTool]]] = {}

    @cached_property
    def location(self) -> Location:
        return locate(self._env)

    @property
    def is_located(self) -> bool:
        """False until the first use, and for as long as `forge.database_url` cannot be read."""
        return "location" in vars(self)

    @cached_property
    def worker(self) -> Worker:
        timeout = self._env.settings_store.get("forge.database_timeout")
        return Worker(self.location, timeout, self.holds.wrote)

    @cached_property
    def holds(self) -> Holds:
        return holds_for(self.location.key)

    async def tools(self, job: Callable[[Reads], list[ForgedTool]]) -> list[ForgedTool]:
        before = list(self.holds.pending)
        return self._under(before, await self.worker.read(job))

    def _under(self, before: Iterable[Hold], tools: list[ForgedTool]) -> list[ForgedTool]:
        # A hold from `before` a read may be stored, and let go, after it and before its answer.
        holds = [*before, *self.holds.pending]
        return [under(holds, tool) for tool in tools] if holds else tools

    def held(self, tool: ForgedTool) -> ForgedTool:
        return under(list(self.holds.pending), tool)

    async def find(self, tool: str) -> ForgedTool | None:
        check_ids(tool)
        found = await self.tools(lambda reads: list(filter(None, [reads.find(tool)])))
        return found[0] if found else None

    async def require(self, tool: str) -> ForgedTool:
        check_ids(tool)
        return await self.worker.read(lambda reads: reads.require(tool))

    async def named(
        self, name: str, session_id: str | None, agent_id: str | None
    ) -> ForgedTool | None:
        """The tool that these ids reach by `name`. An active one may come from a recent read."""
        recent, key = self._recent_reads(), (name, session_id, agent_id)
        if key in recent:
            return self.held(recent[key])
        found = await self.tools(lambda reads: reads.named(*key))
        tool = min(found, key=_widest_first, default=None)
        if tool and tool.state.status == "active":
            recent[key] = tool
        return tool

    def was_just_named(self, key: tuple[str, str | None, str | None]) -> bool:
        return key in self._recent

    def _recent_reads(self) -> dict[Hashable, ForgedTool]:
        (since, writes), moment = self._recent_since, time.monotonic()
        if moment - since >= FRESH_SECONDS or writes != self.holds.writes:
            self._recent, self._recent_since = {}, (moment, self.holds.writes)
        return self._recent

    async def owned(self, scope: Scope) -> list[ForgedTool]:
        """A scope's tools: the same list, with its old counts, for as long as nothing changes."""
        before, (known, tools) = list(self.holds.pending), self._scopes.get(scope, (set(), []))

        def job(reads: Reads) -> tuple[object, list[ForgedTool]]:
            fingerprint = reads.fingerprint(scope)
            return fingerprint, tools if fingerprint == known else reads.owned(scope)

        _, current = self._scopes[scope] = await self.worker.read(job)
        if current is not tools:
            self._recent = {}
        self._recent_reads()  # The watcher comes by each second, so an idle Env lets old ones go.
        return self._under(before, current)

    def forget(self, scope: Scope) -> None:
        self._scopes.pop(scope, None)


def _widest_first(tool: ForgedTool) -> tuple[bool, bool]:
    return tool.tier != "shared", tool.tier != "agent"
