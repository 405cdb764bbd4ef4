"""Endpoints that need no settings: vendors' key variables, and servers running on this machine."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hostcore import Provider

from .layers import DETECTED, Entry, is_set
from .urls import address_of

if TYPE_CHECKING:
    from hostcore import Env

_OFF = ("0", "false", "no", "off")
_PROBE_SECONDS = 1.0


def _variable(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""


def key_variable(provider: Provider) -> str | None:
    """The first of a provider's key variables that is set."""
    return next(filter(_variable, provider.key_variables), None)


def is_on(env: Env) -> bool:
    if _variable("HOSTCORE_DETECT").lower() in _OFF and not is_set(env, "detect"):
        return False
    return bool(env.options["init"]["detect"] and env.settings["detect"])


def usual_url(env: Env, provider: Provider) -> str | None:
    """Where a provider is looked for. A variable is named, not read, as settings would do."""
    variable = f"${{{provider.url_variable}}}" if _variable(provider.url_variable) else None
    return env.settings["detect_urls"].get(provider.name) or variable or provider.url


def detected(env: Env, providers: Iterable[Provider]) -> dict[str, Entry]:
    """The lowest layer of endpoints. One that needs no key counts only once it has answered."""
    if not is_on(env):
        return {}
    found, urls = {}, env.settings["detect_urls"].to_dict()
    for provider in providers:
        key = key_variable(provider) if env.options["auth"] else None
        is_watched = provider.detect_running or provider.name in urls
        if urls.get(provider.name) is False or not (key if provider.key_required else is_watched):
            continue
        if url := usual_url(env, provider):
            data: dict[str, Any] = {"provider": provider.name, "url": url}
            if key:
                headers = provider.header_variables.items()
                data["auth"] = f"${{{key}}}"
                data["headers"] = {h: f"${{{name}}}" for h, name in headers if _variable(name)}
            found[provider.name] = Entry(DETECTED, data)
    return found


async def is_listening(url: str) -> bool:
    """Whether anything accepts connections there; far cheaper than importing an HTTP client."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            _, writer = await asyncio.open_connection(*address_of(url))
    except (OSError, ValueError):
        return False
    writer.close()
    return True
