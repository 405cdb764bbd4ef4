"""A server's declarations as the catalog's tools."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeAlias

from hostcore import Tool, ToolContext

from .naming import prefix, qualified

Declaration: TypeAlias = dict[str, Any]
Call: TypeAlias = Callable[[str, Declaration, dict[str, Any], ToolContext], Awaitable[Any]]

START_SECONDS = 60
_SHAPING_KEYS = ("trust_hints", "timeout", "start_timeout")
_CARRIED_FIELDS = ("title", "annotations", "icons", "_meta")


class Toolset:
    """An unchanged tool stays the same object, and so keeps its compiled schema."""

    def __init__(self, server: str, call: Call) -> None:
        self.tools: dict[str, Tool] = {}
        self.declarations: dict[str, Declaration] = {}
        self._server = server
        self._prefix = prefix(server)
        self._call = call
        self._entry: Mapping[str, Any] = {}

    def update(
        self, declarations: list[Declaration], entry: Mapping[str, Any]
    ) -> tuple[list[Tool], list[Tool]]:
        """Gives the tools that came, and those that went."""
        is_alike = all(entry.get(key) == self._entry.get(key) for key in _SHAPING_KEYS)
        before, known = self.tools, self.declarations if is_alike else {}
        self.tools, self.declarations, self._entry = {}, {}, entry
        for declaration in declarations:
            name = qualified(self._prefix, declaration["name"])
            if name not in self.tools and self._offers(declaration["name"], entry):
                is_same = known.get(name) == declaration
                self.tools[name] = before[name] if is_same else self._tool(name, declaration)
                self.declarations[name] = known[name] if is_same else declaration
        return (
            [tool for name, tool in self.tools.items() if before.get(name) is not tool],
            [tool for name, tool in before.items() if self.tools.get(name) is not tool],
        )

    def count(self, declarations: list[Declaration], entry: Mapping[str, Any]) -> int:
        return sum(self._offers(declaration["name"], entry) for declaration in declarations)

    def _offers(self, original: str, entry: Mapping[str, Any]) -> bool:
        def listed(globs: list[str]) -> bool:
            names = (original, qualified(self._prefix, original))
            return any(name == g or fnmatchcase(name, g) for g in globs for name in names)

        is_included = "include" not in entry or listed(entry["include"])
        return is_included and not ("exclude" in entry and listed(entry["exclude"]))

    def _tool(self, name: str, declaration: Declaration) -> Tool:
        entry, original = self._entry, declaration["name"]
        reads_only = declaration.get("annotations", {}).get("readOnlyHint") is True
        # The server's own timeout is counted once it is up, so the catalog's must allow for both.
        timeout = entry.get("timeout")
        return Tool(
            name,
            partial(self._call, name, declaration),
            declaration.get("description") or declaration.get("title") or "",
            declaration["inputSchema"],
            safe=reads_only and entry.get("trust_hints", False),
            timeout=timeout and timeout + entry.get("start_timeout", START_SECONDS),
            raw=True,
            takes_null=True,
            aliases=(original, f"{self._server}__{original}"),
            output_schema=declaration.get("outputSchema"),
            mcp={key: declaration[key] for key in _CARRIED_FIELDS if key in declaration},
        )
