"""The built-in protocols: how each kind of server lists its models and tests a key."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable
from typing import Any

from hostcore import Api, EndpointError, Model, ModelProtocol, Price


def _first(data: Any, *paths: str) -> Any:
    """The value at the first of the dotted paths that has one."""
    for path in paths:
        value = data
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _has(names: Any, name: str) -> bool | None:
    """Whether a list of features has one; unknown without the list."""
    return name in names if isinstance(names, list) else None


def _input_kinds(**supported: Any) -> list[str] | None:
    """Text, and each kind that is supported; unknown if nothing is said of any."""
    if all(flag is None for flag in supported.values()):
        return None
    return ["text", *(kind for kind, flag in supported.items() if flag is True)]


async def _check_key(api: Api, list_path: str, chat_path: str) -> None:
    """Test the key on the list or, if that is open to anyone or missing, on the chat route.

    The chat request names no model and has no messages, so it costs nothing: a server refuses first
    the key, if that is wrong, and then the request.
    """
    listing = await _failure(api.get(list_path, anonymous=True))
    if listing and listing.kind == "auth":
        if (keyed := await _failure(api.get(list_path))) is None:
            return
        # A good key may find no list there, or lack the right to read it.
        if keyed.kind not in ("url", "answer") and keyed.status != 403:
            raise keyed
    elif listing and listing.status is None:
        raise listing
    chat = await _failure(api.post(chat_path, {}, retry=False))
    if chat is None:
        return
    is_unanswered = chat.kind == "down" and chat.status in (None, 502, 503, 504)
    if listing and listing.kind == chat.kind == "url":
        raise listing
    if chat.kind in ("auth", "rate_limit") or is_unanswered:
        raise chat


async def _failure(request: Awaitable[Any]) -> EndpointError | None:
    try:
        await request
    except EndpointError as error:
        return error
    return None


_BARE_FIELDS = {"id", "object", "created", "owned_by", "shutdown_date"}
_CONTEXT_FIELDS = (
    "context_length",
    "context_window",
    "max_context_length",
    "max_model_len",
    "meta.n_ctx",
)
_OUTPUT_FIELDS = (
    "max_output_tokens",
    "max_completion_tokens",
    "top_provider.max_completion_tokens",
)
_KINDS = {
    **dict.fromkeys(("llm", "vlm", "chat"), True),
    **dict.fromkeys(("embedding", "embeddings", "rerank", "image", "audio", "moderation"), False),
}


def _per_million(per_token: Any) -> float | None:
    """The price of a million tokens, from OpenRouter's text. A number may be in any unit."""
    try:
        return round(float(per_token) * 1e6, 9) if isinstance(per_token, str) else None
    except ValueError:
        return None


def _can_chat(entry: dict[str, Any]) -> Any:
    """What Mistral, Azure, LM Studio, Together, Fireworks or OpenRouter says of it."""
    if entry.get("kind") == "EMBEDDING_MODEL":  # Fireworks says `supports_chat` of these too.
        return False
    said = _first(entry, "capabilities.completion_chat", "capabilities.chat_completion")
    # Azure has models that converse through the Responses API alone, so it is believed in part.
    if said is False and "chat_completion" in entry["capabilities"]:
        said = False if entry["capabilities"].get("embeddings") else None
    said = entry.get("supports_chat") if said is None else said
    if said is not None:
        return said
    if (kind := str(entry.get("type"))) in _KINDS:
        return _KINDS[kind]
    outputs = _first(entry, "architecture.output_modalities", "output_modalities")
    return _has(outputs or None, "text")


def _openai_model(entry: dict[str, Any]) -> Model:
    if entry.keys() <= _BARE_FIELDS:
        return Model(entry.get("id", ""))
    parameters = entry.get("supported_parameters")
    tools = _first(entry, "capabilities.function_calling", "supports_tools")
    thinking = _first(entry, "capabilities.reasoning")
    return Model(
        entry.get("id", ""),
        _first(entry, *_CONTEXT_FIELDS),
        _first(entry, *_OUTPUT_FIELDS),
        _has(parameters, "tools") if tools is None else tools,
        _has(parameters, "reasoning") if thinking is None else thinking,
        _first(entry, "architecture.input_modalities", "input_modalities")
        or _input_kinds(
            image=_first(entry, "capabilities.vision", "supports_image_input"),
            audio=_first(entry, "capabilities.audio"),
        ),
        Price(
            *(_per_million(_first(entry, f"pricing.{side}")) for side in ("prompt", "completion"))
        ),
        _can_chat(entry),
    )


class OpenAI(ModelProtocol):
    """OpenAI's protocol, with the fields that compatible servers add to it."""

    name = "openai"

    async def models(self, api: Api) -> list[Model]:
        entries = await api.pages("models", "data", cursor=("last_id", "after"), more="has_more")
        # Groq and Mistral also list models that cannot be called.
        return [
            _openai_model(e)
            for e in entries
            if e.get("active") is not False and not e.get("archived")
        ]

    async def check(self, api: Api) -> None:
        await _check_key(api, "models", "chat/completions")


class HuggingFace(OpenAI):
    """Hugging Face's router, which describes a model once for each provider that serves it."""

    async def models(self, api: Api) -> list[Model]:
        return [_routed_model(entry) for entry in await api.pages("models", "data")]


def _routed_model(entry: dict[str, Any]) -> Model:
    """A model with what holds wherever the router sends it. The price differs by provider."""
    live = [offer for offer in entry.get("providers") or () if _first(offer, "status") == "live"]
    windows = [size for offer in live if isinstance(size := offer.get("context_length"), int)]
    tools = {offer.get("supports_tools") is True for offer in live if "supports_tools" in offer}
    return _openai_model(entry)._replace(
        context_window=min(windows, default=None), tools=tools.pop() if len(tools) == 1 else None
    )


