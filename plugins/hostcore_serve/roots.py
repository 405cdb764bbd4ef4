"""A client's roots, which it is asked for only when a server wants them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from hostcore import HostcoreError

_ANSWER_SECONDS = 5


class Roots:
    """One client's roots, kept until it says that they have changed."""

    def __init__(self) -> None:
        self._known: dict[str, list[dict[str, Any]] | None] = {}
        self._asking = asyncio.Lock()

    def forget(self) -> None:
        self._known = {}

    async def get(
        self, ask: Callable[[], Awaitable[dict[str, Any]]]
    ) -> list[dict[str, Any]] | None:
        """The roots, or None if the client refuses to give them, or is silent."""
        async with self._asking:
            if not (known := self._known):  # An answer that a change overtakes is not kept.
                try:
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        known["roots"] = (await ask())["roots"]
                except (TimeoutError, HostcoreError):
                    known["roots"] = None
            return known["roots"]
