"""Uses and effects that have yet to be stored."""

from __future__ import annotations

import os
from typing import NamedTuple

from hostcore import ForgeEffect

from .states import now


class Uses(NamedTuple):
    """Any number of one tool's uses. The last `failures_in_a_row` of them failed."""

    successes: int
    failures: int
    failures_in_a_row: int
    seconds: float
    at: str

    @classmethod
    def one(cls, success: bool, seconds: float) -> Uses:
        failed = int(not success)
        return cls(1 - failed, failed, failed, seconds, now())

    def then(self, later: Uses) -> Uses:
        return Uses(
            self.successes + later.successes,
            self.failures + later.failures,
            later.failures_in_a_row + (0 if later.successes else self.failures_in_a_row),
            self.seconds + later.seconds,
            later.at,
        )


def new_effect(
    tool_id: str, name: str, action: str, session_id: str | None, agent_id: str | None
) -> ForgeEffect:
    id = os.urandom(12).hex()
    return ForgeEffect(id, now(), tool_id, name, action, "started", session_id, agent_id)


class Batch(NamedTuple):
    """What one transaction stores. The database takes each of a writer's numbers once."""

    writer: str
    number: int
    uses: dict[str, Uses]
    effects: dict[str, ForgeEffect]

    @classmethod
    def first(cls) -> Batch:
        return cls(os.urandom(12).hex(), 1, {}, {})

    def following(self) -> Batch:
        return Batch(self.writer, self.number + 1, {}, {})

    @property
    def is_empty(self) -> bool:
        return not (self.uses or self.effects)
