"""The tokens that a vendor's answer reports, read from its bytes as they pass."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from hostcore import ModelInfo, Usage

from .http import MAX_BYTES

# The fields that add up to the input, and to the output. A gateway may give two dialects' at once.
_DIALECTS = (
    (["prompt_tokens"], ["completion_tokens"]),
    (["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"], ["output_tokens"]),
    (["promptTokenCount"], ["candidatesTokenCount", "thoughtsTokenCount"]),
    (["prompt_eval_count"], ["eval_count"]),
)
_CACHED = ("cached_tokens", "cache_read_input_tokens", "cachedContentTokenCount")
_HOLDERS = (
    *("message", "response", "x_groq", "usage", "usageMetadata"),
    *("prompt_tokens_details", "input_tokens_details"),
)


class UsageReader:
    """The counts in one answer: a JSON document, or a stream with one on each line."""

    def __init__(self, content_type: str, info: ModelInfo | None) -> None:
        self._has_lines = "event-stream" in content_type or "ndjson" in content_type
        self._price = info.price if info else None
        self._unread = bytearray()
        self._counts: dict[str, int] = {}

    def feed(self, chunk: bytes) -> None:
        if len(self._unread) < MAX_BYTES:
            self._unread += chunk
        if self._has_lines and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._read(line)

    def _read(self, text: bytearray) -> None:
        if b'"usage' in text or b"eval_count" in text:
            with suppress(ValueError, RecursionError):
                self._take(json.loads(text.removeprefix(b"data:")))

    def _take(self, data: Any) -> None:
        if isinstance(data, dict):
            self._counts |= {name: count for name, count in data.items() if type(count) is int}
            for holder in _HOLDERS:
                self._take(data.get(holder))

    def usage(self) -> Usage:
        self._read(self._unread)
        counts, price = self._counts, self._price
        if not (dialect := next((d for d in _DIALECTS if any(map(counts.get, d[0]))), None)):
            return Usage(None, None, None)
        given, made = (sum(counts.get(name, 0) for name in names) for names in dialect)
        cached = max(counts.get(name, 0) for name in _CACHED)
        # The catalog has no rates for cached tokens.
        has_cached = cached or counts.get("cache_creation_input_tokens")
        if has_cached or not price or price.input is None or price.output is None:
            return Usage(given, made, cached)
        return Usage(given, made, cached, (given * price.input + made * price.output) / 1e6)
