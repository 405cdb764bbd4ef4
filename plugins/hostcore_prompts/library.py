"""The prompts as one reading of the disk found them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import normalize

from hostcore import FileError, NotFoundError, Prompt
from hostcore.catalogs import TextLayer, text_layers
from hostcore.formats import Document
from hostcore.text import did_you_mean

from .reading import prompt_from, read_markdown, require_inside

if TYPE_CHECKING:
    from hostcore import Env

MAX_LEVELS = 4
MAX_FOLDERS = 2000
MAX_ROOT_CHARACTERS = 256_000_000


class Library:
    """A bad file takes its name all the same: an earlier prompt must not be sent in its place."""

    def __init__(self, env: Env) -> None:
        self._latest: dict[str, Prompt | FileError] = {}
        self._unread: list[FileError] = []
        self._depths: dict[str, int] = {}
        for layer in text_layers(env, "prompt"):
            if isinstance(content := layer.content, Prompt):
                self._latest[content.name] = content._replace(source=layer.source)
            elif isinstance(content, Path) and os.path.isdir(content):
                self._read_root(layer, content)

    def all(self) -> dict[str, Prompt]:
        entries = ((name, self._latest[name]) for name in sorted(self._latest))
        return {name: found for name, found in entries if isinstance(found, Prompt)}

    @property
    def problems(self) -> list[FileError]:
        return [*self._unread, *(e for e in self._latest.values() if isinstance(e, FileError))]

    def get(self, name: str) -> Prompt:
        """One prompt, or the error that says why it cannot be had."""
        if (found := self._latest.get(name)) is None:
            hint = did_you_mean(name, self._latest) or " `hostcore prompts` lists them."
            raise NotFoundError(f"No prompt is named {name!r}.{hint}")
        if isinstance(found, FileError):
            raise found
        return found

    def _read_root(self, layer: TextLayer, root: Path) -> None:
        size = 0
        for entry, name in self._files(layer, root):
            file = Path(entry)
            try:
                text = read_markdown(file, layer.within if entry.is_symlink() else None)
                if (size := size + len(text)) > MAX_ROOT_CHARACTERS:
                    self._overfull(root, f"{MAX_ROOT_CHARACTERS:,} characters")
                    return
                document = Document(text, file)
                name = document.text("name") or name
                self._latest[name] = prompt_from(document, name, file, layer.source)
            except FileError as error:
                self._latest[name] = error

    def _overfull(self, root: Path, limit: str) -> None:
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
            self._overfull(root, f"{MAX_FOLDERS:,} folders")

    def _entries(self, layer: TextLayer, folder: Path, depth: int) -> list[os.DirEntry[str]]:
        real = os.path.realpath(folder)
        # A folder counts once, but one that lay too deep gets another chance where it lies higher.
        if real in self._depths and self._depths[real] <= max(depth, MAX_LEVELS):
            return []
        try:
            require_inside(folder, layer.within)
            self._depths[real] = depth
            with os.scandir(folder) as found:
                visible = [e for e in found if e.name[0] != "." and e.name != "node_modules"]
            return sorted(visible, key=lambda entry: entry.name)
        except FileError as error:
            self._unread.append(error)
        except OSError as error:
            self._unread.append(FileError(folder, f"cannot be listed ({error.strerror})."))
        return []
