"""The forge's database, and where it is. Only `engine` and `writes` import SQLAlchemy."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import ForgeStorageError, SettingsError
from hostcore.paths import absolute
from hostcore.text import secret_names

if TYPE_CHECKING:
    from hostcore import Env


class Location:
    """A SQLite `file`, a server's `url`, or with neither, this Env's memory."""

    def __init__(self, file: Path | None = None, url: str | None = None) -> None:
        self.file = file
        self.url = url
        self.key = str(file) if file else url

    def fetched(self) -> Location:
        """The database itself, for which this may block."""
        return self

    def is_absent(self) -> bool:
        return not (self.url or (self.file and self.file.exists()))


class _SecretLocation(Location):
    """A database whose URL has a secret, which the database's own thread fetches."""

    def __init__(self, env: Env, configured: str) -> None:
        super().__init__()
        self.key = f"{env.paths.user} {configured}"
        self._find = cache(partial(_named, env, configured))

    def fetched(self) -> Location:
        return self._find()

    def is_absent(self) -> bool:
        return False


def locate(env: Env) -> Location:
    """The database that `forge.database_url` names, by default `forge.db` in the data folder."""
    configured = env.settings_store.get("forge.database_url")
    if not configured:
        return Location(env.paths.data and env.paths.data / "forge.db")
    return (_SecretLocation if secret_names(configured) else _named)(env, configured)


def _named(env: Env, configured: str) -> Location:
    try:
        url = env.expand(configured, "forge.database_url")
    except SettingsError as error:
        raise ForgeStorageError(str(error)) from None
    if url in ("sqlite://", "sqlite:///:memory:"):
        return Location()
    if not url.startswith("sqlite:///"):
        return Location(url=url or "unset")
    return Location(absolute(url.removeprefix("sqlite:///"), env.paths.user))
