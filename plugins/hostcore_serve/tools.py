"""The Env's tools, listed and called as MCP has them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import validate_mcp_param_headers
from mcp_types import INVALID_PARAMS, CallToolRequestParams, CallToolResult

from hostcore import (
    ClientCapabilityError,
    HostcoreError,
    ToolContext,
    ToolFailedError,
    ToolInfo,
    ToolNotFoundError,
    ToolResult,
    schemas,
)
from hostcore.text import did_you_mean

from .caller import Caller
from .clients import SESSION_HEADER, Client, Clients, Request, is_modern
from .rounds import Rounds
from .selection import SKILL_LOAD, Selection
from .wire import encodable, page, well_formed

if TYPE_CHECKING:
    from hostcore import Env

# A longer list of skills costs a model more than asking for it does.
_CATALOG_IN_DESCRIPTION = 8000
# What it made for a passing client would be gone before that could call it.
_FORGE_TOOL = "forge_tool"
_NO_SESSION = (
    f"{_FORGE_TOOL} needs a session, and this client has none. On a server that is not stateless, "
    f"send a name of your own in the header {SESSION_HEADER}."
)


class Tools:
    def __init__(self, env: Env, selection: Selection, clients: Clients, rounds: Rounds) -> None:
        self._env = env
        self._selection = selection
        self._clients = clients
        self._rounds = rounds
        self._lookup = ToolContext(env=env, from_model=True)

    async def _published_to(self, request: Request) -> list[ToolInfo]:
        client = self._clients.of(request)
        context = self._rounds.context(client, Caller(request, client))
        tools = await self._selection.tools(context.changed(session_id=_owner(client)))
        return [tool for tool in tools if not (client.passing and tool.name == _FORGE_TOOL)]

    async def list(self, request: Request, _: object) -> dict[str, Any]:
        tools = {tool.name: tool for tool in await self._published_to(request)}
        return page(self._env, request, "tools", tools, partial(self._declared, is_modern(request)))

    def _declared(self, modern: bool, tool: ToolInfo) -> dict[str, Any]:
        declared = tool.export("mcp")
        # Calls are never run as MCP tasks, whatever an upstream server offers.
        declared.pop("execution", None)
        if "outputSchema" in declared and not _can_promise(declared["outputSchema"], modern):
            del declared["outputSchema"]
        if tool.name == SKILL_LOAD and len(catalog := self._skills()) <= _CATALOG_IN_DESCRIPTION:
            declared["description"] += f"\n\n{catalog}"
        return declared

    def _skills(self) -> str:
        skills = self._selection.skills()
        return self._env.skill_catalog(skills) if skills else ""

    async def call(self, request: Request, params: CallToolRequestParams) -> dict[str, Any]:
        args, modern = params.arguments or {}, is_modern(request)
        try:
            tool = await self._found(request, params.name)
        except HostcoreError as error:
            return _failure(error, modern)
        # Seeing that a schema binds no header is much quicker than the SDK's walks through it.
        if modern and request.request is not None and "x-mcp-header" in repr(tool.schema):
            if refusal := validate_mcp_param_headers(tool.schema, args, request.request.headers):
                raise MCPError(refusal.code, refusal.message, refusal.data)
        work = partial(self._reply, tool, args, modern)
        return await self._rounds.run(request, work, repeatable=tool.safe and not tool.read_only)

    async def _reply(
        self, tool: ToolInfo, args: dict[str, Any], modern: bool, context: ToolContext
    ) -> dict[str, Any]:
        try:
            value = await self._env.tool_call(tool.name, args, context)
            if tool.name == SKILL_LOAD and self._selection.filters and not args.get("name"):
                value = self._skills()
            result = self._env.tool_result(value)
            if isinstance(value, ToolResult):
                giver = f"The tool {tool.name!r} ran, but"
                return well_formed(_result(result, modern), CallToolResult, giver)
            if tool.output_schema and result.structured is None:
                result = ToolResult(result.content, result.text if result.content else None)
            return _result(result, modern)
        except Exception as error:  # A check hook may refuse with any exception.
            if modern and isinstance(error, ClientCapabilityError):
                raise
            return _failure(error, modern)

    async def _found(self, request: Request, name: str) -> ToolInfo:
        if hasattr(self._env, "tool_call"):
            owner = _owner(self._clients.of(request))
            try:
                tool = await self._env.tool_info(name, self._lookup.changed(session_id=owner))
                if self._selection.admits_tool(tool):
                    if tool.name == _FORGE_TOOL and not owner:
                        raise MCPError(INVALID_PARAMS, _NO_SESSION)
                    return tool
            except ToolNotFoundError:
                pass  # Its near matches may be tools that are not published.
        known = [tool.name for tool in await self._published_to(request)]
        advice = did_you_mean(name, known) or " Use a name from the list of tools."
        raise MCPError(INVALID_PARAMS, f"No tool is named {name[:200]!r}.{advice}")


def _owner(client: Client) -> str | None:
    """A passing client has no tools of its own, and no source should keep a list for it."""
    return None if client.passing else client.session_id


def _can_promise(schema: Mapping[str, Any], modern: bool) -> bool:
    """Whether every result that fits can be sent as structured content, which clients insist on."""
    kind = schema.get("type")
    if not modern or (isinstance(kind, str) and kind != "null"):
        return modern or kind == "object"
    try:
        return not schemas.validator(schema).is_valid(None)  # The SDK leaves a null out.
    except HostcoreError:
        return False


def _result(result: ToolResult, modern: bool, failed: bool = False) -> dict[str, Any]:
    reply: dict[str, Any] = {"resultType": "complete", "content": result.content, "isError": failed}
    # Before 2026-07-28 only an object could be structured; the text has the value too.
    if isinstance(result.structured, Mapping) or (modern and result.structured is not None):
        reply["structuredContent"] = result.structured
    if result.meta:
        # Reserved keys, such as an upstream's serverInfo, describe that exchange and not this one.
        meta = result.meta.items()
        reply["_meta"] = {k: v for k, v in meta if not k.startswith("io.modelcontextprotocol/")}
    return encodable(reply)


def _failure(error: Exception, modern: bool) -> dict[str, Any]:
    given = error.result if isinstance(error, ToolFailedError) else None
    if given and given.content:
        with suppress(HostcoreError):
            return well_formed(_result(given, modern, failed=True), CallToolResult, "The tool")
    text = {"type": "text", "text": str(error) or type(error).__name__}
    return _result(ToolResult([text]), modern, failed=True)
