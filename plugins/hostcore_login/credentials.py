"""An endpoint's credential: the form in which it is stored, and replacing or refreshing it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from hostcore import Endpoints, EnvClosedError, FileError, LoginError, OAuth, formats
from hostcore.http import origin_of
from hostcore.masking import remember
from hostcore.threads import run
from hostcore.tree import Tree
from hostcore_hookspecs.api.login import LoginFiles

from .files import RetryingWriter, checked_entry, entry_in, layers_with, reserved_space, text_change
from .keyring_keys import keyring_names, moved_to_keyring, tidying_keyring

if TYPE_CHECKING:
    from hostcore import Env

MAX_KEY_LENGTH = 16_384

_Replacement = Callable[[object], Coroutine[Any, Any, object]]


def as_stored(env: Env, name: str, url: str, auth: object) -> Tree:
    """A key or an `auth` mapping as it is stored: bound to the origin of `url`."""
    if isinstance(auth, str):
        # Editors and clipboards add these.
        key = auth.strip().removeprefix("\ufeff").removeprefix("Bearer ").strip()
        if not key or len(key) > MAX_KEY_LENGTH:
            raise LoginError(f"The key is {'too long' if key else 'empty'}. Copy it again.")
        auth = {"key": key}
    if not (isinstance(auth, Mapping) and auth.keys() & {"key", "access_token"}):
        raise LoginError("A credential is a key, or a mapping with `key` or `access_token`.")
    origin = origin_of(url)
    if auth.get("origin", origin) != origin:
        raise LoginError(f"That credential is for {auth['origin']}, and not for {origin}.")
    stored: Tree = checked_entry(env, name, {"auth": {**auth, "origin": origin}})["auth"]
    remember(*(stored.get(field) for field in ("key", "access_token", "refresh_token")))
    return stored


def check_may_hold_credentials(env: Env) -> None:
    if env.closed:
        raise EnvClosedError("This Env is closed. Open a new one.")
    if not env.options["auth"]:
        raise LoginError("This Env was opened with auth=False, and leaves credentials alone.")


class StoredCredentials:
    """The `Credentials` service.

    Endpoints get their credentials from the settings. So while new tokens wait to be saved, they
    also stand in the settings' `explicit` layer, which is in memory and above every file.
    """

    def __init__(self, env: Env) -> None:
        self._env = env
        self._store = env.settings_store
        self._files = cast(RetryingWriter, env.service(LoginFiles))
        self._turn = asyncio.Lock()
        self._unsaved: dict[str, tuple[Path, Tree]] = {}

    async def store(self, name: str, file: Path | None, url: str, auth: object) -> None:
        check_may_hold_credentials(self._env)
        stored = as_stored(self._env, name, url, auth)
        # No request tests it, and the key that it replaces would be lost.
        key = stored.get("access_token") or await run(self._env.expand, stored["key"], "The key")
        if not (key.strip() and key.isascii() and key.strip().isprintable()):
            raise LoginError("The key is empty, or not one line of ASCII. Copy it again.")
        self._env.policy.unlocked(("providers", name, "auth"), stored)

        async def replacement(_: object) -> Tree:
            return stored

        async def replace() -> None:
            async with tidying_keyring(self._env, name) as kept:
                if file in keyring_names(self._env, name) and "${" not in stored.get("key", ""):
                    stored.update(await moved_to_keyring(self._env, name, stored, kept))
                await self._replace(name, file, replacement, {})

        await asyncio.shield(replace())

    async def renew(
        self, name: str, file: Path | None, url: str, oauth: OAuth, spent: Mapping[str, Any]
    ) -> None:
        from .oauth import refreshed

        endpoints, issued = self._env.service(Endpoints), Tree()

        async def replacement(held: object) -> object:
            if held != spent:
                return held
            tokens = await refreshed(endpoints, oauth, url, spent)
            issued.update(tokens, origin=origin_of(url))
            return issued

        await asyncio.shield(self._replace(name, file, replacement, issued))

    async def _replace(
        self, name: str, file: Path | None, replacement: _Replacement, issued: Tree
    ) -> None:
        """Replace a credential. `replacement` fills `issued` with tokens that must not be lost."""
        async with self._turn:
            if (unsaved := self._unsaved.get(name)) and file is None:
                file = unsaved[0] if unsaved[1] == self._in_effect(name) else None
            if file is None:
                return await self._in_memory(name, replacement)
            try:
                await self._in_file(name, file, replacement)
            except FileError as error:
                if not issued:
                    raise
                self._keep_until_saved(name, file, issued, error)

    def _in_effect(self, name: str) -> object:
        """An endpoint's `auth`, whole from one layer, where the store would merge several."""
        given = (layer.data.get("auth") for layer in reversed(layers_with(self._env, name)))
        return next(filter(None, given), None)

    async def _in_memory(self, name: str, replacement: _Replacement) -> None:
        held = self._in_effect(name)
        # A logout or new login that came meanwhile stands.
        if (new := await replacement(held)) != held and self._in_effect(name) == held:
            self._store.set(("providers", name, "auth"), new, scope="explicit")

    async def _in_file(self, name: str, file: Path, replacement: _Replacement) -> None:
        """Replace it on a thread and a loop of their own, so that no cancellation loses a token."""

        def change(content: Tree) -> Tree:
            if not (entry := entry_in(content, name, file)):
                return content
            with reserved_space(file):
                auth = asyncio.run(replacement(entry.get("auth")))
            return {**content, name: {**entry, "auth": auth}}

        await self._files.update(file, text_change(file, change))
        await asyncio.to_thread(self._store.reload)

    def _keep_until_saved(self, name: str, file: Path, auth: Tree, error: FileError) -> None:
        key = ("providers", name, "auth")
        spent = entry_in(formats.read_mapping(file), name, file).get("auth")

        def change(content: Tree) -> Tree:
            entry = entry_in(content, name, file)
            is_spent = entry and entry.get("auth") == spent
            return {**content, name: {**entry, "auth": auth}} if is_spent else content

        def use_the_file_again() -> None:
            self._store.reload()
            for layer in layers_with(self._env, name):
                if layer.name == "explicit" and layer.data.get("auth") == auth:
                    # An empty entry would keep the endpoint after a logout.
                    self._store.unset(key if len(layer.data) > 1 else key[:2], scope="explicit")

        self._unsaved[name] = file, auth
        self._store.set(key, auth, scope="explicit")
        self._files.retry(file, name, text_change(file, change), error, use_the_file_again)
