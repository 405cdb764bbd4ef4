"""One Env's view of the database: cached reads, and restrictions that apply before they commit."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from hostcore import ForgedTool, ForgeStorageError

from .scopes import Scope, check_ids
from .states import StateChange, removed, waits_for_a_tool, with_state
from .storage import Location, locate
from .storage.reads import Reads
from .storage.worker import DatabaseThread

if TYPE_CHECKING:
    from hostcore import Env

    from .storage.writes import Changes

_T = TypeVar("_T")

FRESH_SECONDS = 1.0
"""How long one read may answer for a tool's calls, and so how soon other processes are heard."""


class PendingRestriction:
    """One restriction not yet committed: of one `tool`, or of all the tools of `sessions`.

    `retry` stores it after a failure.
    """

    def __init__(
        self,
        owner: object,
        change: StateChange,
        retry: Callable[[Changes], Any],
        *,
        tool: str | None = None,
        sessions: frozenset[str] = frozenset(),
    ) -> None:
        self.owner = owner
        self.change = change
        self.retry = retry
        self.tool = tool
        self.sessions = sessions
        self.failed = False

    def __str__(self) -> str:
        if self.tool:
            return f"{self.tool!r} as {self.change.state.status}"
        return "the clean-up of sessions"

    def restricts(self, tool: ForgedTool) -> bool:
        if self.tool:
            named = self.tool in (tool.id, tool.name)
        else:
            named = tool.tier == "session" and tool.session_id in self.sessions
        return named and self.change.may_replace(tool.state)


class PendingRestrictions:
    """Suspensions and removals not yet committed. This process enforces them meanwhile.

    The Envs of one database share it, on any thread. `writes` grows whenever a write ends, so that
    none of them answers from an older read.
    """

    def __init__(self) -> None:
        self.restrictions: list[PendingRestriction] = []
        self.writes = 0

    def wrote(self) -> None:
        self.writes += 1

    def release(self, restriction: PendingRestriction, outcome: object) -> None:
        """Remove `restriction`, and older ones whose retry would overwrite what it stored."""
        pending = list(self.restrictions)
        if restriction not in pending:
            return
        done, state = [restriction], restriction.change.state
        if isinstance(outcome, ForgedTool) and state.set_by == "host":
            if outcome.state.at == state.at:
                older = pending[: pending.index(restriction)]
                done += [each for each in older if each.tool in (outcome.id, outcome.name)]
        for each in done:
            with suppress(ValueError):  # Another Env's thread was first.
                self.restrictions.remove(each)


_by_database: WeakValueDictionary[str, PendingRestrictions] = WeakValueDictionary()


def _pending_for(database: str | None) -> PendingRestrictions:
    new = PendingRestrictions()
    return _by_database.setdefault(database, new) if database else new


def _restricted(restrictions: Iterable[PendingRestriction], tool: ForgedTool) -> ForgedTool:
    """`tool` as it will be once `restrictions` are stored."""
    for restriction in restrictions:
        if restriction.restricts(tool):
            tool = with_state(tool, restriction.change.state)
    return tool


class Database:
    """One Env's cached reads of the database, with the pending restrictions applied to them."""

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
    def worker(self) -> DatabaseThread:
        timeout = self._env.settings_store.get("forge.database_timeout")
        return DatabaseThread(self.location, timeout, self.pending.wrote)

    @cached_property
    def pending(self) -> PendingRestrictions:
        return _pending_for(self.location.key)

    async def tools(self, job: Callable[[Reads], list[ForgedTool]]) -> list[ForgedTool]:
        before = list(self.pending.restrictions)
        return self._with_pending(before, await self.worker.read(job))

    def _with_pending(
        self, before: Iterable[PendingRestriction], tools: list[ForgedTool]
    ) -> list[ForgedTool]:
        # A restriction from `before` a read may be stored and released before the answer comes.
        restrictions = [*before, *self.pending.restrictions]
        return [_restricted(restrictions, tool) for tool in tools] if restrictions else tools

    def restricted(self, tool: ForgedTool) -> ForgedTool:
        """`tool` with the pending restrictions applied."""
        return _restricted(list(self.pending.restrictions), tool)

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
            return self.restricted(recent[key])
        found = await self.tools(lambda reads: reads.named(*key))
        tool = min(found, key=_widest_first, default=None)
        if tool and tool.state.status == "active":
            recent[key] = tool
        return tool

    def is_cached(self, key: tuple[str, str | None, str | None]) -> bool:
        """Whether a recent read found an active tool for these arguments of `named`."""
        return key in self._recent

    def _recent_reads(self) -> dict[Hashable, ForgedTool]:
        (since, writes), moment = self._recent_since, time.monotonic()
        if moment - since >= FRESH_SECONDS or writes != self.pending.writes:
            self._recent, self._recent_since = {}, (moment, self.pending.writes)
        return self._recent

    async def owned(self, scope: Scope) -> list[ForgedTool]:
        """A scope's tools: the same list, with its old counts, for as long as nothing changes."""
        before = list(self.pending.restrictions)
        known, tools = self._scopes.get(scope, (set(), []))

        def job(reads: Reads) -> tuple[object, list[ForgedTool]]:
            fingerprint = reads.fingerprint(scope)
            return fingerprint, tools if fingerprint == known else reads.owned(scope)

        _, current = self._scopes[scope] = await self.worker.read(job)
        if current is not tools:
            self._recent = {}
        self._recent_reads()  # The watcher comes by each second, so an idle Env lets old ones go.
        return self._with_pending(before, current)

    def forget(self, scope: Scope) -> None:
        self._scopes.pop(scope, None)


