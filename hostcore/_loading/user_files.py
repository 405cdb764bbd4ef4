"""The user's plugin files: their folders, and following edits while an Env runs."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hostcore._settings.store import SettingsStore
from hostcore.files import listing, stamp_of
from hostcore.paths import PACKAGE_FOLDER, Paths, absolute
from hostcore.text import expand
from hostcore_hookspecs.errors import SettingsError

from . import discovery
from .discovery import Candidate, files_in, in_claim_order
from .plugin import Plugin
from .registry import Registry

_TOOLS = "tools/"


def tool_files(registry: Registry) -> list[Plugin]:
    return [p for p in registry.plugins if p.root == "user" and p.name.startswith(_TOOLS)]


def admit(registry: Registry, plugin: Plugin) -> None:
    """Take in a tool file while the Env runs."""
    if plugin.status == "active" and registry.attempt(plugin, plugin.declare):
        if _only_tools(plugin):
            registry.mark(plugin, "active", None)  # It was listed without hooks until now.
            registry.admit(plugin)
        else:
            clause = "it has hooks other than tools, which load when an Env opens. Reopen."
            registry.reject(plugin, clause)


def _only_tools(plugin: Plugin) -> bool:
    return {*plugin.manifest.hooks} <= {"hostcore_tools"}


class UserFiles:
    """The folders of plugin files, from the trusted layers. `skipped` tells of bad entries."""

    def __init__(self, paths: Paths, options: Mapping[str, Any], store: SettingsStore) -> None:
        self.skipped: list[str] = []
        self._paths = paths
        self._store = store
        chosen, is_on = options["tool_dirs"], options["init"].get
        tools = self._folders("tools", "tools") if chosen is None else map(absolute, chosen)
        self.tools = list(dict.fromkeys(tools)) if is_on("tools", True) else []
        self._by_prefix = {
            "": self._folders("plugins", "plugin_dirs"),
            "providers/": self._folders("providers") if is_on("providers", True) else [],
            _TOOLS: self.tools,
        }
        self._prefixes = [os.path.join(folder, "") for folder in self.tools]
        self._take(self._scan())  # Before the files first run, so that no edit is missed.

    def candidates(self) -> list[Candidate]:
        return in_claim_order(
            candidate
            for prefix, folders in self._by_prefix.items()
            for folder in folders
            for candidate in files_in(folder, prefix)
        )

    def _folders(self, name: str, key: str | None = None) -> list[Path]:
        homes = (self._paths.harness, self._paths.user)
        usual = [home / name for home in homes if home and home != PACKAGE_FOLDER]
        return list(dict.fromkeys([*usual, *(self._named(key) if key else ())]))

    def _named(self, key: str) -> Iterator[Path]:
        # Relative to the user folder: the working directory may be a stranger's.
        base, named = self._paths.user or self._paths.harness, self._store.get(key)
        for text in named if isinstance(named, list) else ():
            try:
                yield absolute(expand(str(text), key, None), base)
            except SettingsError as error:
                self.skipped.append(f"{self._store.giver(key).label}: {error}")

    def _scan(self) -> dict[str, tuple[int, ...] | None]:
        """Each file's stamp. Every call of a tool that is in none needs it: an edit may add one."""
        return {
            (file := f"{folder}{name}"): stamp_of(file)
            for folder in self._prefixes
            for name in listing(folder)
            if name.endswith(".py")
        }

    def _take(self, stamps: dict[str, tuple[int, ...] | None]) -> None:
        self._stamps = stamps
        self._helpers = [file for file in stamps if os.path.basename(file)[0] == "_"]

    def is_current(self, file: str) -> bool:
        """Whether a file and the helpers are as they were, which is known without a listing."""
        stamps, helpers = self._stamps, self._helpers
        if file in stamps and stamp_of(file) != stamps[file]:
            return False
        return not helpers or all(stamp_of(helper) == stamps.get(helper) for helper in helpers)

    def rescan(
        self, registry: Registry, exclude: Callable[[list[Plugin]], None]
    ) -> list[Plugin] | None:
        """Swap the changed files' plugins for new ones to `admit`; None if nothing changed."""
        if (stamps := self._scan()) == self._stamps:
            return None
        changed = {file for file, _ in stamps.items() ^ self._stamps.items()}
        self._take(stamps)
        # Any tool file may import a helper file.
        helpers = {Path(file).parent for file in changed if Path(file).name.startswith("_")}
        for folder in helpers:
            discovery.forget_folder(folder)
        for plugin in tool_files(registry):
            file = Path(str(plugin.candidate.target))
            is_stale = str(file) in changed or file.parent in helpers
            # A failed file gets another try: the name that it wanted may be free now.
            if plugin.status == "failed" or (is_stale and _only_tools(plugin)):
                registry.remove(plugin)
        present = {plugin.candidate.target for plugin in registry.plugins if plugin.root == "user"}
        found = (c for folder in self.tools for c in files_in(folder, _TOOLS))
        added = registry.add(in_claim_order(c for c in found if c.target not in present))
        exclude(added)
        return added
