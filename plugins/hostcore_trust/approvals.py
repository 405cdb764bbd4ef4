"""The file of approvals, `trust.json` in the user's local folder for one project."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from hostcore import FileError, ProjectRequest
from hostcore.files import read_text, stamp_of, update_file
from hostcore.tree import KeyPath, format_key
from hostcore_hookspecs.records import Approver, Paths

VERSION = 1


class Approval(NamedTuple):
    """An approved request, with the digest of its content."""

    kind: str
    name: str
    sha256: str

    @classmethod
    def of(cls, request: ProjectRequest) -> Approval:
        content = json.dumps(dict(request.content), sort_keys=True)
        return cls(request.kind, request.name, sha256(content.encode()).hexdigest())


def setting_request(path: KeyPath, value: Any, file: Path | None = None) -> ProjectRequest:
    return ProjectRequest("setting", format_key(path), {"value": value}, file)


class _DamagedError(FileError):
    """The file is not one of approvals, so saving over it loses none."""


def _parsed(text: str | None, file: Path) -> frozenset[Approval]:
    if text is None:
        return frozenset()
    try:
        content = json.loads(text.encode())  # As bytes, it may have a byte-order mark.
        if content["version"] > VERSION:
            reason = "was saved by a newer hostcore. Upgrade, or run `hostcore trust --revoke`."
            raise FileError(file, reason)
        return frozenset(Approval(a["kind"], a["name"], a["sha256"]) for a in content["approved"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _DamagedError(file, "is damaged. `hostcore trust` replaces it.") from None


class Approvals(Approver):
    """A project's approvals as their file has them now. If it is bad, `error` says why."""

    def __init__(self, paths: Paths) -> None:
        self.file = paths.local and paths.local / "trust.json"
        self.error: FileError | None = None
        self._known: tuple[object, frozenset[Approval]] = (None, frozenset())

    def revision(self) -> object:
        return self.file and stamp_of(self.file)

    def all(self) -> frozenset[Approval]:
        if self.file and (revision := self.revision()) != self._known[0]:
            try:
                self._known, self.error = (revision, _parsed(read_text(self.file), self.file)), None
            except FileError as error:
                self._known, self.error = (revision, frozenset()), error
        return self._known[1]

    def approves(self, path: KeyPath, value: Any) -> bool:
        return Approval.of(setting_request(path, value)) in self.all()

    def saved(self, path: KeyPath, value: Any) -> None:
        new = Approval.of(setting_request(path, value))
        self._update(lambda old: [*(each for each in old if each[:2] != new[:2]), new])

    def replace(self, approvals: Iterable[Approval]) -> None:
        """Keep these approvals and no others."""
        self._update(lambda _: approvals)

    def revoke(self) -> bool:
        """Withdraw every approval. False if there was no file."""
        if not (self.file and os.path.lexists(self.file)):
            return False
        try:
            self.file.unlink(missing_ok=True)
        except OSError as error:
            reason = f"cannot be removed ({error.strerror}). Check its folder, then try again."
            raise FileError(self.file, reason) from error
        return True

    def _update(self, change: Callable[[Iterable[Approval]], Iterable[Approval]]) -> None:
        if not (file := self.file):
            return

        def rewritten(text: str | None) -> str:
            try:
                old = _parsed(text, file)
            except _DamagedError:
                old = frozenset()
            approved = [approval._asdict() for approval in sorted(set(change(old)))]
            return json.dumps({"version": VERSION, "approved": approved}, indent=2) + "\n"

        update_file(file, rewritten)
