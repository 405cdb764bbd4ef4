"""The sessions that agents and toolsets make for themselves. Each ends with its last user."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import finalize

from hostcore import ToolSessions

if TYPE_CHECKING:
    from hostcore import Env


class Lease:
    """One agent's or toolset's use of a session, until `release` or until it is garbage."""

    def __init__(self, sessions: Sessions, session_id: str | None) -> None:
        self.session_id = session_id or f"session-{os.urandom(16).hex()}"
        self.is_released = False
        self._sessions, self._token = sessions, object()
        sessions.join(self.session_id, self._token, is_new=not session_id)
        finalize(self, sessions.leave_soon, self.session_id, self._token)

    async def release(self) -> None:
        self.is_released = True
        await self._sessions.leave(self.session_id, self._token)


class Sessions:
    """The users of each such session in one Env. A session that the program named is its own."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._users: dict[str, set[object]] = {}
        self._leaving: set[asyncio.Task[None]] = set()

    def join(self, session_id: str, user: object, *, is_new: bool) -> None:
        if is_new:
            self._users[session_id] = {user}
        elif users := self._users.get(session_id):
            users.add(user)

    async def leave(self, session_id: str, user: object) -> None:
        if users := self._users.get(session_id):
            users.discard(user)
            if not users:
                del self._users[session_id]
                await self._end(session_id)

    def leave_soon(self, session_id: str, user: object) -> None:
        """`leave`, for the garbage collector: on any thread, and perhaps with the loop closed."""

        def start() -> None:
            if session_id in self._users and not self._env.closed:
                # Not a task of the Env, which closing would cancel halfway.
                self._leaving.add(task := asyncio.create_task(self.leave(session_id, user)))
                task.add_done_callback(self._leaving.discard)

        with suppress(RuntimeError):
            self._env.loop.call_soon_threadsafe(start)

    async def end_all(self) -> None:
        remaining, self._users = self._users, {}
        await asyncio.gather(*self._leaving, *map(self._end, remaining))

    async def _end(self, session_id: str) -> None:
        if tools := self._env.service(ToolSessions, None):
            await tools.end(session_id)
