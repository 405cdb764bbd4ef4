"""Who a request is from, once that has been checked."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from hostcore import Env, Principal

IDENTITY = "hostcore.identity"
"""The key, in an ASGI scope, of the request's `Identity`. With the shared token it is None."""


class NotAdmittedError(Exception):
    """A request that gets the HTTP `status`. `code` is the challenge's `error`, if it has one."""

    def __init__(
        self,
        status: int,
        reason: str,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.code = code
        self.headers = headers


class Identity:
    """An authenticated person, with the bearer token that they came with and its expiry."""

    __slots__ = ("__weakref__", "expires", "principal", "token")

    def __init__(self, principal: Principal, token: str | None, expires: float) -> None:
        self.principal = principal
        self.token = token
        self.expires = expires


def principal_in(scope: Mapping[str, Any]) -> Principal | None:
    """The person of an HTTP request. One that has not been checked is a `KeyError`."""
    identity: Identity | None = scope[IDENTITY]
    return identity.principal if identity else None


def owner_in(scope: Mapping[str, Any]) -> str | None:
    """The id of that person, to whom what the request leaves behind belongs."""
    return principal.id if (principal := principal_in(scope)) else None


class KnownIdentities:
    """The `Identities` service. It knows an identity while a request or a cache holds that."""

    def __init__(self, env: Env) -> None:
        # By the object and not its value, so that an equal Principal that a caller makes has none.
        self._known: WeakValueDictionary[int, Identity] = WeakValueDictionary()

    def add(self, principal: Principal, token: str | None, expires: float = math.inf) -> Identity:
        identity = self._known[id(principal)] = Identity(principal, token, expires)
        return identity

    def is_authenticated(self, principal: Principal | None) -> bool:
        return id(principal) in self._known

    def subject_token(self, principal: Principal | None) -> str | None:
        identity = self._known.get(id(principal))
        return identity.token if identity else None
