"""The path that every use takes: deny lists on the way in, filters and listeners on the way out."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, Token, copy_context
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Self

from hostcore import (
    Activity,
    Env,
    HostcoreError,
    NotFoundError,
    PluginError,
    PluginInfo,
    PolicyError,
    Principal,
    RefusedError,
    ResultWithheldError,
    Server,
    ToolContext,
    Usage,
    resolve,
    threads,
)
from hostcore.masking import masked, masked_data
from hostcore.tree import detached
from hostcore_hookspecs.uses import Observer, UseKind

from .errors import failure, raise_masked, reworded
from .listeners import Listener, is_listening

if TYPE_CHECKING:
    from hostcore_hookspecs.api.telemetry import Traces

log = logging.getLogger("hostcore")

_BUSY = 1000
_PATIENCE_SECONDS = 30
_UNWIND_SECONDS = 2

_running: ContextVar[Use | None] = ContextVar("use", default=None)
_as_json = json.JSONEncoder(ensure_ascii=False, skipkeys=True, default=lambda _: None).encode


@cache
def _system_user() -> Principal:
    """The account that runs this process, from the system, since anyone can set a variable."""
    if sys.platform == "win32":
        return Principal(os.getlogin())
    import grp
    import pwd

    name, groups = str(os.getuid()), []
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    for number in dict.fromkeys((os.getgid(), *os.getgroups())):
        with suppress(KeyError):
            groups.append(grp.getgrgid(number).gr_name)
    return Principal(name, tuple(groups))


def _checked(principal: object) -> Principal:
    if isinstance(principal, Principal) and not isinstance(principal.groups, str):
        return principal
    raise TypeError(f"A principal is a Principal(id, [group, ...]), not {principal!r:.200}.")


def _broken(env: Env, hooks: list[tuple[PluginInfo, Any]]) -> PluginInfo | None:
    """A plugin that failed to load, among those that have a hook."""
    owners = {plugin.name for plugin, _ in hooks}
    plugins = env.plugins() if owners else ()
    return next((p for p in plugins if p.name in owners and p.status == "failed"), None)


def _traces(env: Env) -> Traces | None:
    if "opentelemetry.trace" in sys.modules or any(name[:5] == "OTEL_" for name in os.environ):
        from hostcore_hookspecs.api.telemetry import Traces

        return env.service(Traces, None)
    return None


class UsePath:
    """The `Uses` service of one Env."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.enforce = lru_cache(4096)(env.policy.enforce)  # It remembers only what passes.
        self.unfinished: set[Use] = set()
        filters = env.hook_callers("hostcore_result_filter")
        self.filters = sorted(filters, key=lambda pair: pair[0].root == "overlay")
        self.broken_check = _broken(env, env.hook_callers("hostcore_tool_check"))
        self.broken_filter = _broken(env, filters)
        self.plain = ToolContext(
            env=env, principal=_system_user(), client=env.options["client_name"]
        )
        self.listeners: list[Listener] = []
        for plugin, hook in env.hook_callers("hostcore_activity"):
            try:
                self.listeners.append(Listener(env, plugin, resolve(hook)))
            except HostcoreError as error:
                env.report(f"{error} It hears of no activity.")
        self.hearing_all = [listener for listener in self.listeners if not listener.for_clients]
        is_heard = self.listeners if self.plain.client else self.hearing_all
        is_watched = is_heard or self.filters or self.broken_check
        self._unwatched = None if is_watched else UnwatchedUse(self.plain)
        self.observers: list[Observer] = []
        self.traces = _traces(env)
        if self.traces:
            self.observe(self.traces.observe)

    def observe(self, observer: Observer) -> None:
        self.observers.append(observer)
        self._unwatched = None

    def note_change(
        self, name: str, server: str, details: Mapping[str, Any], rule: str | None = None
    ) -> None:
        who = _system_user(), self.plain.client, None
        record = Activity(time.time(), "change", name[:2000], server, *who, "ok", args=details)
        for listener in self.listeners:
            listener.tell(record._replace(outcome="refused", rule=rule) if rule else record)

    def context(self, given: ToolContext | None = None) -> ToolContext:
        use = _running.get()
        outer = use.context if use else None
        if given is None:
            given = outer or self.plain
        elif not isinstance(given, ToolContext):
            raise TypeError(f"context takes a ToolContext, not a {type(given).__name__}.")
        if given is self.plain and use is None:
            return given
        named = None if given is self.plain else given
        principal, client = (named.principal, named.client) if named else (None, None)
        if given.call and given.call.asker:  # A tool's own context, wherever it has been taken.
            principal = given.call.asker.principal
        elif use and not (use.has_ended and principal):  # An inner call is never someone else's.
            if principal and principal != use.context.principal:
                client = None  # That of whoever the context was made for.
            principal = use.context.principal
        principal = _checked(principal or self.plain.principal)
        inherited = outer and outer.principal == principal and outer.client
        client = client or inherited or ("model" if given.from_model else self.plain.client)
        if use and not use.has_ended and given.session_id is None and use.context.session_id:
            # Or what a tool uses without its context would share one state with every client.
            agent_id = given.agent_id or use.context.agent_id
            given = given.changed(session_id=use.context.session_id, agent_id=agent_id)
        if given.env is self.env and given.principal is principal and given.client == client:
            return given
        return given.changed(env=self.env, principal=principal, client=client)

    def hides(
        self,
        kind: UseKind,
        name: str,
        context: ToolContext | None = None,
        server: Server | None = None,
        aliases: Sequence[str] = (),
    ) -> bool:
        return False

    def redacted(self, value: Any) -> Any:
        return masked_data(value)

    def begin(
        self,
        kind: UseKind,
        name: str,
        args: Mapping[str, Any] | None = None,
        context: ToolContext | None = None,
        *,
        filtered: bool = True,
    ) -> Use | UnwatchedUse:
        if context is self.plain and self._unwatched and filtered and _running.get() is None:
            if isinstance(name, str):
                self.enforce(kind, name)
            return self._unwatched
        return Use(self, kind, name, args, self.context(context), filtered)

    def wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Block for `work`. If this thread is the Env's loop, another loop has to run it."""
        loop, limited = self.env.loop, asyncio.wait_for(work, _PATIENCE_SECONDS)
        if loop.is_running() and asyncio._get_running_loop() is not loop:
            return asyncio.run_coroutine_threadsafe(limited, loop).result()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, asyncio.run, limited).result()

    async def hostcore_drain(self, final: bool) -> None:
        """Wait until the listeners have heard of every use that has ended, or is about to."""
        deadline = time.monotonic() + _UNWIND_SECONDS
        while final and self.unfinished and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        for listener in self.listeners:
            listener.wake()
            if (
                listener.task
                and (await asyncio.wait([listener.task], timeout=_PATIENCE_SECONDS))[1]
            ):
                listener.task.cancel()
                listener.waiting.clear()
                self.env.report(f"The plugin {listener.name!r} hangs, and misses some activity.")


