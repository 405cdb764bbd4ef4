"""A tool's JSON Schema, rewritten in the subset that one vendor takes.

A vendor refuses a whole request for one keyword, so the schema is built anew from what is known to
pass. A rule that is dropped goes into the description, and calls are validated by the original.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .renaming import (
    COMBINATORS,
    IDENTIFIER,
    Renaming,
    Schema,
    branches,
    listed,
    mapping,
    required_by,
    target,
)

__all__ = ["InexpressibleError", "in_subset", "sendable"]


class Subset(NamedTuple):
    """What one vendor takes.

    - `names` matches the names of properties.
    - `flat` has no `$ref`, `allOf`, `oneOf`, `const` or list of types, and only text in an `enum`.
    - `grammar` is compiled by the server, as llama.cpp does, so patterns and counts stay simple.
    """

    names: re.Pattern[str]
    flat: bool = False
    grammar: bool = False


# Anthropic's rule. Gateways pass OpenAI's shapes on to Anthropic, so it holds for those too.
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
SUBSETS = {
    "openai": Subset(_NAME, grammar=True),
    "openai-responses": Subset(_NAME),
    "anthropic": Subset(_NAME),
    "gemini": Subset(IDENTIFIER, flat=True, grammar=True),
}

MOST_SCHEMAS = 5000
MOST_CHARACTERS = 500_000
_DEPTHS = (20, 10, 5, 3, 1)
_MOST_VALUES = 1000
_LONGEST_NOTE = 500
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_RULES = frozenset(
    (
        *(*_COUNTS, *_BOUNDS, "enum", "const", "pattern", "format", "uniqueItems"),
        *("not", "contains", "propertyNames", "dependentRequired"),
    )
)
_OF_TYPE = {
    "object": ("properties", "required", "additionalProperties"),
    "array": ("items", "prefixItems"),
    "string": ("enum",),
}
# Lookaround, named groups, back references and Unicode classes: each engine has its own.
_ENGINES_OWN = re.compile(r"\(\?[^:]|\\[^dDwWsSbnrt\W]|[*+?}]\+|\[\[|\[\^?\]")
_GRAMMAR_PATTERN = re.compile(
    r"\^(?:[^\\^$\"()\[\]|{}]|\[\^?[^\\\[\]\"]+\]|\\\.|\{\d\d?(,\d?\d?)?\})*\$"
)
_SURROGATE = re.compile("[\ud800-\udfff]")


class InexpressibleError(ValueError):
    """No schema in a vendor's subset describes the tool's arguments."""


def in_subset(schema: Any, shape: str) -> dict[str, Any]:
    """A new schema that the vendor of `shape` takes. One that is too large loses its depths."""
    root = mapping(schema)
    if "object" not in (_types(root) or ["object"]):
        raise InexpressibleError("its arguments are not an object")
    stand_ins = Renaming(root).stand_ins
    for depth in _DEPTHS:
        with suppress(InexpressibleError):
            made = _Rewriter(root, SUBSETS[shape], stand_ins, depth).whole()
            if len(json.dumps(made, ensure_ascii=False)) <= MOST_CHARACTERS:
                return made
    raise InexpressibleError(
        f"its schema has over {MOST_SCHEMAS:,} parts or {MOST_CHARACTERS:,} characters"
    )


def sendable(text: str) -> str:
    """`text` without lone surrogates, which JSON can spell and UTF-8 cannot."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _types(schema: Schema) -> list[str]:
    given = listed(schema.get("type")) or [schema.get("type")]
    return list(dict.fromkeys(kind for kind in given if kind in _TYPES))


def _is_data(value: Any, room: int = 8) -> bool:
    """Whether every vendor's parser reads it as JSON."""
    if isinstance(value, str):
        return sendable(value) == value
    if isinstance(value, dict):
        return all(isinstance(key, str) for key in value) and _is_data(
            [*value, *value.values()], room
        )
    if isinstance(value, list | tuple):
        return room > 0 and all(_is_data(item, room - 1) for item in value)
    return value is None or (isinstance(value, int | float) and abs(value) < 2**63)


def _is_pattern(pattern: Any, grammar: bool) -> bool:
    if not (isinstance(pattern, str) and pattern.isascii()) or _ENGINES_OWN.search(pattern):
        return False
    if grammar and not _GRAMMAR_PATTERN.fullmatch(pattern):
        return False
    with warnings.catch_warnings(action="error"), suppress(Exception):
        return bool(re.compile(pattern))
    return False


def _is_crossed(schema: Schema, keyword: str) -> bool:
    """Whether it is an upper limit below its lower one, on which llama.cpp never returns."""
    if keyword not in _RULES or not keyword.startswith("max"):
        return False
    most, least = schema[keyword], schema.get(f"min{keyword[3:]}")
    return isinstance(most, int | float) and isinstance(least, int | float) and most < least


