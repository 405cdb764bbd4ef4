"""Repairing a server's replies before the SDK, which refuses a whole one for any fault in it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, TypeAlias

from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import validate_server_result
from pydantic import ValidationError
from pydantic_core import from_json

from hostcore.text import one_line

from .schemas import SchemaRepair, is_data
from .tools import LEFT_OUT

Data: TypeAlias = dict[str, Any]

# The key in a page's `_meta` that says what was repaired or left out.
NOTES = "hostcore/notes"
_LISTS = {
    "tools/list": ("tools", "tool"),
    "prompts/list": ("prompts", "prompt"),
    "resources/list": ("resources", "resource"),
    "resources/templates/list": ("resourceTemplates", "resource template"),
}
_RESULT_KEYS = {"content", "structuredContent", "isError", "_meta", "resultType"}
# Parts are judged by this revision's records, whose results need no other fields.
_REVISION = "2025-11-25"
_MOST_CUTS = 20


class _UnusableError(Exception):
    """Why an item of a list is left out."""


def repaired(method: str, params: Mapping[str, Any], result: Data, is_modern: bool) -> Data:
    """The `result` of a request, with what has one clear meaning put right."""
    if result.get("resultType", "complete") != "complete":
        return result
    if method == "tools/call":
        return _call(result, is_modern)
    if method in _LISTS:
        return _page(method, result, is_modern)
    if method == "initialize":
        return _handshake(result)
    if method == "prompts/get" and isinstance(messages := result.get("messages"), list):
        return {**result, "messages": [each for given in messages for each in _messages(given)]}
    if method == "resources/read" and isinstance(contents := result.get("contents"), list):
        for each in contents:
            if isinstance(each, dict) and not each.get("uri"):
                each["uri"] = params.get("uri")
    return result


def _fault(method: str, result: Data) -> tuple[str | int, ...] | None:
    """Where the SDK first finds fault with a result."""
    try:
        validate_server_result(method, _REVISION, result)
    except ValidationError as error:
        return error.errors()[0]["loc"]
    return None


def _prune(method: str, result: Data, keep: int = 0) -> list[str]:
    """Delete what the SDK refuses, and name the fields at the depth `keep` that lost something.

    Raises `_UnusableError` if that would take a part above that depth.
    """
    fields: list[str] = []
    while (place := _fault(method, result)) is not None:
        holders: list[Any] = [result]
        with suppress(LookupError, TypeError):
            for step in place:
                holders.append(holders[-1][step])
        depth = len(holders) - 1
        if depth <= keep:
            raise _UnusableError(f"it has no valid {place[-1]}")
        if len(fields) > _MOST_CUTS:  # Each costs a validation, so from here whole fields go.
            depth = keep + 1
        del holders[depth - 1][place[depth - 1]]
        fields.append(str(place[keep]))
    return fields


def _handshake(result: Data) -> Data:
    given, info = result.get("capabilities"), result.get("serverInfo")
    given, info = (each if isinstance(each, dict) else {} for each in (given, info))
    mended = {
        **deepcopy(result),
        # PHP writes an empty object as `[]`.
        "capabilities": {k: {} if v is True or v == [] else v for k, v in given.items()},
        "serverInfo": {**info, **{key: str(info.get(key, "")) for key in ("name", "version")}},
    }
    if mended.get("protocolVersion") == "2024-10-07":  # The first TypeScript SDK's name for it.
        mended["protocolVersion"] = "2024-11-05"
    with suppress(_UnusableError):
        _prune("initialize", mended)
        return mended
    return result


def _page(method: str, result: Data, is_modern: bool) -> Data:
    field, noun = _LISTS[method]
    given = result.get(field) or []
    if not isinstance(given, list):
        return result
    items, notes = [], []
    for item in given:
        name = item.get("name") or item.get("uri") if isinstance(item, dict) else None
        label = f"the {noun} {one_line(name)[:100]!r}" if isinstance(name, str) else f"a {noun}"
        try:
            usable, repairs = _item(method, item, is_modern)
        except _UnusableError as error:
            notes.append(f"{LEFT_OUT} {label}: {error}")
            continue
        items.append(usable)
        if repairs:
            notes.append(f"repaired {label}: {one_line(', '.join(dict.fromkeys(repairs)))[:200]}")
    cursor = result.get("nextCursor")
    cursor = str(cursor) if type(cursor) in (str, int) else None
    return {**result, field: items, "nextCursor": cursor, "_meta": {NOTES: notes}}


def _item(method: str, given: object, is_modern: bool) -> tuple[Data, list[str]]:
    """One entry of a list as the SDK takes it, and what was repaired."""
    if not isinstance(given, dict):
        raise _UnusableError("it is not an object")
    field = _LISTS[method][0]
    item = dict(given)
    schemas: Data = {}
    repairs: list[str] = []
    if field == "tools":
        schemas, repairs = _schemas(item, is_modern)
        item["inputSchema"] = {"type": "object"}
    elif not isinstance(item.get("name"), str) and (
        uri := item.get("uri", item.get("uriTemplate"))
    ):
        item["name"], repairs = uri, ["name"]
    for key in [key for key, value in item.items() if not is_data(value)]:
        del item[key]
        repairs.append(key)
    repairs += _prune(method, {field: [item]}, keep=2)
    if not item["name"] and field in ("tools", "prompts"):
        raise _UnusableError("it has no valid name")
    return {**item, **schemas}, repairs


def _schemas(tool: Data, is_modern: bool) -> tuple[Data, list[str]]:
    """Take a tool's schemas out of it. Gives the usable ones, and what was repaired."""
    schemas, repairs = {}, []
    given = tool.pop("inputSchema", None)
    if given is None:
        given = tool.get("input_schema", tool.get("parameters"))
        repairs.append("inputSchema")
    schema, changes = _object_schema({} if given in (None, True, []) else given)
    if schema is None:
        raise _UnusableError("its inputSchema does not describe an object")
    if is_modern and (fault := find_invalid_x_mcp_header(schema)):
        raise _UnusableError(one_line(fault)[:200])
    schemas["inputSchema"] = schema
    repairs += [f"{keyword} in its inputSchema" for keyword in changes]
    if (given := tool.pop("outputSchema", None)) is not None:
        if is_modern and isinstance(given, dict):  # Its results may be of any type.
            repair = SchemaRepair(given)
            schema, changes = repair.schema, list(repair.keywords)
        else:
            schema, changes = _object_schema(given or None)
        repairs += [f"{keyword} in its outputSchema" for keyword in changes]
        if schema is None:
            repairs.append("outputSchema")
        else:
            schemas["outputSchema"] = schema
    return schemas, repairs


