"""Connections to PostgreSQL: their limits, their text encoding, and ending one that is mute."""

from __future__ import annotations

import math
import re
import socket
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from hostcore import ForgeStorageError, MissingExtraError

_URL_FORMS = (
    "forge.database_url must be postgresql://USER:PASSWORD@HOST/NAME (with %40 for an @ and %3F "
    "for a ? in the password), sqlite:///FILE, or sqlite:// for memory."
)


def make_engine(text: str, timeout: float) -> Engine:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    # After a second @, or one in the query, part of the password would be taken for the host.
    stray_at = re.search(r"@.*@|\?.*=.*@", text)
    if not url or url.get_backend_name() not in ("postgres", "postgresql") or stray_at:
        raise ForgeStorageError(_URL_FORMS)
    try:
        engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            connect_args={
                "connect_timeout": math.ceil(timeout),
                "tcp_user_timeout": math.ceil(timeout * 1000),
                "client_encoding": "utf8",
            },
        )
    except ImportError:
        raise MissingExtraError("Keeping forged tools in PostgreSQL", "postgres") from None
    except (ArgumentError, ValueError):
        raise ForgeStorageError(_URL_FORMS) from None

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        # The second keeps a frozen process from holding the fleet's write lock.
        for limit in ("statement_timeout", "idle_in_transaction_session_timeout"):
            connection.execute(f"SET {limit} = {math.ceil(timeout * 1000)}")
        if (encoding := connection.info.parameter_status("server_encoding")) not in _WHOLE:
            _escape_what_is_lacking(connection, encoding)
        connection.commit()

    return engine


# SQL_ASCII stores the bytes that it is given.
_WHOLE = ("UTF8", "SQL_ASCII")


def _escape_what_is_lacking(connection: Any, encoding: str) -> None:
    """Store a character that the database's encoding lacks as its number between two U+001F.

    No stored text has that control character: ids and reasons are printable, and JSON escapes it.
    """
    from psycopg.types.string import StrDumperUnknown, TextLoader

    connection.execute("SELECT set_config('client_encoding', %s, false)", [encoding])
    codec = connection.info.encoding

    class Dumper(StrDumperUnknown):
        def dump(self, obj: str) -> Any:
            fitted = (c if c.encode(codec, "ignore") else f"\x1f{ord(c):x}\x1f" for c in obj)
            return super().dump(obj if obj.isascii() else "".join(fitted))

    class Loader(TextLoader):
        def load(self, data: Any) -> str:
            text = bytes(data).decode(codec)
            return re.sub("\x1f([0-9a-f]+)\x1f", lambda number: chr(int(number[1], 16)), text)

    connection.adapters.register_dumper(str, Dumper)
    connection.adapters.register_loader("text", Loader)


class SocketGuard:
    """A handle on an engine's one connection, with which another thread ends it if it is mute.

    No timeout of TCP's or the server's notices a proxy that takes data and never answers.
    `has_ended` says that this happened in the present transaction.
    """

    def __init__(self, engine: Engine, timeout: float) -> None:
        self.timeout = timeout
        self.has_ended = False
        self._socket: socket.socket | None = None
        self._deadline = math.inf
        # First, since SQLAlchemy's own listener already asks the server.
        event.listen(engine, "connect", self._connected, insert=True)
        event.listen(engine, "close", self._closed)
        event.listen(engine, "checkin", self._expect_nothing)
        for name in ("checkout", "before_cursor_execute", "commit", "rollback"):
            event.listen(engine, name, self._expect_answer)

    def _connected(self, connection: Any, _: object) -> None:
        self._expect_answer()
        # A duplicate, since the driver may close its own and another file then take the number.
        self._socket = socket.socket(fileno=socket.dup(connection.fileno()))
        self.has_ended = False

    def _closed(self, *_: object) -> None:
        held, self._socket = self._socket, None
        if held:
            held.close()

    def _expect_nothing(self, *_: object) -> None:
        self._deadline = math.inf

    def _expect_answer(self, *_: object) -> None:
        self._deadline = time.monotonic() + self.timeout + 1  # The server's own limit is first.

    def expect_ping(self) -> None:
        """The pool is about to test the connection. If that fails early, a new one does the job."""
        self._deadline, self.has_ended = time.monotonic() + self.timeout / 4, False

    def end_if_mute(self) -> None:
        held = self._socket  # Before the deadline, which may be that of a newer connection.
        if held and time.monotonic() > self._deadline:
            self.has_ended = True
            with suppress(OSError):
                held.shutdown(socket.SHUT_RDWR)