def _any_of(schemas: list[Any]) -> Any:
    distinct = list({json.dumps(schema): schema for schema in schemas}.values())
    if {} in distinct:  # It allows anything.
        return {}
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0]


def _without_type_list(schema: dict[str, Any]) -> dict[str, Any]:
    """`schema` with a branch of `anyOf` for each of its types, unless it has branches already."""
    types = schema.pop("type")
    if "anyOf" not in schema:
        schema["anyOf"] = [
            {"type": kind, **{k: schema.pop(k) for k in _OF_TYPE.get(kind, ()) if k in schema}}
            for kind in types
        ]
    return schema


def _noted(schema: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    if notes:
        note = sendable(f"({'; '.join(notes)})")
        schema["description"] = f"{schema.get('description', '')} {note}".lstrip()
    return schema


class _Rewriter:
    """One schema's way into one subset, down to `depth` levels."""

    def __init__(
        self, root: Schema, subset: Subset, stand_ins: Mapping[str, str], depth: int
    ) -> None:
        self._root = root
        self._subset = subset
        self._stand_ins = stand_ins
        self._depth = depth
        self._count = 0
        self._referred: list[tuple[str, Schema]] = []
        self._labels: dict[int, str] = {}

    def whole(self) -> dict[str, Any]:
        """With a plain object for a root: no vendor takes a choice, an `enum` or a `not` there."""
        made = self._schema(self._root, ())
        # The list grows while it is read.
        definitions = {label: self._schema(s, (0,)) for label, s in self._referred}
        return {**made, "$defs": definitions} if definitions else made

    def _schema(self, given: Any, outer: tuple[int, ...]) -> dict[str, Any]:
        """`given` in the subset. `outer` has the `id` of each schema that it stands in."""
        self._count += 1
        if self._count > MOST_SCHEMAS:
            raise InexpressibleError
        own, flat, is_root = mapping(given), self._subset.flat, not outer
        merged = COMBINATORS if is_root else ("allOf",) if flat else ()
        referred = None if flat or is_root else target(self._root, own.get("$ref"))
        if referred is not None and len(outer) < self._depth and self._is_definition(referred):
            if own.keys().isdisjoint(("type", "properties", "items", *COMBINATORS)):
                return {"$ref": self._reference(own["$ref"], referred), **self._scalars(own, [])}
        parts = branches(self._root, [own], merged)
        schema = {k: v for part, always in reversed(parts) if always for k, v in part.items()}
        made: dict[str, Any] = {}
        if types := ["object"] if is_root else _types(schema) or self._implied_types(schema):
            made["type"] = types if types[1:] else types[0]
        made |= self._scalars(schema, types, is_root)
        # Written out in full, a schema that holds itself is shown twice and no more.
        is_repeated = any(outer.count(id(part)) > 1 for part, _ in parts[:2])
        if len(outer) <= self._depth and not is_repeated:
            shown = parts[1][0] if len(parts) > 1 and "$ref" in own else own
            inner = (*outer, id(shown))
            if "object" in types or not types:
                made |= self._fields(schema, parts, inner)
            if "array" in types or not types:
                made |= self._items(schema, inner)
            if not is_root:
                made |= self._choices(schema, inner)
        if "array" in types:
            made.setdefault("items", {})
        if is_root:
            made.setdefault("properties", {})
        elif "object" in types and "properties" not in made and not flat:
            # OpenAI wants `properties`, and a grammar takes an empty one to allow nothing.
            made["properties"] = {}
            made.setdefault("additionalProperties", True)
        return _without_type_list(made) if flat and len(types) > 1 else made

    def _is_definition(self, schema: Schema) -> bool:
        """Whether a `$ref` to it can stay: it must lead to a value, and not round in a circle."""
        parts = [part for part, _ in branches(self._root, [schema])]
        return not any(target(self._root, part.get("$ref")) is schema for part in parts)

    def _reference(self, given: str, schema: Schema) -> str:
        """Vendors follow only `#/$defs/NAME`, so whatever is referred to moves there."""
        if id(schema) not in self._labels:
            label = re.sub(r"[^A-Za-z0-9_]", "_", given.rpartition("/")[2])[:56]
            while not label or label in self._labels.values():
                label += f"_{len(self._labels)}"
            self._labels[id(schema)] = label
            self._referred.append((label, schema))
        return f"#/$defs/{self._labels[id(schema)]}"

    def _implied_types(self, schema: Schema) -> list[str]:
        if not self._subset.flat:
            return []
        values = listed(schema.get("enum")) or [schema.get("const")]
        if all(isinstance(value, str) for value in values):
            return ["string"]
        return ["object"] if "properties" in schema else ["array"] if "items" in schema else []

    def _scalars(self, schema: Schema, types: list[str], is_root: bool = False) -> dict[str, Any]:
        """The keywords that hold no schema, with a note of each rule that cannot stay."""
        made, notes = {}, []
        for keyword, value in schema.items():
            if keyword in ("minimum", "maximum"):  # Draft 4 makes a bound exclusive with a flag.
                exclusive = f"exclusive{keyword.title()}"
                keyword = exclusive if schema.get(exclusive) is True else keyword
            elif keyword in _BOUNDS and isinstance(value, bool):
                continue
            elif keyword == "const" and self._subset.flat:
                keyword, value = "enum", [value]
            if keyword in ("description", "title") and isinstance(value, str):
                made[keyword] = sendable(value)
            elif not (is_root or _is_crossed(schema, keyword)) and self._takes(
                keyword, value, types
            ):
                is_plain = isinstance(value, str | int | float)
                made[keyword] = value if is_plain else json.loads(json.dumps(value))
            elif keyword in _RULES and _is_data(value):
                text = value if keyword == "pattern" else json.dumps(value, ensure_ascii=False)
                note = f"{keyword}: {text}"
                notes.append(note[:_LONGEST_NOTE] + "…" * (len(note) > _LONGEST_NOTE))
        return _noted(made, notes)

    def _takes(self, keyword: str, value: Any, types: list[str]) -> bool:
        flat, grammar = self._subset.flat, self._subset.grammar
        match keyword:
            case "enum":
                is_text = "string" in types and all(v and isinstance(v, str) for v in listed(value))
                is_short = 0 < len(listed(value)) <= _MOST_VALUES
                return is_short and _is_data(value) and (is_text or not flat)
            case "const" | "default":
                return _is_data(value)
            case "examples":
                return isinstance(value, list) and _is_data(value) and not flat
            case "uniqueItems" | "deprecated":
                return isinstance(value, bool) and not flat
            case "format":
                is_word = isinstance(value, str) and _NAME.fullmatch(value)
                return value == "date-time" if flat else bool(is_word)
            case "pattern":
                return _is_pattern(value, grammar)
            case _ if keyword in _COUNTS:
                return type(value) is int and 0 <= value <= (_MOST_VALUES if grammar else 2**31)
            case _ if keyword in _BOUNDS and type(value) in (int, float) and _is_data(value):
                is_inclusive = keyword in ("minimum", "maximum")
                return is_inclusive or (not flat and (keyword != "multipleOf" or value > 0))
        return False

    def _fields(
        self, schema: Schema, parts: list[tuple[Schema, bool]], inner: tuple[int, ...]
    ) -> dict[str, Any]:
        """The properties of all `parts` together. Those of the first stand alone."""
        variants: dict[str, list[Any]] = {}
        own, required = mapping(parts[0][0].get("properties")), list[str]()
        for index, (part, always) in enumerate(parts):
            required += required_by(part) if always else ()
            for name, value in mapping(part.get("properties")).items():
                if value is not False and not (index and mapping(own.get(name))):
                    variants.setdefault(str(name), []).append(self._schema(value, inner))
        made: dict[str, Any] = {"properties": {}} if variants or required else {}
        for name in dict.fromkeys([*variants, *required]):
            field = _any_of([v for v in variants.get(name, ()) if v] or [{}])
            notes = [] if self._name(name) == name else [f"stands for {name[:_LONGEST_NOTE]!r}"]
            made["properties"][self._name(name)] = _noted(field, notes)
        if required:
            made["required"] = list(dict.fromkeys(map(self._name, required)))
        rest = schema.get("additionalProperties")
        others = [*mapping(schema.get("patternProperties")).values()]
        if rest:
            others.append(rest)
        if others:
            made["additionalProperties"] = _any_of([self._schema(s, inner) for s in others]) or True
        elif isinstance(rest, bool | Mapping):
            made["additionalProperties"] = rest is not False
        return made

    def _name(self, name: str) -> str:
        return name if self._subset.names.fullmatch(name) else self._stand_ins[name]

    def _items(self, schema: Schema, inner: tuple[int, ...]) -> dict[str, Any]:
        rest = schema.get("items")
        first = listed(schema.get("prefixItems")) or listed(rest)
        if not first:
            return {"items": self._schema(rest, inner)} if isinstance(rest, Mapping) else {}
        rest = schema.get("additionalItems") if isinstance(rest, list | tuple) else rest
        made = [self._schema(item, inner) for item in first]
        others = [rest] if isinstance(rest, Mapping) else first
        return {"prefixItems": made, "items": _any_of([self._schema(s, inner) for s in others])}

    def _choices(self, schema: Schema, inner: tuple[int, ...]) -> dict[str, Any]:
        made = {}
        for keyword in ("oneOf", "anyOf") if self._subset.flat else COMBINATORS:
            if given := [branch for branch in listed(schema.get(keyword)) if branch is not False]:
                made["anyOf" if self._subset.flat else keyword] = [
                    self._schema(branch, inner) for branch in given
                ]
        return made
