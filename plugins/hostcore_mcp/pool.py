"""All of an Env's servers: following the settings and the policy, and supplying their tools."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from hostcore import HostcoreError, NotFoundError, PolicyError, Tool, Uses
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.gateways import gateways
from hostcore_hookspecs.api.mcp import FOR_NOBODY
from hostcore_hookspecs.api.search import RECENT_FILES

from . import EVENTS, OPENED_WITH, project_servers
from .people import is_personal
from .server import ManagedServer
from .settings import LAUNCH_KEYS, entries_in

if TYPE_CHECKING:
    from hostcore import Env, Server, ToolContext

    from .connection import Connection
    from .relay import Roots


_T = TypeVar("_T")
_POLL_SECONDS = 1


class ServerPool:
    """The tool source that has every configured server.

    `is_watched` is set once the catalog has been listed or served. From then on, a server that is
    added to the settings is listed at once, so that its tools are announced.
    """

    def __init__(self, env: Env) -> None:
        self.id = os.urandom(8).hex()
        self.is_watched = False
        self.ask_roots: Callable[[], Awaitable[Roots | None]] | None = None
        self.connections: set[Connection] = set()
        self._env = env
        self._has_policy = bool(env.policy.sources)
        self._revision: object = None
        self._project = env.service(project_servers)
        self._poll: asyncio.TimerHandle | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._project.in_use = self._project.approved()
        first = self._project.joined(self._project.in_use, entries_in(OPENED_WITH.pop(env, None)))
        self._servers = {name: ManagedServer(env, name, entry) for name, entry in first.items()}

    def current(self) -> dict[str, ManagedServer]:
        """The servers by name, after following any change in the settings."""
        if self._revision != (revision := self._project.revision()) and not self._env.closed:
            self._revision, own = revision, self._project.approved()
            self._project.in_use |= own
            self._update(self._project.joined(own, entries_in(self._env.settings_store.get("mcp"))))
            self._project.in_use = own
            if self._project.declares_any and not self._poll:
                self._poll_again()
        return self._servers

    def _poll_again(self) -> None:
        """No event tells of `.mcp.json` or of approvals, and a lapsed server must stop unasked."""
        self._poll = self._env.loop.call_later(_POLL_SECONDS, self._poll_again)
        self.current()

    def _update(self, entries: dict[str, dict[str, Any]]) -> None:
        env, before = self._env, self._servers
        # A change of settings can change a verdict too, by giving a server another name.
        is_judged, self._has_policy = self._has_policy, bool(env.policy.sources)
        is_judged |= self._has_policy
        for connection in list(self.connections) if is_judged else ():
            connection.follow_policy()
        self._servers = after = {}
        for name, entry in entries.items():
            old = before.get(name)
            is_alike = old and old.is_personal == is_personal(env, entry)
            is_alike = old and is_alike and _same_launch(old.entry, entry)
            is_kept = old and is_alike and not (is_judged and old.rejudge())
            after[name] = before[name] if is_kept else ManagedServer(env, name, entry)
        for name, server in before.items():
            if after.get(name) is server:
                server.reconfigure(entries[name])
            elif server.enabled:
                if not server.is_refused:
                    EVENTS.removed(env, "mcp_server", server.status())
                server.withdraw()
                self._closing.add(task := env.create_task(server.close()))
                task.add_done_callback(self._closing.discard)
        for name, server in after.items():
            if before.get(name) is not server and server.enabled and not server.is_refused:
                EVENTS.added(env, "mcp_server", server.status())
                if self.is_watched and not (server.is_personal and env in gateways):
                    own = env.service(Uses).plain
                    env.create_task(self._ask_or_report(server, ManagedServer.tools, own))

    def named(self, name: str) -> ManagedServer:
        if server := self.current().get(name):
            return server
        if f"mcp.{name}" in (each.name for each in self._env.service(project_servers).requests()):
            raise NotFoundError(
                f"The project's MCP server {name!r} is not approved. Run: hostcore trust"
            )
        advice = did_you_mean(name, self._servers) or " `hostcore mcp` lists them."
        raise NotFoundError(f"No MCP server is named {name!r}.{advice}")

    def record(self, name: str) -> Server:
        """`McpRecords.record`."""
        if refusal := (server := self.named(name)).refusal():
            raise refusal
        return server.record()

    def owner(self, qualified_name: str) -> ManagedServer | None:
        """The enabled server whose prefix a tool's or prompt's name has."""
        prefix, found, _ = qualified_name.partition("__")
        usable = (server for server in self.current().values() if server.enabled)
        return next((server for server in usable if found and server.prefix == prefix), None)

    async def from_each(
        self, ask: Callable[[ManagedServer], Awaitable[Iterable[_T]]], context: ToolContext | None
    ) -> list[_T]:
        """Ask all servers at once. One that fails is reported, and costs only its own answer."""
        return await self._gathered(dict.fromkeys(self._usable(context)), ask, context)

    def _usable(self, context: ToolContext | None) -> list[ManagedServer]:
        servers = self.current().values()
        return [s for s in servers if s.enabled and not self._is_for_nobody(s, context)]

    async def _gathered(
        self,
        known: dict[ManagedServer, Iterable[_T] | None],
        ask: Callable[[ManagedServer], Awaitable[Iterable[_T]]],
        context: ToolContext | None,
    ) -> list[_T]:
        """All servers' answers in order, after asking those whose answer is not `known`."""
        if unknown := [server for server, answer in known.items() if answer is None]:
            asked = (self._ask_or_report(server, ask, context) for server in unknown)
            known.update(zip(unknown, await asyncio.gather(*asked), strict=True))
        return list(chain.from_iterable(filter(None, known.values())))

    def _is_for_nobody(self, server: ManagedServer, context: ToolContext | None) -> bool:
        is_personal = server.is_personal and self._env in gateways
        return bool(is_personal and context and FOR_NOBODY in context.extra)

    async def _ask_or_report(
        self,
        server: ManagedServer,
        ask: Callable[[ManagedServer], Awaitable[Iterable[_T]]],
        context: ToolContext | None,
    ) -> Iterable[_T]:
        try:
            with (instance := server.of(context)).in_use:
                return await ask(instance)
        except HostcoreError as error:
            if not (isinstance(error, PolicyError) or self._env.closed):
                self._env.report(str(error))
            return ()

    async def list_tools(self, context: ToolContext) -> list[Tool]:
        self.is_watched = True
        if RECENT_FILES not in context.extra:
            return await self.from_each(ManagedServer.tools, context)
        if usable := self._usable(context):
            usable[0].pins.store.follow()  # They share it.
        recent = {server: server.recent_tools() for server in usable}
        return await self._gathered(recent, ManagedServer.tools, context)

    async def find_tool(self, name: str, context: ToolContext) -> Tool | None:
        if not (server := self.owner(name)):
            return None
        if self._is_for_nobody(server, context):
            return Tool(name, _stand_in, "", {"type": "object"}, server=server.record())
        try:
            with (instance := server.of(context)).in_use:
                return await instance.find(name)
        except HostcoreError as error:
            vars(error)["server"] = server.record()  # For the activity record.
            raise

    async def recheck_tool(self, name: str) -> None:
        if server := self.owner(name):
            with (instance := server.of(None)).in_use:
                await instance.recheck()

    async def close(self) -> None:
        if self._poll:
            self._poll.cancel()
        await asyncio.gather(*(server.close() for server in self._servers.values()), *self._closing)


def _stand_in() -> None:
    raise NotFoundError("This tool is each person's own. Call it as one of them.")


def _same_launch(before: dict[str, Any], after: dict[str, Any]) -> bool:
    is_same = all(before.get(key) == after.get(key) for key in LAUNCH_KEYS)
    return is_same and before.get("enabled", True) == after.get("enabled", True)
