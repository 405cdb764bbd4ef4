"""The installs in the user folder, and what policy says of them.

`installed/NAME/install.json` names the folder that holds the files. Replacing or removing that
record is the one step that changes anything, so whatever is killed leaves the old or the new state.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from hostcore import FileError, HostcoreError
from hostcore.files import LOCK_NAME, listing, locked, make_folder, read_text, write_atomic
from hostcore.text import normalise
from hostcore_hookspecs.api.install import FOLDER, Install, previews

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.policy import Denial

VERSION = 1
NAME = r"[a-z0-9](?:[a-z0-9._-]{0,62}[a-z0-9])?"
_RECORD = "install.json"


class Record(NamedTuple):
    """An install as it is stored. `own_name` is its manifest's or source's; `name` may differ."""

    name: str
    own_name: str
    url: str
    is_git: bool
    folder: str
    ref: str
    commit: str
    digest: str
    time: float
    skills: list[str]
    prompts: list[str]
    servers: dict[str, dict[str, Any]]

    @property
    def source(self) -> str:
        """Where it is from, as policy matches that."""
        plain = re.sub(r"^([^/:]+):(?!//)/?", r"ssh://\1/", self.url)
        plain = re.sub(r"(?<=://)[^/]*@", "", plain).rstrip("/")
        plain = plain if plain.startswith("file:") else plain.removesuffix(".git")
        return f"{plain}/{self.folder}".rstrip("/")


def _parsed(file: Path) -> Record:
    try:
        data = json.loads(read_text(file) or "")
        if data["version"] > VERSION:
            raise FileError(file, "is from a later release. Upgrade hostcore.")
        record = Record(file.parent.name, *(data[field] for field in Record._fields[1:]))
        texts = [record.own_name, record.url, record.folder, record.ref, record.commit]
        "".join([*texts, *record.skills, *record.prompts])
        if re.fullmatch("[0-9a-f]{64}", record.digest) and record.time >= 0:
            if all(isinstance(entry, dict) for entry in record.servers.values()):
                return record
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise FileError(
        file, f"is damaged. Run `hostcore uninstall {file.parent.name}`, and install it."
    )


def _allows(pattern: str, record: Record) -> bool:
    if "://" not in pattern:
        names = (record.name, record.own_name)
        return any(fnmatchcase(normalise(name), normalise(pattern)) for name in names)
    # Part by part, so that a `*` in the host cannot reach into the path.
    wanted, given = (re.split("://|/", text, maxsplit=2) for text in (pattern, record.source))
    wanted, given = (
        [*(p.lower() for p in parts[:2]), "".join(parts[2:])] for parts in (wanted, given)
    )
    path = wanted[2].rstrip("/")
    globs = (path, f"{path}/*", path.removesuffix(".git"), f"{path.removesuffix('.git')}/*")
    is_at_host = fnmatchcase(given[0], wanted[0]) and fnmatchcase(given[1], wanted[1])
    return is_at_host and any(fnmatchcase(given[2], glob) for glob in globs)


class Store:
    """The `Installs` service, which also writes them."""

    def __init__(self, env: Env) -> None:
        if not (env.paths.user and env.paths.data):
            raise HostcoreError("Installs are kept in the user folder, and this Env has none.")
        self._env = env
        self._top, self._data = env.paths.user / FOLDER, env.paths.data / FOLDER
        self._seen: tuple[object, list[Install]] = (None, [])

    def names(self) -> list[str]:
        return list(self._stamps())

    def _stamps(self) -> dict[str, object]:
        stamps: dict[str, object] = {}
        for name in listing(self._top):
            with suppress(FileNotFoundError, NotADirectoryError):
                try:
                    status = os.stat(f"{self._top}/{name}/{_RECORD}")
                    stamps[name] = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
                except PermissionError:
                    stamps[name] = None  # Reading it says why.
        return stamps

    def record(self, name: str) -> Record | None:
        """Raises `FileError` for one that cannot be used."""
        return _parsed(self._top / name / _RECORD) if name in self.names() else None

    def active(self) -> list[Install]:
        stamps = self._stamps()
        if self._seen[0] != (revision := (stamps, self._env.policy.revision)):
            records = []
            for name in stamps:
                try:
                    records.append(_parsed(self._top / name / _RECORD))
                except FileError as error:
                    self._env.report(f"{error} That install is left out.")
            records.sort(key=lambda record: record.time)
            self._seen = revision, [self.placed(r) for r in records if not self.denial(r)]
        if tried := previews.get(self._env):
            return list(
                ({each.name: each for each in self._seen[1]} | {tried.name: tried}).values()
            )
        return self._seen[1]

    def denial(self, record: Record) -> Denial | None:
        policy = self._env.policy
        for patterns, origin in policy.allowlists("allow_plugins"):
            if not any(_allows(pattern, record) for pattern in patterns):
                from hostcore_hookspecs.policy import Denial

                return Denial(origin, "allow_plugins")
        names = (record.name, record.own_name)
        places = (record._replace(folder="").source, record.source)
        return policy.denial("plugin", *names, *map(normalise, names), *places)

    def placed(self, record: Record, root: Path | None = None) -> Install:
        """The install of a record, with its files in `root` or else where they are kept."""
        # Its last name is the one that a skill without a `name` gets.
        root = root or self._top / record.name / record.digest[:12] / record.name
        kinds = {"skill": record.skills, "prompt": record.prompts}
        folders = {kind: [root / each for each in given] for kind, given in kinds.items()}
        # By its source too, so that another plugin of this name never finds the data.
        data = self._data / f"{record.name}-{crc32(os.fsencode(record.source)):08x}"
        return Install(record.name, root, data, folders, record.servers)

    @contextmanager
    def trying(self, install: Install) -> Iterator[None]:
        """Have this Env alone list an install that is not saved."""
        previews[self._env] = install
        try:
            yield
        finally:
            del previews[self._env]

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = f"cannot be written ({error.strerror or error}). Check it, then try again."
            raise FileError(self._top, reason) from error

    def save(self, record: Record, files: Path, before: Record | None) -> None:
        """Put `record` and its `files` in the place of `before`."""
        install, home = self.placed(record), self._top / record.name
        with locked(self._top / LOCK_NAME), self._saving():
            if self.record(record.name) != before:
                raise HostcoreError(f"Another command has just changed {record.name}. Try again.")
            try:
                self._sweep()
                if not install.root.is_dir():
                    shutil.copytree(files, draft := home / "draft" / record.name, symlinks=True)
                    shutil.rmtree(install.root.parent, ignore_errors=True)
                    draft.parent.rename(install.root.parent)
                if record.servers:
                    make_folder(install.data)
                fields = {"version": VERSION, **record._asdict()}
                del fields["name"]
                write_atomic(home / _RECORD, json.dumps(fields, indent=2) + "\n")
            finally:
                self._sweep()

    def remove(self, name: str) -> None:
        with locked(self._top / LOCK_NAME), self._saving():
            (self._top / name / _RECORD).unlink(missing_ok=True)
            self._sweep()

    def _sweep(self) -> None:
        """Remove the files that no record names: old versions, and what a killed command left."""
        for name in listing(self._top):
            with suppress(FileError):
                record, home = self.record(name), self._top / name
                # On macOS and Windows the user folder is the data folder, so servers' data is here.
                if self._top == self._data and not record and re.search(r"-[0-9a-f]{8}$", name):
                    continue
                for inner in listing(home):
                    is_ours = re.fullmatch("draft|[0-9a-f]{12}", inner)
                    if is_ours and not (record and inner == record.digest[:12]):
                        shutil.rmtree(home / inner, ignore_errors=True)
                with suppress(OSError):
                    for draft in home.glob(f".{_RECORD}.*.tmp"):
                        draft.unlink()
                    home.rmdir()
