"""Keeping one call from the parts of a project that hostcore, Python or an agent later trusts.

What exists is mounted read-only, and the main names get placeholders so that they do exist. No
mount can guard a link, or a name that may appear in any folder, so those are checked afterwards.
This module uses the standard library only, for `keeper`'s sake.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import all_suffixes
from itertools import count
from pathlib import Path
from typing import NamedTuple

MAIN_FOLDERS = (
    ".git",
    ".hostcore",
    ".session",
    ".agents",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".vscode",
)
MAIN_FILES = (".mcp.json", "AGENTS.md", "CLAUDE.md", "GEMINI.md")
NAMES = frozenset(
    name.casefold()
    for name in (
        *MAIN_FOLDERS,
        *MAIN_FILES,
        *("AGENTS.override.md", "CLAUDE.local.md", "opencode.json", "opencode.jsonc", ".opencode"),
        *(".cursorrules", ".windsurf", ".windsurfrules", ".clinerules", ".roo", ".continue"),
        *(".aider.conf.yml", ".zed", ".idea", ".devcontainer", ".envrc", ".github"),
        *(".gitmodules", ".githooks", ".husky", ".pre-commit-config.yaml", "node_modules"),
        *("sitecustomize", "sitecustomize.py", "usercustomize", "usercustomize.py"),
    )
)


def marker_among(names: set[str]) -> str | None:
    """The file that makes a folder a virtual environment or a bare git repository."""
    if "pyvenv.cfg" in names:
        return "pyvenv.cfg"
    return "HEAD" if "HEAD" in names and ("objects" in names or "commondir" in names) else None


def is_importable(path: str) -> bool:
    suffixes = tuple(all_suffixes())
    is_package = os.path.basename(path).isidentifier() and any(
        os.path.exists(f"{path}/__init__{suffix}") for suffix in suffixes
    )
    return is_package or path.endswith(suffixes)


def links_in(path: Path) -> Iterator[Path]:
    """The links by which trusted configuration lives elsewhere, as a git hook often does."""
    if path.is_symlink():
        yield path
    elif path.name.casefold() in NAMES and path.name != "node_modules":
        for folder, folders, files in os.walk(path / "hooks" if path.name == ".git" else path):
            yield from filter(Path.is_symlink, (Path(folder, name) for name in (*folders, *files)))


_MOST_LINKS = 40
# Below a longer path, a name may not fit in the 4,096 bytes by which any file must be reached.
_LONGEST_FOLDER = 3700


class Mounts(NamedTuple):
    """The mounts that guard a project's trusted places.

    `pinned` folders lie above those; as mount points they cannot be renamed away.
    """

    read_only: list[Path]
    pinned: list[Path]


class _Sighting(NamedTuple):
    """A trusted name. Its folder's inode survives a rename, and its own may not survive an edit."""

    folder: int
    name: str
    link: str | None


