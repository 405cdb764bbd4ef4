"""Limits that people share, kept so that one person cannot take the others' part."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from .identity import Identity, NotAdmittedError

if TYPE_CHECKING:
    from starlette.types import Message, Receive, Send

MAX_STREAMS_EACH = 100

_K = TypeVar("_K")
_V = TypeVar("_V")


class FairTable(Generic[_K, _V]):
    """At most `most` entries, each a person's. Whoever has the most loses their oldest for room.

    The owner None stands for all who hold the shared token.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._size = 0
        self._owned: dict[str | None, dict[_K, _V]] = {}

    def __len__(self) -> int:
        return self._size

    def get(self, owner: str | None, key: _K) -> _V | None:
        return self._owned.get(owner, {}).get(key)

    def pop(self, owner: str | None, key: _K) -> _V | None:
        if key not in (entries := self._owned.get(owner, {})):
            return None
        if len(entries) == 1:
            del self._owned[owner]
        self._size -= 1
        return entries.pop(key)

    def put(self, owner: str | None, key: _K, value: _V) -> _V | None:
        """Make this the owner's newest entry. Gives the value that has had to go, if one has."""
        self.pop(owner, key)
        own = self._owned.setdefault(owner, {})
        own[key] = value
        self._size += 1
        if self._size <= self._most:
            return None
        sizes = list(map(len, self._owned.values()))
        if not 1 < len(own) == max(sizes):
            owner = list(self._owned)[sizes.index(max(sizes))]
        return self.pop(owner, next(iter(self._owned[owner])))

    def clear(self) -> list[_V]:
        """Remove every entry, and give the values."""
        values = [value for entries in self._owned.values() for value in entries.values()]
        self._owned, self._size = {}, 0
        return values


class Streams:
    """People's streams of notices, which would otherwise be endless in number and in time."""

    def __init__(self) -> None:
        self._open: Counter[str] = Counter()

    async def serve(
        self,
        identity: Identity,
        app: Callable[[Receive, Send], Awaitable[None]],
        receive: Receive,
        send: Send,
    ) -> None:
        """Run one until its token expires. Raises `NotAdmittedError` if it is one too many."""
        owner, is_unfinished = identity.principal.id, False
        if self._open[owner] >= MAX_STREAMS_EACH:
            raise NotAdmittedError(429, f"You have {MAX_STREAMS_EACH} streams open. Close some.")

        async def receive_until_expiry() -> Message:
            try:
                return await asyncio.wait_for(receive(), identity.expires - time.time())
            except TimeoutError:
                return {"type": "http.disconnect"}

        def note_end(message: Message) -> Awaitable[None]:
            nonlocal is_unfinished
            is_unfinished = "status" in message or message.get("more_body", False)
            return send(message)

        self._open[owner] += 1
        try:
            await app(receive_until_expiry, note_end)
        finally:
            self._open[owner] -= 1
            if not self._open[owner]:
                del self._open[owner]
        if is_unfinished:
            await send({"type": "http.response.body"})
