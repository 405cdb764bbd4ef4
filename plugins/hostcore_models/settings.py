"""The settings that describe endpoints."""

from __future__ import annotations

from collections.abc import Mapping

from hostcore import Setting
from hostcore_hookspecs.api.login import LOGIN_FILES

_TEXT = {"type": "string", "minLength": 1}
_FLAG = {"type": "boolean"}
_TOKENS = {"type": "integer", "minimum": 1}
_DOLLARS = {"type": "number", "minimum": 0}


def _described(schema: Mapping[str, object], description: str) -> dict[str, object]:
    return {**schema, "description": description}


_MODEL = {
    "type": ["object", "null"],
    "properties": {
        "context_window": _described(_TOKENS, "The model's context window, in tokens."),
        "max_output": _described(_TOKENS, "The most tokens that one reply may have."),
        "tools": _described(_FLAG, "Whether the model can call tools."),
        "thinking": _described(_FLAG, "Whether the model can reason before it answers."),
        "chat": _described(_FLAG, "Whether agents may use the model. It corrects a wrong guess."),
        "inputs": {
            "type": "array",
            "items": _TEXT,
            "description": "What the model accepts, such as text, image, audio and file.",
        },
        "price": {
            "type": "object",
            "properties": {"input": _DOLLARS, "output": _DOLLARS},
            "additionalProperties": False,
            "description": "The input and output prices, in US dollars per million tokens.",
        },
        "secret": _described(_FLAG, "Hide the model from listings. It can still be used."),
    },
}
_ENDPOINT = {
    "type": "object",
    "properties": {
        "provider": _described(_TEXT, "The vendor or server. By default, the endpoint's name."),
        "url": _described(
            _TEXT,
            "The base URL, by default the provider's. It may use ${VARIABLE}, and may hold no"
            " password or query.",
        ),
        "models": {
            "type": ["object", "array", "null"],
            "items": _TEXT,
            "additionalProperties": _MODEL,
            "description": "Models to add to those that the endpoint lists: a list of ids, or a"
            " mapping from ids to the keys below. A list replaces the models of lower layers, and"
            " a mapping merges with them.",
        },
        "list": _described(
            _FLAG, "Set to false if the server has no model list. A login still tests the key."
        ),
        "prices": _described(
            _TEXT,
            "For a gateway that charges a vendor's list prices: the vendor's id in genai-prices,"
            " such as openai, anthropic or google. Its context windows are then used too.",
        ),
        "secret": _described(
            _FLAG, "Hide the endpoint's models from listings. They can still be used."
        ),
        "timeout": {
            "type": "number",
            "exclusiveMinimum": 0,
            "description": "Seconds to wait for one request of a model list or a login, 10 by"
            " default. A list with several pages gets six times as long.",
        },
        "cache_seconds": {
            "type": "number",
            "minimum": 0,
            "description": "How long the model list is cached: 3600 by default, or 60 for Ollama,"
            " LM Studio, llama.cpp and vLLM.",
        },
        "version": {"type": "integer"},
    },
}
_AUTH = {
    "type": ["string", "object", "null"],
    "properties": {
        **dict.fromkeys(("key", "access_token", "refresh_token", "origin"), _TEXT),
        "issued_at": {"type": "number"},
        "expires_at": {"type": "number"},
    },
}

SETTINGS = [
    Setting(
        "providers",
        {},
        "Endpoints by name, each with its provider, url, auth and hand-written models.",
        {"type": "object", "additionalProperties": _ENDPOINT},
        files=LOGIN_FILES,
    ),
    Setting(
        "providers.*.auth",
        None,
        "The endpoint's key, ${VARIABLE} or ${secret:NAME}.",
        _AUTH,
        secret=True,
    ),
    Setting(
        "providers.*.headers",
        None,
        "More headers for the endpoint's requests. Values may use ${VARIABLE} and ${secret:NAME}.",
        {"type": "object", "additionalProperties": {"type": "string"}},
        secret=True,
    ),
    Setting(
        "model", None, "The default model, as endpoint/model.", _TEXT, project=True, approval=True
    ),
    Setting(
        "detect",
        True,
        "Make endpoints from vendors' key variables and from a running Ollama or LM Studio.",
        _FLAG,
    ),
    Setting(
        "detect_urls",
        {},
        "Where detection looks for each provider, in place of its usual URL; false skips one.",
        {"type": "object", "additionalProperties": {"anyOf": [_TEXT, {"const": False}]}},
    ),
]
