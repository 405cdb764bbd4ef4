"""pydantic-ai's own model and provider class for each vendor. An SDK is imported when used."""

from __future__ import annotations

import re
from importlib import import_module
from typing import TYPE_CHECKING, Any

import httpx2
from pydantic_ai.models import Model

from hostcore import Connection, EndpointError, Endpoints, MissingExtraError

from .connections import chosen_api

if TYPE_CHECKING:
    from hostcore import Env

TIMEOUT = httpx2.Timeout(600, connect=10)

# With no key at all, an SDK would look for one in the variables and on disk.
_NO_KEY = "signed-by-hostcore"
# The vendors that pydantic-ai reaches through OpenAI's SDK: its provider class, and its model class
# where that is not OpenAI's.
_CLASSES = {
    "azure": ("AzureProvider", None),
    "cerebras": ("CerebrasProvider", "CerebrasModel"),
    "deepseek": ("DeepSeekProvider", "DeepSeekChatModel"),
    "fireworks": ("FireworksProvider", None),
    "moonshotai": ("MoonshotAIProvider", None),
    "nebius": ("NebiusProvider", None),
    "ollama": ("OllamaProvider", None),
    "openai": ("OpenAIProvider", None),
    "openrouter": ("OpenRouterProvider", "OpenRouterModel"),
    "sambanova": ("SambaNovaProvider", None),
    "together": ("TogetherProvider", None),
    "vllm": ("VLLMProvider", None),
    "zai": ("ZaiProvider", "ZaiModel"),
}
# People reach these as the provider `openai` with another URL too.
_HOSTS = {
    "api.cerebras.ai": "cerebras",
    "api.deepseek.com": "deepseek",
    "api.fireworks.ai": "fireworks",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.moonshot.ai": "moonshotai",
    "api.sambanova.ai": "sambanova",
    "api.studio.nebius.com": "nebius",
    "api-inference.together.ai": "together",
    "api.together.ai": "together",
    "api.together.xyz": "together",
    "api.x.ai": "xai",
    "api.z.ai": "zai",
    "openrouter.ai": "openrouter",
}
# OpenAI's models that Chat Completions does not serve, or serves without tools.
_NEEDS_RESPONSES = re.compile(r"gpt-[5-9]|o\d.*-(pro|deep-research)|codex-|computer-use")


def vendor_of(env: Env, connection: Connection) -> str:
    """Whose dialect an endpoint speaks: by its host, or by the vendor that its provider borrows."""
    if vendor := _HOSTS.get(httpx2.URL(connection.url).host):
        return vendor
    providers, name = env.service(Endpoints).providers(), connection.provider
    while name not in _CLASSES and isinstance(lender := providers[name].protocol, str):
        if lender == "openai":  # That says only that it is compatible.
            break
        name = lender
    return "azure" if name == "azure-entra" else name


def built_in(env: Env, connection: Connection, vendor: str, http: httpx2.AsyncClient) -> Model:
    """The model for a built-in protocol. It sends through `http`."""
    api = chosen_api(env, connection) or _openai_api(connection, vendor)
    match connection.protocol, vendor, api:
        case "openai", "mistral", "chat":
            return _mistral(connection, http)
        case "openai", "groq", "chat":
            return _groq(connection, http)
        case "openai" | "ollama", _, _:
            return _openai(connection, vendor, http, api)
        case "anthropic", _, _:
            return _anthropic(connection, http)
        case "gemini", _, _:
            return _gemini(connection, http)
        case "bedrock", _, _:
            return _bedrock(connection, http)
        case "bedrock-mantle", _, _:
            return _mantle(connection, http, chosen_api(env, connection))
        case "vertex", _, _:
            return _vertex(connection, http)
    raise EndpointError(
        f"The provider {connection.provider!r} lists models but cannot run them. Its protocol "
        "needs a `wire` method, or one of the names openai, ollama, anthropic, gemini.",
        "settings",
    )


def _openai_api(connection: Connection, vendor: str) -> str:
    """The API to use by default. Most compatible servers have only Chat Completions."""
    if vendor not in ("openai", "azure"):
        return "chat"
    is_openai = httpx2.URL(connection.url).host == "api.openai.com"
    return "responses" if is_openai or _NEEDS_RESPONSES.match(connection.model) else "chat"


def _openai(
    connection: Connection, vendor: str, http: httpx2.AsyncClient, api: str, path: str = ""
) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models import openai
    from pydantic_ai.profiles.grok import grok_model_profile
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    from .openai_chat import ChatModel, OllamaChatModel

    is_ollama = connection.protocol == "ollama"
    url = f"{connection.url}/v1" if is_ollama else connection.url + path
    sdk = AsyncOpenAI(api_key=_NO_KEY, base_url=url, http_client=http)
    provider_class, model_class = _CLASSES.get(vendor, (None, None))
    # OpenRouter's class refuses a name without its maker, such as a preset's or a gateway's.
    if provider_class and (vendor != "openrouter" or "/" in connection.model):
        module = import_module(f"pydantic_ai.providers.{vendor}")
        provider = getattr(module, provider_class)(openai_client=sdk)
    else:
        # pydantic-ai's class for xAI speaks gRPC, which the transport could not sign.
        family = grok_model_profile(connection.model) if vendor == "xai" else None
        provider = OpenAICompatibleProvider(vendor, openai_client=sdk, profile=family)
    if api == "responses":
        # By default this API keeps each conversation on the vendor's side.
        unstored = openai.OpenAIResponsesModelSettings(openai_store=False)
        return openai.OpenAIResponsesModel(connection.model, provider=provider, settings=unstored)
    chat: type[openai.OpenAIChatModel] = OllamaChatModel if is_ollama else ChatModel
    if model_class:
        chat = getattr(import_module(f"pydantic_ai.models.{vendor}"), model_class)
    # Otherwise a stream that was cut off would pass for a whole answer.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    return chat(connection.model, provider=provider, profile=profile)


