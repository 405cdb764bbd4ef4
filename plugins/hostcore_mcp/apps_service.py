"""The service through which other plugins know the apps."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import apps, server_pool
from .adding import Import
from .app_files import AppFile
from .loose import flag, mapping, texts

if TYPE_CHECKING:
    from hostcore import Env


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
        run = Import(self._env, "user", replace=False, dry_run=dry_run)
        await run.take(file, lambda server: server.name in names and not server.project)
        output = run.output()
        return output.data, output.note.splitlines()[:-1]  # The last says what to run next.
