"""Filling in the secrets that an endpoint's key and headers name, at the moment of use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from hostcore_hookspecs.api.secrets import secrets_of

from .endpoints import Credential, sendable

if TYPE_CHECKING:
    from hostcore import Env


def _texts(credential: Credential) -> Iterator[tuple[str, str]]:
    """Each text that names a secret, with what errors call it."""
    for header, text in credential.unfilled.items():
        yield text, f"Its header {header}" if header else "Its key"


def _with(credential: Credential, values: Iterable[str]) -> Credential:
    named = zip(credential.unfilled, values, _texts(credential), strict=True)
    headers = {header: sendable(value, where) for header, value, (_, where) in named}
    key = headers.pop("", credential.key)
    return credential._replace(key=key, headers={**credential.headers, **headers})


def filled_now(env: Env, credential: Credential) -> Credential:
    """`filled`, blocking."""
    return _with(credential, [env.expand(*text) for text in _texts(credential)])


async def filled(env: Env, credential: Credential, refused: Credential | None = None) -> Credential:
    """`credential` as it is sent. The secrets in one that was `refused` are fetched again."""
    if refused:
        sent = "\n".join([refused.key or "", *refused.headers.values()])
        for text in credential.unfilled.values():
            secrets_of(env).forget(text, refused=sent)
    return _with(credential, [await secrets_of(env).fill(*text) for text in _texts(credential)])
