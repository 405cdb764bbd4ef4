"""One connection to a server: the SDK's client, its requests, and the server's questions."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import anyio
from mcp.client import Client
from mcp.shared.exceptions import (
    ConnectionClosedError,
    MCPError,
    SessionNotFoundError,
    UrlElicitationRequiredError,
)
from mcp_types import INVALID_REQUEST, CallToolResult, ElicitResult, ErrorData, Implementation
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

import hostcore
from hostcore import HostcoreError, McpError, PolicyError, ToolContext, ToolResult, Uses
from hostcore.masking import masked_data
from hostcore.text import one_line

from . import server_pool
from .errors import LOST_SESSION, BadRequestError, NoAnswerError, SessionLostError
from .launch import Launch, loop_error
from .replies import NOTES
from .streams import tolerant
from .tools import LEFT_OUT, ListResult

if TYPE_CHECKING:
    from hostcore import Env

    from .relay import Relay

_T = TypeVar("_T")
_PROBE_SECONDS = 2
_LINGERING_SECONDS = 60
_TIME_OR_ID = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]+")
_CLOSING_SECONDS = 3
_ACKNOWLEDGEMENT_SECONDS = 2
_LONGEST_PAUSE = 300
_MOST_PAGES = 10_000
_CURRENT: ContextVar[object] = ContextVar("mcp_request", default=None)

# With no handler at all, Python would print the SDK's tracebacks beside our own messages.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Transport(Protocol):
    """A way to reach a server, which also explains its failures."""

    name: str
    is_legacy: bool

    @property
    def needs_legacy(self) -> bool:
        """After a failed start: whether SSE, or the older handshake, may work."""

    def streams(self, connection: Connection) -> AbstractAsyncContextManager[Any]:
        """The SDK's read and write streams."""

    async def translate(self, error: BaseException) -> HostcoreError | None:
        """An error that says what went wrong and what to do, if this transport knows."""

    def diagnostics(self) -> str:
        """A sentence to add to an error, such as the end of stderr; or nothing."""

    async def end(self, politely: bool) -> str:
        """Release everything, and give a sentence on how the server ended."""


