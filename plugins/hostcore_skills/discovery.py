"""Skills on disk: finding each SKILL.md layer by layer, and reading it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize
from zlib import crc32

from hostcore import FileError, Skill, SkillError, __version__
from hostcore.files import CacheFile, Memo, inside, read_text
from hostcore.formats import Document
from hostcore_hookspecs.api.layers import Level, TextLayer, text_layers

if TYPE_CHECKING:
    from hostcore import Env


SKILL_FILE = "SKILL.md"
MAX_FILE_BYTES = 1024 * 1024
MAX_ROOT_CHARACTERS = 256_000_000
MAX_LEVELS = 6
MAX_OTHER_FOLDERS = 2000
MAX_CACHED = 100_000
LEAVES_PROJECT = "is a link that leaves the project. Copy its content into the project."

_HIDING_KEY = re.compile(r"disabled?[\W_]?model[\W_]?invo[ck]ations?", re.IGNORECASE)
_FALSE = ("false", "no", "n", "off", "0", "none", "")
# Hidden folders in which collections keep skills: their own groups, and those for an agent.
_GROUPS = (".curated", ".experimental", ".system")
_AGENTS_FOLDERS = (".agents", ".claude", ".codex", ".cursor", ".gemini", ".github", ".opencode")
# A SKILL.md in one of these is a sample.
_RESOURCE_FOLDERS = r"(asset|example|fixture|reference|script|template|test)s?"


class Definition:
    """One layer's definition of a name: a `skill` that is not composed yet, or an `error`.

    `names` are all that a deny rule may know it by, and `previous` is what it replaces. `root` is
    the folder whose search found it, and `namesake` one from there that took its name.
    """

    __slots__ = (
        "body_line", "error", "is_installed", "level", "names", "namesake", "previous", "root",
        "skill",
    )  # fmt: skip

    def __init__(
        self,
        skill: Skill,
        level: Level,
        *other_names: str,
        body_line: int = 1,
        error: FileError | None = None,
    ) -> None:
        self.skill = skill
        self.level = level
        self.names = {normalize("NFC", name) for name in (skill.name, *other_names)}
        self.body_line = body_line
        self.error = SkillError(self.place, error.reason, error.line) if error else None
        self.previous: Definition | None = None
        self.namesake: Definition | None = None
        self.root: str | None = None
        self.is_installed = False

    @property
    def place(self) -> Path | str:
        return self.skill.file or f"The skill {self.skill.name!r} of {self.skill.source}"

    def chain(self) -> Iterator[Definition]:
        """Itself, and then what it replaces, latest first."""
        definition: Definition | None = self
        while definition:
            yield definition
            definition = definition.previous

    def layers(self) -> list[Skill]:
        """What this replaces, earliest first, and then itself."""
        return [definition.skill for definition in self.chain()][::-1]


def read_document(file: Path | str, memo: Memo | None = None) -> Document:
    """A SKILL.md as front matter and body."""
    if (text := read_text(file, MAX_FILE_BYTES)) is None:
        raise FileError(file, "is a link to nothing. Correct or remove it.")
    return Document(text, file, memo)


def _is_hidden(fields: Mapping[str, Any]) -> bool:
    """However the key is spelt, under `metadata` too. A value that is not clearly false hides."""
    metadata = fields.get("metadata")
    pairs = [*fields.items(), *(metadata.items() if isinstance(metadata, dict) else ())]
    return any(
        _HIDING_KEY.fullmatch(key)
        and (isinstance(value, dict | list) or str(value).strip().lower() not in _FALSE)
        for key, value in pairs
    )


def read_definition(
    place: Path | str, layer: TextLayer, *other_names: str, memo: Memo | None = None
) -> Definition:
    """The definition in a SKILL.md. A bad file gives one that holds its error."""
    file = Path(place)
    folder = file.parent
    name = normalize("NFC", folder.name)
    other_names = (name, *other_names)
    try:
        if os.path.islink(place):
            if layer.within and not inside(file, layer.within):
                raise FileError(file, LEAVES_PROJECT)
            other_names += (Path(os.path.realpath(file)).parent.name,)
        document = read_document(place, memo)
        if isinstance(document.fields.get("name"), list | dict):
            raise document.fault("name", "has a name that is not text. Write `name: my-skill`.")
        name = document.text("name") or name
        if not (description := document.text("description")):
            raise document.fault(
                "description",
                "has no description. Put `description: what it does, and when to use it` "
                "between two lines of --- at the top.",
            )
        hidden = _is_hidden(document.fields)
    except FileError as error:
        broken = Skill(name, "", "", file=file, source=layer.source)
        return Definition(broken, layer.level, *other_names, error=error)
    skill = Skill(
        name, description, document.body, (folder,), hidden, document.fields, file, layer.source
    )
    return Definition(skill, layer.level, *other_names, body_line=document.body_line)


def layers_of(env: Env) -> Iterator[TextLayer]:
    """An Env's layers of skills, earliest first."""
    return text_layers(env, "skill", shared=(".agents", ".claude"))


def is_skipped(name: str) -> bool:
    """Whether a file or folder of that name is neither searched nor a resource."""
    return name[0] == "." or name in ("node_modules", "__pycache__")


class FrontMatterCache:
    """A private service: parsed front matter, in one cache file for each folder of skills."""

    def __init__(self, env: Env) -> None:
        self._folder = env.paths.cache and env.paths.cache / "skills"
        self._memos: dict[str, Memo] = {}

    def of(self, root: str) -> Memo:
        file = self._folder and self._folder / f"{crc32(os.fsencode(root)):08x}"
        return self._memos.setdefault(root, Memo(CacheFile(file, (__version__, 2)), MAX_CACHED))


