"""When each model was last connected to."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from hostcore import FileError
from hostcore.files import read_text, update_file

from .endpoints import is_ahead

VERSION = 1

Times = dict[str, float]


def _parse(text: str | None) -> Times | None:
    """The stored times; None for a newer release's file, which is left as it is."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        data = json.loads(text or "")
        if data["version"] > VERSION:
            return None
        return {name: float(when) for name, when in data["used"].items()}
    return {}


class LastUsed:
    """The times in models-used.json. Saving runs in the background, and merges with others'."""

    def __init__(self, folder: Path | None) -> None:
        self._file = folder and folder / "models-used.json"
        self._unsaved: set[str] = set()
        self._saving: asyncio.Task[None] | None = None

    @cached_property
    def times(self) -> Times:
        with suppress(FileError):
            return _parse(read_text(self._file) if self._file else None) or {}
        return {}

    def of(self, models: Mapping[str, object]) -> Times:
        """The times of these models. One from a wrong clock would always be the latest."""
        times = self.times
        return {
            name: times[name] for name in models.keys() & times.keys() if not is_ahead(times[name])
        }

    def touch(self, name: str) -> None:
        self.times[name] = time.time()
        self._unsaved.add(name)
        if self._saving is None or self._saving.done():
            self._saving = asyncio.create_task(self._save())

    async def _save(self) -> None:
        while self._unsaved:
            names, self._unsaved = self._unsaved, set()
            await asyncio.to_thread(self._update, partial(self._with_own, names))

    def _with_own(self, names: set[str], stored: Times) -> Times:
        times = self.times  # A logout may have taken some of the names out.
        later = {n for n in names if times.get(n, 0) < stored.get(n, 0) and not is_ahead(stored[n])}
        return stored | {name: times[name] for name in names - later if name in times}

    async def flush(self) -> None:
        if self._saving:
            await self._saving

    def forget(self, endpoint: str) -> None:
        def others(times: Times) -> Times:
            return {name: when for name, when in times.items() if name.split("/")[0] != endpoint}

        self.times = others(self.times)
        if self._file and (self._saving or self._file.exists()):
            self._update(others)

    def _update(self, change: Callable[[Times], Times]) -> None:
        def rewrite(text: str | None) -> str | None:
            if (stored := _parse(text)) is None:
                return text
            used = change(stored)
            return json.dumps({"version": VERSION, "used": used}) if used else None

        if self._file:
            with suppress(FileError):  # A read-only home must not stop a model from being called.
                update_file(self._file, rewrite)
