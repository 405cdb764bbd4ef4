"""Taking policy's `redact` patterns, and the credentials that are held, out of any data."""

from __future__ import annotations

import json
import operator
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from io import BytesIO
from typing import Any

import re2  # type: ignore[import-untyped]

from hostcore import ToolResult
from hostcore.masking import MASK, known

_JSON_START = re.compile(r'\s*+[\[{"]')
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')
# What can match in one of JSON's strings, and not in the whole text.
_ANCHOR = re.compile(r"(?<!\[)\^|\$|\\[Az]")


def _options() -> Any:
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    return options


@lru_cache(1024)
def compiled(pattern: str) -> Any:
    """A pattern for RE2, which needs linear time. Raises `ValueError`, which says what is wrong."""
    try:
        regex = re2.compile(f"(?m){pattern}".encode(), _options())
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").replace("(?m)", "")
        raise ValueError(f"{reason} (in RE2, with no look-around or back-references)") from None
    if regex.fullmatch(b""):
        raise ValueError("it matches empty text")
    return regex


def _as_set(regexes: list[Any]) -> Any:
    """The patterns and the empty one as RE2's `Set`; or None, if together they are too large."""
    together = re2.Set.SearchSet(_options())
    try:
        for pattern in (*(regex.pattern for regex in regexes), b""):
            together.Add(pattern)
        together.Compile()
    except re2.error:
        return None
    return together


class Redaction:
    """A function of any data, which gives that very object if it has nothing to take out."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._regexes = [compiled(pattern) for pattern in dict.fromkeys(patterns)]
        self._is_anchored = any(map(_ANCHOR.search, patterns))
        self._set = _as_set(self._regexes) if self._regexes[1:] else None

    def __call__(self, value: Any) -> Any:
        return _RedactionPass(self._matching, self._is_anchored).data(value)

    def _matching(self, raw: bytes) -> list[Any]:
        """The patterns to try, found in one scan. The empty one matches unless that has failed."""
        if not (found := self._set and self._set.Match(raw)):
            return self._regexes
        return [self._regexes[place] for place in found if place < len(self._regexes)]


def _is_same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(map(operator.is_, new, old))


class _RedactionPass:
    """One value's redaction, with the credentials that are held at that moment."""

    def __init__(self, matching: Callable[[bytes], list[Any]], is_anchored: bool) -> None:
        self._matching = matching
        self._clean: set[str] = set()  # Keys, above all, come again and again.
        self._is_anchored = is_anchored
        self._known = known()

    def data(self, value: Any) -> Any:
        if isinstance(value, str):
            if value in self._clean:
                return value
            if (text := self._text(value)) is value:
                self._clean.add(value)
            return text
        if isinstance(value, bytes | bytearray):
            return self._bytes(value)
        if isinstance(value, BytesIO):
            return value if (clean := self._bytes(raw := value.getvalue())) is raw else clean
        if isinstance(value, ToolResult):
            return self._result(value)
        if isinstance(value, Mapping):
            keys = list(map(self.data, value))
            items = [self._field(value, key, item) for key, item in value.items()]
            is_same = _is_same(keys, value) and _is_same(items, value.values())
            return value if is_same else dict(zip(keys, items, strict=True))
        if isinstance(value, list | tuple):
            items = list(map(self.data, value))
            if not _is_same(items, value):
                return items if isinstance(value, list) else getattr(value, "_make", tuple)(items)
        return value

    def _field(self, block: Mapping[Any, Any], key: Any, item: Any) -> Any:
        """MCP has files in base64, where a pattern misses what is there, and finds what is not."""
        is_media = key == "data" and block.get("type") in ("image", "audio")
        if isinstance(item, str) and (is_media or (key == "blob" and "uri" in block)):
            with suppress(ValueError):
                file = b64decode("".join(item.split()), validate=True)
                # Any match in pixels or sound is chance. An SVG is text.
                clean = file if is_media and b"\0" in file else self._bytes(file)
                return item if clean is file else b64encode(clean).decode()
        return self.data(item)

    def _result(self, result: ToolResult) -> ToolResult:
        content, structured, meta = self.data(result.content), result[1], self.data(result.meta)
        if structured is not None:
            # As text, so that it loses what its spelling in the content loses, numbers included.
            written = json.dumps([structured], ensure_ascii=False, default=str)
            if (clean := self._text(written)) is not written:
                try:
                    [structured] = json.loads(clean)
                except ValueError:  # A match ran over several values.
                    structured, content = None, content or [{"type": "text", "text": clean[1:-1]}]
        parts = content, structured, meta
        return result if _is_same(parts, result) else type(result)(*parts)

    def _text(self, text: str) -> str:
        clean = self._plain(text)
        may_differ = clean is not text or self._is_anchored or "\\" in text
        if may_differ and _JSON_START.match(text):
            with suppress(ValueError, RecursionError):
                json.loads(text)
                # Value by value, so that escapes hide nothing and it stays JSON.
                token = cache(self._token if clean is not text else self._unseen_token)
                each = _JSON_TOKEN.sub(lambda found: token(found[0]), text)
                return clean if each == text else self._plain(each)
        return clean

    def _unseen_token(self, token: str) -> str:
        return self._token(token) if self._is_anchored or "\\" in token else token

    def _token(self, token: str) -> str:
        value = json.loads(token) if token[0] == '"' else token
        clean = self._text(value)
        return token if clean is value else json.dumps(clean, ensure_ascii=False)

    def _plain(self, text: str) -> str:
        clean = self._bytes(raw := text.encode(errors="surrogatepass"))
        return text if clean is raw else str(clean.decode(errors="replace"))

    def _bytes(self, raw: Any) -> Any:
        """Each pattern sees the original, or one's mask could hide the rest of another's match."""
        pieces, position = [], 0
        for start, end in sorted(self._spans(raw)):
            if start < end and start >= position:
                pieces += [raw[position:start], MASK.encode()]
            position = max(position, end) if start < end else position
        return b"".join([*pieces, raw[position:]]) if pieces else raw

    def _spans(self, raw: bytes) -> Iterator[tuple[int, int]]:
        for regex in self._matching(raw):
            yield from (found.span() for found in regex.finditer(raw))
        for secret in self._known.within(raw.decode(errors="replace")) if self._known else ():
            spelt = re.escape(secret.encode(errors="surrogatepass"))
            yield from (found.span() for found in re.finditer(spelt, raw))
