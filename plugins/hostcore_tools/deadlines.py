"""Stopping calls. One timer serves them all, since a timer each costs more than a quick call."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Literal, Self, TypeAlias

from hostcore import Cancellation

Reason: TypeAlias = Literal["timeout", "cancelled", "closed"]

# How long a stopped tool may clean up, or ignore the stop, before it is interrupted again.
_GRACE = 2

_innermost: ContextVar[Watch | None] = ContextVar("watch", default=None)


class StoppedError(Exception):
    """What a watched block raises once it has been interrupted, however it then ended."""


class Watch:
    """Interrupts a `with` block at its caller's `deadline`, or after `timeout` seconds of its own.

    `leader` is the watch of the tool that passed its own deadline on. That tool's end stops the
    block, so here the leader's time is only told, and not enforced.
    """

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
        self.reason: Reason | None = None
        self.deadline = deadline
        self._expiry = expiry = time.monotonic() + timeout
        self.due = deadline if deadline < expiry else expiry
        self._watchdog = watchdog
        self._signal = signal
        self._leader = leader
        self._task = task
        self._outer = _innermost.get() or leader
        self._already = task.cancelling()
        self._cancels = self._holds = 0
        self._held_since = 0.0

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
        if self.reason and not isinstance(error, KeyboardInterrupt | GeneratorExit):
            raise asyncio.CancelledError if self.cancelled_by_caller() else StoppedError

    @property
    def is_running(self) -> bool:
        return self in self._watchdog.watches

    @property
    def end(self) -> float:
        """When its time is up, unless a person takes longer yet."""
        held = time.monotonic() - self._held_since if self._holds else 0
        return min(
            self.deadline, self._expiry + held, self._leader.end if self._leader else math.inf
        )

    @contextmanager
    def for_a_person(self) -> Iterator[None]:
        """Meanwhile the timeouts of the tools that led here stand still. No deadline does."""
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
            self._expiry += now - self._held_since
        self._holds, self._held_since = self._holds + change, now
        if self.is_running and not self.reason:
            self.due = self.deadline if self._holds else min(self.deadline, self._expiry)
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
    def __init__(self) -> None:
        self.watches: set[Watch] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf

    def wake_by(self, due: float) -> None:
        if due < self._due:
            self._disarm()
            self._due = due
            self._timer = asyncio.get_running_loop().call_later(due - time.monotonic(), self._fire)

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
