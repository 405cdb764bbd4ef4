"""The file in which processes share a server's tools, and how it last failed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import FileError
from hostcore.files import read_verbatim, write_atomic

from .launch import LAUNCH_KEYS
from .naming import digest

if TYPE_CHECKING:
    from hostcore import Env

_VERSION = 1


class Known(NamedTuple):
    """Times are `time.time()`. Until `held_until`, a mere listing does not try the server."""

    fingerprint: str = ""
    tools: list[dict[str, Any]] | None = None
    listed_at: float = 0
    ttl: float | None = None
    protocol: str | None = None
    offers: list[str] = []
    failure: str | None = None
    needs_login: bool = False
    holds: int = 0
    held_until: float = 0


class Cache:
    """Missing, damaged or unwritable, it only costs a start of the server."""

    def __init__(self, env: Env, name: str, entry: Mapping[str, Any]) -> None:
        launch = [entry.get(key) for key in LAUNCH_KEYS]
        project = str(env.folder) if "${project" in str(launch) else None
        folder = env.paths.cache
        self._file = folder and folder / "mcp" / f"{digest(name, launch, project)[:32]}.json"

    def read(self, fingerprint: str) -> Known:
        with suppress(FileError, ValueError, TypeError, RecursionError):
            head, _, body = ((self._file and read_verbatim(self._file)) or "").partition("\n")
            if head == digest(_VERSION, fingerprint, body):
                return Known(**json.loads(body))
        return Known(fingerprint)

    def write(self, known: Known) -> None:
        if self._file:
            body = json.dumps(known._asdict())
            with suppress(FileError):
                head = digest(_VERSION, known.fingerprint, body)
                write_atomic(self._file, f"{head}\n{body}", durable=False)
