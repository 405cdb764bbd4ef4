"""A call's arguments as the tool will have them, with its schema's defaults filled in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .iterators import SCALARS


class Defaults:
    """The defaults of one schema. With `takes_null`, a null that it forbids means no value."""

    def __init__(self, schema: Mapping[str, Any], takes_null: bool) -> None:
        self._root = schema
        self._takes_null = takes_null
        self._has_any = "'default'" in repr(schema)
        self._known: dict[int, tuple[list[tuple[str, Any]], dict[str, Any], Any]] = {}

    def filled(self, args: dict[str, Any]) -> dict[str, Any]:
        return self._filled(args, self._root) if self._has_any else args

    def _filled(self, value: Any, schema: Any) -> Any:
        if (shape := self._known.get(id(schema))) is None:
            shape = self._known[id(schema)] = self._shape(schema)
        defaults, fields, items = shape
        if not isinstance(value, dict):
            return [self._inner(item, items) for item in value] if items else value
        filled = dict(value)
        for name, item in value.items():
            if type(item) not in SCALARS:
                filled[name] = self._inner(item, fields.get(name))
        for name, default in defaults:
            if name not in filled or (filled[name] is None and self._ignores_null(fields[name])):
                filled[name] = default
        return filled

    def _inner(self, value: Any, schema: Any) -> Any:
        is_nested = schema and isinstance(value, (dict, list, tuple))
        return self._filled(value, schema) if is_nested else value

    def _ignores_null(self, field: Any) -> bool:
        kinds = (part.get("type", ()) for part in self._parts(field, set()))
        return self._takes_null and not any("null" in kind for kind in kinds)

    def _shape(self, schema: Any) -> tuple[list[tuple[str, Any]], dict[str, Any], Any]:
        """Its properties' defaults, its properties, and the schema of its items."""
        parts = list(self._parts(schema, set()))
        own = [part["properties"] for part in parts if isinstance(part.get("properties"), Mapping)]
        fields = {name: field for each in reversed(own) for name, field in each.items()}
        defaults = [
            (name, part["default"])
            for name, field in fields.items()
            for part in self._parts(field, set())
            if "default" in part
        ]
        return defaults, fields, next((part["items"] for part in parts if "items" in part), None)

    def _parts(self, schema: Any, seen: set[int]) -> Iterator[Mapping[str, Any]]:
        """A schema, and those that hold with it. Of a true union, no branch is sure to."""
        if not isinstance(schema, Mapping) or id(schema) in seen:
            return
        seen.add(id(schema))
        yield schema
        inner = list(schema.get("allOf") or ())
        branches = schema.get("anyOf") or schema.get("oneOf") or ()
        if sum(branch != {"type": "null"} for branch in branches) == 1:
            inner += branches
        if (reference := str(schema.get("$ref"))).startswith("#"):
            found: Any = self._root
            for step in reference.split("/")[1:]:
                found = found.get(step) if isinstance(found, Mapping) else None
            inner.append(found)
        for each in inner:
            yield from self._parts(each, seen)
