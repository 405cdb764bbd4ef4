"""The output schema that a function's return type gives, and the check of results against it.

Dataclasses and TypedDicts are described here, as `results` writes them. pydantic describes only
its own models: its import would slow every start of a process that has such a tool.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from os import PathLike
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from hostcore import HostcoreError, ToolResult

from .foreign import content_reader
from .iterators import IsStopped, is_small, never
from .results import Spell, as_result, base64_of, jsonable
from .signatures import JSON_TYPES, is_record, unaliased
from .validation import compiled, cut

_WRITTEN_AS_TEXT = {"datetime", "decimal", "uuid"}
# By name, since typing_extensions has its own of some.
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")
_MOST_PARTS = 1000
_MOST_GLANCES = 100  # A check takes longer than the rest of a plain call.

Report = Callable[[str], None]


def output_schema(record: Any) -> dict[str, Any] | None:
    """The schema of a record's JSON form. None if that is no object, or carries content."""
    try:
        schema = _Derivation().whole(record)
    except Exception:  # The tool works without one, whatever is odd about the type.
        return None
    return schema if schema.get("type") == "object" else None


class _Derivation:
    """One type's way to a schema. A type whose JSON form is not certain allows any value."""

    def __init__(self) -> None:
        self._open: list[Any] = []
        self._models: list[tuple[type, dict[str, Any]]] = []
        self._count = 0

    def whole(self, hint: Any) -> dict[str, Any]:
        schema = self._of(hint)
        if not self._models:
            return schema
        from .rich_types import result_schemas

        references, definitions = result_schemas([model for model, _ in self._models])
        for (_, place), reference in zip(self._models, references, strict=True):
            place.update(reference)
        if root := schema.get("$ref"):  # MCP wants `type` at the top.
            name = root.rpartition("/")[2]
            is_recursive = repr(root) in repr(definitions)
            schema = definitions[name] if is_recursive else definitions.pop(name)
        return {**schema, "$defs": definitions} if definitions else schema

    def _of(self, hint: Any) -> dict[str, Any]:
        self._count += 1
        if (meant := unaliased(hint)) is not hint:
            return self._inside(hint, lambda: self._of(meant)) or {}
        kind, inner = get_origin(hint) or hint, get_args(hint)
        if kind is Annotated or _qualifier(hint):
            schema = self._of(inner[0])
            for note in inner[1:]:
                if isinstance(text := getattr(note, "description", None), str):
                    schema["description"] = text
            return schema
        if kind in (Union, UnionType):
            return {"anyOf": [self._of(member) for member in inner]}
        if kind is Literal:
            return {"enum": jsonable(inner)}
        if not isinstance(kind, type):
            return {}
        if content_reader(kind):
            raise TypeError("Results with content have no structured data.")
        if kind in JSON_TYPES:
            return {"type": JSON_TYPES[kind]}
        if issubclass(kind, Enum):  # A flag's members combine.
            return {} if hasattr(kind, "__invert__") else {"enum": jsonable(list(kind))}
        if hasattr(kind, "__pydantic_serializer__"):
            place: dict[str, Any] = {}
            self._models.append((kind, place))
            return place
        if is_record(kind):
            return self._inside(hint, lambda: self._record(hint)) or {"type": "object"}
        if issubclass(kind, str | bytes | bytearray | PathLike) or (
            kind.__module__ in _WRITTEN_AS_TEXT
        ):
            return {"type": "string"}
        if issubclass(kind, Mapping):
            values = self._of(inner[1]) if len(inner) == 2 else True
            return {"type": "object", "additionalProperties": values}
        if issubclass(kind, Sequence | Set):
            is_uniform = len(inner) == 1 or inner[1:] == (...,)
            return {"type": "array", "items": self._of(inner[0]) if is_uniform else {}}
        return {}

    def _inside(self, hint: Any, derive: Callable[[], dict[str, Any]]) -> dict[str, Any] | None:
        """What `derive` gives, unless the type is inside itself or the schema is long enough."""
        if hint in self._open or self._count > _MOST_PARTS:
            return None
        self._open.append(hint)
        schema = derive()
        self._open.pop()
        return schema

    def _record(self, hint: Any) -> dict[str, Any]:
        kind, hints = get_origin(hint) or hint, _field_types(hint)
        if dataclasses.is_dataclass(kind):
            required = names = [field.name for field in dataclasses.fields(kind)]
        else:
            names = list(hints)
            required = [name for name in names if _is_required(kind, name, hints[name])]
        fields = {name: self._of(hints[name]) for name in names}
        return {"type": "object", "properties": fields, "required": required}


def _field_types(hint: Any) -> dict[str, Any]:
    """A record's annotations, with what its own type variables stand for."""
    kind = get_origin(hint) or hint
    hints = get_type_hints(kind, include_extras=True)
    # An inherited field may mean another type by the same variable.
    if any(is_record(get_origin(base)) for base in getattr(kind, "__orig_bases__", ())):
        return hints
    given = dict(zip(getattr(kind, "__parameters__", ()), get_args(hint), strict=False))
    return {name: _filled(each, given) for name, each in hints.items()} if given else hints


def _filled(hint: Any, given: Mapping[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return given.get(hint, Any)
    variables = getattr(hint, "__parameters__", ()) if get_args(hint) else ()
    return hint[tuple(given.get(each, Any) for each in variables)] if variables else hint


def _qualifier(hint: Any) -> str | None:
    name = getattr(get_origin(hint), "_name", None)
    return name if name in _QUALIFIERS else None


def _is_required(typed_dict: Any, name: str, hint: Any) -> bool:
    """`__required_keys__` misses the marks in annotations that are text."""
    while get_origin(hint) is Annotated or _qualifier(hint) == "ReadOnly":
        hint = get_args(hint)[0]
    mark = _qualifier(hint)
    return mark == "Required" if mark else name in typed_dict.__required_keys__


class ReturnCheck:
    """Reports the results of one tool that miss its derived schema. It fails no call."""

    def __init__(self, name: str, schema: Mapping[str, Any]) -> None:
        self._name = name
        self._compiled = compiled(schema, validate_formats=False)
        self._glances = 0

    def glance(self, report: Report, value: Any) -> None:
        """For a caller who wants no conversion: check the first results, if they are small."""
        self._glances += 1
        if self._glances <= _MOST_GLANCES and is_small(value, plain=True, records=True):
            with suppress(HostcoreError):  # It has no JSON form, and needs none.
                self.converted(report, value, never)

    def converted(
        self, report: Report, value: Any, is_stopped: IsStopped, spell: Spell = base64_of
    ) -> ToolResult:
        """`as_result`, with the check of what that gives."""
        result = as_result(value, is_stopped, spell)
        try:
            if self._compiled.is_valid(result.structured):
                return result
            error = next(self._compiled.iter_errors(result.structured))
        except ValueError:  # The library cannot read every value.
            return result
        # The schema's rule, and no part of the result, which filters may have yet to see.
        rule = "/".join(map(str, error.schema_path))
        if result.structured is None:
            fault = "has no structured data"
        elif rule.rpartition("/")[2] == "required":
            fault = f"lacks {error.kind.property!r}"
        else:
            fault = f"breaks the schema's {rule}"
        report(
            f"A result of the tool {self._name!r} does not fit its return type: it {cut(fault)}. "
            "It was passed on as it is. Tell the tool's author."
        )
        return result
