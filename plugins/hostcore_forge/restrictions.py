"""Storing restrictions, which hold from the moment that they are asked for, and lifting them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from hostcore import ForgedTool, ForgeStorageError

from .database import Database
from .holds import Hold
from .scopes import Scope
from .states import StateChange, removed, waits_for_a_tool

if TYPE_CHECKING:
    from hostcore import Env

    from .storage.changes import Changes
    from .storage.reads import Reads

_T = TypeVar("_T")


class Restrictions:
    def __init__(self, env: Env, database: Database, on_failure: Callable[[], None]) -> None:
        self._env = env
        self._database = database
        self._on_failure = on_failure
        self._writes: set[asyncio.Future[Any]] = set()

    def restrict(self, tool: str, change: StateChange) -> asyncio.Future[ForgedTool | None]:
        def job(changes: Changes) -> ForgedTool | None:
            return changes.set_state(tool, change)

        hold = Hold(self, change, job, tool=tool)
        return self._hold(hold, lambda reads: reads.find_unless_removed(tool), job)

    def remove(self, tool: str) -> asyncio.Future[list[str] | None]:
        # By the time that a retry works, the name may be another tool's, so it deletes nothing.
        change = StateChange(removed())
        hold = Hold(self, change, lambda changes: changes.set_state(tool, change), tool=tool)
        return self._hold(hold, lambda reads: reads.find(tool), lambda c: c.remove(tool))

    def remove_session(self, session_id: str) -> asyncio.Future[list[str] | None]:
        hold, scope = self._ending(frozenset([session_id])), Scope("session", session_id)
        return self._hold(hold, lambda reads: reads.count(scope), hold.retry)

    def _ending(self, sessions: frozenset[str]) -> Hold:
        change = StateChange(removed())
        return Hold(self, change, lambda c: c.remove_sessions(sessions), sessions=sessions)

    def _hold(
        self, hold: Hold, is_needed: Callable[[Reads], object], job: Callable[[Changes], _T]
    ) -> asyncio.Future[_T | None]:
        """Honour `hold` from now on, and queue its write, which goes on whoever stops waiting."""
        self._retries()  # Older restrictions go first.
        self._database.holds.pending.append(hold)
        return asyncio.shield(self._follow(hold, self._database.worker.change_if(is_needed, job)))

    def _follow(self, hold: Hold, writing: asyncio.Future[_T]) -> asyncio.Future[_T]:
        is_retry, hold.failed = hold.failed, False

        def settle(_: object) -> None:
            self._writes.discard(writing)
            error = writing.exception()
            if isinstance(error, ForgeStorageError):
                hold.failed = True
                self._on_failure()
                return
            self._database.holds.release(hold, None if error else writing.result())
            if error and is_retry:
                self._env.report(f"The forge gave up storing {hold}. {error}")

        self._writes.add(writing)
        writing.add_done_callback(settle)
        return writing

    def failed(self) -> list[Hold]:
        return [hold for hold in list(self._database.holds.pending) if hold.failed]

    def _retries(self) -> list[asyncio.Future[Any]]:
        self._join_failed_endings()
        change = self._database.worker.change
        return [self._follow(hold, change(hold.retry)) for hold in self.failed()]

    def _join_failed_endings(self) -> None:
        """Every agent ends a session, so an outage would pile up retries."""
        if len(endings := [hold for hold in self.failed() if hold.sessions]) > 1:
            joined = self._ending(frozenset().union(*(hold.sessions for hold in endings)))
            joined.failed = True
            self._database.holds.pending.append(joined)
            for hold in endings:
                self._database.holds.release(hold, None)

    async def store(self) -> None:
        """Wait for those that are under way, and try the failed ones again."""
        await _reached([*self._writes, *self._retries()])

    def unstored(self) -> list[Hold]:
        """This Env's restrictions that no later one would find the need for."""
        ours = [hold for hold in list(self._database.holds.pending) if hold.owner is self]
        # A session that was not cleaned up expires by itself.
        return [hold for hold in ours if hold.tool and not waits_for_a_tool(hold.change.state)]

    async def lift(self, name: str, change: StateChange) -> ForgedTool | None:
        """Store `active` over the state that was there when this began, and over no other."""
        worker, held = self._database.worker, self._database.held
        # Queued without a pause, so that the read follows every older restriction and no newer.
        retries = self._retries()
        reading = worker.read(lambda reads: reads.find_unless_removed(name))
        await _reached([*retries, reading])
        if (seen := reading.result()) is None:
            return None
        change = change._replace(if_state=change.if_state or seen.state)

        def unopposed(tool: ForgedTool) -> bool:
            return held(tool) is tool

        stored = await worker.change(lambda changes: changes.set_state(seen.id, change, unopposed))
        return stored and held(stored)


async def _reached(jobs: list[asyncio.Future[Any]]) -> None:
    """Wait for all of `jobs`, and raise if the database failed any."""
    if jobs:
        await asyncio.wait(jobs)
    for error in [job.exception() for job in jobs]:
        if isinstance(error, ForgeStorageError):
            raise error
