"""An Env's tools as a pydantic-ai toolset."""

from __future__ import annotations

import base64
import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self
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
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import from_json

from hostcore import (
    AgentError,
    EnvClosedError,
    HostcoreError,
    ToolArgumentsError,
    ToolContext,
    ToolInfo,
    ToolMembers,
    ToolRefusedError,
    Uses,
)

from .connections import on_loop
from .scope import Scope

if TYPE_CHECKING:
    from hostcore import Env

    from .sessions import Lease

RETRIES = 5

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


@dataclass
class Counts:
    """How many tools a toolset last offered, and how many calls it has passed on."""

    offered: int = 0
    calls: int = 0


def _definition(tool: ToolInfo) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        # This shape has no combinator at its root, so every vendor takes it.
        parameters_json_schema=tool.export("anthropic")["input_schema"],
        strict=False,
        sequential=not tool.safe or tool.read_only or tool.interactive,
    )


def _image(block: Mapping[str, Any]) -> BinaryContent:
    return BinaryContent(base64.b64decode(block["data"]), media_type=block["mimeType"])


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
        lease: Lease | None = None,
    ) -> None:
        self.counts = Counts()
        self._env = env
        self._scope = scope
        self._context = context
        self._images = images
        self._lease = lease  # The copies for runs keep it too.
        self._step: RunContext[Any] | None = None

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
        return copy.copy(self)  # Runs may overlap, and each has its own `_step`.

    async def get_instructions(self, ctx: RunContext[Any]) -> None:
        # Of a toolset's methods, only this one is given the tools of the coming request.
        await self._record_unoffered()
        self._step = ctx

    async def __aexit__(self, *_: object) -> None:
        await self._record_unoffered()

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        if self._lease and self._lease.is_released:
            raise AgentError("This toolset is closed, and has left its session. Make a new one.")
        tools = await on_loop(self._env.loop, self._scope.tools(self._context))
        self.counts.offered = len(tools)
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=_definition(tool),
                max_retries=RETRIES,
                args_validator=_ArgumentsParser(),
                args_validator_func=partial(self._check_arguments, tool),
            )
            for name, tool in tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        self.counts.calls += 1
        await self._record_unoffered()
        try:
            return await on_loop(self._env.loop, self._call(name, tool_args))
        except EnvClosedError:
            raise
        except Exception as error:
            raise ToolFailed(str(error) or type(error).__name__) from error

    async def _call(self, name: str, args: dict[str, Any]) -> str | ToolReturn[str]:
        result = await self._env.tool_call(name, args, self._context, as_result=True)
        text = result.text or self._env.tool_result(result.structured).text
        text = text or ("The result is empty." if result.content else "Done.")
        images = [_image(b) for b in result.content if self._images and b.get("type") == "image"]
        return ToolReturn(text, content=images) if images else text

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
                await on_loop(self._env.loop, self._refuse_unoffered(call))

    async def _refuse_unoffered(self, call: ToolCallPart) -> None:
        env, name, context = self._env, call.tool_name, self._context
        with suppress(HostcoreError):
            async with env.service(Uses).begin(
                "tool", name, parsed_arguments(call), context
            ) as use:
                use.rule = "not offered"
                if not env.closed and (tools := env.service(ToolMembers, None)):
                    tool = await tools.tool_info(name, context)
                    use.server = tool.server
                    use.rule = "safe mode" if context.safe and not tool.safe else use.rule
                raise ToolRefusedError(f"The tool {name!r} was not offered to the model.")
