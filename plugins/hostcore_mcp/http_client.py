"""The HTTP client for a server and its issuer, which limits answers and logs no credential."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import anyio
import httpx2
from mcp.shared._httpx_utils import SERVER_URL_EXTENSION
from mcp_types import INTERNAL_ERROR

from hostcore import SettingsError, http
from hostcore.masking import masked, secrets_in

from .launch import MASK, Launch
from .messages import parsed

LARGEST_MESSAGE = 256 * 1024 * 1024
_LAST_BYTES_SECONDS = 0.25
# Surrogates, and a list of tools on the older transport's one stream.
_MARKS = (b"\\ud", b"\\uD", b'"inputSchema"')
_DOUBTFUL = re.compile(rb'^\xef\xbb\xbf|"error"|"result": ?[^{ ]')


def _without_secrets(record: logging.LogRecord) -> bool:
    """Mask the URLs that httpx2 logs whole."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            masked(str(a), secrets_in(str(a)), MASK) if isinstance(a, httpx2.URL) else a
            for a in record.args
        )
    return True


logging.getLogger("httpx2").addFilter(_without_secrets)


def client_for(
    url: str, *hooks: Callable[[httpx2.Response], Awaitable[None]], **options: Any
) -> httpx2.AsyncClient:
    return http.client(url, event_hooks={"response": [_limit_size, *hooks]}, **options)


def signed_client_for(
    launch: Launch,
    *hooks: Callable[[httpx2.Response], Awaitable[None]],
    limits: httpx2.Limits,
    **options: Any,
) -> httpx2.AsyncClient:
    """A client that sends a server's headers, with their secrets as they are at each request."""
    options["headers"] = launch.headers
    if not launch.secrets:
        return client_for(launch.url, *hooks, limits=limits, **options)
    transport = _SigningTransport(launch, http.client(launch.url, limits=limits))
    hooked = {"response": [_limit_size, *hooks]}
    return httpx2.AsyncClient(transport=transport, trust_env=False, event_hooks=hooked, **options)


class _SigningTransport(httpx2.AsyncBaseTransport):
    """A transport that renews a server's secrets when they expire, and once after a 401."""

    def __init__(self, launch: Launch, client: httpx2.AsyncClient) -> None:
        self._launch = launch
        self._first_url = httpx2.URL(launch.url)
        self._client = client

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if SERVER_URL_EXTENSION not in request.extensions:  # It is for an OAuth issuer.
            return await self._client.send(request, stream=True)
        self._launch = used = await self._launch.with_secrets()
        response = await self._send(request, used)
        if response.status_code != 401:
            return response
        try:
            self._launch = renewed = await used.with_secrets(refused=True)
        except BaseException:
            await response.aclose()
            raise
        if renewed is used:
            return response
        await response.aclose()
        return await self._send(request, renewed)

    async def _send(self, request: httpx2.Request, launch: Launch) -> httpx2.Response:
        check_headers(launch)
        url, headers = request.url, request.headers.copy()
        headers.update(launch.headers)
        if url == self._first_url and http.origin_of(launch.url) == http.origin_of(str(url)):
            url = httpx2.URL(launch.url)
        signed = httpx2.Request(
            request.method,
            url,
            headers=headers,
            stream=request.stream,
            extensions=request.extensions,
        )
        return await self._client.send(signed, stream=True)

    async def aclose(self) -> None:
        await self._client.aclose()


def check_headers(launch: Launch) -> None:
    for name, value in launch.headers.items():
        if not (re.fullmatch(r"[!-9;-~]+", name) and re.fullmatch(r"[ -~]*", value)):
            raise SettingsError(
                f"{launch.key}.headers has a name or value that is not one line of ASCII, at "
                f"{name!r}. Correct it."
            )


async def _limit_size(response: httpx2.Response) -> None:
    """Limit an answer that is no event stream, which the SDK would read whole."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        response.stream = _LimitedStream(response)
        response.headers.pop("content-encoding", None)


class _LimitedStream(httpx2.AsyncByteStream):
    """A body with a size limit. It decompresses too, since the size in memory is what counts."""

    def __init__(self, response: httpx2.Response) -> None:
        self._answer = httpx2.Response(
            200, headers=response.headers, stream=response.stream, request=response.request
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(self._answer.aiter_bytes()) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > LARGEST_MESSAGE:
                    raise httpx2.ReadError(f"An answer exceeded the {LARGEST_MESSAGE} byte limit.")
                yield chunk

    async def aclose(self) -> None:
        await self._answer.aclose()


def mend(response: httpx2.Response) -> None:
    """Have the SDK read a successful answer as leniently as a program's output is read."""
    kind = response.headers.get("content-type", "").lower()
    if response.request.method == "POST" and (not kind or kind.startswith("text/plain")):
        response.headers["content-type"] = "application/json"
    # Checking every message would slow calls, and a list has most to lose.
    is_listing = b'/list"' in response.request.content[:200]
    response.stream = _MendedStream(response, kind.startswith("text/event-stream"), is_listing)
    response.headers.pop("content-encoding", None)


async def explain(response: httpx2.Response) -> str:
    """An error's words. If they are plain text, the SDK gets them as a JSON-RPC error."""
    async with aclosing(_LimitedStream(response)) as stream:
        body = b"".join([chunk async for chunk in stream])
    said = body[:2000].decode(errors="replace").strip()
    if said and '"jsonrpc"' not in said and not said.startswith("<"):
        error = {"code": INTERNAL_ERROR, "message": said[:300]}
        body = json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode()
        response.headers["content-type"] = "application/json"
    response.stream = httpx2.ByteStream(body)
    response.headers.pop("content-encoding", None)
    return said


class _MendedStream(_LimitedStream):
    """A body in which the messages that the SDK might not parse are written anew."""

    def __init__(self, response: httpx2.Response, has_events: bool, is_listing: bool) -> None:
        super().__init__(response)
        self._has_events = has_events
        self._is_listing = is_listing
        self._is_reply = has_events and response.request.method == "POST"
        self._chunks = self._answer.aiter_bytes()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = bytearray()
        async for chunk in self._chunks:
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 if self._has_events else 0
            if end:
                lines, held = bytes(held) + chunk[:end], bytearray()
                yield b"".join(map(self._event_line, lines.splitlines(keepends=True)))
            held += chunk[end:]
            if len(held) > LARGEST_MESSAGE:
                yield bytes(held)  # For the SDK to refuse.
                held.clear()
        yield bytes(held) if self._has_events else self._message(bytes(held))

    async def aclose(self) -> None:
        """The SDK stops at a stream's reply. Without its end, the next call needs a new socket."""
        async with aclosing(self._answer), aclosing(self._chunks):
            if self._is_reply:
                with anyio.move_on_after(_LAST_BYTES_SECONDS), suppress(httpx2.HTTPError):
                    await anext(self._chunks, None)

    def _event_line(self, line: bytes) -> bytes:
        if not line.startswith(b"data:"):
            return line
        end = len(line.rstrip(b"\r\n"))
        return b"data:" + self._message(line[5:end]) + line[end:]

    def _message(self, data: bytes) -> bytes:
        is_doubtful = self._is_listing or _DOUBTFUL.search(data[:100] + data[-100:])
        if is_doubtful or any(mark in data for mark in _MARKS):
            message = parsed(data.decode("utf-8-sig", "replace"))
            return message.model_dump_json(exclude_unset=True).encode() if message else data
        return data
