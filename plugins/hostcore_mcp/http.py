"""The Streamable HTTP transport, and the older SSE one."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import anyio
import httpx2
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import SERVER_URL_EXTENSION

from hostcore import HostcoreError, McpError, PolicyError, SettingsError
from hostcore_hookspecs.api.addresses import normalise_url

from . import http_client, oauth
from .connection import Connection, described
from .errors import LOST_SESSION, NoAnswerError
from .grants import Grant
from .launch import Launch, shown_origin
from .settings import transport_of

if TYPE_CHECKING:
    from .tokens import TokenStore

_CONNECT_SECONDS = 30
_ENDPOINT_SECONDS = 5
_NOT_STREAMABLE = (400, 404, 405)
_NOT_ALLOWED = (401, 403)
_TRY_LATER = (408, 429)
_PROBE_SECONDS = 2


async def _relay(events: Any, session: Any, connection: Connection) -> None:
    """Pass events on, and report the stream's end, which the SDK notices only at a request."""
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        async for event in events:
            await session.send(event)
    connection.fail("ended its stream")


class HttpTransport:
    """A remote server, over Streamable HTTP or SSE."""

    _connection: Connection

    def __init__(self, launch: Launch, tokens: TokenStore, legacy: bool) -> None:
        self.name = "sse" if legacy else transport_of(launch.entry)
        self.is_legacy = self.name == "sse"
        self._launch = launch
        self._where = f"The MCP server {launch.name!r} at {shown_origin(launch.url)}"
        self._tokens = tokens
        try:
            self._grant = Grant(launch, tokens) if "grant" in launch.oauth else None
            login = oauth.user_auth(launch, tokens) if launch.uses_oauth else None
            self._auth = self._grant.auth if self._grant else login
        except HostcoreError:
            raise
        except Exception as error:  # The SDK is stricter about addresses than `urlsplit`.
            wrong = f"{launch.key}.url cannot be used ({described(error)}). Correct it."
            raise SettingsError(launch.masked(wrong)) from None
        self.session_id: str | None = None
        self._status = 0
        self._is_new = True
        self._session_has_worked = False
        self._ending = ""
        self._answered = asyncio.Event()
        self._waiting: asyncio.Task[None] | None = None
        http_client.check_headers(launch)

    def _client(self, *_: Any, **__: Any) -> httpx2.AsyncClient:
        # Each request has a deadline of its own, and a stream may rightly be silent for hours.
        client = http_client.signed_client_for(
            self._launch,
            self._judge_redirect,
            self._note_status,
            self._reinterpret,
            auth=self._auth,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        )
        if self._grant:
            client.event_hooks["request"].append(self._grant.check)
        return client

    async def _judge_redirect(self, response: httpx2.Response) -> None:
        """Keep the SDK from following the server to an address that policy does not allow."""
        request = response.request
        if response.has_redirect_location and SERVER_URL_EXTENSION in request.extensions:
            target = str(request.url.join(response.headers["location"]))
            try:
                if normalise_url(target) != normalise_url(str(request.url)):
                    self._launch.admit_redirect(target)
            except PolicyError as error:
                del response.headers["location"]
                self._connection.fail(error)

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" or self.name == "sse":
            self._status = response.status_code
            self._is_new &= not response.is_success
            if response.is_success:
                self._answered.set()
            is_for_oauth = self._auth is not None and self._status in _NOT_ALLOWED
            is_message = self.name == "sse" and response.request.method == "POST"
            # The SDK would log it, stop sending, and leave the call waiting.
            if is_message and response.is_error and not is_for_oauth:
                self._connection.fail(self._refusal() or f"answered HTTP {self._status}")

    async def _reinterpret(self, response: httpx2.Response) -> None:
        """Mend an answer, and turn each way to say that the session is gone into the SDK's 404."""
        request, status = response.request, response.status_code
        self.session_id = response.headers.get("mcp-session-id", self.session_id)
        is_in_session = request.method == "POST" and "mcp-session-id" in request.headers
        self._session_has_worked |= is_in_session and status == 200
        if status == 200 and "text/event-stream" in request.headers.get("accept", ""):
            http_client.mend(response)
        elif response.is_error and is_in_session:
            said = await http_client.explain(response)
            # A status from 500 up may come after the work, so there the connection asks again.
            if response.is_client_error and status != 404 and await self._is_lost(response, said):
                response.status_code = 404

    async def _is_lost(self, refusal: httpx2.Response, said: str) -> bool:
        """Whether a 4xx is about the session, not from a tool that ran: a list gets it too."""
        request, status = refusal.request, refusal.status_code
        is_for_login = status in _NOT_ALLOWED and (
            "www-authenticate" in refusal.headers
            or (self._auth and "authorization" in request.headers)
        )
        is_suspect = not is_for_login and status not in _TRY_LATER
        if not (LOST_SESSION.search(said) or (is_suspect and self._session_has_worked)):
            return False
        headers = request.headers.copy()
        headers.pop("content-length", None)
        probe = {"jsonrpc": "2.0", "id": secrets.token_hex(8), "method": "tools/list"}
        with suppress(httpx2.HTTPError):
            async with (
                http_client.client_for(self._launch.url, timeout=_PROBE_SECONDS) as client,
                client.stream("POST", request.url, headers=headers, json=probe) as answer,
            ):
                return answer.status_code == status
        return False

    async def _expect_endpoint(self) -> None:
        """Fail if no endpoint comes. The SDK ignores one at another origin, and waits for ever."""
        await self._answered.wait()
        await asyncio.sleep(_ENDPOINT_SECONDS)
        self._connection.fail(
            NoAnswerError(
                f"The MCP server {self._launch.name!r} named no address for messages within its "
                f"own origin. Check {self._launch.key}.url, and any proxy in front of the server."
            )
        )

    def streams(self, connection: Connection) -> AbstractAsyncContextManager[Any]:
        self._connection = connection
        return self._sse() if self.name == "sse" else self._streamable()

    @asynccontextmanager
    async def _streamable(self) -> AsyncIterator[Any]:
        async with (
            self._client() as client,
            streamable_http_client(
                self._launch.url,
                http_client=client,
                max_sse_event_size=http_client.LARGEST_MESSAGE,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _sse(self) -> AsyncIterator[Any]:
        to_session, incoming = anyio.create_memory_object_stream[Any](0)
        self._waiting = waiting = asyncio.create_task(self._expect_endpoint())
        async with (
            to_session,
            incoming,
            sse_client(
                self._launch.url,
                httpx_client_factory=self._client,
                max_sse_event_size=http_client.LARGEST_MESSAGE,
            ) as (events, outgoing),
            anyio.create_task_group() as tasks,
        ):
            waiting.cancel()
            tasks.start_soon(_relay, events, to_session, self._connection)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()

    @property
    def needs_legacy(self) -> bool:
        return self._is_new and self._status in _NOT_STREAMABLE and "type" not in self._launch.entry

    async def translate(self, error: BaseException) -> HostcoreError | None:
        launch, where, cause = self._launch, self._where, error.__cause__ or error
        if isinstance(cause, HostcoreError):  # A secret could not be renewed.
            return cause
        if isinstance(error, OAuthError) and self._grant:
            return await self._grant.explained(error)
        if isinstance(error, OAuthError):
            return await oauth.explained(error, launch, self._tokens)
        # The SDK passes on only the words of httpx2's error for an event.
        if f"exceeded the {http_client.LARGEST_MESSAGE} byte limit" in str(cause):
            excess = (
                f"sent an answer of over {http_client.LARGEST_MESSAGE >> 20} MiB. Ask it for less."
            )
            # On the older transport, the calls have already been told that the stream ended.
            self._ending = f" It {excess}" if self.name == "sse" else ""
            return McpError(f"{where} {excess}")
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
            reason = str(cause) or type(cause).__name__
            message = f"{where} cannot be reached ({reason}). Start it, or check {launch.key}.url."
            kind = NoAnswerError if isinstance(cause, httpx2.ConnectTimeout) else McpError
            return kind(launch.masked(message))
        if isinstance(cause, httpx2.ProxyError) or type(cause).__module__.startswith("socksio"):
            message = f"{where} cannot be reached through the proxy ({described(cause)})."
            return McpError(launch.masked(f"{message} Check the proxy variables, and NO_PROXY."))
        if refusal := self._refusal():
            return refusal
        if isinstance(error, httpx2.HTTPStatusError) or (self._status == 404 and self._is_new):
            return McpError(f"{where} answered HTTP {self._status}. Check {launch.key}.url.")
        return None

    def _refusal(self) -> McpError | None:
        if self._status not in _NOT_ALLOWED:
            return None
        return McpError(
            f"{self._where} refused the request with HTTP {self._status}. Check "
            f"{self._launch.key}.headers."
        )

    def diagnostics(self) -> str:
        return f" Its last answer was HTTP {self._status}." if self._status >= 300 else ""

    async def end(self, politely: bool) -> str:
        if self._waiting:
            self._waiting.cancel()
        return self._ending
