"""Tiers, and who can reach a tool."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from hostcore import ForgedTool, ForgeError, NotFoundError
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.forge import ForgeTier
from hostcore_hookspecs.api.serve import is_temporary

if TYPE_CHECKING:
    from hostcore import Env, ToolContext

TIERS: tuple[ForgeTier, ...] = ("session", "agent", "shared")
MAX_ID_LENGTH = 200


class Scope(NamedTuple):
    """A tier and its owner. A session tool also remembers the agent that made it."""

    tier: ForgeTier
    session_id: str | None = None
    agent_id: str | None = None

    def __str__(self) -> str:
        owner = self.session_id if self.tier == "session" else self.agent_id
        return "the shared tier" if self.tier == "shared" else f"the {self.tier} {owner!r}"


SHARED = Scope("shared")


def scope_of(tool: ForgedTool) -> Scope:
    return Scope(tool.tier, tool.session_id, tool.agent_id)


def owner_of(tool: ForgedTool) -> Scope:
    """A tool's scope, less the agent that a session tool remembers."""
    return Scope(tool.tier, tool.session_id, None if tool.tier == "session" else tool.agent_id)


def checked_tier(tier: ForgeTier) -> ForgeTier:
    if tier not in TIERS:
        raise ForgeError(f"There is no tier {tier!r}. Use session, agent or shared.")
    return tier


def _is_id(id: object) -> bool:
    return isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()


def ids_of(context: ToolContext) -> tuple[str | None, str | None]:
    """A caller's session and agent. An id that can own no tool still reaches the shared ones."""
    session_id, agent_id = context.session_id, context.agent_id
    return session_id if _is_id(session_id) else None, agent_id if _is_id(agent_id) else None


def caller_of(context: ToolContext) -> str:
    """A digest of who calls: the session, or without a lasting one, the principal and client."""
    who: object = context.session_id
    if not who or is_temporary(context.session_id):
        who = context.principal and context.principal.id, context.client, context.agent_id
    return sha256(ascii(str(who)).encode()).hexdigest()[:24]


def check_ids(*ids: str | None) -> None:
    for id in ids:
        if id is not None and not _is_id(id):
            raise ForgeError(
                f"{id!r:.60} cannot be an id or a name. "
                f"Use 1 to {MAX_ID_LENGTH} printable characters."
            )


def unknown(tool: str, names: Iterable[str] = ()) -> NoReturn:
    advice = did_you_mean(tool, names) or " See `hostcore forge`."
    raise NotFoundError(f"No forged tool has the name or id {tool!r}.{advice}")


def make_scope(tier: ForgeTier | None, session_id: str | None, agent_id: str | None) -> Scope:
    """The scope for `tier`, by default the narrowest that the ids allow."""
    check_ids(session_id, agent_id)
    tier = checked_tier(tier or ("session" if session_id else "agent" if agent_id else "shared"))
    if tier == "shared":
        return Scope(tier)
    if not (session_id if tier == "session" else agent_id):
        raise ForgeError(f"A tool in the {tier} tier needs the {tier}'s id. Give {tier}_id.")
    return Scope(tier, session_id if tier == "session" else None, agent_id)


def next_scope(tool: ForgedTool, tier: ForgeTier | None, agent_id: str | None) -> Scope:
    """Where a promotion puts `tool`: in `tier`, or else one tier up."""
    tier = checked_tier(tier or ("agent" if tool.tier == "session" else "shared"))
    if agent_id and tier == "shared":
        raise ForgeError(
            f"This would share {tool.name!r} with everyone, not give it to {agent_id!r}. "
            "Leave the agent out to do that."
        )
    agent_id = agent_id or tool.agent_id
    if tool.tier not in TIERS[: TIERS.index(tier)]:
        raise ForgeError(
            f"{tool.name!r} is in the {tool.tier} tier, and a promotion only goes upward: "
            "session, agent, shared."
        )
    if tier == "agent" and not agent_id:
        raise ForgeError(
            f"No agent made {tool.name!r}. Name the agent that is to own it, or the tier shared."
        )
    return make_scope(tier, None, agent_id)


def limit_of(env: Env, scope: Scope) -> int | None:
    """The most tools that `scope` may have."""
    if scope.tier == "shared":
        return None
    return int(env.settings_store.get(f"forge.max_{scope.tier}_tools"))


def eligibility(env: Env) -> Callable[[ForgedTool], bool]:
    """A function that says whether a tool's record has earned it a promotion."""
    uses = env.settings_store.get("forge.promotion_uses")
    confidence = env.settings_store.get("forge.promotion_confidence")
    return lambda tool: (
        tool.tier != "shared"
        and tool.state.status == "active"
        and tool.usage.uses >= uses
        and tool.usage.confidence >= confidence
    )
