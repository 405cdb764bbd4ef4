"""OpenAI's protocol, with the fields that compatible servers add to it."""

from __future__ import annotations

from typing import Any

from hostcore import Api, EndpointError, Model, ModelProtocol, Price

from .reading import check_key, first, has, input_kinds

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


def _per_million(per_token: Any) -> float | None:
    """OpenRouter's prices are text. Another server's number may be in any unit."""
    try:
        return round(float(per_token) * 1e6, 9) if isinstance(per_token, str) else None
    except ValueError:
        return None


def _model(entry: dict[str, Any]) -> Model:
    if entry.keys() <= _BARE_FIELDS:
        return Model(entry.get("id", ""))
    parameters = entry.get("supported_parameters")
    tools = first(entry, "capabilities.function_calling")
    thinking = first(entry, "capabilities.reasoning")
    return Model(
        entry.get("id", ""),
        first(entry, *_CONTEXT_FIELDS),
        first(entry, *_OUTPUT_FIELDS),
        has(parameters, "tools") if tools is None else tools,
        has(parameters, "reasoning") if thinking is None else thinking,
        first(entry, "architecture.input_modalities", "input_modalities")
        or input_kinds(
            image=first(entry, "capabilities.vision"), audio=first(entry, "capabilities.audio")
        ),
        Price(
            *(_per_million(first(entry, f"pricing.{side}")) for side in ("prompt", "completion"))
        ),
    )


class OpenAI(ModelProtocol):
    name = "openai"

    async def models(self, api: Api) -> list[Model]:
        entries = await api.pages("models", "data", cursor=("last_id", "after"), more="has_more")
        # Groq and Mistral also list models that cannot be called.
        return [
            _model(e) for e in entries if e.get("active") is not False and not e.get("archived")
        ]

    async def check(self, api: Api) -> None:
        await check_key(api, "models", "chat/completions")


class LlamaCpp(OpenAI):
    async def models(self, api: Api) -> list[Model]:
        models = await super().models(api)
        properties = await api.get("../props")
        if len(models) != 1:  # A router, whose properties are no one model's.
            return models
        kinds = first(properties, "modalities")
        return [
            models[0]._replace(
                context_window=models[0].context_window
                or first(properties, "default_generation_settings.n_ctx"),
                tools=first(properties, "chat_template_caps.supports_tools"),
                inputs=input_kinds(image=first(kinds, "vision"), audio=first(kinds, "audio")),
            )
        ]


def _can_reason(options: Any) -> bool | None:
    return any(option != "off" for option in options) if options else None


class LMStudio(OpenAI):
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
                first((entry.get("loaded_instances") or [{}])[0], "config.context_length")
                or entry.get("max_context_length"),
                tools=first(entry, "capabilities.trained_for_tool_use"),
                thinking=_can_reason(first(entry, "capabilities.reasoning.allowed_options")),
                inputs=input_kinds(image=first(entry, "capabilities.vision")),
            )
            for entry in entries
        ]
