"""`forge_tool`, with which a model makes a tool for its own session."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hostcore import HostcoreError, Tool, ToolContext, ToolFailedError, ToolRefusedError

from .definitions import SCHEMA


async def _forge(args: Mapping[str, Any], context: ToolContext) -> dict[str, str]:
    if not context.session_id:
        raise ToolRefusedError(
            "A forged tool belongs to a session, and this call has none. Call with "
            "ToolContext(session_id=...), or use `hostcore forge add`."
        )
    try:
        tool = await context.env.forge.register(args, tier="session", context=context)
    except HostcoreError as error:
        raise ToolFailedError(str(error)) from error
    return {"id": tool.id, "name": tool.name, "tier": tool.tier}


FORGE_TOOL = Tool(
    "forge_tool",
    _forge,
    "Make a new tool for this session, from steps that call existing tools or from Python code. "
    "Its tests run first. If they pass, the tool can be called by its name at once.",
    {**SCHEMA, "additionalProperties": False},
    raw=True,
    needs_session=True,
)
