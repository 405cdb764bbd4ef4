"""From a selector to a pydantic-ai model, which an Env keeps for its open connections' sake."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from hostcore import HostcoreError, MissingExtraError, NotFoundError

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from hostcore import Connection, Env, ModelInfo

    from .transport import SignedTransport

_EXTRA_PACKAGES = ("pydantic_ai", "openai", "anthropic", "google")


@contextmanager
def needing_extra(feature: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        # pydantic-ai words its own error around the one that names a vendor's package.
        name = error.name or getattr(error.__cause__, "name", None) or ""
        if name.partition(".")[0] not in _EXTRA_PACKAGES:
            raise
        raise MissingExtraError(feature, "agent") from error


def connect(env: Env, selector: str | None, remember: bool = True) -> Connection:
    if not hasattr(env, "connection"):
        raise HostcoreError(
            "Agents need the plugin 'models'. Run `hostcore plugins enable models`."
        )
    if selector is None and not env.settings.get("model") and len(models := env.models()) == 1:
        [selector] = models
    return env.connection(selector, remember)


def chosen_api(env: Env, connection: Connection) -> str | None:
    chosen: dict[str, str] = env.settings_store.get("agents.openai_api")
    endpoint = connection.endpoint
    return chosen.get(f"{endpoint}/{connection.model}") or chosen.get(endpoint)


class Pair(NamedTuple):
    """`record` is None for an endpoint that has given no list."""

    name: str
    connection: Connection
    record: ModelInfo | None


def _pair(env: Env, selector: str | None) -> Pair:
    connection = connect(env, selector, remember=False)
    name = f"{connection.endpoint}/{connection.model}"
    return Pair(name, connection, env.models(secret=True).get(name))


async def resolved(env: Env, selector: str | None) -> Pair:
    """Waits for the endpoints' lists only if what is known so far cannot answer."""
    if selector or env.settings.get("model"):
        with suppress(NotFoundError):
            if (pair := _pair(env, selector)).record:
                return pair
    if hasattr(env, "models_ready"):
        await env.models_ready()
    return _pair(env, selector)


def made(
    env: Env, loop: asyncio.AbstractEventLoop, connection: Connection, keep_alive: bool = True
) -> tuple[Model, SignedTransport]:
    with needing_extra("Running an agent"):
        from .transport import SignedTransport
        from .wires import wired

        transport = SignedTransport(env, loop, connection, keep_alive)
        return wired(env, connection, transport), transport


class Pool:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._made: dict[tuple[str | None, ...], tuple[Model, SignedTransport]] = {}
        self._making = asyncio.Lock()

    async def model(self, pair: Pair) -> tuple[Model, SignedTransport]:
        connection = pair.connection
        key = pair.name, connection.provider, connection.url, chosen_api(self._env, connection)
        async with self._making:
            if key not in self._made:
                loop = asyncio.get_running_loop()
                # On a thread, since the imports would stall the embedder's loop for a second.
                self._made[key] = await asyncio.to_thread(made, self._env, loop, connection)
        return self._made[key]

    async def close(self) -> None:
        for _, transport in self._made.values():
            await transport.aclose()
