"""One run of one server: the SDK's client, in a task of its own so that any can close first."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from mcp.client import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import Implementation
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

import hostcore
from hostcore import HostcoreError, McpError, ToolContext

from . import loops, servers
from .elicitation import Requests, pages_to_visit
from .failures import NoAnswerError, SessionLostError, described, first_cause
from .notices import follow_changes
from .pages import every_page, plain

if TYPE_CHECKING:
    from hostcore import Env

    from .launch import Launch

_T = TypeVar("_T")
_PROBE_SECONDS = 2
_CLOSING_SECONDS = 3

# With no handler at all, Python would print the SDK's tracebacks beside our own messages.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Wire(Protocol):
    """A transport, and what it knows about its failures."""

    name: str
    is_older: bool

    @property
    def needs_older(self) -> bool:
        """After a failed start: whether the older way may work."""

    def streams(self, connection: Connection) -> AbstractAsyncContextManager[Any]: ...
    async def translate(self, error: BaseException) -> HostcoreError | None: ...
    def last_words(self) -> str: ...
    async def end(self, politely: bool) -> str:
        """Release everything, and give a sentence on how the server ended."""


class Connection:
    """`ids` are those of the hostcore Envs behind the server, if it is one."""

    _client: Client

    def __init__(
        self,
        env: Env,
        launch: Launch,
        wire: Wire,
        notified: Callable[[Connection, str, dict[str, Any]], None],
    ) -> None:
        self.launch = launch
        self.wire = wire
        self.protocol: str | None = None
        self.offers: list[str] = []
        self.ids: list[str] = []
        self.on_failure: Callable[[HostcoreError], None] | None = None
        self._subject = f"The MCP server {launch.name!r}"
        self._notified = notified
        self._env_id = env.service(servers).id
        self._requests = Requests()
        self._ready, self._ending = asyncio.Event(), asyncio.Event()
        self._fault: HostcoreError | None = None
        self._doubters: set[object] | None = None
        self._session = env.create_task(self._hold_session())
        self._life = env.create_task(self._live())

    @property
    def is_open(self) -> bool:
        return self._ready.is_set() and not self._ending.is_set()

    @property
    def is_waiting(self) -> bool:
        return not self._ready.is_set() or bool(self._requests.active)

    @property
    def is_in_doubt(self) -> bool:
        """A request timed out, and none that might have kept the server busy is left."""
        return self._doubters is not None and self._doubters.isdisjoint(self._requests.active)

    def fail(self, fault: str | HostcoreError) -> None:
        if not self._ending.is_set():
            self._fault = McpError(f"{self._subject} {fault}.") if isinstance(fault, str) else fault
            self._ending.set()

    async def _hold_session(self) -> None:
        try:
            await self._converse()
        except Exception as error:
            self.fail(await self._explained(error, "failed"))

    async def _converse(self) -> None:
        async with Client(
            self.wire.streams(self),
            client_info=Implementation(name="hostcore", version=hostcore.__version__),
            elicitation_callback=self._requests.elicit,
            message_handler=self._hear,
            mode="legacy" if self.wire.is_older else "auto",
            # The catalog does both.
            cache=None,
            validate_tool_results=False,
        ) as client:
            self._client, self.protocol = client, client.protocol_version
            self.offers = list(plain(client.server_capabilities))
            if (info := client.server_info) and info.name == "hostcore":
                self.ids = info.version.partition("+")[2].split(".")
            if self._env_id in self.ids:
                return self.fail(loops.refusal(self.launch.name))
            async with follow_changes(client, lambda method: self._notified(self, method, {})):
                self._ready.set()
                await self._ending.wait()
        return None

    async def _hear(self, message: Any) -> None:
        if not isinstance(message, Exception) and message.method != "notifications/progress":
            self._notified(self, message.method, plain(message).get("params", {}))

    async def _live(self) -> HostcoreError:
        """Gives why the connection ended, once everything is released."""
        await self._ending.wait()
        await asyncio.wait([self._session], timeout=_CLOSING_SECONDS if self._ready.is_set() else 0)
        self._session.cancel()
        await asyncio.wait([self._session])
        ending = await self.wire.end(politely=self._fault is None and self._ready.is_set())
        if self._fault is None:
            return McpError(f"{self._subject} was stopped by hostcore.")
        self._fault.args = (f"{self._fault}{ending}",)
        if self.on_failure:
            self.on_failure(self._fault)
        return self._fault

    async def close(self) -> HostcoreError:
        self._ending.set()
        return await asyncio.shield(self._life)

    @asynccontextmanager
    async def starting(self, seconds: float) -> AsyncIterator[None]:
        """Wait for the handshake, and run the block, within `seconds`; else end the server."""
        try:
            async with asyncio.timeout(seconds):
                ready = asyncio.ensure_future(self._ready.wait())
                try:
                    await asyncio.wait([ready, self._life], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    ready.cancel()
                if self.is_open:
                    yield
                    return
        except TimeoutError:
            self.fail(
                NoAnswerError(
                    f"{self._subject} did not answer within {seconds:g} s. If it is only slow, "
                    f"raise {self.launch.key}.start_timeout."
                )
            )
        except HostcoreError as error:
            self.fail(error)
        raise await self.close()

    async def request(
        self,
        send: Callable[[Client], Awaitable[_T]],
        seconds: float | None,
        context: ToolContext | None = None,
    ) -> _T:
        """Make one request, once. `context` is whom the server's questions go to."""
        with self._requests.tracked(context):
            try:
                async with asyncio.timeout(seconds):
                    if not self.is_open:
                        raise ConnectionClosedError(0, "Connection closed")
                    return await send(self._client)
            except TimeoutError:
                self._doubters = set(self._requests.active)
                raise NoAnswerError(
                    f"{self._subject} did not answer within {round(seconds or 0, 1):g} s, and may "
                    f"have done part of the work.{self.wire.last_words()}"
                ) from None
            except SessionNotFoundError:
                self._ending.set()
                raise SessionLostError(
                    f"{self._subject} has lost the session. Try again."
                ) from None
            except ConnectionClosedError as error:
                lost = await self._explained(error, "stopped answering")
                # Over Streamable HTTP each request has its own socket, and the others may be well.
                if self.is_open and self.wire.name == "http" and len(self._requests.active) > 1:
                    raise lost from None
                self.fail(lost)
                raise McpError(str(await self.close())) from None
            except Exception as error:
                raise await self._explained(error, "failed") from None

    async def _explained(self, error: BaseException, what: str) -> HostcoreError:
        error = first_cause(error)
        known = error if isinstance(error, HostcoreError) else await self.wire.translate(error)
        if known:
            return known
        status = "" if self.wire.name == "stdio" else self.wire.last_words()
        message = self.launch.masked(f"{self._subject} {what}: {described(error)}.{status}")
        if type(error) is MCPError:
            return McpError(message + pages_to_visit(error), error.code)
        return McpError(message)

    async def answers(self) -> bool:
        """Probe a server that let a request time out, and end it if it is stuck."""

        async def probe(client: Client) -> None:
            with suppress(MCPError):  # A refusal is an answer too.
                if self.protocol in MODERN_PROTOCOL_VERSIONS:
                    await client.session.send_discover(client.protocol_version)
                else:
                    await client.session.send_ping()

        try:
            await self.request(probe, _PROBE_SECONDS)
        except McpError:
            self.fail("hung")
        self._doubters = None
        return self.is_open

    async def list_tools(self, seconds: float) -> tuple[list[dict[str, Any]], float | None]:
        """Every tool, and the seconds for which the server calls the list fresh."""
        if "tools" not in self.offers:
            return [], None
        return await self.request(lambda client: every_page(client.list_tools, "tools"), seconds)
