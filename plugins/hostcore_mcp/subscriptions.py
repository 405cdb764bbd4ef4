"""Subscriptions to a server's resources: one for each URI, kept up over restarts."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

from hostcore import HostcoreError, McpError

from .errors import METHOD_NOT_FOUND

if TYPE_CHECKING:
    from mcp.client import Client

    from hostcore import Env

    from .connection import Connection
    from .server import ManagedServer

_ANSWER_SECONDS = 10
_CHECK_SECONDS = 1
_LONGEST_PAUSE = 60


def is_modern(protocol: str | None) -> bool:
    """Whether a revision is 2026-07-28 or later. The SDK knows, but may not be imported yet."""
    return (protocol or "") >= "2026-07-28"


class _Subscription:
    """One URI's listeners, and the task that holds the server's subscription for them."""

    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.listeners: dict[object, Callable[[str], object]] = {}
        self.began = asyncio.Event()
        self.refusal: HostcoreError | None = None


class Subscriptions:
    """The subscriptions to one instance of a server."""

    def __init__(self, env: Env, server: ManagedServer) -> None:
        self._env = env
        self._server = server
        self._held: dict[str, _Subscription] = {}
        # Or the end of one subscription could overtake the start of the next to that URI.
        self._in_order = asyncio.Lock()

    @property
    def any(self) -> bool:
        return bool(self._held)

    async def add(self, uri: str, listener: Callable[[str], object]) -> Callable[[], None]:
        """Subscribe, and give the function that ends the subscription."""
        if not (held := self._held.get(uri)):
            held = self._held[uri] = _Subscription()
            held.task = self._env.create_task(self._hold(uri, held))
            held.task.add_done_callback(lambda _: held.began.set())
        held.listeners[key := object()] = listener

        def end() -> None:
            if held.listeners.pop(key, None) and not held.listeners:
                del self._held[uri]
                held.task.cancel()

        try:
            await held.began.wait()
            if held.refusal:
                raise held.refusal
        except BaseException:
            end()
            raise
        return end

    def notified(self, method: str, params: dict[str, Any]) -> None:
        """An update that nobody has asked for by its URI may be of a part of a resource."""
        if method == "notifications/resources/updated":
            uri = params["uri"]
            wholes = (whole for whole in self._held if uri.startswith(f"{whole.rstrip('/')}/"))
            for subscribed in [uri] if uri in self._held else list(wholes):
                self._tell(self._held[subscribed], uri)

    def _tell(self, held: _Subscription, uri: str) -> None:
        for listener in held.listeners.values():
            # Not in the context of the use that started the server, which may be another person's.
            self._env.loop.call_soon(listener, uri, context=Context())

    async def _hold(self, uri: str, held: _Subscription) -> None:
        pause = _CHECK_SECONDS

        def on_start() -> None:
            nonlocal pause
            if held.began.is_set():  # It may have changed in the gap.
                self._tell(held, uri)
            held.began.set()
            pause = _CHECK_SECONDS

        while True:
            try:
                connection = await self._server.start_for_use()
                follow = _listen if is_modern(connection.protocol) else self._subscribe
                await follow(connection, uri, on_start)
            except HostcoreError as error:
                if not held.began.is_set():
                    held.refusal = error
                    return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _subscribe(
        self, connection: Connection, uri: str, on_start: Callable[[], None]
    ) -> None:
        import mcp_types as types

        async def send(request: Any) -> None:
            async with self._in_order:
                await connection.request(
                    lambda c: c.session.send_request(request, types.EmptyResult), _ANSWER_SECONDS
                )

        try:
            try:
                await send(types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri)))
            except McpError as error:
                if error.code != METHOD_NOT_FOUND:  # Some servers send their updates unasked.
                    raise
            on_start()
            while connection.is_open:
                await asyncio.sleep(_CHECK_SECONDS)
        except asyncio.CancelledError:
            if connection.is_open and not self._env.closed and uri not in self._held:
                with suppress(HostcoreError):
                    params = types.UnsubscribeRequestParams(uri=uri)
                    await send(types.UnsubscribeRequest(params=params))
            raise

    def close(self) -> None:
        for held in self._held.values():
            held.task.cancel()


async def _listen(connection: Connection, uri: str, on_start: Callable[[], None]) -> None:
    """The updates reach the connection's message handler, as before 2026-07-28."""

    async def itself(client: Client) -> Client:
        return client

    # Not as a request, which would make the server look busy for as long as this lasts.
    client = await connection.request(itself, None)
    try:
        async with (
            asyncio.timeout(_ANSWER_SECONDS) as limit,
            client.listen(resource_subscriptions=[uri]) as stream,
        ):
            limit.reschedule(None)
            on_start()
            async for _ in stream:
                pass
    except Exception as error:
        if getattr(error, "code", None) == METHOD_NOT_FOUND:
            on_start()
            while connection.is_open:
                await asyncio.sleep(_CHECK_SECONDS)
            return
        why = connection.launch.masked(str(error) or type(error).__name__)
        name = connection.launch.name
        raise McpError(f"The MCP server {name!r} took no subscription: {why}") from None
