"""What is known of a server, from this process or another, and whether that still holds."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hostcore import HostcoreError, McpError, McpLoginRequiredError

from .cache import Cache, Known
from .failures import NoAnswerError

if TYPE_CHECKING:
    from hostcore import Env

    from .connection import Connection

_FIRST_HOLD, _LONGEST_HOLD = 300, 3600
_HOUR, _DAY = 3600, 24 * 3600
# An upgrade behind a URL or a launcher changes no file that a fingerprint could notice.
_ELSEWHERE = re.compile(r"\b(npx|bunx|pnpx|dlx|uvx|pipx|docker|podman)\b|https?://")
_HELD = "\nListings leave it out for now. To try it again: hostcore mcp list --refresh"


class Knowledge:
    """`has_changed` from a server's notice of that until its list has been read again."""

    def __init__(self, env: Env, name: str, entry: Mapping[str, Any]) -> None:
        self.known = Known()
        self.notices = 0
        self.has_changed = False
        self.is_saved = True
        self._cache = Cache(env, name, entry)
        command_line = str([entry.get("command"), entry.get("args")])
        self._lifetime = _HOUR if "url" in entry or _ELSEWHERE.search(command_line) else _DAY
        self._reading = asyncio.Lock()

    def recall(self, fingerprint: str) -> None:
        stored = self._cache.read(fingerprint)
        if fingerprint != self.known.fingerprint or stored.listed_at > self.known.listed_at:
            self.known = stored

    def _keep(self, known: Known) -> None:
        self.known = known
        if known.fingerprint and self.is_saved:
            self._cache.write(known)

    def forget(self) -> None:
        self._keep(Known(self.known.fingerprint))

    def is_fresh(self, seconds: float | None, is_at_hand: bool = False) -> bool:
        """A hint of 0 is the SDKs' default, so it counts only for a server that is up and idle."""
        known, limit = self.known, self._lifetime if seconds is None else seconds
        if known.ttl or (known.ttl == 0 and is_at_hand and not known.failure):
            limit = min(limit, known.ttl)
        age = time.time() - known.listed_at
        return known.tools is not None and not self.has_changed and 0 <= age < limit

    async def read(self, connection: Connection, seconds: float) -> None:
        async with self._reading:
            # Many servers add tools just after the handshake, while the first list is on its way.
            for _ in range(3):
                notices = self.notices
                tools, ttl = await connection.list_tools(seconds)
                if notices == self.notices:
                    break
            self.has_changed = notices != self.notices
            before, now = self.known, 0 if self.has_changed else time.time()
            known = Known(
                before.fingerprint, tools, now, ttl, connection.protocol, connection.offers
            )
            # A server that is asked at every listing would be written to disk as often.
            if now - before.listed_at < 1 and known == before._replace(listed_at=now):
                self.known = known
            else:
                self._keep(known)

    def note_change(self) -> None:
        self.notices += 1
        self.has_changed = True
        if self.known.listed_at:
            self._keep(self.known._replace(listed_at=0))

    def note_failure(self, error: HostcoreError) -> None:
        """One that would cost every listing the same wait or refusal holds listings off."""
        known, needs_login = self.known, isinstance(error, McpLoginRequiredError)
        if needs_login or isinstance(error, NoAnswerError):
            hold = min(_FIRST_HOLD * 2 ** min(known.holds, 10), _LONGEST_HOLD)
            known = known._replace(holds=known.holds + 1, held_until=time.time() + hold)
            failure = str(error) if needs_login else f"{error}{_HELD}"
            self._keep(known._replace(failure=failure, needs_login=needs_login))
        elif isinstance(error, McpError):
            self._keep(known._replace(failure=str(error), needs_login=False, held_until=0))

    def note_success(self) -> None:
        if self.known.failure:
            self._keep(self.known._replace(failure=None, needs_login=False, holds=0, held_until=0))
