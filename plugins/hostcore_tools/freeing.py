"""Freeing a large result in pieces. A million rows at once would stop the loop for 0.1 s."""

from __future__ import annotations

import asyncio
import gc
from contextvars import Context
from typing import Any

from .iterators import PIECE

_MANY_ROWS = 50_000
_DEEPEST = 8
_HOLD_SECONDS = 1


def free_gradually(value: Any) -> None:
    """Hold its rows until others have let go of it, then drop a few at each turn of the loop."""
    rows = [value]
    for _ in range(_DEEPEST):
        if len(rows) > PIECE:
            break
        rows = gc.get_referents(*(row for row in rows if type(row) in (dict, list, tuple)))
    if len(rows) > _MANY_ROWS:
        asyncio.get_running_loop().call_later(_HOLD_SECONDS, _drop, rows, context=Context())


def _drop(rows: list[Any]) -> None:
    del rows[-PIECE:]
    if rows:
        asyncio.get_running_loop().call_soon(_drop, rows)
