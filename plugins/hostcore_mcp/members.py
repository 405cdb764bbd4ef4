"""The Env's `mcp_*` members."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import hostcore
from hostcore import McpError, McpServer, NotFoundError, OAuthFlows, PromptArgumentsError

from . import loops, servers
from .server import Server

if TYPE_CHECKING:
    from mcp.client import Client

    from hostcore import Env, ToolContext

_T = TypeVar("_T")
_REQUEST_SECONDS = 60
_METHOD_NOT_FOUND = -32601


class Members:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._servers = env.service(servers)

    def mcp_status(self) -> list[McpServer]:
        return [server.status() for server in self._servers.current().values()]

    async def mcp_connect(self, name: str) -> McpServer:
        server = self._servers.named(name)
        server.supervisor.forgive()
        await server.listed_afresh()
        return server.status()

    async def _ask(
        self,
        server: Server,
        send: Callable[[Client], Awaitable[_T]],
        context: ToolContext | None = None,
        sent: object = None,
    ) -> _T:
        from .calls import check_sendable, request

        check_sendable(sent)
        return await request(server, send, server.entry.get("timeout", _REQUEST_SECONDS), context)

    async def _listed(self, name: str | None, capability: str, kind: str) -> list[dict[str, Any]]:
        async def of(server: Server) -> list[dict[str, Any]]:
            if not await server.can_list(capability):
                return []
            from .pages import every_page

            try:
                items, _ = await self._ask(
                    server, lambda client: every_page(getattr(client, f"list_{kind}"), kind)
                )
            except McpError as error:
                if error.code == _METHOD_NOT_FOUND:
                    return []
                raise
            for item in items:
                item["server"] = server.name
                if kind == "prompts":
                    item["name"] = f"{server.prefix}__{item['name']}"
            return items

        if name is None:
            return await self._servers.from_each(of)
        server = self._servers.named(name)
        await server.supervisor.connection()  # Asked for by name, it is waited for.
        return await of(server)

    async def mcp_prompts(self, server: str | None = None) -> list[dict[str, Any]]:
        return await self._listed(server, "prompts", "prompts")

    async def mcp_resources(self, server: str | None = None) -> list[dict[str, Any]]:
        return await self._listed(server, "resources", "resources")

    async def mcp_resource_templates(self, server: str | None = None) -> list[dict[str, Any]]:
        return await self._listed(server, "resources", "resource_templates")

    async def mcp_prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        context: ToolContext | None = None,
    ) -> dict[str, Any]:
        from .pages import plain

        unknown = NotFoundError(f"No MCP prompt is named {name!r}. `mcp_prompts` lists them.")
        if not (server := self._servers.owner(name)):
            raise unknown
        original, given = name.partition("__")[2], dict(arguments or {})
        for key, value in given.items():
            if not isinstance(value, str):
                raise PromptArgumentsError(
                    f"The argument {key!r} of the prompt {name!r} is not text. Give it as a string."
                )
        try:
            prompt = await self._ask(
                server, lambda c: c.get_prompt(original, given), context, [original, given]
            )
        except McpError as error:
            if error.code is not None:
                if name not in (known["name"] for known in await self.mcp_prompts(server.name)):
                    raise unknown from None
            raise
        return {k: v for k, v in plain(prompt).items() if k in ("description", "messages")}

    async def mcp_resource(
        self, server: str, uri: str, context: ToolContext | None = None
    ) -> list[dict[str, Any]]:
        from .pages import plain

        read = await self._ask(
            self._servers.named(server), lambda c: c.read_resource(uri), context, uri
        )
        return list(map(plain, read.contents))

    async def mcp_complete(
        self,
        server: str,
        ref: Mapping[str, str],
        argument: Mapping[str, str],
        given: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        from mcp_types import PromptReference, ResourceTemplateReference

        from .pages import plain

        asked = self._servers.named(server)
        if "completions" not in (await asked.supervisor.connection()).offers:
            return {"values": []}
        target = (
            ResourceTemplateReference(uri=ref["uri"])
            if "uri" in ref
            else PromptReference(name=ref["name"].removeprefix(f"{asked.prefix}__"))
        )
        known = dict(given) if given else None
        sent = [dict(ref), dict(argument), known]
        answer = await self._ask(
            asked, lambda c: c.complete(target, dict(argument), known), None, sent
        )
        return plain(answer.completion)

    async def mcp_login(
        self, name: str, *, open_url: Callable[[str], object] | None = None
    ) -> McpServer:
        from .signing_in import sign_in

        await sign_in(self._env, self._servers.named(name), open_url)
        return await self.mcp_connect(name)

    def mcp_paste(self, address: str) -> bool:
        return hasattr(self._env, "login") and self._env.service(OAuthFlows).paste(address)

    async def mcp_logout(self, name: str) -> bool:
        server = self._servers.named(name)
        if not ("url" in server.entry and server.tokens.exists()):
            return False
        from .signing_in import sign_out

        return await sign_out(self._env, server)

    def mcp_server_info(self) -> dict[str, str]:
        self._servers.is_watched = True
        ids = {self._servers.id: None}
        for server in self._servers.current().values():
            if live := server.supervisor.live:
                ids |= dict.fromkeys(filter(None, live.ids))
        return {"name": "hostcore", "version": f"{hostcore.__version__}+{'.'.join(ids)}"}

    def mcp_refuse_loop(self) -> None:
        for name, server in self._servers.current().items():
            if server.enabled:
                loops.refuse_parent(self._env, name)
