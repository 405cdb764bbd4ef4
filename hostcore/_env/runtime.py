"""The parts of a running Env: its members and services, its events, and its lifetime."""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping
from functools import partial
from types import MethodType
from typing import Any, TypeVar

from hostcore._listeners import Listeners, log
from hostcore._loading.registry import Registry
from hostcore._settings.store import SettingsStore
from hostcore.text import did_you_mean
from hostcore_hookspecs.errors import CloseError, EnvClosedError, NotFoundError, PluginError
from hostcore_hookspecs.hooks import resolve
from hostcore_hookspecs.records import Events, Extension, HostEnv

from .boot import HOST_EVENTS, process_extensions

_T = TypeVar("_T")


class Members:
    """The members and services that extensions add to one Env. A service is made on first use."""

    def __init__(self, env: HostEnv) -> None:
        self.methods: dict[str, Callable[[], Any]] = {}
        self.getters: dict[str, Callable[[], Any]] = {}
        self.factories: dict[str, Callable[[HostEnv], Any]] = {}
        self._made: dict[str, Any] = {}
        self._env = env
        self._making: set[str] = set()
        self._unclosed: list[Any] = []
        self._lock = threading.RLock()

    def install(self, extension: Extension) -> None:
        for name, method in extension.methods.items():
            self.methods[name] = partial(lambda fn: MethodType(resolve(fn), self._env), method)
        for name, getter in extension.getters.items():
            self.getters[name] = partial(getter, self._env)
        for service in extension.services:
            self.factories[service.name] = service.factory or service.key
            for table, names in ((self.methods, service.methods), (self.getters, service.getters)):
                table.update({name: partial(self._attribute, service.name, name) for name in names})

    def _attribute(self, service: str, name: str) -> Any:
        return getattr(self.service(service), name)

    def service(self, name: str) -> Any:
        if name in self._made:
            return self._made[name]
        with self._lock:
            if name in self._making:
                raise PluginError(f"The service {name} needs itself to be made. Break the cycle.")
            if name not in self._made:
                self._making.add(name)
                try:
                    self._made[name] = self.factories[name](self._env)
                finally:
                    self._making.discard(name)
                self._unclosed.append(self._made[name])
        return self._made[name]

    async def close(self) -> list[Exception]:
        """Close every service, last made first, and give the failures."""
        failures: list[Exception] = []

        async def attempt(service: object, method: str, *arguments: bool) -> None:
            try:
                outcome = getattr(service, method, lambda *_: None)(*arguments)
                if inspect.isawaitable(outcome):
                    await outcome
            except asyncio.CancelledError:
                pass  # As from a task that the service cancelled and then awaited.
            except Exception as error:
                failures.append(error)

        for final in (False, True):
            for service in [*self._made.values()]:
                await attempt(service, "hostcore_drain", final)
            while self._unclosed:
                await attempt(self._unclosed.pop(), "close")
        return failures


def process_events() -> dict[str, Events]:
    """The events of the host and of `Env.extend`, each with the handle that may emit it."""
    handles = [HOST_EVENTS, *(added.extension.events for added in process_extensions)]
    return {name: handle for handle in handles if handle for name in handle.names}


class EnvEvents(Listeners):
    """One Env's events: which exist, who may emit them, and who listens."""

    def __init__(self, env: HostEnv, registry: Registry) -> None:
        super().__init__()
        self._env = env
        self.owners = {
            name: plugin
            for plugin, extension in registry.records("extension")
            for name in (extension.events.names if extension.events else ())
        }

    def subscribe(self, event: str, callback: Callable[[Any], object]) -> int:
        if event not in (known := vars(self._env.EVENT)):
            near = did_you_mean(str(event), known)
            raise NotFoundError(f"There is no event {event!r}; `env.EVENT` has them all.{near}")
        if not callable(callback):
            raise TypeError(f"on_event takes a function, not {callback!r}.")

        def listener(payload: object) -> None:
            if inspect.iscoroutine(outcome := callback(payload)):
                self._env.create_task(outcome)

        return self.add(event, listener)

    def _authorise(self, handle: Events, event: str) -> None:
        owner = self.owners.get(event)
        installer = owner.declared("extension")[0].events if owner else process_events().get(event)
        if installer is not handle:
            raise PluginError(
                f"Only the plugin that installed the event {event!r} may emit it, through the "
                "Events object of its Extension."
            )

    def emit(self, handle: Events, event: str, payload: Mapping[str, Any]) -> None:
        self._authorise(handle, event)
        self.notify(event, payload)

    def announce(self, handle: Events, kind: str, member: object, change: str) -> None:
        """Call the plugins' hook for a member that came or went, and then the listeners."""
        self._authorise(handle, event := f"{kind}_{change}".upper())
        for plugin, hook in self._env.hook_callers(f"hostcore_member_{change}"):
            try:
                hook(kind=kind, member=member)
            except Exception:
                log.exception("hostcore_member_%s of the plugin %r failed.", change, plugin.name)
        self.notify(event, {kind: member})


class Lifetime:
    """An Env's holders, its background tasks, and its closing, which begins with `release`."""

    def __init__(
        self, store: SettingsStore, release: Callable[[], Awaitable[list[Exception]]]
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.holders = 1
        self.closing: asyncio.Task[None] | None = None
        self.guard = self._until_the_loop_ends()
        self._store = store
        self._release = release
        self._tasks: set[asyncio.Task[Any]] = set()

    async def _until_the_loop_ends(self) -> AsyncGenerator[None, None]:
        """A loop closes its suspended generators as it ends, and only the settings outlive it."""
        try:
            yield
        finally:
            if not self.closing:
                self.holders = 1
                await self.let_go()
                self._store.reopen()

    def create_task(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        if self.closing and self.closing.done():
            work.close()
            raise EnvClosedError("This Env is closed. Open a new one.")
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed.", exc_info=error)

    async def let_go(self) -> None:
        if not self.closing:
            self.holders -= 1
            if self.holders:
                return
            self.closing = self.loop.create_task(self._close())
        elif self.closing.done() and (self._store.unsaved or not self._store.closed):
            self.closing = asyncio.create_task(self._store.close())
        await asyncio.shield(self.closing)

    async def _close(self) -> None:
        if not self.guard.ag_running:  # type: ignore[attr-defined]
            await self.guard.aclose()
        failures = await self._release()
        while tasks := [task for task in self._tasks if not task.done()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        try:
            await self._store.close()
        except Exception as error:
            failures.append(error)
        if len(failures) > 1:
            raise CloseError(f"Closing failed: {'; '.join(map(str, failures))}", failures)
        if failures:
            raise failures[0]
