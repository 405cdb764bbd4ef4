"""What servers say of how their tools are to be used, as one text for a model."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from hostcore import HostcoreError, Uses

from . import server_pool

if TYPE_CHECKING:
    from hostcore import Env, ToolContext

    from .server import ManagedServer

# Long enough for most launchers' downloads; the official Python client gives up at 10 s.
WAIT_SECONDS = 8
_LONGEST = 16_000


def _wanted_text(server: ManagedServer, wanted: Callable[[str, Sequence[str]], bool] | None) -> str:
    text = (server.cache.listing.instructions or "").strip()
    return text if text and (wanted is None or wanted(server.name, server.tool_names())) else ""


class Instructions:
    """The reader of the instructions that are cached with each server's list of tools."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._starts: WeakKeyDictionary[ManagedServer, tuple[asyncio.Task[None], float]]
        self._starts = WeakKeyDictionary()

    async def text(
        self, wanted: Callable[[str, Sequence[str]], bool] | None, context: ToolContext | None
    ) -> str:
        with ExitStack() as held:
            servers = []
            for server in list(self._env.service(server_pool).current().values()):
                if server.recent_tools() and not _wanted_text(server, wanted):
                    continue  # Each search asks, so no file is read for the other servers.
                with suppress(HostcoreError):  # The settings or the policy do not let it start.
                    held.enter_context((instance := server.of(context)).in_use)
                    if instance.supervisor.live or instance.load_cache():
                        servers.append(instance)
            return await self._text(servers, wanted, context)

    async def _text(
        self,
        servers: list[ManagedServer],
        wanted: Callable[[str, Sequence[str]], bool] | None,
        context: ToolContext | None,
    ) -> str:
        unknown = (s for s in servers if s.cache.listing.tools is None)
        for task, deadline in [self._start(s) for s in unknown if not s.cache.listing.failure]:
            if (left := deadline - time.monotonic()) > 0:
                await asyncio.wait([task], timeout=left)
        sections = []
        for server in servers:
            if text := _wanted_text(server, wanted):
                sections.append(await self._section(server, text, context))
        return "\n\n".join(filter(None, sections))

    def _start(self, server: ManagedServer) -> tuple[asyncio.Task[None], float]:
        """The first start of a server, and the time after which nobody waits for it."""

        async def start() -> None:
            with suppress(HostcoreError), server.in_use:  # A listing of tools reports it.
                await server.tools()

        if server not in self._starts:
            self._starts[server] = self._env.create_task(start()), time.monotonic() + WAIT_SECONDS
        return self._starts[server]

    async def _section(self, server: ManagedServer, text: str, context: ToolContext | None) -> str:
        name, uses = f"{server.prefix}__instructions", self._env.service(Uses)
        if uses.hides("prompt", name, context, server.record()):
            return ""
        try:
            async with uses.begin("prompt", name, None, context) as use:
                use.server = server.record()
                server.pins.check_instructions(text, server.launch())
                use.admit_sync()
                text = str(await use.result(text))
        except HostcoreError as error:
            self._env.report(f"The instructions of {server.name!r} are left out. {error}")
            return ""
        if len(text) > _LONGEST:
            text = f"{text[:_LONGEST]}\n[The rest is cut.]"
        return (
            f"# Instructions of the MCP server {server.name}\n\nThey are for its own tools and "
            f"prompts, whose names here start with `{server.prefix}__`.\n\n{text}"
        )
