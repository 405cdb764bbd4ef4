"""How the commands show tools and audit entries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from hostcore import ForgedTool

_Columns: TypeAlias = list[str | tuple[str, Callable[[Any], object]]]


def row_of(tool: ForgedTool) -> dict[str, Any]:
    return {
        "name": tool.name,
        "origin": "forge",
        "id": tool.id,
        "tier": tool.tier,
        "session_id": tool.session_id,
        "agent_id": tool.agent_id,
        "state": tool.state.status,
        "reason": tool.state.reason,
        "set_by": tool.state.set_by,
        "state_at": tool.state.at,
        **tool.usage._asdict(),
        "eligible": tool.eligible,
        "created_at": tool.created_at,
        "description": tool.definition.get("description"),
    }


def _about(row: dict[str, Any]) -> object:
    remark = "eligible" if row["eligible"] else row["state"] != "active" and row["reason"]
    return f"({remark}) {row['description']}" if remark else row["description"]


def _tier(row: dict[str, Any]) -> object:
    owner = row["session_id"] or row["agent_id"]
    return f"{row['tier']} {owner}" if owner else row["tier"]


def _uses(row: dict[str, Any]) -> object:
    return f"{row['uses']} ({row['confidence']:.0%})" if row["uses"] else 0


TOOL_COLUMNS: _Columns = [
    "name",
    "id",
    ("tier", _tier),
    "state",
    ("uses", _uses),
    ("about", _about),
]
AUDIT_COLUMNS: _Columns = [
    ("at", lambda row: row["at"][:19] + "Z"),
    "name",
    "event",
    "by",
    ("details", lambda row: ", ".join(f"{key}: {value}" for key, value in row["details"].items())),
]


def for_review(data: dict[str, Any]) -> str:
    """YAML, with the code last and line by line, as someone who must approve it reads it."""
    from hostcore.formats import dump_yaml

    definition = dict(data["definition"])
    code = str(definition.pop("code", "")).rstrip()
    shown = {
        **{key: value for key, value in data.items() if key not in ("origin", "description")},
        "mean_seconds": round(data["mean_seconds"], 6),
        "effects": [f"{e['at']} {e['action']} {e['outcome']}" for e in data["effects"]],
    }
    del shown["definition"]
    given = {key: value for key, value in shown.items() if value not in (None, "", [])}
    text = dump_yaml({**given, "definition": definition})
    return text + "\n  code: |\n    " + code.replace("\n", "\n    ") if code else text
