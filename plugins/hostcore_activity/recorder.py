"""An `Activity` as a line of the log."""

from __future__ import annotations

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import FileError, SettingsError
from hostcore.masking import masked, scrubbed, tokens_in
from hostcore.paths import absolute

from .logfile import append

if TYPE_CHECKING:
    from hostcore import Activity, Env

    from .arguments import Masker

VERSION = 1

_as_json = json.JSONEncoder(separators=(",", ":"), default=str).encode


def is_enabled(env: Env) -> bool:
    """True also where `activity` holds a value of the user's own, as it once could."""
    return env.settings_store.get("activity.enabled") is not False


def _name(record: Activity) -> str:
    """Without a URI's credentials, or the arguments that a model wrote into a tool's name."""
    if record.kind == "resource":
        return masked(scrubbed(record.name), tokens_in(record.name))
    return (
        re.sub(r"(?s)([({]).+", r"\1…", record.name) if record.outcome == "refused" else record.name
    )


def file_of(env: Env) -> Path | None:
    """The log's file; None for an Env that has no data folder and names none."""
    if named := env.settings_store.get("activity.file"):
        try:
            return absolute(env.expand(named, "activity.file"), env.paths.user or env.paths.harness)
        except SettingsError as error:
            env.report(f"{error} Until then, the activity log is in the data folder.")
    return env.paths.data and env.paths.data / "activity.jsonl"


def is_whole(record: object) -> bool:
    """Whether a line that was read has every field that is shown, in its type."""
    match record:
        case {
            "time": str(),
            "kind": str(),
            "name": str(),
            "server": str() | None,
            "principal": {"id": str()},
            "client": str() | None,
            "outcome": str(),
            "rule": str() | None,
            "error": None | {"type": str(), "cause": str() | None, "message": str() | None},
            "seconds": int() | float(),
            "args": _,
            "usage": None
            | {
                "input_tokens": int() | None,
                "output_tokens": int() | None,
                "cached_tokens": int() | None,
                "cost": int() | float() | None,
            },
        }:
            return True
    return False


class Recorder:
    """The writer of one Env's activity. Nothing that goes wrong here stops a call."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._store = env.settings_store
        self._project = str(env.folder)
        self._revision = -1
        self._file: str | None = None
        self._masker: Masker | None = None

    def _read_settings(self) -> None:
        self._revision = self._store.revision
        file = is_enabled(self._env) and file_of(self._env)
        self._file = str(file) if file else None
        self._masker = None
        if self._store.get("activity.arguments"):
            from .arguments import Masker

            self._masker = Masker(self._store)

    def write(self, record: Activity) -> None:
        if self._revision != self._store.revision:
            self._read_settings()
        if self._file is None:
            return
        try:
            line = f"{_as_json(self._fields(record))}\n".encode()
            if self._file != "/dev/stderr":
                append(self._file, line)
            else:  # Not opened anew: it may be a socket, or a file that is not ours to rotate.
                with open(2, "wb", closefd=False) as stream:
                    stream.write(line)
        except (OSError, FileError) as error:
            reason = getattr(error, "strerror", None) or error
            self._env.report(
                f"The activity log {self._file} cannot be written ({reason}), so uses go "
                "unrecorded until it can. Mend that, or set activity.file."
            )

    def _fields(self, record: Activity) -> dict[str, Any]:
        error = record.error and record.error._asdict()
        args, message = None, None
        if self._masker:
            args, message = self._masker.masked(record.args, record.error and record.error.message)
        return {
            "version": VERSION,
            **record._asdict(),
            "time": datetime.fromtimestamp(record.time, UTC).isoformat(timespec="microseconds"),
            "name": _name(record),
            # Claims can hold anything that an issuer knows of a person.
            "principal": {"id": str(record.principal.id), "groups": [*record.principal.groups]},
            "error": error and {**error, "message": message},
            "seconds": round(record.seconds, 6),
            "args": args,
            "usage": record.usage and record.usage._asdict(),
            "project": self._project,
        }
