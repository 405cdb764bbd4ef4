"""What a tool returned or raised, as callers get it."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Mapping, Set, ValuesView
from typing import Any

from hostcore import ToolFailedError, ToolResult


def failure(name: str, error: BaseException) -> ToolFailedError:
    return ToolFailedError(f"The tool {name!r} failed: {_described(error)}")


def _described(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # Its own message only counts the errors.
        return "; ".join(map(_described, error.exceptions[:5]))
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def jsonable(value: Any) -> Any:
    """Bytes become base64, numbers that JSON lacks become text, and so do unknown objects."""
    if value is None or type(value) in (str, int, bool):
        return value
    try:
        try:
            text = json.dumps(value, default=_plain)
        except TypeError:  # A key that JSON lacks, such as a date.
            text = json.dumps(_with_text_keys(value))
        return json.loads(text, parse_constant=str)
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolFailedError(f"The tool's result has no JSON form: {error}") from error


def _plain(value: Any) -> Any:
    """One step towards JSON. Bytes are not left to pydantic, whose base64 is the URL alphabet."""
    if isinstance(value, bytes | bytearray | memoryview):
        from base64 import b64encode

        return b64encode(value).decode()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set | ValuesView):
        return list(value)
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "__pydantic_serializer__"):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=str)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else json.dumps(key) for key in map(jsonable, value))
        return dict(zip(keys, map(_with_text_keys, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return list(map(_with_text_keys, value))
    is_scalar = value is None or isinstance(value, str | int | float)
    return value if is_scalar else _with_text_keys(_plain(value))


def encodable(text: str) -> str:
    """Python spells a file name that is not UTF-8 with surrogates, which nothing can send on."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def as_result(value: Any) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    data = jsonable(value)
    if data is None:
        return ToolResult()
    if isinstance(data, str):
        return ToolResult([{"type": "text", "text": encodable(data)}])
    written = json.dumps(data, ensure_ascii=False)
    text = encodable(written)
    return ToolResult(
        [{"type": "text", "text": text}], data if text == written else json.loads(text)
    )
