"""Working out what a layer changes in the project, and which of that must be held back.

Only the paths that the tool changed are looked at. There is no record of the project as it was:
what the user has changed meanwhile is known by its change time, which no program can set.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from .layer import Entry, Layer, status_of
from .protection import Protection

_SECOND = 10**9
PROTECTED = "agents, git or Python would later trust it"
CONFLICT = "it was also changed outside the sandbox during the call"


class Step(NamedTuple):
    """One change to the project. `old` is what it must still find at `path`, if anything."""

    action: Literal["write", "remove", "mkdir", "rmdir", "chmod"]
    path: str
    old: os.stat_result | None = None
    mode: int = 0


def _is_folder(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


class Changes:
    """The steps that apply a layer, in order. Paths are relative to the project, which is "".

    `held` gives the reason for each path that is left as it is, and `files` the status of all the
    tool's files that are to be applied or kept.
    """

    def __init__(self, project: Path, layer: Layer, top: Entry, protection: Protection) -> None:
        self.steps: list[Step] = []
        self.held: dict[str, str] = {}
        self.files: dict[str, os.stat_result] = {}
        self._project, self._layer, self._protection = project, layer, protection
        self._replaced: set[int] = set()
        self._arrived: list[str] = []
        for folder in self._existing_folders("", top):
            protection.add_links_of(folder)
        self._folder("", top, os.stat(project), opaque=False, moved=False)
        self._hold_what_the_user_removed()

    def _now(self, path: str) -> str:
        return f"{self._project}/{path}"

    def _written(self, path: str) -> str:
        return f"{self._layer.upper}/{path}"

    def _existing_folders(self, path: str, entry: Entry) -> Iterator[str]:
        if entry.is_folder and _is_folder(status_of(self._now(path))):
            yield path
            for name, child in entry.children.items():
                yield from self._existing_folders(os.path.join(path, name), child)

    def _is_recent(self, status: os.stat_result) -> bool:
        # Some file systems keep whole seconds only.
        slack = 0 if status.st_ctime_ns % _SECOND else _SECOND
        return status.st_ctime_ns + slack > self._layer.started

    def _was_moved(self, path: str, folder: os.stat_result) -> bool:
        """Whether a folder was moved into place, and so brings other files, with old times."""
        if self._layer.folder_inodes.get(path, folder.st_ino) != folder.st_ino:
            return True
        # A move sets only its change time, and a new entry both.
        return self._is_recent(folder) and folder.st_ctime_ns != folder.st_mtime_ns

    def _entry(
        self, path: str, entry: Entry, old: os.stat_result | None, opaque: bool, moved: bool
    ) -> None:
        if entry.is_removal:
            if old:
                self._remove(path, old, moved)
        elif self._protection.covers(path, self._written(path)):
            if self._differs(path, entry, old, opaque):
                self._hold(path, entry, PROTECTED)
        elif not entry.is_folder:
            self._file(path, entry, old, moved)
        elif old and _is_folder(old):
            moved = moved or self._was_moved(path, old)
            self._folder(path, entry, old, opaque or entry.opaque, moved)
        elif entry.copied or (old and not self._remove(path, old, moved)):
            self._hold(path, entry, CONFLICT)
        else:
            self.steps.append(Step("mkdir", path))
            self._folder(path, entry, None, opaque=False, moved=False)

    def _folder(
        self, path: str, entry: Entry, old: os.stat_result | None, opaque: bool, moved: bool
    ) -> None:
        mode = entry.status.st_mode
        is_closed = self._open_up(path, old)
        for name in sorted({*entry.children, *(os.listdir(self._now(path)) if opaque else ())}):
            inner = os.path.join(path, name)
            status = status_of(self._now(inner)) if old else None
            if name in entry.children:
                self._entry(inner, entry.children[name], status, opaque, moved)
            elif status:
                self._remove(inner, status, moved)
        if old and mode != old.st_mode and self._is_recent(old):
            self.held[path], mode = CONFLICT, old.st_mode
        if not old or is_closed or mode != old.st_mode:
            self.steps.append(Step("chmod", path, mode=mode))

    def _open_up(self, path: str, folder: os.stat_result | None) -> bool:
        """The tool may have made a read-only folder writable for a while."""
        if not folder or folder.st_mode & stat.S_IWUSR or folder.st_uid != os.getuid():
            return False
        self.steps.append(Step("chmod", path, mode=folder.st_mode | stat.S_IWUSR))
        return True

    def _file(self, path: str, entry: Entry, old: os.stat_result | None, moved: bool) -> None:
        if not old:
            if path in self._layer.covered:
                return self._hold(path, entry, CONFLICT)
            if entry.copied:
                self._arrived.append(path)
        elif _is_folder(old):
            if not self._remove(path, old, moved):
                return self._hold(path, entry, CONFLICT)
            old = None
        else:
            self._replaced.add(old.st_ino)
            is_contested = moved or self._is_recent(old)
            has_same_time = old.st_mtime_ns == entry.status.st_mtime_ns
            if (is_contested or has_same_time) and self._is_same(path, entry, old):
                return None
            if is_contested:
                return self._hold(path, entry, CONFLICT)
        self.files[path] = entry.status
        return self.steps.append(Step("write", path, old))

    def _remove(self, path: str, old: os.stat_result, moved: bool) -> bool:
        """Whether all of it will be gone."""
        self._replaced.add(old.st_ino)
        if self._protection.covers(path, None):
            self.held[path] = PROTECTED
        elif moved or (self._was_moved(path, old) if _is_folder(old) else self._is_recent(old)):
            self.held[path] = CONFLICT
        elif not _is_folder(old):
            self.steps.append(Step("remove", path, old))
            return True
        else:
            self._protection.add_links_of(path)
            is_closed = self._open_up(path, old)
            paths = [f"{path}/{name}" for name in sorted(os.listdir(self._now(path)))]
            gone = [self._remove(p, s, False) for p in paths if (s := status_of(self._now(p)))]
            if all(gone):
                self.steps.append(Step("rmdir", path))
                return True
            if is_closed:
                self.steps.append(Step("chmod", path, mode=old.st_mode))
        return False

    def _hold_what_the_user_removed(self) -> None:
        """A copy of a project's file where the project has none: renamed, or removed meanwhile."""
        removed = set()
        for path in self._arrived:
            folder = status_of(os.path.dirname(self._now(path)))
            if folder and self._is_recent(folder):
                # The overlay shows a copy under the inode of its original.
                seen = status_of(f"{self._layer.merged}/{path}")
                if not seen or seen.st_ino not in self._replaced:
                    removed.add(path)
        self.held.update(dict.fromkeys(removed, CONFLICT))
        self.steps = [step for step in self.steps if step.path not in removed]

    def _hold(self, path: str, entry: Entry, reason: str) -> None:
        self.held.setdefault(path, reason)
        self._keep(path, entry)

    def _keep(self, path: str, entry: Entry) -> None:
        if not (entry.is_folder or entry.is_removal):
            self.files[path] = entry.status
        for name, child in entry.children.items():
            self._keep(f"{path}/{name}", child)

    def _differs(self, path: str, entry: Entry, old: os.stat_result | None, opaque: bool) -> bool:
        """Bytecode does not count: Python writes it unasked, and does as well without."""
        if os.path.basename(path) == "__pycache__" and entry.is_folder:
            return False
        if entry.is_removal or not old:
            return entry.is_removal == bool(old)
        if not entry.is_folder:
            return not self._is_same(path, entry, old)
        if opaque or entry.opaque or old.st_mode != entry.status.st_mode:
            return True
        children = ((f"{path}/{name}", child) for name, child in entry.children.items())
        return any(self._differs(p, c, status_of(self._now(p)), False) for p, c in children)

    def _is_same(self, path: str, entry: Entry, old: os.stat_result) -> bool:
        if (old.st_mode, old.st_size) != (entry.status.st_mode, entry.status.st_size):
            return False
        if stat.S_ISLNK(old.st_mode):
            return os.readlink(self._now(path)) == os.readlink(self._written(path))
        if not stat.S_ISREG(old.st_mode):
            return True
        # Not `filecmp`, whose cache knows files by path, and each call's layer has the same.
        try:
            with open(self._now(path), "rb") as now, open(self._written(path), "rb") as written:
                while (chunk := now.read(1 << 20)) == written.read(1 << 20):
                    if not chunk:
                        return True
        except OSError:
            pass
        return False
