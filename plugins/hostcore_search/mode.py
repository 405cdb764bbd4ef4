"""`tool_search`, `tool_call` and `tool_read`, which a model gets in place of a long list."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from hostcore import (
    HostcoreError,
    McpMembers,
    ResultCutter,
    SearchMembers,
    Tool,
    ToolArgumentsError,
    ToolContext,
    ToolInfo,
    ToolMembers,
    ToolRefusedError,
    Uses,
)
from hostcore.text import one_line
from hostcore_hookspecs.api.profiles import NameFilter, Profile
from hostcore_hookspecs.api.search import InnerCall

from .service import ADMITS

if TYPE_CHECKING:
    from hostcore import Env

_ServerChoice: TypeAlias = Callable[[str, Sequence[str]], bool]

_INSTRUCTS = "hostcore.search.instructs"
_MOST_FOUND = 50
_LONGEST_SOURCE = 64
_BYTES_OF_SOURCES = 700
_LONGEST_SCHEMA = 8000
_LONGEST_DESCRIPTION = 16_000
_NO_MATCH = "No tool matches. Search again with other words for the action and what it acts on."


def _object(required: str, **properties: Any) -> dict[str, Any]:
    closed = {"required": [required], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _call_schema() -> dict[str, Any]:
    arguments = {"type": "object", "additionalProperties": True}
    return _object("name", name={"type": "string"}, arguments=arguments)


# Each tool is known by its schema, which is an object of its own.
_SEARCH = _object(
    "query",
    query={"type": "string", "description": "What you want to do, or a tool's name."},
    limit={"type": "integer", "minimum": 1, "default": 5},
)
_CALL, _READ = _call_schema(), _call_schema()
_DESCRIPTIONS = (
    "Find tools for a task. Most tools are not listed, so search before you decide that none "
    "fits. Each result has all that is needed to call it with {callers}.",
    "Call a tool that {search} found, with arguments that fit its inputSchema.",
    "Call a tool that {search} found to be readOnly. Prefer this: it changes nothing.",
)


class SearchTools:
    """The `SearchMode`, and the `ToolSupply` of its tools."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._uses = env.service(Uses)
        own = {
            "tool_search": (self._search, _SEARCH),
            "tool_call": (_nested, _CALL),
            "tool_read": (_nested, _READ),
        }
        self._names = tuple(own)
        # The second name serves where another tool has the first.
        self._tools = {
            name: Tool(
                name,
                fn,
                "",
                schema,
                True,
                raw=True,
                takes_null=True,
                aliases=[first] * (name != first),
            )
            for first, (fn, schema) in own.items()
            for name in (first, f"hostcore_{first}")
        }

    def limited(
        self,
        context: ToolContext,
        admits: Callable[[ToolInfo], bool],
        instructs: _ServerChoice | None = None,
    ) -> ToolContext:
        return context.changed(extra={**context.extra, ADMITS: admits, _INSTRUCTS: instructs})

    def is_own(self, tool: ToolInfo) -> bool:
        return tool.schema is _SEARCH or tool.schema is _CALL or tool.schema is _READ

    async def list_tools(self, context: ToolContext) -> tuple[Tool, ...]:
        return ()  # Or a search would find them.

    async def find_tool(self, name: str, context: ToolContext) -> Tool | None:
        return self._tools.get(name) if ADMITS in context.extra else None

    async def _own(self, name: str, context: ToolContext) -> ToolInfo | None:
        with suppress(HostcoreError):
            for each in (name, f"hostcore_{name}"):
                if self.is_own(tool := await self._env.tool_info(each, context)):
                    return tool
        return None

    async def listed(self, tools: Collection[ToolInfo], context: ToolContext) -> list[ToolInfo]:
        env = self._env
        if env.service(ToolMembers, None) is None:
            return []
        own = search, call, read = [await self._own(name, context) for name in self._names]
        if not (search and (callers := [tool.name for tool in (call, read) if tool])):
            env.report(
                "Every tool is listed, since policy or tool_calls.trusted_only takes away "
                "tool_search, or both tool_call and tool_read."
            )
            return list(tools)
        names = {"search": search.name, "callers": " or ".join(callers)}
        texts = [text.format(**names) for text in _DESCRIPTIONS]
        kept = self._kept(tools)
        texts[0] += _sources([tool for tool in tools if tool.name not in kept])
        declared = [
            tool._replace(description=text, safe=tool is not call or context.safe)
            for tool, text in zip(own, texts, strict=True)
            if tool
        ]
        return [*declared, *kept.values()]

    async def instructions(self, context: ToolContext) -> str:
        has_tools, kept = self._env.service(ToolMembers, None), self._keep_listed()
        search, *callers = [has_tools and await self._own(name, context) for name in self._names]

        def is_listed(server: str, tools: Sequence[str]) -> bool:
            names = (name for tool in tools for name in (tool, tool.partition("__")[2]))
            return not (search and any(callers)) or (kept.has_globs and kept.admits("tool", *names))

        return await self._instructions(is_listed, context)

    async def _instructions(self, chosen: _ServerChoice, context: ToolContext) -> str:
        mcp, allowed = self._env.service(McpMembers, None), context.extra.get(_INSTRUCTS) or chosen
        return (
            await mcp.mcp_instructions(lambda *s: chosen(*s) and allowed(*s), context)
            if mcp
            else ""
        )

    def _keep_listed(self) -> NameFilter:
        globs = self._env.settings_store.get("tool_search.keep_listed")
        return NameFilter(self._env, Profile(include=globs))

    def _kept(self, tools: Collection[ToolInfo]) -> dict[str, ToolInfo]:
        wanted = self._keep_listed()
        always = {*self._names, *(wanted.skill_access.tools if wanted.skill_access else ())}
        cutter = self._env.service(ResultCutter, None)
        return {
            tool.name: tool
            for tool in tools
            if tool.name in always
            or (cutter and cutter.is_reader(tool))
            or (wanted.has_globs and wanted.admits("tool", tool.name, *tool.aliases))
        }

    async def _search(self, args: Mapping[str, Any], context: ToolContext) -> dict[str, Any]:
        limit = min(int(args.get("limit") or 5), _MOST_FOUND)
        found = await self._env.service(SearchMembers).tool_search(args["query"], limit, context)
        if not found:
            return {"tools": [], "advice": _NO_MATCH}
        result: dict[str, Any] = {"tools": [self._described(tool) for tool in found]}
        if servers := {tool.server.name for tool in found if tool.server}:
            if text := await self._instructions(lambda name, _: name in servers, context):
                result["instructions"] = text
        return result

    def _described(self, tool: ToolInfo) -> dict[str, Any]:
        about = tool.description
        if len(about) > _LONGEST_DESCRIPTION:  # Redacted first, as half a secret fits no pattern.
            about = f"{self._uses.redacted(about)[:_LONGEST_DESCRIPTION]}\n[The rest is cut.]"
        return {
            "name": tool.name,
            "description": about,
            "inputSchema": tool.schema,
            "readOnly": tool.safe and not tool.read_only,
        }

    def inner_call(self, tool: ToolInfo, args: Mapping[str, Any]) -> InnerCall | None:
        if not (tool.schema is _CALL or tool.schema is _READ):
            return None
        name, inner = args.get("name"), args.get("arguments")
        if isinstance(inner, str):  # Some models spell an object that has no properties so.
            with suppress(ValueError, RecursionError):
                inner = json.loads(inner or "{}")
        if isinstance(name, str) and isinstance(inner, dict | None):
            if args.keys() <= {"name", "arguments"}:
                return InnerCall(name, inner or {}, tool.schema is _READ)
        return None

    def advice(self, call: InnerCall, tool: ToolInfo, error: Exception) -> str:
        if isinstance(error, ToolArgumentsError) and not self.is_own(tool):
            with suppress(RecursionError, TypeError, ValueError):
                schema = json.dumps(self._uses.redacted(dict(tool.schema)), ensure_ascii=False)
                return f"\nIts inputSchema: {schema}" if len(schema) <= _LONGEST_SCHEMA else ""
        if call.safe and isinstance(error, ToolRefusedError) and (tool.read_only or not tool.safe):
            return " (tool_read always runs in safe mode. For a call that writes, use tool_call.)"
        return ""


async def _nested(args: Mapping[str, Any], context: ToolContext) -> NoReturn:
    """Reached only if the call was not taken for an `InnerCall`."""
    raise ToolArgumentsError(f"Call {args['name']!r:.200} without this tool around it.")


def _sources(tools: Collection[ToolInfo]) -> str:
    """A sentence that names the servers and plugins, as many as fit, the largest first."""
    sizes = Counter(tool.server.name if tool.server else tool.origin for tool in tools)
    largest_first = sorted(sizes, key=lambda name: (-sizes[name], name))
    names = [one_line(name)[:_LONGEST_SOURCE] for name in largest_first]
    ends = accumulate(len(name.encode(errors="replace")) + 2 for name in names)
    shown = [name for name, end in zip(names, ends, strict=True) if end <= _BYTES_OF_SOURCES]
    rest = [f"and {len(names) - len(shown)} more"] if len(shown) < len(names) else []
    return f" The tools come from: {', '.join([*shown, *rest])}." if names else ""
