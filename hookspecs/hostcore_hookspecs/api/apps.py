"""Other apps that are MCP clients: where each keeps its servers, and how it starts hostcore."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

__all__ = ["APP_NAMES", "App", "Apps"]

APP_NAMES = (
    *("claude-code", "claude-desktop", "cline", "codex", "cursor"),
    *("gemini", "opencode", "vscode", "windsurf", "zed"),
)


class App(NamedTuple):
    """An app. `files` are those that may hold its user's servers, under the key `section`.

    `switch` is the field and the value that disable one server, and `excluded` the path of a list
    of disabled names; an app may have neither. One that `is_desktop` is not started by a shell.
    One that `has_search` keeps a long list of tools from its model by itself.
    """

    files: Sequence[Path]
    section: str = "mcpServers"
    switch: tuple[str, bool] | None = None
    excluded: tuple[str, ...] = ()
    is_desktop: bool = False
    has_search: bool = False


class Apps(Protocol):
    """The service that has the one table of apps, which `mcp import` and `mcp export` use too."""

    def table(self) -> Mapping[str, App]:
        """Each app by its name, as the variables place it now."""

    def entry(self, app: str) -> dict[str, Any]:
        """The server that runs `hostcore serve`, as `app` writes one."""

    def runs_hostcore(self, fields: object) -> bool:
        """Whether an app's server runs `hostcore serve` on this machine."""

    def disabled(self, file: Path) -> dict[str, str]:
        """The servers in an app's `file` that it will not start, each with what disables it."""

    async def take(
        self, file: Path, names: Collection[str], dry_run: bool
    ) -> tuple[list[dict[str, Any]], list[str]]:
        """Import those of a file's named servers that are for all projects.

        Gives the rows of `mcp import`, and its notes on them all. A row's `stays` is why the app
        must keep that server, or empty.
        """
