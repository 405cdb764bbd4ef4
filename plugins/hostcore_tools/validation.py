"""Holding arguments and results to their schemas, with errors that a model can act on."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from hostcore import (
    HostcoreError,
    ToolArgumentsError,
    ToolError,
    ToolFailedError,
    schemas,
)
from hostcore.text import did_you_mean

from .iterators import IsStopped
from .results import structured

MOST_FAULTS = 10
_LONGEST = 300


def compiled(schema: Mapping[str, Any], mask: str | None = None, **options: Any) -> Any:
    """jsonschema-rs, since every call is checked. Nothing is fetched, and patterns are ECMA's."""
    from jsonschema_rs import validator_for

    try:
        return validator_for(dict(schema), mask=mask, offline=True, **options)
    except Exception as error:
        reason = getattr(error, "message", error)
        raise HostcoreError(f"the JSON Schema is not valid: {reason}") from error


def _compiled(name: str, flag: str, schema: Mapping[str, Any], mask: str | None = None) -> Any:
    try:
        return compiled(schema, mask)
    except HostcoreError as error:
        raise ToolError(f"The tool {name!r} cannot be called: in its {flag}, {error}") from error


def _compiled_in_part(schema: Mapping[str, Any]) -> Any:
    """A check of as much of a server's schema as can be compiled. The server judges the rest."""
    shared = {key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema}

    def attempt(part: Mapping[str, Any]) -> Any:
        with suppress(HostcoreError):
            return compiled(part, validate_formats=False)
        return None

    if whole := attempt(schema):
        return whole
    shared = shared if attempt(shared) else {}
    fields = schema.get("properties", {}).items()
    usable = {name: f for name, f in fields if attempt({**shared, "properties": {name: f}})}
    part = {**shared, "properties": usable, "required": schema.get("required", [])}
    return attempt(part) or compiled({})


def _is_overlap(error: Any) -> bool:
    """Whether a value only fits several of a `oneOf`, which a server may tell apart by `format`."""
    from jsonschema_rs import ValidationErrorKind

    branches = getattr(error.kind, "context", ())
    return isinstance(error.kind, ValidationErrorKind.OneOfMultipleValid) or any(
        all(map(_is_overlap, branch)) for branch in branches
    )


class Validator:
    """The check of one tool's arguments. A server checks those of an `is_remote` tool again."""

    def __init__(
        self,
        name: str,
        schema: Mapping[str, Any],
        takes_null: bool = False,
        is_remote: bool = False,
    ) -> None:
        self._name = name
        self._schema = schema
        self._takes_null = takes_null
        self._is_remote = is_remote
        self._compiled = (
            _compiled_in_part(schema) if is_remote else _compiled(name, "schema", schema)
        )

    def check(self, args: dict[str, Any]) -> None:
        try:
            schemas.check_data(args.values())
            if self._compiled.is_valid(args):
                return
            if self._takes_null:
                schema = self._schema
                optional = {*schema.get("properties", ())} - {*schema.get("required", ())}
                args = {k: v for k, v in args.items() if v is not None or k not in optional}
                if self._compiled.is_valid(args):
                    return
            if self._is_remote and (
                all(map(_is_overlap, self._compiled.iter_errors(args))) or self._fits_in_ascii(args)
            ):
                return
            errors = islice(self._compiled.iter_errors(args), MOST_FAULTS)
            faults = [fault for error in errors for fault in self._faults(error)]
        except ValueError as error:
            faults = [f"they must be JSON data ({error})"]
        raise wrong_arguments(self._name, faults[:MOST_FAULTS], self._usage())

    def _fits_in_ascii(self, args: dict[str, Any]) -> bool:
        """Whether only letters such as é are at fault, which a server's own `\\w` may take."""
        with suppress(TypeError):
            text = re.sub(r"[^\W\0-\x7f]", "a", json.dumps(args, ensure_ascii=False))
            return "\\w" in str(self._schema) and self._compiled.is_valid(json.loads(text))
        return False

    def _faults(self, error: Any) -> Iterator[str]:
        if branches := getattr(error.kind, "context", None):
            # Of an optional value or a union, only the branch of the right type explains much.
            depth = len(error.instance_path)
            near = [b for b in branches if not any(_is_wrong_type(e, depth) for e in b)]
            if len(near) == 1:
                yield from (fault for inner in near[0] for fault in self._faults(inner))
                return
            reasons = dict.fromkeys(cut(b[0].message) for b in near or branches if b)
            message = f"{cut(error.message)}: {', and '.join(islice(reasons, 4))}"
        else:
            message = cut(error.message)
        if not error.instance_path:
            for name in getattr(error.kind, "unexpected", ())[:3]:
                if near_names := did_you_mean(name, self._schema.get("properties", ())):
                    message = f"{message}{'' if message[-1] == '?' else '.'}{near_names}"
        yield located(error.instance_path, message)

    def _usage(self) -> str:
        if not self._schema.get("properties"):
            return ""
        return f" It takes {cut(type_name(self._schema, self._schema), 1000)}."


