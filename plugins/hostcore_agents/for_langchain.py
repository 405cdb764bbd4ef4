"""A tool as LangChain and LangGraph take it."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool, ToolException
from pydantic import PrivateAttr

from hostcore_hookspecs.api.vendor_results import in_base64

if TYPE_CHECKING:
    from hostcore import ToolInfo

    from .declarations import Declaration
    from .tool_lists import ListCaller

KEEPS_REFERENCES = False  # LangChain writes out each `$ref`, with no limit on the size.

# LangChain gives a call's id to `run`, but to `_run` only by a schema that is a class.
_call_id: ContextVar[str | None] = ContextVar("call_id", default=None)


class HostcoreTool(BaseTool):
    """Not a `StructuredTool`, which keeps arguments named `config` or `run_manager` for itself."""

    _tool: ToolInfo = PrivateAttr()
    _caller: ListCaller = PrivateAttr()

    def run(self, *args: Any, **options: Any) -> Any:
        token = _call_id.set(options.get("tool_call_id"))
        try:
            return super().run(*args, **options)
        finally:
            _call_id.reset(token)

    async def arun(self, *args: Any, **options: Any) -> Any:
        token = _call_id.set(options.get("tool_call_id"))
        try:
            return await super().arun(*args, **options)
        finally:
            _call_id.reset(token)

    def _run(self, /, **args: Any) -> Any:
        return self._caller.wait(self._arun(**args))

    async def _arun(self, /, **args: Any) -> Any:
        text, images, error = await self._caller.answer(self._tool, args, _call_id.get())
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
