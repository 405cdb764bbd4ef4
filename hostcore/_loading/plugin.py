"""One plugin in one Env: its status, its declarations, and its code, imported on first need."""

import inspect
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, wraps
from itertools import islice
from pathlib import Path
from types import CoroutineType
from typing import Any

import pluggy

from hostcore import formats
from hostcore._settings.schema import check_setting
from hostcore.stdout import stdout_to_stderr
from hostcore.text import normalise
from hostcore.tree import plain
from hostcore_hookspecs import declarations, hooks
from hostcore_hookspecs.declarations import HOOK_OF
from hostcore_hookspecs.errors import HostcoreError, PluginError
from hostcore_hookspecs.freezing import Address, NotIndexableError, callables_in, freeze, thaw
from hostcore_hookspecs.records import PluginInfo, PluginStatus

from . import discovery
from .discovery import Candidate, Index, PluginManifest, mentions


class Plugin:
    """A candidate, with what became of it. Whatever its code does wrong is a `PluginError`."""

    def __init__(self, candidate: Candidate, manager: pluggy.PluginManager, index: Index) -> None:
        self.candidate = candidate
        self.name = candidate.name
        self.root = candidate.root
        self.key = normalise(candidate.name)
        self.is_essential = self.root not in ("package", "user")
        self.is_always_on = self.root == "overlay" or candidate.core
        self.status: PluginStatus = "active"
        self.reason: str | None = None
        self.error: PluginError | None = None
        self.manifest = PluginManifest()
        self._manager = manager
        self._index = index
        self._is_from_index = False
        self._seconds: float | None = None
        self._broken: PluginError | None = None
        self._lock = threading.RLock()  # Calls import it in threads.
        self._code: tuple[object, str | None] | None = None
        self._registered: dict[str, pluggy.HookImpl] | None = None
        self._declared: dict[str, list[Any]] = {}
        self._records: dict[str, list[Any]] = {}
        self._callables: dict[Address, Callable[..., Any]] = {}

    @cached_property
    def origin(self) -> PluginInfo:
        """Where the plugin came from, without the cost of listing what it gives."""
        _, root, target, distribution, version, *_ = self.candidate
        file = str(target) if isinstance(target, Path) else None
        folder = self.manifest.folder
        return PluginInfo(self.name, root, distribution, version, file=file, folder=folder)

    def info(self) -> PluginInfo:
        manifest, given = self.manifest, {}
        if self.status == "active":
            given = declarations.contributions(manifest.hooks, manifest.claims, self.records)
        return self.origin._replace(
            status=self.status, reason=self.reason, contributions=given, load_seconds=self._seconds
        )

    @contextmanager
    def running(self, step: str, breaks: bool = False) -> Iterator[None]:
        """Time a step of loading, keep it from printing to stdout, and name it if it fails.

        After a failure that `breaks` it, the plugin is not tried again, and leaves the index.
        """
        started = time.perf_counter()
        try:
            with stdout_to_stderr():
                yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            failure = self.candidate.failure(_describe(step, error))
            if breaks:
                self._broken = failure
                self._index.drop(self.candidate)
            raise failure from error
        finally:
            self._seconds = (self._seconds or 0) + time.perf_counter() - started

    def preload(self, step: Callable[[], object] | None = None) -> None:
        """Import it, or take a `step` that does, off the loop. A failure shows when it is used.

        Code that needs the loop's own thread is left for that thread to import.
        """
        with self._lock:
            is_new = not (self._code or self._broken or self.root == "built-in")
            if is_new and _may_share_sqlite(self.candidate.target):
                return
            try:
                (step or self._import)()
            except PluginError as error:
                # Python's words when `signal` or `asyncio` is used from another thread.
                if any(words in str(error.__cause__) for words in ("main thread", "event loop")):
                    self._broken = None

    def _import(self) -> tuple[object, str | None]:
        """Run its code, once. The caller holds the lock."""
        if self._broken:
            raise self._broken
        if self._code is None:
            target, manifest = self.candidate.target, self.manifest
            with self.running("importing it", breaks=True):
                if isinstance(target, Path) and not target.is_file():  # A FIFO would hang.
                    raise PluginError("it is not a regular file. Move it away.")
                if self._is_from_index and discovery.stamp(manifest.roots) != manifest.stamp:
                    raise PluginError(
                        "its files have changed since its declarations were read, as in an "
                        "upgrade. Restart this program to use it."
                    )
                self._code = discovery.load(target)
        return self._code

    @property
    def _hooks(self) -> dict[str, pluggy.HookImpl]:
        with self._lock:
            if self._registered is None:
                plugin, folder = self._import()
                with self.running("", breaks=True):
                    requires = sorted(map(normalise, declarations.requirements(plugin)))
                    self.manifest = self.manifest._replace(folder=folder, requires=requires)
                    found = declarations.register(self._manager, plugin, self.name, self.root)
                self._registered = found
            return self._registered

    def declared(self, kind: str) -> list[Any]:
        """What a declaration hook itself returns."""
        if kind not in self._declared:
            if self._broken:
                raise self._broken
            hook = HOOK_OF[kind]
            call = self.caller(hook) if hook in self._hooks else lambda: None
            with self.running(hook, breaks=True):
                records = declarations.records_from(kind, call())
                self._declared[kind] = [*map(_read, records)] if kind == "defaults" else records
                # A test holds the built-ins' own to this, which would slow every first start.
                for setting in records if kind == "setting" and self.root != "built-in" else ():
                    check_setting(setting, self._index.checked)
        return self._declared[kind]

    def caller(self, hook: str, env: object = None) -> Callable[..., Any]:
        """A hook as a function of its spec's arguments by name, less `env`. This imports it."""
        if self.error:
            raise self.error
        impl = self._hooks[hook]
        names, may_be_async = impl.argnames + impl.kwargnames, hook in hooks.AWAITED_HOOKS

        def call(**arguments: Any) -> Any:
            arguments["env"] = env
            result = impl.function(*map(arguments.__getitem__, names))
            if type(result) is CoroutineType and not may_be_async:
                result.close()
                raise PluginError(f"{hook} gave a coroutine, but that hook is synchronous.")
            return result

        async def call_async(**arguments: Any) -> Any:
            return await call(**arguments)

        return wraps(impl.function)(
            call_async if inspect.iscoroutinefunction(impl.function) else call
        )

    def declare(self) -> None:
        """Learn what the plugin declares, from the index if that can be trusted."""
        if self.manifest.hooks:
            return
        if self.candidate.damage:
            raise self.candidate.failure(self.candidate.damage)
        indexable = self.root != "overlay" and isinstance(self.candidate.target, str)
        if indexable and (manifest := self._index.get(self.candidate)):
            self.manifest, self._is_from_index = manifest, True
        else:
            self._declare_from_code(indexable)

    def _declare_from_code(self, indexable: bool) -> None:
        modules_before = len(sys.modules)
        kinds = [kind for kind, hook in HOOK_OF.items() if hook in self._hooks]
        self._records = {kind: self.declared(kind) for kind in kinds}
        self._is_from_index = False
        folder, roots = self.manifest.folder, []
        if indexable and all(hooks.is_static(self._hooks[HOOK_OF[k]].function) for k in kinds):
            imported = [*islice(reversed(sys.modules), max(len(sys.modules) - modules_before, 0))]
            roots = discovery.source_roots(str(self.candidate.target), imported)
        self.manifest = PluginManifest(
            hooks=list(self._hooks),
            requires=self.manifest.requires,
            claims=[c for kind in kinds for c in declarations.claims_of(kind, self._records[kind])],
            folder=folder,
            themed=bool(folder and os.path.isdir(os.path.join(folder, "themes"))),
            roots=roots,
            stamp=discovery.stamp(roots) if roots else None,
        )

    def records(self, kind: str) -> list[Any]:
        """Its prepared records of one kind. Those from the index hold `Deferred`s."""
        if kind not in self._records:
            frozen = self.manifest.frozen.get(kind)
            self._records[kind] = thaw(frozen, self._callable_at, self.preload) if frozen else []
        return self._records[kind]

    def _callable_at(self, address: Address) -> Callable[..., Any]:
        if address not in self._callables:
            kind = str(address[0])
            with self._lock:
                self._callables.update(callables_in(kind, self.declared(kind)))
            if address not in self._callables:
                with self.running("", breaks=True):
                    raise PluginError(
                        f"its {HOOK_OF[kind]} is @static, but no longer gives what was indexed. "
                        "Try again; if this repeats, its author must remove @static."
                    )
        return self._callables[address]

    def prepare(self, preparers: Mapping[str, tuple[object, Callable[[Any], Any]]]) -> None:
        """Pass the records of each kind through its preparer, unless the index holds the result."""
        own = self.manifest.hooks
        due = {kind: by for kind, (by, _) in preparers.items() if HOOK_OF.get(kind) in own}
        if due == self.manifest.prepared_by:
            return
        if self._is_from_index or self.manifest.prepared_by:
            self._declare_from_code(indexable=self.manifest.stamp is not None)
        for kind in due:
            with self.running(HOOK_OF[kind]):
                self._records[kind] = [preparers[kind][1](record) for record in self._records[kind]]
        self.manifest = self.manifest._replace(prepared_by=due)

    def remember(self) -> None:
        """Put a static plugin that has just been imported into the index."""
        stamp = self.manifest.stamp
        if self._is_from_index or not (stamp and discovery.predates_this_process(stamp)):
            return
        with suppress(NotIndexableError):
            frozen = {kind: freeze(kind, group) for kind, group in self._records.items() if group}
            claims = [(kind, str.__str__(name)) for kind, name in self.manifest.claims]
            self._index.put(self.candidate, self.manifest._replace(claims=claims, frozen=frozen))


def _may_share_sqlite(target: object) -> bool:
    """Whether async tools may use a connection made at import, which no other thread can."""
    beside = target.parent.glob("_*.py") if isinstance(target, Path) else ()
    if any(mentions(target, helper.stem) and mentions(helper, "sqlite3") for helper in beside):
        return True
    return mentions(target, "sqlite3") and mentions(target, "async def")


def _read(defaults: Mapping[str, Any] | Path) -> tuple[dict[str, Any], Path | None]:
    if isinstance(defaults, Path):
        return formats.read_mapping(defaults), defaults
    return plain(defaults), None


def _describe(step: str, error: BaseException) -> str:
    """An exception with the place where it was raised, since users see no traceback."""
    import traceback

    if isinstance(error, HostcoreError):
        return f"{step}: {error}" if step else str(error)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[0] != "<"]
    foreign = [f for f in frames if not f.filename.startswith(discovery.HOST_ROOTS[0] + os.sep)]
    located = foreign and not isinstance(error, ImportError | SyntaxError)
    place = f" ({foreign[-1].filename}, line {foreign[-1].lineno})" if located else ""
    return f"{step} raised {type(error).__name__}: {error}{place}."
