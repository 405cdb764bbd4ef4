"""The pydantic-ai model for a connection. It records each request as a use."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeVar, cast

import httpx2
from pydantic_ai import exceptions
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
    HostcoreError,
    PluginError,
    ToolContext,
    Usage,
    Use,
    Uses,
)

from .connections import pair_name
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
    from hostcore_hookspecs.api.models import SignedTransport as SignedTransport

_T = TypeVar("_T")

_RETRY_PAUSES = (0.5, 1)
_LONGEST_WAIT_SECONDS = 120
_CATEGORIES: dict[int, Any] = {
    **dict.fromkeys((401, 403), exceptions.ModelAuthenticationError),
    402: exceptions.ModelQuotaExceededError,
    404: exceptions.ModelNotFoundError,
    408: exceptions.ModelTimeoutError,
    429: exceptions.ModelRateLimitError,
    **dict.fromkeys((503, 529), exceptions.ModelUnavailableError),
}


def make_model(env: Env, connection: Connection, keep_alive: bool) -> tuple[Model, SignedTransport]:
    """The provider's own model for a connection, or a built-in protocol's, and its transport."""
    endpoints = env.service(Endpoints)
    transport = endpoints.transport(connection, keep_alive)
    sending = cast(httpx2.AsyncBaseTransport, transport)
    http = httpx2.AsyncClient(transport=sending, timeout=TIMEOUT, follow_redirects=True)
    _, protocol = endpoints.protocol(endpoints.providers()[connection.provider])
    model = protocol.wire(connection, http) if hasattr(protocol, "wire") else None
    if model is None:
        vendor = vendor_of(env, connection)
        # The other SDKs do that themselves.
        transport.reconnects = vendor == "mistral" or connection.protocol == "bedrock"
        return built_in(env, connection, vendor, http), transport
    if not isinstance(model, Model):
        raise PluginError(
            f"The `wire` of the provider {connection.provider!r} must return a pydantic-ai Model, "
            f"not a {type(model).__name__}."
        )
    transport.reconnects = transport.keeps_credentials = True
    return model, transport


def _classified(error: httpx2.HTTPStatusError, model: str) -> exceptions.ModelHTTPError:
    """What `raise_for_status` raised in a provider's own model, as a built-in's would have."""
    response = error.response
    body: object = response.text
    with suppress(ValueError, RecursionError):
        body = response.json()
    status = response.status_code
    category = _CATEGORIES.get(status, exceptions.ModelServerError if status >= 500 else None)
    return exceptions.ModelHTTPError.for_category(
        category, status_code=status, model_name=model, body=body, headers=dict(response.headers)
    )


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
            response = await self._retrying(
                lambda: self.wrapped.request(messages, model_settings, model_request_parameters)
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
            async with AsyncExitStack() as stack:
                stream = await self._retrying(
                    lambda: stack.enter_async_context(
                        self.wrapped.request_stream(*request, run_context)
                    )
                )
                use.running = True
                try:
                    yield stream
                finally:
                    use.usage = self._usage(response := stream.get())
            check_stream_ended(response := stream.get())
            check_finished(response, pair_name(self.transport.connection))

    async def _retrying(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Repeat a request to a busy model in the process, as the transport does for the others."""
        for pause in () if self.transport.connection.url else _RETRY_PAUSES:
            try:
                return await attempt()
            except EndpointError as error:
                wait = error.retry_after or pause
                if error.kind not in ("down", "rate_limit") or wait > _LONGEST_WAIT_SECONDS:
                    raise
            await asyncio.sleep(wait)
        return await attempt()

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
            try:
                yield use
            except httpx2.HTTPStatusError as error:
                raise _classified(error, self.model_name) from error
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
