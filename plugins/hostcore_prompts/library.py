"""Prompts on disk: finding them layer by layer, and reading each Markdown file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import normalize
from zlib import crc32

from hostcore import FileError, NotFoundError, Prompt, PromptArgument, __version__
from hostcore.files import CacheFile, Memo, inside, read_text
from hostcore.formats import Document
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.layers import TextLayer, text_layers

from .numbering import numbering_note, with_numbering

if TYPE_CHECKING:
    from hostcore import Env, ToolContext


MAX_FILE_BYTES = 1024 * 1024
MAX_LEVELS = 4
MAX_FOLDERS = 2000
MAX_ROOT_CHARACTERS = 256_000_000
MAX_CACHED = 100_000
ALL_ARGUMENTS = "ARGUMENTS"

_DESCRIPTION_WIDTH = 200


def _require_inside(path: Path | str, project: Path | None) -> None:
    if project and not inside(path, project):
        raise FileError(path, "is a link that leaves the project. Copy its content in.")


def read_markdown(file: Path, project: Path | None) -> str:
    """The text of a file that exists, which may be a link only to somewhere in `project`."""
    _require_inside(file, project)
    if (text := read_text(file, MAX_FILE_BYTES)) is None:
        problem = "is a link to nothing" if os.path.islink(file) else "has just been removed"
        raise FileError(file, f"{problem}. Restore or remove it.")
    return text


def first_line(body: str) -> str:
    """The description of a prompt that declares none."""
    return body.partition("\n")[0].strip("# \t")[:_DESCRIPTION_WIDTH]


def _prompt_from(document: Document, name: str, file: Path, source: str) -> Prompt:
    if not document.body:
        raise FileError(file, "has no text to send. Write some.", document.body_line)
    prompt = Prompt(
        name,
        document.text("description") or first_line(document.body),
        document.body,
        _arguments(document),
        document.text("argument-hint") or document.text("argument_hint"),
        file,
        source,
    )
    return with_numbering(prompt, file)


def _arguments(document: Document) -> tuple[PromptArgument, ...]:
    declared = document.fields.get("arguments")
    if isinstance(declared, list):
        arguments = [_argument(document, index, item) for index, item in enumerate(declared)]
    elif isinstance(declared, dict):
        arguments = [_argument(document, name, item) for name, item in declared.items()]
    else:
        words = document.text("arguments").replace(",", " ").split() if declared else ()
        arguments = list(map(PromptArgument, words))
    seen = {ALL_ARGUMENTS}
    for argument in arguments:
        if argument.name in seen or not re.fullmatch(r"[^\W\d]\w*(-\w+)*", argument.name):
            reason = (
                f"cannot have the argument {argument.name!r}. Give each a name of its own that "
                "starts with a letter, as in `arguments: [file, focus]`."
            )
            raise document.fault("arguments", reason)
        seen.add(argument.name)
    return tuple(arguments)


def _argument(document: Document, place: str | int, item: object) -> PromptArgument:
    """An item of a list, which names itself, or the value under a name in a mapping."""

    def text(*inner: str) -> str:
        return document.text("arguments", place, *inner)

    if not isinstance(item, dict):
        return PromptArgument(place, text()) if isinstance(place, str) else PromptArgument(text())
    optional = "default" in item or text("required").lower() in ("false", "no", "off", "0")
    name = place if isinstance(place, str) else text("name")
    default = "" if item.get("default") is None else text("default")
    return PromptArgument(name, text("description"), default if optional else None)


class Library:
    """The prompts of one scan.

    A bad file takes its name all the same: an earlier prompt must not be sent in its place.
    """

    def __init__(self, env: Env, context: ToolContext | None = None) -> None:
        self._env = env
        self._context = context
        self._latest: dict[str, Prompt | FileError] = {}
        self._unread: list[FileError] = []
        self._empty: list[FileError] = []
        self._depths: dict[str, int] = {}
        for layer in text_layers(env, "prompt"):
            if isinstance(content := layer.content, Prompt):
                self._latest[content.name] = content._replace(source=layer.source)
            elif isinstance(content, Path) and os.path.isdir(content):
                name = f"prompts/{crc32(os.fsencode(content)):08x}"
                cache = CacheFile(env.paths.cache and env.paths.cache / name, (__version__, 2))
                memo = Memo(cache, MAX_CACHED)
                self._read_root(layer, content, memo)
                memo.save()

    def all(self) -> dict[str, Prompt]:
        """The good prompts by name, but for those that a rule keeps from the caller."""
        entries = ((name, self._latest[name]) for name in sorted(self._shown()))
        return {name: found for name, found in entries if isinstance(found, Prompt)}

    def _shown(self) -> list[str]:
        if not self._env.policy.entries("rules"):
            return list(self._latest)
        from hostcore import Uses

        hides = self._env.service(Uses).hides
        return [name for name in self._latest if not hides("prompt", name, self._context)]

    @property
    def problems(self) -> list[FileError]:
        """The errors of the files and folders that are left out."""
        return [*self._unread, *(e for e in self._latest.values() if isinstance(e, FileError))]

    @property
    def notes(self) -> list[FileError]:
        """What the user should hear of, though no prompt is left out for it."""
        hinted = (p for p in self._latest.values() if isinstance(p, Prompt) and p.argument_hint)
        return [*self._empty, *filter(None, map(numbering_note, hinted))]

    def get(self, name: str) -> Prompt:
        """One prompt, or the error that says why it cannot be had."""
        if (found := self._latest.get(name)) is None:
            hint = did_you_mean(name, self._shown()) or " `hostcore prompts` lists them."
            raise NotFoundError(f"No prompt is named {name!r:.200}.{hint}")
        if isinstance(found, FileError):
            raise found
        return found

    def _read_root(self, layer: TextLayer, root: Path, memo: Memo) -> None:
        size, faults = 0, len(self._unread)
        is_new = layer.is_named and os.path.realpath(root) not in self._depths
        files = list(self._files(layer, root))
        if is_new and not files and faults == len(self._unread):
            reason = "holds no prompt. Each is a .md file, other than README.md, and not hidden."
            self._empty.append(FileError(root, reason))
        for entry, name in files:
            file = Path(entry)
            try:
                text = read_markdown(file, layer.within if entry.is_symlink() else None)
                if (size := size + len(text)) > MAX_ROOT_CHARACTERS:
                    self._over_limit(root, f"{MAX_ROOT_CHARACTERS:,} characters")
                    return
                document = Document(text, file, memo)
                name = document.text("name") or name
                self._latest[name] = _prompt_from(document, name, file, layer.source)
            except FileError as error:
                self._latest[name] = error

    def _over_limit(self, root: Path, limit: str) -> None:
        reason = f"holds over {limit}, and the rest were not read. Remove some."
        self._unread.append(FileError(root, reason))

    def _files(self, layer: TextLayer, root: Path) -> Iterator[tuple[os.DirEntry[str], str]]:
        folders = [root]
        for folder in islice(folders, MAX_FOLDERS):
            above = folder.relative_to(root).parts
            for entry in self._entries(layer, folder, len(above)):
                stem, suffix = os.path.splitext(entry.name)
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    folders.append(Path(entry))
                elif suffix.lower() != ".md" or stem.upper() == "README":
                    continue
                elif len(above) > MAX_LEVELS:
                    reason = f"lies over {MAX_LEVELS} folders deep. Move it up."
                    self._unread.append(FileError(entry.path, reason))
                else:
                    yield entry, normalize("NFC", ":".join((*above, stem)))
        if len(folders) > MAX_FOLDERS:
            self._over_limit(root, f"{MAX_FOLDERS:,} folders")

    def _entries(self, layer: TextLayer, folder: Path, depth: int) -> list[os.DirEntry[str]]:
        real = os.path.realpath(folder)
        # A folder counts once, but one that lay too deep gets another chance where it lies higher.
        if real in self._depths and self._depths[real] <= max(depth, MAX_LEVELS):
            return []
        try:
            _require_inside(folder, layer.within)
            self._depths[real] = depth
            with os.scandir(folder) as found:
                visible = [e for e in found if e.name[0] != "." and e.name != "node_modules"]
            return sorted(visible, key=lambda entry: entry.name)
        except FileError as error:
            self._unread.append(error)
        except OSError as error:
            self._unread.append(FileError(folder, f"cannot be listed ({error.strerror})."))
        return []
