"""Every definition of a skill, layer by layer, as the disk has it now."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import FileError, Skill, SkillError
from hostcore.catalogs import TextLayer, text_layers
from hostcore.files import inside

from .definitions import LEAVES_PROJECT, SKILL_FILE, Definition, read_definition

if TYPE_CHECKING:
    from hostcore import Env

MAX_ROOT_CHARACTERS = 256_000_000
MAX_LEVELS = 4
MAX_OTHER_FOLDERS = 2000


def layers_of(env: Env) -> Iterator[TextLayer]:
    return text_layers(env, "skill", shared=(".agents", ".claude"))


def is_skipped(name: str) -> bool:
    return name[0] == "." or name in ("node_modules", "__pycache__")


class Scan:
    """One pass over the layers. A folder that two of them reach counts in the first."""

    def __init__(self, layers: Iterable[TextLayer]) -> None:
        self.problems: list[FileError] = []
        self._layers = layers
        self._depths: dict[str, int] = {}
        self._allowance = 0

    def __iter__(self) -> Iterator[Definition]:
        for layer in self._layers:
            if isinstance(content := layer.content, Skill):
                folders = tuple(map(Path, content.directories))
                skill = content._replace(source=layer.source, directories=folders)
                yield Definition(skill, *(folder.name for folder in folders))
            elif isinstance(content, Path) and os.path.isdir(content):
                yield from self._root(layer, str(content))

    def _root(self, layer: TextLayer, root: str) -> Iterator[Definition]:
        self._allowance, size = MAX_OTHER_FOLDERS, 0
        for file, real_name, level in self._files(layer, root):
            if level > MAX_LEVELS:
                reason = f"lies over {MAX_LEVELS} folders deep. Move its folder up."
                self.problems.append(SkillError(file, reason))
                continue
            definition = read_definition(Path(file), layer, real_name)
            if (size := size + len(definition.skill.body)) > MAX_ROOT_CHARACTERS:
                reason = f"holds over {MAX_ROOT_CHARACTERS:,} characters of skills. Remove some."
                self.problems.append(SkillError(root, f"{reason} The rest were not read."))
                return
            yield definition

    def _files(self, layer: TextLayer, root: str) -> Iterator[tuple[str, str, int]]:
        """Each skill's file, its folder's real name and its depth, the shallowest first."""
        folders = [(root, os.path.realpath(root), 0, True)]
        for folder, real, level, is_link in folders:
            # One that lay too deep gets another chance where it lies higher.
            if real in self._depths and self._depths[real] <= max(level, MAX_LEVELS):
                continue
            if is_link and layer.within and not inside(real, layer.within):
                self.problems.append(SkillError(folder, LEAVES_PROJECT))
                continue
            self._depths[real] = level
            # A root may be a skill itself, but a stray file in `skills/` must not hide the rest.
            may_be_skill = level > 0 or os.path.basename(folder) != "skills"
            if may_be_skill and os.access(usual := f"{folder}/{SKILL_FILE}", os.F_OK):
                yield usual, os.path.basename(real), level
                continue
            entries = self._entries(layer, folder)
            if file := next((e.path for e in entries if e.name.lower() == "skill.md"), None):
                if may_be_skill:
                    yield file, os.path.basename(real), level
                    continue
                reason = "lies outside any skill's folder. Move it into one named after the skill."
                self.problems.append(SkillError(file, reason))
            for entry in entries:
                is_link = entry.is_symlink()
                if os.path.isdir(entry) if is_link else entry.is_dir():
                    inner = os.path.realpath(entry) if is_link else f"{real}{os.sep}{entry.name}"
                    folders.append((entry.path, inner, level + 1, is_link))

    def _entries(self, layer: TextLayer, folder: str) -> list[os.DirEntry[str]]:
        self._allowance -= 1
        if self._allowance == -1:
            reason = (
                f"holds over {MAX_OTHER_FOLDERS:,} folders that are not skills, and the rest of "
                "those were not searched. Move them away."
            )
            self.problems.append(SkillError(str(layer.content), reason))
        if self._allowance < 0:
            return []
        try:
            with os.scandir(folder) as found:
                return sorted((e for e in found if not is_skipped(e.name)), key=attrgetter("name"))
        except OSError as error:
            reason = f"cannot be read ({error.strerror}). Check its access."
            self.problems.append(SkillError(folder, reason))
            return []
