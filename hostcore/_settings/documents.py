"""Where a store's settings come from: sources, and the files that they stand for."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias

from hostcore import formats
from hostcore.files import Memo, changed_ns, inside, listing, read_verbatim, update_file
from hostcore.masking import is_secret_key, scrubbed, tokens_in
from hostcore.paths import absolute
from hostcore.tree import MISSING, Key, KeyPath, Tree, get_in, parse_key, plain, same, set_in
from hostcore_hookspecs.errors import FileError

StrPath: TypeAlias = str | os.PathLike[str]


@dataclass(eq=False, kw_only=True)
class Source:
    """One layer of a `SettingsStore`. Make one with `file`, `glob`, `folder` or `memory`.

    `name` labels the layer, and is what a write's `scope` names. `mount` is the key under which
    the content appears; `*` as its last name stands for each file's stem. `filter(path)` says
    which leaves count. A `catch_all` source takes the keys that no writable source owns. A
    `required` file may be missing, but if it is bad at the start, the start fails. Files are not
    followed out of the folder `within`, and `guard(path)` raises a `FileError` to refuse one. A new
    `private` file is readable by its owner alone.
    """

    name: str = ""
    mount: Key = ()
    read_only: bool = False
    filter: Callable[[KeyPath], bool] | None = None
    catch_all: bool = False
    required: bool = False
    within: Path | None = None
    guard: Callable[[Path], None] | None = None
    private: bool = True
    data: Tree = field(default_factory=dict, repr=False)
    origin: Path | None = None
    paths: tuple[Path, ...] = ()
    patterns: tuple[str, ...] = ()
    memo: Memo | None = field(default=None, repr=False)

    @classmethod
    def memory(cls, data: Mapping[str, Any] | None = None, **options: Any) -> Source:
        """A private copy of `data`, never saved."""
        return cls(data=plain(data or {}), **options)

    @classmethod
    def file(cls, path: StrPath, *other_names: StrPath, **options: Any) -> Source:
        """A YAML or JSON file. If it may have `other_names`, at most one of them may exist."""
        return cls(paths=tuple(map(absolute, (path, *other_names))), **options)

    @classmethod
    def glob(cls, folder: StrPath, *patterns: str, **options: Any) -> Source:
        """The files of `folder` that match, in name order, as they come and go."""
        if options.get("catch_all"):
            raise TypeError("A set of files cannot be the catch-all: name one file for new keys.")
        return cls.file(folder, patterns=patterns, **options)

    @classmethod
    def folder(cls, folder: StrPath, **options: Any) -> Source:
        """Every YAML and JSON file in `folder`."""
        return cls.glob(folder, "*.yaml", "*.yml", "*.json", **options)

    def places(self) -> list[tuple[Path, ...]]:
        """The possible paths of each of its documents, now."""
        if not self.patterns:
            return [self.paths]
        return [
            (self.paths[0] / name,)
            for name in listing(self.paths[0])
            if not name.startswith(".") and any(fnmatchcase(name, p) for p in self.patterns)
        ]


Edit: TypeAlias = tuple[KeyPath, Any]

# File times move in ticks, so an edit right after a read can leave them unchanged.
_SETTLE_NANOSECONDS = 2_000_000_000
_LONGEST_MEMOISED = 100_000


class EscapeError(FileError):
    """A path leads out of its source's folder. The file counts as absent, required or not."""


def _apply_edits(data: Tree, edits: Iterable[Edit]) -> Tree:
    for path, value in edits:
        # An empty mapping asks for a mapping, and leaves alone what another process put in it.
        if not (value == {} and isinstance(get_in(data, path), dict)):
            data = set_in(data, path, value)
    return data


