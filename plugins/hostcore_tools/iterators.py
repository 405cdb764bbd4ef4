"""Reading the iterators in a tool's result, so that their work is part of the call."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import gc
import operator
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from io import BytesIO, StringIO
from types import SimpleNamespace
from typing import Any

from hostcore import ToolFailedError, ToolResult, threads

SCALARS = frozenset({str, int, float, bool, type(None)})
MOST_ITEMS = 10_000_000
# What one step of C code may be given. It holds the GIL, and so the loop, until it returns.
PIECE = 2000
_LONG_TEXT = 100_000
_ROWS = SCALARS | {dict, list, tuple}

IsStopped = Callable[[], object]


def never() -> bool:
    return False


def is_iterator(value: Any) -> bool:
    """Whether reading uses it up. A file in memory is taken whole, wherever its position is."""
    return isinstance(value, Iterator) and not isinstance(value, BytesIO | StringIO)


def is_small(value: Any, plain: bool = False, records: bool = False) -> bool:
    """Whether it has few parts and no iterator.

    If `plain`, it must be short built-in data too, or with `records`, dataclasses of that.
    """
    parts = [value]
    for part in parts:
        kind = type(part)
        if kind in SCALARS:
            if plain and kind is str and len(part) > _LONG_TEXT:
                return False
            continue
        if kind is dict:
            part = part.values()
        elif kind is not list and kind is not tuple and kind is not ToolResult:
            if (plain and not (records and dataclasses.is_dataclass(kind))) or isinstance(
                part, Iterator | AsyncIterator
            ):
                return False
            part = _parts(part)
        if len(parts) + len(part) > PIECE:
            return False
        parts += part
    return True


def _parts(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple):
        return value
    return [getattr(value, name, None) for name in _fields(value)]


def _fields(value: Any) -> list[str]:
    """The attributes that a dataclass, a pydantic or attrs model, or a namespace shows."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if kind is SimpleNamespace:
        return list(vars(value))
    if fields := getattr(kind, "__pydantic_fields__", None):
        return [name for name, field in fields.items() if not field.exclude]
    return [field.name for field in getattr(kind, "__attrs_attrs__", ()) if field.repr]


def _with_parts(value: Any, parts: list[Any]) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(parts)
    if isinstance(value, list):
        return parts
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    record = copy.copy(value)
    for name, part in zip(_fields(value), parts, strict=True):
        object.__setattr__(record, name, part)  # It may be frozen.
    return record


def _check(items: list[Any], is_stopped: IsStopped) -> None:
    if is_stopped():
        raise asyncio.CancelledError
    if len(items) > MOST_ITEMS:
        raise ToolFailedError(
            f"The tool's result has an iterator of over {MOST_ITEMS:,} items. Return fewer."
        )


def listed(source: Iterable[Any], is_stopped: IsStopped) -> list[Any]:
    """Its items. One that is slow or endless is not read on once the call has ended."""
    items: list[Any] = []
    for item in source:
        items.append(item)
        _check(items, is_stopped)
    return items


class _TooDeepError(Exception):
    pass


def drained(value: Any, is_stopped: IsStopped = never) -> Any:
    """`value` with a list for each iterator. Only what holds one is copied."""

    def read(value: Any, room: int) -> Any:
        if type(value) in SCALARS:
            return value
        if not room:
            raise _TooDeepError
        if is_stopped():
            raise asyncio.CancelledError
        if is_iterator(value):
            value = listed(value, is_stopped)
        old, new, is_changed = list(_parts(value)), [], False
        for start in range(0, len(old), PIECE):
            piece = same = old[start : start + PIECE]
            if not _is_flat(piece):
                piece = [read(part, room - 1) for part in same]
                is_changed = is_changed or any(map(operator.is_not, piece, same))
            new += piece
        return _with_parts(value, new) if is_changed else value

    try:
        return read(value, 200)
    except _TooDeepError:  # As when it contains itself, which only a caller in Python can use.
        return value


def _is_flat(rows: list[Any]) -> bool:
    """Whether these are scalars, or rows of them: the usual large result, seen at C's speed."""
    return _ROWS.issuperset(map(type, rows)) and SCALARS.issuperset(
        map(type, gc.get_referents(*rows))
    )


async def drained_off_loop(value: Any, is_stopped: IsStopped) -> Any:
    """`drained`, for what an async tool returned."""
    if type(value).__module__ == "sqlite3" and isinstance(value, Iterator):
        value = _in_this_thread(value)  # A cursor refuses any other.
    if isinstance(value, AsyncIterator):
        items: list[Any] = []
        async for item in value:
            items.append(item)
            _check(items, is_stopped)
            if not len(items) % 100:
                await asyncio.sleep(0)  # It may never wait by itself.
        value = items
    if is_small(value):
        return value
    return await threads.in_thread(lambda: drained(value, is_stopped))


async def _in_this_thread(items: Iterator[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item
