"""The counts that replicas share in Redis. While it does not answer, limited uses are refused."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from hostcore import SettingsError, threads

from .limits_counting import CAP, REDIS_URL, Demand, Refusal

if TYPE_CHECKING:
    from hostcore import Env

log = logging.getLogger("hostcore")

LEASE_SECONDS = 15

_PREFIX = "hostcore"
_CONNECTIONS = 16
_REPLY_SECONDS = 1
_PAUSE_SECONDS = 1
# A call's reply does not wait for its slot to be freed, so the next call may get here first.
_SLOT_WAITS = 0.02, 0.1
# A person's slots are a sorted set of leases by their ends, on Redis's clock. A cap of 0 renews.
_LEASE = """
local slots, slot, cap, seconds = KEYS[1], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local clock = redis.call('time')
local now = clock[1] + clock[2] / 1e6
if cap == 0 then
  redis.call('zadd', slots, 'xx', now + seconds, slot)
else
  redis.call('zremrangebyscore', slots, '-inf', now)
  if redis.call('zcard', slots) >= cap then return 0 end
  redis.call('zadd', slots, now + seconds, slot)
end
return redis.call('expire', slots, seconds)
"""

_Slot = tuple[str, str]
"""The key of a person's slots, and the name of one."""


class _Client:
    """The library's storage, with the leases that it has no strategy for. It keeps to one loop."""

    def __init__(self, env: Env, url: str) -> None:
        """It blocks, for the imports and the URL's secret."""
        from limits.aio.storage import RedisStorage
        from limits.aio.strategies import MovingWindowRateLimiter
        from limits.errors import ConfigurationError

        url = re.sub("^unix:", "redis+unix:", env.expand(url, REDIS_URL).strip())
        options: Any = {"socket_timeout": None}  # Its timeouts cost more than `_in_time`.
        try:
            storage = RedisStorage(url, implementation="redispy", key_prefix=_PREFIX, **options)
        except (ValueError, ConfigurationError):  # Its text may quote the password.
            raise SettingsError(
                f"{REDIS_URL} is no URL such as redis://:PASSWORD@HOST:6379/0. Percent-encode "
                "the password."
            ) from None
        self._windows = MovingWindowRateLimiter(storage)
        self._bridge = cast(Any, storage.bridge)
        self._redis: Any = self._bridge.get_connection()
        self._lease = self._redis.register_script(_LEASE)

    async def take(self, demand: Demand, slot: _Slot) -> None:
        """Take a slot, and count a use in all of its rates or in none."""
        key, name = slot
        if demand.cap and not await self._lease([key], [name, demand.cap, LEASE_SECONDS]):
            raise Refusal.full(demand.cap)
        windows, counts = self._windows, demand.counts
        if all([await windows.test(*count) for count in counts[1:]]):
            for done, count in enumerate(counts):
                if not await windows.hit(*count):
                    # Another call came between. A window is a list of times, the newest first.
                    for item, *names in counts[:done]:
                        await self._redis.lpop(self._bridge.prefixed_key(item.key_for(*names)))
                    break
            else:
                return
        raise Refusal.spent(demand, [await windows.get_window_stats(*count) for count in counts])

    async def update(self, freed: list[_Slot], renewed: list[_Slot]) -> None:
        async with self._redis.pipeline(transaction=False) as batch:
            for key, name in freed:
                batch.zrem(key, name)
            for key, name in renewed:
                await self._lease([key], [name, 0, LEASE_SECONDS], client=batch)
            await batch.execute()

    async def probe(self) -> None:
        """Write, since a Redis that is full or read-only still answers PING."""
        await self._redis.set(f"{_PREFIX}:ready", 1, ex=1)

    async def aclose(self) -> None:
        with suppress(Exception):
            await self._redis.aclose()


