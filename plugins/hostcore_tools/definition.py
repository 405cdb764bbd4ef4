"""Checking a declared tool, and filling in its description and schemas."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from hostcore import HostcoreError, PluginError, Tool
from hostcore_hookspecs.api.tools import ToolFlags, check_flags, marked_tool

# What OpenAI, Anthropic, Gemini and MCP all accept.
is_portable_name = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}").fullmatch
NAME_RULE = "use up to 64 ASCII letters, digits, `_` or `-`, starting with a letter or `_`"

_FUNCTION = "a function"
_FLAG_TYPES: dict[str, tuple[Any, str]] = {
    "description": (str, "text"),
    **dict.fromkeys(
        (
            "safe",
            "interactive",
            "secret",
            "sandbox",
            "network",
            "raw",
            "takes_null",
            "needs_session",
        ),
        (bool, "True or False"),
    ),
    **dict.fromkeys(("read_only", "available", "on_timeout"), (None, _FUNCTION)),
    **dict.fromkeys(("schema", "output_schema", "mcp"), (Mapping, "a mapping")),
    "storage": (bool | str, "True or a name"),
    "timeout": (int | float, "a number of seconds"),
    "provider": (str, "a provider's name"),
    "aliases": (list | tuple, "a list of names"),
}
# In a schema these would be ignored, and a tool meant for the sandbox would run without one.
_NOT_KEYWORDS = {
    *_FLAG_TYPES,
    "trusted",
    "inputSchema",
    "input_schema",
    "parameters",
    "function",
} - {"description"}
_MCP_EXTRAS = ("title", "annotations", "icons", "_meta")
_MCP_SPELLINGS = {
    "inputSchema": "schema",
    "input_schema": "schema",
    "outputSchema": "output_schema",
    "readOnly": "read_only",
    "onTimeout": "on_timeout",
}


def from_parts(
    name: str, fn: Callable[..., Any], schema: Mapping[str, Any] | None, flags: Mapping[str, Any]
) -> Tool:
    """The completed tool that `tool_add` is given."""
    fields = {**_fields_in(schema), **flags}
    check_flags(fields.keys() - {"schema"})
    return completed((marked_tool(fn) or Tool(name, fn))._replace(name=name, **fields))


def _is_record(given: Mapping[str, Any]) -> bool:
    """Whether it is MCP's shape, which a tool without arguments may give without a schema."""
    if given.keys() & {"inputSchema", "input_schema"}:
        return True
    fields = {"name", *ToolFlags.__optional_keys__, *_MCP_SPELLINGS, *_MCP_EXTRAS}
    return bool(given) and given.keys() <= fields


def _fields_in(schema: Mapping[str, Any] | None) -> dict[str, Any]:
    if schema is None:
        return {}
    if not (isinstance(schema, Mapping) and _is_record(schema)):
        return {"schema": schema}
    fields = {_MCP_SPELLINGS.get(key, key): value for key, value in schema.items() if key != "name"}
    if extras := {key: fields.pop(key) for key in schema if key in _MCP_EXTRAS}:
        fields["mcp"] = extras
    return fields


def completed(tool: Tool) -> Tool:
    """Raises `PluginError` for a tool that could not be offered to a model or called."""
    from .signatures import described, returned_record

    try:
        _check(tool)
        description, schema = described(tool)
    except HostcoreError as error:
        raise PluginError(f"The tool {tool.name!r} cannot be used: {error}") from error
    if tool.output_schema is None and (record := returned_record(tool.fn)):
        from .returns import output_schema

        if derived := output_schema(record):
            tool = tool._replace(output_schema=derived, output_derived=True)
    return tool._replace(description=description, schema=schema)


def _check(tool: Tool) -> None:
    if not (isinstance(tool.name, str) and is_portable_name(tool.name)):
        raise PluginError(f"not every vendor accepts its name; {NAME_RULE}.")
    if not callable(tool.fn):
        raise PluginError(f"it needs a function, not {tool.fn!r}.")
    if inspect.isgeneratorfunction(tool.fn) or inspect.isasyncgenfunction(tool.fn):
        raise PluginError("it yields. Return one result, and use context.progress on the way.")
    for flag, (kind, wanted) in _FLAG_TYPES.items():
        value = getattr(tool, flag)
        if value is not Tool._field_defaults[flag]:
            if not (isinstance(value, kind) if kind else callable(value)):
                raise PluginError(f"its {flag} must be {wanted}, not {value!r}.")
    if not all(isinstance(alias, str) for alias in tool.aliases):
        raise PluginError(f"its aliases must be a list of names, not {tool.aliases!r}.")
    if inspect.iscoroutinefunction(tool.read_only):
        raise PluginError("its read_only is async. Make it a plain function.")
    if misplaced := _NOT_KEYWORDS.intersection(tool.schema or ()):
        raise PluginError(
            f"its schema has {min(misplaced)!r}, which is no part of JSON Schema. Give the "
            "arguments' schema alone, and flags as keywords."
        )
    if tool.timeout is not None and not tool.timeout > 0:
        raise PluginError("its timeout must be above zero. For no limit, use math.inf.")
    if tool.network and not tool.sandbox:
        raise PluginError("network=True applies to a sandbox. Add sandbox=True, or drop it.")
    if tool.sandbox:
        from .sandbox.code import address_of

        address_of(tool.fn)
    if tool.raw and tool.schema is None:
        raise PluginError("raw=True leaves nothing to derive a schema from. Give a schema.")
    for schema in filter(None, (tool.schema, tool.output_schema)):
        from .validation import compiled

        compiled(schema)
    if tool.schema and tool.schema.get("type", "object") != "object":
        raise PluginError('its schema must have the type "object": arguments go by name.')