class Connection:
    """The SDK's client for one run of a server, in a task of its own so that any can close first.

    `ids` are those of the hostcore Envs behind the server, if it is one.
    """

    _client: Client

    def __init__(
        self,
        env: Env,
        launch: Launch,
        transport: Transport,
        notified: Callable[[Connection, str, dict[str, Any]], None],
        relay: Relay,
    ) -> None:
        self.launch = launch
        self.transport = transport
        self.protocol: str | None = None
        self.capabilities: list[str] = []
        self.instructions: str | None = None
        self.ids: list[str] = []
        self.on_failure: Callable[[HostcoreError], None] | None = None
        self._subject = f"The MCP server {launch.name!r}"
        self._notified = notified
        self._env_id = env.service(server_pool).id
        self._requests = Requests()
        self._callbacks = relay.callbacks(launch, self._requests.candidates)
        if traces := env.service(Uses).traces:
            self._callbacks["middleware"] = [
                traces.sending(launch.url, lambda: getattr(transport, "session_id", None))
            ]
        self._ready, self._ending = asyncio.Event(), asyncio.Event()
        self._fault: HostcoreError | None = None
        self._has_lost_session = False
        self._inflight_at_timeout: set[object] | None = None
        self._session = env.create_task(self._run_session())
        self._ended = env.create_task(self._run_to_end())
        (connections := env.service(server_pool).connections).add(self)
        self._ended.add_done_callback(lambda _: connections.discard(self))

    @property
    def is_open(self) -> bool:
        return self._ready.is_set() and not self._ending.is_set()

    @property
    def is_busy(self) -> bool:
        return not self._ready.is_set() or bool(self._requests.active)

    @property
    def needs_probe(self) -> bool:
        """Whether a request timed out, and all that may have kept the server busy have ended."""
        inflight = self._inflight_at_timeout
        return inflight is not None and inflight.isdisjoint(self._requests.active)

    def fail(self, fault: str | HostcoreError) -> None:
        if not self._ending.is_set():
            self._fault = McpError(f"{self._subject} {fault}.") if isinstance(fault, str) else fault
            self._ending.set()

    def follow_policy(self) -> None:
        """End at once if the server is no longer allowed, or may no longer run as it does."""
        try:
            now, before = self.launch.again(), self.launch
        except PolicyError as error:
            return self.fail(error)
        except HostcoreError:
            return None
        if now.needs_restart_after(before):
            return self.fail("was stopped, since the policy has it started in another way")
        self.launch = now
        return None

    async def _run_session(self) -> None:
        try:
            await self._open_session()
        except Exception as error:
            self.fail(await self._explained(error, "failed"))

    async def _open_session(self) -> None:
        async with Client(
            tolerant(self.transport.streams(self)),
            client_info=Implementation(name="hostcore", version=hostcore.__version__),
            elicitation_callback=self._requests.elicit,
            **self._callbacks,
            message_handler=self._on_message,
            mode="legacy" if self.transport.is_legacy else "auto",
            # The catalog does both.
            cache=None,
            validate_tool_results=False,
        ) as client:
            self._client, self.protocol = client, client.protocol_version
            self.capabilities = list(plain(client.server_capabilities))
            self.instructions = masked_data(client.instructions)
            if (info := client.server_info) and info.name == "hostcore":
                self.ids = info.version.partition("+")[2].split(".")
            if self._env_id in self.ids:
                return self.fail(loop_error(self.launch.name))
            async with _follow_changes(client, lambda method: self._notified(self, method, {})):
                self._ready.set()
                await self._ending.wait()
                # The others in flight are being turned away too, and may then be sent again.
                with anyio.move_on_after(_PROBE_SECONDS):
                    while self._has_lost_session and self._requests.active:
                        await asyncio.sleep(0.01)
        return None

    async def _on_message(self, message: Any) -> None:
        if not isinstance(message, Exception) and message.method != "notifications/progress":
            self._notified(self, message.method, plain(message).get("params", {}))

    async def _run_to_end(self) -> HostcoreError:
        """Wait for the connection's end, release everything, and give the reason."""
        await self._ending.wait()
        await asyncio.wait([self._session], timeout=_CLOSING_SECONDS if self._ready.is_set() else 0)
        self._session.cancel()
        await asyncio.wait([self._session])
        if self._fault:
            self.launch.log.note(str(self._fault))
        ending = await self.transport.end(politely=self._fault is None and self._ready.is_set())
        if self._fault is None:
            return McpError(f"{self._subject} was stopped by hostcore.")
        self._fault.args = (f"{self._fault}{ending}",)
        if self.on_failure:
            self.on_failure(self._fault)
        return self._fault

    async def close(self) -> HostcoreError:
        self._ending.set()
        return await asyncio.shield(self._ended)

    @asynccontextmanager
    async def starting(self, seconds: float) -> AsyncIterator[None]:
        """Wait for the handshake, and run the block, within `seconds`; else end the server."""
        try:
            async with asyncio.timeout(seconds):
                ready = asyncio.ensure_future(self._ready.wait())
                try:
                    await asyncio.wait([ready, self._ended], return_when=asyncio.FIRST_COMPLETED)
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
                self._inflight_at_timeout = set(self._requests.active)
                raise NoAnswerError(
                    f"{self._subject} did not answer within {round(seconds or 0, 1):g} s, and may "
                    f"have done part of the work.{self.transport.diagnostics()}"
                ) from None
            except SessionNotFoundError:
                raise self._session_lost() from None
            except ConnectionClosedError as error:
                lost = await self._explained(error, "stopped answering")
                # Over Streamable HTTP each request has its own socket, and the others may be well.
                if (
                    self.is_open
                    and self.transport.name == "http"
                    and len(self._requests.active) > 1
                ):
                    raise lost from None
                self.fail(lost)
                raise McpError(str(await self.close())) from None
            except Exception as error:
                explained = await self._explained(error, "failed")
                if type(error) is MCPError and await self._refuses_everything(error):
                    if LOST_SESSION.search(error.message):
                        raise self._session_lost() from None
                    self.fail(McpError(str(explained), error.code))
                    await self.close()
                raise explained from None

    def _session_lost(self) -> SessionLostError:
        self._has_lost_session = True
        self._ending.set()
        return SessionLostError(f"{self._subject} has lost the session. Try again.")

    async def _refuses_everything(self, error: MCPError) -> bool:
        """Whether a remote server's `error` is about the session: it gives the same for a list.

        The words alone do not tell, since a tool that has run may have lost a session of its own.
        """
        if self.transport.name == "stdio" or self.protocol in MODERN_PROTOCOL_VERSIONS:
            return False
        # Ending the connection would end others' calls, which may be well.
        is_alone = len(self._requests.active) == 1
        if not (LOST_SESSION.search(error.message) or (is_alone and self.transport.diagnostics())):
            return False
        session = self._client.session
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await (
                    session.list_tools() if "tools" in self.capabilities else session.send_ping()
                )
        except MCPError as again:
            first, second = (_TIME_OR_ID.sub("", each.message) for each in (error, again))
            return (again.code, first) == (error.code, second)
        except Exception:
            return False
        return False

    async def _explained(self, error: BaseException, what: str) -> HostcoreError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        known = error if isinstance(error, HostcoreError) else await self.transport.translate(error)
        if known:
            return known
        status = "" if self.transport.name == "stdio" else self.transport.diagnostics()
        message = self.launch.masked(f"{self._subject} {what}: {described(error)}.{status}")
        if type(error) is MCPError:
            return McpError(message + _pages_to_visit(error), error.code)
        return McpError(message)

    async def probe(self) -> bool:
        """Whether a server that let a request time out still answers. If not, it is ended."""

        async def ping(client: Client) -> None:
            with suppress(MCPError):  # A refusal is an answer too.
                if self.protocol in MODERN_PROTOCOL_VERSIONS:
                    await client.session.send_discover(client.protocol_version)
                else:
                    await client.session.send_ping()

        try:
            await self.request(ping, _PROBE_SECONDS)
        except McpError:
            self.fail("hung")
        self._inflight_at_timeout = None
        return self.is_open

    async def list_tools(self, seconds: float) -> ListResult:
        if "tools" in self.capabilities:
            return await self.request(lambda c: read_pages(c.list_tools, "tools"), seconds)
        # A server that declares nothing at all may have forgotten to.
        if not {"prompts", "resources"} & {*self.capabilities}:
            with suppress(Exception):
                async with asyncio.timeout(_PROBE_SECONDS):
                    return await read_pages(self._client.list_tools, "tools")
        return ListResult([], None, [])


