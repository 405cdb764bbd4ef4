"""The transport under every SDK, so that none of them holds a credential."""

from __future__ import annotations

import asyncio
import json
import logging
import math
import os
import random
import re
from collections import deque
from typing import TYPE_CHECKING

import httpx2

from hostcore import Connection, EndpointAccess, EndpointError, Endpoints, EnvClosedError
from hostcore.http import client, origin_of
from hostcore.masking import known, masked, masked_data
from hostcore.threads import on_loop

from .catalog import catalog_of
from .http import retry_after

if TYPE_CHECKING:
    from hostcore import Env

    from .signing import Signer

log = logging.getLogger("hostcore")

_RETRY_PAUSES = (0.5, 1)
_LONGEST_WAIT_SECONDS = 120
_ERROR_BYTES = 1024 * 1024
# What an SDK fills from its placeholder key, or from the process's variables.
_SDK_HEADERS = (
    *("authorization", "api-key", "x-api-key", "x-goog-api-key"),
    *("openai-organization", "openai-project"),
)
_PLACEHOLDER = "unused"
_REMOVED = (
    "%s refused a request that went without the %s header set by the provider %r. If that is "
    "no placeholder, the provider must set it in `sign_request`."
)
_HEADER_VARIABLES = ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS", "GROQ_CUSTOM_HEADERS")


class SignedTransport(httpx2.AsyncBaseTransport):
    """The `SignedTransport` of one connection. That Protocol documents the members."""

    def __init__(self, env: Env, connection: Connection, keep_alive: bool) -> None:
        limits = httpx2.Limits(max_keepalive_connections=None if keep_alive else 0)
        self.reconnects = self.keeps_credentials = False
        self._name = f"{connection.endpoint}/{connection.model}"
        self._env = env
        self._client = client(connection.url, one_origin=True, limits=limits)
        self._signer: Signer | None = None
        self._secrets: frozenset[str | None] = frozenset()
        self._kept = deque[str](maxlen=64)
        self.adopt(connection)

    def adopt(self, connection: Connection) -> None:
        self.connection = connection
        self._secrets |= {connection.key, *(connection.settings.get("headers") or {}).values()}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        for pause in _RETRY_PAUSES:
            try:
                response = await self._attempt(request)
            except httpx2.TransportError:
                # SDKs that count their attempts in this header make more of them.
                if not self.reconnects or "x-stainless-retry-count" in request.headers:
                    raise
                await asyncio.sleep(pause)
                continue
            if (wait := self._wait_after(response, pause)) is None:
                break
            if wait > max(_RETRY_PAUSES):
                log.warning(
                    "%s is busy (HTTP %d). Waiting %d s, as it asks.",
                    *(self._name, response.status_code, math.ceil(wait)),
                )
            await asyncio.sleep(wait)
        else:
            response = await self._attempt(request)
        if response.is_error:
            response.headers["x-should-retry"] = "false"  # For OpenAI's and Anthropic's SDKs.
        return response

    def _wait_after(self, response: httpx2.Response, pause: float) -> float | None:
        """The seconds to wait before the next attempt; None if there is to be none."""
        is_busy = response.status_code in (408, 409, 429) or response.status_code >= 500
        advice = response.headers.get("x-should-retry", "true" if is_busy else "false")
        if not response.is_error or advice != "true":
            return None
        asked = retry_after(response.headers, response.text)
        wait = asked or pause * random.uniform(0.75, 1)
        return wait if wait <= _LONGEST_WAIT_SECONDS else None

    async def _attempt(self, request: httpx2.Request) -> httpx2.Response:
        connection = await on_loop(self._env.loop, self._current())
        response = await self._send(request, connection)
        is_renewed = bool(self._signer and not connection.key)
        # AWS refuses an expired session with 403.
        if response.status_code not in ((401, 403) if is_renewed else (401,)):
            return response
        if connection.key or connection.secrets:
            refused = connection.key, connection.headers
            await on_loop(self._env.loop, connection.auth_reload(connection.key or ""))
            is_renewed = is_renewed or (connection.key, connection.headers) != refused
        return await self._send(request, connection) if is_renewed else response

    async def _current(self) -> Connection:
        """A new connection for each request, so that policy, a logout and a new key hold."""
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        connection = self._env.connection(self._name, remember=False, fetch=False)
        if connection.secrets or "expires_at" in (connection.settings.get("auth") or {}):
            await connection.auth_reload()
        return connection

    async def _send(self, request: httpx2.Request, connection: Connection) -> httpx2.Response:
        self.adopt(connection)
        if not connection.url:
            message = f"{connection.endpoint} has no url, so no request can be sent to it."
            raise EndpointError(message, "settings")
        if (target := origin_of(str(request.url))) != origin_of(connection.url):
            raise EndpointError(
                f"{connection.endpoint}: A request was led to {self.masked(target)}, but none "
                f"may leave the origin of {connection.url}. If you trust it, make it the url.",
                "url",
            )
        headers = _signed(request.headers, connection)
        removed = self._restore_own(request.headers, headers) if self.keeps_credentials else []
        if (content := _masked_body(request.content, connection.key)) is not request.content:
            headers["content-length"] = str(len(content))
        signed = httpx2.Request(
            request.method,
            request.url,
            headers=headers,
            content=content,
            extensions=request.extensions,
        )
        if signer := self._signer_of(connection):
            await on_loop(self._env.loop, signer.sign(signed))
        response = await self._client.send(signed, stream=True)
        if response.status_code in (401, 403):
            if signer:
                signer.forget()
            elif removed:
                log.warning(_REMOVED, self._name, " and ".join(removed), connection.provider)
        if response.has_redirect_location:
            await response.aread()
            target = str(request.url.join(response.headers["location"]))
            if origin_of(target) == origin_of(connection.url):  # Any other is refused above.
                self._env.service(Endpoints).admit_redirect(connection.endpoint, target)
        return await self._masked_response(response) if response.is_error else response

    def _restore_own(self, given: httpx2.Headers, headers: httpx2.Headers) -> list[str]:
        """Put back the credentials that a provider's wire set. Gives the headers that stay out."""
        removed = []
        for name in _SDK_HEADERS:
            value = given.get(name, _PLACEHOLDER)
            token = re.sub(r"(?i)^bearer\s*", "", value)
            if token in (_PLACEHOLDER, "") or value == headers.get(name):
                continue
            # An SDK needs some key where the endpoint's goes, and may take another vendor's from
            # a variable. None makes up a scheme of its own.
            has_scheme = name == "authorization" and token == value
            if (name in headers and not has_scheme) or token in os.environ.values():
                removed.append(name)
            else:
                headers[name] = value
                self._kept.append(token)
        return removed

    def _signer_of(self, connection: Connection) -> Signer | None:
        settings = {k: v for k, v in connection.settings.items() if k not in ("auth", "headers")}
        access = EndpointAccess(connection.url, connection.key, settings)
        resolver = catalog_of(self._env).resolver
        self._signer = resolver.signer(connection.endpoint, connection.provider, access)
        return self._signer

    async def _masked_response(self, response: httpx2.Response) -> httpx2.Response:
        body = bytearray()
        try:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _ERROR_BYTES:
                    break
        finally:
            await response.aclose()
        headers = {
            name: self.masked(value)
            for name, value in response.headers.items()
            if name not in ("content-length", "content-encoding", "transfer-encoding")
            and value.isascii()
        }
        content = self.masked(body.decode(errors="replace")).encode()
        return httpx2.Response(response.status_code, headers=headers, content=content)

    def masked(self, text: str) -> str:
        return masked(
            self._signer.masked(text) if self._signer else text, (*self._secrets, *self._kept)
        )

    async def aclose(self) -> None:
        await self._client.aclose()


