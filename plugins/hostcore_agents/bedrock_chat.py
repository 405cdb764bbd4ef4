"""Bedrock's Converse API. botocore writes each request and reads each answer, but sends none."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar, cast

import anyio
import httpx2
from botocore import UNSIGNED
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.session import Session
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider

from hostcore import Connection

_T = TypeVar("_T")
_exchange: ContextVar[_Exchange] = ContextVar("exchange")


def converse_model(connection: Connection, http: httpx2.AsyncClient) -> BedrockConverseModel:
    """The model for a connection. It sends through `http`, which signs and retries."""

    def send(request: Any, **_: Any) -> AWSResponse:
        exchange, headers = _exchange.get(), dict(request.headers)
        built = http.build_request(
            request.method, request.url, headers=headers, content=request.body
        )
        response = exchange.send(http, built)
        return AWSResponse(request.url, response.status_code, response.headers, exchange)

    # Whatever the user's AWS files say, this client looks for no credential and no other address.
    config = Config(
        signature_version=UNSIGNED,
        retries={"total_max_attempts": 1},
        defaults_mode="legacy",
        use_fips_endpoint=False,
        use_dualstack_endpoint=False,
    )
    session = Session({"profile": (None, None, None, None)})
    sdk = session.create_client(
        "bedrock-runtime", "unused", endpoint_url=connection.url, config=config
    )
    sdk.meta.events.register("before-send", send)
    return _Model(connection.model, provider=BedrockProvider(bedrock_client=sdk))


class _Model(BedrockConverseModel):
    """A cancelled request only abandons botocore's thread. This also ends what that has begun."""

    async def request(self, *args: Any, **options: Any) -> Any:
        async with _Exchange() as exchange:
            return await exchange.serving(super().request(*args, **options))

    async def count_tokens(self, *args: Any, **options: Any) -> Any:
        async with _Exchange() as exchange:
            return await exchange.serving(super().count_tokens(*args, **options))

    @asynccontextmanager
    async def request_stream(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        async with _Exchange() as exchange, AsyncExitStack() as stack:
            opening = stack.enter_async_context(super().request_stream(*args, **options))
            yield await exchange.serving(opening)


class _Exchange:
    """What botocore's threads have the loop do for one request. It is also the answer's body."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._responses: list[httpx2.Response] = []
        self._has_ended = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._end()

    async def _end(self) -> None:
        self._has_ended = True
        if running := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(running)
        while self._responses:
            await self._responses.pop().aclose()

    async def serving(self, work: Awaitable[_T]) -> _T:
        """Await `work`, whose threads send through this."""
        token = _exchange.set(self)
        try:
            return await work
        finally:
            _exchange.reset(token)

    def _on_loop(self, work: Callable[[], Awaitable[_T]]) -> _T:
        async def run() -> _T:
            if self._has_ended:
                raise asyncio.CancelledError
            self._tasks.add(task := cast("asyncio.Task[_T]", asyncio.current_task()))
            task.add_done_callback(self._tasks.discard)
            return await work()

        # Not anyio's `run`, whose task is reported as a fault when the user interrupts.
        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def send(self, http: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
        async def sent() -> httpx2.Response:
            self._responses.append(response := await http.send(request, stream=True))
            return response

        self._answer = self._on_loop(sent)
        return self._answer

    def stream(self) -> Iterator[bytes]:
        chunks = self._answer.aiter_bytes()
        while chunk := self._on_loop(lambda: anext(chunks, b"")):
            yield chunk

    def close(self) -> None:
        if not self._has_ended:
            asyncio.run_coroutine_threadsafe(self._end(), self._loop).result()
