"""Reading the database: its rows, its version, and every query.

Queries are plain SQL, so that a process which only reads a SQLite file can run them without
SQLAlchemy, whose import takes longer than the rest of a command.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from hostcore import (
    ForgeAuditEntry,
    ForgedTool,
    ForgeEffect,
    ForgeError,
    ForgeState,
    ForgeStorageError,
    ForgeUsage,
)
from hostcore_hookspecs.api.forge import ForgeTier

from ..scopes import Scope, scope_of, unknown
from ..states import timestamp

if TYPE_CHECKING:
    import sqlite3

    from sqlalchemy import Connection


META = "hostcore_forge_meta"
TOOLS = "hostcore_forge_tools"
AUDIT = "hostcore_forge_audit"
EFFECTS = "hostcore_forge_effects"
COLUMNS = (
    *("id", "name", "tier", "session_id", "agent_id", "definition"),
    *("status", "reason", "set_by", "state_at", "state_revision", "request"),
    *("successes", "failures", "seconds", "last_used_at", "created_at", "revision"),
)


def decoded(text: str | None) -> Any:
    """A column's JSON. What a newer release wrote in another form reads as None."""
    try:
        return json.loads(text) if text else None
    except ValueError:
        return None


def tool_in(row: Sequence[Any]) -> ForgedTool:
    """The tool in a row that starts with `COLUMNS`."""
    id, name, tier, session_id, agent_id, definition, *state, request = row[:12]
    successes, failures, seconds, last_used_at, created_at, revision = row[12:18]
    uses = successes + failures
    confidence = successes / uses if uses and state[0] != "demoted" else 0.0
    definition = decoded(definition)
    return ForgedTool(
        id,
        name,
        tier,
        session_id,
        agent_id,
        definition if isinstance(definition, dict) else {},
        ForgeState._make([*state, decoded(request)]),
        ForgeUsage(uses, successes, failures, seconds / (uses or 1), confidence, last_used_at),
        created_at,
        revision,
    )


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


_OWNED_BY = {
    "session": "tier = 'session' AND session_id = :session_id",
    "agent": "tier = 'agent' AND agent_id = :agent_id",
    "shared": "tier = 'shared'",
}
_IN_REACH = " OR ".join(_OWNED_BY.values())
# The tools that some caller can reach together with a tool in that tier.
_MEETS = {"session": _IN_REACH, "agent": f"{_IN_REACH} OR agent_id = :agent_id", "shared": "TRUE"}
_SELECT = f"SELECT {', '.join(COLUMNS)} FROM {TOOLS}"
_NO_LIMIT = 2**63 - 1

_Rows: TypeAlias = Sequence[Sequence[Any]]


