"""The buffer of uses and effect records that have yet to be stored."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from hostcore import FileError, ForgedTool, ForgeEffect, ForgeStorageError, HostcoreError
from hostcore.text import count

from .database import Database
from .storage.batches import Batch, UseCounts, read_unsent, unsent_folder, write_unsent

if TYPE_CHECKING:
    from hostcore import Env


MOST_WAITING_EFFECTS = 10_000
WRITES_WAIT = "The forge has writes that wait, and tries each second."


class UsageBuffer:
    """Uses and effects on their way to the database. What cannot be stored now is kept.

    Concurrent calls share a batch. One that was sent stays as it is, so a retry counts once.
    `on_stored` hears of each tool whose uses were stored, and of its failures in a row.
    """

    def __init__(
        self,
        env: Env,
        database: Database,
        on_stored: Callable[[ForgedTool, int], Awaitable[None]],
        on_unwritten: Callable[[], None],
    ) -> None:
        self._env = env
        self._database = database
        self._on_stored = on_stored
        self._on_unwritten = on_unwritten
        self._sent: Batch | None = None
        self._open = Batch.first()
        self._lock = asyncio.Lock()
        self._failure: ForgeStorageError | None = None
        self._has_looked_for_unsent = False
        self._is_closed = False

    @property
    def unwritten(self) -> list[Batch]:
        return [batch for batch in (self._sent, self._open) if batch and not batch.is_empty]

    def note_use(self, tool_id: str, use: UseCounts) -> None:
        earlier = self._open.uses.get(tool_id)
        self._open.uses[tool_id] = earlier.then(use) if earlier else use
        self._on_unwritten()

    def note_effect(self, effect: ForgeEffect) -> None:
        effects = self._open.effects
        effects[effect.id] = effect
        if self._failure and len(effects) > MOST_WAITING_EFFECTS:
            del effects[next(iter(effects))]
            self._env.report(
                f"The forge drops its oldest effect records, since {MOST_WAITING_EFFECTS:,} wait "
                f"to be stored. {self._failure}"
            )
        self._on_unwritten()

    async def store(self) -> None:
        """`flush`, but a database failure only leaves the batches for a retry."""
        try:
            await self.flush()
        except ForgeStorageError as error:
            if not self._is_closed:  # At once, since the process may end before the first retry.
                self._env.report(f"{WRITES_WAIT} {error}")
        self.keep_if_closed()

    async def flush(self) -> None:
        """Store all that has been noted so far, or raise."""
        wanted, earlier_failure, counted = self._open, self._failure, []
        async with self._lock:
            while self._sent or (wanted is self._open and not wanted.is_empty):
                # Callers who queued behind a failure share it, so that the waits do not add up.
                if self._failure and self._failure is not earlier_failure:
                    raise ForgeStorageError(*self._failure.args)
                counted += await self._send()
            if not self._has_looked_for_unsent:
                with suppress(ForgeStorageError):
                    await self._store_unsent()
        for tool, failures_in_a_row in counted:
            # A full agent, a taken name or a removal: the tool then stays as it is.
            with suppress(HostcoreError):
                await self._on_stored(tool, failures_in_a_row)

    def _add(self, batch: Batch) -> asyncio.Future[list[tuple[ForgedTool, int]]]:
        return self._database.worker.submit(lambda store: store.write_usage(lambda w: w.add(batch)))

    async def _send(self) -> list[tuple[ForgedTool, int]]:
        if self._sent is None:
            self._sent, self._open = self._open, self._open.following()
        try:
            counted = await self._add(self._sent)
        except ForgeStorageError as error:
            # A copy: its traceback holds the failure before it, and so every one of an outage.
            self._failure = ForgeStorageError(*error.args)
            raise
        self._sent = self._failure = None
        return counted

    async def _store_unsent(self) -> None:
        worker = self._database.worker
        if worker.is_unused or worker.is_unresponsive:
            return
        folder = unsent_folder(self._env.paths.data, worker.location)
        # The writer's row stays, since another process may be storing the same file.
        for file in sorted(folder.glob("*.json")) if folder else ():
            try:
                for batch in read_unsent(file):
                    await self._add(batch)
                file.unlink()
            except FileNotFoundError:
                continue
            except (OSError, ValueError) as error:
                self._env.report(f"The uses in {file} were left there: {error}. Check the file.")
        self._has_looked_for_unsent = True

    async def close(self) -> None:
        async with self._lock:
            self._is_closed, last = True, self._open
            if self.unwritten:
                self._keep()
            elif last.number > 1:
                self._open, submit = Batch.first(), self._database.worker.submit
                with suppress(ForgeStorageError):
                    await submit(lambda store: store.write_usage(lambda w: w.forget(last.writer)))

    def keep_if_closed(self) -> None:
        """Save what a call that outlasted its Env could not store, since no retry will come."""
        if self._is_closed and self.unwritten and not self._lock.locked():
            self._keep()

    def _keep(self) -> None:
        batches = self.unwritten
        self._sent, self._open = None, Batch.first()
        uses = sum(u.successes + u.failures for batch in batches for u in batch.uses.values())
        effects = len({id for batch in batches for id in batch.effects})
        numbers = {"use": uses, "effect record": effects}
        what = " and ".join(count(number, noun) for noun, number in numbers.items() if number)
        # Never an error, which would tell a caller that calls failed whose effects have happened.
        fate = f"closed without storing {what}"
        if folder := unsent_folder(self._env.paths.data, self._database.location):
            with suppress(FileError):
                fate = f"kept {what} in {write_unsent(folder, batches)}, to store later"
        self._env.report(f"The forge {fate}. {self._failure or ''}")
