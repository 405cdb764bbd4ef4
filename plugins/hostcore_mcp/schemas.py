"""Repairing the JSON Schemas of a server's tools, where a fault has one clear meaning."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from hostcore.schemas import check_data

_DEEPEST_SCHEMA, _DEEPEST_VALUE = 24, 32
_DRAFT = re.compile(r"https?://json-schema\.org/(?:draft-0[67]|draft/20(?:19-09|20-12))/schema#?")
_TYPES = {
    **{name: name for name in ("string", "number", "integer", "boolean", "array", "object")},
    **dict.fromkeys(("str", "text"), "string"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("int", "long", "int32", "int64"), "integer"),
    **dict.fromkeys(("dict", "map"), "object"),
    **dict.fromkeys(("null", "none"), "null"),
    "bool": "boolean",
    "list": "array",
}
_ONE = {"items", "additionalItems", "contains", "additionalProperties", "propertyNames", "not"}
_ONE |= {"if", "then", "else", "unevaluatedItems", "unevaluatedProperties", "contentSchema"}
_SEVERAL = {"allOf", "anyOf", "oneOf", "prefixItems"}
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
_IN_PLACE = {"$ref", "allOf", "anyOf", "oneOf", "if", "then", "else"}
_COUNTS = {f"{end}{of}" for end in ("min", "max") for of in ("Length", "Items", "Properties")}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("title", "description", "format", "pattern", "$id", "$comment"), (str,)),
    **dict.fromkeys((*_BOUNDS, *_BOUNDS.values(), "multipleOf", *_COUNTS), (int, float)),
    **dict.fromkeys(("uniqueItems", "readOnly", "writeOnly", "deprecated"), (bool,)),
    **dict.fromkeys(("enum", "examples", "required", *_SEVERAL), (list,)),
    **dict.fromkeys(("$anchor", "$dynamicRef"), (str,)),
    **dict.fromkeys(("dependencies", "dependentRequired", *_BY_NAME), (dict,)),
}
_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?", re.DOTALL)
_IN_CLASS = re.compile(r"\\[wdsWDS]-(?!\]\Z)|(?<!^\[)(?<!^\[\^)-(?=\\[wdsWDS])|\\.", re.DOTALL)


def is_data(value: object) -> bool:
    """Whether `value` is free of NaN, and not nested past reason."""
    with suppress(ValueError):
        check_data([value], _DEEPEST_VALUE)
        return True
    return False


def _portable(pattern: str) -> str:
    """`pattern` without the classes that only JavaScript reads, such as `[\\w-.]` and `[^]`."""

    def hyphen(found: re.Match[str]) -> str:
        return found[0] if found[0] == r"\-" else found[0].replace("-", r"\-")

    def one(found: re.Match[str]) -> str:
        return r"[\s\S]" if found[0] == "[^]" else _IN_CLASS.sub(hyphen, found[0])

    return _CLASS.sub(one, pattern)


def _has_enum_of_another_type(schema: dict[str, Any]) -> bool:
    """Whether no value can fit, as with `"1"` for an integer, which is how Gemini wants it."""
    values = schema.get("enum")
    if not isinstance(values, list):
        return False
    has_text = {isinstance(value, str) for value in values}
    if schema.get("type") in ("integer", "number", "boolean"):
        return has_text == {True}
    return schema.get("type") == "string" and has_text == {False}


class SchemaRepair:
    """A well-formed `schema` that refuses no more than the given one meant to.

    `keywords` names those that were changed or dropped. A sound schema comes out equal.
    """

    def __init__(self, root: dict[str, Any]) -> None:
        self.keywords: dict[str, None] = {}
        self._root = root
        self._drops = 0
        draft = root.get("$schema")
        self._is_known = isinstance(draft, str) and bool(_DRAFT.fullmatch(draft))
        self._is_older = self._is_known and "2020" not in str(draft)
        self.schema: dict[str, Any] = self._schema(root, 0)

    def _note(self, keyword: str) -> None:
        self.keywords[keyword] = None

    def _schema(self, given: Any, depth: int) -> Any:
        if isinstance(given, bool):
            return given
        if isinstance(given, str) and given.lower() in _TYPES:
            self._note("type")
            return {"type": _TYPES[given.lower()]}
        if not isinstance(given, dict) or depth > _DEEPEST_SCHEMA:
            self._note("a subschema")
            self._drops += 1
            return {}
        schema = {}
        is_loosened = False
        for keyword, value in self._modernised(given).items():
            drops = self._drops
            try:
                repaired = self._value(keyword, value, depth)
                # A looser branch would make these stricter.
                if drops != self._drops and keyword in ("not", "if", "oneOf"):
                    if keyword != "oneOf" or "anyOf" in given:
                        raise ValueError(keyword)
                    keyword = "anyOf"
                schema[keyword] = repaired
            except ValueError:
                self._note(keyword)
                self._drops += 1
            is_loosened |= drops != self._drops and keyword in _IN_PLACE
        # What a dropped part described would now count as unknown.
        for keyword in ("unevaluatedProperties", "unevaluatedItems") if is_loosened else ():
            schema.pop(keyword, None)
        return schema

    def _modernised(self, given: dict[str, Any]) -> dict[str, Any]:
        """One schema without the spellings of drafts 3 and 4 and of OpenAPI."""
        schema = dict(given)
        for flag, bound in _BOUNDS.items():
            if isinstance(schema.get(flag), bool):
                self._note(flag)
                if schema.pop(flag) and bound in schema:
                    schema[flag] = schema.pop(bound)
        if isinstance(schema.get("items"), list) and not (self._is_older and schema["items"]):
            self._note("items")
            if items := schema.pop("items"):
                schema["prefixItems"] = items
                if "additionalItems" in schema:
                    schema["items"] = schema.pop("additionalItems")
        if schema.get("nullable") is True and isinstance(schema.get("type"), str):
            self._note("nullable")
            schema["type"] = [schema["type"], "null"]
            if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
                schema["enum"] = [*schema["enum"], None]
            del schema["nullable"]
        if _has_enum_of_another_type(schema):
            self._note("enum")
            self._drops += 1
            del schema["enum"]
        if isinstance(fields := schema.get("properties"), dict):
            own = [
                n for n, f in fields.items() if isinstance(f, dict) and f.get("required") is True
            ]
            if own:
                listed = schema.get("required")
                schema["required"] = [*(listed if isinstance(listed, list) else ()), *own]
        return schema

    def _value(self, keyword: str, value: Any, depth: int) -> Any:
        """What a keyword should have. Raises `ValueError` if it has to go."""
        if keyword in _KINDS and type(value) not in _KINDS[keyword]:
            raise ValueError(keyword)
        if keyword in _BY_NAME:
            return {name: self._schema(inner, depth + 1) for name, inner in value.items()}
        if keyword in _SEVERAL or (keyword == "items" and isinstance(value, list)):
            repaired: Any = [self._schema(inner, depth + 1) for inner in value] or None
        elif keyword in _ONE:
            repaired = self._schema(value, depth + 1)
        elif not is_data(value):
            repaired = None
        elif value is None and keyword not in ("type", "$ref", "$schema"):
            return None
        elif (repaired := self._plain_value(keyword, value)) != value:
            self._note(keyword)
        if repaired is None:
            raise ValueError(keyword)
        return repaired

    def _plain_value(self, keyword: str, value: Any) -> Any:
        match keyword:
            case "type":
                given = value if isinstance(value, list) else [value]
                names = list(dict.fromkeys(_TYPES.get(str(name).lower()) for name in given))
                if value is None or None in names or not names:
                    return None
                return names if isinstance(value, list) else names[0]
            case "required":
                return list(dict.fromkeys(name for name in value if isinstance(name, str)))
            case "pattern":
                # With the slashes of a JavaScript literal, `/^a/` could match nothing.
                return None if value.startswith("/^") else _portable(value)
            case "multipleOf":
                return value if value > 0 else None
            case "$id":  # Generators for the older drafts write each field's place here.
                return None if "#" in value[:-1] and not self._is_older else value
            case "enum":
                return value or None
            case "$schema":
                return value if self._is_known and isinstance(value, str) else None
            case "$ref":
                return self._reference(value) if isinstance(value, str) else None
        return None if keyword in _COUNTS and (value < 0 or value % 1) else value

    def _reference(self, given: str) -> str | None:
        """`given`, or its other spelling, if that leads anywhere. Nothing is ever fetched."""
        if given != "#" and not given.startswith("#/"):
            name = given.partition("#")[0] or given[1:]
            names = (name, given)
            places = (self._root.get(key) for key in ("$defs", "definitions"))
            inner = [each for place in places if isinstance(place, dict) for each in place.values()]
            known = (each for each in (self._root, *inner) if isinstance(each, dict))
            is_own = any(each.get(key) in names for each in known for key in ("$id", "$anchor"))
            return given if name and is_own else None
        rest = given.split("/", 2)[-1]
        for pointer in (given, f"#/$defs/{rest}", f"#/definitions/{rest}"):
            with suppress(LookupError, TypeError, ValueError):
                target: Any = self._root
                for step in unquote(pointer).split("/")[1:]:
                    step = step.replace("~1", "/").replace("~0", "~")
                    target = target[int(step) if isinstance(target, list) else step]
                if isinstance(target, dict | bool):
                    return pointer
        return None
