"""A server's prompts, resources and templates: asked of one that runs, and else from a cache."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hostcore import HostcoreError, McpError
from hostcore.masking import masked_data

from .errors import METHOD_NOT_FOUND
from .names import digest
from .settings import REQUEST_SECONDS
from .tools import ListResult

if TYPE_CHECKING:
    from hostcore import ToolContext

    from .server import ManagedServer

# Each list, and the capability of a server that has it.
KINDS = {"prompts": "prompts", "resources": "resources", "resource_templates": "resources"}
_ANY_ROOTS = ""
_MOST_ROOTS = 32
_COMPLETING_SECONDS = 3


class Lists:
    """The lists that are not of tools. That of a server that asks for roots is kept for each."""

    def __init__(self, server: ManagedServer) -> None:
        self.notes: dict[str, list[str]] = {}
        self._server = server
        self._notices = 0
        self._is_complete = False

    @property
    def offered(self) -> list[str]:
        capabilities = self._server.cache.listing.capabilities
        return [kind for kind, capability in KINDS.items() if capability in capabilities]

    async def _roots_key(self, context: ToolContext | None) -> str:
        return digest([dict(root) for root in await self._server.relay.roots_for(context)])

    async def cached(self, kind: str, context: ToolContext | None) -> list[dict[str, Any]] | None:
        if kind not in self.offered:
            return []
        if not (kept := self._server.cache.other(kind)):
            return None
        if not (found := kept.get(_ANY_ROOTS) or kept.get(await self._roots_key(context))):
            return None
        listed_at, listed = found[0], ListResult(*found[1])
        limit = self._server.cache.lifetime(self._server.entry.get("cache_seconds"))
        if not 0 <= time.time() - listed_at < min(limit, listed.ttl or limit):
            return None
        self.notes[kind] = listed.notes
        return listed.items

    async def read(self, kind: str, context: ToolContext | None = None) -> list[dict[str, Any]]:
        server = self._server
        await server.supervisor.connection()  # First, so that it boots while the SDK is imported.
        from .connection import read_pages

        notices = self._notices
        try:
            listed = await server.relay.request(
                lambda client: read_pages(getattr(client, f"list_{kind}"), kind),
                server.entry.get("timeout", REQUEST_SECONDS),
                context,
            )
        except McpError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            listed = ListResult([], None, [])
        key = await self._roots_key(context) if server.relay.has_given_roots else _ANY_ROOTS
        if notices == self._notices:
            self._keep(kind, key, listed)
        self.notes[kind] = listed.notes
        return listed.items

    def _keep(self, kind: str, key: str, listed: ListResult) -> None:
        cache = self._server.cache
        kept = cache.other(kind)
        # One that has been used may list what this run alone has, and a URI may have a key in it.
        if self._server.holds_state or masked_data(listed.items) != listed.items:
            if any(
                ListResult(*kept[k][1]).items != listed.items for k in {key, _ANY_ROOTS} & {*kept}
            ):
                cache.save_other(kind, {})
        else:
            others = [(k, v) for k, v in kept.items() if key and k not in (key, _ANY_ROOTS)]
            new = {key: (time.time(), tuple(listed))}
            cache.save_other(kind, dict(others[1 - _MOST_ROOTS :]) | new)

    async def complete(self) -> None:
        """Read every list of a running server, so that no listing has to start it again."""

        async def read(kind: str) -> None:
            with suppress(HostcoreError, TimeoutError):  # A listing would report it.
                await asyncio.wait_for(self.read(kind), _COMPLETING_SECONDS)

        server = self._server
        if server.supervisor.live and not (self._is_complete or server.is_withdrawn):
            self._is_complete = True
            await asyncio.gather(*map(read, self.offered))

    def started(self) -> None:
        self._is_complete = False

    def forget(self, capability: str | None = None) -> None:
        self._notices += 1
        self._is_complete = False
        for kind in KINDS:
            if capability in (None, KINDS[kind]) and self._server.cache.other(kind):
                self._server.cache.save_other(kind, {})
