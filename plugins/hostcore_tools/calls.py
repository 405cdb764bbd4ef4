"""A tool call's steps: finding it, safe mode, validation, rules, checks, guards, and the run."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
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
    ToolResult,
    ToolTimeoutError,
    Use,
    Uses,
    threads,
)
from hostcore.tree import detached
from hostcore_hookspecs.api.serve import check_session
from hostcore_hookspecs.hooks import Deferred

from .catalog import Availability, Catalog, Entry
from .freeing import free_gradually
from .iterators import IsStopped, drained_off_loop, is_small, never
from .results import (
    as_result,
    fitting_result,
    length,
    masked_result,
    redacted_result,
    redacted_value,
)
from .running import NO_LIMITS, Clock, Limits, Runner, inherited_limits, step_timeout

if TYPE_CHECKING:
    from hostcore import Env


# What the filters get for an error's text when the call's time is up.
_LAST_FILTER_SECONDS = 0.25
_LARGE_RESULT = 1_000_000  # Characters.


class _Timed:
    """A use whose filters, which also see an error's text, get no more than the call's time."""

    def __init__(self, use: Use, name: str, clock: Clock) -> None:
        self._use = use
        self._name = name
        self._clock = clock

    async def __aenter__(self) -> Use:
        if self._use.context.deadline is None:
            return await self._use.__aenter__()
        use: Use = await self._in_time(self._use.__aenter__(), None)
        return use

    def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> Awaitable[Any]:
        leaving = self._use.__aexit__(kind, error, trace)
        return self._in_time(leaving, error) if isinstance(error, Exception) else leaving

    async def _in_time(self, work: Awaitable[Any], error: Exception | None) -> Any:
        remaining, left = self._use.context.remaining, self._clock.left
        seconds = max(left if remaining is None else min(left, remaining), _LAST_FILTER_SECONDS)
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds) as limit:
                return await work
        except TimeoutError:
            if not limit.expired():
                raise
        # Its own text is unfiltered, and may be anything that the tool raised.
        if isinstance(error, ToolTimeoutError):
            raise ToolTimeoutError(
                f"The call of the tool {self._name!r:.200} timed out. It may have done part of its "
                "work."
            ) from None
        raise step_timeout(self._name, self._clock, remaining is None) from None


class Calls:
    """The steps between a tool's name and its run, for one Env."""

    def __init__(self, env: Env, uses: Uses, catalog: Catalog, availability: Availability) -> None:
        self.runner = Runner(env)
        self._env = env
        self._uses = uses
        self._checks = env.hook_callers("hostcore_tool_check")
        self._filters = env.hook_callers("hostcore_result_filter")
        self._catalog = catalog
        self._availability = availability

    async def call(
        self,
        name: str,
        given: Mapping[str, Any] | None,
        context: ToolContext,
        converted: bool = False,
    ) -> Any:
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        clock = Clock()
        entered: Any = self._uses.begin("tool", name, given, context)
        async with _Timed(entered, name, clock) if self._filters else entered as use:
            for may_retry in (True, False):
                try:
                    return await self._attempt(use, name, given, clock, may_retry, converted)
                except ToolOutdatedError:
                    use.running = clock.has_run = False
            raise ToolFailedError(f"The tool {name!r} keeps changing. List the tools again.")

    async def _attempt(
        self,
        use: Use,
        name: str,
        given: Mapping[str, Any] | None,
        clock: Clock,
        may_retry: bool,
        converted: bool,
    ) -> Any:
        context = use.context
        outer = inherited_limits(context)
        is_limited = outer is not NO_LIMITS or context.safe or context.guard is not None
        own = outer.within(name, context) if is_limited else outer
        if outer.safe:
            context = context.changed(safe=True)
        try:
            entries = self._catalog.at_once(name, context) or await self._serving(name, context)
        except Exception as error:
            use.server = getattr(error, "server", None)
            raise
        sent = given.copy() if type(given) is dict else _arguments(name, given)
        for entry in entries:
            tool, args = entry.tool, entry.renaming.restored(sent)
            use.server, use.running, use.is_declared = tool.server, False, entry.is_declared
            # A person may take any time to answer.
            default = not tool.interactive and self._catalog.default_timeout
            clock.timeout = clock.left = tool.timeout or default or math.inf
            if tool.read_only and not entry.is_ready:
                await self._load(entry, context, clock)
            may_refuse = context.safe or tool.interactive or tool.available
            if may_refuse and (refusal := await self._refusal(entry, args, context)):
                if entry is entries[-1]:
                    use.rule, reason = refusal
                    raise ToolRefusedError(f"The tool {name!r} {reason}")
                continue
            try:
                entry.validator.check(args)
                if not entry.is_ready:
                    if use.has_rules and (denial := self._uses.denial(entry.target, context)):
                        raise denial
                    await self._load(entry, context, clock)
                values = args if tool.sandbox else entry.binder.converted(args)
            except ToolArgumentsError:
                # Or the error would show the schema of a tool that is hidden from this caller.
                if use.has_rules and (denial := self._uses.denial(entry.target, context)):
                    raise denial from None
                if may_retry and await self._is_outdated(entry, context):
                    raise ToolOutdatedError(name) from None
                raise
            if use.has_rules:
                use.check(_for_rules(entry, args, values), entry.target.aliases, tool.safe)
            check_output = entry.output_check  # Compiled first: a bad one must cost no call.
            if tool.storage or tool.needs_session:
                use.rule = "needs a session"
                check_session(context.session_id, name)
            if self._checks:
                await self._check(use, entry, args, context, clock)
            if own.guards:
                with self.runner.step(name, context) as watch, watch.waiting_for_user():
                    use.rule = "guard"
                    await _ask_guards(outer, own, entry, args)
            use.rule = None
            if use.may_wait:
                with self.runner.step(name, context) as watch, watch.waiting_for_user():
                    await use.admit()
            use.running = True
            result = await self.runner.run(entry, args, values, context, own, clock)
            if result is NotImplemented:
                clock.has_run = False
                continue
            if tool.output_derived and not converted:
                entry.return_check.glance(self._env.report, result)
            if check_output or converted or self._filters or use.is_heard or use.redact:
                return await self._finished(use, entry, result, clock, converted)
            return result
        raise ToolFailedError(
            f"The tool {name!r} declined the call, and no other tool of that name can take it."
        )

    async def previewed(
        self, entry: Entry, args: dict[str, Any], context: ToolContext
    ) -> dict[str, Any]:
        """The arguments as rules would see them."""
        entry.validator.check(args)
        await self._load(entry, context, None)
        return _for_rules(entry, args, args if entry.tool.sandbox else entry.binder.converted(args))

    async def _load(self, entry: Entry, context: ToolContext, clock: Clock | None) -> None:
        """Import a static plugin's tool."""
        if isinstance(entry.tool.fn, Deferred):
            with self.runner.step(entry.tool.name, context, clock):
                await threads.resolved(entry.tool.fn)
        self.runner.make_ready(entry)

    async def _finished(
        self, use: Use, entry: Entry, value: Any, clock: Clock, converted: bool
    ) -> Any:
        """What the caller gets of the tool's `value`."""
        name, context = entry.tool.name, use.context

        async def aside(work: Callable[[Any, IsStopped], Any]) -> Any:
            if is_small(value, plain=True):  # A trip to a thread would take longer.
                return work(value, never)
            with self.runner.step(name, context, clock) as watch:
                return await threads.in_thread(lambda: work(value, watch.is_stopped))

        if entry.output_check:
            await aside(entry.output_check)
        returned = value
        # The path measures on the loop, which suits only a small value.
        is_measured = not (converted or use.redact) and is_small(value)
        if self._filters:
            with self.runner.step(name, context, clock) as watch:
                given, value = value, await use.result(value, measure=is_measured)
                if value is not given:
                    value = await drained_off_loop(value, watch.is_stopped)
        elif is_measured:
            await use.result(value)
        convert: Callable[..., ToolResult] = as_result
        if entry.output_check:
            convert = fitting_result
        elif entry.tool.output_derived and value is returned:  # A filter's value is not its fault.
            convert = partial(entry.return_check.converted, self._env.report)
        if use.redact and not converted:
            value = await aside(partial(redacted_value, use.redact))
        if converted:
            original = value
            if use.redact:
                value = await aside(partial(redacted_result, use.redact, convert))
            # A tool that passes a result on to another needs it whole.
            elif context.from_model and context.call is None:
                value = await aside(lambda given, stop: masked_result(convert(given, stop)))
            else:
                value = await aside(convert)
            size = length(value)
            use.size = size if use.is_heard else None
            if size > _LARGE_RESULT:
                free_gradually(original)
                free_gradually(value.structured)
        elif use.is_heard and not is_measured:
            with suppress(ToolFailedError):  # It has no JSON form, and may need none.
                use.size = length(await aside(as_result))
        return value

    async def _check(
        self, use: Use, entry: Entry, args: dict[str, Any], context: ToolContext, clock: Clock
    ) -> None:
        name, tool = entry.tool.name, entry.info()
        with self.runner.step(name, context, clock):
            for plugin, check in self._checks:
                use.rule = f"{plugin.name}: hostcore_tool_check"
                # A copy, so that no hook can change what an earlier one has allowed.
                asked = {"name": name, "args": detached(args), "context": context, "tool": tool}
                try:
                    answer = await threads.run(check, **asked)
                except SystemExit:  # It would end a server, or a command with the status 0.
                    answer = False
                except KeyError as error:
                    optional = tool.schema.get("properties", {}).keys() - args.keys()
                    if not (lacking := [key for key in optional if error.args == (key,)]):
                        raise
                    raise ToolArgumentsError(
                        f"The plugin {plugin.name!r} checks the argument {lacking[0]!r} of the "
                        f"tool {name!r}. Give it, and call again."
                    ) from error
                if answer is not None and not answer:
                    raise ToolRefusedError(
                        f"This call of {name!r} is refused by the plugin {plugin.name!r}. Do not "
                        "repeat it."
                    )

    def _serving(self, name: str, context: ToolContext) -> Awaitable[list[Entry]]:
        if not isinstance(name, str):
            raise ToolNotFoundError(f"A tool's name is text, not {name!r:.200}. Name a tool.")
        is_at_hand = self._catalog.look_for(name, context)
        return (self._catalog.serving if is_at_hand else self._sought)(name, context)

    async def _sought(self, name: str, context: ToolContext) -> list[Entry]:
        with self.runner.step(name, context):
            return await self._catalog.serving(name, context)

    async def _is_outdated(self, entry: Entry, context: ToolContext) -> bool:
        """A source may have given a remembered schema, which must not refuse what is now right."""
        name = entry.tool.name
        if self._catalog.has(name):
            return False
        with self.runner.step(name, context):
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
            with self.runner.step(tool.name, context):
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
            entries = await self._serving(name, context := self._uses.context(context))
            for entry in entries:
                if entry.tool.read_only and not entry.is_ready:
                    await self._load(entry, context, None)
            sent = _arguments(name, args)
            return all(
                not e.tool.interactive and e.is_read_only(e.renaming.restored(sent))
                for e in entries
            )
        except Exception:
            return False  # The call itself will say why.


def _for_rules(entry: Entry, args: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    filled = entry.defaults.filled(args)
    return filled if entry.tool.sandbox else entry.binder.as_received(filled, args, values)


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