def _widest_first(tool: ForgedTool) -> tuple[bool, bool]:
    return tool.tier != "shared", tool.tier != "agent"


class RestrictionWriter:
    """The writer of state changes and removals. A restriction applies at once, and is retried."""

    def __init__(self, env: Env, database: Database, on_failure: Callable[[], None]) -> None:
        self._env = env
        self._database = database
        self._on_failure = on_failure
        self._writes: set[asyncio.Future[Any]] = set()
        # The tools that this Env has suspended for a missing step tool. It stores that once, so
        # that it does not fight the processes which have the step tool.
        self.reported_missing: set[str] = set()

    def restrict(self, tool: str, change: StateChange) -> asyncio.Future[ForgedTool | None]:
        def job(changes: Changes) -> ForgedTool | None:
            return changes.set_state(tool, change)

        restriction = PendingRestriction(self, change, job, tool=tool)
        return self._enforce(restriction, lambda reads: reads.find_unless_removed(tool), job)

    def remove(self, tool: str) -> asyncio.Future[list[str] | None]:
        # By the time that a retry works, the name may be another tool's, so it deletes nothing.
        change = StateChange(removed())
        restriction = PendingRestriction(
            self, change, lambda changes: changes.set_state(tool, change), tool=tool
        )
        return self._enforce(restriction, lambda reads: reads.find(tool), lambda c: c.remove(tool))

    def remove_session(self, session_id: str) -> asyncio.Future[list[str] | None]:
        restriction, scope = self._cleanup_of(frozenset([session_id])), Scope("session", session_id)
        return self._enforce(restriction, lambda reads: reads.count(scope), restriction.retry)

    def _cleanup_of(self, sessions: frozenset[str]) -> PendingRestriction:
        change = StateChange(removed())
        return PendingRestriction(
            self, change, lambda c: c.remove_sessions(sessions), sessions=sessions
        )

    def _enforce(
        self,
        restriction: PendingRestriction,
        is_needed: Callable[[Reads], object],
        job: Callable[[Changes], _T],
    ) -> asyncio.Future[_T | None]:
        """Enforce `restriction` now, and queue its write, which outlives a cancelled caller."""
        self._retries()  # Older restrictions go first.
        self._database.pending.restrictions.append(restriction)
        writing = self._database.worker.change_if(is_needed, job)
        return asyncio.shield(self._track(restriction, writing))

    def _track(
        self, restriction: PendingRestriction, writing: asyncio.Future[_T]
    ) -> asyncio.Future[_T]:
        is_retry, restriction.failed = restriction.failed, False

        def settle(_: object) -> None:
            self._writes.discard(writing)
            error = writing.exception()
            if isinstance(error, ForgeStorageError):
                restriction.failed = True
                self._on_failure()
                return
            self._database.pending.release(restriction, None if error else writing.result())
            if error and is_retry:
                self._env.report(f"The forge gave up storing {restriction}. {error}")

        self._writes.add(writing)
        writing.add_done_callback(settle)
        return writing

    def failed(self) -> list[PendingRestriction]:
        return [each for each in list(self._database.pending.restrictions) if each.failed]

    def _retries(self) -> list[asyncio.Future[Any]]:
        self._merge_failed_cleanups()
        change = self._database.worker.change
        return [self._track(each, change(each.retry)) for each in self.failed()]

    def _merge_failed_cleanups(self) -> None:
        """Merge the failed clean-ups. Every agent ends a session, so they would pile up."""
        if len(cleanups := [each for each in self.failed() if each.sessions]) > 1:
            joined = self._cleanup_of(frozenset().union(*(each.sessions for each in cleanups)))
            joined.failed = True
            self._database.pending.restrictions.append(joined)
            for cleanup in cleanups:
                self._database.pending.release(cleanup, None)

    async def store(self) -> None:
        """Wait for the writes that are under way, and try the failed ones again."""
        await _wait_for_writes([*self._writes, *self._retries()])

    def unstored(self) -> list[PendingRestriction]:
        """This Env's pending restrictions that would be lost if it closed now."""
        ours = [each for each in list(self._database.pending.restrictions) if each.owner is self]
        # A session that was not cleaned up expires by itself.
        return [each for each in ours if each.tool and not waits_for_a_tool(each.change.state)]

    async def lift(self, name: str, change: StateChange) -> ForgedTool | None:
        """Store `active` over the state that was there when this began, and over no other."""
        worker, restricted = self._database.worker, self._database.restricted
        # Queued without a pause, so that the read follows every older restriction and no newer.
        retries = self._retries()
        reading = worker.read(lambda reads: reads.find_unless_removed(name))
        await _wait_for_writes([*retries, reading])
        if (seen := reading.result()) is None:
            return None
        change = change._replace(if_state=change.if_state or seen.state)

        def unopposed(tool: ForgedTool) -> bool:
            return restricted(tool) is tool

        stored = await worker.change(lambda changes: changes.set_state(seen.id, change, unopposed))
        return stored and restricted(stored)


async def _wait_for_writes(jobs: list[asyncio.Future[Any]]) -> None:
    """Wait for all of `jobs`, and raise if the database failed any."""
    if jobs:
        await asyncio.wait(jobs)
    for error in [job.exception() for job in jobs]:
        if isinstance(error, ForgeStorageError):
            raise error