class Reads:
    """Every query, run through `execute` on any kind of connection."""

    def __init__(self, execute: Callable[[str, Mapping[str, Any]], _Rows]) -> None:
        self._execute = execute

    def _values(self, query: str, **values: Any) -> list[Any]:
        return [row[0] for row in self._execute(query, values)]

    def where(self, condition: str, **values: Any) -> list[ForgedTool]:
        rows = self._execute(f"{_SELECT} WHERE {condition} ORDER BY created_revision", values)
        return [tool_in(row) for row in rows]

    def version(self) -> int:
        return int(max(self._values(f"SELECT version FROM {META}"), default=0))

    def find(self, tool: str) -> ForgedTool | None:
        found = self.where("id = :tool OR name = :tool", tool=tool)
        found = [each for each in found if each.id == tool] or found
        if len(found) > 1:
            choices = ", ".join(f"{each.id} in {scope_of(each)}" for each in found[:10])
            raise ForgeError(f"Several forged tools are named {tool!r}. Give an id: {choices}.")
        return found[0] if found else None

    def require(self, tool: str) -> ForgedTool:
        return self.find(tool) or unknown(tool, self._values(f"SELECT DISTINCT name FROM {TOOLS}"))

    def find_unless_removed(self, tool: str) -> ForgedTool | None:
        """The tool, or None if it was removed. Raises for one that never existed."""
        if found := self.find(tool):
            return found
        return None if self.audit(tool, limit=1) else self.require(tool)

    def listed(
        self, tier: ForgeTier | None, session_id: str | None, agent_id: str | None
    ) -> list[ForgedTool]:
        in_tier = "tier = :tier" if tier else "TRUE"
        in_reach = _IN_REACH if session_id or agent_id else "TRUE"
        ids = {"session_id": session_id, "agent_id": agent_id}
        return self.where(f"{in_tier} AND ({in_reach})", tier=tier, **ids)

    def named(self, name: str, session_id: str | None, agent_id: str | None) -> list[ForgedTool]:
        ids = {"session_id": session_id, "agent_id": agent_id}
        return self.where(f"name = :name AND ({_IN_REACH})", name=name, **ids)

    def rivals(self, name: str, scope: Scope) -> list[ForgedTool]:
        """The tools of that name that some caller could reach beside one in `scope`."""
        return self.where(f"name = :name AND ({_MEETS[scope.tier]})", name=name, **scope._asdict())

    def owned(self, scope: Scope) -> list[ForgedTool]:
        return self.where(_OWNED_BY[scope.tier], **scope._asdict())

    def count(self, scope: Scope) -> int:
        return sum(number for _, number, _ in self.fingerprint(scope))

    def fingerprint(self, scope: Scope) -> set[tuple[Any, ...]]:
        """A summary that changes with a scope's tools, also when someone's own SQL edits them."""
        summary = f"SELECT status, count(*), max(revision) FROM {TOOLS}"
        query = f"{summary} WHERE {_OWNED_BY[scope.tier]} GROUP BY status"
        return set(map(tuple, self._execute(query, scope._asdict())))

    def sessions(self) -> set[str]:
        return set(self._values(f"SELECT DISTINCT session_id FROM {TOOLS} WHERE tier = 'session'"))

    def days_ago(self, days: float) -> str:
        """That moment by the earlier clock, ours or the server's: a fast one deletes nothing."""
        clocks = [datetime.now(UTC)]
        # SQLite gives text, from this machine's own clock.
        clocks += [t for t in self._values("SELECT CURRENT_TIMESTAMP") if not isinstance(t, str)]
        return timestamp(min(clocks) - timedelta(days))

    def idle_sessions(self, since: str) -> list[str]:
        """The sessions none of whose tools has been made, changed or used since then."""
        changed = f"SELECT 1 FROM {AUDIT} WHERE tool_id = {TOOLS}.id AND at >= :since"
        recent = f"last_used_at >= :since OR state_at >= :since OR EXISTS ({changed})"
        sessions = f"SELECT session_id FROM {TOOLS} WHERE tier = 'session' GROUP BY session_id"
        return self._values(f"{sessions} HAVING count(*) FILTER (WHERE {recent}) = 0", since=since)

    def audit(self, tool: str | None, limit: int) -> list[ForgeAuditEntry]:
        select = f"SELECT id, at, tool_id, name, event, actor, details FROM {AUDIT}"
        rows = self._latest(select, "id", tool, limit)
        return [ForgeAuditEntry._make([*row[:-1], decoded(row[-1]) or {}]) for row in rows]

    def effects(self, tool: str | None, limit: int) -> list[ForgeEffect]:
        select = f"SELECT {', '.join(ForgeEffect._fields)} FROM {EFFECTS}"
        return [ForgeEffect._make(row) for row in self._latest(select, "at", tool, limit)]

    def _latest(self, select: str, order: str, tool: str | None, limit: int) -> _Rows:
        of_tool = "tool_id = :tool OR name = :tool" if tool else "TRUE"
        query = f"{select} WHERE {of_tool} ORDER BY {order} DESC LIMIT :limit"
        limit = limit if 0 < limit < _NO_LIMIT else _NO_LIMIT
        return self._execute(query, {"tool": tool, "limit": limit})[::-1]


NO_DATABASE = Reads(lambda query, values: [])
"""A database that nobody has made yet reads as an empty one."""


_T = TypeVar("_T")


def _answer(connection: sqlite3.Connection, job: Callable[[Reads], list[_T]]) -> list[_T]:
    reads = Reads(lambda query, values: connection.execute(query, values).fetchall())
    return job(reads) if reads.version() == current_version() else []


class SqliteReader:
    """`Reads` on a SQLite file, without SQLAlchemy.

    An answer is a list of one result. It is empty if the job needs the `Store`, which can wait,
    migrate and explain a failure.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._connection: sqlite3.Connection | None = None

    def answer(self, job: Callable[[Reads], list[_T]]) -> list[_T]:
        import sqlite3

        with suppress(sqlite3.Error):
            self._connection = self._connection or sqlite3.connect(self._file, timeout=0)
            return _answer(self._connection, job)
        return []

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def read_without_locks(file: Path, job: Callable[[Reads], _T]) -> list[_T]:
    """Read without locks, for a read-only or full disk, where SQLite cannot make its lock files.

    Gives nothing if a writer was at work at any time meanwhile.
    """
    import sqlite3

    with suppress(OSError, sqlite3.Error):
        file = file.resolve()
        if before := _file_stamp(file):
            with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as connection:
                answer = _answer(connection, lambda reads: [job(reads)])
            return answer if _file_stamp(file) == before else []
    return []


def _file_stamp(file: Path) -> tuple[int, int] | None:
    """The file's time and size; None while a journal has data that a read without locks misses."""
    journals = (Path(f"{file}-wal"), Path(f"{file}-journal"))
    if any(journal.exists() and journal.stat().st_size for journal in journals):
        return None
    return file.stat().st_mtime_ns, file.stat().st_size
