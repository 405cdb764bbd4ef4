"""The settings that describe endpoints."""

from __future__ import annotations

from hostcore import Setting
from hostcore_hookspecs.api.login import LOGIN_FILES

_TEXT = {"type": "string", "minLength": 1}
_FLAG = {"type": "boolean"}
_TOKENS = {"type": "integer", "minimum": 1}
_DOLLARS = {"type": "number", "minimum": 0}

_MODEL = {
    "type": ["object", "null"],
    "properties": {
        "context_window": _TOKENS,
        "max_output": _TOKENS,
        "tools": _FLAG,
        "thinking": _FLAG,
        "chat": _FLAG,
        "inputs": {"type": "array", "items": _TEXT},
        "price": {
            "type": "object",
            "properties": {"input": _DOLLARS, "output": _DOLLARS},
            "additionalProperties": False,
        },
        "secret": _FLAG,
    },
}
_ENDPOINT = {
    "type": "object",
    "properties": {
        "provider": _TEXT,
        "url": _TEXT,
        "models": {
            "type": ["object", "array", "null"],
            "items": _TEXT,
            "additionalProperties": _MODEL,
        },
        "list": _FLAG,
        "prices": _TEXT,
        "secret": _FLAG,
        "timeout": {"type": "number", "exclusiveMinimum": 0},
        "cache_seconds": {"type": "number", "minimum": 0},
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
