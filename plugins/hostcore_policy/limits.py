"""Policy's `rate_limits`, and the cap on each person's concurrent tool calls."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from hostcore import SettingsError
from hostcore_hookspecs.api.limits import LimitError

from .limits_counting import CAP, REDIS_URL, Demand, MemoryCounts, Rate, Refusal, digest, rates_of

if TYPE_CHECKING:
    from hostcore import Env, ToolContext
    from hostcore_hookspecs.api.policy import Target

    from .limits_redis import RedisCounts

_NEEDS_REDIS = f"Several workers can keep to limits only through Redis. Set {REDIS_URL}"


class _Plan(NamedTuple):
    """What policy and the settings ask for, at one of the settings' revisions."""

    revision: int
    rates: Sequence[Rate]
    cap: int | None
    redis: RedisCounts | None


# Holds the Limiter in which the running call has a slot, and is emptied when that call ends.
_holder: ContextVar[Sequence[Limiter]] = ContextVar("slot", default=())


class Limiter:
    """The `Limits` service."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._memory = MemoryCounts()
        self._redis: dict[str, RedisCounts] = {}
        self._is_shared = False
        self._known = _Plan(-1, (), None, None)

    def _plan(self) -> _Plan:
        store = self._env.settings_store
        if (revision := store.revision) != self._known.revision:
            entries = self._env.policy.entries("rate_limits")
            # Entries that say the same share a count, and so must not each add to it.
            rates = {rate.key: rate for entry in entries for rate in rates_of(*entry)}
            if (url := store.get(REDIS_URL)) and url not in self._redis:
                from .limits_redis import RedisCounts

                self._redis[url] = RedisCounts(self._env, url)
            self._known = _Plan(revision, [*rates.values()], store.get(CAP), self._redis.get(url))
        return self._known

    def require_shared(self) -> None:
        self._is_shared = True
        plan = self._plan()
        if (plan.rates or plan.cap) and not plan.redis:
            raise SettingsError(f"{_NEEDS_REDIS}, or run one worker.")

    async def is_ready(self) -> bool:
        plan = self._plan()
        if not (plan.rates or plan.cap):
            return True
        return await plan.redis.is_up() if plan.redis else not self._is_shared

    async def admit(self, target: Target, context: ToolContext) -> Callable[[], None] | None:
        plan = self._plan()
        if not (demand := self._demand(plan, target, context)):
            return None
        try:
            free = await plan.redis.take(demand) if plan.redis else self._take_here(demand)
        except Refusal as refusal:
            raise _error(target, refusal) from None
        return self._held(free)

    def admit_sync(self, target: Target, context: ToolContext) -> Callable[[], None] | None:
        plan = self._plan()
        if not (demand := self._demand(plan, target, context)):
            return None
        try:
            free = plan.redis.take_sync(demand) if plan.redis else self._take_here(demand)
        except Refusal as refusal:
            raise _error(target, refusal) from None
        return self._held(free)

    def _demand(self, plan: _Plan, target: Target, context: ToolContext) -> Demand | None:
        rates = [rate for rate in plan.rates if rate.globs.select(target)]
        # An inner call runs in its caller's slot, which it could otherwise wait for in vain.
        takes_slot = target.kind == "tool" and not (context.call or self in _holder.get())
        if not (rates or (plan.cap and takes_slot)):
            return None
        assert context.principal
        return Demand(digest(context.principal.id), rates, plan.cap if takes_slot else None)

    def _take_here(self, demand: Demand) -> Callable[[], None] | None:
        if self._is_shared:
            self._env.report(f"{_NEEDS_REDIS}. Until then, limited calls are refused.")
            raise Refusal.uncounted()
        return self._memory.take(demand)

    def _held(self, free: Callable[[], None] | None) -> Callable[[], None] | None:
        if free is None:
            return None
        _holder.set(holder := [self])

        def release() -> None:
            if holder:
                holder.clear()
                free()

        return release

    async def close(self) -> None:
        await asyncio.gather(*(redis.close() for redis in self._redis.values()))


def _error(target: Target, refusal: Refusal) -> LimitError:
    why, rule, seconds = refusal.args
    return LimitError(
        f"The {target.kind} {target.name!r:.200} is refused: {why}. Retry in {seconds} s.",
        rule=rule,
        retry_after=seconds,
    )
