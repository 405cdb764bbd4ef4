"""Property names that vendors refuse: the names that stand in for them, and the way back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

__all__ = ["Renaming"]

# Gemini's rule for a property's name, which is the strictest.
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
COMBINATORS = ("allOf", "anyOf", "oneOf")
_DEEPEST = 200

Schema = Mapping[str, Any]


def mapping(value: Any) -> Schema:
    return value if isinstance(value, Mapping) else {}


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def required_by(schema: Schema) -> list[str]:
    return [name for name in listed(schema.get("required")) if isinstance(name, str)]


def target(root: Schema, reference: Any) -> Schema | None:
    """The schema that a `$ref` points to; None unless it is a JSON pointer into `root`."""
    if not (isinstance(reference, str) and f"{reference}/".startswith("#/")):
        return None
    found: Any = root
    for token in reference.split("/")[1:]:
        if isinstance(found, list | tuple):
            found = {str(index): item for index, item in enumerate(found)}
        steps = (text.replace("~1", "/").replace("~0", "~") for text in (token, unquote(token)))
        found = next((found[step] for step in steps if step in mapping(found)), None)
    return found if isinstance(found, Mapping) else None


def branches(
    root: Schema, schemas: Iterable[Any], combinators: Iterable[str] = COMBINATORS
) -> list[tuple[Schema, bool]]:
    """`schemas` and all others that describe the same value, and whether each always applies."""
    found = [(schema, True) for schema in schemas if isinstance(schema, Mapping)]
    seen = {id(schema) for schema, _ in found}
    for schema, always in found:
        inner: list[tuple[Any, bool]] = [(target(root, schema.get("$ref")), always)]
        for keyword in combinators:
            inner += [(b, always and keyword == "allOf") for b in listed(schema.get(keyword))]
        inner += [(schema.get(keyword), False) for keyword in ("then", "else")]
        for keyword in ("dependentSchemas", "dependencies"):
            inner += [(branch, False) for branch in mapping(schema.get(keyword)).values()]
        for branch, applies in inner:
            if isinstance(branch, Mapping) and id(branch) not in seen:
                seen.add(id(branch))
                found.append((branch, applies))
    return found


def _names(root: Schema) -> Iterator[str]:
    """Every property's name, wherever a `$ref` might find it."""
    pending: list[Any] = [root]
    seen = set()
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list | tuple | Mapping) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, Mapping):
                yield from map(str, mapping(value.get("properties")))
                yield from required_by(value)
                value = value.values()
            pending += (inner for inner in value if type(inner) is not str)


class Renaming:
    """A stand-in for each name in a schema that some vendor refuses.

    They are the same for every vendor, so a call is mapped back without knowing who made it.
    """

    def __init__(self, schema: Schema) -> None:
        self._root = schema
        self._originals: dict[str, str] = {}
        names, counts = set(_names(schema)), dict[str, int]()
        for name in sorted(name for name in names if not IDENTIFIER.fullmatch(name)):
            stem = stand_in = re.sub(r"^(?=[0-9]|\Z)|[^A-Za-z0-9_]", "_", name)[:56]
            while stand_in in names or stand_in in self._originals:
                counts[stem] = counts.get(stem, 1) + 1
                stand_in = f"{stem}_{counts[stem]}"
            self._originals[stand_in] = name
        self.stand_ins = {name: stand_in for stand_in, name in self._originals.items()}

    def restored(self, args: dict[str, Any]) -> dict[str, Any]:
        """`args` with the schema's own names. Data that the schema does not describe stays."""
        return self._restored(args, [self._root], _DEEPEST) if self._originals else args

    def _restored(self, value: Any, schemas: list[Any], room: int) -> Any:
        if not (room and isinstance(value, dict | list)):
            return value
        if not (parts := [part for part, _ in branches(self._root, schemas)]):
            return value
        if isinstance(value, list):
            return [self._restored(v, _of_item(parts, i), room - 1) for i, v in enumerate(value)]
        declared = {n for p in parts for n in (*mapping(p.get("properties")), *required_by(p))}
        restored = {}
        for key, item in value.items():
            name = self._originals.get(key)
            name = name if name is not None and name in declared and name not in value else key
            restored[name] = self._restored(item, _of_field(parts, name), room - 1)
        return restored


def _of_item(parts: list[Schema], index: int) -> list[Any]:
    found = []
    for part in parts:
        first = listed(part.get("prefixItems")) or listed(part.get("items"))
        found += first[index : index + 1] or [part.get("items"), part.get("additionalItems")]
    return found


def _of_field(parts: list[Schema], name: str) -> list[Any]:
    found = []
    for part in parts:
        if name in (own := mapping(part.get("properties"))):
            found.append(own[name])
        else:
            patterned = mapping(part.get("patternProperties")).values()
            found += [part.get("additionalProperties"), *patterned]
    return found
