"""Running a call that has been admitted: its limits, its context, its time and how it fails."""

from __future__ import annotations

import asyncio
import inspect
import math
import time
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias, TypeVar

from hostcore import (
    Cancellation,
    HostcoreError,
    ToolCancelledError,
    ToolContext,
    ToolError,
    ToolTimeoutError,
    threads,
)
from hostcore.stdout import owns_process
from hostcore_hookspecs.api.tools import Guard

from . import EVENTS
from .catalog import Entry
from .iterators import SCALARS, drained, drained_off_loop, is_small
from .results import failure

if TYPE_CHECKING:
    from hostcore import Env


# Outermost first, each with the limits of whoever gave it.
_Guards = tuple[tuple[Guard, "Limits"], ...]


class Limits(NamedTuple):
    """The safe mode and guards that the running tool `caller` is under."""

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


NO_LIMITS = Limits()
in_force: ContextVar[Limits] = ContextVar("limits", default=NO_LIMITS)


def inherited_limits(context: ToolContext) -> Limits:
    """The limits in force. A tool may drop its context, or take it to a thread of its own."""
    ambient = in_force.get()
    carried: Limits = context.call.limits if context.call else NO_LIMITS
    if carried is NO_LIMITS or carried is ambient:
        return ambient
    return carried.narrowed(ambient.safe, ambient.guards, ambient.caller or carried.caller)


Reason: TypeAlias = Literal["timeout", "cancelled", "closed"]

# How long a stopped tool may clean up, or ignore the stop, before it is interrupted again.
_GRACE = 2

_innermost: ContextVar[Watch | None] = ContextVar("watch", default=None)


class StoppedError(Exception):
    """What a watched block raises once it has been interrupted, however it then ended."""


