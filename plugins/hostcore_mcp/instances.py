"""A server's further instances, for callers that must not share one. They are bounded."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hostcore import McpError

if TYPE_CHECKING:
    from hostcore import Env

    from .people import Person
    from .server import ManagedServer

MAX_INSTANCES = 32
MAX_REMOTE_PEOPLE = 1000
MAX_INSTANCES_EACH = 4
IDLE_SECONDS = 1800
_SWEEP_SECONDS = 60


class Instances:
    """The instances by key, the least recently used first. Only an idle one is ever stopped."""

    def __init__(self, env: Env, server: ManagedServer) -> None:
        self._env = env
        self._server = server
        self._current: dict[str, ManagedServer] = {}
        self._owners: dict[str, str | None] = {}
        self._retired: set[ManagedServer] = set()
        self._sweep: asyncio.TimerHandle | None = None
        self._is_closed = False

    def __iter__(self) -> Iterator[ManagedServer]:
        return iter(list(self._current.values()))

    def get(self, key: str) -> ManagedServer | None:
        return self._current.get(key)

    def of(self, key: str, owner: str | None, person: Person | None = None) -> ManagedServer:
        """The instance for `key`, made if need be. It counts towards its `owner`'s share."""
        if self._is_closed:
            raise McpError(f"The MCP server {self._server.name!r} was stopped.")
        if not (instance := self._current.pop(key, None)):
            self._make_room(owner)
            instance, self._owners[key] = self._server.another(person), owner
            self._sweep = self._sweep or self._env.loop.call_later(_SWEEP_SECONDS, self._stop_idle)
        self._current[key] = instance
        return instance

    def _make_room(self, owner: str | None) -> None:
        """A person who has their share of instances gives up one of their own."""
        server = self._server
        rivals = [key for key in self._current if self._owners[key] == owner]
        if not (owner and len(rivals) >= MAX_INSTANCES_EACH):
            usual = MAX_REMOTE_PEOPLE if server.is_personal and "url" in server.entry else None
            rivals = list(self._current)
            if len(rivals) < server.entry.get("max_instances", usual or MAX_INSTANCES):
                return
        idle = (self._current[key] for key in rivals if self._current[key].is_idle)
        if not (oldest := next(idle, None)):
            raise McpError(
                f"The MCP server {server.name!r} is busy for {len(rivals)} other clients, each "
                "with an instance of its own. Try again later."
            )
        self.retire(oldest)

    def _stop_idle(self) -> None:
        since = time.monotonic() - max(IDLE_SECONDS, self._server.entry.get("idle_seconds", 0))
        for instance in self:
            if instance.is_idle and instance.in_use.ended_at < since:
                self.retire(instance)
        later = self._env.loop.call_later
        self._sweep = later(_SWEEP_SECONDS, self._stop_idle) if self._current else None

    def retire(self, instance: ManagedServer) -> None:
        """Give an instance no more requests, and stop it once it is idle."""

        async def stop() -> None:
            while not instance.is_idle:
                await asyncio.sleep(1)
            await instance.close()
            self._retired.discard(instance)

        key = next((key for key, each in self._current.items() if each is instance), None)
        if key is not None and not self._env.closed:
            del self._current[key], self._owners[key]
            self._retired.add(instance)
            self._env.create_task(stop())

    async def stop(self, *, for_good: bool = False) -> None:
        self._is_closed |= for_good
        if self._sweep:
            self._sweep.cancel()
        instances = [*self, *self._retired]
        self._current, self._owners, self._retired, self._sweep = {}, {}, set(), None
        await asyncio.gather(*(instance.close() for instance in instances))
