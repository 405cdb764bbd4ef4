"""The counts that replicas share in Redis. While it does not answer, limited uses are refused."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from hostcore import SettingsError, threads

from .limits_counting import CAP, REDIS_URL, Demand, Rate, Refusal, count

if TYPE_CHECKING:
    from hostcore import Env

log = logging.getLogger("hostcore")

LEASE_SECONDS = 15

_T = TypeVar("_T")
_PREFIX = "hostcore"
_THREADS = 8
_REPLY_SECONDS = 1
# For what no socket's timeout covers: the queue, a secret's source and the name's lookup.
_PATIENCE_SECONDS = 5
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


class _Connection:
    """The library's storage, with the leases that it has no strategy for. Each method blocks."""

    def __init__(self, url: str) -> None:
        from limits.storage import RedisStorage
        from limits.strategies import MovingWindowRateLimiter

        timeouts: Any = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _REPLY_SECONDS)
        try:
            self._storage = RedisStorage(url, key_prefix=_PREFIX, **timeouts)
        except ValueError:  # Its text may quote the password.
            raise SettingsError(
                f"{REDIS_URL} is no URL such as redis://:PASSWORD@HOST:6379/0. Percent-encode "
                "the password."
            ) from None
        self._windows = MovingWindowRateLimiter(self._storage)
        self.redis: Any = self._storage.get_connection()
        self._lease = self.redis.register_script(_LEASE.encode())

    def take(self, demand: Demand, key: str, slot: str) -> None:
        if demand.cap and not self._lease([key], [slot, demand.cap, LEASE_SECONDS]):
            raise Refusal.full(demand.cap)
        try:
            count(self._windows, demand, partial(self._uncount, demand.person))
        except Refusal:
            if demand.cap:
                self.redis.zrem(key, slot)
            raise

    def _uncount(self, person: str, rate: Rate) -> None:
        """The library keeps a window as a list of times, the newest first."""
        self.redis.lpop(self._storage.prefixed_key(rate.item.key_for(rate.key, person)))

    def renew(self, slots: dict[str, str]) -> None:
        with self.redis.pipeline(transaction=False) as batch:
            for slot, key in slots.items():
                self._lease([key], [slot, 0, LEASE_SECONDS], client=batch)
            batch.execute()


class RedisCounts:
    """The counts in one Redis. Threads of its own talk to it, whichever loop or thread asks."""

    def __init__(self, env: Env, url: str) -> None:
        self._env = env
        self._url = url
        self._threads = ThreadPoolExecutor(_THREADS, "hostcore-limits")
        self._lock = threading.Lock()
        self._connection: _Connection | None = None
        self._paused_until = 0.0
        self._slots: dict[str, str] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._renew, name="hostcore-leases", daemon=True).start()

    async def take(self, demand: Demand) -> Callable[[], None] | None:
        """Count a use, or raise `Refusal`. Gives what frees its slot, if it has one."""
        for seconds in _SLOT_WAITS:
            try:
                return await self._result(self._taking(demand))
            except Refusal as refusal:
                if refusal.args[1] != CAP:
                    raise
            await asyncio.sleep(seconds)
        return await self._result(self._taking(demand))

    def take_sync(self, demand: Demand) -> Callable[[], None] | None:
        wait([work := self._taking(demand)], _PATIENCE_SECONDS)
        return self._outcome(work)

    async def is_up(self) -> bool:
        """Whether it takes a write, which a full or read-only one that answers PING does not."""
        with suppress(Refusal):
            await self._result(self._start(lambda to: to.redis.set(f"{_PREFIX}:ready", 1, ex=1)))
            return True
        return False

    def _taking(self, demand: Demand) -> Future[Callable[[], None] | None]:
        key, slot = f"{_PREFIX}:slots/{demand.person}", os.urandom(8).hex()

        def take(connection: _Connection) -> Callable[[], None] | None:
            connection.take(demand, key, slot)
            if not demand.cap:
                return None
            self._slots[slot] = key
            return partial(self._free, slot)

        return self._start(take)

    def _free(self, slot: str) -> None:
        """If Redis does not hear of it, the lease runs out."""
        if key := self._slots.pop(slot, None):
            with suppress(Refusal):
                self._start(lambda to: to.redis.zrem(key, slot))

    def _renew(self) -> None:
        while not self._closed.wait(LEASE_SECONDS / 3):
            if self._slots:
                with suppress(Refusal):
                    self._start(lambda to: to.renew(self._slots.copy()))

    def _start(self, work: Callable[[_Connection], _T]) -> Future[_T]:
        if time.monotonic() >= self._paused_until:
            with suppress(RuntimeError):  # It has closed.
                return self._threads.submit(self._perform, work)
        raise Refusal.uncounted()

    def _perform(self, work: Callable[[_Connection], _T]) -> _T:
        if time.monotonic() < self._paused_until:
            raise Refusal.uncounted()
        if is_trial := bool(self._paused_until):
            self._pause()  # The others need not wait with this one.
        try:
            with self._lock:
                # Anew after a failure, since the URL's secret may have changed.
                connection = self._connection or _Connection(self._env.expand(self._url, REDIS_URL))
                self._connection = connection
            return work(connection)
        except Refusal:
            raise
        except Exception as error:
            is_trial, self._connection = False, None
            self._fail(str(error) or type(error).__name__)
            raise Refusal.uncounted() from None
        finally:
            if is_trial:
                self._paused_until = 0
                log.warning("Redis answers again, and limits are counted.")

    def _pause(self) -> None:
        self._paused_until = time.monotonic() + _PAUSE_SECONDS

    def _fail(self, reason: str) -> None:
        is_news = not self._paused_until
        self._pause()
        if is_news:
            log.warning(
                "Limited calls are refused until the Redis of %s works: %s", REDIS_URL, reason
            )

    async def _result(self, work: Future[_T]) -> _T:
        done = asyncio.wrap_future(work)
        done.add_done_callback(lambda _: done.cancelled() or done.exception())
        try:
            await asyncio.wait([done], timeout=_PATIENCE_SECONDS)
        except asyncio.CancelledError:
            _abandon(work)
            raise
        return self._outcome(work)

    def _outcome(self, work: Future[_T]) -> _T:
        if work.done():
            return work.result()
        _abandon(work)
        self._fail(f"It did not answer in {_PATIENCE_SECONDS} s.")
        raise Refusal.uncounted()

    async def close(self) -> None:
        self._closed.set()
        for slot in list(self._slots):
            self._free(slot)
        await threads.in_thread(self._threads.shutdown)
        if self._connection:
            self._connection.redis.close()


def _abandon(work: Future[Any]) -> None:
    """Free the slot that `work` may yet take, since nobody is left to."""

    def free(_: object) -> None:
        if not work.exception() and callable(work.result()):
            work.result()()

    if not work.cancel():
        work.add_done_callback(free)
