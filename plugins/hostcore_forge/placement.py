"""Where a tool may go: no name twice, no scope over its limit, no cycle, no step out of reach."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import ForgedTool, ForgeError, ForgeLimitError

from .definitions import tools_used
from .scopes import Scope, scope_of

if TYPE_CHECKING:
    from .storage.reads import Reads


class Placement(NamedTuple):
    """A definition that is to be stored, with `replace` over the tool that is in its place."""

    definition: Mapping[str, Any]
    scope: Scope
    limit: int | None
    id: str | None
    replace: bool

    def check(self, reads: Reads) -> ForgedTool | None:
        """Raise if it may not be stored. Gives the tool that it would replace."""
        name, existing = self.definition["name"], self._existing(reads)
        if existing is None:
            _check(reads, None, name, tools_used(self.definition), self.scope, self.limit)
        elif self.replace:
            _check(reads, existing.id, name, tools_used(self.definition), scope_of(existing))
        else:
            raise ForgeError(f"A forged tool has the id {self.id!r}. Use upsert to replace it.")
        return existing

    def _existing(self, reads: Reads) -> ForgedTool | None:
        if self.id:
            return next(iter(reads.where("id = :id", id=self.id)), None)
        if not self.replace:
            return None
        place = self.scope.tier, self.scope.session_id
        rivals = reads.rivals(self.definition["name"], self.scope)
        return next((tool for tool in rivals if (tool.tier, tool.session_id) == place), None)


def check_promotion(reads: Reads, tool: ForgedTool, scope: Scope, limit: int | None) -> None:
    used = tools_used(tool.definition)
    _check(reads, tool.id, tool.name, used, scope, limit)
    for name in used:
        is_forged = reads.named(name, tool.session_id, tool.agent_id)
        if is_forged and not reads.named(name, None, scope.agent_id):
            raise ForgeError(
                f"{tool.name!r} calls the forged tool {name!r}, which {scope} cannot reach. "
                "Promote that one first."
            )


def _check(
    reads: Reads,
    id: str | None,
    name: str,
    used: list[str],
    scope: Scope,
    limit: int | None = None,
) -> None:
    def others(named: str) -> list[ForgedTool]:
        return [tool for tool in reads.rivals(named, scope) if tool.id != id]

    for rival in others(name):
        raise ForgeError(
            f"A forged tool named {name!r} exists, as {rival.id} in {scope_of(rival)}. "
            "Choose another name, or replace or remove that one."
        )
    if limit is not None and reads.count(scope) >= limit:
        raise ForgeLimitError(
            f"There is no room for {name!r}: {scope} may have {limit} forged tools. "
            f"Remove one, or raise forge.max_{scope.tier}_tools."
        )
    paths, seen = [[name, callee] for callee in used], set()
    while paths:
        path = paths.pop()
        if path[-1] == name:
            raise ForgeError(f"{name!r} would call itself: {' -> '.join(path)}. Break the cycle.")
        if path[-1] not in seen:
            seen.add(path[-1])
            for tool in others(path[-1]):
                paths += [[*path, callee] for callee in tools_used(tool.definition)]
