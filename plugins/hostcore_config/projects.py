"""The settings that an embedding program keeps for projects: their pins and their sessions."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from hostcore import PolicyError, SettingsError
from hostcore.paths import Paths, absolute, typed
from hostcore.text import expand
from hostcore.tree import MISSING, KeyPath, Tree, get_in, merge, set_in
from hostcore_hookspecs.records import SettingView

if TYPE_CHECKING:
    from hostcore import Env

_DERIVED = ("name", "folder")


def unique_names(folders: Iterable[str]) -> dict[str, str]:
    """For each folder, its shortest suffix that no other folder ends with."""
    parts = {folder: PurePath(folder).parts for folder in folders}
    shared: dict[tuple[str, ...], int] = {}
    for names in parts.values():
        for start in range(len(names)):
            shared[names[start:]] = shared.get(names[start:], 0) + 1
    return {
        folder: PurePath(
            *next((names[-n:] for n in range(1, len(names)) if shared[names[-n:]] == 1), names)
        ).as_posix()
        for folder, names in parts.items()
    }


def pins_in(merged: Mapping[str, Any]) -> Tree:
    pins = merged.get("projects")
    return {k: v for k, v in pins.items() if isinstance(v, dict)} if isinstance(pins, dict) else {}


def _groups(record: Any) -> list[str]:
    groups = get_in(record, ("groups",))
    return [name for name, on in groups.items() if on is True] if isinstance(groups, dict) else []


def project_name(env: Env) -> str:
    layers = (layer.data for layer in env.settings_store.layers())
    own, pins = str(env.folder), pins_in(reduce(merge, layers, {}))
    neighbours = (str(other.folder) for other in env.envs.values() if other.loop is env.loop)
    return unique_names({own, *pins, *(() if own in pins else neighbours)})[own]


class Pins(SettingView):
    """The pins as one project sees them, or, with no folder, as `Env.globals` does."""

    def __init__(self, paths: Paths, *_: object) -> None:
        self._own = str(paths.project) if paths.project else None

    def _names(self, pins: Tree) -> dict[str, str]:
        names = unique_names(pins)
        if self._own and self._own not in pins:
            names[self._own] = unique_names([*pins, self._own])[self._own]
        return names

    def read(self, merged: Mapping[str, Any]) -> Tree:
        pins = pins_in(merged)
        groups = set(_groups(pins.get(self._own or "")))
        return {
            folder: {**pins.get(folder, {}), "name": name, "folder": folder}
            for folder, name in self._names(pins).items()
            if self._own in (None, folder) or groups.intersection(_groups(pins[folder]))
        }

    def locate(self, path: KeyPath, merged: Mapping[str, Any]) -> KeyPath:
        return (path[0], self._folder_of(path[1], merged), *path[2:]) if path[1:] else path

    def _folder_of(self, alias: str, merged: Mapping[str, Any]) -> str:
        pins = pins_in(merged)
        if alias == "this" and self._own:
            return self._own
        if os.path.isabs(folder := typed(alias)):
            return alias if alias in pins else os.path.realpath(folder)
        return next((f for f, name in self._names(pins).items() if name == alias), alias)

    def to_store(self, path: KeyPath, value: Any, merged: Mapping[str, Any]) -> Any:
        """A write under `projects`, less what is derived, plus the groups a new pin inherits."""
        pins = pins_in(merged)
        if len(path) == 1:
            if self._own is None and not isinstance(value, dict):
                return value
            # Pins that this project cannot see are not its to remove.
            hidden = {f: pin for f, pin in pins.items() if f not in self.read(merged)}
            given = {} if value is MISSING else value
            if not isinstance(given, dict):
                return value
            folders = {self._folder_of(alias, merged): pin for alias, pin in given.items()}
            stored = {f: self.to_store((*path, f), pin, merged) for f, pin in folders.items()}
            return {**hidden, **stored}
        if not os.path.isabs(path[1]) and value is not MISSING:
            raise SettingsError(
                f"No project is named {path[1]!r}. Pin a new one by its absolute folder."
            )
        if len(path) > 2 and path[2] in _DERIVED:
            raise SettingsError(
                f"A project's {path[2]} follows from its folder, and cannot be set."
            )
        if len(path) > 2 or not isinstance(value, dict):
            return value
        record = {name: item for name, item in value.items() if name not in _DERIVED}
        for group in () if path[1] in pins else _groups(pins.get(self._own or "")):
            if get_in(record, ("groups", group)) is MISSING:
                record = set_in(record, ("groups", group), True)
        return record


class Sessions(SettingView):
    """The `sessions` setting, which reads as an absolute path."""

    def __init__(self, paths: Paths, options: Mapping[str, Any], policy: Any) -> None:
        self._paths = paths
        self._chosen = chosen = options.get("sessions_dir")
        if chosen is not None and not (chosen and isinstance(chosen, str | os.PathLike)):
            kind = type(chosen).__name__
            raise TypeError(f"Env.open's sessions_dir= takes a non-empty path, not a {kind}.")
        if chosen:
            self._chosen = absolute(chosen, paths.project)
            for lock in policy.locks_on(("sessions",)):
                subject = f"{lock.origin.subject} locks sessions"
                raise PolicyError(f"{subject}. Leave out sessions_dir=.")

    def read(self, merged: Mapping[str, Any]) -> str | None:
        paths, configured = self._paths, merged.get("sessions")
        if self._chosen:
            return str(self._chosen)
        if isinstance(configured, str):
            with suppress(SettingsError):  # Reading other settings must not depend on a variable.
                configured = expand(configured, "sessions", paths.project)
            return str(absolute(configured, paths.project or paths.user))
        return str(paths.data / "sessions") if paths.data else None
