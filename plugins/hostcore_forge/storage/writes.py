"""Writing the database: its tables and migrations, changes to tools, and usage."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from hashlib import sha256
from importlib import import_module
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    bindparam,
    case,
    func,
    inspect,
    select,
    text,
    true,
)

from hostcore import ForgedTool, ForgeState
from hostcore_hookspecs.api.forge import ForgeSetter

from ..definitions import FIELDS
from ..scopes import Scope, scope_of
from ..states import StateChange, now
from .batches import Batch
from .reads import (
    AUDIT,
    COLUMNS,
    EFFECTS,
    META,
    MIGRATIONS,
    TOOLS,
    Reads,
    check_version,
    current_version,
    tool_in,
)

_metadata = MetaData()
# SQLite numbers rows only in a column that is spelt INTEGER.
_Serial = BigInteger().with_variant(Integer, "sqlite")

meta = Table(
    META,
    _metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("revision", BigInteger, nullable=False),
)

tools = Table(
    TOOLS,
    _metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("tier", Text, nullable=False),
    Column("session_id", Text),
    Column("agent_id", Text),
    Column("definition", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("set_by", Text, nullable=False),
    Column("state_at", Text, nullable=False),
    Column("state_revision", BigInteger, nullable=False),
    Column("request", Text),
    Column("successes", BigInteger, nullable=False, default=0),
    Column("failures", BigInteger, nullable=False, default=0),
    Column("failures_in_a_row", BigInteger, nullable=False, default=0),
    Column("seconds", Double, nullable=False, default=0),
    Column("last_used_at", Text),
    Column("created_at", Text, nullable=False),
    Column("created_revision", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Index("hostcore_forge_by_session", "tier", "session_id", "status", "revision"),
    Index("hostcore_forge_by_agent", "tier", "agent_id"),
)

audit = Table(
    AUDIT,
    _metadata,
    Column("id", _Serial, primary_key=True),
    Column("at", Text, nullable=False),
    Column("tool_id", Text, nullable=False, index=True),
    Column("name", Text, nullable=False, index=True),
    Column("event", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("details", Text, nullable=False),
)

effects = Table(
    EFFECTS,
    _metadata,
    Column("id", Text, primary_key=True),
    Column("at", Text, nullable=False),
    Column("tool_id", Text, nullable=False, index=True),
    Column("name", Text, nullable=False, index=True),
    Column("action", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("session_id", Text),
    Column("agent_id", Text),
)

# What must count once: a writer's batch, or a caller's failures of one tool.
writers = Table(
    "hostcore_forge_writers",
    _metadata,
    Column("id", Text, primary_key=True),
    Column("batch", BigInteger, nullable=False),
)


def stored_version(connection: Connection) -> int:
    """The database's schema version; 0 if it lacks the forge's tables."""
    if not inspect(connection).has_table(meta.name):
        return 0
    version: int = connection.execute(select(meta.c.version)).scalar_one()
    check_version(version)
    return version


def upgrade(connection: Connection) -> None:
    """Bring the tables to the current version. The caller holds a lock and a transaction."""
    if version := stored_version(connection):
        connection.execute(meta.update().values(version=current_version()))
        for step in MIGRATIONS[version - 1 :]:
            step(connection)
    else:
        _metadata.create_all(connection)
        connection.execute(meta.insert().values(version=current_version(), revision=0))


PRUNED_AT_ONCE = 10_000
_TAKE_TURN = meta.update().values(revision=meta.c.revision + 1).returning(*meta.c)
_EVENTS = {"active": "reactivate", "suspended": "suspend", "demoted": "demote"}
_statement = cache(text)


class ConnectionReads(Reads):
    """`Reads` on a SQLAlchemy connection."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(lambda query, values: connection.execute(_statement(query), values).all())
        self.connection = connection


