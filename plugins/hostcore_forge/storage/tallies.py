"""Storing uses and effects. They take no lock but their own rows', and count exactly once."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, bindparam, case

from hostcore import ForgedTool

from .rows import COLUMNS, tool_in
from .schema import effects, tools, writers

if TYPE_CHECKING:
    from ..batches import Batch

_COUNT = (
    tools.update()
    .where(tools.c.id == bindparam("tool"))
    .values(
        successes=tools.c.successes + bindparam("succeeded"),
        failures=tools.c.failures + bindparam("failed"),
        failures_in_a_row=tools.c.failures_in_a_row * bindparam("unbroken") + bindparam("streak"),
        seconds=tools.c.seconds + bindparam("took"),
        last_used_at=case(
            (tools.c.last_used_at > bindparam("at"), tools.c.last_used_at), else_=bindparam("at")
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


class Tallies:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, batch: Batch) -> list[tuple[ForgedTool, int]]:
        """Store a writer's next batch. Gives each tool used, with its failures in a row.

        A connection can drop after a commit and before its answer, so a batch may come twice.
        """
        advance, save_effect = _upserts(self._connection.dialect.name)
        if not self._connection.execute(advance, {"id": batch.writer, "batch": batch.number}).all():
            return []
        if batch.effects:
            self._connection.execute(save_effect, [e._asdict() for e in batch.effects.values()])
        counted = []
        # Every writer locks rows in this order, so that none can deadlock.
        for tool, uses in sorted(batch.uses.items()):
            values = {
                "tool": tool,
                "succeeded": uses.successes,
                "failed": uses.failures,
                "unbroken": int(not uses.successes),
                "streak": uses.failures_in_a_row,
                "took": uses.seconds,
                "at": uses.at,
            }
            rows = self._connection.execute(_COUNT, values).all()
            counted += [(tool_in(row), row.failures_in_a_row) for row in rows]
        return counted

    def forget(self, writer: str) -> None:
        self._connection.execute(writers.delete().where(writers.c.id == writer))
