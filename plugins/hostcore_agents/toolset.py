"""An Env's tools as a pydantic-ai toolset."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic_ai import BinaryContent, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from hostcore import EnvClosedError, ToolContext, ToolInfo

from .loops import on_loop
from .scope import Scope

if TYPE_CHECKING:
    from hostcore import Env

# `tool_call` validates, so pydantic-ai need only see that the arguments are an object.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))
RETRIES = 5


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


class EnvToolset(AbstractToolset[Any]):
    def __init__(
        self,
        env: Env,
        scope: Scope,
        context: ToolContext,
        *,
        images: bool,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.calls = 0
        self.offered = 0
        self._env = env
        self._scope = scope
        self._context = context
        self._images = images
        self._loop = loop or asyncio.get_running_loop()

    @property
    def id(self) -> str:
        return "hostcore"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await on_loop(self._loop, self._scope.tools(self._context))
        self.offered = len(tools)
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=_definition(tool),
                max_retries=RETRIES,
                args_validator=_ANY_OBJECT,
            )
            for name, tool in tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        self.calls += 1
        try:
            return await on_loop(self._loop, self._call(name, tool_args))
        except EnvClosedError:
            raise
        except Exception as error:
            raise ToolFailed(str(error) or type(error).__name__) from error

    async def _call(self, name: str, args: dict[str, Any]) -> str | ToolReturn[str]:
        result = self._env.tool_result(await self._env.tool_call(name, args, self._context))
        text = result.text or self._env.tool_result(result.structured).text
        text = text or ("The result is empty." if result.content else "Done.")
        images = [_image(b) for b in result.content if self._images and b.get("type") == "image"]
        return ToolReturn(text, content=images) if images else text
