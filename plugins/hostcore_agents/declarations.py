"""Tools as one model is told of them, and which of them a vendor's refusal is about."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_ai import ToolDefinition
from pydantic_ai.exceptions import ModelHTTPError, UserError
from pydantic_ai.models import Model

from hostcore import ToolInfo
from hostcore_hookspecs.api.subsets import InexpressibleError, in_subset, sendable

from .window import tokens_in

MOST_TOOLS = {"openai": 128, "gemini": 512, "anthropic": 10_000}
"""How many tools one request may declare, by `shape_for`."""

# As in `tools[3].function`, `tools.3.custom`, `'tools', 3` and `function_declarations[3]`.
_DECLARATION_AT = re.compile(r"function_?declarations\W{1,4}(\d+)", re.IGNORECASE)
_TOOL_AT = re.compile(r"\btools(?:\[|[./]|['\"], ?)(\d+)")
_NAMED = re.compile(r"(?i)(?:function|tool)\w* \\*['\"`]([\w-]+)|`([\w-]+)` function")
_REFERENCE = re.compile(r'"\$ref": "#/\$defs/(\w+)"')


class Declaration(NamedTuple):
    """What a model is told of a tool, and about how many tokens that takes."""

    tool: ToolInfo
    definition: ToolDefinition
    tokens: int


def shape_for(model: Any) -> str:
    """The shape whose subset a model takes. Gemini keeps its rules behind a gateway."""
    if model.system.startswith("google") or "gemini" in model.model_name.lower():
        return "gemini"
    return "anthropic" if model.system == "anthropic" else "openai"


def declared(tool: ToolInfo, model: Any) -> Declaration:
    """Raises `InexpressibleError` for a tool that would cost the model all the others."""
    schema = in_subset(tool.schema, shape_for(model))
    if "$defs" in schema and not _is_rewritable(schema, model):
        schema = in_subset(tool.schema, "gemini")
    tokens = tokens_in(f"{tool.name} {tool.description} {json.dumps(schema, ensure_ascii=False)}")
    if (window := model.context_window) and tokens > window:
        raise InexpressibleError(f"its declaration would fill the window of {window:,} tokens")
    definition = ToolDefinition(
        name=tool.name,
        description=sendable(tool.description),
        parameters_json_schema=schema,
        strict=False,
        sequential=not tool.safe or tool.read_only or tool.interactive,
    )
    return Declaration(tool, definition, tokens)


def _is_rewritable(schema: dict[str, Any], model: Model) -> bool:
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


def refused_tool(error: BaseException, names: Sequence[str]) -> str | None:
    """The one of a request's tools that a vendor's error points to, by position or by name."""
    if not (isinstance(error, ModelHTTPError) and error.status_code in (400, 422, 500)):
        return None
    text = str(error.body)
    for match in _NAMED.finditer(text):
        if (name := match[1] or match[2]) in names:
            return name
    place = _DECLARATION_AT.search(text) or _TOOL_AT.search(text)
    return names[int(place[1])] if place and int(place[1][:9]) < len(names) else None
