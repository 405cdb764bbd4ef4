"""The path that every use takes: who asks, and which rules, filters and listeners there are."""

from __future__ import annotations

import asyncio
import os
import sys
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from hostcore import (
    Activity,
    Env,
    HostcoreError,
    PluginInfo,
    PolicyError,
    Principal,
    Server,
    ToolContext,
    resolve,
)
from hostcore.masking import masked_data
from hostcore_hookspecs.uses import Observer, UseKind

from .audit import LOG_PLUGINS, audit_of
from .listeners import Listener, listening
from .use import PATIENCE_SECONDS, UnwatchedUse, Use, running_use

if TYPE_CHECKING:
    from hostcore_hookspecs.api.limits import Limits
    from hostcore_hookspecs.api.policy import PolicyRules, Target
    from hostcore_hookspecs.api.telemetry import Traces

_UNWIND_SECONDS = 2

_acting: ContextVar[ToolContext | None] = ContextVar("acting_for", default=None)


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

    rules: PolicyRules | None = None
    limits: Limits | None = None
    redact: Callable[[Any], Any] | None = None
    _unwatched: UnwatchedUse | None = None

    def __init__(self, env: Env) -> None:
        self.env = env
        self._store = env.settings_store
        self._revision = -1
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
        self.observers: list[Observer] = []
        self.traces = _traces(env)
        if self.traces:
            self.observe(self.traces.observe)

    def observe(self, observer: Observer) -> None:
        self.observers.append(observer)
        self._revision = -1

    @cached_property
    def target(self) -> type[Target]:
        from hostcore_hookspecs.api.policy import Target

        return Target

    @cached_property
    def _show_denied(self) -> str:
        from hostcore_hookspecs.api.policy import SHOW_DENIED

        return SHOW_DENIED

    def _follow(self) -> None:
        """Take up a change of the settings, or of the policy, which counts as one."""
        if (revision := self._store.revision) == self._revision:
            return
        env, entries, rules, limits = self.env, self.env.policy.entries, None, None
        if (has_rules := entries("rules")) or entries("redact"):
            from hostcore_hookspecs.api.policy import PolicyRules

            rules = env.service(PolicyRules)
        if entries("rate_limits") or self._store.get("limits.concurrent_calls"):
            from hostcore_hookspecs.api.limits import Limits

            limits = env.service(Limits)
        self.rules, self.limits = rules if has_rules else None, limits
        self.redact = rules.redact if rules else None
        self.enforce = lru_cache(4096)(env.policy.enforce)  # It remembers only what passes.
        self.audit = audit_of(env)
        self.hearing_all = [
            listener
            for listener in self.listeners
            if not listener.for_clients or (self.audit and listener.name in LOG_PLUGINS)
        ]
        is_heard = self.observers or (self.listeners if self.plain.client else self.hearing_all)
        is_checked = rules or limits or self.audit or self.filters or self.broken_check
        self._unwatched = None if is_heard or is_checked else UnwatchedUse(self.plain)
        self._revision = revision

    def note_change(
        self, name: str, server: str, details: Mapping[str, Any], rule: str | None = None
    ) -> None:
        who = _system_user(), self.plain.client, None
        record = Activity(time.time(), "change", name[:2000], server, *who, "ok", args=details)
        for listener in self.listeners:
            listener.tell(record._replace(outcome="refused", rule=rule) if rule else record)

    def backlog(self) -> int:
        listener = listening.get()
        return len(listener.waiting) if listener else 0

    def context(self, given: ToolContext | None = None) -> ToolContext:
        use = running_use.get()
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
        self._follow()
        if not self.rules:
            return False
        return self.denial(self.target(kind, name, server, tuple(aliases)), context) is not None

    def denial(self, target: Target, context: ToolContext | None = None) -> PolicyError | None:
        self._follow()
        if not (rules := self.rules):
            return None
        if context and context.extra.get(self._show_denied):
            return None
        context = self.context(context or _acting.get())
        if context.extra.get(self._show_denied):
            return None
        found = rules.verdicts(target, None, context.principal or _system_user())
        return found[0].error(target) if found and found[0].effect == "deny" else None

    @contextmanager
    def acting_for(self, context: ToolContext) -> Iterator[None]:
        token = _acting.set(context)
        try:
            yield
        finally:
            _acting.reset(token)

    def redacted(self, value: Any) -> Any:
        self._follow()
        return (self.redact or masked_data)(value)

    def begin(
        self,
        kind: UseKind,
        name: str,
        args: Mapping[str, Any] | None = None,
        context: ToolContext | None = None,
        *,
        filtered: bool = True,
    ) -> Use | UnwatchedUse:
        if self._store.revision != self._revision:
            self._follow()
        unwatched = self._unwatched
        if context is self.plain and unwatched and filtered and running_use.get() is None:
            if isinstance(name, str):
                self.enforce(kind, name)
            return unwatched
        return Use(self, kind, name, args, self.context(context), filtered)

    def wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Block for `work`. If this thread is the Env's loop, another loop has to run it."""
        loop, limited = self.env.loop, asyncio.wait_for(work, PATIENCE_SECONDS)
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
            if listener.task and (await asyncio.wait([listener.task], timeout=PATIENCE_SECONDS))[1]:
                listener.task.cancel()
                listener.waiting.clear()
                self.env.report(f"The plugin {listener.name!r} hangs, and misses some activity.")
