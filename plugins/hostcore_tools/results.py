"""What a tool returned or raised, as callers get it."""

from __future__ import annotations

import asyncio
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from io import BytesIO
from itertools import islice
from typing import Any, TypeAlias

from hostcore import HostcoreError, ToolFailedError, ToolResult
from hostcore.masking import masked_data

from .iterators import PIECE, SCALARS, IsStopped, drained, is_iterator, is_small, listed, never

_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_SEARCH = 1_000_000
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class DataResult(ToolResult):
    """A result that was made from a plain value, so its text only spells that value."""


class BytesResult(DataResult):
    """A result that was made from bytes, so its text is their base64."""


class Base64(str):
    """Bytes that came from another process, as JSON spells them."""


BYTES = (bytes, bytearray, memoryview, BytesIO, Base64)

Spell: TypeAlias = Callable[[bytes], str]
"""What gives the text that stands for bytes. It is the last to see them as they are."""


def base64_of(data: bytes) -> str:
    return b64encode(data).decode()  # pydantic's has the alphabet of URLs.


def failure(name: str, error: BaseException) -> ToolFailedError:
    return ToolFailedError(f"The tool {name!r} failed: {_described(error)}")


def _described(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # Its own message only counts the errors.
        return "; ".join(map(_described, error.exceptions[:5]))
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class _Conversion:
    """One value's way to JSON data and text, in steps so short that the loop runs between them.

    With `attached`, images and other content go there, and leave a note in their place.
    """

    def __init__(
        self, is_stopped: IsStopped, spell: Spell, attached: list[Any] | None = None
    ) -> None:
        self._is_stopped = is_stopped
        self._spell = spell
        self._attached = attached
        self._count = 0
        # The large lists and dicts by id, each kept alive, with the number of values below it.
        self._large: dict[int, tuple[object, int]] = {}

    def data(self, value: Any) -> Any:
        kind, before = type(value), self._count
        made: Any
        if kind is dict:
            made = value.copy()
            for key, item in made.items():
                if type(key) is not str:
                    return self.data(self._with_text_keys(made))
                if type(item) not in _AS_THEY_ARE:
                    made[key] = self.data(item)
        elif kind is list or kind is tuple:
            made = [item if type(item) in _AS_THEY_ARE else self.data(item) for item in value]
        elif kind is float:
            return value if value - value == 0 else json.dumps(value)
        else:
            return value if kind in _AS_THEY_ARE else self._other(value)
        self._count += len(made) + 1
        if self._count - before > PIECE:
            self._large[id(made)] = made, self._count - before
        if self._is_stopped():
            raise asyncio.CancelledError
        return made

    def _with_text_keys(self, mapping: dict[Any, Any]) -> dict[str, Any]:
        made = {}
        for key, item in mapping.items():
            name = key if isinstance(key := self.data(key), str) else json.dumps(key)
            if name in made:
                raise ValueError(f"two keys of one mapping are both written {name!r:.200}.")
            made[name] = item
        return made

    def _other(self, value: Any) -> Any:
        from . import foreign

        if isinstance(value, Enum):
            return self.data(value.value)
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, int | float):
            return self.data(int(value) if isinstance(value, int) else float(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return self._spell(bytes(value))
        if (content := foreign.content_of(value)) is not None:
            if self._attached is not None:
                return self._attach(content)
            if content is not value:
                value = content.content[0] if len(content.content) == 1 else content.content
                return self.data(value)
        if (simple := foreign.simpler(value)) is value:
            simple = self._by_pydantic(value)
        elif isinstance(simple, Iterator):
            simple = listed(simple, self._is_stopped)
        return self.data(simple)

    def _by_pydantic(self, value: Any) -> Any:
        """Models, dates, decimals and the like. What it does not know comes back here."""
        from pydantic_core import to_jsonable_python

        from . import foreign

        def unknown(inner: Any) -> Any:
            return self.data(foreign.last_resort(inner) if inner is value else inner)

        if (own := getattr(type(value), "__pydantic_serializer__", None)) is None:
            return to_jsonable_python(value, fallback=unknown)
        # It would warn of the list that stands where an `Iterable` field had its iterator.
        return own.to_python(value, mode="json", by_alias=True, fallback=unknown, warnings=False)

    def _attach(self, content: ToolResult) -> Any:
        assert self._attached is not None
        parts = []
        for block in (whole := _checked(content, self._is_stopped, self._spell)).content:
            if block.get("type") == "text":
                parts.append(block.get("text"))
            else:
                self._attached.append(block)
                parts.append(f"[attachment {len(self._attached)}: {block.get('type')}]")
        if whole.structured is not None:
            return {"content": parts, "structured": whole.structured}
        return parts[0] if len(parts) == 1 else parts

    def text(self, data: Any) -> str:
        """The JSON of what `data` made."""
        if id(data) not in self._large:
            return _encode(data)
        if self._is_stopped():
            raise asyncio.CancelledError
        is_dict, pieces = type(data) is dict, []
        entries = iter(data.items() if is_dict else data)
        step = max(PIECE * len(data) // self._large[id(data)][1], 1)
        while some := (dict if is_dict else list)(islice(entries, step)):
            items = some.values() if isinstance(some, dict) else some
            if self._large.keys().isdisjoint(map(id, items)):
                pieces.append(_encode(some)[1:-1])
            elif isinstance(some, dict):
                pieces += (f"{_encode(key)}: {self.text(item)}" for key, item in some.items())
            else:
                pieces += map(self.text, some)
        start, end = "{}" if is_dict else "[]"
        pieces[0] = start + pieces[0]
        pieces[-1] += end
        return ", ".join(pieces)


@contextmanager
def _converting() -> Iterator[None]:
    try:
        yield
    except HostcoreError:
        raise
    except (Exception, SystemExit) as error:  # Also from the value's own `__str__`.
        why = _described(error)
        if isinstance(error, RecursionError):
            why = "it contains itself, or is nested too deeply."
        elif isinstance(error, TypeError | ValueError):
            why = str(error)
        raise ToolFailedError(f"The tool's result has no JSON form: {why}") from error


def jsonable(value: Any, is_stopped: IsStopped = never, spell: Spell = base64_of) -> Any:
    """Bytes become base64, images their content block, and numbers that JSON lacks become text."""
    if type(value) in _AS_THEY_ARE:
        return value
    with _converting():
        return _Conversion(is_stopped, spell).data(value)


def encodable(text: str) -> str:
    """Python spells a file name that is not UTF-8 with surrogates, which nothing can send on."""
    if text.isascii():
        return text
    starts = range(0, len(text), _LONGEST_SEARCH)
    return "".join(_SURROGATE.sub("\ufffd", text[i : i + _LONGEST_SEARCH]) for i in starts)


def _encodable_data(data: Any) -> Any:
    if type(data) is dict:
        return {encodable(key): _encodable_data(item) for key, item in data.items()}
    if type(data) is list:
        return [_encodable_data(item) for item in data]
    return encodable(data) if type(data) is str else data


def _text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": encodable(text)}


def _checked(result: ToolResult, is_stopped: IsStopped, spell: Spell) -> ToolResult:
    """A result of plain data alone, whatever objects its author put in it."""
    content = jsonable(result.content, is_stopped)  # Redaction knows where blocks have files.
    rest = (jsonable(part, is_stopped, spell) for part in result[1:])
    return ToolResult(*map(_encodable_data, (content, *rest)))


def _content(value: Any, is_stopped: IsStopped) -> ToolResult | None:
    """The value as content, if it is that, or a list of such with text between."""
    if type(value) is dict or type(value) in _AS_THEY_ARE:
        return None
    is_list = type(value) in (list, tuple)
    if is_list and all(type(item) is str for item in value):
        return None
    if is_list and any(type(item) in (dict, list, tuple, int, float) for item in value):
        return None
    from .foreign import content_of

    if not is_list:
        return content_of(value)
    blocks: list[Any] = []
    for item in value:
        part = ToolResult([_text_block(item)]) if type(item) is str else content_of(item)
        if part is None or part.structured is not None:
            return None
        blocks += part.content
        if is_stopped():
            raise asyncio.CancelledError
    return ToolResult(blocks)


def as_result(value: Any, is_stopped: IsStopped = never, spell: Spell = base64_of) -> ToolResult:
    """`value` as content blocks and JSON data."""
    if type(value) is str:
        return DataResult([_text_block(value)])
    with _converting():
        if is_iterator(value):
            value = listed(value, is_stopped)
        if (content := _content(value, is_stopped)) is not None:
            return _checked(content, is_stopped, spell)
        attached: list[Any] = []
        conversion = _Conversion(is_stopped, spell, attached)
        if (data := conversion.data(value)) is None:
            return DataResult()
        written = data if type(data) is str else conversion.text(data)
    block = _text_block(written)
    if attached:  # As data it would lack them, and programs that find data look no further.
        return ToolResult([block, *attached])
    if type(data) is str:
        return (BytesResult if isinstance(value, BYTES) else DataResult)([block])
    return DataResult([block], data if block["text"] == written else _encodable_data(data))


def structured(value: Any, is_stopped: IsStopped, spell: Spell = base64_of) -> Any:
    """The data in a result that an `output_schema` describes."""
    if not isinstance(value, ToolResult) and type(value).__name__.endswith("ToolResult"):
        value = as_result(value, is_stopped, spell)
    return jsonable(value.structured if isinstance(value, ToolResult) else value, is_stopped, spell)


def fitting_result(value: Any, is_stopped: IsStopped, spell: Spell = base64_of) -> ToolResult:
    """`as_result` for a tool with an `output_schema`, which promises data, even if only text."""
    result = as_result(value, is_stopped, spell)
    if result.structured is None and (data := structured(value, is_stopped, spell)) is not None:
        return result._replace(structured=_encodable_data(data))
    return result


def masked_result(result: ToolResult) -> ToolResult:
    """`result` as a model may read it: without the credentials that this process holds."""
    content = masked_data(result.content)
    # A plain value's text spells all of its data, and is far quicker to search.
    if isinstance(result, DataResult) and content == result.content:
        return result
    return type(result)(content, *map(masked_data, result[1:]))


def redacted_result(
    redact: Callable[[Any], Any],
    convert: Callable[[Any, IsStopped, Spell], ToolResult],
    value: Any,
    is_stopped: IsStopped,
) -> ToolResult:
    """`value` as `convert` makes it, less what policy takes out."""
    value = _with_clean_parts(redact, value)
    result: ToolResult = redact(convert(value, is_stopped, lambda data: base64_of(redact(data))))
    return result


def redacted_value(redact: Callable[[Any], Any], value: Any, is_stopped: IsStopped) -> Any:
    """`value` itself if it is clean. An object that is not gives way to its redacted JSON data."""
    value, has_clean_bytes = _with_clean_parts(redact, value), True

    def spell(data: bytes) -> str:
        nonlocal has_clean_bytes
        has_clean_bytes &= (rest := redact(data)) == data
        return base64_of(rest)

    result = as_result(value, is_stopped, spell)
    if (clean := redact(result)) is result and has_clean_bytes:
        return value
    return value_of(clean) if isinstance(clean, DataResult) else clean


def _with_clean_parts(redact: Callable[[Any], Any], value: Any) -> Any:
    """Before conversion, so that lists and dicts with bytes in them stay what they are."""
    if isinstance(value, str | ToolResult) and type(value) is not Base64:
        return value
    with _converting():
        if type(value) is Base64:
            return Base64(jsonable(redact(b64decode(value))))
        return redact(value) if is_small(value) or _has_bytes(value) else value


def _has_bytes(value: Any) -> bool:
    if not isinstance(value, (dict, list, tuple)):
        return isinstance(value, (bytes, bytearray, BytesIO))
    parts = value.values() if isinstance(value, dict) else value
    return not SCALARS.issuperset(map(type, parts)) and any(map(_has_bytes, parts))


def length(result: ToolResult) -> int:
    """The characters of text and encoded data in it."""
    blocks = result.content if isinstance(result.content, list) else ()
    parts = (block.get("resource", block) for block in blocks if isinstance(block, dict))
    texts = (p.get(key) for p in parts if isinstance(p, dict) for key in ("text", "data", "blob"))
    return sum(len(text) for text in texts if isinstance(text, str))


def value_of(result: DataResult) -> Any:
    """The JSON data that it was made from."""
    return result.text if result.structured is None and result.content else result.structured


def sendable(value: Any, spell: Spell) -> Any:
    """`value` for another process: JSON data, or a `ToolResult` if it is more than that."""
    result = as_result(drained(value), never, spell)
    return value_of(result) if isinstance(result, DataResult) else result
