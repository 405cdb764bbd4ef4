"""Definitions of forged tools: their fields, their checks, and `$input.a`-style references."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from hostcore import ForgeError, schemas
from hostcore.text import did_you_mean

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


MAX_FILLED_CHARACTERS = 16_000_000
_PATH = r"(?:input|steps|prev)(?:\.[^.\s{}$]+)*"
_WHOLE = re.compile(rf"\$({_PATH})")
_IN_TEXT = re.compile(rf"\$\$(?=\{{|input|steps|prev)|\$\{{({_PATH})\}}")
_INDEX = re.compile("[0-9]{1,9}")
_ABSENT: Any = object()
_as_json = json.JSONEncoder(ensure_ascii=False).encode


class UnresolvedError(Exception):
    """A reference leads nowhere, or to too much."""


def _paths(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        whole = _WHOLE.fullmatch(template)
        yield from filter(None, [whole[1]] if whole else _IN_TEXT.findall(template))
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _paths(item)


def step_id(step: Mapping[str, Any]) -> str:
    return str(step.get("id", step["tool"]))


def check_references(definition: Mapping[str, Any]) -> None:
    """Raise `ValueError` for a reference that no call could satisfy."""
    known = {"input": definition["input_schema"].get("properties"), "steps": []}

    def check(template: Any, place: str) -> None:
        for path in _paths(template):
            root, *names = path.split(".")
            if root == "prev" and not known["steps"]:
                raise ValueError(f"{place} uses $prev, but no step comes before it")
            if names and known.get(root) is not None and names[0] not in known[root]:
                kind = "argument" if root == "input" else "earlier step"
                near = did_you_mean(names[0], known[root])
                raise ValueError(
                    f"{place} uses ${path}, but no {kind} is named {names[0]!r}.{near}"
                )

    for number, step in enumerate(definition["steps"], 1):
        check(step.get("input"), f"step {number}")
        if "id" in step and step["id"] in known["steps"]:
            raise ValueError(f"two steps have the id {step['id']!r}")
        known["steps"].append(step_id(step))
    check(definition.get("output"), "output")


class TemplateFiller:
    """One template's filler. The values put in are never searched for references themselves."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._room = MAX_FILLED_CHARACTERS

    def filled(self, template: Any, may_omit: bool = False) -> Any:
        """With `may_omit`, a reference to an argument that was left out gives `_ABSENT`."""
        if isinstance(template, str):
            if whole := _WHOLE.fullmatch(template):
                return self._copy_of(whole[1], may_omit)
            return _IN_TEXT.sub(self._text, template)
        if isinstance(template, dict):
            return {
                key: value
                for key, item in template.items()
                if (value := self.filled(item, True)) is not _ABSENT
            }
        return [self.filled(item) for item in template] if isinstance(template, list) else template

    def _text(self, match: re.Match[str]) -> str:
        value = self._copy_of(match[1]) if match[1] else "$"
        return value if isinstance(value, str) else _as_json(value)

    def _at(self, path: str) -> Any:
        value: Any = self._values
        for name in path.split("."):
            if isinstance(value, list) and _INDEX.fullmatch(name) and int(name) < len(value):
                value = value[int(name)]
            elif isinstance(value, dict) and name in value:
                value = value[name]
            else:
                return _ABSENT
        return value

    def _copy_of(self, path: str, may_omit: bool = False) -> Any:
        if (value := self._at(path)) is _ABSENT:
            if may_omit and path.startswith("input."):
                return _ABSENT
            raise UnresolvedError(f"${path} has no value")
        text = str(value) if type(value) is int else _as_json(value)
        self._room -= len(text)
        if self._room < 0:
            raise UnresolvedError(
                f"its references give more than {MAX_FILLED_CHARACTERS:,} characters"
            )
        return json.loads(text) if isinstance(value, dict | list) else value
