"""Pins as they are written, the user's file of them, and each server's history."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import FileError
from hostcore.files import read_text, update_file

from .pins_content import INSTRUCTIONS, Content, Hashes

if TYPE_CHECKING:
    from hostcore_hookspecs.policy import PolicyOrigin

VERSION = 1
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Pin(NamedTuple):
    """The hashes that are approved for one server. One without an `origin` is the user's.

    The user's keeps the `contents` that it approved, for a later diff.
    """

    name: str
    url: str | None
    command: Sequence[str] | None
    hashes: Hashes
    origin: PolicyOrigin | None = None
    contents: Mapping[str, Content] = {}

    @classmethod
    def of(cls, name: str, block: Mapping[str, Any], origin: PolicyOrigin | None = None) -> Pin:
        hashes = dict(block.get("tools", {}))
        if "instructions" in block:
            hashes[INSTRUCTIONS] = block["instructions"]
        url, command = block.get("url"), block.get("command")
        texts = (name, url or "", *(command or ()), *hashes.values())
        if not all(isinstance(text, str) for text in texts):
            raise TypeError(name)
        return cls(name, url, command, hashes, origin, _contents(block.get("contents", {})))

    def block(self) -> dict[str, Any]:
        """As a policy has it, under the server's name."""
        tools = dict(sorted(self.hashes.items()))
        fields = {
            "url": self.url,
            "command": self.command and list(self.command),
            "instructions": tools.pop(INSTRUCTIONS, None),
        }
        return {key: value for key, value in fields.items() if value} | {"tools": tools}


def _contents(stored: Any) -> dict[str, Content]:
    return {key: {**content} for key, content in stored.items()}


class PinFile:
    """`mcp-pins.json` in the user folder."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder and folder / "mcp-pins.json"

    def revision(self) -> object:
        try:
            found = os.stat(self.path or "")
        except OSError as error:
            return error.errno  # A missing file means no pins, and a hidden one must not.
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def read(self) -> list[Pin]:
        """The pins, oldest first. Raises `FileError` if they cannot be known."""
        return self._parsed(read_text(self.path)) if self.path else []

    def _parsed(self, text: str | None) -> list[Pin]:
        assert self.path
        if text is None:
            return []
        try:
            stored = json.loads(text.encode())  # As bytes, it may have a byte-order mark.
            if stored["version"] > VERSION:
                raise FileError(self.path, "was saved by a newer hostcore. Upgrade.")
            return [Pin.of(block["name"], block) for block in stored["pins"]]
        except _DAMAGE:
            reason = "is damaged. Restore it, or delete it and pin each server again."
            raise FileError(self.path, reason) from None

    def update(self, change: Callable[[list[Pin]], list[Pin]]) -> None:
        def rewritten(text: str | None) -> str:
            pins = change(self._parsed(text))
            blocks = [{"name": p.name, **p.block(), "contents": p.contents} for p in pins]
            return json.dumps({"version": VERSION, "pins": blocks}, indent=1) + "\n"

        assert self.path
        update_file(self.path, rewritten)


class History(NamedTuple):
    """What a server offered at first or when last reviewed, what it offers, and what was shown."""

    base: Mapping[str, Content]
    latest: Mapping[str, Content]
    shown: Hashes | None = None


class HistoryFile:
    """One server's `History`, in the data folder; or, without one, in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._kept: History | None = None

    def read(self) -> History | None:
        """None if there is none. A damaged one is started again."""
        with suppress(FileError):
            return self._parsed(read_text(self._path)) if self._path else self._kept
        return None

    def _parsed(self, text: str | None) -> History | None:
        with suppress(*_DAMAGE):
            stored = json.loads(text or "")
            if self._path and stored["version"] > VERSION:
                raise FileError(self._path, "was saved by a newer hostcore. Upgrade, or delete it.")
            latest = _contents(stored["latest"])
            base = _contents(stored["base"]) if "base" in stored else latest
            return History(base, latest, stored["shown"] and {**stored["shown"]})
        return None

    def update(self, change: Callable[[History | None], History]) -> None:
        def rewritten(text: str | None) -> str:
            stored = {"version": VERSION, **change(self._parsed(text))._asdict()}
            if stored["base"] is stored["latest"]:
                del stored["base"]
            return json.dumps(stored) + "\n"

        if self._path:
            update_file(self._path, rewritten)
        else:
            self._kept = change(self._kept)
