"""JSON Schema validation, which never fetches a `$ref`."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from hostcore.tree import MAX_DEPTH
from hostcore_hookspecs.errors import HostcoreError

__all__ = ["Fault", "Validator", "check_data", "child", "validator"]

# The messages of these keywords quote parts of the value, which a mask would miss.
_QUOTING = ("items", "additionalItems", "unevaluatedItems")


class Fault(NamedTuple):
    """One way in which a value fails a schema."""

    instance_path: list[str | int]
    message: str


def _pattern(_: object, pattern: str, value: object, __: object) -> Iterator[Exception]:
    """A pattern that only JavaScript can read, such as `\\p{L}`, goes unchecked."""
    from jsonschema import ValidationError

    with suppress(re.error):
        if isinstance(value, str) and not re.search(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")


@cache
def _lenient(dialect: Any) -> Any:
    from jsonschema.validators import extend

    return extend(dialect, {"pattern": _pattern})  # type: ignore[no-untyped-call]


class Validator:
    """A schema, checked unless `known` to be valid. Messages show `mask` in place of a value."""

    def __init__(
        self, schema: Mapping[str, Any], *, mask: str | None = None, known: bool = False
    ) -> None:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        dialect: Any = validators.validator_for(schema, Draft202012Validator)
        try:
            if not known:
                dialect.check_schema(dict(schema), format_checker=None)
        except (SchemaError, RecursionError) as error:
            reason = getattr(error, "message", "it nests too deeply")
            raise HostcoreError(f"the JSON Schema is not valid: {reason}") from error
        self._compiled = _lenient(dialect)(dict(schema), registry=Registry())
        self._mask = mask

    def is_valid(self, value: Any) -> bool:
        return next(self.iter_errors(value), None) is None

    def iter_errors(self, value: Any) -> Iterator[Fault]:
        from referencing.exceptions import Unresolvable

        try:
            for error in self._compiled.iter_errors(value):
                message = error.message
                if self._mask and error.validator in _QUOTING:
                    message = f"{self._mask} has more items than are allowed"
                elif self._mask:
                    message = message.replace(repr(error.instance), self._mask, 1)
                yield Fault(list(error.absolute_path), message)
        except Unresolvable as error:
            yield Fault([], f"its JSON Schema refers to {error.ref!r}, which is not inside it")


validator = Validator


def child(schema: Mapping[str, Any], step: str | int) -> Mapping[str, Any]:
    """The schema of one field or item, as far as plain `properties` and `items` say."""
    if isinstance(step, int):
        inner = schema.get("items")
    else:
        inner = schema.get("properties", {}).get(step, schema.get("additionalProperties"))
    return inner if isinstance(inner, Mapping) else {}


def check_data(values: Iterable[Any], room: int = MAX_DEPTH) -> None:
    """Raise `ValueError` for what a validator must not be given.

    It would overflow its stack on endless nesting, and read NaN as null.
    """
    for value in values:
        kind = type(value)
        if kind is str or kind is int:
            continue
        if isinstance(value, (dict, list, tuple)):
            if not room:
                raise ValueError(f"nested at most {MAX_DEPTH} levels deep")
            check_data(value.values() if isinstance(value, dict) else value, room - 1)
        elif isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{value} is no JSON number")
