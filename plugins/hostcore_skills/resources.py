"""The files in a skill's folders, by relative path. No message here names a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from hostcore import FileError, NotFoundError, Skill, SkillError
from hostcore.catalogs import TextLayer
from hostcore.files import read_text
from hostcore.text import did_you_mean

from .definitions import MAX_FILE_BYTES, SKILL_FILE, read_definition
from .discovery import is_skipped

if TYPE_CHECKING:
    from hostcore import Env

MAX_LISTED = 10_000


class Resources:
    def __init__(self, env: Env, skill: Skill) -> None:
        self._policy = env.policy
        self._name = skill.name
        self._roots = [Path(os.path.realpath(folder)) for folder in skill.directories]
        self._denied: dict[Path, bool] = {}

    def paths(self) -> list[str]:
        found = (islice(self._walk(root), MAX_LISTED) for root in self._roots)
        return sorted({path for paths in found for path in paths})

    def read(self, path: str) -> str:
        for root in reversed(self._roots):
            if file := self._file(root, path):
                try:
                    text = read_text(file, MAX_FILE_BYTES)
                except FileError as error:
                    place = f"{path} of the skill {self._name!r}"
                    raise SkillError(place, error.reason, error.line) from None
                if text is not None:
                    return text
        hint = did_you_mean(path, self.paths()) or " Give a path from its list of files."
        raise NotFoundError(f"The skill {self._name!r} has no file {path!r}.{hint}")

    def _walk(self, root: Path) -> Iterator[str]:
        for folder, folders, names in islice(os.walk(root), MAX_LISTED):
            folders[:] = sorted(name for name in folders if not is_skipped(name))
            above = Path(folder).relative_to(root)
            paths = ((above / name).as_posix() for name in sorted(names))
            yield from (path for path in paths if self._file(root, path))

    def _file(self, root: Path, path: str) -> Path | None:
        """The real file at `path`, if it is a resource. Hidden files are not: they hold keys."""
        if "\0" in path or PurePath(path).anchor or ".." in PurePath(path).parts:
            return None
        if not os.path.isfile(root / path):
            return None
        file = Path(os.path.realpath(root / path))
        if not file.is_relative_to(root):
            return None
        inner = file.relative_to(root)
        if any(map(is_skipped, inner.parts)) or str(inner).lower() == SKILL_FILE.lower():
            return None
        return None if any(self._is_denied(root / up) for up in inner.parents[:-1]) else file

    def _is_denied(self, folder: Path) -> bool:
        """Whether a folder inside this skill is itself a skill, and a denied one."""
        if folder not in self._denied:
            files = (folder / name for name in (SKILL_FILE, SKILL_FILE.lower()))
            self._denied[folder] = any(
                self._policy.denial("skill", *read_definition(f, TextLayer("", f, folder)).names)
                for f in files
                if os.path.lexists(f)
            )
        return self._denied[folder]
