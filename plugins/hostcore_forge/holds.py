"""Restrictions that hold in this process while the database does not have them yet."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from hostcore import ForgedTool

from .states import StateChange, with_state

if TYPE_CHECKING:
    from .storage.changes import Changes


class Hold:
    """A restriction of one `tool`, or the end of `sessions`. `retry` stores it after a failure."""

    def __init__(
        self,
        owner: object,
        change: StateChange,
        retry: Callable[[Changes], Any],
        *,
        tool: str | None = None,
        sessions: frozenset[str] = frozenset(),
    ) -> None:
        self.owner = owner
        self.change = change
        self.retry = retry
        self.tool = tool
        self.sessions = sessions
        self.failed = False

    def __str__(self) -> str:
        if self.tool:
            return f"{self.tool!r} as {self.change.state.status}"
        return "the clean-up of sessions"

    def restricts(self, tool: ForgedTool) -> bool:
        if self.tool:
            named = self.tool in (tool.id, tool.name)
        else:
            named = tool.tier == "session" and tool.session_id in self.sessions
        return named and self.change.may_replace(tool.state)


class Holds:
    """What this process knows ahead of one database. Its Envs share it, on any thread.

    `writes` grows whenever a write ends, so that no Env here answers from an older read.
    """

    def __init__(self) -> None:
        self.pending: list[Hold] = []
        self.writes = 0

    def wrote(self) -> None:
        self.writes += 1

    def release(self, hold: Hold, outcome: object) -> None:
        """Let go of `hold`, and of older ones whose retry would write over what it stored."""
        pending = list(self.pending)
        if hold not in pending:
            return
        done, state = [hold], hold.change.state
        if isinstance(outcome, ForgedTool) and state.set_by == "host":
            if outcome.state.at == state.at:
                older = pending[: pending.index(hold)]
                done += [each for each in older if each.tool in (outcome.id, outcome.name)]
        for each in done:
            with suppress(ValueError):  # Another Env's thread was first.
                self.pending.remove(each)


_by_database: WeakValueDictionary[str, Holds] = WeakValueDictionary()


def holds_for(database: str | None) -> Holds:
    return _by_database.setdefault(database, Holds()) if database else Holds()


def under(holds: Iterable[Hold], tool: ForgedTool) -> ForgedTool:
    """`tool` as it will be once `holds` are stored."""
    for hold in holds:
        if hold.restricts(tool):
            tool = with_state(tool, hold.change.state)
    return tool
