"""The pydantic-ai model for a connection. It signs each request, and records it as a use."""

from __future__ import annotations

import asyncio
import json
import logging
import math
import os
import random
from collections.abc import AsyncGenerator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

import httpx2
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from hostcore import (
    Connection,
    EndpointError,
    Endpoints,
    EnvClosedError,
    HostcoreError,
    PluginError,
    ToolContext,
    Usage,
    Use,
    Uses,
)
from hostcore.http import client, origin_of
from hostcore.masking import known, masked, masked_data

from .connections import on_loop, pair_name
from .declarations import refused_tool
from .endings import (
    StreamCutOffError,
    UnfinishedAnswerError,
    check_finished,
    check_stream_ended,
    reason_of,
)
from .vendors import TIMEOUT, built_in, vendor_of

if TYPE_CHECKING:
    from hostcore import Env


log = logging.getLogger("hostcore")

_RETRY_PAUSES = (0.5, 1)
_LONGEST_WAIT_SECONDS = 120
_ERROR_BYTES = 1024 * 1024
# What an SDK fills from its placeholder key, or from the process's variables.
_SDK_HEADERS = (
    *("authorization", "api-key", "x-api-key", "x-goog-api-key"),
    *("openai-organization", "openai-project"),
)
_HEADER_VARIABLES = ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS", "GROQ_CUSTOM_HEADERS")


