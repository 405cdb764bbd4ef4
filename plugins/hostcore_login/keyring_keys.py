"""A login's key in the system keyring. The login file then holds only `${secret:login.…}`."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from hostcore import LoginError, SecretError
from hostcore.text import secret_names
from hostcore.tree import Tree, get_in
from hostcore_hookspecs.api.secrets import LOGIN_PREFIX, secrets_of

from .files import layers_with

if TYPE_CHECKING:
    from pathlib import Path

    from hostcore import Env


def keyring_names(env: Env, name: str) -> dict[Path, str]:
    """The keyring's name for the key of each of an endpoint's login files that has one there."""
    return {
        layer.login_file: secret
        for layer in layers_with(env, name)
        for secret in secret_names(str(get_in(layer.data, ("auth", "key"))))
        if layer.login_file and secret.startswith(LOGIN_PREFIX)
    }


@asynccontextmanager
async def tidying_keyring(env: Env, name: str) -> AsyncIterator[list[str]]:
    """Afterwards, remove the endpoint's keys that no login names, and those added to the list."""
    stored = list(keyring_names(env, name).values())
    try:
        yield stored
    finally:
        for secret in set(stored).difference(keyring_names(env, name).values()):
            try:
                await secrets_of(env).remove(secret)
            except SecretError as error:
                env.report(f"The unused key {secret!r} is still in the keyring. {error}")


async def moved_to_keyring(env: Env, name: str, auth: Tree, stored: list[str]) -> Tree:
    """`auth` with its key in the keyring, under a name that is added to `stored`."""
    if "${" in auth.get("key", "${"):
        raise LoginError("The keyring takes a key itself, and no sign-in or ${NAME}. Give the key.")
    # A new name each time, so that the earlier login stays whole until this one is saved.
    secret = f"{LOGIN_PREFIX}{name}.{os.urandom(4).hex()}"
    await secrets_of(env).store(secret, auth["key"])
    stored.append(secret)
    return {**auth, "key": f"${{secret:{secret}}}"}
