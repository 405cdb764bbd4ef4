"""Opening a database, SQLite or PostgreSQL, and its transactions."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from tempfile import TemporaryFile
from typing import TypeVar

from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from hostcore import FileError, ForgeStorageError
from hostcore.files import locked
from hostcore.text import one_line

from . import Location
from .postgresql import SocketGuard, make_engine
from .reads import Reads, check_version, current_version, read_without_locks
from .writes import Changes, ConnectionReads, UsageWriter, stored_version, upgrade

_T = TypeVar("_T")
_SCHEMA_LOCK = 0x686F7374636F7265
_LEAST_FREE_BYTES = 64 * 1024


def _sqlite(location: Location, timeout: float) -> Engine:
    url = URL.create("sqlite", database=str(location.file or ":memory:"))
    return create_engine(url, poolclass=StaticPool, connect_args={"timeout": timeout})


class Store:
    """One database, used from one thread."""

    def __init__(self, location: Location, timeout: float) -> None:
        self._file = location.file
        self._is_sqlite = not location.url
        self._engine = (
            make_engine(location.url, timeout) if location.url else _sqlite(location, timeout)
        )
        self._guard = SocketGuard(self._engine, timeout) if location.url else None
        self._is_prepared = False

    def end_if_mute(self) -> None:
        """Make a wait for a server that is overdue fail. Any thread may call this."""
        if self._guard:
            self._guard.end_if_mute()

    def _prepare(self) -> None:
        file = self._file
        if file and file.exists():
            with self._engine.connect() as connection:
                if stored_version(connection) == current_version():
                    return  # Without the lock file, which a read-only folder would refuse.
        with locked(file.with_name(f"{file.name}.lock")) if file else nullcontext():
            if file:
                with suppress(FileExistsError):
                    file.touch(0o600, exist_ok=False)
            with self._engine.begin() as connection:
                if stored_version(connection) < current_version():
                    self._lock_schema(connection)
                    upgrade(connection)

    def _lock_schema(self, connection: Connection) -> None:
        if self._is_sqlite:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")

    def read(self, job: Callable[[Reads], _T]) -> _T:
        try:
            with self._transaction() as connection:
                reads = ConnectionReads(connection)
                check_version(reads.version())  # A newer release may migrate it while this runs.
                return job(reads)
        except ForgeStorageError:
            if self._file and (answer := read_without_locks(self._file, job)):
                return answer[0]
            raise

    def change(self, job: Callable[[Changes], _T]) -> _T:
        with self._transaction(synchronous="FULL") as connection:
            return job(Changes(connection))

    def write_usage(self, job: Callable[[UsageWriter], _T]) -> _T:
        # Survives the process but does not wait for the disk, which would dominate every call.
        with self._transaction(synchronous="NORMAL") as connection:
            return job(UsageWriter(connection))

    @contextmanager
    def _transaction(self, synchronous: str | None = None) -> Iterator[Connection]:
        try:
            if not self._is_prepared:
                self._prepare()
                self._is_prepared = True
            if self._guard:
                self._guard.expect_ping()
            with self._engine.begin() as connection:
                if synchronous and self._is_sqlite:
                    connection.exec_driver_sql(f"PRAGMA synchronous = {synchronous}")
                yield connection
        except (SQLAlchemyError, OSError, FileError) as error:
            if self._file:
                self._engine.dispose()  # What was opened on a read-only disk stays read-only.
            url = self._engine.url
            place = self._file or url.set(drivername=url.get_backend_name(), query={})
            cause = self._file_fault(error) or str(getattr(error, "orig", error))
            if self._guard and self._guard.has_ended:
                cause = f"it has not answered for {self._guard.timeout:g} s"
            cause = one_line(cause.partition("\n")[0]).rstrip(".")
            raise ForgeStorageError(
                f"The forge's database at {place} failed: {cause}. "
                "Check it and forge.database_url, then try again."
            ) from None

    def _file_fault(self, error: Exception) -> str | None:
        """The system's reason if the disk is read-only or full, where SQLite's is vague."""
        if isinstance(cause := error.__cause__ or error, OSError):
            return cause.strerror
        if self._file and re.search("disk I/O error|unable to open|readonly", str(error)):
            try:
                with TemporaryFile(dir=self._file.parent, buffering=0) as trial:
                    trial.write(bytes(_LEAST_FREE_BYTES))
                    trial.write(b"0")  # A full disk cuts the first write short, and fails this.
            except OSError as refusal:
                return refusal.strerror
        return None

    def close(self) -> None:
        self._engine.dispose()
