"""A function as a tool: its description, its schema, and how JSON becomes its arguments."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from inspect import Parameter as Kinds
from itertools import repeat
from pathlib import PurePath
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, NewType, Union, get_args, get_origin, get_type_hints

from hostcore import PluginError, Tool, ToolContext

from .results import failure
from .validation import MOST_FAULTS, cut, located, wrong_arguments

# Trying every style, as the library would, takes several times as long as the right one.
_STYLE = re.compile(
    r"^(?:(?P<GOOGLE>(?:Args|Arguments|Params|Parameters|Returns|Raises|Yields):[ \t]*$)"
    r"|(?P<NUMPYDOC>(?:Parameters|Returns|Raises|Yields)[ \t]*\n-{3,})"
    r"|(?P<REST>:(?:param|arg|returns?|raises)\b)"
    r"|(?P<EPYDOC>@(?:param|return|raise)\b))",
    re.MULTILINE,
)
_INDENTED = r".*(?:\n+[ \t].*)*\n*"
_TO_HEADING = r"(?s:.*?)(?=^\w[\w ]*\n-{3,}|\Z)"
# What describes the signature. The rest, such as a warning below it, is the description's.
_SIGNATURE = {
    "GOOGLE": rf"(?m)^(?:Args|Arguments|Params|Parameters|Returns|Raises|Yields):{_INDENTED}",
    "NUMPYDOC": rf"(?m)^(?:Parameters|Returns|Raises|Yields)[ \t]*\n-{{3,}}{_TO_HEADING}",
    "REST": rf"(?m)^:\w[^:\n]*:(?!`){_INDENTED}",
    "EPYDOC": rf"(?m)^@\w[^:\n]*:{_INDENTED}",
}


def documented(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    while isinstance(function, partial):
        function = function.func
    text = (inspect.getdoc(function) or "").strip()
    style = _STYLE.search(text)
    if not style:
        return text, {}
    from docstring_parser import DocstringStyle, ParseError, parse

    try:
        # The first line is exempt from dedenting, which would flatten a leading section.
        parsed = parse(f"\n{text}", DocstringStyle[str(style.lastgroup)])
    except (ParseError, IndexError):  # The second is for a field with no name, as in `::`.
        return text, {}
    notes = {p.arg_name: " ".join(p.description.split()) for p in parsed.params if p.description}
    return re.sub(_SIGNATURE[str(style.lastgroup)], "", text).strip(), notes


EMPTY = inspect.Parameter.empty
_NONE = type(None)
JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", _NONE: "null"}
_PLAIN_DEFAULTS = (str, int, float, bool)
_PLAIN_NAMES = {kind.__name__: kind for kind in (str, int, float, bool, ToolContext)}
_is_portable = re.compile(r"[A-Za-z0-9_]{1,64}").fullmatch


class Parameter(NamedTuple):
    name: str
    annotation: Any
    default: Any
    kind: Any

    @property
    def is_context(self) -> bool:
        return _without_none(self.annotation) is ToolContext

    @property
    def field(self) -> Any:
        """Its default, if that is pydantic's `Field(...)`."""
        return self.default if type(self.default).__name__ == "FieldInfo" else None

    @property
    def hint(self) -> Any:
        return Annotated[self.annotation, self.field] if self.field else self.annotation


def _without_none(annotation: Any) -> Any:
    if type(annotation) is not type and get_origin(annotation) in (Union, UnionType):
        others = [member for member in get_args(annotation) if member is not _NONE]
        return others[0] if len(others) == 1 else annotation
    return annotation


def parameters(function: Callable[..., Any], lenient: bool) -> list[Parameter]:
    """With `lenient`, as under an explicit schema, what cannot be read takes any value."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError as error:
        if lenient:
            return [Parameter("arguments", Any, EMPTY, inspect.Parameter.VAR_KEYWORD)]
        raise PluginError(f"{error}. Give it a schema.") from error
    fixed = fixed_keywords(function)
    free = (p for p in found if p.name not in fixed)
    return [
        Parameter(p.name, _hint(function, p.name, p.annotation, lenient), p.default, p.kind)
        for p in free
    ]


def fixed_keywords(function: Callable[..., Any]) -> set[str]:
    """What `partial` has bound, such as a key or a root folder: not a caller's to see or set."""
    names: set[str] = set()
    while isinstance(function := inspect.unwrap(function, stop=_is_partial), partial):
        names.update(function.keywords)
        function = function.func
    return names


