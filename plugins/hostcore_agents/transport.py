"""The one way out for a model's requests. The vendors' SDKs never hold a credential."""

from __future__ import annotations

import asyncio
import os
import re
from contextlib import suppress
from ipaddress import ip_address
from typing import TYPE_CHECKING

import httpx2

from hostcore import Connection, EndpointError, Endpoints, EnvClosedError

from .loops import on_loop

if TYPE_CHECKING:
    from hostcore import Env

TIMEOUT = httpx2.Timeout(600, connect=10)

_MASK = "********"
_ERROR_BYTES = 1024 * 1024
# What an SDK fills from its placeholder key, or from the process's variables.
_SDK_HEADERS = (
    *("authorization", "api-key", "x-api-key", "x-goog-api-key"),
    *("openai-organization", "openai-project"),
)
_HEADER_VARIABLES = ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _client(url: httpx2.URL, keep_alive: bool) -> httpx2.AsyncClient:
    limits = httpx2.Limits(max_keepalive_connections=None if keep_alive else 0)
    if not _is_loopback(url.host):
        return httpx2.AsyncClient(limits=limits)
    # Given a transport, the client ignores the proxy variables: a proxy has another loopback.
    direct = httpx2.AsyncHTTPTransport(verify=url.scheme == "https", limits=limits)
    return httpx2.AsyncClient(transport=direct)


class SignedTransport(httpx2.AsyncBaseTransport):
    """Signs each request as the Env would now, sends it to one origin only, and masks errors."""

    def __init__(
        self, env: Env, loop: asyncio.AbstractEventLoop, connection: Connection, keep_alive: bool
    ) -> None:
        self._env = env
        self._loop = loop
        self._pair = f"{connection.endpoint}/{connection.model}"
        self._origin_of = env.service(Endpoints).origin
        self._client = _client(httpx2.URL(connection.url), keep_alive)
        self._secrets: frozenset[str] = frozenset()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        connection = await on_loop(self._loop, self._connection())
        response = await self._send(request, connection)
        if response.status_code == 401 and connection.key:
            refused = connection.key
            await on_loop(self._loop, connection.auth_reload(refused))
            if connection.key != refused:
                response = await self._send(request, connection)
        return response

    async def _connection(self) -> Connection:
        """Asked anew for each request, so that policy, a logout and a new key hold at once."""
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        connection = self._env.connection(self._pair, remember=False)
        if "expires_at" in (connection.settings.get("auth") or {}):
            await connection.auth_reload()
        return connection

    async def _send(self, request: httpx2.Request, connection: Connection) -> httpx2.Response:
        own = (connection.settings.get("headers") or {}).values()
        secrets = [value for value in (connection.key, *own) if value]
        self._secrets |= {part for value in secrets for part in (value, value.split()[-1])}
        if (target := self._origin_of(str(request.url))) != self._origin_of(connection.url):
            raise EndpointError(
                f"{connection.endpoint}: A request was led to {self.scrubbed(target)}, but none "
                f"may leave the origin of {connection.url}. If you trust it, make it the url.",
                "url",
            )
        signed = httpx2.Request(
            request.method,
            request.url,
            headers=_signed(request.headers, connection),
            content=request.content,
            extensions=request.extensions,
        )
        response = await self._client.send(signed, stream=True)
        return await self._masked(response) if response.is_error else response

    async def _masked(self, response: httpx2.Response) -> httpx2.Response:
        body = bytearray()
        try:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _ERROR_BYTES:
                    break
        finally:
            await response.aclose()
        headers = {
            name: self.scrubbed(value)
            for name, value in response.headers.items()
            if name not in ("content-length", "content-encoding", "transfer-encoding")
            and value.isascii()
        }
        content = self.scrubbed(body.decode(errors="replace")).encode()
        return httpx2.Response(response.status_code, headers=headers, content=content)

    def scrubbed(self, text: str) -> str:
        """Someone else's text, less any secret that was sent to them."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            edge = r"\b" if len(secret) < 8 else ""
            text = re.sub(edge + re.escape(secret) + edge, _MASK, text)
        return text

    async def aclose(self) -> None:
        await self._client.aclose()


def _signed(given: httpx2.Headers, connection: Connection) -> httpx2.Headers:
    lines = (line for name in _HEADER_VARIABLES for line in os.environ.get(name, "").split("\n"))
    unwanted = {*_SDK_HEADERS, *(line.partition(":")[0].strip().lower() for line in lines)}
    kept = httpx2.Headers({name: value for name, value in given.items() if name not in unwanted})
    headers = kept.copy()
    headers.update(connection.headers)
    if "anthropic-version" in kept:  # The SDK reads the answers of its own version.
        headers["anthropic-version"] = kept["anthropic-version"]
    if "anthropic-beta" in kept and headers["anthropic-beta"] != kept["anthropic-beta"]:
        headers["anthropic-beta"] += f",{kept['anthropic-beta']}"
    return headers