class UnwatchedUse:
    """What a program's own uses share while nothing filters or hears them, at next to no cost."""

    server = rule = usage = size = None
    running = is_heard = is_declared = False

    def __init__(self, context: ToolContext) -> None:
        self.context = context

    def __enter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            raise_masked(error)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            raise_masked(error)

    def check(self, args: object = None, aliases: object = (), safe: bool = False) -> None:
        pass

    async def admit(self) -> None:
        pass

    def admit_sync(self) -> None:
        pass

    async def result(self, value: Any, *, measure: bool = True) -> Any:
        return value

    def result_sync(self, value: Any) -> Any:
        return value


class Use:
    """One use on the path. The Protocol of this name documents its members."""

    server: Server | None = None
    rule: str | None = None
    usage: Usage | None = None
    running = has_ended = is_declared = False
    _endings: list[Callable[[Activity], None]] | tuple[()] = ()
    size: int | None = None
    _token: Token[Use | None] | None = None

    def __init__(
        self,
        path: UsePath,
        kind: UseKind,
        name: str,
        args: Any,
        context: ToolContext,
        filtered: bool,
    ) -> None:
        self.context = context
        self._path = path
        self._kind = kind
        self._name = name
        self._args = args
        self._is_filtered = filtered
        self._filters = path.filters if filtered and not path.broken_filter else ()
        self._broken = (filtered and path.broken_filter) or (kind == "tool" and path.broken_check)
        listeners = path.listeners if context.client else path.hearing_all
        self._listeners = () if is_listening.get() else listeners
        self.is_heard = bool(self._listeners)

    def _enter(self) -> None:
        if self.context is not self._path.plain:
            self._token = _running.set(self)
        self._began = time.time(), time.perf_counter()
        if observers := self._path.observers:
            self._endings = [each(self, self._kind, self._name, self._args) for each in observers]
        if self._listeners:
            self._args = dict(self._args) if isinstance(self._args, Mapping) else None
            with suppress(RecursionError):  # As they were sent, whoever changes them later.
                self._args = detached(self._args)
            self._path.unfinished.add(self)
        if isinstance(self._name, str):
            self._path.enforce(self._kind, self._name)
        if self._broken:
            name, reason = self._broken.name, self._broken.reason
            raise PolicyError(
                f"The {self._kind} {self._name!r:.200} is refused, since a plugin that guards it "
                f"is broken. {reason} Mend it, or run `hostcore plugins disable {name}`.",
                rule=f"{name}: failed to load",
            )

    def __enter__(self) -> Self:
        try:
            self._enter()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    async def __aenter__(self) -> Self:
        try:
            self._enter()
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        shown = error
        try:
            if self._filters and isinstance(error, Exception):
                shown = self._blocking(self._filtered_error(error))
        finally:
            self._leave(error, shown)
        if shown and shown is not error:
            raise shown from None
        if error and self._is_filtered:
            raise_masked(error)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        shown = error
        try:
            if self._filters and isinstance(error, Exception):
                shown = self._withheld("its filters were stopped")  # If this wait is cancelled.
                shown = await self._filtered_error(error)
        finally:
            self._leave(error, shown)
        if shown and shown is not error:
            raise shown from None
        if error and self._is_filtered:
            raise_masked(error)
        if self._listeners and any(len(each.waiting) > _BUSY for each in self._listeners):
            await asyncio.sleep(0)  # Calls that never wait would otherwise leave them no turn.

    def check(self, args: object = None, aliases: object = (), safe: bool = False) -> None:
        pass

    async def admit(self) -> None:
        pass

    def admit_sync(self) -> None:
        pass

    async def result(self, value: Any, *, measure: bool = True) -> Any:
        value = self._masked(await self._filtered(value) if self._filters else value)
        return self._measured(value) if measure else value

    def result_sync(self, value: Any) -> Any:
        value = self._blocking(self._filtered(value)) if self._filters else value
        return self._measured(self._masked(value))

    def _masked(self, value: Any) -> Any:
        # A tool's result may be for another tool, so it is masked when it is made ready to read.
        return masked_data(value) if self.context.from_model and self._kind != "tool" else value

    def _measured(self, value: Any) -> Any:
        if self._listeners:
            with suppress(Exception):  # It has no JSON form.
                self.size = len(value if isinstance(value, str | bytes) else _as_json(value))
        return value

    def _blocking(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            return self._path.wait(work)
        except TimeoutError:
            raise self._withheld(f"the filters took over {_PATIENCE_SECONDS} s") from None

    def _withheld(self, why: str, fix: str = "Tell the plugin's author.") -> ResultWithheldError:
        subject = f"The result of the {self._kind} {self._name!r:.200}"
        return ResultWithheldError(f"{subject} is withheld: {why}. {fix}")

    async def _filtered(self, value: Any) -> Any:
        for plugin, hook in self._filters:
            try:
                hook = await threads.resolved(hook)
            except PluginError as error:  # It has not seen the result, so it cannot quote it.
                raise self._withheld("its filter cannot be loaded", str(error)) from None
            try:
                new = await threads.run(
                    hook, kind=self._kind, name=self._name, result=value, context=self.context
                )
            except (Exception, SystemExit) as error:
                # Its message may quote the result, so only --verbose shows that.
                log.debug("The filter of the plugin %r failed.", plugin.name, exc_info=True)
                why = f"the filter of the plugin {plugin.name!r} raised {type(error).__name__}"
                if asyncio.get_running_loop() is not self._path.env.loop:
                    why += " off the Env's loop, which this call blocks (make it in a thread)"
                raise self._withheld(why) from None
            value = value if new is None else new
        return value

    async def _filtered_error(self, error: Exception) -> Exception:
        """`error`; or, if a filter changes its text or the `result` that it carries, a copy."""
        carried = getattr(error, "result", None) if isinstance(error, HostcoreError) else None
        if isinstance(error, ResultWithheldError):
            return error
        try:
            text = str(await self._filtered(str(error)))
            result = carried and await self._filtered(carried)
        except ResultWithheldError as withheld:
            return withheld
        if text == str(error) and result is carried:
            return error
        if result is carried:  # A filter that knows only text would miss the same words in it.
            result = None
        copy = reworded(error, text, is_refusal=bool(self.rule))
        vars(copy).update({"result": result} if carried else {})
        return copy

    def _leave(self, error: BaseException | None, shown: BaseException | None) -> None:
        self.has_ended = True
        if self._token:
            with suppress(ValueError):  # A generator that was closed in another task.
                _running.reset(self._token)
        if not (self._listeners or self._endings):
            return
        self._path.unfinished.discard(self)
        context, (began, ticks), outer = self.context, self._began, _running.get()
        is_refusal = self.rule or isinstance(error, RefusedError | NotFoundError)
        refused = isinstance(error, Exception) and is_refusal and not self.running
        record = Activity(
            began,
            self._kind,
            str(self._name)[:2000],
            self.server and self.server.name,
            context.principal or _system_user(),
            context.client,
            context.session_id or (outer.context.session_id if outer else None),
            "refused" if refused else "failed" if error else "ok",
            (getattr(error, "rule", None) or self.rule) if refused else None,
            failure(error, masked(str(shown)), with_frames=not refused) if error else None,
            time.perf_counter() - ticks,
            self.size,
            self._args,
            self.usage,
        )
        for end in self._endings:
            end(record)
        for listener in self._listeners:
            listener.tell(record)
