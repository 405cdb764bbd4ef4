"""Batches of uses and effect records, and the files that keep them if the database is down."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from hostcore import ForgeEffect
from hostcore.files import write_atomic

from ..states import now
from . import Location

_MOST_CALLERS = 1000


class UseCounts(NamedTuple):
    """The sums of any number of one tool's uses.

    The last `failures_in_a_row` of them failed, and `callers` made those.
    """

    successes: int
    failures: int
    failures_in_a_row: int
    seconds: float
    at: str
    callers: frozenset[str] = frozenset()

    @classmethod
    def one(cls, success: bool, seconds: float, caller: str) -> UseCounts:
        failed = int(not success)
        return cls(1 - failed, failed, failed, seconds, now(), frozenset([caller] * failed))

    def then(self, later: UseCounts) -> UseCounts:
        callers = later.callers if later.successes else self.callers
        return UseCounts(
            self.successes + later.successes,
            self.failures + later.failures,
            later.failures_in_a_row + (0 if later.successes else self.failures_in_a_row),
            self.seconds + later.seconds,
            later.at,
            callers | later.callers if len(callers) < _MOST_CALLERS else callers,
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
    uses: dict[str, UseCounts]
    effects: dict[str, ForgeEffect]

    @classmethod
    def first(cls) -> Batch:
        return cls(os.urandom(12).hex(), 1, {}, {})

    def following(self) -> Batch:
        return Batch(self.writer, self.number + 1, {}, {})

    @property
    def is_empty(self) -> bool:
        return not (self.uses or self.effects)


_UNSENT_VERSION = 1


def unsent_folder(data: Path | None, location: Location) -> Path | None:
    """Where the unsent batches for one database are kept; None if nothing is kept on disk."""
    if not (data and location.key):
        return None
    # Less the credentials, which may be what had to be mended.
    place = re.sub(r"^.*@|password=[^&]*", "", location.url) if location.url else location.key
    return data / "forge-unsent" / f"{crc32(ascii(place).encode()):08x}"


def write_unsent(folder: Path, batches: list[Batch]) -> Path:
    """Save batches that an Env could not store before it closed, for a later Env to store."""
    file = folder / f"{batches[0].writer}.json"
    kept = [
        {
            "writer": batch.writer,
            "number": batch.number,
            "uses": {
                tool: {key: value for key, value in uses._asdict().items() if key != "callers"}
                for tool, uses in batch.uses.items()
            },
            # Beside the uses, where an earlier release passes over them.
            "callers": {tool: sorted(uses.callers) for tool, uses in batch.uses.items()},
            "effects": [effect._asdict() for effect in batch.effects.values()],
        }
        for batch in batches
    ]
    write_atomic(file, json.dumps({"version": _UNSENT_VERSION, "batches": kept}))
    return file


def read_unsent(file: Path) -> list[Batch]:
    """The batches in a file. Raises `ValueError` for what this release did not write."""
    data = json.loads(file.read_bytes())
    try:
        if data["version"] != _UNSENT_VERSION:
            raise ValueError(f"it has version {data['version']}")
        return [
            Batch(
                batch["writer"],
                batch["number"],
                {
                    tool: UseCounts(
                        **uses, callers=frozenset(batch.get("callers", {}).get(tool, ()))
                    )
                    for tool, uses in batch["uses"].items()
                },
                {effect["id"]: ForgeEffect(**effect) for effect in batch["effects"]},
            )
            for batch in data["batches"]
        ]
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is damaged") from None
