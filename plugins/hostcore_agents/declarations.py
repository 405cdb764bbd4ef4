"""Tools as one model is told of them, and which of them a vendor's refusal is about."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hostcore import ToolInfo
from hostcore_hookspecs.api.subsets import in_subset, sendable

from .tokens import tokens_in

MOST_TOOLS = {"openai": 128, "gemini": 512, "anthropic": 10_000}
"""How many tools one request may declare, by `shape_for`."""

# As in `tools[3].function`, `tools.3.custom`, `'tools', 3` and `function_declarations[3]`.
_DECLARATION_AT = re.compile(r"function_?declarations\W{1,4}(\d+)", re.IGNORECASE)
_TOOL_AT = re.compile(r"\btools(?:\[|[./]|['\"], ?)(\d+)")
_NAMED = re.compile(r"(?i)(?:function|tool)\w* \\*['\"`]([\w-]+)|`([\w-]+)` function")


class Declaration(NamedTuple):
    """What a model is told of a tool, and about how many tokens that takes."""

    tool: ToolInfo
    description: str
    schema: dict[str, Any]
    tokens: int


def shape_for(model: Any) -> str:
    """The shape whose subset a model takes. Gemini keeps its rules behind a gateway."""
    if model.system.startswith("google") or "gemini" in model.model_name.lower():
        return "gemini"
    return "anthropic" if model.system == "anthropic" else "openai"


def declared(
    tool: ToolInfo, shape: str, keeps_references: Callable[[dict[str, Any]], bool]
) -> Declaration:
    """Raises `InexpressibleError` for a tool that would cost the model all the others.

    Each `$ref` is written out here, unless the framework can be trusted with this schema's.
    """
    schema = in_subset(tool.schema, shape)
    if "$defs" in schema and not keeps_references(schema):
        schema = in_subset(tool.schema, "gemini")
    tokens = tokens_in(f"{tool.name} {tool.description} {json.dumps(schema, ensure_ascii=False)}")
    return Declaration(tool, sendable(tool.description), schema, tokens)


def refused_tool(error: BaseException, names: Sequence[str]) -> str | None:
    """The one of a request's tools that a vendor's error points to, by position or by name."""
    from pydantic_ai.exceptions import ModelHTTPError

    if not (isinstance(error, ModelHTTPError) and error.status_code in (400, 422, 500)):
        return None
    text = str(error.body)
    for match in _NAMED.finditer(text):
        if (name := match[1] or match[2]) in names:
            return name
    place = _DECLARATION_AT.search(text) or _TOOL_AT.search(text)
    return names[int(place[1])] if place and int(place[1][:9]) < len(names) else None