def _is_wrong_type(error: Any, depth: int) -> bool:
    return len(error.instance_path) == depth and error.schema_path[-1:] == ["type"]


def type_name(schema: Any, root: Mapping[str, Any] | None = None, depth: int = 3) -> str:
    """A schema in a few words. `root` holds the `$defs` that it may refer to."""
    if not isinstance(schema, Mapping):
        return "any"
    if "$ref" in schema:
        name = str(schema["$ref"]).rpartition("/")[2]
        others = dict((root or {}).get("$defs", {}))
        target = others.pop(name, None)  # Inside itself, it is only named.
        return type_name(target, {"$defs": others}, depth - 1) if target and depth > 0 else name
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(type_name(branch, root, depth) for branch in branches)
    if schema.get("properties"):
        required = schema.get("required", ())
        fields = (
            f"{name}{'' if name in required else '?'}: {type_name(field, root, depth)}"
            for name, field in schema["properties"].items()
        )
        return f"{{{', '.join(fields)}}}"
    kind = schema.get("type", "any")
    if kind == "array" and schema.get("items"):
        return f"[{type_name(schema['items'], root, depth)}, ...]"
    return str(schema.get("format", kind)) if isinstance(kind, str) else " | ".join(kind)


def cut(text: str, length: int = _LONGEST) -> str:
    """Messages start with the value, which may be huge, and end with the rule."""
    return text if len(text) <= length else f"{text[: length // 3]} … {text[-2 * length // 3 :]}"


def located(path: Sequence[str | int], message: str) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"{cut(place.removeprefix('.'))}: {message}" if place else message


def wrong_arguments(name: str, faults: Iterable[str], usage: str = "") -> ToolArgumentsError:
    listed = "".join(f"\n- {fault}" for fault in faults)
    return ToolArgumentsError(
        f"The arguments of the tool {name!r} are wrong:{listed}\n"
        f"Correct them and call again.{usage}"
    )


class OutputCheck:
    """The check of one tool's results against its `output_schema`."""

    def __init__(self, name: str, schema: Mapping[str, Any]) -> None:
        self._name = name
        # Masked: a result that is refused must not reach the caller inside the message.
        self._compiled = _compiled(name, "output_schema", schema, mask="the value")

    def __call__(self, result: Any, is_stopped: IsStopped) -> None:
        data = structured(result, is_stopped)
        try:
            schemas.check_data([data])
            if self._compiled.is_valid(data):
                return
            error = next(self._compiled.iter_errors(data))
            fault = located(error.instance_path, cut(error.message))
        except ValueError as error:
            fault = f"it must be JSON data ({error})"
        raise ToolFailedError(
            f"The tool {self._name!r} ran, but its result does not fit its output_schema: "
            f"{fault}. The fault is the tool's: tell its author."
        )
