"""The Env's tools, listed and called as MCP has them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import validate_mcp_param_headers
from mcp_types import CallToolRequestParams, CallToolResult
from pydantic_core import from_json, to_json

from hostcore import (
    ClientCapabilityError,
    HostcoreError,
    ResultCutter,
    ToolContext,
    ToolFailedError,
    ToolInfo,
    ToolMembers,
    ToolNotFoundError,
    ToolRefusedError,
    ToolResult,
    Uses,
)
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.search import InnerCall

from .calls import Caller, CallRunner, Refusals, RequestRefusedError
from .catalog import Selection
from .large import past_validation
from .links import Links
from .schemas import checker, input_schema, output_schema
from .sessions import Session, Sessions
from .wire import Request, encodable, is_modern, page, well_formed, without_odd_date

if TYPE_CHECKING:
    from hostcore import Env

# A longer list of skills costs a model more than asking for it does.
_CATALOG_IN_DESCRIPTION = 8000
_CATALOG_BESIDE_SEARCH = 600  # In bytes, since the whole list is to be short.
_NEEDS_SESSION = "needs a session"
_MOST_CHECKS = 4096
_MISFIT = "hostcore_result"
_OR_MISFIT = {"description": "Rarely, a result of another shape.", "required": [_MISFIT]}
_TOP_LEVEL = ("type", "title", "description", "properties", "$defs")


class Tools:
    """The handlers of `tools/list` and `tools/call`."""

    def __init__(
        self,
        env: Env,
        selection: Selection,
        sessions: Sessions,
        calls: CallRunner,
        refusals: Refusals,
        links: Links,
    ) -> None:
        self._env = env
        self._members = env.service(ToolMembers, None)
        self._uses = env.service(Uses)
        self._selection = selection
        self._sessions = sessions
        self._calls = calls
        self._refusals = refusals
        self._links = links
        self._checks: dict[tuple[str, bool], tuple[object, Any]] = {}

    def _listing_context(self, request: Request, session: Session) -> ToolContext:
        return self._calls.context(request, session.lookup_id, Caller(request, session, None))

    async def _published_to(self, request: Request, session: Session) -> list[ToolInfo]:
        context = self._listing_context(request, session)
        if cutter := self._selection.cutter:  # From the start, as few clients list a second time.
            await cutter.offer_reader(context)
        tools = await self._selection.tools(context)
        return [tool for tool in tools if self._is_usable(session, tool)]

    def _is_usable(self, session: Session, tool: ToolInfo) -> bool:
        # Where a header would give it a session, calling a tool is how a client learns of that.
        lacks_storage = tool.storage and self._sessions.stateless
        return not (session.temporary and (tool.needs_session or lacks_storage))

    async def list(self, request: Request, _: object) -> dict[str, Any]:
        session, declared = self._sessions.of(request), partial(self._declared, is_modern(request))
        listed = await self._published_to(request, session)
        if search := self._selection.search:
            listed = await search.listed(listed, self._listing_context(request, session))
        with self._uses.acting_for(self._calls.lookup_context(request, session)):
            return page(self._env, request, "tools", {t.name: t for t in listed}, declared)

    def _declared(self, modern: bool, tool: ToolInfo) -> dict[str, Any]:
        shallow = tool._replace(output_schema=None)
        try:
            declared = shallow.export("mcp")
        except RecursionError:
            declared = shallow._replace(schema={}).export("mcp")
        declared["inputSchema"] = input_schema(declared["inputSchema"])
        # Calls are never run as MCP tasks, whatever an upstream server offers.
        declared.pop("execution", None)
        declared.pop("outputSchema", None)
        # A result that is cut has no structured content.
        if not self._selection.cutter and (promised := _promised(tool, modern)):
            declared["outputSchema"] = promised
        access = self._selection.skill_access
        if access and tool.name == access.load_tool and (skills := self._selection.skills()):
            catalog = self._env.skill_catalog(skills)
            is_short = len(catalog.encode(errors="replace")) <= _CATALOG_BESIDE_SEARCH
            if is_short or not (self._selection.search or catalog[_CATALOG_IN_DESCRIPTION:]):
                declared["description"] += f"\n\n{catalog}"
        return declared

    async def call(self, request: Request, params: CallToolRequestParams) -> dict[str, Any]:
        args, modern = params.arguments or {}, is_modern(request)
        session, search, inner = self._sessions.of(request), self._selection.search, None
        try:
            tool = await self._found(request, session, params.name)
            if modern and request.request is not None:
                _check_headers(tool, args, request.request.headers)
            if search and (inner := search.inner_call(tool, args)):
                if self._env.policy.sources:  # Policy may deny `tool_call` itself.
                    await self._env.tool_info(
                        tool.name, self._calls.lookup_context(request, session)
                    )
                tool, args = await self._found(request, session, inner.name), inner.args
        except HostcoreError as error:
            real = inner and {"name": inner.name, "arguments": inner.args}
            shown = await self._refusals.record(request, error, real)
            # A model has to read how to get a session, or what is wrong with an inner call.
            if (
                isinstance(shown, RequestRefusedError)
                and shown.rule != _NEEDS_SESSION
                and not inner
            ):
                raise MCPError(shown.code, encodable(str(shown))) from None
            return self._failure(shown, modern)
        work = partial(self._reply, session, tool, args, inner, modern)
        repeatable = tool.safe and not tool.read_only
        return past_validation(await self._calls.run(request, session, work, repeatable=repeatable))

    async def _found(self, request: Request, session: Session, name: str) -> ToolInfo:
        """The published tool of that name. Any other seems unknown to the client."""
        if cutter := self._selection.cutter:
            await cutter.offer_reader(self._calls.lookup_context(request, session))
        context = self._calls.finding_context(request, session)
        try:
            tool = await self._members.tool_info(name, context) if self._members else None
        except ToolNotFoundError:  # Its near matches may be tools that are not published.
            tool = None
        with self._uses.acting_for(context):
            rule = self._selection.rule_against(tool) if tool else None
        try:
            if tool is None:
                session.report_loss()  # It may have been forged there.
            elif not rule and (tool.needs_session or tool.storage):
                session.admit(name)
        except ToolRefusedError as error:
            server = tool.server if tool else None
            raise RequestRefusedError(str(error), _NEEDS_SESSION, server) from None
        if tool is None or rule:
            known = [other.name for other in await self._published_to(request, session)]
            where = "that a search gives" if self._selection.search else "from the list of tools"
            advice = did_you_mean(name, known) or f" Use a name {where}."
            message = f"No tool is named {name[:200]!r}.{advice}"
            raise RequestRefusedError(message, rule, tool.server if tool else None)
        return tool

    async def _reply(
        self,
        session: Session,
        tool: ToolInfo,
        args: dict[str, Any],
        inner: InnerCall | None,
        modern: bool,
        context: ToolContext,
    ) -> dict[str, Any]:
        selection, search = self._selection, self._selection.search
        if is_search := search and search.is_own(tool):
            context = selection.searching(context, partial(self._is_usable, session))
        elif inner and inner.safe:
            context = context.changed(safe=True)
        try:
            result = await self._env.tool_call(tool.name, args, context, as_result=True)
            giver = f"The tool {tool.name!r} ran, but"
            reply = well_formed(_result(result, modern), CallToolResult, giver)
        except Exception as error:  # A check hook may refuse with any exception.
            if modern and isinstance(error, ClientCapabilityError):
                raise
            advice = search.advice(inner, tool, error) if search and inner else ""
            reply = self._failure(error, modern, advice)
        reply["content"] = list(map(without_odd_date, reply["content"]))
        if tool.server:
            self._links.note(session, tool.server.name, reply["content"])
        if tool.output_derived:
            is_listed = not (selection.cutter or inner)
            if is_listed and not self._fits(tool, reply, modern):
                reply = _wrapped(reply)
        elif tool.output_schema and not self._fits(tool, reply, modern):
            reply = _as_misfit(reply, tool.name)
        # What a search finds is of no use without its schema.
        if selection.cutter and selection.max_result_chars and not is_search:
            return await _cut(reply, selection.cutter, selection.max_result_chars, context)
        return reply

    def _fits(self, tool: ToolInfo, reply: dict[str, Any], modern: bool) -> bool:
        """Whether a result fits its published schema. A server, filter or mask may break it."""
        schema, check = self._checks.get((tool.name, modern), (None, None))
        if schema is not tool.output_schema:
            if len(self._checks) >= _MOST_CHECKS:  # Forged tools come and go.
                self._checks.clear()
            check = (promised := _promised(tool, modern)) and checker(promised)
            self._checks[tool.name, modern] = tool.output_schema, check
        with suppress(ValueError):  # The library cannot read every value; the client then judges.
            return not check or check(reply.get("structuredContent"))
        return True

    def _failure(self, error: Exception, modern: bool, advice: str = "") -> dict[str, Any]:
        """An error result, from an error that has been through the filters."""
        if isinstance(error, ToolFailedError) and error.result:
            with suppress(HostcoreError):
                # A filter may have put any value in the result's place.
                if (given := self._env.tool_result(error.result)).content:
                    reply = encodable(_result(given, modern, failed=True))
                    return well_formed(reply, CallToolResult, "It")
        text = {"type": "text", "text": encodable((str(error) or type(error).__name__) + advice)}
        return _result(ToolResult([text]), modern, failed=True)


async def _cut(
    reply: dict[str, Any], cutter: ResultCutter, limit: int, context: ToolContext
) -> dict[str, Any]:
    """`reply`, or if its text or its data is over `limit`, with one cut text in place of both."""
    texts, others = list[Any](), list[Any]()
    for block in reply["content"]:
        (texts if "text" in block.get("resource", block) else others).append(block)
    text, data = ToolResult(texts).text, reply.get("structuredContent")
    if len(text) <= limit:
        if data is None or len(spelt := to_json(encodable(data)).decode()) <= limit:
            return reply
        text = "\n".join(filter(None, [text, spelt]))
    block = {"type": "text", "text": encodable(await cutter.cut(text, limit, context))}
    kept = {key: value for key, value in reply.items() if key != "structuredContent"}
    return {**kept, "content": [block, *others]}


def _check_headers(tool: ToolInfo, args: dict[str, Any], headers: Mapping[str, str]) -> None:
    # Seeing that a schema binds no header is much quicker than the SDK's walks through it.
    if "x-mcp-header" in repr(tool.schema):
        if fault := validate_mcp_param_headers(tool.schema, args, headers):
            raise RequestRefusedError(fault.message, "header mismatch", tool.server, fault.code)


def _promised(tool: ToolInfo, modern: bool) -> dict[str, Any] | None:
    schema = tool.output_schema
    if schema and tool.output_derived:
        schema = _or_misfit(schema)
    return output_schema(schema, modern) if schema else None


def _or_misfit(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A return type's schema, which also allows what `_wrapped` gives. Nothing enforces a type."""
    top = {key: value for key, value in schema.items() if key in _TOP_LEVEL}
    usual = {key: value for key, value in schema.items() if key not in _TOP_LEVEL}
    if "additionalProperties" in usual:  # It looks only at the properties beside it.
        usual["properties"] = {name: {} for name in top.get("properties", ())}
    return {**top, "anyOf": [usual, _OR_MISFIT]}


def _wrapped(reply: dict[str, Any]) -> dict[str, Any]:
    """A misfit, whole under one key. Some clients show a model only the structured content."""
    if (data := reply.get("structuredContent")) is None:
        if reply["isError"]:
            return reply
        data = ToolResult(reply["content"]).text if reply["content"] else None
    return {**reply, "structuredContent": {_MISFIT: data}}


def _as_misfit(reply: dict[str, Any], name: str) -> dict[str, Any]:
    """A result that breaks its schema, as an error with only content. Clients keep no other."""
    content, data = list(reply["content"]), reply.pop("structuredContent", None)
    if data is not None and not any(_is_json_of(data, block) for block in content):
        content.append({"type": "text", "text": json.dumps(data, ensure_ascii=False)})
    if not reply["isError"]:
        note = f"The tool {name!r} ran, but its result does not fit its own output schema."
        content.append({"type": "text", "text": note})
    return {**reply, "content": content, "isError": True}


def _is_json_of(data: object, block: Mapping[str, Any]) -> bool:
    with suppress(ValueError):
        return bool(from_json(block.get("text", "")) == data)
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
    return reply
