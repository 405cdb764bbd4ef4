"""The catalog for a program that prints it and exits."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from hostcore import Summary

from . import detection
from .catalog import catalog_of

if TYPE_CHECKING:
    from hostcore import Env

_OVERVIEW_SECONDS = 3


def how_to_start(env: Env) -> str:
    if detection.is_on(env):
        return "Run `hostcore login`, set a key such as OPENAI_API_KEY, or start Ollama."
    return "Run `hostcore login`."


async def fill_blanks(env: Env, seconds: float | None = None) -> list[str]:
    """Wait for the endpoints with nothing cached, and give a note on each list that is not fresh.

    Lists that are merely old are shown as they are, and renewed for next time by a process that
    outlives this one just long enough.
    """
    catalog = catalog_of(env)
    before = dict(catalog.shelves)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await catalog.collector.visit_all(lambda shelf: shelf.is_due and not shelf.can_wait)
    due = {
        name: shelf
        for name, shelf in catalog.shelves.items()
        if shelf is before.get(name) and shelf.is_visible and shelf.is_due
    }
    notes = [
        f"{name} has not answered yet. `hostcore models` waits for it."
        for name, shelf in due.items()
        if not shelf.can_wait
    ]
    if old := ", ".join(name for name, shelf in due.items() if shelf.can_wait):
        from .detached import renew_detached

        renew_detached(env)
        notes.append(f"Shown as last listed: {old}. `hostcore models --refresh` asks now.")
    return notes


async def summary(env: Env) -> Summary:
    late = await fill_blanks(env, _OVERVIEW_SECONDS)
    notes = [
        f"{endpoint.name}: {text}"
        for endpoint in env.endpoints().values()
        for text in (endpoint.error, *endpoint.notes)
        if text and (text == endpoint.error or text not in (endpoint.error or ""))
    ]
    return Summary(list(env.models()), f"none. {how_to_start(env)}", [*notes, *late])
