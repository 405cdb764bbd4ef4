"""Keeping one server up: started when needed, checked when in doubt, restarted with backoff."""

from __future__ import annotations

import asyncio
import math
import time
from typing import TYPE_CHECKING

from hostcore import HostcoreError, McpError, McpLoginRequiredError

if TYPE_CHECKING:
    from hostcore import Env

    from .connection import Connection
    from .launch import Launch
    from .server import Server

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 30
_WAITED_OUT_SECONDS = 2
_STEADY_SECONDS = 60


class Supervisor:
    """All callers share one attempt, which goes on if they stop waiting for it."""

    def __init__(self, env: Env, server: Server) -> None:
        self.failure: HostcoreError | None = None
        self._failures = 0
        self._env = env
        self._server = server
        self._connection: Connection | None = None
        self._attempt: asyncio.Task[Connection | HostcoreError] | None = None
        self._started_at = self._retry_at = 0.0
        self._is_closed = False

    @property
    def is_starting(self) -> bool:
        return self._attempt is not None and not self._attempt.done()

    @property
    def live(self) -> Connection | None:
        connection = self._connection
        return connection if connection and connection.is_open and not self.is_starting else None

    @property
    def backoff(self) -> float:
        """The seconds until the server may be started again."""
        return 0 if self.is_starting else max(self._retry_at - time.monotonic(), 0)

    async def connection(self) -> Connection:
        if (live := self.live) and not live.is_in_doubt:
            return live
        if self._is_closed or self._env.closed:
            raise self._stopped()
        if self.backoff > _WAITED_OUT_SECONDS:
            raise McpError(f"{self.failure}\nIt can be tried again in {math.ceil(self.backoff)} s.")
        if not self.is_starting:
            self._attempt = self._env.create_task(self._try(self.backoff))
        attempt = self._attempt
        assert attempt
        await asyncio.wait([attempt])
        outcome = self._stopped() if attempt.cancelled() else attempt.result()
        if isinstance(outcome, HostcoreError):
            raise outcome
        return outcome

    def _stopped(self) -> McpError:
        why = "its Env closed" if self._env.closed else "its settings or its login changed"
        return McpError(f"The MCP server {self._server.name!r} was stopped: {why}.")

    async def _try(self, delay: float) -> Connection | HostcoreError:
        if old := self._connection:
            if old.is_open and await old.answers():
                return old
            await old.close()
        await asyncio.sleep(delay)
        self._connection, self._started_at = None, time.monotonic()
        try:
            connection = await self._bring_up(self._server.recall())
        except HostcoreError as error:
            self._failed(error)
            return error
        self.failure = None
        connection.on_failure = self._lost
        return connection

    async def _bring_up(self, launch: Launch) -> Connection:
        """The newest way first, and the older one if the server shows that it needs that."""
        try:
            return await self._start(launch, older=False)
        except McpError as first:
            if not (self._connection and self._connection.wire.needs_older):
                raise
            try:
                return await self._start(launch, older=True)
            except McpError as second:
                # That a URL is no SSE server either says less than why the first try failed.
                raise first if launch.url and type(second) is McpError else second from None

    async def _start(self, launch: Launch, older: bool) -> Connection:
        from .opening import open_connection

        server = self._server
        self._connection = connection = await open_connection(self._env, server, launch, older)
        async with connection.starting(server.start_seconds):
            await server.relist(connection)
        return connection

    def _lost(self, error: HostcoreError) -> None:
        if time.monotonic() - self._started_at > _STEADY_SECONDS:
            self._failures = 0
        self._failed(error)

    def _failed(self, error: HostcoreError) -> None:
        self.failure = error
        # A wrong setting or a missing login is no fault of the server, and may be mended at once.
        if isinstance(error, McpError) and not isinstance(error, McpLoginRequiredError):
            delay = self._failures and _FIRST_DELAY * 2 ** min(self._failures, 10)
            self._retry_at = time.monotonic() + min(delay, _LONGEST_DELAY)
            self._failures += 1
        if not self._env.closed:
            self._server.knowledge.note_failure(error)

    def forgive(self) -> None:
        self._failures, self._retry_at = 0, 0

    async def stop(self, *, for_good: bool = False) -> None:
        self._is_closed |= for_good
        if self._attempt and self._attempt.cancel():
            await asyncio.wait([self._attempt])
        if self._connection:
            await self._connection.close()
        self.failure = None
