"""Forged tools: made at run time, kept in a database, and reached through `env.forge`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

from ..errors import HostcoreError

if TYPE_CHECKING:
    from .tools import ToolContext


__all__ = [
    "Forge",
    "ForgeAuditEntry",
    "ForgeEffect",
    "ForgeError",
    "ForgeLimitError",
    "ForgeMembers",
    "ForgeSetter",
    "ForgeState",
    "ForgeStatus",
    "ForgeStorageError",
    "ForgeTier",
    "ForgeUsage",
    "ForgedTool",
]

ForgeTier: TypeAlias = Literal["session", "agent", "shared"]
ForgeStatus: TypeAlias = Literal["active", "suspended", "demoted"]
ForgeSetter: TypeAlias = Literal["host", "library"]


class ForgeError(HostcoreError):
    """A definition, or a change to a forged tool, was refused."""


class ForgeLimitError(ForgeError):
    """A session or an agent has as many forged tools as it may."""


class ForgeStorageError(ForgeError):
    """The forge's database cannot be read or written."""


class ForgeState(NamedTuple):
    """Whether a tool may run, and on whose word. `revision` is 0 until the state is stored."""

    status: ForgeStatus
    reason: str
    set_by: ForgeSetter
    at: str
    revision: int = 0
    request: Any = None


class ForgeUsage(NamedTuple):
    """A tool's record. `confidence` is successes over uses, and 0 while it is demoted."""

    uses: int
    successes: int
    failures: int
    mean_seconds: float
    confidence: float
    last_used_at: str | None


class ForgedTool(NamedTuple):
    """A forged tool. `eligible` says that its record is good enough for a promotion."""

    id: str
    name: str
    tier: ForgeTier
    session_id: str | None
    agent_id: str | None
    definition: Mapping[str, Any]
    state: ForgeState
    usage: ForgeUsage
    created_at: str
    revision: int
    eligible: bool = False


class ForgeEffect(NamedTuple):
    """One thing that a forged tool did. `started` means that its end is not known."""

    id: str
    at: str
    tool_id: str
    name: str
    action: str
    outcome: Literal["started", "succeeded", "failed", "refused"]
    session_id: str | None
    agent_id: str | None


class ForgeAuditEntry(NamedTuple):
    """One change to a forged tool, stored in the same transaction as the change."""

    id: int
    at: str
    tool_id: str
    name: str
    event: str
    by: ForgeSetter
    details: Mapping[str, Any]


class Forge(Protocol):
    """The registry of forged tools. Wherever `tool` is asked for, give an id or a name."""

    async def register(
        self,
        definition: Mapping[str, Any],
        *,
        tier: ForgeTier | None = None,
        session_id: str | None = None,
        agent_id: str | None = None,
        id: str | None = None,
        context: ToolContext | None = None,
    ) -> ForgedTool:
        """Run a definition's tests under `context`, and admit it if they pass.

        The ids default to the context's, and the tier to the narrowest that they allow.
        """

    async def upsert(
        self,
        definition: Mapping[str, Any],
        *,
        tier: ForgeTier | None = None,
        session_id: str | None = None,
        agent_id: str | None = None,
        id: str | None = None,
        context: ToolContext | None = None,
    ) -> ForgedTool:
        """`register`, or replace the definition of the tool with that id, or name and scope."""

    async def get(self, tool: str) -> ForgedTool | None:
        """A tool in any tier and state."""

    async def list(
        self,
        tier: ForgeTier | None = None,
        *,
        session_id: str | None = None,
        agent_id: str | None = None,
    ) -> Sequence[ForgedTool]:
        """Tools in the order made. With an id, only those in that session's or agent's reach."""

    async def remove(self, tool: str) -> bool:
        """Delete a tool; False if there is none. Its audit entries and effects stay."""

    async def cleanup_session(self, session_id: str) -> int:
        """Delete a session's session-tier tools, and say how many there were."""

    async def promote(
        self,
        tool: str,
        tier: ForgeTier | None = None,
        *,
        agent_id: str | None = None,
        by: ForgeSetter = "host",
    ) -> ForgedTool:
        """Move a tool up, by default one tier. The library needs it eligible, and cannot share."""

    async def suspend(self, tool: str, reason: str = "") -> ForgeState:
        """Stop a tool, on the host's word."""

    async def demote(self, tool: str, reason: str = "") -> ForgeState:
        """Stop a tool, on the host's word, and set its confidence to 0."""

    async def reactivate(self, tool: str, reason: str = "") -> ForgeState:
        """Let a tool run again. Gives the state that holds, which may be a newer restriction."""

    async def set_state(
        self,
        tool: str,
        status: ForgeStatus,
        reason: str = "",
        *,
        set_by: ForgeSetter = "host",
        if_state: ForgeState | None = None,
        request: Any = ...,
    ) -> ForgeState:
        """Write a state, only over `if_state` if that is given. Gives the state that holds.

        For a tool that has been removed, that is `demoted`, with the reason `removed`.
        `request` is JSON kept beside the state: left out it stays, and None clears it.
        """

    async def state(self, tool: str, *, stored: bool = False) -> ForgeState | None:
        """The state that holds here, restrictions not yet stored included; or the `stored` one."""

    async def is_active(self, tool: str) -> bool:
        """Whether a tool exists and its state lets it run."""

    async def record_use(self, tool: str, *, success: bool, seconds: float) -> None:
        """Count a use made outside `tool_call`, which counts its own."""

    async def usage(self, tool: str) -> ForgeUsage | None:
        """A tool's statistics, summed over every process."""

    async def record_effect(self, tool: str, action: str, *, success: bool = True) -> None:
        """Record something that a tool did outside `tool_call`."""

    async def effects(self, tool: str | None = None, *, limit: int = 0) -> Sequence[ForgeEffect]:
        """Effect records, oldest first; with `limit`, only that many of the latest."""

    async def audit(self, tool: str | None = None, *, limit: int = 0) -> Sequence[ForgeAuditEntry]:
        """The audit log, oldest first; with `limit`, only that many of the latest entries."""

    async def prune(self, *, days: float) -> int:
        """Delete the audit entries and effects that are older than `days`, and say how many."""

    async def ready(self) -> None:
        """Connect, and create or migrate the tables. Every operation does so when it must."""

    async def flush(self) -> None:
        """Store every restriction, use and effect that still waits, or raise.

        Closing the Env does so too, and raises for a restriction that is lost; lost uses and
        effects it only reports.
        """

    @property
    def persistent(self) -> bool:
        """Whether tools outlast this Env."""


class ForgeMembers(Protocol):
    """The Env members of the `forge` plugin."""

    @property
    def forge(self) -> Forge:
        """The registry of tools made at run time."""
