"""Changing tools. One change runs at a time, in all processes, so its checks stay true."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from sqlalchemy import Connection, select, text, true

from hostcore import ForgedTool, ForgeState
from hostcore_hookspecs.api.forge import ForgeSetter

from ..definitions import FIELDS
from ..placement import Placement, check_promotion
from ..scopes import Scope, scope_of
from ..states import StateChange, now
from .reads import Reads
from .schema import audit, effects, meta, tools
from .versions import check_version

PRUNED_AT_ONCE = 10_000
_TAKE_TURN = meta.update().values(revision=meta.c.revision + 1).returning(*meta.c)
_EVENTS = {"active": "reactivate", "suspended": "suspend", "demoted": "demote"}
_statement = cache(text)


class Connected(Reads):
    def __init__(self, connection: Connection) -> None:
        super().__init__(lambda query, values: connection.execute(_statement(query), values).all())
        self.connection = connection


class Changes(Connected):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        # This update is the lock: the database's on SQLite, the one row's on PostgreSQL.
        version, self._revision = connection.execute(_TAKE_TURN).one()
        check_version(version)

    def put(self, wanted: Placement, id: str) -> ForgedTool:
        existing = wanted.check(self)
        if existing:
            return self._replace(existing, wanted.definition)
        return self._add(id, wanted.definition, wanted.scope)

    def _add(self, id: str, definition: Mapping[str, Any], scope: Scope) -> ForgedTool:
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

    def _replace(self, tool: ForgedTool, definition: Mapping[str, Any]) -> ForgedTool:
        unknown = {key: value for key, value in tool.definition.items() if key not in FIELDS}
        self._update(
            tool, name=definition["name"], definition=json.dumps({**definition, **unknown})
        )
        return self._logged(tool.id, "update", "host")

    def move(
        self, tool: ForgedTool, scope: Scope, limit: int | None, by: ForgeSetter
    ) -> ForgedTool:
        check_promotion(self, tool, scope, limit)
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

    def _logged(self, id: str, event: str, by: ForgeSetter, **details: Any) -> ForgedTool:
        tool = self.require(id)
        self._log(id, tool.name, event, by, **details)
        return tool

    def _log(self, id: str, name: str, event: str, by: ForgeSetter, **details: Any) -> None:
        given = {key: value for key, value in details.items() if value}
        entry = {"at": now(), "tool_id": id, "name": name, "event": event, "actor": by}
        self.connection.execute(audit.insert(), {**entry, "details": json.dumps(given)})
