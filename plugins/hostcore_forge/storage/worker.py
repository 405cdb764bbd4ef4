"""One Env's database thread. Jobs run in the order given, so no read overtakes a write."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from hostcore import ForgeStorageError

from . import Location
from .reads import NO_DATABASE, Reads, SqliteReader

if TYPE_CHECKING:
    from .engine import Store
    from .writes import Changes

_T = TypeVar("_T")
_TICK = 0.25
_Shortcut: TypeAlias = Callable[[Reads], list[_T]]
"""Gives a job's one result where reading is enough for that, and else none."""


class _Job(NamedTuple):
    """One queued database job. After one that `is_last`, the database is closed."""

    run: Callable[[Store], Any]
    shortcut: _Shortcut[Any] | None
    future: asyncio.Future[Any]
    given_at: float
    is_last: bool


class DatabaseThread:
    """The thread that runs the database jobs of one Env, in the order given."""

    def __init__(self, location: Location, timeout: float, on_change: Callable[[], None]) -> None:
        self.location = location
        self._on_change = on_change
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._waiting: set[asyncio.Future[Any]] = set()
        self._watchdog: asyncio.TimerHandle | None = None
        self._store: Store | None = None
        self._reader: SqliteReader | None = None
        self._busy_since: float | None = None
        self._slow_failure: tuple[float, ForgeStorageError] | None = None
        self._started = False
        self._closed = False

    @property
    def is_unused(self) -> bool:
        return not self._started and self.location.is_absent()

    @property
    def is_unresponsive(self) -> bool:
        """Whether the latest job ran into a timeout, as the next is then likely to."""
        return bool(self._slow_failure or self._stall())

    def read(self, job: Callable[[Reads], _T]) -> asyncio.Future[_T]:
        return self.submit(lambda store: store.read(job), lambda reads: [job(reads)])

    def change(self, job: Callable[[Changes], _T]) -> asyncio.Future[_T]:
        return self._write(lambda store: store.change(job))

    def change_if(
        self, is_needed: Callable[[Reads], object], job: Callable[[Changes], _T]
    ) -> asyncio.Future[_T | None]:
        """`change`, or None if a read shows that there is nothing to do, as on a read-only disk."""
        return self._write(
            lambda store: store.change(job) if store.read(is_needed) else None,
            lambda reads: [] if is_needed(reads) else [None],
        )

    def _write(
        self, run: Callable[[Store], _T], shortcut: _Shortcut[_T] | None = None
    ) -> asyncio.Future[_T]:
        def announced(store: Store) -> _T:
            try:
                return run(store)
            finally:
                self._on_change()

        return self.submit(announced, shortcut)

    def submit(
        self, run: Callable[[Store], _T], shortcut: _Shortcut[_T] | None = None
    ) -> asyncio.Future[_T]:
        """Queue a job now. Its `shortcut` spares making a database, and importing SQLAlchemy."""
        if self._closed:
            # Agents clean their sessions up while the Env closes, which may be after this has.
            late = DatabaseThread(self.location, self._timeout, self._on_change)
            return late._queue(run, shortcut, is_last=True)
        return self._queue(run, shortcut, is_last=False)

    def _queue(
        self, run: Callable[[Store], _T], shortcut: _Shortcut[_T] | None, is_last: bool
    ) -> asyncio.Future[_T]:
        future: asyncio.Future[_T] = self._loop.create_future()
        if shortcut and self.is_unused:
            _settle(future, *_outcome(lambda: shortcut(NO_DATABASE)[0]))
        elif not is_last and (stall := self._stall()):
            future.set_exception(stall)
        else:
            self._waiting.add(future)
            future.add_done_callback(self._waiting.discard)
            self._jobs.put(_Job(run, shortcut, future, time.monotonic(), is_last))
            self._watchdog = self._watchdog or self._loop.call_later(_TICK, self._watch)
            if not self._started:
                self._started = True
                # A daemon, so that a server which never answers cannot keep the process alive.
                threading.Thread(target=self._work, name="hostcore-forge", daemon=True).start()
        return future

    def _stall(self) -> ForgeStorageError | None:
        """An error if the running job is overdue, as when a frozen server defeats the timeouts."""
        since = self._busy_since
        if since is None or time.monotonic() - since < self._timeout + 2:
            return None
        return ForgeStorageError(
            f"The forge's database has not answered for {self._timeout:g} s. "
            "Check it, or raise forge.database_timeout."
        )

    def _watch(self) -> None:
        if self._store:
            self._store.end_if_mute()
        if self._stall():
            for future in list(self._waiting):
                _settle(future, None, self._stall())
        is_needed = self._waiting or self._busy_since
        self._watchdog = self._loop.call_later(_TICK, self._watch) if is_needed else None

    def _work(self) -> None:
        while True:
            job = self._jobs.get()
            outcome: tuple[Any, Exception | None] = None, None
            if job.run is not _nothing and not job.future.done():
                outcome = _outcome(partial(self._run, job))
            # Before the answer, so that no file of a closed Env is still open.
            for opened in (self._reader, self._store) if job.is_last else ():
                if opened:
                    opened.close()
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(_settle, job.future, *outcome)
            if job.is_last:
                return

    def _without_store(self, shortcut: _Shortcut[_T]) -> list[_T]:
        if (location := self.location.fetched()).is_absent():
            return shortcut(NO_DATABASE)
        if location.file is None:
            return []
        self._reader = self._reader or SqliteReader(location.file)
        return self._reader.answer(shortcut)

    def _run(self, job: _Job) -> Any:
        if self._store is None:
            if job.shortcut and (answer := self._without_store(job.shortcut)):
                return answer[0]
            if self._reader:
                self._reader.close()
            from .engine import Store

            self._store = Store(self.location.fetched(), self._timeout)
        # Jobs that queued behind a timeout share it, so that the waits do not add up.
        if self._slow_failure and job.given_at < self._slow_failure[0]:
            raise ForgeStorageError(*self._slow_failure[1].args)
        self._busy_since = started = time.monotonic()
        slow_failure = None
        try:
            return job.run(self._store)
        except ForgeStorageError as error:
            if time.monotonic() - started > self._timeout / 2:
                slow_failure = time.monotonic(), error
            raise
        finally:
            self._busy_since, self._slow_failure = None, slow_failure

    async def close(self) -> None:
        """Close the database and wait for that, unless a job that is likely to hang is running."""
        was_open, self._closed = self._started and not self._closed, True
        if not was_open:
            return
        closing = self._queue(_nothing, None, is_last=True)
        if self._busy_since and self.is_unresponsive:
            closing.cancel()
        else:
            with suppress(ForgeStorageError):
                await closing


def _nothing(store: Store) -> None:
    """The job that only closes the database."""


def _outcome(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        return None, error


def _settle(future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