class Changes(ConnectionReads):
    """One transaction that changes tools. One runs at a time, so its checks stay true."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        # This update is the lock: the database's on SQLite, the one row's on PostgreSQL.
        version, self._revision = connection.execute(_TAKE_TURN).one()
        check_version(version)

    def add(self, id: str, definition: Mapping[str, Any], scope: Scope) -> ForgedTool:
        row = {
            "id": id,
            "name": definition["name"],
            "definition": json.dumps(definition),
            "created_at": now(),
            "created_revision": self._revision,
            "revision": self._revision,
            **scope._asdict(),
            **self._state_columns(ForgeState("active", "", "host", now())),
        }
        self.connection.execute(tools.insert(), row)
        return self._logged(id, "register", "host", **scope._asdict())

    def replace(self, tool: ForgedTool, definition: Mapping[str, Any]) -> ForgedTool:
        unknown = {key: value for key, value in tool.definition.items() if key not in FIELDS}
        self._update(
            tool, name=definition["name"], definition=json.dumps({**definition, **unknown})
        )
        return self._logged(tool.id, "update", "host")

    def move(self, tool: ForgedTool, scope: Scope, by: ForgeSetter) -> ForgedTool:
        self._update(tool, **scope._asdict())
        return self._logged(tool.id, "promote", by, from_tier=tool.tier, **scope._asdict())

    def set_state(
        self, name: str, change: StateChange, allowed: Callable[[ForgedTool], bool] | None = None
    ) -> ForgedTool | None:
        """Store a state if the rules let it in. Gives the tool as it then is; None if removed."""
        tool, state = self.find_unless_removed(name), change.state
        if not (tool and change.may_replace(tool.state)) or (allowed and not allowed(tool)):
            return tool
        columns = self._state_columns(state)
        if change.request is not ...:
            columns["request"] = change.request
        if state.status == "active":
            columns["failures_in_a_row"] = 0
        self._update(tool, **columns)
        return self._logged(tool.id, _EVENTS[state.status], state.set_by, reason=state.reason)

    def remove(self, name: str) -> list[str]:
        if tool := self.find(name):
            self._delete(tool, "remove", "host")
        return [tool.id] if tool else []

    def remove_sessions(
        self, sessions: Iterable[str], event: str = "cleanup", by: ForgeSetter = "host"
    ) -> list[str]:
        owners = self.sessions().intersection(sessions)
        found = [tool for id in owners for tool in self.owned(Scope("session", id))]
        # In the order in which counts lock rows, so that the two cannot deadlock.
        for tool in sorted(found, key=lambda tool: tool.id):
            self._delete(tool, event, by)
        return [tool.id for tool in found]

    def expire(self, since: str) -> list[str]:
        return self.remove_sessions(self.idle_sessions(since), "expire", "library")

    def start_pruning(self, before: str) -> None:
        # First, or SQLite would number the entries of an emptied log from 1 again.
        self._log("", "", "prune", "host", before=before)

    def prune(self, before: str) -> int:
        """Delete some of the logs' old rows, so few that the lock is soon free. Says how many."""
        # A session tool's entries stay, since they say how long its session has been idle.
        in_sessions = select(tools.c.id).where(tools.c.tier == "session")
        for log, spent in ((audit, audit.c.tool_id.not_in(in_sessions)), (effects, true())):
            old = select(log.c.id).where(log.c.at < before, spent).limit(PRUNED_AT_ONCE)
            if deleted := self.connection.execute(log.delete().where(log.c.id.in_(old))).rowcount:
                return deleted
        return 0

    def _state_columns(self, state: ForgeState) -> dict[str, Any]:
        return {
            "status": state.status,
            "reason": state.reason,
            "set_by": state.set_by,
            "state_at": state.at,
            "state_revision": self._revision,
        }

    def _update(self, tool: ForgedTool, **columns: Any) -> None:
        """Name only the columns that change, so that a newer release's columns survive."""
        update = tools.update().where(tools.c.id == tool.id)
        self.connection.execute(update, {**columns, "revision": self._revision})

    def _delete(self, tool: ForgedTool, event: str, by: ForgeSetter) -> None:
        self._log(tool.id, tool.name, event, by, **scope_of(tool)._asdict())
        self.connection.execute(tools.delete().where(tools.c.id == tool.id))
        if tool.tier != "session":
            self.connection.execute(writers.delete().where(_failed_on(tool)))

    def _logged(self, id: str, event: str, by: ForgeSetter, **details: Any) -> ForgedTool:
        tool = self.require(id)
        self._log(id, tool.name, event, by, **details)
        return tool

    def _log(self, id: str, name: str, event: str, by: ForgeSetter, **details: Any) -> None:
        given = {key: value for key, value in details.items() if value}
        entry = {"at": now(), "tool_id": id, "name": name, "event": event, "actor": by}
        self.connection.execute(audit.insert(), {**entry, "details": json.dumps(given)})