class RedisCounts:
    """The counts in one Redis."""

    def __init__(self, env: Env, url: str) -> None:
        self._loop = env.loop
        self._new_client = partial(threads.in_thread, partial(_Client, env, url))
        self._client: _Client | None = None
        self._connecting = asyncio.Lock()
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._paused_until = 0.0
        self._held: set[_Slot] = set()
        self._freed: list[_Slot] = []
        self._has_news = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None
        self._is_closed = False

    async def take(self, demand: Demand) -> Callable[[], None] | None:
        """Count a use, or raise `Refusal`. Gives what frees its slot, if it has one."""
        for seconds in _SLOT_WAITS:
            try:
                return await self._take(demand)
            except Refusal as refusal:
                if refusal.args[1] != CAP:
                    raise
            await asyncio.sleep(seconds)
        return await self._take(demand)

    def take_sync(self, demand: Demand) -> Callable[[], None] | None:
        if self._loop.is_running() and asyncio._get_running_loop() is not self._loop:
            return asyncio.run_coroutine_threadsafe(self.take(demand), self._loop).result()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, self.take(demand)).result()

    async def is_up(self) -> bool:
        with suppress(Refusal):
            await self._ask(_Client.probe)
            return True
        return False

    async def _take(self, demand: Demand) -> Callable[[], None] | None:
        slot = f"{_PREFIX}:slots/{demand.person}", os.urandom(8).hex()
        if not demand.cap:
            await self._ask(lambda client: client.take(demand, slot))
            return None
        self._held.add(slot)
        if not self._keeper:
            self._loop.call_soon_threadsafe(self._wake_keeper)
        try:
            await self._ask(lambda client: client.take(demand, slot))
        except BaseException:
            self._free(slot)
            raise
        return partial(self._free, slot)

    def _free(self, slot: _Slot) -> None:
        """Any thread may call it. If Redis does not hear of it, the lease runs out."""
        self._held.discard(slot)
        self._freed.append(slot)
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._wake_keeper)

    def _wake_keeper(self) -> None:
        self._keeper = self._keeper or self._loop.create_task(self._keep_slots())
        self._has_news.set()

    async def _keep_slots(self) -> None:
        """Tell Redis of the slots that are free, many at once, and renew the others."""
        renew_at = self._loop.time() + LEASE_SECONDS / 3
        while self._freed or not self._is_closed:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(renew_at):
                    await self._has_news.wait()
            self._has_news.clear()
            freed, renewed = [self._freed.pop() for _ in range(len(self._freed))], []
            if self._loop.time() >= renew_at:
                renew_at, renewed = self._loop.time() + LEASE_SECONDS / 3, list(self._held)
            if freed or renewed:
                with suppress(Refusal):
                    await self._ask(partial(_Client.update, freed=freed, renewed=renewed))

    async def _ask(self, work: Callable[[_Client], Awaitable[None]]) -> None:
        """Do `work`, or raise `Refusal`. After a failure, only one a second tries."""
        is_home = asyncio.get_running_loop() is self._loop
        async with self._turns if is_home else nullcontext():
            if time.monotonic() < self._paused_until:
                raise Refusal.uncounted()
            if is_trial := bool(self._paused_until):
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
            try:
                if is_home:
                    await _in_time(work(self._client or await self._connect()))
                else:  # The Env's loop may be blocked on this one.
                    async with aclosing(await self._new_client()) as client:
                        await _in_time(work(client))
            except Refusal:
                self._recover(is_trial)
                raise
            except Exception as error:
                self._fail(str(error) or "It does not answer.")
                if is_home and (failed := self._client):
                    self._client = None  # The URL's secret may have changed.
                    await failed.aclose()
                raise Refusal.uncounted() from None
            self._recover(is_trial)

    async def _connect(self) -> _Client:
        async with self._connecting:
            self._client = client = self._client or await self._new_client()
        return client

    def _fail(self, why: str) -> None:
        if not self._paused_until:
            log.warning("Limited calls are refused until the Redis of %s works: %s", REDIS_URL, why)
        self._paused_until = time.monotonic() + _PAUSE_SECONDS

    def _recover(self, is_trial: bool) -> None:
        if is_trial:
            self._paused_until = 0
            log.warning("Redis answers again, and limits are counted.")

    async def close(self) -> None:
        self._is_closed = True
        self._freed += self._held
        self._wake_keeper()
        assert self._keeper
        await self._keeper
        if self._client:
            await self._client.aclose()


async def _in_time(work: Awaitable[None]) -> None:
    """Wait twice `_REPLY_SECONDS`, in two parts, so that a stalled loop is not blamed on Redis."""
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as limit:
        first = loop.call_later(
            _REPLY_SECONDS, lambda: limit.reschedule(loop.time() + _REPLY_SECONDS)
        )
        try:
            await work
        finally:
            first.cancel()