def _base_for(connection: Connection, http: httpx2.AsyncClient, path: str) -> str:
    """The base URL for an SDK that adds `path` to it, which a gateway's URL may not end in."""
    if connection.url.endswith(path):
        return connection.url.removesuffix(path)
    base = httpx2.URL(connection.url).path.rstrip("/")

    async def without_path(request: httpx2.Request) -> None:
        request.url = request.url.copy_with(path=request.url.path.replace(base + path, base, 1))

    http.event_hooks["request"].append(without_path)
    return connection.url


def _mistral(connection: Connection, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.mistral import MistralModel
    from pydantic_ai.providers.mistral import MistralProvider

    url = _base_for(connection, http, "/v1")
    provider = MistralProvider(api_key=_NO_KEY, base_url=url, http_client=http)
    # A variable could otherwise have the SDK send traces of each conversation past the transport.
    vars(provider.client.sdk_configuration)["telemetry"] = False
    return MistralModel(connection.model, provider=provider)


def _groq(connection: Connection, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.providers.groq import GroqProvider

    from .groq_chat import GroqChatModel, client_over

    url = _base_for(connection, http, "/openai/v1")
    provider = GroqProvider(api_key=_NO_KEY, base_url=url, http_client=client_over(http))
    return GroqChatModel(connection.model, provider=provider)


def _anthropic(connection: Connection, http: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropic

    # Its own spans would count each request's tokens a second time, and may quote an error.
    sdk = AsyncAnthropic(
        api_key=_NO_KEY, base_url=connection.url, http_client=http, open_telemetry=False
    )
    return _claude(connection, sdk)


def _claude(connection: Connection, sdk: Any) -> Model:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    return AnthropicModel(connection.model, provider=AnthropicProvider(anthropic_client=sdk))


def _gemini(connection: Connection, http: httpx2.AsyncClient, **vertex: Any) -> Model:
    from google.genai.client import Client, DebugConfig
    from google.genai.types import HttpOptions, HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    options = HttpOptions(
        base_url=vertex.pop("root", connection.url),
        api_version="v1" if vertex else "v1beta",
        httpx_async_client=http,
        timeout=int((TIMEOUT.read or 0) * 1000),
        # For broken connections alone. An empty list of statuses would mean the usual ones.
        retry_options=HttpRetryOptions(attempts=3, initial_delay=0.5, http_status_codes=[0]),
    )
    live = DebugConfig(client_mode=None)  # A variable could otherwise have it replay files.
    access: dict[str, Any] = vertex or {"api_key": _NO_KEY}
    sdk = Client(vertexai=bool(vertex), http_options=options, debug_config=live, **access)
    provider = (GoogleCloudProvider if vertex else GoogleProvider)(client=sdk)
    return GoogleModel(connection.model, provider=provider)


def _bedrock(connection: Connection, http: httpx2.AsyncClient) -> Model:
    try:
        from .bedrock_chat import converse_model
    except ImportError as error:
        raise MissingExtraError("Chatting on Amazon Bedrock", "bedrock") from error
    return converse_model(connection, http)


def _mantle(connection: Connection, http: httpx2.AsyncClient, api: str | None) -> Model:
    """Mantle serves Claude in Anthropic's protocol alone, and GPT on a route of its own."""
    if "anthropic" in connection.model.split("."):
        from anthropic import AsyncAnthropicBedrockMantle

        url = connection.url.removesuffix("/v1") + "/anthropic"
        sdk = AsyncAnthropicBedrockMantle(
            skip_auth=True, base_url=url, http_client=http, open_telemetry=False
        )
        return _claude(connection, sdk)
    if not re.match(r"openai\.(?!gpt-oss)", connection.model):
        return _openai(connection, "bedrock", http, api or "chat")
    from openai import AsyncOpenAI
    from pydantic_ai.models.bedrock_mantle import BedrockMantleResponsesModel
    from pydantic_ai.models.openai import OpenAIResponsesModelSettings
    from pydantic_ai.providers.bedrock_mantle import BedrockMantleProvider

    client = AsyncOpenAI(api_key=_NO_KEY, base_url=connection.url, http_client=http)
    return BedrockMantleResponsesModel(
        connection.model,
        provider=BedrockMantleProvider(openai_client=client),
        settings=OpenAIResponsesModelSettings(openai_store=False),
    )


def _vertex(connection: Connection, http: httpx2.AsyncClient) -> Model:
    """Vertex serves Gemini and Claude in their makers' protocols, and MAKER/MODEL in OpenAI's."""
    root, _, _, project, _, location = connection.url.rsplit("/", 5)
    if "/" in connection.model:
        return _openai(connection, "vertex", http, "chat", "/endpoints/openapi")
    if not connection.model.startswith("claude"):
        from google.oauth2.credentials import Credentials

        none = Credentials(_NO_KEY)  # type: ignore[no-untyped-call]
        place = {"root": root, "project": project, "location": location}
        return _gemini(connection, http, credentials=none, **place)
    from anthropic import AsyncAnthropicVertex

    sdk = AsyncAnthropicVertex(
        region=location,
        project_id=project,
        access_token=_NO_KEY,
        base_url=f"{root}/v1",
        http_client=http,
        open_telemetry=False,
    )
    return _claude(connection, sdk)
