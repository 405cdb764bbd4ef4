"""The blocking form of the contract's Protocols: one generic proxy over one background loop.

`_members.pyi` spells out its types.
"""

import asyncio
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar

from .errors import HostcoreError

__all__ = ["Proxy", "awaited_as", "blocks", "run_blocking", "unproxied"]

_F = TypeVar("_F", bound=Callable[..., Any])
_start_lock = threading.Lock()


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """The background loop. A fork's child has its parent's, but not the thread that runs it."""
    if sys.platform == "win32":  # Jupyter, for one, asks for a loop that can start no process.
        loop = asyncio.ProactorEventLoop()
    else:
        loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="hostcore-sync", daemon=True).start()
    return loop


def run_blocking(action: Callable[[], Any]) -> Any:
    """Do `action` on the background loop, await what it gives, and hand that over."""
    with _start_lock:
        loop = _loop_of(os.getpid())
    if asyncio._get_running_loop() is loop:
        return _without_waiting(action())

    async def perform() -> tuple[Any, BaseException | None]:
        try:
            result = action()
            return (await result if _is_pending(result) else result), None
        except (SystemExit, KeyboardInterrupt, StopAsyncIteration) as error:
            # Raised in a task, the first two would stop the loop that every caller shares.
            return None, error

    future = asyncio.run_coroutine_threadsafe(perform(), loop)
    try:
        result, error = future.result()
    finally:
        future.cancel()
    if error:
        raise error
    return _proxied(result)


def _is_pending(value: object) -> bool:
    return inspect.isawaitable(value) and not isinstance(value, asyncio.Task)


def _without_waiting(result: Any) -> Any:
    if inspect.iscoroutine(result):
        result.close()
        raise HostcoreError(
            "A listener or async tool runs on the Env's own loop, and cannot wait for it. Await "
            "the async Env there instead, such as `context.env`."
        )
    return _proxied(result)


@cache
def _has_async_members(kind: type) -> bool:
    """Whether it needs a proxy. One with `close_sync` has blocking members of its own."""
    return not hasattr(kind, "close_sync") and any(
        inspect.iscoroutinefunction(member)
        or inspect.isasyncgenfunction(member)
        or name == "__anext__"
        for base in kind.__mro__[:-1]
        for name, member in vars(base).items()
    )


def _proxied(value: Any) -> Any:
    is_list = type(value) is list and bool(value)
    kind: type = type(value[0] if is_list else value)
    if not _has_async_members(kind):
        return value
    return [_proxied(item) for item in value] if is_list else Proxy(value)


def unproxied(value: Any) -> Any:
    return value._target if isinstance(value, Proxy) else value


def blocks(method: _F) -> _F:
    """Mark a thread-safe member that may wait, which a proxy then keeps off the shared loop."""
    method.__dict__["hostcore_blocks"] = True
    return method


def awaited_as(twin: Callable[..., Any]) -> Callable[[_F], _F]:
    """Mark a method that may block the loop. A proxy awaits its async `twin` instead."""

    def mark(method: _F) -> _F:
        method.__dict__["hostcore_twin"] = twin
        return method

    return mark


def _blocking(method: Callable[..., Any]) -> Callable[..., Any]:
    if hasattr(method, "hostcore_blocks"):
        return method
    twin = getattr(method, "hostcore_twin", None)

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        named = {name: unproxied(value) for name, value in kwargs.items()}
        can_wait = twin and asyncio._get_running_loop() is not _loop_of(os.getpid())
        chosen = twin.__get__(method.__self__) if twin and can_wait else method  # type: ignore[attr-defined]
        return run_blocking(lambda: chosen(*map(unproxied, args), **named))

    return call


class Proxy:
    """An object of the background loop, whose async members are called without `await`."""

    def __init__(self, target: Any) -> None:
        self._target = target

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            value = run_blocking(lambda: getattr(self._target, name))
            if inspect.isroutine(value):
                value = vars(self)[name] = _blocking(value)
            return value

        def __setattr__(self, name, value):
            if name[0] == "_":
                vars(self)[name] = value
            else:
                run_blocking(lambda: setattr(self._target, name, unproxied(value)))

    def __dir__(self) -> list[str]:
        return dir(self._target)

    def __repr__(self) -> str:
        return repr(self._target)

    def __eq__(self, other: object) -> bool:
        return bool(self._target == unproxied(other))

    def __hash__(self) -> int:
        return hash(self._target)

    def __iter__(self) -> Iterator[Any]:
        iterator = aiter(self._target)
        try:
            while True:
                yield run_blocking(lambda: anext(iterator))
        except StopAsyncIteration:
            return

    def __enter__(self) -> Any:
        return run_blocking(self._target.__aenter__)

    def __exit__(self, *error: object) -> Any:
        return run_blocking(lambda: self._target.__aexit__(*error))