class Watch:
    """A `with` block that is interrupted at its caller's `deadline`, or after `timeout`.

    `leader` is the watch of the tool that passed its own deadline on. That tool's end stops the
    block, so here the leader's time is only told, and not enforced.
    """

    reason: Reason | None = None
    may_block = False  # Whether it runs somebody's async tool.
    _cancels = _holds = 0
    _held_since = 0.0

    def __init__(
        self,
        watchdog: Watchdog,
        signal: Cancellation | None,
        deadline: float,
        timeout: float,
        leader: Watch | None,
    ) -> None:
        task = asyncio.current_task()
        assert task
        self.deadline = deadline
        self.began = time.monotonic()
        self.expiry = expiry = self.began + timeout
        self.due = deadline if deadline < expiry else expiry
        self._watchdog = watchdog
        self._signal = signal
        self._leader = leader
        self._task = task
        self._outer = _innermost.get() or leader
        self._already = task.cancelling()

    def __enter__(self) -> Self:
        _innermost.set(self)
        self._watchdog.watches.add(self)
        self._watchdog.wake_by(self.due)
        if self._signal:
            self._signal.callbacks.add(self._cancel_from_any_thread)
            if self._signal.cancelled:
                self._cancel_from_any_thread()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._watchdog.watches.discard(self)
        if self._signal:
            self._signal.callbacks.discard(self._cancel_from_any_thread)
        _innermost.set(self._outer)
        self._outer = None  # Or tasks that are left behind could keep a growing chain of these.
        if self.reason or (error and not isinstance(error, Exception)):
            self._watchdog.abandoned_since = min(self._watchdog.abandoned_since, self.began)
        if self.reason and not isinstance(error, KeyboardInterrupt | GeneratorExit):
            raise asyncio.CancelledError if self.cancelled_by_caller() else StoppedError

    @property
    def is_running(self) -> bool:
        return self in self._watchdog.watches

    def is_stopped(self) -> bool:
        """Whether nobody waits for its work any more. Any thread may ask."""
        return self.reason is not None or self not in self._watchdog.watches

    @property
    def is_overdue(self) -> bool:
        is_cancelled = self.reason is not None or self._task.cancelling() > self._already
        return is_cancelled or self.due <= time.monotonic()

    @property
    def is_ignored(self) -> bool:
        """Whether it has run on past its timeout and two graces."""
        return self.reason == "timeout" and self._cancels > 2

    @property
    def end(self) -> float:
        """When its time is up, unless a person takes longer yet."""
        held = time.monotonic() - self._held_since if self._holds else 0
        return min(
            self.deadline, self.expiry + held, self._leader.end if self._leader else math.inf
        )

    @contextmanager
    def waiting_for_user(self) -> Iterator[None]:
        """Pause the timeouts of the tools that led to this call. Deadlines go on."""
        held, outer = [], self._outer
        while outer and outer.is_running and outer._task.get_loop() is self._task.get_loop():
            outer._hold(1)
            held.append(outer)
            outer = outer._outer
        try:
            yield
        finally:
            for outer in held:
                outer._hold(-1)

    def _hold(self, change: int) -> None:
        now = time.monotonic()
        if self._holds:
            self.expiry += now - self._held_since
        self._holds, self._held_since = self._holds + change, now
        if self.is_running and not self.reason:
            self.due = self.deadline if self._holds else min(self.deadline, self.expiry)
            self._watchdog.wake_by(self.due)

    def _cancel_from_any_thread(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, and the call with it.
            self._task.get_loop().call_soon_threadsafe(self.stop, "cancelled")

    def stop(self, reason: Reason) -> None:
        if self.is_running and not self.reason:
            self.interrupt(reason)
            self._watchdog.wake_by(self.due)

    def interrupt(self, reason: Reason) -> None:
        self.reason = self.reason or reason
        self.due = time.monotonic() + _GRACE
        self._cancels += 1
        self._task.cancel()

    def cancelled_by_caller(self) -> bool:
        """Take back our own interruptions, and say whether another's remains."""
        while self._cancels:
            self._cancels -= 1
            self._task.uncancel()
        return self._task.cancelling() > self._already


class Watchdog:
    """The one timer of all running calls, since a timer each costs more than a quick call."""

    def __init__(self) -> None:
        self.watches: set[Watch] = set()
        self.abandoned_since = math.inf  # When the first block began that was interrupted.
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf

    def wake_by(self, due: float) -> None:
        if due < self._due:
            self._disarm()
            self._due = due
            # Without the caller's variables, which it would keep alive long after the call.
            self._timer = asyncio.get_running_loop().call_later(
                due - time.monotonic(), self._fire, context=Context()
            )

    def _disarm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._due, self._timer = math.inf, None

    def _fire(self) -> None:
        self._disarm()
        now = time.monotonic()
        for watch in self.watches:
            if watch.due <= now:
                watch.interrupt("timeout")
        self.wake_by(min((watch.due for watch in self.watches), default=math.inf))

    def close(self) -> None:
        self._disarm()
        for watch in self.watches:
            watch.stop("closed")
            self.abandoned_since = min(self.abandoned_since, watch.began)


_T = TypeVar("_T")


class Call:
    """A running call, as its context's methods reach it. `deadline` is the tool's own."""

    def __init__(
        self, env: Env, entry: Entry, asker: ToolContext, limits: Limits, watch: Watch
    ) -> None:
        self.asker: ToolContext | None = asker
        self.cancellation = Cancellation()
        self.limits = limits
        self.watch = watch
        self.deadline = end if (end := watch.end) < math.inf else None
        self._env = env
        self._entry = entry
        self._loop = asyncio.get_running_loop()

    def _on_loop(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def postponed(self, deadline: float) -> float:
        return self.watch.end if deadline == self.deadline else deadline

    def status_set(self, status: Any) -> None:
        self._entry.status = status
        payload = {"tool": self._entry.info()}
        self.notify(EVENTS.emit, self._env, "TOOL_STATUS_CHANGED", payload)

    def notify(self, listener: Callable[..., object], *values: Any) -> None:
        if not self._on_loop():
            with suppress(RuntimeError):  # An abandoned tool has outlived the loop.
                self._loop.call_soon_threadsafe(self.notify, listener, *values)
        elif not self._env.closed and inspect.iscoroutine(outcome := listener(*values)):
            self._env.create_task(outcome)

    def wait(self, work: Awaitable[_T]) -> _T:
        if self._on_loop():
            getattr(work, "close", lambda: None)()
            raise ToolError("An async tool must use `await` in place of context.wait.")

        async def awaited() -> _T:
            return await work

        future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        self.cancellation.callbacks.add(future.cancel)
        try:
            if self.cancellation.cancelled:
                future.cancel()
            return future.result()
        finally:
            self.cancellation.callbacks.discard(future.cancel)


_ON_TIMEOUT_SECONDS = 5


class Clock:
    """A tool's `timeout`, which the steps of one call share, and the seconds `left` of it."""

    timeout = left = math.inf
    has_run = is_extended = False


class Runner:
    """The runner of one Env's admitted calls, with their storage by session and agent."""

    def __init__(self, env: Env) -> None:
        self.watchdog = Watchdog()
        self.storage: dict[str | None, dict[str | None, dict[object, dict[str, Any]]]] = {}
        self._env = env

    def _watch(self, context: ToolContext, timeout: float) -> Watch:
        call, deadline, leader = context.call, context.deadline, None
        if call and isinstance(call, Call) and deadline == call.deadline:
            leader = call.watch if call.watch.is_running else None
            deadline = leader.deadline if leader else call.watch.end
        deadline = math.inf if deadline is None else deadline
        return Watch(self.watchdog, context.cancellation, deadline, timeout, leader)

    @contextmanager
    def step(self, name: str, context: ToolContext, clock: Clock | None = None) -> Iterator[Watch]:
        """A step before or after the tool, within its caller's limits and, if given, its own."""
        if clock and clock.is_extended:
            context = context.changed(deadline=None, call=None)
        watch = self._watch(context, clock.left if clock else math.inf)
        try:
            with watch:
                yield watch
        except StoppedError:
            if clock and watch.reason == "timeout":
                raise step_timeout(name, clock, watch.expiry <= watch.deadline) from None
            raise _stopped(name, watch.reason) from None
        finally:
            if clock:
                clock.left = watch.expiry - time.monotonic()

    @cached_property
    def _unblocker(self) -> object:
        from .program import Unblocker

        return Unblocker(self.watchdog, _innermost.get)

    def make_ready(self, entry: Entry) -> None:
        """Before the first call of a tool whose code has been imported."""
        is_others = entry.is_async and not (entry.is_hostcores or entry.tool.sandbox)
        entry.may_block = bool(is_others and owns_process() and self._unblocker)
        entry.is_ready = True

    async def run(
        self,
        entry: Entry,
        args: dict[str, Any],
        values: dict[str, Any],
        context: ToolContext,
        limits: Limits,
        clock: Clock,
    ) -> Any:
        tool, call = entry.tool, None
        allowed = None if context.deadline is None else context.remaining
        if allowed == 0 or (context.cancellation and context.cancelled):
            raise _stopped(tool.name, "timeout" if allowed == 0 else "cancelled")
        if clock.left <= 0:
            raise step_timeout(tool.name, clock, True)
        watch = self._watch(context, clock.left)
        watch.may_block, clock.has_run = entry.may_block, True
        if tool.sandbox or tool.on_timeout or entry.binder.takes_context:
            call = Call(self._env, entry, context, limits, watch)
            context = self._own_context(entry, context, call)
        token = None if limits is NO_LIMITS else in_force.set(limits)
        try:
            with watch:
                if tool.interactive:
                    with watch.waiting_for_user():
                        result = await self._started(entry, values, context, watch)
                else:
                    result = await self._started(entry, values, context, watch)
                if type(result) not in SCALARS and entry.is_async and not is_small(result):
                    result = await drained_off_loop(result, watch.is_stopped)
                return result
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            is_cancelled = isinstance(error, asyncio.CancelledError) and watch.cancelled_by_caller()
            if call and (is_cancelled or watch.reason):
                call.cancellation.cancel()
            if is_cancelled or isinstance(error, HostcoreError):
                raise
            if not watch.reason:
                raise failure(tool.name, error) from error
        finally:
            clock.left = watch.expiry - time.monotonic()
            if token:
                in_force.reset(token)
        is_own = allowed is None or clock.timeout <= allowed
        stopped = _stopped(tool.name, watch.reason, _when(clock, is_own), tool.sandbox)
        if watch.reason == "timeout" and tool.on_timeout:
            result = await _instead(stopped, limits.run(tool.on_timeout, args, context))
            clock.left, clock.is_extended = _ON_TIMEOUT_SECONDS, True
            return result
        raise stopped

    def _started(
        self, entry: Entry, args: dict[str, Any], context: ToolContext, watch: Watch
    ) -> Awaitable[Any]:
        if entry.tool.sandbox:
            from .sandbox.host import run_confined

            confined = entry.tool._replace(safe=entry.is_read_only(args))
            return run_confined(self._env, confined, args, context)
        work = entry.binder.bound(args, context)
        if not entry.is_async:
            return threads.in_thread(partial(_drained_here, work, watch))
        return _unless_stubborn(work(), watch) if entry.may_block else work()

    def _own_context(self, entry: Entry, context: ToolContext, call: Call) -> ToolContext:
        storage, name = None, entry.tool.storage
        if name:
            scope = self.storage.setdefault(context.session_id, {}).setdefault(context.agent_id, {})
            key = (entry.plugin.name, entry.tool.name if name is True else None, name)
            storage = scope.setdefault(key, {})
        return context.changed(
            call=call, storage=storage, cancellation=call.cancellation, deadline=call.deadline
        )


_stubborn: list[object] = []  # Kept alive, since collecting one would run it again.


@types.coroutine
def _unless_stubborn(work: Awaitable[Any], watch: Watch) -> Generator[Any, None, Any]:
    """`await work`, but leave it suspended for good if it keeps swallowing its timeout."""
    steps, thrown = work.__await__(), None
    while True:
        try:
            waiting = steps.throw(thrown) if thrown else steps.send(None)
        except StopIteration as end:
            return end.value
        finally:
            thrown = None
        try:
            yield waiting
        except BaseException as error:
            if watch.is_ignored:
                _stubborn.append(steps)
                raise
            thrown = error


def _drained_here(work: Callable[[], Any], watch: Watch) -> Any:
    """A sync tool's result, read in its own thread, which a database's cursor may insist on."""

    async def later(pending: Any) -> Any:
        value = await pending if inspect.isawaitable(pending) else pending
        return await drained_off_loop(value, watch.is_stopped)

    if type(result := work()) in SCALARS:
        return result
    if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
        return later(result)
    return result if is_small(result) else drained(result, watch.is_stopped)


def _when(clock: Clock, is_own: bool) -> str:
    """What was left of a caller's time is no figure that anyone has set, so it is not given."""
    return f"after {clock.timeout:g} s" if is_own else "at its deadline"


def step_timeout(name: str, clock: Clock, is_own: bool) -> ToolTimeoutError:
    """The error of a call whose time ran out while the tool itself was not running."""
    when = _when(clock, is_own and not clock.is_extended)
    if clock.has_run:
        return ToolTimeoutError(
            f"The tool {name!r} ran, but the call timed out {when}, while its result was being "
            "filtered or converted."
        )
    return ToolTimeoutError(
        f"The tool {name!r} did not run: the call timed out {when}, while the tool was being "
        "imported or the call checked."
    )


def _stopped(
    name: str, reason: Reason | None, when: str | None = None, is_confined: bool = False
) -> ToolError:
    """Without `when`, the tool never started."""
    if reason != "timeout":
        why = "its Env closed" if reason == "closed" else "it was cancelled"
        return ToolCancelledError(f"The call of the tool {name!r} was stopped: {why}.")
    if when is None:
        return ToolTimeoutError(f"The tool {name!r} did not run: its deadline is past.")
    done = (
        "It changed nothing in the project" if is_confined else "It may have done part of its work"
    )
    return ToolTimeoutError(f"The tool {name!r} timed out {when}. {done}.")


async def _instead(timeout: ToolError, on_timeout: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(_ON_TIMEOUT_SECONDS) as limit:
            result = await drained_off_loop(await on_timeout, limit.expired)
    except Exception as error:
        raise ToolTimeoutError(f"{timeout} Its on_timeout failed too: {error!r}") from error
    if result is None:
        raise timeout
    return result
