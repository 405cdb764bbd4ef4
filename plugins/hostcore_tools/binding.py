"""From valid JSON arguments to a function's own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import Parameter as Kinds
from typing import Any

from hostcore import ToolContext

from .results import failure
from .signatures import converter, fixed_keywords, parameters
from .validation import MOST_FAULTS, cut, located, wrong_arguments


class Binder:
    """Gives a function its arguments, as the types that it asks for."""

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
        self._positional = [p for p in found if p.kind is Kinds.POSITIONAL_ONLY]

    def converted(self, args: dict[str, Any]) -> dict[str, Any]:
        if self._fixed and (taken := self._fixed & args.keys()):
            raise wrong_arguments(self._name, [f"{name}: it is no argument" for name in taken])
        values = {}
        for name, value in args.items():
            convert = self._converters.get(name, self._convert_rest)
            try:
                values[name] = convert(value) if convert else value
            except (ValueError, OverflowError) as error:
                raise wrong_arguments(self._name, _conversion_faults(name, error)) from error
            except Exception as error:  # From the type's own code, such as `__post_init__`.
                raise failure(self._name, error) from error
        for name, field in self._fields.items():
            if name not in values:
                values[name] = field.get_default(call_default_factory=True)
        return values

    def bound(self, values: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        if self._raw:
            return partial(self._function, values, context)
        for name in self._contexts:
            values[name] = context
        if not self._positional:
            return partial(self._function, **values)
        leading = [values.pop(p.name, p.default) for p in self._positional]
        return partial(self._function, *leading, **values)


def _conversion_faults(name: str, error: Exception) -> list[str]:
    if not hasattr(error, "errors"):
        return [located([name], str(error))]
    details = error.errors()
    return [located((name, *d["loc"]), cut(d["msg"])) for d in details[:MOST_FAULTS]]
