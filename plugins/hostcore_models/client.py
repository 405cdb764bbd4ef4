"""`connection.http_client()`: an HTTP client for any SDK, whose requests are uses."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

import httpx2

from hostcore import (
    Connection,
    EndpointError,
    EnvClosedError,
    HostcoreError,
    NotFoundError,
    RefusedError,
    ToolContext,
    Uses,
)
from hostcore.text import one_line
from hostcore.threads import on_loop, wait_on_loop
from hostcore_hookspecs.api.vendor_results import images_moved

from .catalog import catalog_of
from .http import error_message
from .transport import SignedTransport
from .usage import UsageReader

if TYPE_CHECKING:
    from hostcore import Env

_T = TypeVar("_T")

# As Gemini, Vertex, Bedrock and Azure write it.
_MODEL_IN_PATH = re.compile(
    r"/models/(.+):[a-zA-Z]+$|/model/(.+)/(?:invoke|converse)|/deployments/([^/]+)/"
)
_MODEL_IN_FORM = re.compile(rb'form-data; name="model"\r\n(?:.+\r\n)*\r\n(.+)\r\n')
_STATUSES = ((RefusedError, 403), (NotFoundError, 404))


def http_client(
    env: Env, connection: Connection, context: ToolContext | None, sync: bool
) -> httpx2.AsyncClient | httpx2.Client:
    if not isinstance(context, ToolContext | None):
        raise TypeError(f"context takes a ToolContext, not a {type(context).__name__}.")
    uses, context = env.service(Uses), (context or ToolContext()).changed(from_model=True)
    # Outside a use the principal stays unset, so that each request takes that of the use it is in.
    context = context if uses.context() is uses.plain else uses.context(context)
    return (httpx2.Client if sync else httpx2.AsyncClient)(
        base_url=connection.url,
        transport=_RecordedTransport(env, connection, context),
        timeout=httpx2.Timeout(600, connect=10),
        follow_redirects=True,
    )


def _model_in(request: httpx2.Request) -> str | None:
    """The model that a request names, which need not be the connection's."""
    if found := _MODEL_IN_PATH.search(request.url.path):
        return found[found.lastindex or 0]
    if request.headers.get("content-type", "").startswith("multipart/"):
        field = _MODEL_IN_FORM.search(request.content)
        return field[1].decode(errors="replace") if field else None
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return str(json.loads(request.content)["model"])
    return None


def _with_images_moved(request: httpx2.Request, connection: Connection) -> httpx2.Request:
    """A chat request with no image in a tool's message, where LangChain puts them."""
    is_chat = request.url.path.endswith("/chat/completions") and b'"image_url"' in request.content
    # Mistral takes them there, and refuses a user's message after a tool's.
    if not is_chat or connection.provider == "mistral":
        return request
    inputs = connection.info.inputs if connection.info else None
    with suppress(ValueError, TypeError, KeyError, AttributeError):  # The server judges those.
        body = json.loads(request.content)
        messages = images_moved(body["messages"], keep=not inputs or "image" in inputs)
        if messages != body["messages"]:
            headers = request.headers.copy()
            headers.pop("content-length", None)
            return httpx2.Request(
                request.method,
                request.url,
                headers=headers,
                json={**body, "messages": messages},
                extensions=request.extensions,
            )
    return request


def _refusal(error: HostcoreError) -> httpx2.Response:
    """An error as an answer. Were it raised, some SDKs would try again, and then hide it."""
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 400)
    if isinstance(error, EndpointError) and error.kind == "auth":
        status = 401
    detail = {"code": status, "type": type(error).__name__, "message": str(error)}
    return httpx2.Response(status, headers={"x-should-retry": "false"}, json={"error": detail})


def _blocking(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    if asyncio._get_running_loop() is loop:
        work.close()
        raise HostcoreError(
            "A sync client cannot wait on the Env's own loop. Leave out `sync` and use the SDK's "
            "async class, or call this one in a thread."
        )
    return wait_on_loop(loop, work)


class _RecordedTransport(httpx2.AsyncBaseTransport, httpx2.BaseTransport):
    """A transport for any thread or loop. The work is done on the Env's loop."""

    def __init__(self, env: Env, connection: Connection, context: ToolContext) -> None:
        self._env, self._connection, self._context = env, connection, context

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.read()
        return _blocking(self._loop(), self._answer(request))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        return await on_loop(self._loop(), self._answer(request))

    def _loop(self) -> asyncio.AbstractEventLoop:
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        return self._env.loop

    async def _answer(self, request: httpx2.Request) -> httpx2.Response:
        model = _model_in(request) or self._connection.model
        exchange = _Exchange(self._env, self._connection.endpoint, model, self._context)
        try:
            return await exchange.begin(request)
        except BaseException as error:
            exchange.end(error)
            if isinstance(error, HostcoreError):
                return _refusal(error)
            raise


class _Exchange(httpx2.AsyncByteStream, httpx2.SyncByteStream):
    """One request's use, and its answer's body. The use ends when that has been read or closed."""

    def __init__(self, env: Env, endpoint: str, model: str, context: ToolContext) -> None:
        self._env, self._name, self._model = env, f"{endpoint}/{model}", model
        self._use = env.service(Uses).begin("model", self._name, None, context, filtered=False)
        self._variables = copy_context()  # The use is left in another task than it was entered.
        self._is_open = False
        self._usage: UsageReader | None = None

    async def begin(self, request: httpx2.Request) -> httpx2.Response:
        self._variables.run(self._use.__enter__)
        self._is_open = True
        connection = self._env.connection(self._name, remember=False, fetch=False)
        self._use.check(aliases=[self._model])
        await self._use.admit()
        transport = await self._transport(connection)
        self._response = response = await transport.handle_async_request(
            _with_images_moved(request, connection)
        )
        self._use.running = True
        if response.is_error:
            status, said = response.status_code, one_line(error_message(response.text))[:300]
            self.end(EndpointError(f"{self._name}: HTTP {status} {said}".strip(), status=status))
            return response
        self._usage = UsageReader(response.headers.get("content-type", ""), connection.info)
        self._chunks = response.aiter_bytes()
        headers = response.headers.copy()
        if headers.pop("content-encoding", None):
            headers.pop("content-length", None)
        return httpx2.Response(response.status_code, headers=headers, stream=self)

    async def _transport(self, connection: Connection) -> SignedTransport:
        shared, key = catalog_of(self._env).transports, (self._name, connection.url)
        if key not in shared:  # On a thread, since it loads the certificates.
            made = await asyncio.to_thread(SignedTransport, self._env, connection, True)
            shared.setdefault(key, made)
        return shared[key]

    def end(self, error: BaseException | None = None) -> None:
        if self._is_open:
            self._is_open = False
            self._use.usage = self._usage.usage() if self._usage else None
            self._variables.run(self._use.__exit__, None, error, None)

    async def _read(self) -> bytes | None:
        try:
            chunk = await anext(self._chunks, None)
        except BaseException as error:
            self.end(error)
            raise
        if chunk and self._usage:
            self._usage.feed(chunk)
        return chunk

    async def _close(self) -> None:
        self.end()
        await self._response.aclose()

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := _blocking(self._env.loop, self._read())) is not None:
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await on_loop(self._env.loop, self._read())) is not None:
            yield chunk

    def close(self) -> None:
        if not self._env.closed:  # The garbage collector may call this, on any thread.
            closing = asyncio.run_coroutine_threadsafe(self._close(), self._env.loop)
            if asyncio._get_running_loop() is not self._env.loop:
                closing.result()

    async def aclose(self) -> None:
        if not self._env.closed:
            await on_loop(self._env.loop, self._close())
