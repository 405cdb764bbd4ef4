"""What a forged tool's definition holds, and the checks that need nothing to run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from hostcore import ForgeError, schemas
from hostcore.text import did_you_mean

from .references import check_references

if TYPE_CHECKING:
    from jsonschema_rs import Validator

MAX_CHARACTERS = 1_000_000
_NAME = "[A-Za-z_][A-Za-z0-9_-]{0,63}"
_TOOL_NAME = {"type": "string", "pattern": f"^{_NAME}$"}
_PLAIN_KEYWORDS = {"$schema", "$defs", "title", "description", "type", "properties", "required"}

_STEP = {
    "type": "object",
    "properties": {"tool": _TOOL_NAME, "input": {"type": ["object", "string"]}, "id": _TOOL_NAME},
    "required": ["tool"],
    "additionalProperties": False,
}
_TEST = {
    "type": "object",
    "properties": {"input": {"type": "object"}, "output": {}},
    "required": ["input", "output"],
    "additionalProperties": False,
}
FIELDS: dict[str, dict[str, Any]] = {
    "name": {**_TOOL_NAME, "description": "A name that no tool has."},
    "description": {"type": "string", "minLength": 1, "description": "What the tool does."},
    "input_schema": {"type": "object", "description": "The arguments' JSON Schema."},
    "output_schema": {"type": "object", "description": "The result's JSON Schema."},
    "tests": {
        "type": "array",
        "items": _TEST,
        "minItems": 1,
        "maxItems": 100,
        "description": "Calls that are really run, each with the exact result that it must give.",
    },
    "steps": {
        "type": "array",
        "items": _STEP,
        "minItems": 1,
        "maxItems": 100,
        "description": "Tools to call in order. In a step's input, '$input.NAME' is an argument, "
        "'$steps.ID.KEY' part of an earlier step's result and '$prev' the last result; inside "
        "text, write '${input.NAME}'. Give either steps or code.",
    },
    "output": {"description": "With steps: the result, by default '$prev'."},
    "code": {
        "type": "string",
        "description": "Python that defines run(...), which gets the arguments by name and "
        "returns JSON data. It has no files or network. Give either steps or code.",
    },
    "tools": {
        "type": "array",
        "items": _TOOL_NAME,
        "maxItems": 100,
        "description": "With code: the tools that it may call, as call_tool('NAME', {...}).",
    },
}
SCHEMA = {
    "type": "object",
    "properties": FIELDS,
    "required": ["name", "description", "input_schema", "tests"],
}


def compiled(schema: Mapping[str, Any], mask: str | None = None) -> Validator:
    """A validator from jsonschema-rs, which also checks each call's arguments.

    Models write these schemas, and with Python's patterns a careless one could stall the loop.
    """
    from jsonschema_rs import validator_for

    return validator_for(dict(schema), mask=mask, offline=True)


@cache
def _validator() -> Validator:
    return compiled(SCHEMA, mask="its value")


def tools_used(definition: Mapping[str, Any]) -> list[str]:
    """The catalog tools that a definition calls; none, if it is not in a form known here."""
    try:
        names = [step["tool"] for step in definition.get("steps", ())]
        return list(dict.fromkeys(map(str, [*names, *definition.get("tools", ())])))
    except (KeyError, TypeError):
        return []


def arguments_schema(definition: Mapping[str, Any]) -> dict[str, Any]:
    """An argument that `run` does not take is the caller's mistake, not the code's failure."""
    schema = {"type": "object", **definition["input_schema"]}
    if "code" in definition and "properties" in schema and schema.keys() <= _PLAIN_KEYWORDS:
        schema["additionalProperties"] = False
    return schema


def shape_problem(definition: Mapping[str, Any]) -> str | None:
    """Why this release cannot run a definition. Further fields, a newer one's, do no harm."""
    name = definition.get("name")
    if isinstance(name, str) and not re.fullmatch(_NAME, name):
        return "its name must be up to 64 ASCII letters, digits, _ or -, and start with a letter"
    for error in _validator().iter_errors(definition):
        place = ".".join(map(str, error.instance_path))
        return f"{place}: {error.message:.300}" if place else error.message
    if ("steps" in definition) == ("code" in definition):
        return "it needs exactly one of `steps` and `code`"
    for field, companion in (("tools", "code"), ("output", "steps")):
        if field in definition and companion not in definition:
            return f"`{field}` goes only with `{companion}`"
    if definition["input_schema"].get("type", "object") != "object":
        return "its input_schema must have the type `object`, since arguments go by name"
    return None


def checked(given: object) -> dict[str, Any]:
    """A detached copy of a new definition, or a `ForgeError` that says what to mend."""
    if not isinstance(given, Mapping):
        raise ForgeError(f"A definition is a mapping, not a {type(given).__name__}.")
    try:
        text = json.dumps(dict(given), allow_nan=False, ensure_ascii=False)
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters")
        definition: dict[str, Any] = json.loads(text.encode())
        schemas.check_data([definition])
        _check(definition)
    except (TypeError, ValueError, RecursionError) as error:
        name = f" of {given['name']!r:.80}" if "name" in given else ""
        end = "" if str(error).endswith((".", "?")) else "."
        raise ForgeError(f"The definition{name} is not valid: {error}{end}") from None
    return definition


def _check(definition: dict[str, Any]) -> None:
    for field in definition.keys() - FIELDS.keys():
        advice = did_you_mean(field, FIELDS) or f" There are: {', '.join(FIELDS)}"
        raise ValueError(f"there is no field {field!r:.80}.{advice}")
    if problem := shape_problem(definition):
        raise ValueError(problem)
    for field in ("input_schema", "output_schema"):
        try:
            compiled(definition.get(field, {}))
        except Exception as error:  # The library's errors share no base class.
            reason = getattr(error, "message", error)
            raise ValueError(f"{field}: the JSON Schema is not valid: {reason}") from None
    if definition["name"] in tools_used(definition):
        raise ValueError("it would call itself. Break the cycle")
    if "steps" in definition:
        check_references(definition)
