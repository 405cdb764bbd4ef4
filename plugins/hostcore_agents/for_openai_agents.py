"""A tool as the OpenAI Agents SDK takes it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from agents import FunctionTool, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext

from hostcore_hookspecs.api.vendor_results import data_url

from .calling import arguments_from_json

if TYPE_CHECKING:
    from .declarations import Declaration
    from .tool_lists import ListCaller

KEEPS_REFERENCES = True


def tool(declaration: Declaration, caller: ListCaller) -> FunctionTool:
    async def invoke(run: ToolContext[Any], arguments: str) -> Any:
        args = arguments_from_json(arguments)
        text, images, _ = await caller.answer(declaration.tool, args, run.tool_call_id)
        shown = [ToolOutputImage(image_url=data_url(image)) for image in images]
        return [ToolOutputText(text=text), *shown] if shown else text

    return FunctionTool(
        name=declaration.tool.name,
        description=declaration.description,
        params_json_schema=declaration.schema,
        on_invoke_tool=invoke,
        strict_json_schema=False,  # Strict makes every optional argument required.
    )
