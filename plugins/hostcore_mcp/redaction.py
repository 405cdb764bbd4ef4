"""Keeping a key in a server's URL out of its login file.

The SDK writes the whole URL into its records. It also files them under a hash of that URL, which is
what binds a token to its server, so whoever finds a record can put the missing parts back.
"""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING
from urllib.parse import quote_plus

from mcp.client.oauth import OAuthError

from hostcore import FileError

if TYPE_CHECKING:
    from .tokens import TokenStore

_PART = re.compile(r"/[^/?#]*|\?[^#]*|#.*")
_LONGEST_KEPT_SEGMENT = 7
# JSON text cannot hold this character, so no issuer can write a gap for us to fill with the key.
_EDGE = "\x1f"


class RedactedStore:
    """The SDK's `OAuthStore` for one URL."""

    def __init__(self, tokens: TokenStore, url: str) -> None:
        self._tokens = tokens
        self._gaps: dict[str, str] = {}
        for number, part in enumerate(_PART.findall(url.partition("://")[2])):
            if part[0] != "/" or len(part[1:]) > _LONGEST_KEPT_SEGMENT:
                self._gaps[json.dumps(part)[1:-1]] = f"{_EDGE}{number}{_EDGE}"
                self._gaps[quote_plus(part)] = f"{_EDGE}%{number}{_EDGE}"

    async def get(self, key: object, /) -> str | None:
        return self._filled(await self._tokens.get(key))

    async def compare_and_set(
        self, key: object, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        try:
            stored = await self._tokens.get(key)
            if self._filled(stored) != expected:
                return False
            return await self._tokens.compare_and_set(key, stored, _swapped(value, self._gaps), ttl)
        except FileError as error:
            # The SDK would retry any other error, in silence, for half a minute.
            raise OAuthError(str(error), reason="store_failed") from error

    def _filled(self, value: str | None) -> str | None:
        return _swapped(value, {gap: part for part, gap in self._gaps.items()})


def _swapped(text: str | None, swaps: dict[str, str]) -> str | None:
    if not (text and swaps):
        return text
    longest_first = sorted(swaps, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: swaps[found[0]], text)
