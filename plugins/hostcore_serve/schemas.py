"""Tools' schemas in the form that the official clients take.

They refuse a whole list for one tool's odd schema. The TypeScript client also compiles every
output schema as it lists, as draft 7 with JavaScript's strict patterns, and both check results.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Any, TypeAlias
from urllib.parse import unquote

from mcp.shared.inbound import find_invalid_x_mcp_header
from pydantic_core import to_json

from hostcore import schemas

from .wire import encodable

_Path: TypeAlias = tuple[str, ...]
_DEEPEST = 64
# The TypeScript client's compiler overflows its stack not far beyond these.
_MOST_PARTS, _MOST_TARGETS = 1500, 150
_HEADER = "x-mcp-header"
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_DIALECTS = re.compile(r".*/(draft-07|draft/2019-09|draft/2020-12)/schema#?")

_ON_THE_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_ON_THE_VALUE |= {"dependencies", "dependentSchemas"}
_MAPS = {"properties", "patternProperties", "$defs", "definitions"}
_MAPS |= {"dependencies", "dependentSchemas"}
_INNER = {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
_INNER |= {"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"}
_INNER |= _ON_THE_VALUE | _MAPS
# Keywords that the clients refuse, or read in different ways.
_UNSHARED = {"id", "$async", "$dynamicRef", "$recursiveRef", "minContains", "$vocabulary"}
_UNSHARED |= {f"format{e}{m}" for e in ("", "Exclusive") for m in ("Minimum", "Maximum")}
_NAMES_A_PART = re.compile(rb'"\$(id|anchor|dynamicAnchor|recursiveAnchor|schema)":')

_ESCAPE = r"\\(?:[dDsSwWfnrtv^$\\.*+?()[\]{}|/]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"
_ATOM = rf"[^\\^$.*+?()[\]{{}}|]|\.|{_ESCAPE}|\[\^?+(?:[^\\\]]|{_ESCAPE}|\\-)++\]"
_REPEAT = r"(?:(?:[*+?]|\{\d+(?:,\d*)?\})\??)?"
# What Python compiles and this matches, JavaScript compiles too.
_SHARED_PATTERN = re.compile(
    rf"(?:(?:{_ATOM}|\)){_REPEAT}|\((?:\?(?::|<?[=!]))?|[|^$]|\\[bB])*+", re.DOTALL
)


def input_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema of an object that refuses no arguments which `schema` takes. It may be changed."""
    try:
        schemas.check_data([schema])
    except ValueError:
        return {"type": "object", "properties": {}}
    schema["type"] = "object"
    _mend_root(schema)
    if _HEADER in repr(schema) and find_invalid_x_mcp_header(schema):
        for _, part in _parts(schema):  # Clients must drop a tool that has a wrong one.
            if isinstance(part, dict):
                part.pop(_HEADER, None)
    return schema


def _mend_root(schema: dict[str, Any]) -> None:
    if not isinstance(schema.get("$schema", ""), str):
        del schema["$schema"]
    if "properties" in schema:
        fields = schema["properties"].items() if isinstance(schema["properties"], dict) else ()
        schema["properties"] = {
            str(name): field if isinstance(field, dict) else {"not": {}} if field is False else {}
            for name, field in fields
        }
    if "required" in schema:
        names = schema["required"] if isinstance(schema["required"], list | tuple) else ()
        schema["required"] = [name for name in names if isinstance(name, str)]


def output_schema(schema: Mapping[str, Any], modern: bool) -> dict[str, Any] | None:
    """What can be promised of results to every client, or None. Do not change it."""
    try:
        schemas.check_data([schema], _DEEPEST)
    except ValueError:
        return None
    return _promised(to_json(encodable(schema)), modern)