class LlamaCpp(OpenAI):
    """llama.cpp's server, which describes its model under `/props`."""

    async def models(self, api: Api) -> list[Model]:
        models = await super().models(api)
        properties = await api.get("../props")
        if len(models) != 1:  # A router, whose properties are no one model's.
            return models
        kinds = _first(properties, "modalities")
        return [
            models[0]._replace(
                context_window=models[0].context_window
                or _first(properties, "default_generation_settings.n_ctx"),
                tools=_first(properties, "chat_template_caps.supports_tools"),
                inputs=_input_kinds(image=_first(kinds, "vision"), audio=_first(kinds, "audio")),
            )
        ]


def _can_reason(options: Any) -> bool | None:
    return any(option != "off" for option in options) if options else None


class LMStudio(OpenAI):
    """LM Studio, whose own list says more than its OpenAI-compatible one."""

    async def models(self, api: Api) -> list[Model]:
        try:
            entries = await api.pages("../api/v1/models", "models")
        except EndpointError as error:
            if error.kind != "url":
                raise
            return await super().models(api)  # Older releases have only the compatible list.
        return [
            Model(
                entry.get("key", ""),
                _first((entry.get("loaded_instances") or [{}])[0], "config.context_length"),
                tools=_first(entry, "capabilities.trained_for_tool_use"),
                thinking=_can_reason(_first(entry, "capabilities.reasoning.allowed_options")),
                inputs=_input_kinds(image=_first(entry, "capabilities.vision")),
                chat=_can_chat(entry),
            )
            for entry in entries
        ]


class Anthropic(ModelProtocol):
    """Anthropic's protocol."""

    name = "anthropic"
    headers = {"anthropic-version": "2026-10-21"}

    async def models(self, api: Api) -> list[Model]:
        entries = await api.pages(
            "v1/models", "data", {"limit": 1000}, cursor=("last_id", "after_id"), more="has_more"
        )
        return [
            Model(
                entry.get("id", ""),
                entry.get("max_input_tokens"),
                entry.get("max_tokens"),
                thinking=_first(entry, "capabilities.thinking.supported"),
                inputs=_input_kinds(
                    image=_first(entry, "capabilities.image_input.supported"),
                    file=_first(entry, "capabilities.pdf_input.supported"),
                ),
            )
            for entry in entries
        ]

    async def check(self, api: Api) -> None:
        await _check_key(api, "v1/models", "v1/messages")


class Gemini(ModelProtocol):
    """The protocol of Google's Gemini API."""

    name = "gemini"
    key_header = "x-goog-api-key"

    async def models(self, api: Api) -> list[Model]:
        entries = await api.pages(
            "v1beta/models", "models", {"pageSize": 1000}, cursor=("nextPageToken", "pageToken")
        )
        return [
            Model(
                str(entry.get("name") or "").removeprefix("models/"),
                entry.get("inputTokenLimit"),
                entry.get("outputTokenLimit"),
                thinking=entry.get("thinking"),
                # Its speech models have this method too, so only the lack of it settles anything.
                chat=_has(entry.get("supportedGenerationMethods"), "generateContent") and None,
            )
            for entry in entries
        ]


_PARALLEL_REQUESTS = 8


async def optional(request: Awaitable[Any]) -> Any:
    """An answer, or nothing: a proxy may pass only some routes, and a model may be removed."""
    try:
        return await request
    except EndpointError as error:
        if error.kind == "rate_limit" or (error.kind == "down" and error.status is None):
            raise
        return []


def _ollama_context_window(tag: dict[str, Any], shown: Any) -> Any:
    """The size that a model will be loaded with, if that is settled.

    Without `num_ctx`, the server chooses by its memory and its variables, and does not tell.
    """
    facts = _first(shown, "model_info") or {}
    trained = facts.get(f"{facts.get('general.architecture')}.context_length")
    trained = trained or _first(tag, "details.context_length")
    if chosen := re.search(r"^num_ctx\s+(\d+)", str(_first(shown, "parameters")), re.MULTILINE):
        return min(int(chosen[1]), trained) if isinstance(trained, int) else int(chosen[1])
    return None


class Ollama(ModelProtocol):
    """Ollama's own protocol, which says more about a model than its OpenAI-compatible one."""

    name = "ollama"

    async def models(self, api: Api) -> list[Model]:
        tags = await api.pages("api/tags", "models")
        running = await optional(api.pages("api/ps", "models"))
        in_effect = {entry.get("name"): entry.get("context_length") for entry in running}
        turns = asyncio.Semaphore(_PARALLEL_REQUESTS)

        async def describe(tag: dict[str, Any]) -> Model:
            name = _first(tag, "name", "model")
            async with turns:
                shown = await optional(api.post("api/show", {"model": name}, retry=False))
            features = _first(shown, "capabilities") or tag.get("capabilities")
            return Model(
                name,
                in_effect.get(name) or _ollama_context_window(tag, shown),
                tools=_has(features, "tools"),
                thinking=_has(features, "thinking"),
                inputs=_input_kinds(image=_has(features, "vision"), audio=_has(features, "audio")),
                chat=_has(features, "completion"),
            )

        tasks = [asyncio.ensure_future(describe(tag)) for tag in tags]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def check(self, api: Api) -> None:
        await _check_key(api, "api/tags", "api/chat")