class Requests:
    """The requests in flight on one connection, whose callers get the server's questions."""

    def __init__(self) -> None:
        self.active: dict[object, ToolContext | None] = {}
        # When each principal last gave up on a request, at which the server may still be working.
        self._abandoned: dict[str, float] = {}

    @contextmanager
    def tracked(self, context: ToolContext | None) -> Iterator[None]:
        request = object()
        self.active[request] = context
        token = _CURRENT.set(request)
        try:
            yield
        except (asyncio.CancelledError, NoAnswerError):
            if context and context.principal:
                self._abandoned = {**self._lingering(), context.principal.id: time.monotonic()}
            raise
        finally:
            _CURRENT.reset(token)
            del self.active[request]

    def _lingering(self) -> dict[str, float]:
        since = time.monotonic() - _LINGERING_SECONDS
        return {id: moment for id, moment in self._abandoned.items() if moment > since}

    def candidates(self) -> list[ToolContext]:
        """Whom a question may be for. Before 2026-07-28, one on a shared stream names nobody."""
        request = _CURRENT.get()
        contexts = [self.active[request]] if request in self.active else self.active.values()
        return [context for context in contexts if context]

    async def elicit(self, context: object, params: Any) -> ElicitResult | ErrorData:
        callers = self.candidates()
        if not any(caller.on_ask for caller in callers):
            return ElicitResult(action="cancel")
        caller = callers[-1]
        absent = () if _CURRENT.get() in self.active else self._lingering()
        is_anothers = any(id != (caller.principal and caller.principal.id) for id in absent)
        if is_anothers or not all(_same_user(caller, other) for other in callers):
            message = "Several callers have requests in flight, and any could be meant. Try again."
            return ErrorData(code=INVALID_REQUEST, message=message)
        if params.mode == "url":
            agreed = await caller.ask(params.message, url=params.url) is not None
            return ElicitResult(action="accept" if agreed else "decline")
        answer = await caller.ask(params.message, params.requested_schema)
        if answer is None:
            return ElicitResult(action="decline")
        if not isinstance(answer, Mapping):
            return ErrorData(code=INVALID_REQUEST, message="The answer does not fit the schema.")
        fields = params.requested_schema.get("properties", {}).items()
        defaults = {name: field["default"] for name, field in fields if "default" in field}
        return ElicitResult(action="accept", content={**defaults, **answer})


def _same_user(one: ToolContext, other: ToolContext) -> bool:
    in_one_session = one.session_id is not None and one.session_id == other.session_id
    return one.on_ask == other.on_ask or (in_one_session and one.on_ask is not None)


