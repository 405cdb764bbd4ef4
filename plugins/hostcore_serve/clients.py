"""What a server remembers of each client, and clearing it away when the client goes."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from hostcore import HostcoreError

if TYPE_CHECKING:
    from hostcore import Env

Request: TypeAlias = ServerRequestContext[Any, Any]
SESSION_HEADER = "Hostcore-Session"
MAX_SESSIONS = 10_000


def is_modern(request: Request) -> bool:
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS


class Client:
    """A `passing` one lasts for one call. `forgings` is the server's count when it came."""

    def __init__(self, forgings: int, passing: bool = False) -> None:
        # Not MCP's session id, which tools and their records have no business knowing.
        self.session_id = f"mcp-{os.urandom(8).hex()}"
        self.forgings = forgings
        self.passing = passing
        self.log_level = "debug"
        self.subscriptions: set[str] = set()


class Clients:
    """Many people may hold one token, so requests share nothing unless they name one session."""

    def __init__(self, env: Env, stateless: bool) -> None:
        self._stateless = stateless
        self._env = env
        self._forgings = 0
        self._sessions: dict[str | None, Client] = {}
        self._named: dict[str, Client] = {}
        self._on_stdio = Client(self._forgings)
        self._cleaning: set[asyncio.Task[None]] = set()
        self._has_tools = hasattr(env, "tool_call")
        if self._has_tools:
            self._handle = env.on_event("TOOL_ADDED", self._count_forging)

    def _count_forging(self, event: Mapping[str, Any]) -> None:
        self._forgings += event["tool"].origin == "forge"

    def of(self, request: Request) -> Client:
        if request.request is None:
            return self._on_stdio
        if not is_modern(request):
            if client := self._sessions.get(_session_key(request)):
                return client  # Else the server is stateless, or the handshake is not over.
        elif not self._stateless and (name := request.request.headers.get(SESSION_HEADER)):
            return self._by_name(name)
        return Client(self._forgings, passing=True)

    def _by_name(self, name: str) -> Client:
        """No client ends such a session, so the one unused for longest makes room."""
        client = self._named.pop(name) if name in self._named else Client(self._forgings)
        self._named[name] = client
        if len(self._named) > MAX_SESSIONS:
            self.forget(self._named.pop(next(iter(self._named))))
        return client

    @contextmanager
    def session(self, request: Request) -> Iterator[Client]:
        key = _session_key(request)
        client = self._sessions[key] = Client(self._forgings) if key else self._on_stdio
        try:
            yield client
        finally:
            if self._sessions.pop(key, None):
                self.forget(client)

    def has_session(self, request: Request) -> bool:
        return _session_key(request) in self._sessions

    def forget(self, client: Client) -> None:
        if self._has_tools and not self._env.closed:
            self._env.tool_storage_clear(session_id=client.session_id)
        # A write to the forge's database costs more than a call, so it needs a reason.
        if client.forgings != self._forgings:
            client.forgings = self._forgings
            task = self._env.loop.create_task(self._delete_forged(client.session_id))
            self._cleaning.add(task)
            task.add_done_callback(self._cleaning.discard)

    async def _delete_forged(self, session_id: str) -> None:
        try:
            await self._env.forge.cleanup_session(session_id)
        except HostcoreError as error:
            self._env.report(f"A client has gone, but its forged tools are still stored. {error}")

    async def close(self) -> None:
        for clients in (self._sessions, self._named):
            while clients:
                self.forget(clients.popitem()[1])
        self.forget(self._on_stdio)
        if self._has_tools:
            self._env.off_event(self._handle)
        if self._cleaning:
            await asyncio.wait(self._cleaning)


def _session_key(request: Request) -> str | None:
    return None if request.request is None else request.request.headers.get("mcp-session-id")
