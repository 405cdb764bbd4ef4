"""What the protocols share in reading servers' answers."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

from hostcore import Api, EndpointError


def first(data: Any, *paths: str) -> Any:
    """The value at the first of the dotted paths that has one."""
    for path in paths:
        value = data
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def has(names: Any, name: str) -> bool | None:
    """Whether a list of features has one; unknown without the list."""
    return name in names if isinstance(names, list) else None


def input_kinds(**supported: Any) -> list[str] | None:
    """Text, and each kind that is supported; unknown if nothing is said of any."""
    if all(flag is None for flag in supported.values()):
        return None
    return ["text", *(kind for kind, flag in supported.items() if flag is True)]


async def check_key(api: Api, list_path: str, chat_path: str) -> None:
    """Show the key to the list or, if that is open to anyone or missing, to the chat route.

    The chat request names no model and has no messages, so it costs nothing: a server refuses first
    the key, if that is wrong, and then the request.
    """
    listing = await _failure(api.get(list_path, anonymous=True))
    if listing and listing.kind == "auth":
        if (keyed := await _failure(api.get(list_path))) is None:
            return
        # A good key may find no list there, or lack the right to read it.
        if keyed.kind not in ("url", "answer") and keyed.status != 403:
            raise keyed
    elif listing and listing.status is None:
        raise listing
    chat = await _failure(api.post(chat_path, {}, retry=False))
    if chat is None:
        return
    is_unanswered = chat.kind == "down" and chat.status in (None, 502, 503, 504)
    if listing and listing.kind == chat.kind == "url":
        raise listing
    if chat.kind in ("auth", "rate_limit") or is_unanswered:
        raise chat


async def _failure(request: Awaitable[Any]) -> EndpointError | None:
    try:
        await request
    except EndpointError as error:
        return error
    return None
