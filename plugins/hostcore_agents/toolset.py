"""An Env's tools as a pydantic-ai toolset."""

from __future__ import annotations

import base64
import copy
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from weakref import WeakValueDictionary

from pydantic_ai import (
    BinaryContent,
    ModelResponse,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolReturn,
)
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import from_json

from hostcore import (
    AgentError,
    EnvClosedError,
    HostcoreError,
    McpMembers,
    ToolArgumentsError,
    ToolContext,
    ToolInfo,
    ToolMembers,
    ToolNotFoundError,
    ToolRefusedError,
    Uses,
    threads,
)
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.required import RequiredText
from hostcore_hookspecs.api.search import InnerCall
from hostcore_hookspecs.api.subsets import InexpressibleError, sendable
from hostcore_hookspecs.api.telemetry import CALL_ID

from .connections import on_loop
from .declarations import MOST_TOOLS, Declaration, declared, shape_for
from .scope import Scope
from .window import Window

if TYPE_CHECKING:
    from hostcore import Env

    from .sessions import Lease

RETRIES = 5
# Search would save nothing of declarations as short as these.
_SEARCH_TOKENS = 700
# What every vendor takes. Any other image would fail this request, and each later one.
_IMAGE_TYPES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_LARGEST_IMAGE = 5 * 1024 * 1024  # In base64.

# The responses whose calls have been looked at, by their `id` and their Env's. An agent may have
# two toolsets of one Env, and only one must record a call of an unknown tool.
_inspected: WeakValueDictionary[tuple[int, int], ModelResponse] = WeakValueDictionary()


class _Malformed(NamedTuple):
    """What is wrong with arguments that are not a JSON object."""

    reason: str


class _ArgumentsParser:
    """A validator that refuses nothing, since pydantic-ai would answer the model by itself."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> dict[str, Any]:
        try:
            return self.validate_python(from_json(input))
        except (ValueError, TypeError) as error:
            return {"": _Malformed(f"they are not JSON ({error})")}

    def validate_python(self, input: Any, **_: Any) -> dict[str, Any]:
        if isinstance(input, dict):
            return input
        return {"": _Malformed(f"they are a {type(input).__name__}")}


def _image(block: Mapping[str, Any]) -> BinaryContent | None:
    """An image under the type that it really has; None if a vendor would refuse it."""
    with suppress(ValueError, TypeError, KeyError):
        if len(block["data"]) <= _LARGEST_IMAGE:
            data = base64.b64decode(block["data"])
            for media_type, start in _IMAGE_TYPES.items():
                if re.match(start, data):
                    return BinaryContent(data, media_type=media_type)
    return None


def parsed_arguments(call: ToolCallPart) -> dict[str, Any]:
    """A call's arguments; none if they are not a JSON object."""
    try:
        return call.args_as_dict(raise_if_invalid=True)
    except (ValueError, AssertionError):
        return {}


