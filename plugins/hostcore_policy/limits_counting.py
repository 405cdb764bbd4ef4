"""Rates as policy writes them, and counting uses against them with the `limits` library."""

from __future__ import annotations

import hashlib
import math
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from .globs import Globs

if TYPE_CHECKING:
    from limits import RateLimitItem, WindowStats
    from limits.strategies import MovingWindowRateLimiter

    from hostcore_hookspecs.policy import PolicyOrigin, PolicySource

CAP = "limits.concurrent_calls"
REDIS_URL = "limits.redis_url"

_MOST_CALLS = 10**9
_LONGEST_SECONDS = 366 * 86_400
_SWEEP_SECONDS = 30


class Rate(NamedTuple):
    """One rate of an entry of `rate_limits`. Its `key` is the same wherever the entry stands."""

    key: str
    item: RateLimitItem
    globs: Globs
    rule: str
    why: str


class Demand(NamedTuple):
    """What one use needs: room in each of its `rates`, and with a `cap` one of that many slots."""

    person: str
    rates: Sequence[Rate]
    cap: int | None

    @property
    def counts(self) -> list[tuple[RateLimitItem, str, str]]:
        """Each rate, as the library's strategies take it."""
        return [(rate.item, rate.key, self.person) for rate in self.rates]


class Refusal(Exception):
    """A demand that cannot be met. Its `args` are why, the rule, and the seconds until a retry."""

    @classmethod
    def full(cls, cap: int) -> Self:
        return cls(f"you already run as many calls at once as {CAP} allows, {cap:,}", CAP, 1)

    @classmethod
    def spent(cls, demand: Demand, states: Sequence[WindowStats]) -> Self:
        """The refusal by the rate that takes longest to have room again."""
        waits = [state.reset_time - time.time() if state.remaining <= 0 else 0 for state in states]
        rate = demand.rates[waits.index(max(waits))]
        return cls(rate.why, rate.rule, max(1, math.ceil(max(waits))))

    @classmethod
    def uncounted(cls) -> Self:
        return cls("its limits cannot be counted now", "limits unavailable", 2)


def digest(value: object) -> str:
    """A part of a key in Redis, which shows nothing of `value`."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _parsed(text: str) -> list[RateLimitItem]:
    """The rates in a `per_principal`; none if it is wrong."""
    from limits import parse_many

    # The library reads "per 0 minutes" as "per minute".
    if len(text) > 200 or re.search(r"(?<!\d)0+(?!\d)", text):
        return []
    try:
        items = parse_many(text)
    except ValueError:
        return []
    fit = all(i.amount <= _MOST_CALLS and i.get_expiry() <= _LONGEST_SECONDS for i in items)
    return items if fit and len(items) == len(re.split("[,;|]", text)) else []


def check_rates(source: PolicySource) -> None:
    """Raise `PolicyError` for a rate that cannot be read."""
    for place, entry in enumerate(source.policy.rate_limits):
        if not _parsed(text := entry["per_principal"]):
            raise source.error(
                f"{text!r:.200} is not a rate. Write one such as 100/minute or 5 per 10 seconds: "
                f"from 1 to {_MOST_CALLS:,} calls, in seconds, minutes, hours, days or months up "
                "to a year.",
                *("rate_limits", place, "per_principal"),
            )


def rates_of(entry: Mapping[str, Any], origin: PolicyOrigin) -> list[Rate]:
    """The rates of a checked entry."""
    scope = [entry.get(name) for name in ("kind", "tool", "server")]
    rule = entry.get("id") or str(origin)
    decider = f"the limit {rule!r} of {origin}" if entry.get("id") else f"a limit of {origin}"
    return [
        Rate(
            digest((scope, item.amount, item.get_expiry())),
            item,
            Globs(entry),
            rule,
            f"you have used the {item} that {decider} allows".replace(" per 1 ", " per ", 1),
        )
        for item in _parsed(entry["per_principal"])
    ]


class MemoryCounts:
    """The counts of one process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: Counter[str] = Counter()

    @cached_property
    def _windows(self) -> MovingWindowRateLimiter:
        from limits.storage import MemoryStorage
        from limits.strategies import MovingWindowRateLimiter

        class SeldomSwept(MemoryStorage):
            """By default a timer goes through everyone's counts, in a new thread, every 10 ms."""

            def __setattr__(self, name: str, value: object) -> None:
                if isinstance(value, threading.Timer):
                    value.interval, value.daemon = _SWEEP_SECONDS, True
                super().__setattr__(name, value)

        return MovingWindowRateLimiter(SeldomSwept())

    def take(self, demand: Demand) -> Callable[[], None] | None:
        """Count a use, or raise `Refusal`. Gives what frees its slot, if it has one."""
        with self._lock:
            if demand.cap and self._running[demand.person] >= demand.cap:
                raise Refusal.full(demand.cap)
            if counts := demand.counts:
                windows = self._windows
                has_room = all(windows.test(*count) for count in counts[1:])
                if not (has_room and all(windows.hit(*count) for count in counts)):
                    raise Refusal.spent(demand, [windows.get_window_stats(*c) for c in counts])
            if not demand.cap:
                return None
            self._running[demand.person] += 1
        return partial(self._free, demand.person)

    def _free(self, person: str) -> None:
        with self._lock:
            self._running[person] -= 1
            if not self._running[person]:
                del self._running[person]