def _is_partial(function: object) -> bool:
    return isinstance(function, partial)


def _hint(function: Callable[..., Any], name: str, annotation: Any, lenient: bool) -> Any:
    if annotation is EMPTY:
        return Any
    if type(annotation) is type:
        return annotation
    if type(annotation) is str and annotation in _PLAIN_NAMES:
        return _PLAIN_NAMES[annotation]
    # One at a time: the return type, which we can do without, may exist for type checkers alone.
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    names = {"ToolContext": ToolContext}
    try:
        return get_type_hints(holder, _globals(function), names, include_extras=True)["hint"]
    except Exception as error:
        if lenient:
            return Any
        raise PluginError(
            f"the type of its parameter {name!r} cannot be resolved ({error}). Define "
            "or import it at the top of the module, outside `if TYPE_CHECKING`."
        ) from error


def _globals(function: Any) -> dict[str, Any]:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    module = sys.modules.get(function.__module__)
    return getattr(function, "__globals__", None) or (vars(module) if module else {})


def _plain_schema(hint: Any) -> dict[str, Any] | None:
    """What pydantic gives for the commonest hints, which are not worth its import."""
    inner = _without_none(hint)
    if inner is Any:
        return {}
    if type(inner) is not type or inner not in JSON_TYPES:
        return None
    schema = {"type": JSON_TYPES[inner]}
    return schema if inner is hint else {"anyOf": [schema, {"type": "null"}]}


def described(tool: Tool) -> tuple[str, Mapping[str, Any]]:
    """The tool's description and schema: as given, else from its function."""
    description, notes = documented(tool.fn)
    schema = tool.schema
    if schema is None:
        schema = _schema(parameters(tool.fn, lenient=False), notes)
    return tool.description or description, {"type": "object", **schema}


def is_record(kind: Any) -> bool:
    """Whether it is a pydantic model, a dataclass or a TypedDict."""
    marks = ("__pydantic_serializer__", "__dataclass_fields__", "__required_keys__")
    return isinstance(kind, type) and any(hasattr(kind, mark) for mark in marks)


def unaliased(hint: Any) -> Any:
    """What a `NewType` or the alias of a `type` statement stands for; any other hint itself."""
    if isinstance(hint, NewType):
        return hint.__supertype__
    with suppress(Exception):  # Its value is computed now, and may name what only checkers see.
        if type(hint).__name__ == "TypeAliasType":
            return hint.__value__
    return hint


def returned_record(function: Callable[..., Any]) -> Any:
    """The function's return type, if that is a record; else None."""
    while isinstance(function, partial):
        function = function.func
    typed = function if inspect.isroutine(function) else type(function).__call__
    annotation = getattr(typed, "__annotations__", {}).get("return")
    if annotation is None:
        return None
    hint = _hint(typed, "return", annotation, lenient=True)
    if get_origin(hint := unaliased(hint)) is Annotated:
        hint = unaliased(get_args(hint)[0])
    return hint if is_record(get_origin(hint) or hint) else None


def _schema(found: list[Parameter], notes: Mapping[str, str]) -> dict[str, Any]:
    given = [parameter for parameter in found if not parameter.is_context]
    schemas = {parameter.name: _plain_schema(parameter.hint) for parameter in given}
    definitions: dict[str, Any] = {}
    if rich := {p.name: p.hint for p in given if schemas[p.name] is None}:
        from .rich_types import json_schemas

        derived, definitions = json_schemas(rich)
        schemas.update(derived)
    schema: dict[str, Any] = {"properties": {}, "required": [], "additionalProperties": False}
    for parameter in given:
        name, own = parameter.name, dict(schemas[parameter.name] or {})
        if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
            raise PluginError(f"*{name} cannot be given by name. Take a list instead.")
        if parameter.kind is inspect.Parameter.VAR_KEYWORD:
            schema["additionalProperties"] = own or True
            continue
        if not _is_portable(name):
            raise PluginError(f"vendors take only ASCII names up to 64 long. Rename {name!r}.")
        if name in notes:
            own.setdefault("description", notes[name])
        field = parameter.field
        if field.is_required() if field else parameter.default is EMPTY:
            schema["required"].append(name)
        elif not field:
            own.update(_default(parameter.default))
        schema["properties"][name] = own
    if not schema["required"]:
        del schema["required"]
    return {**schema, "$defs": definitions} if definitions else schema


