"""What vendors refuse in a tool's schema, by their references and the errors that people report."""

import json
import re

from jsonschema_rs import Draft202012Validator

_NAMES = {"gemini": r"[A-Za-z_][A-Za-z0-9_]{0,63}", "anthropic": r"[A-Za-z0-9_.-]{1,64}"}
_NOT_AT_THE_ROOT = {"anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref"}
_NOT_FOR_GEMINI = {"oneOf", "allOf", "const", "not", "$ref", "$defs", "$schema", "exclusiveMinimum"}


def _schemas(schema):
    yield schema
    if isinstance(schema, dict):
        inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            inner += schema.get(keyword, ())
        inner += [schema["items"]] if "items" in schema else []
        inner += [rest] if isinstance(rest := schema.get("additionalProperties"), dict) else []
        for each in inner:
            yield from _schemas(each)


def fault(root, vendor):
    """Why `vendor` would refuse the request; None if it would not."""
    try:
        json.dumps(root, allow_nan=False, ensure_ascii=False).encode()
        Draft202012Validator(root, offline=True)
    except ValueError as error:
        return f"it is no JSON Schema: {error}"
    if root.get("type") != "object" or "properties" not in root or root.keys() & _NOT_AT_THE_ROOT:
        return "the root must be a plain object"
    return next(filter(None, (_fault(s, root, vendor) for s in _schemas(root))), None)


def _fault(schema, root, vendor):
    if not isinstance(schema, dict):
        return "a schema must be an object"
    names, kind = schema.get("properties", {}), schema.get("type", "")
    if not all(re.fullmatch(_NAMES.get(vendor, "(?s).*"), name) for name in names):
        return "a property has a wrong name"
    if "array" in kind and "items" not in schema:
        return "an array lacks items"
    if re.search(r"\\[pP]|\(\?[=!<]", schema.get("pattern", "")):
        return "a pattern is no regex"
    if "$ref" in schema and schema["$ref"].removeprefix("#/$defs/") not in root.get("$defs", ()):
        return "a reference leads nowhere"
    if vendor == "gemini":
        if schema.keys() & _NOT_FOR_GEMINI or isinstance(kind, list):
            return "a keyword is unknown"
        if not all(value and isinstance(value, str) for value in schema.get("enum", ())):
            return "an enum takes only text"
        if not names.keys() >= {*schema.get("required", ())}:
            return "a required property is not defined"
    return None
