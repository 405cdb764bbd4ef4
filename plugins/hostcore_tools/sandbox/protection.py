"""The parts of a project that a tool may not change, since hostcore or another program trusts them.

Paths here are relative to the project, which is "". Nothing walks the project: the rules look at
its top, and at the folders in which a tool has changed something.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import all_suffixes
from pathlib import Path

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
_MAIN_FILES = (".mcp.json", "AGENTS.md", "CLAUDE.md", "GEMINI.md")
_SPELLINGS = (
    *MAIN_FOLDERS,
    *_MAIN_FILES,
    *("AGENTS.override.md", "CLAUDE.local.md", "opencode.json", "opencode.jsonc", ".opencode"),
    *(".cursorrules", ".windsurf", ".windsurfrules", ".clinerules", ".roo", ".continue"),
    *(".aider.conf.yml", ".zed", ".idea", ".devcontainer", ".envrc", ".github"),
    *(".gitmodules", ".githooks", ".husky", ".pre-commit-config.yaml", "node_modules"),
    *("sitecustomize", "sitecustomize.py", "usercustomize", "usercustomize.py"),
)
NAMES = frozenset(map(str.casefold, _SPELLINGS))
# The files that make a folder a virtual environment or a bare git repository.
_MARKER_SETS = ({"pyvenv.cfg"}, {"HEAD", "objects"}, {"HEAD", "commondir"})
_MARKERS = frozenset[str]().union(*_MARKER_SETS)
_MOST_LINKS = 40
# Enough for `.claude/skills/NAME/scripts/FILE`.
_LINK_DEPTH = 4


def _markers_among(names: Collection[str]) -> set[str]:
    return {name for markers in _MARKER_SETS if markers.issubset(names) for name in markers}


def _present(folder: str, names: Iterable[str]) -> set[str]:
    return {name for name in names if os.access(f"{folder}/{name}", os.F_OK, follow_symlinks=False)}


def _is_importable(path: str) -> bool:
    suffixes, name = tuple(all_suffixes()), os.path.basename(path)
    if name.endswith(suffixes) or name == "__pycache__":
        return True
    starts = (f"__init__{suffix}" for suffix in suffixes)
    return name.isidentifier() and (os.path.islink(path) or bool(_present(path, starts)))


def _links_in(path: str, depth: int = _LINK_DEPTH) -> Iterator[str]:
    """The links by which trusted configuration lives elsewhere, as a git hook often does."""
    name = os.path.basename(path)
    if os.path.islink(path):
        yield path
    elif depth and name not in ("node_modules", "worktrees"):
        with suppress(OSError):
            for inner in ("hooks", "config") if name == ".git" else os.listdir(path):
                yield from _links_in(f"{path}/{inner}", depth - 1)


class Protection:
    """The protected places of one project, for one call. `places` adds absolute paths."""

    def __init__(self, project: Path, places: Iterable[Path]) -> None:
        self._project = project
        self._places: set[str] = set()
        self._on_the_way: set[str] = set()
        ends = [self._add(Path(os.path.abspath(place))) for place in set(places)]
        self._is_code_folder = project in ends
        self.add_links_of("")

    def _add(self, place: Path) -> Path:
        """Protect the end of a path, whether or not it exists, and the links on the way to it."""
        here, ahead, links = Path(place.anchor), list(place.parts[1:]), 0
        while ahead and links < _MOST_LINKS:
            here = Path(os.path.normpath(here / ahead.pop(0)))
            is_link = os.path.islink(here)
            self._note(here, self._places if is_link else self._on_the_way)
            if is_link:
                with suppress(OSError):
                    here, ahead = here.parent, [*here.readlink().parts, *ahead]
                links += 1
        self._note(here, self._places)
        return here

    def _note(self, path: Path, among: set[str]) -> None:
        if self._project in path.parents:
            among.add(str(path.relative_to(self._project)))

    def add_links_of(self, folder: str, names: Iterable[str] = _SPELLINGS) -> None:
        """Protect whatever the protected names in `folder` link to."""
        place = os.path.join(self._project, folder)
        for name in _present(place, names):
            for link in _links_in(os.path.join(place, name)):
                self._add(Path(link))

    def existing(self) -> list[Path]:
        """What can be found from the top. Mounted read-only, it gives a tool its error at once."""
        found = []
        with os.scandir(self._project) as entries:
            for entry in entries:
                if (
                    entry.name.casefold() in NAMES
                    or (entry.is_dir() and _markers_among(_present(entry.path, _MARKERS)))
                    or (self._is_code_folder and _is_importable(entry.path))
                ):
                    found.append(Path(entry))
                elif entry.is_dir(follow_symlinks=False):
                    self.add_links_of(entry.name, _MAIN_FILES)
        found += (self._project / place for place in self._places)
        return outermost(path for path in found if os.path.exists(path) and not path.is_symlink())

    def covers(self, path: str, written: str | None) -> bool:
        """Whether `path` is protected, given that its folder is not.

        `written` is where the tool's version of it is; None if the tool removed it.
        """
        folder, name = os.path.split(path)
        if name.casefold() in NAMES or path in self._places:
            return True
        now = os.path.join(self._project, path)
        versions = [now, written] if written else [now]
        if self._is_code_folder and not folder and any(map(_is_importable, versions)):
            return True
        if name in _MARKERS:
            beside = [_present(os.path.dirname(version), _MARKERS) for version in versions]
            if name in _markers_among(set().union(*beside)):
                return True
        if written and not _is_folder(written) and path in self._on_the_way:
            return True
        whole = now if _is_folder(now) or not written else written
        return _is_folder(whole) and bool(_markers_among(_present(whole, _MARKERS)))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def defused(name: str) -> str:
    """A name that no program trusts, for a copy outside the project. No two names share one."""
    is_trusted = name.casefold() in NAMES or name in ("HEAD", "pyvenv.cfg")
    return f"{name}.refused" if is_trusted or name.endswith(".refused") else name


def outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not (kept and path.is_relative_to(kept[-1])):
            kept.append(path)
    return kept
