"""Notices to and from clients that stay connected: changes, subscriptions and roots."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import mcp_types as types
from mcp.server.subscriptions import ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import ResourceUpdated, ServerEvent, event_to_notification
from pydantic import ValidationError

from hostcore import HostcoreError, McpMembers

from .calls import as_dict
from .catalog import ChangeNotifier
from .identity import owner_in
from .sessions import Client, Sessions
from .supplies import PromptsAndResources
from .wire import Request

if TYPE_CHECKING:
    from hostcore import Env

MAX_STREAMS = 20_000
MAX_SUBSCRIPTIONS = 1000

_HANDSHAKE_SECONDS = 10
_TOO_MANY = f"A client may subscribe to at most {MAX_SUBSCRIPTIONS:,} resources. End some first."
_Listener: TypeAlias = Callable[[ServerEvent], None]
# The request of the stream that is opening, and its listeners.
_stream: ContextVar[tuple[Request, list[_Listener]]] = ContextVar("stream")


def _person(request: Request) -> str | None:
    return owner_in(request.request.scope) if request.request is not None else None


class _StreamBus:
    """The server's changes, for a stream that also hears of its own subscriptions upstream."""

    def __init__(self, changes: ChangeNotifier, supplies: PromptsAndResources) -> None:
        self._changes = changes
        self._supplies = supplies
        self.publish = changes.publish

    def subscribe(self, listener: _Listener) -> Callable[[], None]:
        request, listeners = _stream.get()
        listeners.append(listener)

        def hear(event: ServerEvent) -> None:
            if not (
                isinstance(event, ResourceUpdated) and self._supplies.is_hidden(request, event.uri)
            ):
                listener(event)

        return self._changes.subscribe(hear, _person(request))


class Notices:
    """The handlers of subscriptions, and of the notices that clients send."""

    def __init__(
        self, env: Env, sessions: Sessions, changes: ChangeNotifier, supplies: PromptsAndResources
    ) -> None:
        self._mcp = env.service(McpMembers, None)
        self._sessions = sessions
        self._changes = changes
        self._supplies = supplies
        self._followed: set[Client] = set()
        self._initialized = asyncio.Event()
        self._ask_roots: Callable[[], Awaitable[list[dict[str, Any]] | None]] | None = None
        self._lent: object = None
        sessions.on_stdio.on_roots = self._lend_given_roots
        self._listen = ListenHandler(_StreamBus(changes, supplies), max_subscriptions=MAX_STREAMS)

    async def listen(self, request: Request, params: types.SubscriptionsListenRequestParams) -> Any:
        """A stream of 2026-07-28. Its acknowledgement leaves out what a server has refused."""
        listeners: list[_Listener] = []
        _stream.set((request, listeners))
        uris = dict.fromkeys(params.notifications.resource_subscriptions or ())
        if len(uris) > MAX_SUBSCRIPTIONS:
            raise MCPError(types.INVALID_PARAMS, _TOO_MANY)

        def on_update(subscribed: str, _updated: str) -> None:
            # A stream carries only the URIs that it named, so an update of a part names the whole.
            for listener in listeners:
                listener(ResourceUpdated(subscribed))

        with ExitStack() as ends:
            honoured = []
            for uri in uris:
                with suppress(MCPError):
                    tell = partial(on_update, uri)
                    ends.callback(await self._supplies.subscribe(request, uri, tell))
                    honoured.append(uri)
            params.notifications.resource_subscriptions = honoured
            return await self._listen(request, params)

    async def subscribe(self, request: Request, params: types.SubscribeRequestParams) -> Any:
        if (client := self._sessions.client(request)) and params.uri not in client.subscriptions:
            if len(client.subscriptions) >= MAX_SUBSCRIPTIONS:
                raise MCPError(types.INVALID_PARAMS, _TOO_MANY)
            ends = client.subscriptions[params.uri] = ExitStack()
            try:
                ends.callback(
                    await self._supplies.subscribe(
                        request, params.uri, lambda uri: client.tell(ResourceUpdated(uri))
                    )
                )
            except BaseException:
                client.subscriptions.pop(params.uri, None)
                raise
            if client.subscriptions.get(params.uri) is not ends:  # It was ended meanwhile.
                ends.close()
        return types.EmptyResult()

    async def unsubscribe(self, request: Request, params: types.UnsubscribeRequestParams) -> Any:
        if (client := self._sessions.client(request)) and params.uri in client.subscriptions:
            client.subscriptions.pop(params.uri).close()
        return types.EmptyResult()

    async def follow_session(self, request: Request, _: object) -> None:
        """Announce changes to a client of an older revision, until its session cancels this."""
        client = self._sessions.client(request)
        if client is None or client in self._followed:
            return

        def hear(event: ServerEvent) -> None:
            if not isinstance(event, ResourceUpdated) or (
                event.uri in client.subscriptions
                and not self._supplies.is_hidden(request, event.uri)
            ):
                client.tell(event)

        unsubscribe = self._changes.subscribe(hear, _person(request))
        self._followed.add(client)
        try:
            self._initialized.set()
            while await client.wakeup.wait():
                client.wakeup.clear()
                while client.due:
                    notice = event_to_notification(client.due.popitem()[0], {})
                    await request.session.send_notification(notice)
        finally:
            self._followed.discard(client)
            unsubscribe()

    async def roots_changed(self, request: Request, _: object) -> None:
        if client := self._sessions.client(request):
            client.roots.forget()
            if self._mcp and self._ask_roots:
                await self._mcp.mcp_set_roots(self._ask_roots)

    async def lend_roots(self, initialize: Request) -> None:
        """The client on standard input is the only one, so its roots are the whole Env's."""
        client, peer = self._sessions.client(initialize), initialize.session
        offered = (initialize.params or {}).get("capabilities", {}).get("roots")
        if not (self._mcp and client and initialize.request is None and offered is not None):
            return

        async def ask() -> dict[str, Any]:
            try:
                asked = peer.send_request(types.ListRootsRequest(), types.ListRootsResult)
                return as_dict(await asked)
            except (MCPError, ValidationError) as error:
                raise HostcoreError(str(error)) from error

        async def roots() -> list[dict[str, Any]] | None:
            if not self._initialized.is_set():  # A server may start, and ask, during the handshake.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._initialized.wait(), _HANDSHAKE_SECONDS)
                self._initialized.set()
            return await client.roots.get(ask)

        self._ask_roots = roots
        await self._mcp.mcp_set_roots(roots)

    async def _lend_given_roots(self, given: Sequence[Mapping[str, Any]]) -> None:
        """From 2026-07-28, each call on standard input gives the Env's roots anew."""

        async def roots() -> Sequence[Mapping[str, Any]]:
            return given

        if self._mcp and given != self._lent:
            self._lent = given
            await self._mcp.mcp_set_roots(roots)

    def close(self) -> None:
        self._listen.close()