class Scan:
    """One pass over the layers. A folder that two of them reach counts in the first.

    `notes` say why a folder gave no skill.
    """

    def __init__(self, env: Env, layers: Iterable[TextLayer]) -> None:
        self.problems: list[FileError] = []
        self.notes: list[FileError] = []
        self._cache = env.service(FrontMatterCache)
        self._layers = layers
        self._depths: dict[str, int] = {}
        self._folders_left = 0
        self._has_repeats = False

    def __iter__(self) -> Iterator[Definition]:
        for layer in self._layers:
            if isinstance(content := layer.content, Skill):
                folders = tuple(map(Path, content.directories))
                skill = content._replace(source=layer.source, directories=folders)
                yield Definition(skill, layer.level, *(folder.name for folder in folders))
            elif isinstance(content, Path) and os.path.isdir(content):
                memo = self._cache.of(str(content))
                try:
                    yield from self._root(layer, str(content), memo)
                finally:  # Also for a caller that stops at the first skill.
                    memo.save()

    def _root(self, layer: TextLayer, root: str, memo: Memo) -> Iterator[Definition]:
        self._folders_left, size = MAX_OTHER_FOLDERS, 0
        is_silent, problems = True, len(self.problems)
        self._has_repeats = False
        for file, real_name, level in self._files(layer, root):
            if level > MAX_LEVELS:
                reason = f"lies over {MAX_LEVELS} folders deep. Move its folder up."
                self.problems.append(SkillError(file, reason))
                continue
            definition = read_definition(file, layer, real_name, memo=memo)
            if (size := size + len(definition.skill.body)) > MAX_ROOT_CHARACTERS:
                reason = f"holds over {MAX_ROOT_CHARACTERS:,} characters of skills. Remove some."
                self.problems.append(SkillError(root, f"{reason} The rest were not read."))
                return
            definition.root, definition.is_installed, is_silent = root, layer.is_installed, False
            yield definition
        if is_silent and problems == len(self.problems) and not self._has_repeats:
            from .empty import why_empty

            if cause := why_empty(root, layer.is_named):
                self.notes.append(SkillError(root, f"holds no skill: {cause}"))

    def _files(self, layer: TextLayer, root: str) -> Iterator[tuple[str, str, int]]:
        """Each skill's file, its folder's real name and its depth, the shallowest first."""
        folders = [(root, os.path.realpath(root), 0, True)]
        for folder, real, level, is_link in folders:
            # One that lay too deep gets another chance where it lies higher.
            if real in self._depths and self._depths[real] <= max(level, MAX_LEVELS):
                self._has_repeats = True
                continue
            if is_link and layer.within and not inside(real, layer.within):
                self.problems.append(SkillError(folder, LEAVES_PROJECT))
                continue
            self._depths[real] = level
            # A root may be a skill itself, but a stray file in `skills/` must not hide the rest.
            may_be_skill = level > 0 or os.path.basename(folder) != "skills"
            if may_be_skill and os.access(usual := f"{folder}/{SKILL_FILE}", os.F_OK):
                yield usual, os.path.basename(real), level
                # A repository may be a skill at its top, and have more below.
                if level and not os.access(f"{folder}/.git", os.F_OK):
                    continue
                inner_entries = self._entries(layer, folder)
                entries = [e for e in inner_entries if not re.fullmatch(_RESOURCE_FOLDERS, e.name)]
            else:
                entries = self._entries(layer, folder)
                if file := next((e.path for e in entries if e.name.lower() == "skill.md"), None):
                    if may_be_skill:
                        yield file, os.path.basename(real), level
                        continue
                    reason = "lies outside any skill's folder. Move it into one named after it."
                    self.problems.append(SkillError(file, reason))
            for entry in entries:
                is_link = entry.is_symlink()
                if os.path.isdir(entry) if is_link else entry.is_dir():
                    inner = os.path.realpath(entry) if is_link else f"{real}{os.sep}{entry.name}"
                    folders.append((entry.path, inner, level + 1, is_link))
                elif is_link and not (level or os.path.exists(entry)):
                    reason = "is a link to nothing. Correct or remove it."
                    self.notes.append(SkillError(entry.path, reason))

    def _entries(self, layer: TextLayer, folder: str) -> list[os.DirEntry[str]]:
        self._folders_left -= 1
        if self._folders_left == -1:
            reason = (
                f"holds over {MAX_OTHER_FOLDERS:,} folders that are not skills, and the rest of "
                "those were not searched. Move them away."
            )
            self.problems.append(SkillError(str(layer.content), reason))
        if self._folders_left < 0:
            return []
        try:
            with os.scandir(folder) as found:
                entries = sorted(found, key=attrgetter("name"))
        except OSError as error:
            reason = f"cannot be read ({error.strerror}). Check its access."
            self.problems.append(SkillError(folder, reason))
            return []
        hidden = [entry for entry in entries if is_skipped(entry.name)]
        # Beside a `skills/`, an agent's folder holds copies of those, or the authors' own aids.
        has_own = hidden and os.path.isdir(f"{folder}/skills")
        searched = _GROUPS if has_own else (*_GROUPS, *_AGENTS_FOLDERS)
        skipped = {entry.name for entry in hidden}.difference(searched)
        if os.path.basename(folder) in _AGENTS_FOLDERS and folder != str(layer.content):
            return [entry for entry in entries if entry.name == "skills"]
        return [entry for entry in entries if entry.name not in skipped]
