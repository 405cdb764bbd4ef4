"""The `Tool`s that the catalog has been given. Each stays the same object while it is unchanged."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import ForgedTool, Tool, ToolContext, ToolMembers
from hostcore.tree import same

from . import forged_tools
from .call import Call
from .definitions import arguments_schema, shape_problem
from .needs import Traits
from .program import Program
from .scopes import SHARED, Scope, owner_of

if TYPE_CHECKING:
    from hostcore import Env

    from .registry import Registry


class _Offer(NamedTuple):
    stored: ForgedTool
    traits: Traits
    scope: Scope
    tool: Tool

    def serves(self, stored: ForgedTool, traits: Traits) -> bool:
        ours, theirs = self.stored.definition, stored.definition
        # `==` is the quicker, but takes 1 for true.
        equal = operator.eq if self.stored.revision == stored.revision else same
        return self.traits == traits and (ours is theirs or equal(ours, theirs))


class Offers:
    def __init__(self, env: Env, registry: Registry) -> None:
        self.shared_withdrawals = 0
        self._env = env
        self._registry = registry
        self._by_id: dict[str, _Offer] = {}

    def update(self, stored: ForgedTool, traits: Traits, announce: bool = True) -> Tool | None:
        """The tool for `stored`, if it may run. Without `announce`, a new one causes no event."""
        known = self._by_id.get(stored.id)
        runs = stored.state.status == "active" and not traits.denial
        if known and runs and known.serves(stored, traits):
            if known.stored is not stored:  # A new read, perhaps after a promotion.
                self._by_id[stored.id] = _Offer(stored, traits, owner_of(stored), known.tool)
                self._announce(added=[known.tool] if known.scope != owner_of(stored) else ())
            return known.tool
        self.withdraw([stored.id])
        if not runs:
            return None
        if problem := shape_problem(stored.definition):
            self._env.report(
                f"The forged tool {stored.name!r} is left out: {problem}. A newer hostcore may "
                "have made it; upgrade, or remove it."
            )
            return None
        tool = self._as_tool(stored, traits)
        self._by_id[stored.id] = _Offer(stored, traits, owner_of(stored), tool)
        self._announce(added=[tool] if announce else ())
        return tool

    def _as_tool(self, stored: ForgedTool, traits: Traits) -> Tool:
        definition = stored.definition
        program = Program(definition, self._registry.interpreter)

        async def run(args: Mapping[str, Any], context: ToolContext) -> Any:
            return await Call(self._env, self._registry, stored.id, program, context).run(args)

        return Tool(
            stored.name,
            run,
            definition["description"],
            arguments_schema(definition),
            safe=traits.safe,
            secret=traits.secret,
            interactive=traits.interactive,
            raw=True,
            output_schema=definition.get("output_schema"),
        )

    def ids_in(self, scope: Scope) -> set[str]:
        return {id for id, offer in self._by_id.items() if offer.scope == scope}

    def ids_of(self, tool: str) -> set[str]:
        return {id for id, offer in self._by_id.items() if tool in (id, offer.stored.name)}

    def withdraw(self, ids: Iterable[str]) -> list[Tool]:
        offers = [self._by_id.pop(id) for id in ids if id in self._by_id]
        self.shared_withdrawals += sum(offer.scope == SHARED for offer in offers)
        tools = [offer.tool for offer in offers]
        self._announce(removed=tools)
        return tools

    def withdraw_all(self) -> list[Tool]:
        return self.withdraw(list(self._by_id))

    def _announce(self, added: Iterable[Tool] = (), removed: Iterable[Tool] = ()) -> None:
        if (added or removed) and (tools := self._env.service(ToolMembers, None)):
            tools.tools_changed(forged_tools, added, removed)
