"""The HTTP client for a server and its issuer, which limits answers and logs no credential."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import httpx2

from hostcore import http
from hostcore.masking import masked, secrets_in

from .launch import MASK

LARGEST_MESSAGE = 256 * 1024 * 1024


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
    return http.client(url, event_hooks={"response": [*hooks, _limit_size]}, **options)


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