@lru_cache(4096)
def _promised(text: bytes, modern: bool) -> dict[str, Any] | None:
    from jsonschema_rs import meta, validator_for

    if not isinstance(schema := json.loads(text), dict):
        return None
    if not (modern or schema.get("type") == "object"):
        return None
    schema.pop("$id", None)  # A client would take another tool's schema of that name for it.
    if not _DIALECTS.fullmatch(str(schema.get("$schema"))):
        schema.pop("$schema", None)
    parts = dict(_parts(schema))
    if len(parts) > _MOST_PARTS or _NAMES_A_PART.search(to_json(_without(schema, "$schema"))):
        return None
    try:
        # Draft 7 does not look into `$defs`, but a reference may lead there.
        roots = (part for path, part in parts.items() if path[-2:-1] in ((), ("$defs",)))
        for root in roots:
            meta.validate({**root, "$schema": _DRAFT_7} if isinstance(root, dict) else root)
        if not (all(map(_is_shared, parts.values())) and _references_hold(parts)):
            return None
        # The SDK drops a null, and clients insist on structured content.
        if validator_for(schema, offline=True).is_valid(None):
            return None
    except Exception:  # Whatever a bad schema makes the library raise.
        return None
    for part in parts.values():
        if isinstance(part, dict):
            _drop_disputed(part)
    _mend_root(schema)
    return schema


def _drop_disputed(part: dict[str, Any]) -> None:
    """Drop the keywords by which some client would throw away a result that its tool holds good."""
    part.pop("format", None)
    if isinstance(part.get("multipleOf"), float):  # For the clients, 0.3 is no multiple of 0.1.
        del part["multipleOf"]
    if "\\w" in part.get("pattern", "").lower():  # Only Python's takes letters beyond ASCII.
        del part["pattern"]


def checker(promised: dict[str, Any]) -> Callable[[Any], bool]:
    """The check of a result against what `output_schema` gave."""
    from jsonschema_rs import validator_for

    return validator_for(promised, offline=True).is_valid


def _without(schema: dict[str, Any], keyword: str) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key != keyword}


def _parts(schema: Any, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    """A schema and all those inside it, each with its path."""
    yield path, schema
    for keyword in _INNER & schema.keys() if isinstance(schema, dict) else ():
        value = schema[keyword]
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        elif not (keyword in _MAPS and isinstance(value, dict)):
            yield from _parts(value, (*path, keyword))
            continue
        for step, inner in value.items():
            if not (keyword == "dependencies" and isinstance(inner, list)):
                yield from _parts(inner, (*path, keyword, str(step)))


def _is_shared(part: Any) -> bool:
    """Whether all clients can compile one schema's own keywords, and read them alike."""
    if not isinstance(part, dict):
        return isinstance(part, bool)
    if _UNSHARED & part.keys() or part.get("enum") == [] or {"prefixItems", "items"} <= part.keys():
        return False
    if "nullable" in part:
        kinds, nullable = part.get("type"), part["nullable"]
        if not (kinds and (nullable is True or (nullable is False and "null" not in kinds))):
            return False
    patterns = [*part.get("patternProperties", ()), part.get("pattern", "")]
    return all(map(_is_shared_pattern, patterns))


def _is_shared_pattern(pattern: str) -> bool:
    with warnings.catch_warnings(action="ignore"):
        re.compile(pattern)
    return bool(_SHARED_PATTERN.fullmatch(pattern)) and not _repeats_a_lookaround(pattern)


def _repeats_a_lookaround(pattern: str) -> bool:
    opened: list[str] = []
    for token in re.findall(rf"(?s){_ATOM}|\(\?<?[=!]|\)[*+?{{]|\\.|.", pattern):
        if token[0] == "(":
            opened.append(token)
        elif token[0] == ")" and opened.pop() != "(" and token != ")":
            return True
    return False


def _references_hold(parts: dict[_Path, Any]) -> bool:
    """Whether each `$ref` leads to a part. Raises `CycleError` if checking would never end."""
    same_value: TopologicalSorter[_Path] = TopologicalSorter()
    targets = set()
    for path, part in parts.items():
        for steps in (1, 2):
            if len(path) >= steps and path[-steps] in _ON_THE_VALUE and path[:-steps] in parts:
                same_value.add(path[:-steps], path)
        if isinstance(part, dict) and "$ref" in part:
            if not re.fullmatch(r"#(/([\w$.-]|~[01]|%(?!2[fF5])[2-7][\da-fA-F])+)*", part["$ref"]):
                return False
            names = unquote(part["$ref"]).split("/")[1:]
            target = tuple(name.replace("~1", "/").replace("~0", "~") for name in names)
            targets.add(target)
            same_value.add(path, target)
    same_value.prepare()
    return len(targets) <= _MOST_TARGETS and targets <= parts.keys()
