"""Each protocol's wire side: the pydantic-ai model that speaks it."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import httpx2
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from hostcore import Connection, EndpointError, Endpoints, PluginError

from .pool import chosen_api
from .transport import TIMEOUT, SignedTransport

if TYPE_CHECKING:
    from hostcore import Env

# With no key at all, an SDK would look for one in the variables and on disk.
_NO_KEY = "signed-by-hostcore"
# The vendors whose dialects of OpenAI's protocol pydantic-ai knows, with its class for each.
_DIALECTS = {
    "openai": "OpenAIProvider",
    "ollama": "OllamaProvider",
    "deepseek": "DeepSeekProvider",
    "openrouter": "OpenRouterProvider",
    "vllm": "VLLMProvider",
}
# OpenAI's models that Chat Completions does not serve, or serves without tools.
_NEEDS_RESPONSES = re.compile(r"gpt-[5-9]|o\d.*-(pro|deep-research)|codex-|computer-use")


def _openai_api(connection: Connection) -> str:
    """Most compatible servers have only Chat Completions, whatever their provider is called."""
    if connection.provider not in ("openai", "azure"):
        return "chat"
    is_openai = httpx2.URL(connection.url).host == "api.openai.com"
    return "responses" if is_openai or _NEEDS_RESPONSES.match(connection.model) else "chat"


def _openai(connection: Connection, http: httpx2.AsyncClient, url: str, api: str) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import (
        OpenAIChatModel,
        OpenAIResponsesModel,
        OpenAIResponsesModelSettings,
    )
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    client = AsyncOpenAI(api_key=_NO_KEY, base_url=url, http_client=http)
    # Azure serves OpenAI's models, and their reasoning is carried over in OpenAI's way.
    name = "openai" if (connection.provider, api) == ("azure", "responses") else connection.provider
    if name in _DIALECTS:
        dialect = getattr(import_module(f"pydantic_ai.providers.{name}"), _DIALECTS[name])
        provider = dialect(openai_client=client)
    else:
        provider = OpenAICompatibleProvider(name, openai_client=client)
    if api == "responses":
        # By default this API keeps each conversation on the vendor's side.
        unstored = OpenAIResponsesModelSettings(openai_store=False)
        return OpenAIResponsesModel(connection.model, provider=provider, settings=unstored)
    # Otherwise a stream that was cut off would pass for a whole answer.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    return OpenAIChatModel(connection.model, provider=provider, profile=profile)


def _anthropic(connection: Connection, http: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(api_key=_NO_KEY, base_url=connection.url, http_client=http)
    return AnthropicModel(connection.model, provider=AnthropicProvider(anthropic_client=client))


def _gemini(connection: Connection, http: httpx2.AsyncClient) -> Model:
    from google.genai.client import Client, DebugConfig
    from google.genai.types import HttpOptions, HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    options = HttpOptions(
        base_url=connection.url,
        api_version="v1beta",
        httpx_async_client=http,
        timeout=int((TIMEOUT.read or 0) * 1000),
        retry_options=HttpRetryOptions(attempts=3, initial_delay=0.5),
    )
    live = DebugConfig(client_mode=None)  # A variable could otherwise have it replay files.
    client = Client(vertexai=False, api_key=_NO_KEY, http_options=options, debug_config=live)
    return GoogleModel(connection.model, provider=GoogleProvider(client=client))


def _built_in(env: Env, connection: Connection, http: httpx2.AsyncClient) -> Model:
    match connection.protocol:
        case "openai" | "ollama":
            url = connection.url + ("/v1" if connection.protocol == "ollama" else "")
            api = chosen_api(env, connection) or _openai_api(connection)
            return _openai(connection, http, url, api)
        case "anthropic":
            return _anthropic(connection, http)
        case "gemini":
            return _gemini(connection, http)
    raise EndpointError(
        f"The provider {connection.provider!r} lists models but cannot run them. Its protocol "
        "needs a `wire` method, or one of the names openai, ollama, anthropic, gemini.",
        "settings",
    )


class _AtOnce(WrapperModel):
    """Streams, in one piece, the answers of a model that cannot stream."""

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=model_request_parameters, replay_events=True
        )


def wired(env: Env, connection: Connection, transport: SignedTransport) -> Model:
    http = httpx2.AsyncClient(transport=transport, timeout=TIMEOUT, follow_redirects=True)
    endpoints = env.service(Endpoints)
    _, protocol = endpoints.protocol(endpoints.providers()[connection.provider])
    model = protocol.wire(connection, http) if hasattr(protocol, "wire") else None
    if model is None:
        return _built_in(env, connection, http)
    if not isinstance(model, Model):
        raise PluginError(
            f"The `wire` of the provider {connection.provider!r} must return a pydantic-ai Model, "
            f"not a {type(model).__name__}."
        )
    return _AtOnce(model) if type(model).request_stream is Model.request_stream else model
