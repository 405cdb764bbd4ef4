"""JSON Schema validation, which never fetches a `$ref`."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from hostcore.tree import MAX_DEPTH, plain
from hostcore_hookspecs.errors import HostcoreError

__all__ = ["Fault", "Validator", "check_data", "child", "validator"]

# jsonschema's own words for these leave out the limit, spell it as Python does, or quote items.
_WORDING = {
    "const": "is not {}",
    "enum": "is not one of {}",
    "minLength": "is shorter than {} characters",
    "maxLength": "is longer than {} characters",
    **dict.fromkeys(("minItems", "minProperties"), "has fewer than {} entries"),
    **dict.fromkeys(("maxItems", "maxProperties"), "has more than {} entries"),
    **dict.fromkeys(("items", "additionalItems", "unevaluatedItems"), "has too many items"),
}


class Fault(NamedTuple):
    """One way in which a value fails a schema."""

    instance_path: list[str | int]
    message: str


def _pattern(pattern: str) -> re.Pattern[str]:
    """A pattern that only JavaScript can read, such as `\\p{L}`, matches everything."""
    return re.compile("" if re.search(r"\\[pPk]|\(\?<\w|\[\^\]", pattern) else pattern)


@cache
def _adjusted(dialect: Any) -> Any:
    """A dialect that takes JavaScript's patterns, and for which 0.3 is a multiple of 0.1."""
    from fractions import Fraction

    from jsonschema import ValidationError, validators

    def matches(_: object, pattern: str, value: object, schema: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not _pattern(pattern).search(value):
            fault = schema.get("patternErrorMessage", f"does not match {pattern!r}")
            yield ValidationError(f"{value!r} {fault}")

    def divides(_: object, step: float, value: object, __: object) -> Iterator[Exception]:
        if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError(f"{value!r} is not a multiple of {step}")

    return validators.extend(dialect, {"pattern": matches, "multipleOf": divides})  # type: ignore[no-untyped-call]


class Validator:
    """A schema, checked unless `known` to be valid. Messages show `mask` in place of a value."""

    def __init__(
        self, schema: Mapping[str, Any], *, mask: str | None = None, known: bool = False
    ) -> None:
        from jsonschema import Draft202012Validator, FormatChecker, SchemaError, validators
        from referencing import Registry

        schema = plain(schema, ("The schema",))
        dialect: Any = validators.validator_for(schema, Draft202012Validator)
        try:
            if not known:
                patterns = FormatChecker(())
                patterns.checks("regex", re.error)(lambda pattern: bool(_pattern(str(pattern))))
                dialect.check_schema(schema, format_checker=patterns)
        except (SchemaError, RecursionError) as error:
            reason = getattr(error, "message", "it nests too deeply")
            raise HostcoreError(f"the JSON Schema is not valid: {reason}.") from error
        self._compiled = _adjusted(dialect)(schema, registry=Registry())
        self._mask = mask

    def is_valid(self, value: Any) -> bool:
        return next(self.iter_errors(value), None) is None

    def iter_errors(self, value: Any) -> Iterator[Fault]:
        from referencing.exceptions import Unresolvable

        try:
            for error in self._compiled.iter_errors(value):
                shown = self._mask or repr(error.instance)
                message = error.message.replace(repr(error.instance), shown, 1)
                if wording := _WORDING.get(error.validator):
                    limit = json.dumps(error.validator_value, ensure_ascii=False)
                    message = f"{shown} {wording.format(limit)}"
                yield Fault(list(error.absolute_path), message)
        except (Unresolvable, RecursionError):
            yield Fault([], "a $ref in its JSON Schema leads outside it, nowhere or in a circle")
        except re.error:
            pass  # JavaScript's own, in patternProperties. What comes after it goes unchecked.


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
