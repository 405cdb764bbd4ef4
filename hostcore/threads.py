"""Threads for sync code. An executor's would keep the process alive behind a call that hangs."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from hostcore_hookspecs.hooks import Deferred, resolve

__all__ = ["in_thread", "is_async", "on_loop", "resolved", "run", "wait_on_loop"]

_IDLE_SECONDS = 30

_T = TypeVar("_T")
_Job = tuple[Callable[[], Any], "asyncio.Future[tuple[Any, BaseException | None]]"]
_idle: list[SimpleQueue[_Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def is_async(function: Any) -> bool:
    function = resolve(function)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(function.__call__)


async def in_thread(work: Callable[[], Any]) -> Any:
    """What `work()` gives, awaited if need be. There is a thread for every call at once."""
    future = asyncio.get_running_loop().create_future()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="hostcore-call", daemon=True).start()
    variables = contextvars.copy_context()
    inbox.put((lambda: variables.run(work), future))
    result, error = await future
    if error:
        raise error
    return await result if inspect.isawaitable(result) else result


async def resolved(function: Callable[..., Any]) -> Callable[..., Any]:
    """`resolve`, with the import of a static plugin in a thread."""
    if isinstance(function, Deferred) and (preload := function.preload):
        await in_thread(lambda: preload(lambda: resolve(function)))
        function.preload = None  # So that the next time takes no trip.
    return resolve(function)


async def run(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call a plugin's function, sync or async, without blocking the loop."""
    function = await resolved(function)
    if is_async(function):
        return await function(*arguments, **named)
    return await in_thread(lambda: function(*arguments, **named))


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    """Await `work` on `loop`, from that loop or from another."""
    if asyncio.get_running_loop() is loop:
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def wait_on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    """`on_loop` for sync code in another thread. An interrupt cancels the work."""
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        try:
            _perform(*inbox.get(timeout=_IDLE_SECONDS), inbox)
        except Empty:
            # If it is no longer among the idle, a job is on its way.
            with suppress(ValueError):
                return _idle.remove(inbox)


def _perform(
    work: Callable[[], Any], future: asyncio.Future[Any], inbox: SimpleQueue[_Job]
) -> None:
    try:
        outcome: tuple[Any, BaseException | None] = work(), None
    except BaseException as error:
        outcome = None, error
    _idle.append(inbox)
    with suppress(RuntimeError):  # The loop has closed, so nobody waits.
        future.get_loop().call_soon_threadsafe(_settle, future, outcome)


def _settle(future: asyncio.Future[Any], outcome: object) -> None:
    if not future.done():
        future.set_result(outcome)
