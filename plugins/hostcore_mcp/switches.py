"""The lists in which other apps disable or reject a whole server, outside its own entry."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from .loose import flag, items, mapping, texts

_ENABLEMENT_FILE = "mcp-server-enablement.json"


def switched_off(
    names: Sequence[str],
    fields: Mapping[str, Any],
    sources: Sequence[tuple[str, Mapping[str, Any]]],
    is_shared: bool,
) -> str | None:
    """The place that switches off the server with those `names`, if one does.

    Each source is a file's name, empty for the server's own, and its content. `is_shared` if the
    server is in a `.mcp.json`, the only kind that Claude Code's user can reject.
    """
    for source, document in sources:
        for key in _lists_against(names, fields, document, source, is_shared):
            return f"{key} in {source}" if source else key
    # Claude Code joins the allowlists of all its files.
    lists = [each["allowedMcpServers"] for _, each in sources if "allowedMcpServers" in each]
    allowed = [mapping(entry) for entries in lists for entry in items(entries)]
    exact = "serverCommand" if "command" in fields else "serverUrl"
    deciding = [entry for entry in allowed if exact in entry] or allowed
    if lists and not any(_matches(entry, names, fields) for entry in deciding):
        return "allowedMcpServers"
    return None


def _lists_against(
    names: Sequence[str],
    fields: Mapping[str, Any],
    document: Mapping[str, Any],
    source: str,
    is_shared: bool,
) -> Iterator[str]:
    def has(listed: object) -> bool:
        return not {name.lower() for name in names}.isdisjoint(map(str.lower, texts(listed)))

    gemini = {f"mcp.{key}": value for key, value in mapping(document.get("mcp")).items()}
    settings = {**document, **gemini}
    rejections = ["disabledMcpjsonServers"] if is_shared or not source else []
    for key in ("mcp.excluded", "excludeMCPServers", "disabledMcpServers", *rejections):
        if has(settings.get(key)):
            yield key
    for key in ("mcp.allowed", "allowMCPServers"):
        if items(settings.get(key)) and not has(settings[key]):
            yield key
    if any(_matches(mapping(e), names, fields) for e in items(document.get("deniedMcpServers"))):
        yield "deniedMcpServers"
    # Another file of the app may have the same name with no more than `enabled: false`.
    groups = [document.get(key) for key in ("mcp", "mcp_servers", "context_servers") if source]
    groups += [document] if source.endswith(_ENABLEMENT_FILE) else []
    for name, entry in (pair for group in groups for pair in mapping(group).items()):
        is_own_server = mapping(entry).keys() & {"command", "url"}
        if has(name) and flag(mapping(entry).get("enabled")) is False and not is_own_server:
            yield "`enabled: false`"


def _matches(entry: Mapping[str, Any], names: Sequence[str], fields: Mapping[str, Any]) -> bool:
    """Whether an entry of Claude Code's `allowedMcpServers` or `deniedMcpServers` is the server."""
    if isinstance(pattern := entry.get("serverUrl"), str):
        glob = re.sub(r"[\[?]", r"[\g<0>]", pattern.lower())
        globs = [glob] if "/" in glob.partition("://")[2] else [glob, f"{glob}/*"]
        return "url" in fields and any(fnmatchcase(str(fields["url"]).lower(), g) for g in globs)
    if "serverCommand" in entry:
        words = [*texts(fields.get("command")), *texts(fields.get("args"))]
        return texts(entry["serverCommand"]) == words
    return entry.get("serverName") in names
