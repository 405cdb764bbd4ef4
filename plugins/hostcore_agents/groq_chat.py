"""Groq's model, whose SDK is built on httpx, over the signing client, which is httpx2's."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
import httpx2
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import StreamedResponse
from pydantic_ai.models.groq import GroqModel


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.aiter_bytes()

    async def aclose(self) -> None:
        await self._response.aclose()


class _Bridge(httpx.AsyncBaseTransport):
    def __init__(self, http: httpx2.AsyncClient) -> None:
        self._http = http

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        ours = self._http.build_request(
            request.method,
            str(request.url),
            headers=request.headers.raw,
            content=await request.aread(),
            extensions=request.extensions,
        )
        response = await self._http.send(ours, stream=True)
        headers = [h for h in response.headers.raw if h[0].lower() != b"content-encoding"]
        return httpx.Response(response.status_code, headers=headers, stream=_Body(response))


def client_over(http: httpx2.AsyncClient) -> httpx.AsyncClient:
    """An httpx client that sends everything through `http`."""
    timeout = httpx.Timeout(**http.timeout.as_dict())
    return httpx.AsyncClient(transport=_Bridge(http), timeout=timeout, trust_env=False)


class GroqChatModel(GroqModel):
    """Groq answers a call with wrong arguments by an error, from which pydantic-ai takes the call.

    Such a response has no reason of Groq's, but it is whole: the model is to hear what is wrong.
    """

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        response = await super().request(*args, **kwargs)
        if response.finish_reason == "error" and response.tool_calls:
            response.finish_reason = "tool_call"
        return response

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamedResponse]:
        async with super().request_stream(*args, **kwargs) as stream:
            yield stream
        # Arguments that were streamed, and so may have broken off, are text.
        calls = stream.get().tool_calls
        if not stream.finish_reason and calls and isinstance(calls[-1].args, dict):
            stream.finish_reason = "tool_call"
