"""Where a snapshot is kept, and when it is stale."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import FileError, __version__
from hostcore.files import read_text, write_atomic

from .fields import CORE_FIELDS, FORMAT_VERSION, platform_field, system

if TYPE_CHECKING:
    from hostcore import Env

_PROBED_SETTINGS = ("network_url", "workspace_port", "runtimes")


def fingerprint(env: Env) -> str:
    """All that a snapshot depends on and that is quick to learn.

    The folder's inode and the machine's id keep a repository from shipping a snapshot that fits.
    """
    facts: list[object] = [system(), __version__, sys.prefix, str(env.folder)]
    facts += [os.environ.get("PATH"), os.path.expanduser("~")]
    facts += [env.settings_store.get(("environment", name)) for name in _PROBED_SETTINGS]
    with suppress(OSError):
        facts.append(env.folder.stat().st_ino)
        facts.append(Path("/etc/machine-id").read_bytes())
    return sha256(ascii(facts).encode()).hexdigest()[:32]


class Cache:
    """The project's file; or, where that cannot be written, one in the cache folder."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._file = env.folder / ".session" / "environment.json"
        name = sha256(os.fsencode(env.folder)).hexdigest()[:16]
        self._spare = env.paths.cache / "environment" / f"{name}.json" if env.paths.cache else None

    def fresh(self) -> dict[str, Any] | None:
        files = [None if self._link() else self._file, self._spare]
        found = [snapshot for file in files if file and (snapshot := self._read(file))]
        return max(found, key=lambda snapshot: snapshot["capturedAt"], default=None)

    def _read(self, file: Path) -> dict[str, Any] | None:
        minutes = self._env.settings_store.get("environment.cache_staleness_minutes")
        try:
            snapshot: dict[str, Any] = json.loads(read_text(file) or "")
            age = datetime.now(UTC) - datetime.fromisoformat(snapshot["capturedAt"])
            is_fresh = (
                0 <= age.total_seconds() < minutes * 60
                and snapshot["formatVersion"] == FORMAT_VERSION
                and snapshot["fingerprint"] == fingerprint(self._env)
                and _is_whole(snapshot)
            )
        except (FileError, ValueError, TypeError, LookupError, RecursionError):
            return None
        return snapshot if is_fresh else None

    def _link(self) -> Path | None:
        return next(filter(os.path.islink, (self._file.parent, self._file)), None)

    def save(self, snapshot: dict[str, Any]) -> None:
        text = json.dumps(snapshot, indent=2) + "\n"
        try:
            if link := self._link():
                raise FileError(link, "is a symbolic link, and is not followed. Remove it.")
            if not os.path.lexists(ignore := self._file.with_name(".gitignore")):
                write_atomic(ignore, "*\n", private=False, durable=False)
            write_atomic(self._file, text, private=False, durable=False)
        except FileError as error:
            self._env.report(f"The environment snapshot is not saved in the project. {error}")
            if self._spare:
                with suppress(FileError):
                    write_atomic(self._spare, text, durable=False)
        else:
            if self._spare:
                with suppress(OSError):
                    self._spare.unlink()


def _is_whole(snapshot: dict[str, Any]) -> bool:
    if not all(isinstance(snapshot[name], kind) for name, kind in CORE_FIELDS.items()):
        return False
    network, here = snapshot["network"], platform_field()
    parts = [
        *snapshot["runtimes"].values(),
        *snapshot["customTools"],
        network["dns"],
        network["http"],
    ]
    return all(isinstance(part, dict) for part in parts) and all(
        snapshot["platform"][name] == here[name] for name in ("os", "arch", "kernel")
    )
