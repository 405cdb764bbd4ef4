"""The service through which other plugins know the apps."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore.tree import format_key, get_in, leaves, same

from . import apps, server_pool
from .adding import Import
from .app_files import AppFile, AppServer
from .conversion import START_IN_PROJECT, Conversion
from .loose import flag, mapping, texts

if TYPE_CHECKING:
    from hostcore import Env

_NOT_TAKEN = "it was not imported"


class AppsService:
    """The implementation of `Apps`."""

    table = staticmethod(apps.table)

    def __init__(self, env: Env) -> None:
        self._env = env

    def entry(self, app: str) -> dict[str, Any]:
        servers = self._env.service(server_pool).current()
        settings = {name: server.entry for name, server in servers.items()}
        return apps.serve_entry(app, settings, self._env.folder)

    def runs_hostcore(self, fields: object) -> bool:
        words = [word for key in ("command", "args") for word in texts(mapping(fields).get(key))]
        return bool(words) and apps.is_this_hostcore({"command": words[0], "args": words[1:]})

    def disabled(self, file: Path) -> dict[str, str]:
        found = {}
        for server in AppFile(file, self._env.folder).servers:
            fields = mapping(server.fields)
            is_off = flag(fields.get("disabled")) or flag(fields.get("enabled")) is False
            if reason := "its own entry" if is_off else server.off_by:
                found[server.name] = reason
        return found

    async def take(
        self, file: Path, names: Collection[str], dry_run: bool
    ) -> tuple[list[dict[str, Any]], list[str]]:
        servers = AppFile(file, self._env.folder).servers
        wanted = {each.name: each for each in servers if each.name in names and not each.project}
        run = Import(self._env, "user", replace=False, dry_run=dry_run)
        await run.take(file, lambda server: server.name in wanted)
        output = run.output()
        for row in output.data:
            if row["action"] == "kept":
                row |= self._compared(wanted[row["name"]])
            is_taken = row["action"] in ("added", "unchanged")
            row["stays"] = self._folder_needed(wanted[row["name"]]) if is_taken else _NOT_TAKEN
        return output.data, output.note.splitlines()[:-1]  # The last says what to run next.

    def _folder_needed(self, server: AppServer) -> str:
        """Why a server could answer here and yet use other files than in its app, if it could."""
        key = ("mcp", server.name, "cwd")
        if server.app not in (*START_IN_PROJECT, "vscode") or self._env.settings_store.get(key):
            return ""
        if not (path := Conversion(server, None, "${project}").relative_path):
            return ""
        return (
            f"it finds {path} in the project there, and would not here. To move it, first run "
            f"`hostcore config set {shlex.quote(format_key(key))} '${{project}}'`"
        )

    def _compared(self, server: AppServer) -> dict[str, Any]:
        """A taken name's row. Settings added since an import, such as `cwd`, make no new server."""
        ours = self._env.settings_store.get(("mcp", server.name))
        theirs = Conversion(server, None, "${project}").entry
        theirs.pop("enabled", None)
        if all(same(get_in(ours, path), value) for path, value in leaves(theirs)):
            return {"action": "unchanged", "notes": []}
        note = (
            "hostcore has another server of this name. To take this one in its place, first run: "
            f"hostcore mcp remove {shlex.quote(server.name)}"
        )
        return {"notes": [note]}
