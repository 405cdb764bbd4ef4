"""`SettingsStore`: layers that read and write at once, and follow their files."""

from __future__ import annotations

import asyncio
import atexit
import threading
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, get_args
from weakref import WeakSet, WeakValueDictionary

from hostcore._listeners import Listeners, log, on_this_loop
from hostcore.tree import (
    MISSING,
    Key,
    KeyPath,
    Tree,
    changes,
    checked_text,
    detached,
    format_key,
    get_in,
    parse_key,
    plain,
)
from hostcore_hookspecs.errors import CloseError, FileError, SettingsError
from hostcore_hookspecs.records import LayerInfo, Origin

from .documents import Document, EscapeError, Source
from .layers import Rules, Stack
from .schema import Schema

Notice: TypeAlias = Literal["loaded", "saved", "updated", "error"]

POLL_SECONDS = 1.0
COALESCE_SECONDS = 0.05

_open_stores: set[SettingsStore] = set()


class SettingsStore:
    """An ordered list of sources above an optional parent store; the last one wins.

    Reads and writes take effect at once, from any thread. Saves follow within moments, and
    outside edits are picked up every `poll` seconds (never, if that is None). With neither
    `poll` nor `autosave`, writes wait for `save`, `close` or `follow`. A parent's rules hold here.
    """

    def __init__(
        self,
        sources: Iterable[Source] = (),
        *,
        parent: SettingsStore | None = None,
        poll: float | None = POLL_SECONDS,
        autosave: bool = True,
    ) -> None:
        sources = list(sources)
        if not all(isinstance(source, Source) for source in sources):
            raise TypeError("A SettingsStore takes a list of sources, such as Source.file(path).")
        if poll is not None and not poll > 0:
            raise ValueError(f"poll= takes seconds above 0, or None for never; not {poll!r}.")
        self.stack: Stack = Stack(parent.stack if parent else None)
        self._lock = self.stack.lock
        self._disk_lock: threading.RLock = parent._disk_lock if parent else threading.RLock()
        self._family: WeakSet[SettingsStore] = parent._family if parent else WeakSet()
        self._listeners = Listeners()
        self._views: WeakValueDictionary[KeyPath, SettingsView] = WeakValueDictionary()
        self._warm: dict[KeyPath, SettingsView] = {}
        self._tree: Tree | None = None
        self._announced: Tree = {}
        self._worker: Worker | None = None
        self._autosave = autosave
        self._save_failures: set[str] = set()
        self._approvals: object = False
        self.before_poll: Callable[[], None] = lambda: None
        self.closed = False
        self.revision = 0
        """Grows with every change, so that what is computed from settings can be kept till then."""
        self.settings = self._views[()] = SettingsView(self, ())
        self._family.add(self)
        self.arrange(sources, parent.stack.rules if parent else Rules())
        if poll is not None:
            self.follow(poll)

    def arrange(self, sources: Sequence[Source], rules: Rules) -> None:
        """Change the layers and rules. New sources are read, and a bad required one raises."""
        with self._disk_lock, self._lock:
            self._sources = list(sources)
            self.stack.arrange(self._current_documents(), rules)
            for document in self.stack.own:
                if not document.ever_read:
                    self._load(document, running=False)
                    error = document.error
                    if error and document.source.required and not isinstance(error, EscapeError):
                        raise error
            self.changed()
            if self._worker is None:
                self._announced = self.stack.merged()

    def follow(self, poll: float | None = POLL_SECONDS) -> None:
        """Start the background rounds, which a store made with `poll=None` leaves till a write."""
        with self._lock:
            if self._worker is None and not self.closed:
                self._worker = Worker(lambda: self._background_round(poll is not None), poll)
                _open_stores.add(self)
                if self.unsaved:
                    self._worker.wake()

    def tree(self) -> Tree:
        """All settings as shared data, which must not be changed."""
        with self._lock:
            if self._tree is None:
                merged, views = self.stack.merged(), self.stack.rules.views
                self._tree = {**merged, **{key: view.read(merged) for key, view in views.items()}}
            return self._tree

    def _path(self, key: Key) -> KeyPath:
        path = parse_key(key)
        if not all(isinstance(name, str) for name in path):
            raise SettingsError(f"Settings keys are text, and {path!r} is not. Use str(key).")
        view = self.stack.rules.views.get(path[0]) if path else None
        return view.locate(path, self.stack.merged()) if view else path

    def get(self, key: Key, default: Any = None) -> Any:
        """A detached copy of the value at a dotted key or path."""
        with self._lock:
            value = get_in(self.tree(), self._path(key))
        return default if value is MISSING else detached(value)

    def child(self, view: SettingsView, above: KeyPath, name: str) -> Any:
        """A view's answer for `name`, which it may keep until the next change."""
        if not isinstance(name, str):
            return MISSING
        with self._lock:
            path = self._path((*above, name))
            value = get_in(self.tree(), path)
            if value is MISSING or isinstance(value, list):
                return detached(value)
            if isinstance(value, dict):
                value = self._views.setdefault(path, SettingsView(self, path))
            view.known[name] = value
            self._warm[above] = view
            return value

    def set(self, key: Key, value: Any, *, scope: str | None = None) -> None:
        """Write each leaf of `value` to the layer that owns it, or to the layer named `scope`."""
        self._write(key, plain(value, parse_key(key)), scope)

    def unset(self, key: Key, *, scope: str | None = None) -> bool:
        """Remove a key from the layer that owns it. False if no writable layer had it."""
        return self._write(key, MISSING, scope)

    def _write(self, key: Key, value: Any, scope: str | None) -> bool:
        with self._lock:
            if self.closed:
                raise SettingsError("These settings are closed. Open them again to write.")
            path = tuple(checked_text(name, ("A key",)) for name in self._path(key))
            value = self.stack.rules.authorise(path, value, self.stack.merged())
            written = self.stack.write(path, value, scope)
            self.changed()
            if self._autosave:
                self.follow(None)
        for store in list(self._family):
            if store._worker:
                store._worker.wake()
        return written

    def changed(self) -> None:
        """Drop all that was computed from the documents, here and in related stores."""
        for store in list(self._family):
            store.stack.invalidate()
            store._tree = None
            store.revision += 1
            for view in store._warm.values():
                view.known.clear()
            store._warm.clear()

    def explain(self, key: Key) -> list[Origin]:
        """Each layer's value for a key, the winner first, with secrets masked."""
        with self._lock:
            return self.stack.origins(self._path(key))

    def masked(self, key: Key, value: Any) -> Any:
        """`value`, which belongs at `key`, as it may be shown."""
        return self.stack.rules.masked(parse_key(key), value)

    def layers(self) -> list[LayerInfo]:
        """What each file and memory source gives, before any of it is merged; the lowest first."""
        with self._lock:
            return [layer.info() for layer in self.stack.layers()]

    def giver(self, key: Key) -> LayerInfo:
        """The last layer that gives a key, or else the nearest key above it."""
        with self._lock:
            return self.stack.giver(self._path(key)).info()

    def faults(self) -> list[FileError]:
        """The wrong values, each as an error of the file that gives it."""
        with self._lock:
            return [fault for _, fault in self.stack.faults()]

    @property
    def policy(self) -> Any:
        """The Env's `policy`, whose locks hold here; None for a store that is used alone."""
        return self.stack.rules.policy

    @property
    def schema(self) -> Schema:
        """The declared settings. A store that is used alone has none."""
        return self.stack.rules.schema

    @property
    def unsaved(self) -> bool:
        """Whether a write has yet to reach its file."""
        return any(document.edits for document in self.stack.documents())

    @property
    def errors(self) -> list[FileError]:
        """What is wrong with each file that is bad now."""
        return [document.error for document in self.stack.documents() if document.error]

    def on(self, notice: Notice, callback: Callable[[dict[str, Any]], object]) -> int:
        """Hear of each round that `loaded` or `saved` files, `updated` keys, or met an `error`.

        The callback runs on the event loop that subscribed it, if any, else on the round's thread.
        """
        if notice not in get_args(Notice):
            raise SettingsError(f"There is no notice {notice!r}. Use one of {get_args(Notice)}.")
        return self._listeners.add(notice, on_this_loop(callback))

    def off(self, handle: int) -> bool:
        """End a subscription. False if there was none."""
        return self._listeners.remove(handle)

    def _report(self, error: Exception) -> None:
        log.warning("%s", error)
        self._listeners.notify("error", {"error": error})

    def _current_documents(self) -> list[Document]:
        known = {(document.source, document.paths): document for document in self.stack.own}
        unsaved = [key for key, document in known.items() if document.edits]
        return [
            known.get((source, paths)) or Document(source, paths)
            for source in self._sources
            for paths in sorted({*source.places(), *(p for s, p in unsaved if s is source)})
        ]

    def _load(self, document: Document, running: bool) -> bool:
        """Read a changed file. If it has gone bad, its last good data stays."""
        reported = str(document.error)
        try:
            if document.path is None or (content := document.read()) is None:
                return False
            with self._lock:
                try:
                    self.stack.adopt(document, *content, checked=running)
                finally:
                    self.changed()
        except FileError as error:
            document.error = error
            if running and str(error) != reported:
                self._report(error)
            return False
        return True

    def _reload(self, only: Sequence[Path] | None) -> list[Path]:
        """The files that had changed, of all of them or of `only`."""
        asks = any(layer.requested for layer in self.layers())
        before, self._approvals = self._approvals, asks and self.stack.rules.approver().revision()
        if (documents := self._current_documents()) != self.stack.own or before != self._approvals:
            with self._lock:
                self.stack.arrange(documents, self.stack.rules)
                self.changed()
        wanted = (d for d in self.stack.documents() if only is None or d.path in only)
        return [d.path for d in wanted if self._load(d, running=True) and d.path]

    def _save_edits(self) -> tuple[list[Path], list[FileError]]:
        """The files saved, and the failures of the others, whose edits are kept."""
        saved, failures = [], []
        for document in self.stack.documents():
            with self._lock:
                edits = list(document.edits)
            if edits and document.path:
                try:
                    document.write(edits, self.schema.is_secret)
                    for leaf, value in edits:
                        if value is not MISSING and self.stack.rules.needs_approval(document, leaf):
                            self.stack.rules.approver().saved(leaf, value)
                except FileError as error:
                    failures.append(error)
                    continue
                with self._lock:
                    document.ever_saved = True
                    del document.edits[: len(edits)]
                saved.append(document.path)
        return saved, failures

    def _round(self, *, save: bool, poll: bool) -> list[FileError]:
        with self._disk_lock:
            if poll:
                self.before_poll()
            saved, failures = self._save_edits() if save else ([], [])
            loaded = [p for p in self._reload(None if poll else saved) if p not in saved]
            with self._lock:
                before, self._announced = self._announced, self.stack.merged()
                keys = [format_key(path) for path in changes(before, self._announced)]
        if saved:
            self._share()
        notices = (
            ("saved", "files", saved),
            ("updated", "keys", keys),
            ("loaded", "files", loaded),
        )
        for notice, field, items in notices:
            if items:
                self._listeners.notify(notice, {field: items})
        return failures

    def _share(self) -> None:
        """Show what has been saved to this process's other stores, without waiting for a poll."""
        files = {document.path for document in self.stack.documents() if document.ever_saved}
        for store in list(_open_stores) if files else ():
            if store is not self and any(d.path in files for d in store.stack.documents()):
                store.reload()

    def _background_round(self, poll: bool) -> None:
        failures = self._round(save=True, poll=poll)
        for failure in failures:
            if str(failure) not in self._save_failures:
                self._report(failure)
        self._save_failures = set(map(str, failures))

    def reload(self) -> None:
        """Pick up outside edits now. This blocks while files are read."""
        self._round(save=False, poll=True)

    def save(self) -> None:
        """Make every write so far durable, or raise; a failed save can be tried again."""
        failures = self._round(save=True, poll=False)
        self._share()  # A background round may have saved first, and not have got this far.
        if len(failures) > 1:
            raise CloseError("; ".join(map(str, failures)), failures)
        if failures:
            raise failures[0]

    async def flush(self) -> None:
        """`save`, without blocking the event loop."""
        await asyncio.to_thread(self.save)

    def close_sync(self) -> None:
        """Stop polling and `save`. The settings stay readable."""
        with self._lock:
            self.closed = True
        if self._worker:
            self._worker.stop()
        _open_stores.discard(self)
        self.save()

    async def close(self) -> None:
        """`close_sync`, without blocking the event loop."""
        with self._lock:
            self.closed = True
        if self.unsaved:
            await asyncio.to_thread(self.close_sync)
        else:
            self.close_sync()

    def reopen(self) -> None:
        """Take writes again after a close. Outside edits are no longer followed."""
        with self._lock:
            if self.closed:
                self.closed, self._worker, self._autosave = False, None, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_sync()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


