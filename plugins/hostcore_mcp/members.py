"""The Env's `mcp_*` members."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import hostcore
from hostcore import HostcoreError, McpError, McpLoginRequiredError, McpServer, NotFoundError, Uses

from . import server_pool
from .errors import INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND, BadRequestError
from .instructions import Instructions
from .launch import Launch, refuse_loop
from .server import ManagedServer
from .settings import REQUEST_SECONDS

if TYPE_CHECKING:
    from mcp.client import Client

    from hostcore import Env, ToolContext
    from hostcore_hookspecs.uses import UseKind

    from .relay import Roots

_T = TypeVar("_T")
# How servers on the older Python SDK, which gives no code of its own, say so.
_UNKNOWN_RESOURCE = r"(?i)\bunknown resource\b"
# Each list's kind of use, and the field that names an item.
_LISTS: dict[str, tuple[UseKind, str]] = {
    "prompts": ("prompt", "name"),
    "resources": ("resource", "uri"),
    "resource_templates": ("resource", "uriTemplate"),
}


class Members:
    """The `McpMembers` service. That Protocol documents its methods."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._uses = env.service(Uses)
        self._servers = env.service(server_pool)
        self._instructions = Instructions(env)

    def mcp_status(self) -> list[McpServer]:
        return [server.status() for server in self._servers.current().values()]

    async def mcp_connect(self, name: str) -> McpServer:
        server = self._servers.named(name)
        with (server := server.of(None)).in_use:
            server.supervisor.reset_backoff()
            await server.refresh()
            server.lists.forget()
            await server.lists.complete()
            server.in_use.holds_state = True
        return server.status()

    async def _ask(
        self,
        server: ManagedServer,
        send: Callable[[Client], Awaitable[_T]],
        context: ToolContext | None = None,
        sent: object = None,
    ) -> _T:
        with (server := server.of(context)).in_use:
            await server.start_for_use()  # First, to boot while the SDK is imported.
            from .connection import check_sendable

            check_sendable(sent)
            seconds = server.entry.get("timeout", REQUEST_SECONDS)
            return await server.relay.request(send, seconds, context)

    async def _listed(
        self, name: str | None, kind: str, context: ToolContext | None
    ) -> list[dict[str, Any]]:
        async def of(server: ManagedServer) -> list[dict[str, Any]]:
            # Asked for by name, a slow server is waited for.
            listed = await server.listed(kind, context, is_awaited=name is not None)
            items = [{**item, "server": server.name} for item in listed]
            for item in items if kind == "prompts" else ():
                item["name"] = f"{server.prefix}__{item['name']}"
            (use_kind, key), record = _LISTS[kind], server.record()
            return [i for i in items if not self._uses.hides(use_kind, i[key], context, record)]

        if name is None:
            return await self._servers.from_each(of, context)
        with (server := self._servers.named(name).of(context)).in_use:
            return await of(server)

    async def mcp_prompts(
        self, server: str | None = None, context: ToolContext | None = None
    ) -> list[dict[str, Any]]:
        return await self._listed(server, "prompts", context)

    async def mcp_resources(
        self, server: str | None = None, context: ToolContext | None = None
    ) -> list[dict[str, Any]]:
        return await self._listed(server, "resources", context)

    async def mcp_resource_templates(
        self, server: str | None = None, context: ToolContext | None = None
    ) -> list[dict[str, Any]]:
        return await self._listed(server, "resource_templates", context)

    async def mcp_prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        context: ToolContext | None = None,
    ) -> dict[str, Any]:
        async with self._uses.begin("prompt", name, arguments, context) as use:
            if not (server := isinstance(name, str) and self._servers.owner(name)):
                raise _unknown_prompt(name)
            use.server = server.record()
            original, given = name.partition("__")[2], _prompt_arguments(name, arguments)
            await use.admit()
            try:
                answer = await self._ask(
                    server, lambda c: c.get_prompt(original, given), use.context, [original, given]
                )
            except McpError as error:
                if error.code is not None:
                    await self._check_prompt_request(server, name, given, error, use.context)
                raise
            from .connection import plain

            prompt = {k: v for k, v in plain(answer).items() if k in ("description", "messages")}
            meta = (answer.meta or {}).items()  # Its reserved keys describe this exchange alone.
            if own := {k: v for k, v in meta if not k.startswith("io.modelcontextprotocol/")}:
                prompt["_meta"] = own
            shown: dict[str, Any] = await use.result(prompt)
            return shown

    async def _check_prompt_request(
        self,
        server: ManagedServer,
        name: str,
        given: dict[str, str],
        error: McpError,
        context: ToolContext,
    ) -> None:
        """Raise a refusal if the request caused the server's `error`. Not every code says so."""
        prompts = await self.mcp_prompts(server.name, context)
        if not (listed := next((p for p in prompts if p["name"] == name), None)):
            raise _unknown_prompt(name) from None
        required = {each["name"] for each in listed.get("arguments", ()) if each.get("required")}
        if error.code == INVALID_PARAMS or required - given.keys():
            raise BadRequestError(str(error), error.code) from None

    async def mcp_resource(
        self, server: str, uri: str, context: ToolContext | None = None
    ) -> list[dict[str, Any]]:
        async with self._uses.begin("resource", uri, None, context) as use:
            asked = self._servers.named(server)
            use.server = asked.record()
            if not isinstance(uri, str):
                raise BadRequestError(f"A resource's URI is text, not {uri!r:.200}. Give a string.")
            await use.admit()
            try:
                answer = await self._ask(asked, lambda c: c.read_resource(uri), use.context, uri)
            except McpError as error:
                is_unknown = error.code is not None and re.search(_UNKNOWN_RESOURCE, str(error))
                if is_unknown or error.code in (
                    RESOURCE_NOT_FOUND,
                    INVALID_PARAMS,
                    METHOD_NOT_FOUND,
                ):
                    raise BadRequestError(str(error), error.code) from None
                raise
            from .connection import plain

            parts = list(map(plain, answer.contents))
            if use.has_rules:  # A folder's contents are those of its files.
                hidden = partial(
                    self._uses.hides, "resource", context=use.context, server=use.server
                )
                parts = [part for part in parts if not hidden(part["uri"])]
            shown: list[dict[str, Any]] = await use.result(parts)
            return shown

    async def mcp_subscribe(
        self,
        server: str,
        uri: str,
        on_update: Callable[[str], object],
        context: ToolContext | None = None,
    ) -> Callable[[], None]:
        args = {"subscribe": True}
        async with self._uses.begin("resource", uri, args, context) as use:
            asked = self._servers.named(server)
            use.server = asked.record()
            await use.admit()

            def unless_denied(updated: str) -> None:  # The policy may have changed since.
                hidden = partial(
                    self._uses.hides, "resource", context=use.context, server=use.server
                )
                if not (hidden(uri) or hidden(updated)):
                    on_update(updated)

            with (asked := asked.of(use.context)).in_use:
                await asked.start_for_use()
                from .connection import check_sendable

                check_sendable(uri)
                instance = await asked.relay.instance(use.context)
                return await instance.subscriptions.add(uri, unless_denied)

    async def mcp_instructions(
        self,
        wanted: Callable[[str, Sequence[str]], bool] | None = None,
        context: ToolContext | None = None,
    ) -> str:
        return await self._instructions.text(wanted, context)

    async def mcp_set_roots(self, ask: Callable[[], Awaitable[Roots | None]] | None) -> None:
        self._servers.ask_roots = ask
        servers = self._servers.current().values()
        await asyncio.gather(*(server.relay.roots_changed() for server in servers))

    async def mcp_complete(
        self,
        server: str,
        ref: Mapping[str, str],
        argument: Mapping[str, str],
        given: Mapping[str, str] | None = None,
        context: ToolContext | None = None,
    ) -> dict[str, Any]:
        from mcp_types import PromptReference, ResourceTemplateReference

        from .connection import plain

        asked = self._servers.named(server)
        hidden = partial(self._uses.hides, context=context, server=asked.record())
        name = f"{asked.prefix}__{ref.get('name', '').removeprefix(f'{asked.prefix}__')}"
        is_denied = hidden("resource", ref["uri"]) if "uri" in ref else hidden("prompt", name)
        with (own := asked.of(context)).in_use:
            if not (is_denied or own.supervisor.live):
                await own.tools()  # Its capabilities are cached with them.
            if is_denied or "completions" not in own.cache.listing.capabilities:
                return {"values": []}
        target = (
            ResourceTemplateReference(uri=ref["uri"])
            if "uri" in ref
            else PromptReference(name=ref["name"].removeprefix(f"{asked.prefix}__"))
        )
        known = dict(given) if given else None
        sent = [dict(ref), dict(argument), known]
        answer = await self._ask(
            asked, lambda c: c.complete(target, dict(argument), known), context, sent
        )
        completion = plain(answer.completion)
        if "uri" in ref:  # A value would name a resource that is hidden.
            uris = {
                value: _expanded(ref["uri"], {**(given or {}), argument["name"]: value})
                for value in completion["values"]
            }
            if denied := {value for value, uri in uris.items() if hidden("resource", uri)}:
                values = [value for value in completion["values"] if value not in denied]
                completion = {"values": values, "hasMore": completion.get("hasMore", False)}
        return completion

    async def mcp_login(
        self, name: str, *, open_url: Callable[[str], object] | None = None
    ) -> McpServer:
        from hostcore import LoginError, OAuthFlows
        from hostcore.terminal import open_browser

        from .oauth import sign_in

        server = self._servers.named(name)
        if not (launch := server.launch()).uses_oauth:
            why = "has a credential of its own, or `oauth: false`" if launch.url else "is a program"
            raise LoginError(f"The MCP server {name!r} {why}, so it takes no login.")
        if not (flows := self._env.service(OAuthFlows, None)):
            raise LoginError("Signing in needs the plugin `login`: hostcore plugins enable login")
        # The server's refusal says where to sign in, and for what.
        server.supervisor.reset_backoff()
        with suppress(McpLoginRequiredError):
            await server.supervisor.connection()
        await sign_in(flows, launch, server.tokens, open_url or open_browser)
        await server.reset()
        await server.tokens.save()  # A login that is only in memory is no success.
        return await self.mcp_connect(name)

    def mcp_paste(self, address: str) -> bool:
        from hostcore import OAuthFlows

        flows = self._env.service(OAuthFlows, None)
        return flows is not None and flows.paste(address)

    async def mcp_logout(self, name: str) -> bool:
        server = self._servers.named(name)
        if not ("url" in server.entry and server.tokens.exists()):
            return False
        from .oauth import revoke

        had_login = server.tokens.has_login()
        await server.supervisor.stop()
        with suppress(HostcoreError):  # The tokens go even if the issuer cannot be told.
            await revoke(Launch(self._env, name, server.entry), server.tokens)
        await server.tokens.save(lambda _: None)
        await server.reset()
        return had_login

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
                refuse_loop(self._env, name)


def _expanded(template: str, values: Mapping[str, str]) -> str:
    """A URI template with the values that are known."""
    return re.sub(
        r"\{\+?(/?)(\w+)\*?\}", lambda part: part[1] + values.get(part[2], part[0]), template
    )


def _unknown_prompt(name: object) -> NotFoundError:
    return NotFoundError(f"No MCP prompt is named {name!r}. `mcp_prompts` lists them.")


def _prompt_arguments(name: str, arguments: Mapping[str, str] | None) -> dict[str, str]:
    from hostcore import PromptArgumentsError

    if not isinstance(arguments or {}, Mapping):
        raise PromptArgumentsError(f"The prompt {name!r} takes a mapping of names to text.")
    for key, value in (given := dict(arguments or {})).items():
        if not isinstance(value, str):
            raise PromptArgumentsError(
                f"The argument {key!r} of the prompt {name!r} is not text. Give it as a string."
            )
    return given
