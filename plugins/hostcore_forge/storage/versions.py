"""The schema's version, and the steps from each version to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from hostcore import ForgeStorageError

if TYPE_CHECKING:
    from sqlalchemy import Connection

MIGRATIONS: list[Callable[[Connection], None]] = []
"""Step n takes a database from version n + 1 to the next. New databases skip them all."""


def current_version() -> int:
    return len(MIGRATIONS) + 1


def check_version(version: int) -> None:
    if version > current_version():
        raise ForgeStorageError(
            f"The forge's database has schema version {version}, and this hostcore knows only "
            f"version {current_version()}. Upgrade hostcore; the database was left as it is."
        )
