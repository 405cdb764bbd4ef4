"""`Env`, the registry of what one project's agents may use: opening, sharing and extending it."""

from __future__ import annotations

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Generator, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload
from weakref import WeakSet

from hostcore._listeners import log, on_this_loop
from hostcore._loading import user_files
from hostcore._loading.plugin import Plugin
from hostcore._settings.schema import check_setting
from hostcore._settings.store import SettingsStore, SettingsView
from hostcore.paths import Paths
from hostcore.text import did_you_mean, expand
from hostcore.tree import MISSING
from hostcore_hookspecs.api import EVENT_NAMES
from hostcore_hookspecs.blocking import Proxy, run_blocking, unproxied
from hostcore_hookspecs.declarations import checked_extension, records_from
from hostcore_hookspecs.errors import HostcoreError, NotFoundError, PluginError
from hostcore_hookspecs.hooks import Deferred
from hostcore_hookspecs.records import Events, Extension, Folder, PluginInfo, Service, Setting

from .boot import (
    HOST_EVENTS,
    Boot,
    ProcessExtension,
    Selection,
    only,
    process_extensions,
    project_folder,
    reserved_claims,
    with_host_defaults,
)
from .policy import Policies
from .runtime import EnvEvents, Lifetime, Members, process_events

if TYPE_CHECKING:
    from hostcore_hookspecs._members import BuiltInMembers

    from ._sync_members import SyncMembers
else:
    BuiltInMembers = SyncMembers = object

_T = TypeVar("_T")
_Store = SettingsStore

_live: WeakSet[Env] = WeakSet()
_shared: dict[tuple[asyncio.AbstractEventLoop, Path, Path], Env] = {}
_unclosed: set[SyncEnv] = set()
_extending = threading.RLock()


def boot(
    project: Path | None,
    options: Mapping[str, Any],
    select: Selection | None = None,
    governed: bool = True,
) -> Boot:
    return Boot(dir(Env), project, options, select, governed)


def _shared_envs(loop: asyncio.AbstractEventLoop | None) -> dict[Path, Env]:
    """The shared Envs of one loop, or of every loop that still runs."""
    for key, env in _shared.copy().items():
        if key[0].is_closed() or env.closed:
            _shared.pop(key, None)
    return {key[1]: env for key, env in _shared.copy().items() if loop in (None, key[0])}


class _SharedEnvs:
    def __get__(self, env: Env | None, owner: type) -> Mapping[Path, Env]:
        return MappingProxyType(_shared_envs(asyncio._get_running_loop()))


class _EventNames:
    """`EVENT`: on the class, the process's events; on an Env, its plugins' too."""

    def __get__(self, env: Env | None, owner: type) -> SimpleNamespace:
        names = [*process_events(), *EVENT_NAMES, *(env._events.owners if env else ())]
        return SimpleNamespace(**{name: name for name in names})


class Globals:
    """The plugins', overlays' and user's settings, read on first use and kept until `close`."""

    def __init__(self) -> None:
        self.boot: Boot | None = None
        self._lock = threading.Lock()

    @property
    def settings(self) -> SettingsView:
        """The live view. Its `projects` holds every pin, not only those of one group."""
        with self._lock:
            if self.boot is None:
                self.boot = boot(None, {}).complete()
                self.boot.store.follow()
            return self.boot.store.settings

    async def ready(self) -> SettingsView:
        """`settings`, read whole. A failure leaves nothing behind, and can be tried again."""
        return self.settings

    async def settings_flush(self) -> None:
        """Wait until every write so far is on disk."""
        if self.boot:
            await self.boot.store.flush()

    async def close(self) -> None:
        """Save and let go; open Envs stay open. If the save fails, the settings are kept."""
        await self.settings_flush()
        with self._lock:
            held, self.boot = self.boot, None
        if held:
            await held.store.close()


