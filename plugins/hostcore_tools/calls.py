"""A tool call's steps: finding the tool, safe mode, validation, checks, guards, and running it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from hostcore import (
    EnvClosedError,
    PendingCall,
    ToolArgumentsError,
    ToolContext,
    ToolFailedError,
    ToolNotFoundError,
    ToolOutdatedError,
    ToolRefusedError,
    Use,
    Uses,
    threads,
)
from hostcore.tree import detached
from hostcore_hookspecs.api.serve import check_session

from .catalog import Availability, Catalog, Entry
from .running import NO_LIMITS, Limits, Runner, inherited_limits

if TYPE_CHECKING:
    from hostcore import Env


class Calls:
    """The steps between a tool's name and its run, for one Env."""

    def __init__(self, env: Env, uses: Uses, catalog: Catalog, availability: Availability) -> None:
        self.runner = Runner(env)
        self._env = env
        self._uses = uses
        self._checks = env.hook_callers("hostcore_tool_check")
        self._catalog = catalog
        self._availability = availability

    async def call(self, name: str, given: Mapping[str, Any] | None, context: ToolContext) -> Any:
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        async with self._uses.begin("tool", name, given, context) as use:
            for may_retry in (True, False):
                try:
                    return await use.result(await self._attempt(use, name, given, may_retry))
                except ToolOutdatedError:
                    use.running = False
            raise ToolFailedError(f"The tool {name!r} keeps changing. List the tools again.")

    async def _attempt(
        self, use: Use, name: str, given: Mapping[str, Any] | None, may_retry: bool
    ) -> Any:
        context = use.context
        outer = inherited_limits(context)
        is_limited = outer is not NO_LIMITS or context.safe or context.guard is not None
        own = outer.within(name, context) if is_limited else outer
        if outer.safe:
            context = context.changed(safe=True)
        try:
            entries = await self._serving(name, context)
        except Exception as error:
            use.server = getattr(error, "server", None)
            raise
        args = given.copy() if type(given) is dict else _arguments(name, given)
        for entry in entries:
            tool = entry.tool
            use.server, use.running = tool.server, False
            may_refuse = context.safe or tool.interactive or tool.available
            if may_refuse and (refusal := await self._refusal(entry, args, context)):
                if entry is entries[-1]:
                    use.rule, reason = refusal
                    raise ToolRefusedError(f"The tool {name!r} {reason}")
                continue
            try:
                entry.validator.check(args)
            except ToolArgumentsError:
                if may_retry and await self._is_outdated(entry, context):
                    raise ToolOutdatedError(name) from None
                raise
            check_output = entry.output_check  # Compiled first: a bad one must cost no call.
            values = args if tool.sandbox else entry.binder.converted(args)
            if tool.storage or tool.needs_session:
                use.rule = "needs a session"
                check_session(context.session_id, name)
            if self._checks:
                await self._check(use, entry, args, context)
            if own.guards:
                with self.runner.preparing(name, context) as watch, watch.waiting_for_user():
                    use.rule = "guard"
                    await _ask_guards(outer, own, entry, args)
            use.rule, use.running = None, True
            timeout = self._catalog.default_timeout
            result = await self.runner.run(entry, args, values, context, own, timeout)
            if result is not NotImplemented:
                return check_output(result) if check_output else result
        raise ToolFailedError(
            f"The tool {name!r} declined the call, and no other tool of that name can take it."
        )

    async def _check(
        self, use: Use, entry: Entry, args: dict[str, Any], context: ToolContext
    ) -> None:
        name, tool = entry.tool.name, entry.info()
        with self.runner.preparing(name, context):
            for plugin, check in self._checks:
                use.rule = f"{plugin.name}: hostcore_tool_check"
                # A copy, so that no hook can change what an earlier one has allowed.
                asked = {"name": name, "args": detached(args), "context": context, "tool": tool}
                if (answer := await threads.run(check, **asked)) is not None and not answer:
                    raise ToolRefusedError(
                        f"This call of {name!r} is refused by the plugin {plugin.name!r}. Do not "
                        "repeat it."
                    )

    def _serving(self, name: str, context: ToolContext) -> Awaitable[list[Entry]]:
        if not isinstance(name, str):
            raise ToolNotFoundError(f"A tool's name is text, not {name!r:.200}. Name a tool.")
        return (self._catalog.serving if self._catalog.has(name) else self._sought)(name, context)

    async def _sought(self, name: str, context: ToolContext) -> list[Entry]:
        with self.runner.preparing(name, context):
            return await self._catalog.serving(name, context)

    async def _is_outdated(self, entry: Entry, context: ToolContext) -> bool:
        """A source may have given a remembered schema, which must not refuse what is now right."""
        name = entry.tool.name
        if self._catalog.has(name):
            return False
        with self.runner.preparing(name, context):
            await self._catalog.sources.recheck(entry)
            return entry not in await self._catalog.serving(name, context)

    async def _refusal(
        self, entry: Entry, args: dict[str, Any], context: ToolContext
    ) -> tuple[str, str] | None:
        """The rule that keeps this tool from the caller, and the reason in words."""
        tool = entry.tool
        if context.safe and not tool.safe:
            return "safe mode", "is not read-only, and safe mode is on. Use a read-only tool."
        if context.safe and not entry.is_read_only(args):
            reason = "is not read-only with these arguments, and safe mode is on."
            return "safe mode", f"{reason} Only read with it."
        if tool.interactive and context.on_ask is None:
            reason = "asks the user, and this caller has no user to ask."
            return "interactive", f"{reason} Use another tool."
        if tool.available:
            with self.runner.preparing(tool.name, context):
                if not await self._availability.among([entry]):
                    reason = "is not available now. Use another tool, or try again later."
                    return "available", reason
        return None

    async def batch(
        self, calls: Iterable[tuple[str, Mapping[str, Any] | None]], context: ToolContext
    ) -> list[Any]:
        async def outcome(name: str, args: Mapping[str, Any] | None) -> Any:
            try:
                return await self.call(name, args, context)
            except Exception as error:
                return error

        results: list[Any] = []
        together: list[tuple[str, Mapping[str, Any] | None]] = []

        async def finish_reads() -> None:
            results.extend(await asyncio.gather(*(outcome(*call) for call in together)))
            together.clear()

        for name, args in calls:
            if await self._may_overlap(name, args, context):
                together.append((name, args))
            else:
                await finish_reads()
                results.append(await outcome(name, args))
        await finish_reads()
        return results

    async def _may_overlap(
        self, name: str, args: Mapping[str, Any] | None, context: ToolContext
    ) -> bool:
        try:
            self._env.policy.enforce("tool", name)
            entries = await self._serving(name, self._uses.context(context))
            checked = _arguments(name, args)
            return all(not e.tool.interactive and e.is_read_only(checked) for e in entries)
        except Exception:
            return False  # The call itself will say why.


def _arguments(name: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if given is None or isinstance(given, Mapping):
        return dict(given or ())
    raise ToolArgumentsError(
        f"The arguments of the tool {name!r} must be an object of names and values, not a "
        f"{type(given).__name__}."
    )


async def _ask_guards(outer: Limits, limits: Limits, entry: Entry, args: dict[str, Any]) -> None:
    tool = entry.info()
    is_safe = tool.safe and entry.is_read_only(args)
    for guard, givers in limits.guards:
        call = PendingCall(tool, dict(args), is_safe, None if givers is outer else outer.caller)
        # A guard may use tools to decide. It has its giver's rights, and is not asked itself.
        if not await givers.run(guard, call):
            raise ToolRefusedError(f"This call of {tool.name!r} is not allowed. Do not repeat it.")