def _masked_body(body: bytes, key: str | None) -> bytes:
    """A request without the credentials that a prompt, a history or a tool's result may hold."""
    if not known().within(body.decode(errors="replace")):
        return body
    try:
        fields = dict(json.loads(body))
    except (ValueError, TypeError):
        return masked(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    # A vendor may take its own key as a field of the request.
    kept = {name: value if value == key else masked_data(value) for name, value in fields.items()}
    return json.dumps(kept).encode()


def _signed(given: httpx2.Headers, connection: Connection) -> httpx2.Headers:
    lines = (line for name in _HEADER_VARIABLES for line in os.environ.get(name, "").split("\n"))
    # Behind a shared front end, another Host is another origin. The URL gives it anew.
    unwanted = {*_SDK_HEADERS, "host"}
    if not given.get("authorization", "bearer").lower().startswith("bearer"):
        unwanted.remove("authorization")  # No placeholder: the caller has signed it.
    unwanted.update(line.partition(":")[0].strip().lower() for line in lines)
    kept = httpx2.Headers({name: value for name, value in given.items() if name not in unwanted})
    headers = kept.copy()
    headers.update(connection.headers)
    if "anthropic-version" in kept:  # The SDK reads the answers of its own version.
        headers["anthropic-version"] = kept["anthropic-version"]
    if "anthropic-beta" in kept and headers["anthropic-beta"] != kept["anthropic-beta"]:
        headers["anthropic-beta"] += f",{kept['anthropic-beta']}"
    return headers
