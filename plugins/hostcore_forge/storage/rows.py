"""The tables' names, and what a row of tools means."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from hostcore import ForgedTool, ForgeState, ForgeUsage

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
    """What a newer release wrote in some other form reads as nothing, and is left as it is."""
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
