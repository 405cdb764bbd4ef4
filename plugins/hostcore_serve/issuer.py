"""An OpenID provider's public keys, which are read in the background and outlast its outages."""

from __future__ import annotations

import asyncio
import json
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import httpx2
import jwt

from hostcore import HostcoreError, http

if TYPE_CHECKING:
    from hostcore import Env

REFRESH_SECONDS = 60
RETRY_SECONDS = 5
TIMEOUT_SECONDS = 5

_FIRST_RETRY_SECONDS = 1
_MAX_BYTES = 1024 * 1024

log = logging.getLogger("hostcore")


def is_protected(url: str) -> bool:
    """Whether nobody on the network can read or change what goes to `url` and back."""
    return url.startswith("https://") or (url.startswith("http://") and http.is_loopback(url))


class IssuerKeys:
    """An issuer's signing keys. `on_withdrawal()` is called when one of them is gone."""

    def __init__(
        self, env: Env, issuer: str, jwks_url: str | None, on_withdrawal: Callable[[], None]
    ) -> None:
        self.known: list[jwt.PyJWK] = []
        self.fault: str | None = None
        """Why the latest attempt to read them failed, if it did."""
        self._env = env
        self._issuer = issuer
        self._given_url = self._url = jwks_url
        self._on_withdrawal = on_withdrawal
        self._published: list[Any] = []
        self._asked_at = -math.inf
        self._reading = env.create_task(self._read())
        self._following = env.create_task(self._follow())

    async def _follow(self) -> None:
        while True:
            await asyncio.wait([self._reading])
            await asyncio.sleep(RETRY_SECONDS if self.fault else REFRESH_SECONDS)
            if self._reading.done():
                self._reading = self._env.create_task(self._read())

    async def read_again(self) -> None:
        """Look for a key that is not known. Anybody can ask, so all share one rate of reads."""
        pause = RETRY_SECONDS if self.known else _FIRST_RETRY_SECONDS
        if self._reading.done() and time.monotonic() >= self._asked_at + pause:
            self._asked_at = time.monotonic()
            self._reading = self._env.create_task(self._read())
        await asyncio.wait([self._reading])

    async def _read(self) -> None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                self._url = self._url or await self._discover()
                published = (await _document(self._url)).get("keys")
            if not isinstance(published, list):
                raise HostcoreError(f"{self._url} has no list of keys")
        except (HostcoreError, httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            fault = "it does not answer" if isinstance(error, TimeoutError) else str(error)
            if fault != self.fault:
                cost = "Those read before stay in use" if self.known else "Nobody can sign in"
                log.warning("The keys of %s cannot be read: %s. %s.", self._issuer, fault, cost)
            self.fault, self._url = fault or type(error).__name__, self._given_url
            return
        if any(key not in published for key in self._published):
            self._on_withdrawal()
        self.fault, self._published, self.known = None, published, _signing_keys(published)

    async def _discover(self) -> str:
        """The `jwks_uri` in the issuer's metadata, by OpenID Connect Discovery or RFC 8414."""
        base = self._issuer.rstrip("/")
        try:
            metadata = await _document(f"{base}/.well-known/openid-configuration")
        except HostcoreError as error:
            origin, path = http.origin_of(base), urlsplit(base).path
            try:
                metadata = await _document(f"{origin}/.well-known/oauth-authorization-server{path}")
            except HostcoreError:
                raise error from None
        if (name := metadata.get("issuer")) != self._issuer:
            raise HostcoreError(
                f"it calls itself {name!r:.200}, so set serve.oidc.issuer to exactly that"
            )
        if not is_protected(url := str(metadata.get("jwks_uri"))):
            raise HostcoreError("its metadata has no https:// jwks_uri, so set serve.oidc.jwks_url")
        return url

    def close(self) -> None:
        self._following.cancel()
        self._reading.cancel()


def _signing_keys(published: list[Any]) -> list[jwt.PyJWK]:
    """One that cannot be used costs only itself."""
    keys = []
    for entry in published:
        with suppress(jwt.PyJWTError, AttributeError, LookupError, TypeError, ValueError):
            if entry.get("use", "sig") == "sig" and entry["kty"] != "oct":
                keys.append(jwt.PyJWK(entry))
    return keys


async def _document(url: str) -> dict[str, Any]:
    body = bytearray()
    async with http.client(url, one_origin=True) as client, client.stream("GET", url) as reply:
        if reply.status_code != 200:
            raise HostcoreError(f"{url} answers with the status {reply.status_code}")
        async for chunk in reply.aiter_bytes():
            if len(body := body + chunk) > _MAX_BYTES:
                raise HostcoreError(f"{url} gives more than 1 MiB")
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(body), dict):
            return document
    raise HostcoreError(f"{url} does not give a JSON object")