class SignedTransport(httpx2.AsyncBaseTransport):
    """The transport under every SDK, so that none of them holds a credential.

    It signs each request as the Env would now, sends it to one origin only, and masks errors.
    It also repeats what a busy server turns away: the SDKs would wait in silence, one for days.
    """

    def __init__(self, env: Env, connection: Connection, keep_alive: bool) -> None:
        limits = httpx2.Limits(max_keepalive_connections=None if keep_alive else 0)
        self.reconnects = False
        self._env = env
        self._client = client(connection.url, one_origin=True, limits=limits)
        self._secrets: frozenset[str | None] = frozenset()
        self.adopt(connection)

    def adopt(self, connection: Connection) -> None:
        """Take `connection` as the newest, and mask its secrets from now on."""
        self.connection = connection
        self._secrets |= {connection.key, *(connection.settings.get("headers") or {}).values()}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        for pause in _RETRY_PAUSES:
            try:
                response = await self._attempt(request)
            except httpx2.TransportError:
                if not self.reconnects:
                    raise
                await asyncio.sleep(pause)
                continue
            if (wait := self._wait_after(response, pause)) is None:
                break
            if wait > max(_RETRY_PAUSES):
                log.warning(
                    "%s is busy (HTTP %d). Waiting %d s, as it asks.",
                    *(pair_name(self.connection), response.status_code, math.ceil(wait)),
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
        asked = self._env.service(Endpoints).retry_after(response.headers, response.text)
        wait = asked or pause * random.uniform(0.75, 1)
        return wait if wait <= _LONGEST_WAIT_SECONDS else None

    async def _attempt(self, request: httpx2.Request) -> httpx2.Response:
        connection = await on_loop(self._env.loop, self._current())
        response = await self._send(request, connection)
        if response.status_code == 401 and (connection.key or connection.secrets):
            refused = connection.headers
            if (
                await on_loop(self._env.loop, connection.auth_reload(connection.key or ""))
                != refused
            ):
                response = await self._send(request, connection)
        return response

    async def _current(self) -> Connection:
        """A new connection for each request, so that policy, a logout and a new key hold."""
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        connection = self._env.connection(pair_name(self.connection), remember=False, fetch=False)
        if connection.secrets or "expires_at" in (connection.settings.get("auth") or {}):
            await connection.auth_reload()
        return connection

    async def _send(self, request: httpx2.Request, connection: Connection) -> httpx2.Response:
        self.adopt(connection)
        if (target := origin_of(str(request.url))) != origin_of(connection.url):
            raise EndpointError(
                f"{connection.endpoint}: A request was led to {self.masked(target)}, but none "
                f"may leave the origin of {connection.url}. If you trust it, make it the url.",
                "url",
            )
        headers = _signed(request.headers, connection)
        if (content := _masked_body(request.content, connection.key)) is not request.content:
            headers["content-length"] = str(len(content))
        signed = httpx2.Request(
            request.method,
            request.url,
            headers=headers,
            content=content,
            extensions=request.extensions,
        )
        response = await self._client.send(signed, stream=True)
        if response.has_redirect_location:
            await response.aread()
            target = str(request.url.join(response.headers["location"]))
            if origin_of(target) == origin_of(connection.url):  # Any other is refused above.
                self._env.service(Endpoints).admit_redirect(connection.endpoint, target)
        return await self._masked_response(response) if response.is_error else response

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
        """`text` without any secret that this transport has held."""
        return masked(text, self._secrets)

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
    unwanted = {*_SDK_HEADERS, *(line.partition(":")[0].strip().lower() for line in lines)}
    kept = httpx2.Headers({name: value for name, value in given.items() if name not in unwanted})
    headers = kept.copy()
    headers.update(connection.headers)
    if "anthropic-version" in kept:  # The SDK reads the answers of its own version.
        headers["anthropic-version"] = kept["anthropic-version"]
    if "anthropic-beta" in kept and headers["anthropic-beta"] != kept["anthropic-beta"]:
        headers["anthropic-beta"] += f",{kept['anthropic-beta']}"
    return headers


def make_model(env: Env, connection: Connection, keep_alive: bool) -> tuple[Model, SignedTransport]:
    """The provider's own model for a connection, or a built-in protocol's, and its transport."""
    transport = SignedTransport(env, connection, keep_alive)
    http = httpx2.AsyncClient(transport=transport, timeout=TIMEOUT, follow_redirects=True)
    endpoints = env.service(Endpoints)
    _, protocol = endpoints.protocol(endpoints.providers()[connection.provider])
    model = protocol.wire(connection, http) if hasattr(protocol, "wire") else None
    if model is None:
        vendor = vendor_of(env, connection)
        transport.reconnects = vendor == "mistral"  # The other SDKs do that themselves.
        return built_in(env, connection, vendor, http), transport
    if not isinstance(model, Model):
        raise PluginError(
            f"The `wire` of the provider {connection.provider!r} must return a pydantic-ai Model, "
            f"not a {type(model).__name__}."
        )
    return model, transport


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, its cause, and so on."""
    while error:
        yield error
        error = error.__cause__


def is_counted(response: ModelResponse) -> bool:
    """Whether the vendor gave the response's tokens."""
    return bool(response.usage.total_tokens and not response.usage.unmeasured_requests)


def _cost(response: ModelResponse, connection: Connection) -> float | None:
    """A counted response's cost in dollars; None if any rate that it needs is unknown."""
    usage, price = response.usage, connection.info.price if connection.info else None
    if not price or price.input is None or price.output is None:
        return None
    # If genai-prices has this same price, it also has the rates for cached tokens and long prompts.
    with suppress(LookupError, ValueError, AssertionError):
        listed = response.cost()
        rates: tuple[Any, Any] = listed.model_price.input_mtok, listed.model_price.output_mtok
        if price == tuple(rate and float(getattr(rate, "base", rate)) for rate in rates):
            return float(listed.total_price)
    # A price in the settings is for all input; an endpoint's is not for what it has cached.
    written = connection.settings.get("models", {}).get(connection.model, {}).get("price", {})
    if (
        (usage.cache_read_tokens or usage.cache_write_tokens)
        and price.input
        and "input" not in written
    ):
        return None
    return (usage.input_tokens * price.input + usage.output_tokens * price.output) / 1e6


class RecordedModel(WrapperModel):
    """A model whose requests are uses, of the kind `model`. It can always stream."""

    def __init__(
        self, env: Env, model: Model, transport: SignedTransport, context: ToolContext
    ) -> None:
        super().__init__(model)
        self.transport = transport
        self.tools: list[str] = []  # Those of the last request.
        self._uses = env.service(Uses)
        self._context = context
        self._unfinished: dict[Use, Context] = {}

    @property
    def context_window(self) -> int | None:
        """The catalog's. pydantic-ai goes by the name, which says little of a local server."""
        info = self.transport.connection.info
        return info.context_window if info else None

    def end_requests(self) -> None:
        """Record the requests of a stopped run, whose streams pydantic-ai may leave open."""
        for use in [*self._unfinished]:
            self._end(use, asyncio.CancelledError())

    def _end(self, use: Use, error: BaseException | None) -> None:
        if (variables := self._unfinished.pop(use, None)) is not None:
            variables.run(use.__exit__, None, error, None)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        self.tools = [*model_request_parameters.tool_defs]
        # An unfinished answer is a failed request, but the caller decides whether to raise.
        with suppress(UnfinishedAnswerError), self._recording() as use:
            await self._admit(use)
            response = await self.wrapped.request(
                messages, model_settings, model_request_parameters
            )
            use.usage, use.running = self._usage(response), True
            check_finished(response, pair_name(self.transport.connection))
        return response

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        with self._recording() as use:
            await self._admit(use)
            response = await super().compact_messages(request_context, instructions=instructions)
            use.usage = self._usage(response)
            return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        request = messages, model_settings, model_request_parameters
        self.tools = [*model_request_parameters.tool_defs]
        if type(self.wrapped).request_stream is Model.request_stream:
            yield CompletedStreamedResponse(
                await self.request(*request),
                model_request_parameters=model_request_parameters,
                replay_events=True,
            )
            return
        with suppress(StreamCutOffError, UnfinishedAnswerError), self._recording() as use:
            await self._admit(use)
            async with self.wrapped.request_stream(*request, run_context) as stream:
                use.running = True
                try:
                    yield stream
                finally:
                    use.usage = self._usage(response := stream.get())
            check_stream_ended(response := stream.get())
            check_finished(response, pair_name(self.transport.connection))

    async def _admit(self, use: Use) -> None:
        """Apply policy's rules. They see the model's own id too, whatever its endpoint is named."""
        use.check(aliases=[self.transport.connection.model])
        await use.admit()

    @contextmanager
    def _recording(self) -> Iterator[Use]:
        """One request's use, in context variables of its own.

        A stream's reader runs inside this block, and another task may be the one to leave it.
        """
        name = pair_name(self.transport.connection)
        use = self._uses.begin("model", name, None, self._context, filtered=False)
        variables, recorded = copy_context(), None
        variables.run(use.__enter__)
        self._unfinished[use] = variables
        try:
            yield use
        except BaseException as error:
            if refused := refused_tool(error, self.tools):
                error.add_note(f"The vendor refused the tool {refused!r}.")
            recorded = self._without_secrets(error)
            self._mask_messages(error)
            raise
        finally:
            self._end(use, recorded)

    def _mask_messages(self, error: BaseException) -> None:
        """In place, since a program's own agent goes by the class. A stream may quote the key."""
        mask = self.transport.masked
        for each in causes(error):
            each.args = tuple(mask(arg) if isinstance(arg, str) else arg for arg in each.args)
            if isinstance(message := vars(each).get("message"), str):
                vars(each)["message"] = mask(message)

    def _without_secrets(self, error: BaseException) -> BaseException:
        # The transport's own errors, such as a denial, come back wrapped by the SDK.
        error = next((e for e in causes(error) if isinstance(e, HostcoreError)), error)
        if (text := self.transport.masked(str(error))) == str(error):
            return error
        stand_in = HostcoreError(text)
        stand_in.__cause__ = error
        return stand_in

    def _usage(self, response: ModelResponse) -> Usage:
        if not is_counted(response):
            return Usage(None, None, None)
        usage, is_open = response.usage, response.state != "complete" and not reason_of(response)
        cost = None if is_open else _cost(response, self.transport.connection)
        return Usage(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, cost)
