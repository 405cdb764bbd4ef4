"""The settings that describe MCP servers. Those of a project never merge: see `project`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hostcore import Setting, SettingsError
from hostcore.text import did_you_mean
from hostcore.tree import format_key

from . import project_servers

if TYPE_CHECKING:
    from hostcore import Env

START_SECONDS = 60
REQUEST_SECONDS = 60

_TEXT = {"type": "string", "minLength": 1}
_TEXTS = {"type": "array", "items": _TEXT}
_FLAG = {"type": "boolean"}
_SECONDS = {"type": "number", "exclusiveMinimum": 0}
_VALUES = {
    "type": "object",
    "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
}
_OAUTH_KEYS: dict[str, tuple[str, dict[str, Any]]] = {
    "client_id": ("The id of a client that you have registered with the issuer.", _TEXT),
    "client_secret": ("The registered client's secret.", _TEXT),
    "issuer": ("The URL of the only issuer to which the client's id and secret are sent.", _TEXT),
    "client_metadata_url": (
        "The URL of your Client ID Metadata Document, in place of a registered client.",
        _TEXT,
    ),
    "redirect_uri": (
        "The client's registered redirect, on http://localhost or http://127.0.0.1; by default "
        "http://127.0.0.1:PORT/callback.",
        _TEXT,
    ),
    "port": (
        "The port of the login's callback, if redirect_uri has none; by default any free port.",
        {"type": "integer", "minimum": 1, "maximum": 65535},
    ),
    "scopes": ("The scopes to ask for, in place of those that the server suggests.", _TEXTS),
    "grant": (
        "Get tokens without a browser: for the client itself, or in exchange for the caller's.",
        {"enum": ["client_credentials", "token_exchange"]},
    ),
    "audience": ("The audience to ask for. It needs `grant`.", _TEXT),
    "resource": ("The resource to ask for; by default the server's URL. It needs `grant`.", _TEXT),
}
_OAUTH = {
    "type": ["object", "boolean"],
    "properties": {
        key: {**schema, "description": description}
        for key, (description, schema) in _OAUTH_KEYS.items()
    },
    "additionalProperties": False,
}

KEYS: dict[str, tuple[str, dict[str, Any]]] = {
    "command": ("The program of a local server.", _TEXT),
    "args": (
        "The program's arguments. No shell reads them.",
        {"type": "array", "items": {"type": ["string", "number", "boolean"]}},
    ),
    "env": ("Environment variables for a local server, beyond the few that all get.", _VALUES),
    "cwd": (
        "A local server's working folder: an absolute path, or ${project}. By default a folder "
        "outside the project.",
        _TEXT,
    ),
    "ignore_junk": (
        "Skip text on the server's stdout that is not MCP; by default true. False stops a server "
        "that writes such text in place of an answer.",
        _FLAG,
    ),
    "url": ("The address of a remote server.", _TEXT),
    "headers": ("More HTTP headers for the requests to a remote server.", _VALUES),
    "oauth": ("A registered OAuth client, or false for no OAuth.", _OAUTH),
    "type": (
        "The transport; by default stdio for a command, and http, then sse, for a url.",
        {"enum": ["stdio", "http", "streamable-http", "sse"]},
    ),
    "enabled": ("False keeps the server off.", _FLAG),
    "disabled": ("True keeps the server off. This is how other apps write it.", _FLAG),
    "include": ("Globs of the only tools to offer, with or without the server's prefix.", _TEXTS),
    "exclude": ("Globs of tools to leave out, even if `include` matches them.", _TEXTS),
    "trust_hints": (
        "Treat the tools that the server marks read-only as safe; by default false.",
        _FLAG,
    ),
    "roots": ("False tells the server of no folders, neither a client's nor the project.", _FLAG),
    "sampling": ("Let the server use the model of a client of `serve` that offers it.", _FLAG),
    "timeout": (
        "The seconds that a request may take; by default tool_calls.timeout for a tool, and 60 "
        "for a prompt or a resource.",
        _SECONDS,
    ),
    "start_timeout": ("The seconds to start and list the tools; by default 60.", _SECONDS),
    "idle_seconds": (
        "Stop the server after so long without use, even if it has been called; by default never.",
        _SECONDS,
    ),
    "max_instances": (
        "The most extra instances, for people or clients that cannot share one; by default 32, "
        "or 1,000 people for a url.",
        {"type": "integer", "minimum": 1},
    ),
    "cache_seconds": (
        "How long the server's lists are cached at most; by default a day, or an hour for a url "
        "or a launcher such as npx.",
        {"type": "number", "minimum": 0},
    ),
}

_SECRET_KEYS = ("env", "headers", "oauth")
_LOCAL_KEYS = ("command", "args", "env", "cwd", "ignore_junk")
_REMOTE_KEYS = ("url", "headers", "oauth")
# A change to one of these restarts the server.
LAUNCH_KEYS = (*_LOCAL_KEYS, *_REMOTE_KEYS, "type", "roots", "sampling")

SETTINGS = [
    Setting(
        "mcp",
        {},
        "MCP servers by name, each with a command or a url.",
        {"type": "object", "additionalProperties": {"type": "object"}},
        approval=True,
    ),
    *(
        Setting(f"mcp.*.{key}", None, description, schema, secret=key in _SECRET_KEYS)
        for key, (description, schema) in KEYS.items()
    ),
]


def entries_in(setting: Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """The servers in a value of `mcp`, less their blank keys, which so have their defaults."""
    entries = {
        name: {key: value for key, value in entry.items() if value is not None}
        for name, entry in (setting or {}).items()
    }
    for entry in entries.values():
        if entry.pop("disabled", False):
            entry["enabled"] = False
    return entries


def transport_of(entry: Mapping[str, Any]) -> str:
    if "url" not in entry:
        return "stdio"
    return "sse" if entry.get("type") == "sse" else "http"


def layers_with(env: Env, name: str) -> dict[str, Any]:
    """What each layer of settings says of a server, the last to count last."""
    found = [(la.name, la.data.get("mcp") or {}) for la in env.settings_store.layers()]
    given = {layer: servers[name] for layer, servers in found if name in servers}
    others = env.service(project_servers)
    own = others.in_use
    if name in own and name in others.installed:  # The settings give it only options.
        return {**given, others.installed[name]: own[name]}
    return given or ({"project": own[name]} if name in own else {})


def check_entry(name: str, entry: Mapping[str, Any]) -> None:
    """Refuse keys that do not go together. In the schema, one wrong server would stop all."""
    where = format_key(("mcp", name))
    for key in entry:
        if key not in KEYS:
            advice = did_you_mean(key, KEYS) or " Remove it."
            raise SettingsError(f"{where} has the unknown key {key!r}.{advice}")
    if ("command" in entry) == ("url" in entry):
        raise SettingsError(f"{where} needs a command or a url, and not both. Correct it.")
    kind, foreign = ("url", _LOCAL_KEYS) if "url" in entry else ("command", _REMOTE_KEYS)
    misfits = [key for key in foreign if entry.get(key)]
    if "type" in entry and (entry["type"] == "stdio") != (kind == "command"):
        misfits.append("type")
    if misfits:
        raise SettingsError(f"{where}.{misfits[0]} does not go with a {kind}. Remove it.")
    oauth = entry["oauth"] if isinstance(entry.get("oauth"), Mapping) else {}
    if "grant" in oauth and "authorization" in map(str.lower, entry.get("headers", ())):
        raise SettingsError(f"{where} has oauth.grant and an Authorization header. Remove one.")
    for key in oauth.keys() & {"audience", "resource"} if "grant" not in oauth else ():
        raise SettingsError(f"{where}.oauth.{key} goes only with oauth.grant. Remove it.")
