"""An Env's tools as a pydantic-ai toolset."""

from __future__ import annotations

import copy
import json
import re
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from pydantic_ai import (
    BinaryContent,
    ModelResponse,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolReturn,
)
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from hostcore import McpMembers, ToolContext, ToolInfo, threads
from hostcore_hookspecs.api.required import RequiredText
from hostcore_hookspecs.api.subsets import InexpressibleError

from .calling import (
    MalformedArguments,
    ToolCaller,
    arguments_from_json,
    checked_arguments,
    runs_alone,
)
from .declarations import MOST_TOOLS, Declaration, declared, shape_for
from .scope import Scope
from .window import Window

if TYPE_CHECKING:
    from hostcore import Env

    from .sessions import Lease

RETRIES = 5
_REFERENCE = re.compile(r'"\$ref": "#/\$defs/(\w+)"')

# The responses whose calls have been looked at, by their `id` and their Env's. An agent may have
# two toolsets of one Env, and only one must record a call of an unknown tool.
_inspected: WeakValueDictionary[tuple[int, int], ModelResponse] = WeakValueDictionary()


class _ArgumentsParser:
    """A validator that refuses nothing, since pydantic-ai would answer the model by itself."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> dict[str, Any]:
        return _as_dict(arguments_from_json(input))

    def validate_python(self, input: Any, **_: Any) -> dict[str, Any]:
        return _as_dict(checked_arguments(input))


def _as_dict(args: dict[str, Any] | MalformedArguments) -> dict[str, Any]:
    return {"": args} if isinstance(args, MalformedArguments) else args


def _is_rewritable(model: Model, schema: dict[str, Any]) -> bool:
    """pydantic-ai writes out each `$ref` for some models, which can go wrong or swell."""
    try:
        transformer = model.profile.get("json_schema_transformer")
    except NotImplementedError:  # It stands for several models.
        return False
    with suppress(UserError, RecursionError):
        made = transformer(schema, strict=False).walk() if transformer else schema
        text = json.dumps(made)
        is_whole = all(name in made.get("$defs", ()) for name in _REFERENCE.findall(text))
        return is_whole and "$ref" not in made and len(text) < 10 * len(json.dumps(schema))
    return False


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
        declarations: dict[tuple[object, ...], Declaration] | None = None,
    ) -> None:
        self.calls = 0
        self._env = env
        self._context = context
        self._caller = ToolCaller(env, scope, context, lease, images=images)
        self._search = search
        self._offered: dict[str, ToolInfo] = {}
        self._is_for_one_run = is_for_one_run
        self._step: RunContext[Any] | None = None
        self._declarations = {} if declarations is None else declarations
        self._servers: frozenset[str] = frozenset()  # The MCP servers whose tools are offered.
        self._instructions: dict[frozenset[str], str] = {}
        self.window = Window(env, context)

    @property
    def id(self) -> str:
        return "hostcore"

    @property
    def session_id(self) -> str | None:
        """The session of its tool calls."""
        return self._caller.session_id

    async def close(self) -> None:
        """Leave the session now, and not only when this toolset is garbage."""
        await self._caller.close()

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
        tools, model = (await self._caller.tools()).values(), ctx.model
        offered = await self._caller.declared(
            tools,
            partial(self._declaration, model),
            self._search,
            MOST_TOOLS[shape_for(model)],
            partial(self.window.share_for_tools, model),
        )
        self._offered = {tool.name: tool for tool, *_ in offered}
        self._servers = frozenset(tool.server.name for tool, *_ in offered if tool.server)
        self.window.declared = sum(declaration.tokens for declaration in offered)
        return {
            tool.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=tool.name,
                    description=description,
                    parameters_json_schema=schema,
                    strict=False,
                    sequential=runs_alone(tool),
                ),
                max_retries=RETRIES,
                args_validator=_ArgumentsParser(),
                args_validator_func=partial(self._check_arguments, tool),
            )
            for tool, description, schema, _ in offered
        }

    def _declaration(self, model: Any, tool: ToolInfo) -> Declaration | None:
        key = tool.name, model.system, model.model_name
        if (known := self._declarations.get(key)) is None or known.tool != tool:
            try:
                known = declared(tool, shape_for(model), partial(_is_rewritable, model))
                if (window := model.context_window) and known.tokens > window:
                    raise InexpressibleError(
                        f"its declaration would fill the window of {window:,} tokens"
                    )
            except InexpressibleError as error:
                self._env.report(
                    f"The tool {tool.name!r} is not offered to {model.model_name}: {error}."
                )
                return None
            self._declarations[key] = known
        return known

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        self.calls += 1
        await self._record_unoffered()
        # A program may call one that was not listed, which `tool_call` then finds by its name.
        called = self._offered.get(name) or ToolInfo(name, "", {}, False, "")
        text, images, error = await self._caller.reply(called, tool_args, ctx.tool_call_id)
        limit = self._caller.limit(called, tool_args)
        text = await self.window.fitted(text, len(images), ctx, limit)
        if error:
            raise ToolFailed(text) from error
        shown = [BinaryContent(image.data, media_type=image.media_type) for image in images]
        return ToolReturn(text, content=shown) if shown else text

    async def _check_arguments(self, tool: ToolInfo, _: RunContext[Any], /, **args: Any) -> None:
        if isinstance(fault := args.get(""), MalformedArguments):
            raise ModelRetry((await self._caller.reply(tool, fault, None)).text)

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
                refusal = self._caller.refuse_unoffered(call.tool_name, parsed_arguments(call))
                await threads.on_loop(self._env.loop, refusal)
