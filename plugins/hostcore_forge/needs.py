"""Whether the tools that a forged tool calls are there, and the state that follows from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from hostcore import (
    ForgedTool,
    ForgeStorageError,
    HostcoreError,
    NotFoundError,
    PolicyError,
    Tool,
    ToolContext,
    ToolInfo,
    ToolMembers,
    ToolNotFoundError,
)

from .definitions import tools_used
from .states import MISSING_TOOL, StateChange, new_state, waits_for_a_tool, with_state

if TYPE_CHECKING:
    from hostcore import Env

    from .registry import Registry

UNFORGED_ONLY = "hostcore_forge.unforged_only"
"""In a context's `extra` when the forge itself asks: whether it knows the name for its own."""
_ASKING = [ToolContext(extra={UNFORGED_ONLY: is_forged}) for is_forged in (False, True)]


class Traits(NamedTuple):
    """What a forged tool takes on from the tools that it calls."""

    safe: bool = True
    secret: bool = False
    interactive: bool = False
    denial: str | None = None

    def calling(self, other: Traits) -> Traits:
        if self == other:
            return self
        return Traits(
            self.safe and other.safe,
            self.secret or other.secret,
            self.interactive or other.interactive,
            self.denial or other.denial,
        )


class Survey:
    """One look at the catalog, which asks after each tool once."""

    def __init__(self, env: Env, registry: Registry) -> None:
        self._env = env
        self._tools = env.service(ToolMembers, None)
        self._database = registry.database
        self._restrictions = registry.restrictions
        self._told = registry.told_missing
        self._shared: dict[str, ForgedTool] = {}
        self._settled: dict[str, tuple[ForgedTool, Traits] | None] = {}
        self.unforged: dict[str, Traits | None] = {}

    async def unforged_tool(self, name: str, is_forged: bool = False) -> ToolInfo | Tool | None:
        """The tool of that name from any other plugin, even if it is secret or one provider's."""
        if self._tools is None:
            return None
        try:
            return await self._tools.tool_info(name, _ASKING[is_forged])
        except ToolNotFoundError:
            return self._provider_tools.get(name)

    @cached_property
    def _provider_tools(self) -> dict[str, Tool]:
        return {tool.name: tool for _, tool in self._env.declared("tool") if tool.provider}

    async def still_finds(self, unforged: Mapping[str, Traits | None]) -> bool:
        """Whether the other plugins' tools are as a survey that missed none found them."""
        return all([await self._unforged_traits(n, t is None) == t for n, t in unforged.items()])

    async def settle_all(self, tools: Sequence[ForgedTool]) -> list[tuple[ForgedTool, Traits]]:
        self._shared |= {tool.name: tool for tool in tools if tool.tier == "shared"}
        return [await self.settle(tool) for tool in tools]

    async def settle(self, tool: ForgedTool) -> tuple[ForgedTool, Traits]:
        """`tool`, suspended if a tool that it calls is missing, or reactivated if all are back."""
        traits, missing = Traits(), []
        if tool.state.status != "active" and not waits_for_a_tool(tool.state):
            return tool, traits
        if known := self._settled.setdefault(tool.id, None):
            return known
        for name in tools_used(tool.definition):
            key = name, tool.session_id, tool.agent_id
            is_forged = name in self._shared or self._database.was_just_named(key)
            if found := await self._unforged_traits(name, is_forged) or await self._forged(*key):
                traits = traits.calling(found)
            else:
                missing.append(name)
        tool = await (self._suspended(tool, missing) if missing else self._reactivated(tool))
        self._settled[tool.id] = tool, traits
        return tool, traits

    async def _unforged_traits(self, name: str, is_forged: bool) -> Traits | None:
        if name not in self.unforged:
            try:
                info = await self.unforged_tool(name, is_forged)
                self.unforged[name] = info and Traits(
                    info.safe and not info.read_only, info.secret, info.interactive
                )
            except PolicyError as error:
                self.unforged[name] = Traits(denial=str(error))
            except HostcoreError:
                self.unforged[name] = None
        return self.unforged[name]

    async def _forged(self, name: str, *reach: str | None) -> Traits | None:
        # By the caller's own reach, so that no session can stand in for a shared tool's step.
        tool = self._shared.get(name) or await self._database.named(name, *reach)
        in_a_cycle = tool and self._settled.get(tool.id, True) is None
        if tool is None or in_a_cycle:
            return None
        tool, traits = await self.settle(tool)
        return traits if tool.state.status == "active" else None

    async def _suspended(self, tool: ForgedTool, missing: list[str]) -> ForgedTool:
        if tool.state.status != "active":
            return tool
        state = new_state("suspended", MISSING_TOOL + ", ".join(missing), "library")
        if tool.id not in self._told and not self._env.closed:
            self._told.add(tool.id)
            with suppress(ForgeStorageError, NotFoundError):
                change = StateChange(state, if_state=tool.state)
                stored = await self._restrictions.restrict(tool.id, change)
                state = stored.state if stored and stored.state.status != "active" else state
        return with_state(tool, state)

    async def _reactivated(self, tool: ForgedTool) -> ForgedTool:
        self._told.discard(tool.id)
        if tool.state.status != "active" and not self._env.closed:
            change = StateChange(new_state("active", "its tools are back", "library"), tool.state)
            with suppress(ForgeStorageError, NotFoundError):
                return await self._restrictions.lift(tool.id, change) or tool
        return tool
