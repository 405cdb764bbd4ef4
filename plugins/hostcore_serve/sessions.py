"""Clients' sessions: who has one, and telling a client that it has none or has lost its own."""

from __future__ import annotations

import asyncio
import hashlib
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from hostcore import FileError, ToolRefusedError, ToolSessions, files
from hostcore_hookspecs.api.serve import served_sessions

from .identity import owner_in
from .roots import Roots
from .shares import FairTable
from .wire import Request

if TYPE_CHECKING:
    from mcp.shared.subscriptions import ServerEvent

    from hostcore import Env

SESSION_HEADER = "Hostcore-Session"
CLIENT = "hostcore.client"
"""The key, in an ASGI scope, of the `Client` that the request's `Mcp-Session-Id` stands for."""
MAX_NAMED = 10_000

_DAY = 24 * 3600
_REMEMBERED_SECONDS = 90 * _DAY
_SEND_A_NAME = (
    f"Send the HTTP header `{SESSION_HEADER}: NAME` with every request, with a name of your own "
    "that is hard to guess."
)
_STATELESS = (
    "This server is stateless. Ask its operator for one that is not, and send that the HTTP header "
    f"`{SESSION_HEADER}: NAME`."
)


class Session:
    """The scope of one client's tool storage and forged tools."""

    temporary = False
    lookup_id: str | None
    """The id under which its tools are listed."""
    roots: Sequence[Mapping[str, Any]] | None = None
    """From 2026-07-28, the roots that its latest call gave. Only a call can ask for them."""

    def __init__(self, owner: str | None) -> None:
        self.owner = owner
        """The id of its person, if the server tells people apart."""
        # Not MCP's session id, which tools and their records have no business knowing.
        self.id = self.lookup_id = f"mcp-{os.urandom(8).hex()}"
        served_sessions[self.id] = self

    def admit(self, name: str) -> None:
        """Let `name` keep state here, or raise `ToolRefusedError`."""

    def report_loss(self) -> None:
        """Raise `ToolRefusedError`, once, if an earlier session of this client's had state."""


class TemporarySession(Session):
    """The session of a client that has none. It lasts for one call, and so keeps no state."""

    temporary = True

    def __init__(self, owner: str | None, advice: str) -> None:
        super().__init__(owner)
        self.lookup_id = None  # It has no tools of its own, and no source should keep a list.
        self._advice = advice

    def admit(self, name: str) -> None:
        raise ToolRefusedError(f"{name} needs a session, and this client has none. {self._advice}")


class NamedSession(Session):
    """A session that its client has named, or a person's own. MCP cannot say that it has ended."""

    def __init__(self, owner: str | None, names: UsedNames, key: str) -> None:
        super().__init__(owner)
        self._names = names
        self._key = key
        self._noted_at = 0.0

    def admit(self, name: str) -> None:
        self.report_loss()
        if time.time() > self._noted_at + _DAY:
            self._noted_at = time.time()
            self._names.add(self._key)

    def report_loss(self) -> None:
        if not self._noted_at and self._names.remove(self._key):
            raise ToolRefusedError(
                "This session's state is gone, as the server has restarted or had too many "
                "sessions: tools have forgotten what they stored, and its forged tools are "
                "deleted. This call was stopped. Repeat it to go on in an empty session."
            )


class UsedNames:
    """The named sessions that have had state, as empty files that outlast the server."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._folder = env.paths.data and env.paths.data / "serve-sessions"
        self._unsaved: set[str] = set()
        self._is_pruned = False

    def add(self, key: str) -> None:
        if self._folder:
            try:
                files.write_atomic(self._folder / key, "", durable=False)
                self._prune()
                return
            except FileError:
                self._env.report(
                    f"{self._folder} cannot be written, so after a restart no client is told that "
                    "its session is gone. Make it writable."
                )
        self._unsaved.add(key)

    def remove(self, key: str) -> bool:
        """Forget a session, and say whether it was known."""
        if self._folder:
            with suppress(OSError):
                (self._folder / key).unlink()
                self._unsaved.add(key)
        is_known = key in self._unsaved
        self._unsaved.discard(key)
        return is_known

    def _prune(self) -> None:
        if self._folder and not self._is_pruned:
            self._is_pruned = True
            with suppress(OSError):
                for file in self._folder.iterdir():
                    if file.stat().st_mtime < time.time() - _REMEMBERED_SECONDS:
                        file.unlink()


class Client:
    """A client on standard input, or one that has made a handshake over HTTP."""

    def __init__(self, owner: str | None = None) -> None:
        self.session = Session(owner)
        self.log_level = "debug"
        self.subscriptions: dict[str, ExitStack] = {}
        self.due: dict[ServerEvent, None] = {}
        self.wakeup = asyncio.Event()
        self.roots = Roots()
        self.on_roots: Callable[[Sequence[Mapping[str, Any]]], Awaitable[None]] | None = None
        self.running_calls = 0

    def tell(self, event: ServerEvent) -> None:
        """Have a notice sent, once however often it comes before that."""
        self.due[event] = None
        self.wakeup.set()

    def end_subscriptions(self) -> None:
        while self.subscriptions:
            self.subscriptions.popitem()[1].close()


class Sessions:
    """A server's sessions. Many people may hold one token, so requests share none unless named."""

    def __init__(self, env: Env, token: str, stateless: bool) -> None:
        self.stateless = stateless
        self._loop = env.loop
        self._tools = env.service(ToolSessions, None)
        self._server = token, str(env.folder)
        self._used_names = UsedNames(env)
        self._named: FairTable[str, NamedSession] = FairTable(MAX_NAMED)
        self.on_stdio = Client()
        self._ending: set[asyncio.Task[None]] = set()

    def client(self, request: Request) -> Client | None:
        return self.on_stdio if request.request is None else request.request.scope.get(CLIENT)

    def of(self, request: Request) -> Session:
        """The session that a request belongs to, or a new temporary one."""
        if request.request is None:
            return self.on_stdio.session
        owner = owner_in(request.request.scope)
        if self.stateless:
            return TemporarySession(owner, _STATELESS)
        if name := request.request.headers.get(SESSION_HEADER):
            return self._by_name(owner, name)
        if client := self.client(request):
            return client.session
        return self._by_name(owner, "") if owner else TemporarySession(None, _SEND_A_NAME)

    def _by_name(self, owner: str | None, name: str) -> Session:
        """No client ends such a session, so one that has long been unused makes room."""
        whose = (self._server[1], owner) if owner else self._server
        key = hashlib.sha256(ascii((whose, name)).encode()).hexdigest()[:32]
        session = self._named.get(owner, key) or NamedSession(owner, self._used_names, key)
        if oldest := self._named.put(owner, key, session):
            self.end_soon(oldest)
        return session

    async def end(self, session: Session) -> None:
        """Clear away what tools and their sources keep for a session."""
        if self._tools:
            await self._tools.end(session.id)

    def end_soon(self, session: Session) -> None:
        task = self._loop.create_task(self.end(session))
        self._ending.add(task)
        task.add_done_callback(self._ending.discard)

    async def close(self) -> None:
        for session in self._named.clear():
            self.end_soon(session)
        self.on_stdio.end_subscriptions()
        self.end_soon(self.on_stdio.session)
        await asyncio.wait(self._ending)
