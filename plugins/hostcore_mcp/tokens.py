"""A server's login file, as the store that the SDK's OAuth keeps its records in."""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hostcore import FileError, formats
from hostcore.files import read_text, update_file

from .naming import digest, prefix

if TYPE_CHECKING:
    from hostcore import Env

_VERSION = 1
_RETRY_SECONDS = 1


class TokenStore:
    """`compare_and_set` is atomic across processes, which is how the SDK refreshes only once.

    The file's text is held in memory where there is no user folder, and while it has new tokens
    that cannot be saved: the issuer may no longer take those on the disk.
    """

    def __init__(self, env: Env, name: str, url: str) -> None:
        user = env.paths.user
        self.file = user and user / f"mcp-auth-{prefix(name)}-{digest(url)[:8]}.json"
        self._env = env
        self._name = name
        self._held: str | None = None
        self._spent: list[Any] = []
        self._writing = asyncio.Lock()
        self._retrying: asyncio.Task[None] | None = None

    def _records(self, text: str | None) -> dict[str, Any]:
        if not text:
            return {}
        label = self.file or "login.json"
        content = formats.parse_mapping(text, label)
        try:
            if content["version"] > _VERSION:
                raise FileError(label, "was saved by a newer hostcore. Upgrade, or log out first.")
            now, records = time.time(), content["records"].items()
            return {k: r for k, r in records if r["value"] and (r["expires_at"] or now) >= now}
        except (AttributeError, KeyError, TypeError):
            raise FileError(label, "is not a login. Log out, then log in again.") from None

    def _tokens(self, text: str | None) -> list[Any]:
        with suppress(FileError, ValueError, TypeError, AttributeError):
            values = (r["value"] for key, r in self._records(text).items() if "/tokens/" in key)
            return [t for value in values if (t := json.loads(value, strict=False).get("tokens"))]
        return []

    def _stored(self) -> str | None:
        return read_text(self.file) if self.file else None

    def _newest(self, stored: str | None) -> str | None:
        """What is held yields to a login or a logout in another process."""
        return self._held if self._held and self._tokens(stored) == self._spent else stored

    def exists(self) -> bool:
        return bool(self._held or (self.file and os.path.lexists(self.file)))

    def has_login(self) -> bool:
        with suppress(FileError):
            return bool(self._tokens(self._newest(self._stored())))
        return False

    async def get(self, key: object, /) -> str | None:
        records = self._records(self._newest(self._stored()))
        value: str | None = records.get(str(key), {}).get("value")
        return value

    async def compare_and_set(
        self, key: object, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        was_set = False

        def change(text: str | None) -> str | None:
            nonlocal was_set
            records = self._records(text)
            if not (was_set := records.pop(str(key), {}).get("value") == expected):
                return text
            if value is not None:
                records[str(key)] = {"value": value, "expires_at": ttl and time.time() + ttl}
            content = {"version": _VERSION, "records": records}
            return json.dumps(content, indent=2) + "\n" if records else None

        try:
            await self.save(change)
        except FileError as error:
            stored = self._stored()
            text = change(self._newest(stored))
            # The SDK writes a lock before it spends a token. That failure must stop it.
            if self._tokens(text) in ([], spent := self._tokens(stored)):
                raise
            self._held, self._spent = text, spent
            if not self._retrying or self._retrying.done():
                self._env.report(f"{error} Until then, the new login is kept in memory.")
                self._retrying = self._env.create_task(self._keep_trying())
        return was_set

    async def save(self, change: Callable[[str | None], str | None] = lambda text: text) -> None:
        async with self._writing:
            if self.file:
                await asyncio.to_thread(update_file, self.file, lambda t: change(self._newest(t)))
            self._held = None if self.file else change(self._held)

    async def _keep_trying(self) -> None:
        try:
            while self._held:
                await asyncio.sleep(_RETRY_SECONDS)
                with suppress(FileError):
                    await self.save()
        finally:
            if self._held:  # The Env is closing.
                try:
                    await self.save()
                except FileError:
                    self._env.report(
                        f"The new login of the MCP server {self._name!r} could not be saved. If "
                        "the server refuses the old one, log in again."
                    )
