"""`SyncEnv`: one generic proxy over one background event loop."""

from __future__ import annotations

import asyncio
import atexit
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, Self

from hostcore._listeners import log
from hostcore._settings.store import SettingsStore
from hostcore_hookspecs.errors import HostcoreError

if TYPE_CHECKING:
    from ._sync_members import SyncMembers
else:
    SyncMembers = object

_start_lock = threading.Lock()
_unclosed: set[SyncEnv] = set()


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """The background loop. A fork's child has its parent's, but not the thread that runs it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="hostcore-sync", daemon=True).start()
    return loop


def _run(action: Callable[[], Any]) -> Any:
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
    return kind is not SettingsStore and any(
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


def _target(value: Any) -> Any:
    return value._target if isinstance(value, Proxy) else value


def _blocking(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        named = {name: _target(value) for name, value in kwargs.items()}
        return _run(lambda: method(*map(_target, args), **named))

    return call


class Proxy:
    """An object of the background loop, whose async members are called without `await`."""

    def __init__(self, target: Any) -> None:
        self._target = target

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            value = _run(lambda: getattr(self._target, name))
            if inspect.isroutine(value):
                value = vars(self)[name] = _blocking(value)
            return value

        def __setattr__(self, name, value):
            if name[0] == "_":
                vars(self)[name] = value
            else:
                _run(lambda: setattr(self._target, name, _target(value)))

    def __dir__(self) -> list[str]:
        return dir(self._target)

    def __repr__(self) -> str:
        return repr(self._target)

    def __eq__(self, other: object) -> bool:
        return bool(self._target == _target(other))

    def __hash__(self) -> int:
        return hash(self._target)

    def __iter__(self) -> Iterator[Any]:
        iterator = aiter(self._target)
        try:
            while True:
                yield _run(lambda: anext(iterator))
        except StopAsyncIteration:
            return

    def __enter__(self) -> Any:
        return _run(self._target.__aenter__)

    def __exit__(self, *error: object) -> Any:
        return _run(lambda: self._target.__aexit__(*error))


class SyncEnv(Proxy, SyncMembers):
    """An `Env` whose members are used without `await`, from any thread."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # Safe from any thread, and read too often to pay for a trip to the loop.
        vars(self).update(settings=env.settings, folder=env.folder)
        self._process = os.getpid()
        self._closing = asyncio.Lock()
        _unclosed.add(self)

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def ready(self) -> Self:
        """This Env, once its settings are whole."""
        return self

    def close(self) -> None:
        """Let go of the Env, once however often this is called."""
        _run(self._close)

    async def _close(self) -> None:
        async with self._closing:
            if self in _unclosed or self._target.closed:
                await self._target.close()
                _unclosed.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_sync(open_env: Callable[[], Any]) -> SyncEnv:
    return SyncEnv(_target(_run(open_env)))


@atexit.register
def _close_the_rest() -> None:
    for env in [env for env in _unclosed if env._process == os.getpid()]:
        try:
            env._target.settings_store.save()
            env.close()
        except Exception as error:
            log.error("Closing %r at exit failed: %s", env, error)
