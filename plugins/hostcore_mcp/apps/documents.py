"""Finding the servers in an app's configuration file."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from hostcore import FileError, formats
from hostcore.files import read_text

Dialect: TypeAlias = Literal["common", "codex", "gemini"]

_TOP_KEYS = ("mcpServers", "servers", "mcp_servers", "mcp")
_GEMINI_FIELDS = {"httpUrl", "includeTools", "excludeTools", "trust"}
_GEMINI_OPTIONS = {"allowed", "excluded", "serverCommand"}
# `~/.claude.json` also holds the app's history.
_LARGEST_FILE = 128 * 1024 * 1024


class Foreign(NamedTuple):
    """A server as its app has it. `is_off` if a list elsewhere in the file disables it.

    `project` is set if the file has it for that one project.
    """

    name: str
    fields: Any
    dialect: Dialect
    is_off: bool
    project: Path | None


class NoServersError(FileError):
    """The file is readable, and is not about MCP servers."""


def servers_in(file: Path, project: Path) -> list[Foreign]:
    document = _parsed(file)
    own = _mapping(_mapping(document.get("projects")).get(str(project)))
    inner = _mapping(document.get("mcp"))
    options = inner if inner.keys() <= _GEMINI_OPTIONS and not _mapping_inside(inner) else {}
    groups = {key: document[key] for key in _TOP_KEYS if document.get(key) is not None}
    if options:
        del groups["mcp"]
    elif _mapping_inside(servers := _mapping(inner.get("servers"))) and "command" not in servers:
        groups["mcp"] = servers  # VS Code's settings.json
    off = _names(options.get("excluded")) + _names(own.get("disabledMcpServers"))
    found: dict[str, Foreign] = {}
    for key, group in [*groups.items(), ("projects", _mapping(own.get("mcpServers")))]:
        if not isinstance(group, dict):
            raise FileError(file, f"has no servers by name under {key!r}. Make that a mapping.")
        for name, fields in group.items():
            if name in found and found[name].fields != fields and key != "projects":
                raise FileError(file, f"describes the server {name!r} twice. Keep one.")
            is_barred = "allowed" in options and name not in _names(options["allowed"])
            found[name] = Foreign(
                name,
                fields,
                _dialect(file, key, fields),
                is_barred or name in off,
                project if key == "projects" else None,
            )
    if not found:
        keys = ", ".join(_TOP_KEYS)
        raise NoServersError(file, f"has no MCP servers under any of {keys}. Name another file.")
    return list(found.values())


def _parsed(file: Path) -> dict[str, Any]:
    text = read_text(file, _LARGEST_FILE)
    if text is None:
        raise FileError(file, "does not exist. `hostcore mcp import` alone lists those that do.")
    if file.suffix.lower() == ".toml":
        try:
            return tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise FileError(file, f"is not valid TOML ({error}). Correct it.") from None
    try:
        is_yaml = file.suffix.lower() in (".yaml", ".yml")
        return formats.parse_mapping(text, file if is_yaml else "servers.json")
    except FileError as error:
        raise FileError(file, error.reason, error.line) from None


def _dialect(file: Path, key: str, fields: object) -> Dialect:
    if key == "mcp_servers" and file.suffix.lower() == ".toml":
        return "codex"
    is_gemini = file.name == "settings.json" or _mapping(fields).keys() & _GEMINI_FIELDS
    return "gemini" if key == "mcpServers" and is_gemini else "common"


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _mapping_inside(mapping: dict[str, Any]) -> bool:
    return any(isinstance(value, dict) for value in mapping.values())


def _names(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
