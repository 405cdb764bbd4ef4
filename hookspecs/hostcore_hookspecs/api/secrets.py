"""Secrets: the values that `${secret:NAME}` stands for, and the sources that give them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..errors import SettingsError

if TYPE_CHECKING:
    from ..records import HostEnv
    from ..uses import Principal

__all__ = ["LOGIN_PREFIX", "SecretError", "SecretSource", "Secrets", "key_advice", "secrets_of"]

LOGIN_PREFIX = "login."
"""A secret whose name starts so is a login's key. It is in the keyring, and needs no entry."""


class SecretError(SettingsError):
    """A secret is not defined, or its source did not give it."""


class SecretSource(NamedTuple):
    """A kind of source, which a secret's entry chooses by having `name` as a key.

    `fetch`, sync or async, is given the value under that key, and returns the secret's text. It
    also gets the `env` and the secret's `secret_name`, if it has such parameters. If it has one
    named `principal`, its secrets are per person.
    """

    name: str
    fetch: Callable[..., Any]


class Secrets(Protocol):
    """The service of the `secrets` plugin. Never give it text from a project.

    `hostcore.text.secret_names(text)` says whether a text needs it. `where` names the text in
    errors. A secret that is per person needs a `principal`, and the others ignore it.
    """

    async def fill(self, text: str, where: str = ..., principal: Principal | None = None) -> str:
        """`env.expand(text)`, without blocking the loop. A secret is cached for its `ttl`."""

    def value(self, name: str, where: str = ..., principal: Principal | None = None) -> str:
        """One secret, on any thread. It blocks while the secret is fetched."""

    def is_personal(self, text: str) -> bool:
        """Whether `text` is filled in differently for each person. This fetches nothing."""

    def forget(
        self, text: str, principal: Principal | None = None, refused: str | None = None
    ) -> None:
        """Have the secrets of `text` fetched again, as after a 401.

        `refused` is the filled-in text that was sent. A secret that has been renewed since then
        is kept, so that many refusals cause one fetch.
        """

    async def store(self, name: str, value: str) -> None:
        """Put a secret in the system keyring."""

    async def remove(self, name: str) -> bool:
        """Take a secret out of the system keyring. False if it was not there."""


def secrets_of(env: HostEnv) -> Secrets:
    """The Env's `Secrets`. Raises `SecretError` if that plugin is not active."""
    secrets: Secrets | None = env.service(Secrets, None)
    if secrets is None:
        raise SecretError("Secrets need the plugin `secrets`. See `hostcore plugins`.")
    return secrets


def key_advice(endpoint: str, secrets: Sequence[str]) -> str:
    """What to do when an endpoint refuses its key, given the `secrets` that it names."""
    if own := [repr(name) for name in secrets if not name.startswith(LOGIN_PREFIX)]:
        return f"Check the secret {' and '.join(own)}."
    return f"Run `hostcore login {endpoint}{' --keyring' if secrets else ''}`."