def _default(value: Any) -> dict[str, Any]:
    if type(value) in JSON_TYPES and (type(value) is not float or value - value == 0):
        return {"default": value}
    from .rich_types import json_default

    return json_default(value)


def converter(hint: Any, lenient: bool) -> Callable[[Any], Any] | None:
    """What turns valid JSON into a value of the hinted type; None if it is one already."""
    if _plain_schema(hint) is None:
        from . import rich_types

        return rich_types.converter(hint, lenient)
    return {int: _as_int, float: _as_float}.get(_without_none(hint))


# JSON Schema takes 1.0 as an integer and 1 as a number.
def _as_int(value: Any) -> Any:
    return int(value) if type(value) is float and value.is_integer() else value


def _as_float(value: Any) -> Any:
    return float(value) if type(value) is int else value


class Binder:
    """The step from valid JSON to a function's arguments, as the types that it asks for."""

    def __init__(self, name: str, function: Callable[..., Any], raw: bool) -> None:
        self._name = name
        self._function = function
        self._raw = raw
        found = [] if raw else parameters(function, lenient=True)
        self._fixed = set() if raw else fixed_keywords(function)
        self._contexts = [p.name for p in found if p.is_context]
        self.takes_context = raw or bool(self._contexts)
        given = [p for p in found if not p.is_context and p.kind is not Kinds.VAR_POSITIONAL]
        self._converters = {p.name: converter(p.hint, lenient=True) for p in given}
        rest = next((p.name for p in given if p.kind is Kinds.VAR_KEYWORD), None)
        self._convert_rest = self._converters.pop(rest) if rest else None
        self._fields = {p.name: p.field for p in given if p.field}
        self._defaults = {p.name: p.default for p in given if type(p.default) in _PLAIN_DEFAULTS}
        self._positional = [p for p in found if p.kind is Kinds.POSITIONAL_ONLY]

    def converted(self, args: dict[str, Any]) -> dict[str, Any]:
        if self._fixed and (taken := self._fixed & args.keys()):
            raise wrong_arguments(self._name, [f"{name}: it is no argument" for name in taken])
        values = args.copy()
        for name, value in args.items():
            convert = self._converters.get(name, self._convert_rest)
            if convert is None or (convert is _as_int and type(value) is int):
                continue
            try:
                values[name] = convert(value)
            except (ValueError, OverflowError) as error:
                raise wrong_arguments(self._name, _conversion_faults(name, error)) from error
            except Exception as error:  # From the type's own code, such as `__post_init__`.
                raise failure(self._name, error) from error
        for name in self._fields:
            if name not in values:
                values[name] = self._fields[name].get_default(call_default_factory=True)
        return values

    def as_received(
        self, filled: dict[str, Any], args: dict[str, Any], values: dict[str, Any]
    ) -> dict[str, Any]:
        """For rules: `args` with the schema's defaults, corrected to what the function gets."""
        seen = filled.copy()
        for name, value in {**self._defaults, **values}.items():
            if value is not args.get(name):
                seen[name] = _as_data(value, seen.get(name))
        return seen

    def bound(self, values: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        if self._raw:
            return partial(self._function, values, context)
        for name in self._contexts:
            values[name] = context
        if not self._positional:
            return partial(self._function, **values)
        leading = [values.pop(p.name, p.default) for p in self._positional]
        return partial(self._function, *leading, **values)


def _as_data(value: Any, sent: Any) -> Any:
    """A converted value as JSON data. A part with no plain form, such as a date, is as `sent`."""
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, _PLAIN_DEFAULTS):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset) and not isinstance(sent, dict):
        is_paired = isinstance(sent, list | tuple) and len(sent) == len(value)
        return list(map(_as_data, value, sent if is_paired else repeat(None)))
    if isinstance(sent, dict):
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        return {key: _as_data(fields.get(key), item) for key, item in sent.items()}
    return value if sent is None and type(value) is dict else sent


def _conversion_faults(name: str, error: Exception) -> list[str]:
    if not hasattr(error, "errors"):
        return [located([name], str(error))]
    details = error.errors()
    return [located((name, *d["loc"]), cut(d["msg"])) for d in details[:MOST_FAULTS]]
