"""A caller's safe mode and guard, which hold for every call that its call leads to."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from hostcore import PendingCall, ToolContext, ToolRefusedError, threads
from hostcore_hookspecs.api.tools import Guard

from .entries import Entry

# Outermost first, each with the limits of whoever gave it.
_Guards = tuple[tuple[Guard, "Limits"], ...]


class Limits(NamedTuple):
    """What the running tool `caller` is under."""

    safe: bool = False
    guards: _Guards = ()
    caller: str | None = None

    def narrowed(self, safe: bool, guards: _Guards, caller: str | None) -> Limits:
        known = [guard for guard, _ in self.guards]
        new = [pair for pair in guards if pair[0] not in known]
        return Limits(self.safe or safe, (*self.guards, *new), caller)

    def within(self, name: str, context: ToolContext) -> Limits:
        """The limits of a call of `name` that is made under these."""
        guards = () if context.guard is None else ((context.guard, self),)
        return self.narrowed(context.safe, guards, name)

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        token = in_force.set(self)
        try:
            return await threads.run(function, *arguments)
        finally:
            in_force.reset(token)


NONE = Limits()
in_force: ContextVar[Limits] = ContextVar("limits", default=NONE)


def inherited(context: ToolContext) -> Limits:
    """A tool may leave its context out, or take it to a thread that has no context variables."""
    ambient = in_force.get()
    carried: Limits = context.call.limits if context.call else NONE
    if carried is NONE or carried is ambient:
        return ambient
    return carried.narrowed(ambient.safe, ambient.guards, ambient.caller or carried.caller)


async def ask_guards(outer: Limits, limits: Limits, entry: Entry, args: dict[str, Any]) -> None:
    tool = entry.info()
    is_safe = tool.safe and entry.is_read_only(args)
    for guard, givers in limits.guards:
        call = PendingCall(tool, dict(args), is_safe, None if givers is outer else outer.caller)
        # A guard may use tools to decide. It has its giver's rights, and is not asked itself.
        if not await givers.run(guard, call):
            raise ToolRefusedError(f"This call of {tool.name!r} is not allowed. Do not repeat it.")