class Document:
    """One file or memory block: its last good data, and this process's unsaved edits."""

    def __init__(self, source: Source, paths: tuple[Path, ...]) -> None:
        self.source = source
        self.paths = paths
        self.path = paths[0] if paths else None
        self.mount = parse_key(source.mount)
        if self.path and self.mount[-1:] == ("*",):
            self.mount = (*self.mount[:-1], self.path.stem)
        self.data = source.data
        self.edits: list[Edit] = []
        self.text: str | None = None
        self.error: FileError | None = None
        self.ever_read = not paths
        self.ever_saved = False
        self._stamp: object = None
        self._settled = False
        self._last_parsed: tuple[object, Tree] = (None, {})

    @property
    def label(self) -> str:
        return str(self.path or self.source.origin or f"the {self.source.name or 'memory'} layer")

    @property
    def mounted(self) -> Tree:
        data: Tree = set_in({}, self.mount, self.data) if self.data else {}
        return data

    def _written(self) -> tuple[str, Path | str]:
        """The text that gave the data, if any did, and its file."""
        if origin := self.source.origin:
            return read_verbatim(origin) or "", origin
        return self.text or "", self.path or ""

    def line_of(self, key: KeyPath) -> int | None:
        text, file = self._written()
        return formats.line_of(text, file, key[len(self.mount) :]) if text else None

    def spelt(self) -> Any:
        """`mounted`, as the file has it, with `Numeral`s."""
        text, file = self._written()
        return text and set_in({}, self.mount, formats.parse(text, file, numerals=True))

    def _present(self) -> list[Path]:
        """A file that may have several names may have them in any case, on every system."""
        if len(self.paths) == 1:
            return list(self.paths)
        found = {folder: listing(folder) for folder in {path.parent for path in self.paths}}
        return [
            path.with_name(name)
            for path in self.paths
            for name in found[path.parent]
            if name.lower() == path.name.lower()
        ]

    def _locate(self) -> Path:
        present = self._present()
        if len(present) > 1:
            reason = f"stands beside {present[1].name}, so it is unclear which counts. Keep one."
            raise FileError(present[0], reason)
        self.path = path = (present or self.paths)[0]
        if self.source.within and not inside(path, self.source.within):
            reason = f"leads out of {self.source.within}, and is not followed. Replace the link."
            raise EscapeError(path, reason)
        if self.source.guard and present:
            self.source.guard(path)
        return path

    def read(self) -> tuple[str | None, Tree] | None:
        """The file's text and data, unless it is as it was at the last good read."""
        path = self._locate()
        try:
            status = os.stat(path)
            stamp = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            settled = time.time_ns() - changed_ns(status) > _SETTLE_NANOSECONDS
        except OSError:
            stamp, settled = None, False
        if self._settled and stamp == self._stamp and not self.error:
            return None
        text = read_verbatim(path)
        touched = stamp != self._stamp
        self._stamp, self._settled = stamp, settled
        if self.ever_read and text == self.text and not (touched or self.error):
            return None
        return text, self._parsed(text, path)

    def _parsed(self, text: str | None, path: Path) -> Tree:
        """Remembered, since a save reads again what was just loaded, and then what it wrote."""
        if self._last_parsed[0] != (text, path):
            known = text and self.source.memo and self.source.memo.get(path.suffix + text)
            self._last_parsed = ((text, path), known or formats.parse_mapping(text, path))
        return self._last_parsed[1]

    def memoise(self, is_secret: Callable[[KeyPath], bool]) -> None:
        """Spare later runs the parsing of this text, unless it may hold a credential."""
        memo, text, path = self.source.memo, self.text, self.path
        if memo and text and path and len(text) < _LONGEST_MEMOISED and not self.error:
            if memo.get(path.suffix + text) is None:
                data = self._parsed(text, path)
                is_aliased = "&" in text and "*" in text  # It may stand for a million values.
                is_clean = not (is_aliased or tokens_in(text))
                is_clean = is_clean and scrubbed(data, (), is_secret) == data
                memo.put(path.suffix + text, is_clean and data)

    def adopt(self, text: str | None, data: Tree) -> None:
        self.text, self.error, self.ever_read = text, None, True
        self.data = _apply_edits(data, self.edits)

    def edit(self, key: KeyPath, value: Any) -> None:
        edit = (key[len(self.mount) :], value)
        self.data = _apply_edits(self.data, [edit])
        if self.paths:
            self.edits.append(edit)

    def write(
        self, edits: list[Edit], is_secret: Callable[[KeyPath], bool] = is_secret_key
    ) -> None:
        """Apply `edits` to the file as it is now, under its lock. A secret closes it to others."""
        path = self._locate()
        given = ((self.mount + key, value) for key, value in edits if value is not MISSING)
        has_secret = any(scrubbed(value, key, is_secret) != value for key, value in given)

        def change(text: str | None) -> str | None:
            before = self._parsed(text, path)
            after = _apply_edits(before, edits)
            if not same(before, after):
                text = formats.rewrite(text, path, before, after)
                self._last_parsed = ((text, path), after)
            return text

        if os.path.lexists(path) or any(value is not MISSING for _, value in edits):
            update_file(path, change, private=self.source.private, secret=has_secret)
