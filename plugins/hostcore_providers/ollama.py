"""Ollama's own protocol, which says more about a model than its compatible one."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable
from typing import Any

from hostcore import Api, EndpointError, Model, ModelProtocol

from .reading import check_key, first, has, input_kinds

_AT_ONCE = 8


async def _if_offered(request: Awaitable[Any]) -> Any:
    """A proxy may pass only some routes, and a model may go between two requests."""
    try:
        return await request
    except EndpointError as error:
        if error.kind == "rate_limit" or (error.kind == "down" and error.status is None):
            raise
        return []


def _context_window(shown: Any) -> Any:
    """The size that the model's file sets, else the size that it was trained for."""
    if chosen := re.search(r"^num_ctx\s+(\d+)", str(first(shown, "parameters")), re.MULTILINE):
        return int(chosen[1])
    facts = first(shown, "model_info") or {}
    return facts.get(f"{facts.get('general.architecture')}.context_length")


class Ollama(ModelProtocol):
    name = "ollama"

    async def models(self, api: Api) -> list[Model]:
        tags = await api.pages("api/tags", "models")
        running = await _if_offered(api.pages("api/ps", "models"))
        in_effect = {entry.get("name"): entry.get("context_length") for entry in running}
        turns = asyncio.Semaphore(_AT_ONCE)

        async def describe(tag: dict[str, Any]) -> Model:
            name = first(tag, "name", "model")
            async with turns:
                shown = await _if_offered(api.post("api/show", {"model": name}, retry=False))
            features = first(shown, "capabilities") or tag.get("capabilities")
            return Model(
                name,
                in_effect.get(name)
                or _context_window(shown)
                or first(tag, "details.context_length"),
                tools=has(features, "tools"),
                thinking=has(features, "thinking"),
                inputs=input_kinds(image=has(features, "vision"), audio=has(features, "audio")),
            )

        tasks = [asyncio.ensure_future(describe(tag)) for tag in tags]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def check(self, api: Api) -> None:
        await check_key(api, "api/tags", "api/chat")