def _pages_to_visit(error: MCPError) -> str:
    """The pages that the user must visit first, by which 2025-11-25 may refuse a request."""
    with suppress(ValueError, TypeError, AttributeError):
        asked = UrlElicitationRequiredError.from_error(error.error).elicitations
        pages = "".join(f"\n{one_line(page.message)}: {one_line(page.url)}" for page in asked)
        return pages and f" Have the user visit this, then try again:{pages}"
    return ""


@asynccontextmanager
async def _follow_changes(client: Client, missed: Callable[[str], None]) -> AsyncIterator[None]:
    """Subscribe to change notices, which servers send unasked only before protocol 2026-07-28.

    They reach the client's message handler. After a gap, `missed` gets one of each kind.
    """
    kinds = [
        kind
        for kind in ("tools", "prompts", "resources")
        if getattr(getattr(client.server_capabilities, kind), "list_changed", False)
    ]
    wanted: dict[str, Any] = {f"{kind}_list_changed": True for kind in kinds}
    tried = anyio.Event()

    async def listen() -> None:
        pause = 1
        while True:
            # Whatever broke the stream also breaks the next request, which reports it.
            with suppress(Exception):
                async with client.listen(**wanted) as subscription:
                    for kind in kinds if tried.is_set() else ():
                        missed(f"notifications/{kind}/list_changed")
                    tried.set()
                    async for _ in subscription:
                        pause = 1
            tried.set()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async with anyio.create_task_group() as tasks:
        if kinds and client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            tasks.start_soon(listen)
            with anyio.move_on_after(_ACKNOWLEDGEMENT_SECONDS):
                await tried.wait()
        yield
        tasks.cancel_scope.cancel()


def plain(model: BaseModel) -> dict[str, Any]:
    """One of the SDK's records as data in MCP's shape."""
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _without_credentials(listed: Any) -> Any:
    """A list as it may be cached: a server may quote its key. What a call needs stays as it is."""
    if masked_data(listed) == listed:
        return listed
    if isinstance(listed, dict):
        prose = ("description", "title", "default", "examples")
        return {
            k: (masked_data if k in prose else _without_credentials)(v) for k, v in listed.items()
        }
    return list(map(_without_credentials, listed)) if isinstance(listed, list) else listed


async def read_pages(fetch: Callable[..., Awaitable[Any]], field: str) -> ListResult:
    """A whole list, or as much of it as the server gives before its pages go wrong."""
    items: dict[str, dict[str, Any]] = {}
    hints: list[float] = []
    notes: dict[str, None] = {}
    cursor, cursors, kind = None, set[str](), field.replace("_", " ")
    key = {"resources": "uri", "resource_templates": "uriTemplate"}.get(field, "name")
    while True:
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            # Its next page may be an error at each try, but a lost session is worth another.
            if cursor is None or type(error) is not MCPError or LOST_SESSION.search(error.message):
                raise
            notes[f"{LEFT_OUT} any further {kind}: a page failed ({described(error)})"] = None
            break
        notes |= dict.fromkeys((page.meta or {}).get(NOTES, ()))
        for item in _without_credentials(list(map(plain, getattr(page, field)))):
            if items.setdefault(item[key], item) != item:
                name = one_line(item[key])[:100]
                notes[f"{LEFT_OUT} the second of its {kind} named {name!r}"] = None
        if "ttl_ms" in page.model_fields_set and page.ttl_ms is not None:
            hints.append(max(page.ttl_ms, 0) / 1000)
        if not (cursor := page.next_cursor):
            break
        if cursor in cursors or len(cursors) + 1 >= _MOST_PAGES:
            notes[f"{LEFT_OUT} any further {kind}: the pages of that list never end"] = None
            break
        cursors.add(cursor)
    return ListResult(list(items.values()), min(hints, default=None), list(notes))


def tool_result(answer: CallToolResult) -> ToolResult:
    meta = {
        key: value
        for key, value in (answer.meta or {}).items()
        if not key.startswith("io.modelcontextprotocol/")
    }
    return ToolResult(list(map(plain, answer.content)), answer.structured_content, meta or None)


def check_sendable(value: object, refusal: type[HostcoreError] = BadRequestError) -> None:
    """Refuse what the transport cannot write, which would end the connection for every caller."""
    try:
        to_json(value)
    except PydanticSerializationError:
        raise refusal(
            "The request is not JSON data in valid Unicode, and was not sent. Correct it."
        ) from None


def described(error: BaseException) -> str:
    """One of the SDK's errors in a few words."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    return one_line(str(error))[:2000].rstrip(".") or type(error).__name__