class Protection:
    """The guard of one project for one call. No other may hold it from `begin` to `end`."""

    def __init__(self, project: Path, places: Iterable[Path]) -> None:
        self.has_ended = False
        self._project = project
        self._places = {Path(os.path.abspath(place)) for place in places}
        self._is_code_folder = any(place.resolve() == project for place in self._places)
        self._watched: set[Path] = set()
        self._whole: set[Path] = set()
        self._unreadable: set[int] = set()
        self._before: dict[_Sighting, Path] | None = None

    def begin(self) -> Mounts:
        for name in (*MAIN_FOLDERS, *MAIN_FILES):
            # It exists; or we may not create it, and then neither may the tool.
            with suppress(OSError):
                path = self._project / name
                path.touch(exist_ok=False) if name in MAIN_FILES else path.mkdir()
                os.utime(path, ns=(0, 0))
        named = dict(self._walk())
        links = [link for path in named.values() for link in links_in(path)]
        reached = [end for place in (*self._places, *links) if (end := self._follow(place))]
        self._before = {**named, **dict(self._watched_now())}
        plain = [path for sighting, path in named.items() if sighting.link is None]
        read_only = outermost([*plain, *self._whole, *reached])
        above = {folder for path in (*reached, *self._watched) for folder in path.parents}
        return Mounts(read_only, sorted(f for f in above if self._project in f.parents))

    def _follow(self, place: Path) -> Path | None:
        """Where a path ends, if inside the project. Links and gaps on the way are watched."""
        here, ahead, links = Path(place.anchor), list(place.parts[1:]), 0
        while ahead and links < _MOST_LINKS:
            here = Path(os.path.normpath(here / ahead.pop(0)))
            is_link, exists = os.path.islink(here), os.path.lexists(here)
            if (is_link or not exists) and self._project in here.parents:
                self._watched.add(here)
            if not exists:
                return None
            if is_link:
                here, ahead, links = here.parent, [*here.readlink().parts, *ahead], links + 1
        return here if not ahead and self._project in here.parents else None

    def _watched_now(self) -> Iterator[tuple[_Sighting, Path]]:
        for path in filter(os.path.lexists, self._watched):
            yield _sighting(path), path

    def _walk(self) -> Iterator[tuple[_Sighting, Path]]:
        first, top = self._before is None, str(self._project)
        folders = [top]
        while folders:
            folder = folders.pop()
            if (entries := self._entries(folder)) is None:
                self._whole.update([Path(folder)] if first else ())
                continue
            if marker := marker_among({entry.name for entry in entries}):
                yield _sighting(Path(folder, marker)), Path(folder, marker)
                if folder != top:
                    self._whole.update([Path(folder)] if first else ())
                    continue
            is_code = self._is_code_folder and folder == top
            for entry in entries:
                if entry.name.casefold() in NAMES or (is_code and is_importable(entry.path)):
                    yield _sighting(Path(entry)), Path(entry)
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)

    def _entries(self, folder: str) -> list[os.DirEntry[str]] | None:
        if len(os.fsencode(folder)) > _LONGEST_FOLDER:
            return None
        with suppress(OSError):
            if not os.access(folder, os.R_OK | os.X_OK):
                # By inode: a tool may move such a folder's parent, and make another in its place.
                if self._before is None:
                    self._unreadable.add(os.stat(folder).st_ino)
                if os.stat(folder).st_ino in self._unreadable:
                    return None
                _open_up(Path(folder))  # Or a tool could hide what it made.
            return list(os.scandir(folder))
        return None

    def end(self) -> list[Path]:
        """Undo what mounts cannot prevent, and give the paths that it concerned."""
        faults = [] if self._before is None else self._undo(self._before)
        for name in (*MAIN_FOLDERS, *MAIN_FILES):
            _drop_placeholder(self._project / name)
        self.has_ended = True
        return sorted({path.relative_to(self._project) for path in faults})

    def _undo(self, before: dict[_Sighting, Path]) -> list[Path]:
        faults: list[Path] = []
        # Again and again, since what is set aside may hold more.
        while new := {p for s, p in (*self._walk(), *self._watched_now()) if s not in before}:
            for path in sorted(new, reverse=True):
                with suppress(FileNotFoundError):  # Another program's, and gone again.
                    _set_aside(path)
            faults += new
        for sighting, path in before.items():
            with suppress(OSError):  # The link is still there, or its folder has moved.
                if sighting.link and path.parent.stat().st_ino == sighting.folder:
                    path.symlink_to(sighting.link)
                    faults.append(path)
        return faults


def _sighting(path: Path) -> _Sighting:
    link = os.readlink(path) if path.is_symlink() else None
    return _Sighting(path.parent.stat().st_ino, path.name, link)


def _open_up(folder: Path) -> None:
    folder.chmod(folder.stat().st_mode | 0o700)


def _set_aside(path: Path) -> None:
    """Renamed, not removed: it might be the user's own work of the last moment."""
    if not os.access(path.parent, os.W_OK):
        _open_up(path.parent)
    names = (path.with_name(f"{path.name[:60]}.refused{number or ''}") for number in count())
    path.rename(next(name for name in names if not os.path.lexists(name)))


def _drop_placeholder(path: Path) -> None:
    """Known by its date of zero, so that one left by a killed host goes too."""
    with suppress(OSError):
        status = path.lstat()
        if status.st_mtime_ns == 0 and not path.is_symlink():
            if path.is_dir():
                path.rmdir()
            elif status.st_size == 0:
                path.unlink()


def outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not (kept and path.is_relative_to(kept[-1])):
            kept.append(path)
    return kept
