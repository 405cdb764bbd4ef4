"""Each endpoint's last list, kept in the cache folder. A bad or missing file is an empty one."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hostcore import FileError, Model, Price
from hostcore.files import read_verbatim, write_atomic

from .endpoints import Endpoint, Failure, digest

VERSION = 1
_MAX_BYTES = 64 * 1024 * 1024


class Listing(NamedTuple):
    """`models` are as of `listed_at`; `failure` is that of a later attempt.

    `known` has what genai-prices knows of the hand-written models.
    """

    fingerprint: str = ""
    listed_at: float | None = None
    failure: Failure | None = None
    models: Sequence[Model] = ()
    known: Sequence[Model] = ()


def _models(rows: list[list[Any]]) -> list[Model]:
    return [
        Model("" + name, window, output, tools, thinking, inputs and tuple(inputs), p and Price(*p))
        for name, window, output, tools, thinking, inputs, p in rows
    ]


class Cache:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder and folder / "models"

    def _file(self, endpoint: Endpoint) -> Path | None:
        return self._folder and self._folder / f"{digest(endpoint.name)}-{endpoint.place}.json"

    def read(self, endpoint: Endpoint) -> Listing:
        file = self._file(endpoint)
        with suppress(FileError, ValueError, TypeError, LookupError):
            data = json.loads((file and read_verbatim(file, _MAX_BYTES)) or "{}")
            if data["version"] == VERSION:
                return Listing(
                    data["fingerprint"],
                    None if data["listed_at"] is None else float(data["listed_at"]),
                    Failure(*data["failure"]) if data["failure"] else None,
                    _models(data["models"]),
                    _models(data["known"]),
                )
        return Listing()

    def write(self, endpoint: Endpoint, listing: Listing) -> None:
        # Another process may have logged out while this one was listing.
        login = endpoint.credential.file
        if (file := self._file(endpoint)) and (login is None or login.exists()):
            text = json.dumps({"version": VERSION, **listing._asdict()}, separators=(",", ":"))
            with suppress(FileError):
                write_atomic(file, text, durable=False)

    def forget(self, name: str) -> None:
        for file in self._folder.glob(f"*{digest(name)}-*") if self._folder else ():
            with suppress(OSError):
                file.unlink()
