"""One configured server and its tools. Nothing here imports the SDK until the server must start."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hostcore import HostcoreError, McpError, McpLoginRequiredError, McpServer, PolicyError
from hostcore.tree import format_key
from hostcore_hookspecs.api.mcp import McpState

from . import EVENTS, servers
from .failures import NoAnswerError, SessionLostError, vanished
from .knowledge import Knowledge
from .launch import Launch, layers_with, target_of, transport_of
from .naming import prefix
from .supervision import Supervisor
from .toolset import START_SECONDS, Declaration, Toolset

if TYPE_CHECKING:
    from hostcore import Env, Tool, ToolContext

    from .connection import Connection
    from .tokens import TokenStore

_LISTING_WAIT_SECONDS = 10
_RELISTING_SECONDS = 5
_NOTICE_SECONDS = 0.05


class Server:
    def __init__(self, env: Env, name: str, entry: dict[str, Any]) -> None:
        self.name = name
        self.prefix = prefix(name)
        self.entry = entry
        self.enabled: bool = entry.get("enabled", True)
        self.supervisor = Supervisor(env, self)
        self.knowledge = Knowledge(env, name, entry)
        self.toolset = Toolset(name, self._call)
        self._env = env
        self._is_gone = False

    @property
    def start_seconds(self) -> float:
        seconds: float = self.entry.get("start_timeout", START_SECONDS)
        return seconds

    def launch(self) -> Launch:
        if not self.enabled:
            key = format_key(("mcp", self.name, "enabled"))
            raise McpError(
                f"The MCP server {self.name!r} is disabled. Run: hostcore config set {key} true"
            )
        return Launch(self._env, self.name, self.entry)

    @cached_property
    def tokens(self) -> TokenStore:
        from .tokens import TokenStore

        return TokenStore(self._env, self.name, self.entry.get("url", ""))

    def _logged_in(self) -> bool:
        return "url" in self.entry and self.tokens.has_login()

    def recall(self) -> Launch:
        """Take up what any process has learnt of the server as it is configured now."""
        launch = self.launch()
        self.knowledge.recall(f"{launch.fingerprint()}-{self._logged_in()}")
        return launch

    def _is_fresh(self, is_at_hand: bool = False) -> bool:
        return self.knowledge.is_fresh(self.entry.get("cache_seconds"), is_at_hand)

    def _publish(self, declarations: list[Declaration] | None) -> None:
        added, removed = self.toolset.update(
            [] if self._is_gone else declarations or [], self.entry
        )
        if (added or removed) and not self._env.closed and hasattr(self._env, "tools_changed"):
            self._env.tools_changed(servers, added, removed)

    async def tools(self) -> list[Tool]:
        if not (live := self.supervisor.live):
            self.recall()
        if self._is_fresh(is_at_hand=bool(live and not (live.is_waiting or live.is_in_doubt))):
            self._publish(self.knowledge.known.tools)
        else:
            await self._briefly(self.listed_afresh)
        return list(self.toolset.tools.values())

    async def can_list(self, capability: str) -> bool:
        """Whether it has prompts or resources. It is started only if it does."""
        await self.tools()
        if is_offered := capability in self.knowledge.known.offers:
            await self._briefly(self.supervisor.connection)
        return is_offered

    async def _briefly(self, work: Callable[[], Awaitable[object]]) -> None:
        """A listing waits little, and not for what has just hung."""
        known, supervisor = self.knowledge.known, self.supervisor
        was_live = supervisor.live
        if time.time() < known.held_until and not (was_live and known.needs_login):
            raise (McpLoginRequiredError if known.needs_login else McpError)(str(known.failure))
        if supervisor.backoff and supervisor.failure:
            raise supervisor.failure
        # With a `start_timeout` of the user's, the attempt itself ends in time.
        seconds = None if "start_timeout" in self.entry else _LISTING_WAIT_SECONDS
        try:
            async with asyncio.timeout(seconds):
                await work()
            return
        except TimeoutError:
            silence = f"The MCP server {self.name!r} did not answer within {seconds} s."
            self.knowledge.note_failure(NoAnswerError(silence))
        except NoAnswerError as error:
            if was_live:  # The supervisor notes only failed starts.
                self.knowledge.note_failure(error)
        raise McpError(str(self.knowledge.known.failure))

    async def listed_afresh(self, seconds: float | None = None) -> None:
        """A new connection has just read the list; one that was up is asked again."""
        live = self.supervisor.live
        if (connection := await self.supervisor.connection()) is live:
            try:
                await self.relist(connection, seconds)
            except SessionLostError:
                await self.supervisor.connection()

    async def relist(self, connection: Connection, seconds: float | None = None) -> None:
        await self.knowledge.read(connection, seconds or self.start_seconds)
        self._publish(self.knowledge.known.tools)

    async def recheck(self) -> None:
        """After a refused call: the server may have changed without notice."""
        with suppress(HostcoreError):
            await self.listed_afresh(_RELISTING_SECONDS)

    def notified(self, connection: Connection, method: str, params: dict[str, Any]) -> None:
        if self._env.closed:
            return
        if method == "notifications/tools/list_changed":
            self.knowledge.note_change()
            self._env.create_task(self._catch_up(connection))
        payload = {"server": self.name, "method": method, "params": params}
        EVENTS.emit(self._env, "MCP_NOTIFIED", payload)

    async def _catch_up(self, connection: Connection) -> None:
        """A burst of notices needs one listing, and a server that never stops gets few."""
        notices = self.knowledge.notices
        await asyncio.sleep(_NOTICE_SECONDS)
        if connection.is_open and self.knowledge.has_changed and notices == self.knowledge.notices:
            try:
                await self.relist(connection)
            except HostcoreError as error:
                if connection.is_open:
                    self._env.report(str(error))

    async def find(self, name: str) -> Tool | None:
        if not (live := self.supervisor.live):
            self.recall()
            self._publish(self.knowledge.known.tools if self._is_fresh() else None)
        # A server that is busy might not answer for long, so a list that has only aged serves.
        has_aged = live and not live.is_waiting and not self._is_fresh()
        was_listed = name in self.toolset.tools
        if not was_listed or self.knowledge.has_changed or has_aged:
            await self.listed_afresh(self.entry.get("timeout"))
            if was_listed and name not in self.toolset.tools:
                raise vanished(self.name, name)
        return self.toolset.tools.get(name)

    async def _call(
        self, name: str, declaration: Declaration, args: dict[str, Any], context: ToolContext
    ) -> Any:
        await self.supervisor.connection()  # First, so that it boots while the SDK is imported.
        from .calls import call_tool

        return await call_tool(self, name, declaration, args, context)

    def status(self) -> McpServer:
        state, reason = self._state()
        known = self.knowledge.known
        is_known = known.tools is not None and state not in ("disabled", "denied")
        givers = list(layers_with(self._env, self.name))
        live = self.supervisor.live
        return McpServer(
            self.name,
            state,
            live.wire.name if live else transport_of(self.entry),
            target_of(self.entry),
            givers[-1] if givers else "",
            reason,
            self.toolset.count(known.tools or [], self.entry) if is_known else None,
            known.protocol,
            self._logged_in(),
        )

    def _state(self) -> tuple[McpState, str | None]:
        if not self.enabled:
            return "disabled", None
        if not self.supervisor.live:
            try:
                self.recall()
            except HostcoreError as error:
                return "denied" if isinstance(error, PolicyError) else "failed", str(error)
        known = self.knowledge.known
        if known.needs_login:
            return "login-required", known.failure
        if self.supervisor.live:
            return "connected", None
        if self.supervisor.is_starting:
            return "starting", known.failure
        failure = known.failure or self.supervisor.failure
        return ("failed", str(failure)) if failure else ("idle", None)

    def reconfigure(self, entry: dict[str, Any]) -> None:
        """Take settings that need no restart."""
        if entry != self.entry:
            self.entry = entry
            if self.toolset.tools or self.supervisor.live:
                self._publish(self.knowledge.known.tools)

    async def reset(self) -> None:
        """Stop the server and forget its tools, which depend on who is logged in."""
        await self.supervisor.stop()
        self.supervisor.forgive()
        self.knowledge.forget()
        self._publish(None)

    def withdraw(self) -> None:
        self._is_gone, self.knowledge.is_saved = True, False
        self._publish(None)

    async def close(self) -> None:
        await self.supervisor.stop(for_good=True)
