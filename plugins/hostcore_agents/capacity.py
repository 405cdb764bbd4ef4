"""How many agents may run on each model, and how many do."""

from __future__ import annotations

import asyncio
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hostcore import AgentEvent, Connection, Env

# A server of one's own queues what it cannot run. A vendor takes far more, and says when not.
_OWN_SERVER, _HOSTED = 8, 100


def _default_for(url: str | None) -> int:
    """The limit of an endpoint. It is hosted unless it is on this machine or a private network."""
    from ipaddress import ip_address

    from hostcore.http import address_of, is_loopback

    host = ""
    try:
        host = address_of(url or "")[0]
        is_hosted = ip_address(host).is_global
    except ValueError:
        is_hosted = "." in host and not host.endswith((".local", ".lan", ".internal", ".home.arpa"))
    return _HOSTED if is_hosted and not is_loopback(url or "") else _OWN_SERVER


class _Turn(NamedTuple):
    ticket: int
    admitted: asyncio.Future[None]


class Capacity:
    """The limits of one Env, the runs under way on each model, and those that wait."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._store = env.settings_store
        self._revision: object = None
        self._max_active: int | None = None
        self._defaults: dict[str, int] = {}  # By endpoint.
        self._limits: dict[str, int] = {}
        self._on_endpoint: Counter[str] = Counter()
        self._on_model: Counter[tuple[str, str]] = Counter()
        # A queue for each model, so that admitting a run does not look at every one that waits.
        self._waiting: dict[tuple[str, str], OrderedDict[Slot, _Turn]] = {}
        self._tickets = count()
        env.on_event("SETTINGS_CHANGED", lambda _: self._admit())

    def _default(self, endpoint: str) -> int:
        if endpoint not in self._defaults:
            endpoints = self._env.endpoints(secret=True).values()
            self._defaults = {endpoint: _OWN_SERVER, **self._defaults}
            self._defaults |= {each.name: _default_for(each.url) for each in endpoints}
        return self._defaults[endpoint]

    def counts(self, endpoint: str, model: str) -> dict[str, int]:
        if self._revision != self._store.revision:
            self._revision = self._store.revision
            self._max_active = self._store.get("agents.max_active")
            self._limits = self._store.get("agents.limits")
            self._defaults = {}
        default = self._max_active or self._default(endpoint)
        if not (self._limits or self._on_endpoint.get(endpoint)):
            return {"max_active": default, "active": 0, "available": default}
        shared, own = self._limits.get(endpoint), self._limits.get(f"{endpoint}/{model}")
        limit = min(own, shared) if own and shared else own or shared or default
        active = self._on_model.get((endpoint, model), 0)
        available = limit - active
        if shared:
            available = min(available, shared - self._on_endpoint[endpoint])
        return {"max_active": limit, "active": active, "available": max(available, 0)}

    async def take(self, slot: Slot) -> None:
        """Wait for room on the slot's model; first come, first served."""
        turn = _Turn(next(self._tickets), asyncio.get_running_loop().create_future())
        self._waiting.setdefault((slot.endpoint, slot.model), OrderedDict())[slot] = turn
        self._defaults[slot.endpoint] = _default_for(slot.url)  # A login may have moved it.
        try:
            self._admit()
            if not turn.admitted.done():
                slot.say_waiting(self._reason(slot))
            await turn.admitted
        finally:
            self._dequeue(slot)

    def _reason(self, slot: Slot) -> str:
        name = f"{slot.endpoint}/{slot.model}"
        limit = self.counts(slot.endpoint, slot.model)["max_active"]
        if self._on_model[slot.endpoint, slot.model] < limit:
            name, limit = slot.endpoint, self._limits[slot.endpoint]
        setting = "limits" if self._limits.keys() & {name, slot.endpoint} else "max_active"
        return (
            f"A run waits for its turn, since {name} may have only {limit} at once. The setting "
            f"agents.{setting} raises that."
        )

    def _dequeue(self, slot: Slot) -> None:
        pair = slot.endpoint, slot.model
        if (queue := self._waiting.get(pair)) and queue.pop(slot, None) and not queue:
            del self._waiting[pair]

    def release(self, slot: Slot) -> None:
        self._count(slot, -1)
        self._admit()

    def _admit(self) -> None:
        while firsts := [
            next(iter(queue.items()))
            for pair, queue in self._waiting.items()
            if self.counts(*pair)["available"]
        ]:
            slot, turn = min(firsts, key=lambda first: first[1].ticket)
            self._dequeue(slot)
            if not turn.admitted.done():
                self._count(slot, 1)
                turn.admitted.set_result(None)

    def _count(self, slot: Slot, change: int) -> None:
        slot.is_held = change > 0
        self._on_endpoint[slot.endpoint] += change
        self._on_model[slot.endpoint, slot.model] += change


class Slot:
    """One run's place on a model."""

    def __init__(
        self, env: Env, connection: Connection, listener: Callable[[AgentEvent], object] | None
    ) -> None:
        self._env = env
        self._capacity = env.service(Capacity)
        self._listener = listener
        self.endpoint = connection.endpoint
        self.model = connection.model
        self.url = connection.url
        self.is_held = False
        self._is_requesting = False

    async def take(self) -> None:
        if not self.is_held:
            await self._capacity.take(self)
            self._env.model_info_changed()

    def say_waiting(self, reason: str) -> None:
        from hostcore import AgentEvent

        self._env.report(reason)
        if self._listener:
            self._listener(AgentEvent("waiting", reason))

    @asynccontextmanager
    async def requesting(self) -> AsyncIterator[None]:
        """Wait for the place, and keep it through one request. It stays held afterwards."""
        self._is_requesting = True
        try:
            await self.take()
            yield
        finally:
            self._is_requesting = False

    def release(self) -> None:
        if self.is_held:
            self._capacity.release(self)
            self._env.model_info_changed()

    def release_for_inner_run(self) -> None:
        """Give up the place until the next request, so that a tool's own agent can take it."""
        if not self._is_requesting:
            self.release()
