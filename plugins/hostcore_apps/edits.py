"""Changes to an app's file, each with a note that undoes it and holds no credential."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hostcore import FileError
from hostcore.masking import masked, secrets_in
from hostcore.tree import MISSING, KeyPath, format_key, get_in, same, set_in

from .syntax import Place, TomlText, text_of

Note = dict[str, Any]


def _is_path(keys: list[Any]) -> bool:
    return bool(keys) and all(isinstance(key, str) for key in keys)


def is_note(note: object) -> bool:
    """Whether data that was read has all that `Editor.undo` needs of a note."""
    match note:
        case {"edit": "start", "seed": str(), "new_file": bool()}:
            return True
        case {"edit": "add", "path": [*path], "value": _, "tight": bool()}:
            return _is_path(path)
        case {"edit": "set", "path": [*path], "value": _, "was": str()}:
            return _is_path(path)
        case {
            "edit": "move",
            "path": [*path],
            "to": [*to],
            "tight": bool(),
            "place": {"after": str() | None, "offset": int(), "lead": str(), "comma": int() | None},
        }:
            return _is_path(path) and _is_path(to)
    return False


class Editor:
    """A file's text and `data`, changed in step. `notes` undo that, and `lines` tell a person.

    A line shows only values that hostcore writes: the file's own may be credentials.
    """

    def __init__(self, file: Path, text: str | None) -> None:
        self._file, self._source = file, text_of(file, text or "")
        self._is_missing = text is None
        self.data = self._source.data()
        self.notes: list[Note] = []
        self.lines: list[str] = []

    def get(self, path: KeyPath) -> Any:
        return get_in(self.data, path)

    def text(self) -> str | None:
        """The result, once it has been read back. None if there is to be no file."""
        if not self._is_faithful():
            raise FileError(self._file, "cannot be edited safely. Make this change by hand.")
        return None if self._is_missing else self._source.text

    def _is_faithful(self) -> bool:
        def filled(data: dict[str, Any]) -> dict[str, Any]:
            # A TOML table that has no header of its own goes with its last key.
            return {key: value for key, value in data.items() if value != {}}

        with suppress(FileError):
            return same(filled(self._source.data()), filled(self.data))
        return False

    def _show(self, sign: str, path: KeyPath, value: Any = MISSING) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self._show(sign, (*path, key), item)
        elif value is MISSING:
            self.lines.append(f"{sign} {format_key(path)}")
        else:
            hidden = secrets_in(*map(str, value)) if isinstance(value, list) else ()
            line = f"{sign} {format_key(path)} = {self._source.literal(value)}"
            self.lines.append(masked(line, hidden))

    def _make_room(self, path: KeyPath) -> None:
        """Make sure of the mapping that `path` belongs in."""
        if (seed := self._source.seed()) or self._is_missing:
            self.notes.append({"edit": "start", "seed": seed, "new_file": self._is_missing})
            self._source.text += seed
            self._is_missing = False
        for above in (path[:length] for length in range(1, len(path))):
            if (found := self.get(above)) is MISSING and not isinstance(self._source, TomlText):
                self._insert(above, {})
            elif found is None:
                self._replace(above, {})
            elif not (found is MISSING or isinstance(found, dict)):
                raise FileError(self._file, f"has no mapping at {format_key(above)}. Make it one.")

    def _insert(self, path: KeyPath, value: Any) -> None:
        tight = self._source.insert(path, value)
        self.notes.append({"edit": "add", "path": path, "value": value, "tight": tight})
        self.data = set_in(self.data, path, value)

    def _replace(self, path: KeyPath, value: Any) -> None:
        old, was = self.get(path), self._source.written(path)
        if secrets_in(*map(str, old if isinstance(old, list) else [old])) or secrets_in(was):
            reason = f"may have a credential at {format_key(path)}. Remove that entry first."
            raise FileError(self._file, reason)
        if old and isinstance(old, list) and isinstance(value, list) and value[: len(old)] == old:
            self._source.extend(path, value[len(old) :])
        else:
            self._source.replace(path, self._source.literal(value))
        self.notes.append({"edit": "set", "path": path, "value": value, "was": was})
        self.data = set_in(self.data, path, value)

    def set(self, path: KeyPath, value: Any) -> None:
        if not same(old := self.get(path), value):
            self._make_room(path)
            (self._insert if old is MISSING else self._replace)(path, value)
            self._show("+" if old is MISSING else "~", path, value)

    def move(self, path: KeyPath, to: KeyPath) -> None:
        """Put a member of a JSON file, as it is written, in another mapping."""
        self._make_room(to)
        member, place = self._source.remove(path)
        tight = self._source.insert(to, None, member)
        self.notes.append(
            {"edit": "move", "path": path, "to": to, "place": place._asdict(), "tight": tight}
        )
        self._moved(path, to)

    def _moved(self, path: KeyPath, to: KeyPath) -> None:
        self.data = set_in(set_in(self.data, to, self.get(path)), path, MISSING)
        self.lines.append(f"> {format_key(path)} is now {format_key(to)}")

    def remove(self, path: KeyPath, was_tight: bool = False) -> None:
        if self.get(path) != {}:
            self._show("-", path)
        self._source.remove(path, was_tight)
        self.data = set_in(self.data, path, MISSING)

    def undo(self, notes: Sequence[Note], entry: KeyPath | None) -> list[str]:
        """Undo what is still as it was left, and the `entry` however it was changed.

        Gives the names of the moved members that could not be put back.
        """
        left = []
        for note in reversed(notes):
            path = tuple(note.get("path", ()))
            now = self.get(path)
            if note["edit"] == "start":
                self._unstart(note["seed"], note["new_file"])
            elif note["edit"] == "move":
                aside = tuple(note["to"])
                is_aside, is_free = self.get(aside) is not MISSING, now is MISSING
                if is_aside and is_free:
                    self._move_back(path, aside, note)
                elif is_aside or is_free:
                    left.append(path[-1])
            elif now is not MISSING and (same(now, note["value"]) or path == entry):
                if note["edit"] == "add":
                    self.remove(path, note["tight"])
                else:
                    self._restore(path, note["was"])
            elif isinstance(now, list) and isinstance(note["value"], list):
                old = self._source.parsed(note.get("was", "[]")) or []
                rest = [item for item in now if item in old or item not in note["value"]]
                if rest != now:
                    self._restore(path, self._source.literal(rest))
        return left

    def _restore(self, path: KeyPath, literal: str) -> None:
        self._source.replace(path, literal)
        self.data = set_in(self.data, path, self._source.parsed(literal))
        self._show("~", path)

    def _unstart(self, seed: str, was_missing: bool) -> None:
        self._source.text = self._source.text.removesuffix(seed if self._is_empty() else "")
        self._is_missing |= was_missing and self._source.text.strip() in ("", "{}")

    def _is_empty(self) -> bool:
        return all(value == {} for value in self.data.values())

    def _move_back(self, path: KeyPath, aside: KeyPath, note: Note) -> None:
        self._make_room(path)
        member, _ = self._source.remove(aside, note["tight"])
        without = self._source.text
        self._moved(aside, path)
        self._source.put_back(path, member, Place(**note["place"]))
        if not self._is_faithful():
            self._source.text = without
            self._source.insert(path, None, member)
