"""A server's login file, as the store that the SDK's OAuth keeps its records in."""

from __future__ import annotations

import asyncio
import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hostcore import FileError, formats, masking
from hostcore.files import read_text, update_file
from hostcore_hookspecs.api.gateways import gateways

from .names import digest, prefix

if TYPE_CHECKING:
    from pathlib import Path

    from mcp.client.oauth import OAuthStore

    from hostcore import Env
    from hostcore_hookspecs.api.login import LoginFiles

_VERSION = 1
# None of the SDK's waits is longer.
_LONGEST_WAIT_SECONDS = 3600
_WAIT_TIMES = re.compile(
    r'("(?:retry_at|issued_at|first_failed_at|authorization_times)":|"lock":\{"id":"\w+",'
    r'"expires_at":)([\d.]+|\[[\d.,]*\])'
)
_CREDENTIAL = re.compile(
    r'"(?:access_token|refresh_token|id_token|client_secret)":("(?:[^"\\]|\\.)*")'
)


def _noted(value: str | None) -> str | None:
    """A record, whose credentials are masked everywhere from now on."""
    masking.remember(*(json.loads(text, strict=False) for text in _CREDENTIAL.findall(value or "")))
    return value


def _without_far_times(value: str, now: float) -> str:
    """A record in which each wait that a wrong clock put far in the future is over."""

    def possible(moment: re.Match[str]) -> str:
        return moment[0] if float(moment[0]) <= now + _LONGEST_WAIT_SECONDS else "0.0"

    return _WAIT_TIMES.sub(lambda field: field[1] + re.sub(r"[\d.]+", possible, field[2]), value)


class TokenStore:
    """One server's OAuth records: in a file, or in memory where there is no user folder.

    `compare_and_set` is atomic across processes, which is how the SDK refreshes only once.
    `granted` is the store for the tokens of `oauth.grant`, which stay in memory.
    """

    granted: OAuthStore | None = None

    def __init__(self, env: Env, name: str, url: str) -> None:
        user = env.paths.user
        self._path = user and user / f"mcp-auth-{prefix(name)}-{digest(url)[:8]}.json"
        self._env = env
        self._name = name
        self._in_memory: str | None = None

    @property
    def is_kept_back(self) -> bool:
        """Whether a login would be one that a gateway's people must not use."""
        setting = self._env.settings_store.get
        return self._env in gateways and self._name not in (setting("serve.shared_logins") or ())

    @property
    def _file(self) -> Path | None:
        return None if self.is_kept_back else self._path

    @cached_property
    def _login_files(self) -> LoginFiles | None:
        """Without the `login` plugin a login still works, but a failed save is an error."""
        from hostcore_hookspecs.api.login import LoginFiles

        return self._env.service(LoginFiles, None)

    def _records(self, text: str | None) -> dict[str, Any]:
        if not text:
            return {}
        label = self._file or "login.json"
        content = formats.parse_mapping(text, label)
        try:
            if content["version"] > _VERSION:
                raise FileError(label, "was saved by a newer hostcore. Upgrade, or log out first.")
            now, records = time.time(), content["records"].items()
            return {
                key: {**record, "value": _without_far_times(record["value"], now)}
                for key, record in records
                if record["value"] and (record["expires_at"] or now) >= now
            }
        except (AttributeError, KeyError, TypeError, ValueError):
            raise FileError(label, "is not a login. Log out, then log in again.") from None

    def _tokens(self, text: str | None) -> list[Any]:
        with suppress(FileError, ValueError, TypeError, AttributeError):
            values = (r["value"] for key, r in self._records(text).items() if "/tokens/" in key)
            return [t for value in values if (t := json.loads(value, strict=False).get("tokens"))]
        return []

    def _saved(self) -> str | None:
        return read_text(self._file) if self._file else self._in_memory

    def _newest(self) -> str | None:
        if self._file and self._login_files:
            return self._login_files.read(self._file)
        return self._saved()

    def exists(self) -> bool:
        return bool(self._in_memory or (self._file and os.path.lexists(self._file)))

    def has_login(self) -> bool:
        with suppress(FileError):
            return bool(self._tokens(self._saved()))
        return False

    async def get(self, key: object, /) -> str | None:
        return _noted(self._records(self._newest()).get(str(key), {}).get("value"))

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
                records[str(key)] = {
                    "value": _noted(value),
                    "expires_at": ttl and time.time() + ttl,
                }
            content = {"version": _VERSION, "records": records}
            return json.dumps(content, indent=2) + "\n" if records else None

        try:
            await self.save(change)
        except FileError as error:
            new, spent = change(self._newest()), self._tokens(self._saved())
            # Only new tokens are kept. The SDK writes a lock before it spends a token, and the
            # failure of that write must stop it.
            if self._tokens(new) in ([], spent) or not (self._file and self._login_files):
                raise
            self._login_files.retry(
                self._file, self._name, lambda t: new if self._tokens(t) == spent else t, error
            )
        return was_set

    async def save(self, change: Callable[[str | None], str | None] = lambda text: text) -> None:
        if not self._file:
            self._in_memory = change(self._in_memory)
        elif self._login_files:
            await self._login_files.update(self._file, change)
        else:
            await asyncio.to_thread(update_file, self._file, change)