def _failed_on(tool: ForgedTool) -> ColumnElement[bool]:
    """The rows of `writers` that name a caller for whom `tool` has failed."""
    return func.substr(writers.c.id, 1, len(_mark(tool, ""))) == _mark(tool, "")


def _mark(tool: ForgedTool, caller: str) -> str:
    return f"failed {sha256(tool.id.encode()).hexdigest()[:24]} {caller}"


_COUNT = (
    tools.update()
    .where(tools.c.id == bindparam("tool"))
    .values(
        successes=tools.c.successes + bindparam("succeeded"),
        failures=tools.c.failures + bindparam("failed"),
        failures_in_a_row=tools.c.failures_in_a_row * bindparam("unbroken") + bindparam("streak"),
        seconds=tools.c.seconds + bindparam("took"),
        # A later use stands, unless a wrong clock put it in the future.
        last_used_at=case(
            (tools.c.last_used_at.between(bindparam("at"), bindparam("now")), tools.c.last_used_at),
            else_=bindparam("at"),
        ),
    )
    .returning(*(tools.c[name] for name in COLUMNS), tools.c.failures_in_a_row)
)


@cache
def _upserts(dialect: str) -> tuple[Any, Any]:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert
    writer, effect = insert(writers), insert(effects)
    return (
        writer.on_conflict_do_update(
            index_elements=["id"],
            set_={"batch": writer.excluded.batch},
            where=writers.c.batch < writer.excluded.batch,
        ).returning(writers.c.id),
        effect.on_conflict_do_update(
            index_elements=["id"], set_={"outcome": effect.excluded.outcome}
        ),
    )


class UsageWriter:
    """The writer of uses and effects, exactly once. It takes no lock but its own rows'."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, batch: Batch) -> list[tuple[ForgedTool, int]]:
        """Store a writer's next batch. Gives each tool used, with its failures in a row.

        For a tool that several sessions reach, all of one caller's failures count as one.
        A connection can drop after a commit and before its answer, so a batch may come twice.
        """
        advance, save_effect = _upserts(self._connection.dialect.name)
        if not self._connection.execute(advance, {"id": batch.writer, "batch": batch.number}).all():
            return []
        if batch.effects:
            self._connection.execute(save_effect, [e._asdict() for e in batch.effects.values()])
        counted, moment = [], now()
        # Every writer locks rows in this order, so that none can deadlock.
        for tool, uses in sorted(batch.uses.items()):
            values = {
                "tool": tool,
                "succeeded": uses.successes,
                "failed": uses.failures,
                "unbroken": int(not uses.successes),
                "streak": uses.failures_in_a_row,
                "took": uses.seconds,
                "at": min(uses.at, moment),
                "now": moment,
            }
            for row in self._connection.execute(_COUNT, values).all():
                used, failures = tool_in(row), row.failures_in_a_row
                if failures and used.tier != "session":
                    failures = min(failures, self._count_callers(used, uses.callers))
                counted.append((used, failures))
        return counted

    def _count_callers(self, tool: ForgedTool, callers: Iterable[str]) -> int:
        """Add to the callers for whom `tool` has failed in a row, and say how many they are."""
        # This grows with each success and each change of state, so neither need delete a row.
        streak, execute = tool.usage.successes + tool.state.revision, self._connection.execute
        execute(writers.delete().where(_failed_on(tool), writers.c.batch != streak))
        advance, _ = _upserts(self._connection.dialect.name)
        for caller in callers:
            execute(advance, {"id": _mark(tool, caller), "batch": streak}).all()
        return execute(select(func.count()).where(_failed_on(tool))).scalar_one()

    def forget(self, writer: str) -> None:
        self._connection.execute(writers.delete().where(writers.c.id == writer))