def _object_schema(given: object) -> tuple[Data | None, list[str]]:
    """A schema of the type `object`, if `given` can mean one, and the keywords that changed."""
    changes = []
    if isinstance(given, str):
        with suppress(ValueError):
            given, changes = from_json(given), ["JSON text"]
    if not isinstance(given, dict):
        return None, []
    repair = SchemaRepair(given)
    kind = repair.schema.get("type", [])
    if kind and "object" not in kind and "properties" not in repair.schema:
        return None, []
    changes += [*repair.keywords, *(() if kind == "object" else ["type"])]
    return {**repair.schema, "type": "object"}, changes


def _as_text(value: object) -> Data:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return {"type": "text", "text": text}


def _block(given: Any) -> Data:
    """A content block as it is, or less a bad optional field, or else as text."""
    if not isinstance(given, dict):
        return _as_text(given)
    if given.keys() <= {"type", "text"} and given.get("type", "text") == "text":
        return _as_text(given.get("text", ""))
    if given.get("type") in ("image", "audio") and given.keys() == {"type", "data", "mimeType"}:
        if all(isinstance(value, str) for value in given.values()):
            return given
    needed = {key: value for key, value in given.items() if key not in ("annotations", "_meta")}
    named = {"name": given.get("uri"), "mimeType": "application/octet-stream"}
    missing = "name" if given.get("type") == "resource_link" else "mimeType"
    for block in (given, needed, {**needed, missing: given.get("mime_type") or named[missing]}):
        if _fault("tools/call", {"content": [block]}) is None:
            return block
    return _as_text(given["text"] if isinstance(given.get("text"), str) else given)


def _blocks(content: object) -> list[Data]:
    return [_block(each) for each in (content if isinstance(content, list) else [content])]


def _messages(given: object) -> list[Data]:
    message = given if isinstance(given, dict) else {"content": given}
    role = "assistant" if message.get("role") == "assistant" else "user"
    return [{"role": role, "content": block} for block in _blocks(message.get("content", ""))]


def _call(result: Data, is_modern: bool) -> Data:
    content, data = result.get("content"), result.get("structuredContent")
    if len(result) == 1 and type(content) is list:  # The usual result, and the quickest.
        return {"content": list(map(_block, content))}
    if content is None and data is None:
        # `toolResult` is from before the first revision. Others answer with their bare data.
        bare = {key: value for key, value in result.items() if key not in _RESULT_KEYS}
        content = bare.get("toolResult", bare or [])
        if isinstance(content, dict) and isinstance(content.get("content"), list):
            return _call({**result, **content}, is_modern)
        content = [] if content == [] else [_as_text(content)]
    elif not content and data is not None:
        content = [_as_text(data)]  # Models read only the content.
    result["content"] = _blocks(content)
    for key, kinds in (("_meta", dict), ("structuredContent", object if is_modern else dict)):
        if key in result and not isinstance(result[key], kinds):
            del result[key]
    if not isinstance(result.get("isError", False), bool):
        result["isError"] = result["isError"] not in (None, 0, "", "false")
    return result