@atexit.register
def _save_unclosed() -> None:
    for store in list(_open_stores):
        try:
            store.close_sync()
        except (FileError, CloseError) as error:
            log.error("Settings were not saved: %s", error)


class SettingsView(MutableMapping[str, Any]):
    """The settings under one key path. Nested mappings are live and stable; lists are copies."""

    __slots__ = ("__weakref__", "_path", "_store", "known")

    def __init__(self, store: SettingsStore, path: KeyPath) -> None:
        self._store = store
        self._path = path
        self.known: dict[str, Any] = {}
        """Answers that hold until the store changes, which empties this."""

    def __getitem__(self, name: str) -> Any:
        try:
            return self.known[name]
        except KeyError:
            pass
        value = self._store.child(self, self._path, name)
        if value is MISSING:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        self._store.set((*self._path, name), value)

    def __delitem__(self, name: str) -> None:
        if self._store.unset((*self._path, name)):
            return
        if name not in self:
            raise KeyError(name)
        key = format_key((*self._path, name))
        raise SettingsError(f"{key} comes from a read-only layer. Set another value instead.")

    def pop(self, name: str, default: Any = MISSING) -> Any:
        value = self._store.get((*self._path, name), MISSING)
        if value is MISSING and default is not MISSING:
            return default
        del self[name]
        return value

    def popitem(self) -> tuple[str, Any]:
        for name in self:
            return name, self.pop(name)
        raise KeyError("the mapping is empty")

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def clear(self) -> None:
        self._store.set(self._path, {})

    def _tree(self) -> Tree:
        value = get_in(self._store.tree(), self._path)
        return value if isinstance(value, dict) else {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._tree())

    def __len__(self) -> int:
        return len(self._tree())

    def to_dict(self) -> Tree:
        """A plain, detached copy, secrets included."""
        copy: Tree = detached(self._tree())
        return copy

    __copy__ = to_dict

    def __deepcopy__(self, memo: object) -> Tree:
        return self.to_dict()

    def __repr__(self) -> str:
        return repr(self._store.masked(self._path, self._tree()))


class Worker:
    """The thread that runs `work` every `interval` seconds, and shortly after each `wake`.

    Not a task, since a store also serves programs with no event loop, or with several.
    """

    def __init__(self, work: Callable[[], None], interval: float | None) -> None:
        self._work = work
        self._interval = interval
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="hostcore-settings", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        failure = None
        while not self._stopped.is_set():
            if self._woken.wait(self._interval) and self._stopped.wait(COALESCE_SECONDS):
                return
            self._woken.clear()
            try:
                self._work()
            except Exception as error:
                # Were this thread to end, no later write would be saved and no edit followed.
                if repr(error) != failure:
                    log.exception("Settings could not be saved or read.")
                failure = repr(error)