class Env(BuiltInMembers):
    """Settings, models, tools, skills and prompts for one project. Get one with `Env.open`."""

    EVENT = _EventNames()
    SettingsStore = SettingsStore
    envs = _SharedEnvs()
    globals: ClassVar[Globals] = Globals()

    def __init__(self, booted: Boot) -> None:
        if not isinstance(booted, Boot):
            raise TypeError("Use Env.open(folder) or Env.open_sync(folder) to get an Env.")
        self._boot = booted
        self._registry = booted.registry
        self._reported: dict[str, None] = {}
        self._starting: Plugin | None = None
        self._events = EnvEvents(self, booted.registry)
        self._lifetime = Lifetime(booted.store, self._release)
        self._members = Members(self)
        for added in process_extensions:
            self._members.install(added.extension)
        for _, extension in booted.registry.records("extension"):
            self._members.install(extension)
        booted.store.on("updated", partial(self._events.emit, HOST_EVENTS, "SETTINGS_CHANGED"))
        booted.store.on("loaded", self._settings_loaded)
        changed = partial(self._events.emit, HOST_EVENTS, "POLICY_CHANGED")
        booted.policy_listeners.add("changed", on_this_loop(changed))
        _live.add(self)

    @staticmethod
    def open(path: str | os.PathLike[str] = ".", **options: Any) -> Opening:
        """Open a project's Env, with `await` or `async with`. Each caller owes one `close`.

        Callers on one event loop share one Env per folder, unless their options change something.
        """
        return Opening(path, options)

    @staticmethod
    def open_sync(path: str | os.PathLike[str] = ".", **options: Any) -> SyncEnv:
        """`open`, giving the same members without `await`."""
        return Opening(path, options).blocking()

    @staticmethod
    def extend(
        *,
        methods: Mapping[str, Callable[..., Any]] | None = None,
        getters: Mapping[str, Callable[[Env], Any]] | None = None,
        events: Sequence[str] = (),
        settings: Sequence[Setting] = (),
    ) -> Events:
        """Add members, events and settings to every Env in the process: all of them, or none.

        The handle that this returns is the only way to emit those events.
        """
        caller = sys._getframe(1)
        owner = f"the Env.extend call at {caller.f_code.co_filename}, line {caller.f_lineno}"
        handle = Events(*([events] if isinstance(events, str) else events))
        try:
            extension = checked_extension(Extension(methods or {}, getters or {}, handle))
            added = ProcessExtension(owner, extension, records_from("setting", settings))
            for setting in added.settings:
                check_setting(setting)
        except HostcoreError as error:
            raise PluginError(f"Env.extend was called wrongly: {error}") from error
        _extend(added)
        return handle

    if not TYPE_CHECKING:
        # Hidden from type checkers, so that they catch a misspelt member.
        def __getattr__(self, name):
            if name[:1] == "_":
                raise AttributeError(name)
            if name in self._members.methods:
                return vars(self).setdefault(name, self._members.methods[name]())
            if name in self._members.getters:
                return self._members.getters[name]()
            raise AttributeError(self._no_member(name))

    def _no_member(self, name: str) -> str:
        inactive = [plugin.name for plugin in self._registry.plugins if plugin.status != "active"]
        hint = f" These plugins are not active: {', '.join(inactive)}." if inactive else ""
        public = [known for known in dir(self) if known[0] != "_"]
        return f"Env has no member {name!r}.{did_you_mean(name, public)}{hint}"

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._members.methods, *self._members.getters})

    def __repr__(self) -> str:
        return f"<Env {self.folder}{' (closed)' if self.closed else ''}>"

    @property
    def folder(self) -> Path:
        """The project's folder, absolute and with symlinks resolved."""
        assert self._boot.paths.project
        return self._boot.paths.project

    @property
    def folders(self) -> list[Folder]:
        """The project, harness and user folders, then each folder of tool files."""
        paths = self.paths
        return [
            Folder("project", "Project", self.folder),
            Folder("harness", "Harness", paths.harness),
            *([Folder("settings", "User settings", paths.user)] if paths.user else []),
            *(Folder("tools", "Tools", folder) for folder in self._boot.user_files.tools),
        ]

    @property
    def paths(self) -> Paths:
        """Where this Env keeps things: its `user`, `local`, `cache` and `data` folders."""
        return self._boot.paths

    @cached_property
    def options(self) -> Mapping[str, Any]:
        """The options that this Env was opened with, defaults included, but for `settings`."""
        return MappingProxyType({k: v for k, v in self._boot.options.items() if k != "settings"})

    @property
    def policy(self) -> Policies:
        """The organisation's rules, as they are now."""
        return self._boot.policies

    @property
    def settings(self) -> SettingsView:
        """The live settings. A write shows at once, and is saved within moments."""
        return self._boot.store.settings

    @property
    def settings_store(self) -> _Store:
        """The store behind `settings`, for dotted keys, writes to one scope, and `explain`."""
        return self._boot.store

    def settings_schema(self) -> dict[str, Setting]:
        """Every declared setting, by key."""
        return {setting.key: setting for setting in self._boot.store.schema.settings.values()}

    async def settings_flush(self) -> None:
        """Wait until every write so far is on disk. A failure raises, and can be tried again."""
        await self._boot.store.flush()

    def expand(self, text: str, where: str = "A setting") -> str:
        """Fill in variables, `${project}` and secrets, which may block. Pass no project's text."""

        def secret(name: str) -> str:
            from hostcore_hookspecs.api.secrets import secrets_of

            return secrets_of(self).value(name, where)

        return expand(text, where, self.folder, secret)

    def plugins(self) -> list[PluginInfo]:
        """Every plugin that was found, in claim order, active or not."""
        return [plugin.info() for plugin in self._registry.plugins]

    def declared(self, kind: str) -> list[tuple[PluginInfo, Any]]:
        """The active plugins' records of one kind, such as `"tool"`, each with its plugin."""
        return [(plugin.origin, record) for plugin, record in self._registry.records(kind)]

    def rescan_tool_files(
        self, file: str | None = None, later: Callable[..., None] | None = None
    ) -> bool:
        """Follow edits to tool files, if any can affect `file`. True if tools may differ now.

        `later(path, load, admit)` takes over each import: `load()` in any thread, then `admit()`.
        """
        if (file and self._boot.user_files.is_current(file)) or self.closed:
            return False

        def admit(plugin: Plugin) -> None:
            if plugin in self._registry.plugins:  # Else a further edit has replaced it.
                user_files.admit(self._registry, plugin)
                for problem in self._boot.plugin_problems([plugin]):
                    self.report(problem)

        added = self._boot.user_files.rescan(self._registry, self._boot.exclude)
        for plugin in added or ():
            if later and plugin.status == "active":
                later(str(plugin.candidate.target), plugin.preload, partial(admit, plugin))
            else:
                admit(plugin)
        return added is not None

    def hook_callers(self, hook: str) -> list[tuple[PluginInfo, Callable[..., Any]]]:
        """For the plugin that drives a run-time hook: each implementation, in claim order.

        Call one with the hook's arguments by name, less `env`. That imports its plugin if need be.
        `threads.run` awaits an async one, and keeps a sync one off the loop.
        """
        return [
            (p.origin, Deferred(cache(partial(p.caller, env=self)), hook, p.preload))
            for p in self._registry.implementers(hook)
        ]

    def claim(self, kind: str, name: str, owner: str | None = None) -> Callable[[], None]:
        """Take a name at run time, or raise `ExtensionConflict`. Gives what frees it again."""
        starting = self._starting.candidate.label if self._starting else "this program"
        self._registry.claims.take([(kind, name)], owner or starting)
        return partial(self._registry.claims.release, (kind, name))

    @property
    def starting(self) -> PluginInfo | None:
        """The plugin whose `hostcore_start` is running, if any."""
        return self._starting.origin if self._starting else None

    @overload
    def service(self, key: Callable[..., _T]) -> _T: ...
    @overload
    def service(self, key: Callable[..., _T], default: None) -> _T | None: ...
    def service(self, key: Callable[..., Any], default: Any = MISSING) -> Any:
        """The service under `key`, made on first use; `default` if no active plugin has it."""
        if (name := Service.name_of(key)) in self._members.factories:
            return self._members.service(name)
        if default is not MISSING:
            return default
        raise NotFoundError(f"No active plugin provides {name}. See `hostcore plugins`.")

    def report(self, problem: str) -> None:
        """Tell the user what was left out or ignored. It is logged once, and kept in `problems`."""
        if problem not in self._reported:
            self._reported[problem] = None
            log.warning("%s", problem)

    @property
    def problems(self) -> list[str]:
        """What has been reported, and every settings or policy file that is bad now."""
        errors = (*self._boot.store.errors, *self.policy.errors)
        return list({**self._reported, **dict.fromkeys(map(str, errors))})

    def on_event(self, event: str, callback: Callable[[Mapping[str, Any]], object]) -> int:
        """Call `callback(payload)`, sync or async, at each `event`. Gives a handle."""
        return self._events.subscribe(event, callback)

    def off_event(self, handle: int) -> bool:
        """Remove a listener. False if there was none."""
        return self._events.remove(handle)

    def _settings_loaded(self, payload: Mapping[str, Any]) -> None:
        for problem in self._boot.ignored_keys():
            self.report(problem)
        self._events.emit(HOST_EVENTS, "SETTINGS_LOADED", payload)

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The event loop that this Env lives on."""
        return self._lifetime.loop

    def create_task(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        """Run `work` in the background until the Env closes. A failure is logged."""
        return self._lifetime.create_task(work)

    def _start(self) -> tuple[Plugin, PluginError] | None:
        """Run the start hooks, up to the first that fails."""
        for plugin in self._registry.implementers("hostcore_start"):
            self._starting = plugin
            try:
                hook = plugin.caller("hostcore_start", self)
                with plugin.running("hostcore_start"):
                    hook()
            except PluginError as error:
                return plugin, error
            finally:
                self._starting = None
        for problem in self._boot.problems():
            self.report(problem)
        self._boot.store.follow()
        return None

    async def ready(self) -> Self:
        """This Env, once its settings are whole, as they are from the moment `open` gives it."""
        return self

    @property
    def closed(self) -> bool:
        """Whether the last holder has called `close`. A closed Env stays readable."""
        return self._lifetime.closing is not None

    async def close(self) -> None:
        """Let go of this Env. The last holder's call releases everything and saves the settings.

        Every release is tried before any failure is raised. Further calls await the same outcome,
        but try a failed save again.
        """
        if not self.closed and self._lifetime.holders > 1:
            await self._boot.store.flush()  # If that fails, this holder still holds the Env.
        await self._lifetime.let_go()

    async def _release(self) -> list[Exception]:
        _live.discard(self)
        _shared_envs(None)
        self._registry.index.save()
        return await self._members.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.close()
        except BaseException:
            # Nobody is left to try again, so this holder must not keep the Env open.
            if not self.closed:
                await self._lifetime.let_go()
            raise


def _extend(added: ProcessExtension) -> None:
    with _extending:
        envs = [env for env in _live if not env.closed]
        try:
            # Known before any Env opens, so that a clash is raised here and not at each later open.
            built_ins = boot(None, {}, only("built-in", "overlay")).complete(check_requires=False)
            taken = built_ins.registry.claims
        except HostcoreError:  # The next open says what is wrong.
            taken = reserved_claims(dir(Env))
        for claims in (*(env._registry.claims for env in envs), taken):
            claims.check(added.claims, added.owner)
        process_extensions.append(added)
        for env in envs:
            env._registry.claims.take(added.claims, added.owner)
            env._members.install(added.extension)
        for booted in (*(env._boot for env in envs), Env.globals.boot) if added.settings else ():
            if booted:
                booted.arrange_settings()


async def start(booted: Boot, boot_again: Callable[[], Boot]) -> Env:
    """An Env over a completed boot. If a start hook fails, try again without its plugin."""
    failed: dict[str, PluginError] = {}
    while True:
        env = Env(booted)  # type: ignore[abstract]  # Plugins supply its typed members.
        try:
            failure = env._start()
        except BaseException:
            await _discard(env)
            raise
        if failure is None:
            await anext(env._lifetime.guard)
            return env
        await _discard(env)
        plugin, error = failure
        if plugin.is_essential or booted.options["strict"]:
            raise error
        failed[plugin.key] = error
        booted = boot_again().complete(failed)


async def _discard(env: Env) -> None:
    env.settings_store.stack.forget_edits()
    try:
        await env.close()
    except Exception:
        log.exception("An Env that failed to start also failed to close.")


class Opening(Coroutine[Any, Any, Env]):
    """What `Env.open` returns: a coroutine that also serves in `async with`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: Mapping[str, Any],
        select: Selection | None = None,
    ) -> None:
        self._path = path
        self._options = options
        self._select = select
        self._entered: list[Env] = []

    def __await__(self) -> Generator[Any, None, Env]:
        return self.open().__await__()

    @cached_property
    def _steps(self) -> Generator[Any, Any, Env]:
        return self.__await__()

    def send(self, value: Any, /) -> Any:
        return self._steps.send(value)

    def throw(self, *error: Any) -> Any:
        return self._steps.throw(*error)

    def close(self) -> None:
        self._steps.close()

    async def __aenter__(self) -> Env:
        self._entered.append(env := await self.open())
        return env

    async def __aexit__(self, *_: object) -> None:
        await self._entered.pop().__aexit__()

    async def open(self) -> Env:
        folder, options = project_folder(self._path), with_host_defaults(self._options)
        key = (asyncio.get_running_loop(), folder, options["settings_dir"])

        def join() -> Env | None:
            shared = _shared.get(key)
            if shared and not shared.closed and self._may_share(shared, options):
                shared._lifetime.holders += 1
                return shared
            return None

        if shared := join():
            return shared
        begin = partial(boot, folder, options, self._select)
        begun = begin()
        for plugin in user_files.tool_files(begun.registry):
            if plugin.status == "active":
                from hostcore.threads import in_thread

                await in_thread(plugin.preload)
        if shared := join():
            return shared
        env = await start(begun.complete(), begin)
        # A failed start hook lets other callers in, and one of them may have finished first.
        if shared := join():
            await _discard(env)
            return shared
        if self._may_share(env, options):
            _shared_envs(None)
            _shared[key] = env
        return env

    def blocking(self) -> SyncEnv:
        """The Env, opened on the background loop, for use without `await`."""
        return SyncEnv(unproxied(run_blocking(self.open)))

    def _may_share(self, env: Env, options: Mapping[str, Any]) -> bool:
        """Whether `options` change nothing. One that `env` lacks may be a new plugin's."""
        if self._select or options["plugins"] or options["settings_dir"] is None:
            return False
        complete = env._boot.completed
        is_known = options.keys() <= env._boot.options.keys()
        return is_known and complete(options) == complete(with_host_defaults({}))


class SyncEnv(Proxy, SyncMembers):
    """An `Env` whose members are used without `await`, from any thread."""

    def __init__(self, env: Env) -> None:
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
        run_blocking(self._close)

    async def _close(self) -> None:
        async with self._closing:
            if self in _unclosed or self._target.closed:
                await self._target.close()
                _unclosed.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@atexit.register
def _close_the_rest() -> None:
    for env in [env for env in _unclosed if env._process == os.getpid()]:
        try:
            env._target.settings_store.save()
            env.close()
        except Exception as error:
            log.error("Closing %r at exit failed: %s", env, error)
