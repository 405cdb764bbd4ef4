"""The user's and the project's settings files, read without an Env."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from hostcore import FileError, SettingsStore, Source, formats
from hostcore.files import read_text
from hostcore.paths import PROJECT_FOLDER, SETTINGS_NAMES, local_folder, user_folders
from hostcore.tree import KeyPath, Tree
from hostcore_hookspecs.api.login import LOGIN_FILES


class SettingsFile(NamedTuple):
    layer: str
    path: Path
    data: Tree

    def fault(self, key: KeyPath, reason: str) -> FileError:
        return FileError(self.path, reason, formats.line_of(read_text(self.path), self.path, key))


class SettingsFiles:
    """`readable` holds each layer's main file. `errors` cover logins and themes too."""

    def __init__(self, project: Path) -> None:
        self.user, self.cache, self.data = user_folders()
        self.readable: list[SettingsFile] = []
        self.errors: list[FileError] = []
        self.are_trusted_readable = True
        self._read("user", self.user)
        if (project / PROJECT_FOLDER).resolve() != self.user.resolve():
            self._read("project", project / PROJECT_FOLDER, within=project)
        self._read("local", local_folder(self.user, project))

    def _read(self, layer: str, folder: Path, within: Path | None = None) -> None:
        main = Source.file(*(folder / name for name in SETTINGS_NAMES), within=within)
        with SettingsStore([main], poll=None) as store:
            self.errors += store.errors
            self.are_trusted_readable &= bool(within or not store.errors)
            for key in list(store.settings)[:1]:
                self.readable.append(
                    SettingsFile(layer, store.explain((key,))[0].file or folder, store.get(()))
                )
        others = [Source.folder(folder / "themes", within=within)]
        others += [] if within else [Source.glob(folder, LOGIN_FILES)]
        with SettingsStore(others, poll=None) as store:
            self.errors += store.errors
