"""A tool as LangChain and LangGraph take it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool, ToolException
from pydantic import PrivateAttr

from hostcore_hookspecs.api.vendor_results import in_base64

from .calling import checked_arguments

if TYPE_CHECKING:
    from hostcore import ToolInfo

    from .declarations import Declaration
    from .tool_lists import ListCaller

KEEPS_REFERENCES = False  # LangChain writes out each `$ref`, with no limit on the size.


class HostcoreTool(BaseTool):
    """Not a `StructuredTool`, which keeps arguments named `config` or `run_manager` for itself."""

    _tool: ToolInfo = PrivateAttr()
    _caller: ListCaller = PrivateAttr()

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> Any:
        return (tool_input, tool_call_id), {}

    def _run(self, args: Any, call_id: str | None) -> Any:
        return self._caller.wait(self._arun(args, call_id))

    async def _arun(self, args: Any, call_id: str | None) -> Any:
        checked = checked_arguments(args)
        text, images, error = await self._caller.answer(self._tool, checked, call_id)
        if error:
            raise ToolException(text) from error
        shown = [
            {"type": "image", "base64": in_base64(image), "mime_type": image.media_type}
            for image in images
        ]
        return [{"type": "text", "text": text}, *shown] if shown else text


def tool(declaration: Declaration, caller: ListCaller) -> HostcoreTool:
    made = HostcoreTool(
        name=declaration.tool.name,
        description=declaration.description,
        args_schema=declaration.schema,
        handle_tool_error=True,
    )
    made._tool, made._caller = declaration.tool, caller
    return made
