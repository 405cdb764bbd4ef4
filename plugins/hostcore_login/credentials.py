"""Shaping a credential, and replacing one that a login holds."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import Endpoints, EnvClosedError, FileError, LoginError, OAuth
from hostcore.tree import Tree

from .files import change_file, checked_entry, entry_in, holders, room_to_save

if TYPE_CHECKING:
    from hostcore import Env

MAX_KEY_LENGTH = 16_384

_Replacement = Callable[[object], Coroutine[Any, Any, object]]


def shaped(env: Env, name: str, url: str, auth: object) -> Tree:
    """A key or an `auth` mapping as it is stored: bound to the origin of `url`."""
    if isinstance(auth, str):
        # Editors and clipboards add these.
        key = auth.strip().removeprefix("\ufeff").removeprefix("Bearer ").strip()
        if not key or len(key) > MAX_KEY_LENGTH:
            raise LoginError(f"The key is {'too long' if key else 'empty'}. Copy it again.")
        auth = {"key": key}
    if not (isinstance(auth, Mapping) and auth.keys() & {"key", "access_token"}):
        raise LoginError("A credential is a key, or a mapping with `key` or `access_token`.")
    origin = env.service(Endpoints).origin(url)
    if auth.get("origin", origin) != origin:
        raise LoginError(f"That credential is for {auth['origin']}, and not for {origin}.")
    stored: Tree = checked_entry(env, name, {"auth": {**auth, "origin": origin}})["auth"]
    return stored


def check_may_hold_credentials(env: Env) -> None:
    if env.closed:
        raise EnvClosedError("This Env is closed. Open a new one.")
    if not env.options["auth"]:
        raise LoginError("This Env was opened with auth=False, and leaves credentials alone.")


class StoredCredentials:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._store = env.settings_store
        self._turn = asyncio.Lock()
        self._has_unsaved = False

    async def store(self, name: str, file: Path | None, url: str, auth: object) -> None:
        check_may_hold_credentials(self._env)
        stored = shaped(self._env, name, url, auth)
        # No request tests it, and the key that it replaces would be lost.
        key = stored.get("access_token") or self._env.expand(stored["key"], "The key")
        if not (key.strip() and key.isascii() and key.strip().isprintable()):
            raise LoginError("The key is empty, or not one line of ASCII. Copy it again.")
        self._env.policy.unlocked(("providers", name, "auth"), stored)

        async def replacement(_: object) -> Tree:
            return stored

        await asyncio.shield(self._replace(name, file, replacement, {}))

    async def renew(
        self, name: str, file: Path | None, url: str, oauth: OAuth, spent: Mapping[str, Any]
    ) -> None:
        from .oauth import refreshed

        endpoints, issued = self._env.service(Endpoints), Tree()

        async def replacement(held: object) -> object:
            if held != spent:
                return held
            issued.update(await refreshed(endpoints, oauth, url, spent))
            return {**issued, "origin": endpoints.origin(url)}

        await asyncio.shield(self._replace(name, file, replacement, issued))

    async def _replace(
        self, name: str, file: Path | None, replacement: _Replacement, issued: Tree
    ) -> None:
        """`issued` is filled by `replacement` with tokens that cannot be asked for again."""
        async with self._turn:
            if file is None:
                return await self._in_memory(name, replacement)
            if self._has_unsaved:  # Till then, the file holds a token that is spent.
                await self._store.flush()
                self._has_unsaved = False
            try:
                await self._in_file(name, file, replacement)
            except FileError:
                if not issued:
                    raise
                self._save_later(name, file, issued)

    async def _in_memory(self, name: str, replacement: _Replacement) -> None:
        def in_effect() -> object:
            """Taken whole from one layer, where the store would merge several."""
            given = (holder.data.get("auth") for holder in reversed(holders(self._env, name)))
            return next(filter(None, given), None)

        held = in_effect()
        # A logout or new login that came meanwhile stands.
        if (new := await replacement(held)) != held and in_effect() == held:
            self._store.set(("providers", name, "auth"), new, scope="explicit")

    async def _in_file(self, name: str, file: Path, replacement: _Replacement) -> None:
        """On a thread and a loop of their own, so that no cancellation loses a new token."""

        def change(content: Tree) -> Tree:
            if not (entry := entry_in(content, name, file)):
                return content
            with room_to_save(file):
                auth = asyncio.run(replacement(entry.get("auth")))
            return {**content, name: {**entry, "auth": auth}}

        await asyncio.to_thread(change_file, file, change)
        await asyncio.to_thread(self._store.reload)

    def _save_later(self, name: str, file: Path, issued: Tree) -> None:
        """The settings hold an unsaved write in memory, report it, and try it until they close."""
        self._has_unsaved = True
        for holder in holders(self._env, name):
            # A field that the login lacks would be written to the settings file instead.
            for field in issued.keys() & holder.data["auth"] if holder.login_file == file else ():
                key = ("providers", name, "auth", field)
                self._store.set(key, issued[field], scope=holder.layer)
