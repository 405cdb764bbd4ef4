"""What `connect` keeps for `disconnect`: the notes of its edits, and a backup of each file."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from itertools import takewhile
from pathlib import Path

from hostcore import FileError, formats
from hostcore.files import locked, read_verbatim, update_file, write_atomic

from .edits import Editor, Note, is_note

VERSION = 1
# `~/.claude.json` also holds the app's history.
_LARGEST_FILE = 128 * 1024 * 1024


class Record:
    """One app's `file`, and the record of what `connect` has done to it.

    `notes` is None if it has done nothing. `new_folders` is how many it made above the file.
    """

    def __init__(self, data: Path, app: str, file: Path) -> None:
        self.file = file
        digest = sha256(os.fsencode(file)).hexdigest()[:16]
        self.path = data / "connections" / f"{app}-{digest}.json"
        self.backup: Path | None = None
        self._read()

    def _read(self) -> None:
        stored = formats.read_mapping(self.path)
        if stored and stored.get("version") != VERSION:
            reason = "is from a later release of hostcore. Upgrade hostcore, then try again."
            raise FileError(self.path, reason)
        self.notes: list[Note] | None = stored.get("edits")
        self.new_folders: int = stored.get("new_folders", 0)
        notes = [] if self.notes is None else self.notes
        if not (type(self.new_folders) is int and type(notes) is list and all(map(is_note, notes))):
            raise FileError(self.path, f"is damaged. Delete it, and edit {self.file} by hand.")

    def _write(self, notes: list[Note] | None) -> None:
        if notes is None:
            self.path.unlink(missing_ok=True)
        else:
            stored = {"file": str(self.file), "new_folders": self.new_folders, "edits": notes}
            write_atomic(self.path, json.dumps({"version": VERSION, **stored}, indent=1) + "\n")

    def editor(self) -> Editor:
        """The file as it is now, to read it or to try a change."""
        return Editor(self.file, read_verbatim(self.file, _LARGEST_FILE))

    def save(self, change: Callable[[Editor], object], *, forget: bool = False) -> Editor:
        """Make a change to the file as it is at this moment, and note it, or `forget` all notes."""
        real = Path(os.path.realpath(self.file))
        missing = len([*takewhile(lambda folder: not folder.exists(), real.parents)])
        editors = []

        def changed(before: str | None) -> str | None:
            editors.append(editor := Editor(self.file, before))
            change(editor)
            after = editor.text()
            if before not in (None, after) and not self.backup:
                name = f"{self.path.stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
                self.backup = self.path.parent / "backups" / f"{name}{self.file.suffix}"
                write_atomic(self.backup, real.read_bytes())
            # First, since undoing an edit that was never made does nothing.
            if not forget:
                self._write([*(self.notes or ()), *editor.notes])
            if read_verbatim(real, _LARGEST_FILE) != before:  # The app does not take our lock.
                raise FileError(self.file, "was changed by another program just now. Try again.")
            return after

        with locked(self.path.with_name(".connect.lock")):
            self._read()
            self.new_folders = max(self.new_folders, missing)
            try:
                update_file(real, changed, limit=_LARGEST_FILE)
            except FileError:
                self._write(self.notes)
                raise
            if forget:
                self._write(None)
                with suppress(OSError):
                    for folder in real.parents[: self.new_folders]:
                        folder.rmdir()
        return editors[0]
