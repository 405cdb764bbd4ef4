"""Schemas and values for the hints that need pydantic."""

from __future__ import annotations

import json
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import to_json

from hostcore import PluginError

from .foreign import content_reader


class _ForModels(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        """A title that repeats a field's name only costs a model tokens."""
        return False

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().dataclass_schema(schema), schema)

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().model_schema(schema), schema)

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().typed_dict_schema(schema), schema)


class _ForResults(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """Without the default, which tells a reader nothing and may be a credential."""
        return self.generate_inner(schema["schema"])

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        if isinstance(kind := schema.get("cls"), type) and content_reader(kind):
            raise TypeError("Results with content have no structured data.")
        return super().generate_inner(schema)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def _closed(derived: dict[str, Any], core: Any) -> dict[str, Any]:
    """Unless its class says otherwise: pydantic would drop a misspelt field without a word."""
    if "properties" in derived and not core.get("config", {}).get("extra_fields_behavior"):
        derived.setdefault("additionalProperties", False)
    return derived


class _Hint:
    """A hint as a cache key. `int | str` equals `str | int`, and some hints have no hash."""

    def __init__(self, hint: Any) -> None:
        self.hint = hint
        self._text = repr(hint)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Hint) and (self._text, self.hint) == (other._text, other.hint)


@lru_cache(1024)
def _adapter(key: _Hint) -> TypeAdapter[Any]:
    if sys.version_info < (3, 12):
        _admit_typed_dicts(key.hint, set())
    return TypeAdapter(key.hint)


def _admit_typed_dicts(hint: Any, seen: set[type]) -> None:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`, so each is given a twin."""
    for inner in (*typing.get_args(hint), *filter(None, [typing.get_origin(hint)])):
        _admit_typed_dicts(inner, seen)
    if not isinstance(hint, type) or hint in seen or hasattr(hint, "__get_pydantic_core_schema__"):
        return
    seen.add(hint)
    has_fields = hasattr(hint, "__dataclass_fields__") or issubclass(hint, dict | tuple)
    fields = typing.get_type_hints(hint, include_extras=True) if has_fields else {}
    for inner in fields.values():
        _admit_typed_dicts(inner, seen)
    if typing.is_typeddict(hint):
        _give_twin(hint, fields)


def _give_twin(original: Any, fields: Mapping[str, Any]) -> None:
    import typing_extensions

    marks: Any = {True: typing.Required, False: typing.NotRequired}
    marked = {
        name: hint
        if typing.get_origin(hint) in marks.values()
        else marks[name in original.__required_keys__][hint]
        for name, hint in fields.items()
    }
    twin = typing.cast(Any, typing_extensions.TypedDict)(original.__name__, marked)
    twin.__doc__, twin.__module__ = original.__doc__, original.__module__
    original.__get_pydantic_core_schema__ = lambda _, handler: handler.generate_schema(twin)


@lru_cache(1024)
def _schemas(keys: tuple[_Hint, ...], mode: JsonSchemaMode = "validation") -> str:
    schemas, shared = TypeAdapter.json_schemas(
        [(index, mode, _adapter(key)) for index, key in enumerate(keys)],
        schema_generator=_ForModels if mode == "validation" else _ForResults,
    )
    return json.dumps([list(schemas.values()), shared.get("$defs", {})])


def json_schemas(hints: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each parameter's schema, and the `$defs` that they share."""
    try:
        schemas, definitions = json.loads(_schemas(tuple(map(_Hint, hints.values()))))
    except Exception as error:
        if len(hints) > 1:
            for name, hint in hints.items():
                json_schemas({name: hint})
        name, hint = next(iter(hints.items()))
        reason = str(error).partition("\n")[0].partition(". Set ")[0]
        raise PluginError(
            f"its parameter {name!r} has the type {getattr(hint, '__name__', hint)}, which JSON "
            f"cannot express ({reason}). Use plain data, a dataclass or a pydantic model."
        ) from error
    return dict(zip(hints, schemas, strict=True)), definitions


def result_schemas(models: Iterable[type]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The schema of what each model writes, and the `$defs` that they share."""
    schemas, definitions = json.loads(_schemas(tuple(map(_Hint, models)), "serialization"))
    return schemas, definitions


def json_default(value: Any) -> dict[str, Any]:
    """The `default` keyword, unless the value has no JSON form."""
    try:
        data = json.loads(to_json(value))
        json.dumps(data, allow_nan=False)
    except ValueError:
        return {}
    return {"default": data}


def converter(hint: Any, lenient: bool) -> Callable[[Any], Any] | None:
    try:
        validate = _adapter(_Hint(hint)).validate_json
    except Exception:
        if lenient:
            return None
        raise
    # As JSON, since a strict model takes a date or an enum from nothing else.
    return lambda value: validate(to_json(value))