class EnvToolset(AbstractToolset[Any]):
    """The tools of a scope. Every call that the model makes is a use, the refused ones too."""

    def __init__(
        self,
        env: Env,
        scope: Scope,
        context: ToolContext,
        *,
        images: bool,
        search: bool | None,
        lease: Lease | None = None,
        is_for_one_run: bool = False,
    ) -> None:
        self.calls = 0
        self._env = env
        self._scope = scope
        self._context = context
        self._images = images
        self._search = search
        self._offered: dict[str, ToolInfo] = {}
        self._is_for_one_run = is_for_one_run
        self._lease = lease  # The copies for runs keep it too.
        self._step: RunContext[Any] | None = None
        self._declarations: dict[tuple[object, ...], Declaration] = {}
        self._servers: frozenset[str] = frozenset()  # The MCP servers whose tools are offered.
        self._instructions: dict[frozenset[str], str] = {}
        self.window = Window(env, context)

    @property
    def id(self) -> str:
        return "hostcore"

    @property
    def session_id(self) -> str | None:
        """The session of its tool calls."""
        session_id: str | None = self._context.session_id or self._context.agent.session_id
        return session_id

    async def close(self) -> None:
        """Leave the session now, and not only when this toolset is garbage."""
        if self._lease and not self._env.closed:
            await on_loop(self._env.loop, self._lease.release())

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        if self._is_for_one_run:
            return self
        own = copy.copy(self)  # Runs may overlap, and each has its own step and window.
        own.window = Window(self._env, self._context)
        return own

    async def get_instructions(self, ctx: RunContext[Any]) -> str | None:
        # Of a toolset's methods, only this one is given the tools of the coming request.
        await self._record_unoffered()
        self._step = ctx
        if not self._is_for_one_run:  # A program's own agent gets only what policy requires.
            return await threads.run(self._env.service(RequiredText).text) or None
        if not (servers := self._servers):
            return None
        if servers not in self._instructions and (mcp := self._env.service(McpMembers, None)):
            text = await mcp.mcp_instructions(lambda name, _: name in servers, self._context)
            self._instructions[servers] = text
        return self._instructions.get(servers) or None

    async def __aexit__(self, *_: object) -> None:
        await self._record_unoffered()

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        if self._lease and self._lease.is_released:
            raise AgentError("This toolset is closed, and has left its session. Make a new one.")
        tools = await on_loop(self._env.loop, self._scope.tools(self._context))
        offered = await self._declared(tools.values(), ctx.model)
        self._offered = {tool.name: tool for tool, *_ in offered}
        self._servers = frozenset(tool.server.name for tool, *_ in offered if tool.server)
        self.window.declared = sum(declaration.tokens for declaration in offered)
        return {
            tool.name: ToolsetTool(
                toolset=self,
                tool_def=definition,
                max_retries=RETRIES,
                args_validator=_ArgumentsParser(),
                args_validator_func=partial(self._check_arguments, tool),
            )
            for tool, definition, _ in offered
        }

    async def _declared(self, tools: Collection[ToolInfo], model: Any) -> list[Declaration]:
        """The tools' declarations or, if asked for or they are too many, those of search."""

        def each_of(some: Iterable[ToolInfo]) -> Iterator[Declaration]:
            return filter(None, (self._declaration(tool, model) for tool in some))

        def is_over(tokens: int) -> bool:
            return any(total > tokens for total in accumulate(d.tokens for d in each_of(tools)))

        search = self._scope.search
        if self._search and not search:
            raise AgentError("Search needs a plugin. Run `hostcore plugins enable search`.")
        is_wanted = self._search
        if is_wanted is None:
            is_wanted = len(tools) > MOST_TOOLS[shape_for(model)] or (
                is_over(_SEARCH_TOKENS) and is_over(await self.window.share_for_tools(model))
            )
        if search and is_wanted and tools:
            tools = await on_loop(self._env.loop, search.listed(tools, self._context))
        return list(each_of(tools))

    def _declaration(self, tool: ToolInfo, model: Any) -> Declaration | None:
        key = tool.name, model.system, model.model_name
        if (known := self._declarations.get(key)) is None or known.tool != tool:
            try:
                known = self._declarations[key] = declared(tool, model)
            except InexpressibleError as error:
                self._env.report(
                    f"The tool {tool.name!r} is not offered to {model.model_name}: {error}."
                )
                return None
        return known

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        self.calls += 1
        await self._record_unoffered()
        search, called = self._scope.search, self._offered.get(name)
        inner = search.inner_call(called, tool_args) if search and called else None
        # What a search finds is of no use without its schema.
        is_search = search and called and search.is_own(called) and not inner
        limit = None if is_search else self._scope.profile.max_result_chars
        context, advice = self._context, None
        try:
            if search and inner:
                real = await on_loop(self._env.loop, self._found(inner))
                name, tool_args, advice = real.name, inner.args, partial(search.advice, inner, real)
                context = context.changed(safe=context.safe or inner.safe)
            if ctx.tool_call_id:
                context = context.changed(
                    extra={**context.extra, CALL_ID: (name, ctx.tool_call_id)}
                )
            text, images = await on_loop(self._env.loop, self._call(name, tool_args, context))
        except EnvClosedError:
            raise
        except Exception as error:
            said = sendable(
                (str(error) or type(error).__name__) + (advice(error) if advice else "")
            )
            raise ToolFailed(await self.window.fitted(said, 0, ctx, limit)) from error
        text = await self.window.fitted(text, len(images), ctx, limit)
        return ToolReturn(text, content=images) if images else text

    async def _found(self, call: InnerCall) -> ToolInfo:
        """The tool of an inner call. One outside the scope seems unknown, as in a direct call."""
        tools = await self._scope.tools(self._context)
        if call.name not in tools:
            await self._refuse_unoffered(call.name, call.args)
            advice = did_you_mean(call.name, tools) or " Use a name that a search gives."
            raise ToolNotFoundError(f"No tool is named {call.name[:200]!r}.{advice}")
        return tools[call.name]

    async def _call(
        self, name: str, args: dict[str, Any], context: ToolContext
    ) -> tuple[str, list[BinaryContent]]:
        result = await self._env.tool_call(name, args, context, as_result=True)
        text = result.text or self._env.tool_result(result.structured).text
        text = text or ("The result is empty." if result.content else "Done.")
        images = [_image(b) for b in result.content if self._images and b.get("type") == "image"]
        if any(image is None for image in images):
            text += "\n[An image is not shown: it must be a PNG, JPEG, GIF or WebP under 3.9 MB.]"
        return text, [image for image in images if image is not None]

    async def _check_arguments(self, tool: ToolInfo, _: RunContext[Any], /, **args: Any) -> None:
        if isinstance(fault := args.get(""), _Malformed):
            try:
                await on_loop(self._env.loop, self._refuse_malformed(tool, fault.reason))
            except HostcoreError as error:
                raise ModelRetry(str(error)) from None

    async def _refuse_malformed(self, tool: ToolInfo, reason: str) -> None:
        async with self._env.service(Uses).begin("tool", tool.name, None, self._context) as use:
            use.server = tool.server
            raise ToolArgumentsError(
                f"The arguments of the tool {tool.name!r} must be a JSON object, but {reason}."
            )

    async def _record_unoffered(self) -> None:
        """Record this step's calls of tools that were not offered, at the first chance to.

        pydantic-ai answers those by itself, and tells no toolset.
        """
        step, self._step = self._step, None
        if step is None or step.tool_manager is None:
            return
        response = next((m for m in reversed(step.messages) if isinstance(m, ModelResponse)), None)
        if response is None or response.run_id != step.run_id or not response.tool_calls:
            return
        if (key := (id(response), id(self._env))) in _inspected:
            return
        _inspected[key], offered = response, step.tools
        for call in response.tool_calls:
            if call.tool_name not in offered:
                refusal = self._refuse_unoffered(call.tool_name, parsed_arguments(call))
                await on_loop(self._env.loop, refusal)

    async def _refuse_unoffered(self, name: str, args: dict[str, Any]) -> None:
        env, context = self._env, self._context
        with suppress(HostcoreError):
            async with env.service(Uses).begin("tool", name, args, context) as use:
                use.rule = "not offered"
                if not env.closed and (tools := env.service(ToolMembers, None)):
                    tool = await tools.tool_info(name, context)
                    use.server = tool.server
                    use.rule = "safe mode" if context.safe and not tool.safe else use.rule
                raise ToolRefusedError(f"The tool {name!r} was not offered to the model.")
