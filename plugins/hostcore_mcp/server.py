"""One configured server: listing and calling its tools, and keeping it running.

Nothing here imports the SDK until the server must start.
"""

from __future__ import annotations

import asyncio
import math
import re
import shlex
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from hostcore import (
    HostcoreError,
    McpError,
    McpLoginRequiredError,
    McpServer,
    PolicyError,
    Server,
    ToolArgumentsError,
    ToolCancelledError,
    ToolFailedError,
    ToolMembers,
    ToolNotFoundError,
    ToolTimeoutError,
    Uses,
)
from hostcore_hookspecs.api.mcp import FRESH_LISTS, McpState
from hostcore_hookspecs.api.tools import ToolOutdatedError

from . import EVENTS, server_pool
from .errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    BadRequestError,
    NoAnswerError,
    SessionLostError,
)
from .idle import IdleTimer
from .instances import Instances
from .launch import Launch, target_of
from .lists import Lists
from .names import prefix
from .outputs import OutputChecks
from .people import Person, grant_of, is_personal, key_of
from .pins import ServerPins
from .relay import Relay, meta_of
from .settings import START_SECONDS, layers_with, transport_of
from .tools import LEFT_OUT, Declaration, ToolListCache, Toolset

if TYPE_CHECKING:
    from mcp.client import Client
    from mcp_types import CallToolResult

    from hostcore import Env, Tool, ToolContext, ToolResult

    from .connection import Connection, Transport
    from .tokens import TokenStore

_T = TypeVar("_T")

# How long a search trusts the files that it has read, and what a running server has listed.
_RECENT_SECONDS, _RECENT_LIVE_SECONDS = 0.25, 5
_LISTING_WAIT_SECONDS = 10
_RECHECK_SECONDS = 5
_NOTICE_SECONDS = 0.05
# Ending just before the catalog's own deadline lets the error quote the server.
_HEAD_START_SECONDS = 0.05
# How the SDKs reject a name or arguments, in a result with no code.
_REJECTION = r"(?i)(unknown|no such) tool|\btool \S+ not found|error -32602"

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.25, 30
_AWAITED_BACKOFF_SECONDS = 2
_STEADY_SECONDS = 60


class ManagedServer:
    """A server that the settings name, whether or not it is running, or a further instance of it.

    One that `is_personal` is itself the system user's. `of` gives anybody else an instance, with a
    connection, lists and failures of its own, which reach neither the disk nor the Env's events.
    """

    def __init__(
        self, env: Env, name: str, entry: dict[str, Any], parent: ManagedServer | None = None
    ) -> None:
        self._parent = parent
        self.is_personal = not parent and is_personal(env, entry)
        own = env.service(Uses).plain.principal if self.is_personal else None
        self.person = Person(own) if own else None
        self.instances = Instances(env, self)
        self.in_use = IdleTimer(env, self)
        self.lists = Lists(self)
        self.name = name
        self.prefix = prefix(name)
        self.entry = entry
        self.enabled: bool = entry.get("enabled", True)
        self.supervisor = Supervisor(env, self)
        self.cache = ToolListCache(env, name, entry)
        self.pins = ServerPins(env, name, entry, self._follow_pins)
        self.relay = Relay(env, self)
        self._listed: tuple[float, tuple[object, ...], bool] | None = None
        self._toolset = Toolset(name, self._call)
        self._env = env
        self._loaded: Launch | None = None
        self._dropped_tools: set[str] = set()
        self.is_withdrawn = False
        self._followed: Connection | None = None
        self._outputs = OutputChecks()
        self._errors_in_a_row: list[McpError] = []
        self.is_refused = bool(env.policy.sources and self.refusal())

    def of(self, context: ToolContext | None) -> ManagedServer:
        """The caller's instance. Enter its `in_use` before any wait, or it may be stopped."""
        if not (self.is_personal and self.person and self.enabled) or self.is_refused:
            return self
        from hostcore_hookspecs.api.serve import Identities

        principal = self._env.service(Uses).context(context).principal
        assert principal
        people = self._env.service(Identities, None)
        is_signed_in = bool(people and people.is_authenticated(principal))
        if not is_signed_in and principal == self.person.principal:
            return self
        token = people.subject_token(principal) if people and self._exchanges else None
        key = f"{is_signed_in} {bool(token)} {key_of(principal, self.entry)}"
        instance = self.instances.of(key, principal.id, Person(principal))
        assert instance.person
        instance.person.principal, instance.person.token = principal, token
        return instance

    def another(self, person: Person | None) -> ManagedServer:
        """A further instance: for a `person`, or else for a client, with this one's tools."""
        other = ManagedServer(self._env, self.name, self.entry, self)
        other.person, other.pins.keeps_history = person or self.person, False
        other.cache.stop_saving()
        other.is_withdrawn = person is None
        return other

    @property
    def _exchanges(self) -> bool:
        return grant_of(self.entry) == "token_exchange"

    @property
    def _is_anothers(self) -> bool:
        """Whether it is used as somebody other than the system's user."""
        parent = self._parent
        return bool(parent and (self.person is not parent.person or parent._is_anothers))

    @property
    def holds_state(self) -> bool:
        """Whether it has been asked for more than lists. A client's instance goes by its parent."""
        parent = self._parent if self.is_withdrawn else None
        return self.in_use.holds_state or bool(parent and parent.holds_state)

    async def start_for_use(self) -> Connection:
        """Start it for more than a list, after which it is not stopped unasked."""
        connection = await self.supervisor.connection()
        self.in_use.holds_state = True
        return connection

    @property
    def is_idle(self) -> bool:
        is_used = self.in_use.count or self.relay.subscriptions.any
        return not is_used and all(other.is_idle for other in self.instances)

    @property
    def start_seconds(self) -> float:
        seconds: float = self.entry.get("start_timeout", START_SECONDS)
        return seconds

    def launch(self) -> Launch:
        if not self.enabled:
            command = f"hostcore mcp enable {shlex.quote(self.name)}"
            raise BadRequestError(f"The MCP server {self.name!r} is disabled. Run: {command}")
        return Launch(self._env, self.name, self.entry)

    def refusal(self) -> PolicyError | None:
        """Why policy does not let it be used now."""
        try:
            self.launch()
        except HostcoreError as error:
            return error if isinstance(error, PolicyError) else None
        return None

    def rejudge(self) -> bool:
        """Follow the policy. True if it has been revoked or allowed, and so must be replaced."""
        if self.is_refused != bool(self.refusal()):
            return True
        # A secret or a redirect may hide where it is, so that only a new start can tell.
        if not self.is_refused and isinstance(self.supervisor.failure, PolicyError):
            return True
        if self._loaded and self._loaded.is_hidden:
            return True
        if self._loaded and self._toolset.tools:
            try:
                self._loaded = self._loaded.again()  # It may have other aliases.
            except HostcoreError:
                return True
            self._publish(self.cache.listing.tools)
        for other in filter(ManagedServer.rejudge, self.instances):
            self.instances.retire(other)
        return False

    def started(self) -> None:
        self.lists.started()
        self.in_use.started()

    async def prepare(self) -> Launch:
        """The launch with which to start it now, with its secrets."""
        launch = self.load_cache()
        launch = launch.again(self.person) if self.person else launch
        self._loaded = launch = await launch.with_secrets()
        return launch

    def record(self) -> Server:
        """What a use says of this server: only its name, if its settings cannot be used."""
        with suppress(HostcoreError):
            return (live.launch if (live := self.supervisor.live) else self.launch()).record
        return Server(self.name)

    @cached_property
    def tokens(self) -> TokenStore:
        from .tokens import TokenStore

        if parent := self._parent:
            given = {key: self.entry.get(key) for key in ("url", "oauth")}
            if self.person is parent.person or not is_personal(self._env, given):
                return parent.tokens
        return TokenStore(self._env, self.name, self.entry.get("url", ""))

    def _logged_in(self) -> bool:
        return "url" in self.entry and self.tokens.has_login()

    def load_cache(self) -> Launch:
        """Load what any process has cached for the server as it is configured now."""
        self._loaded = launch = self.launch()
        who = key_of(self.person.principal, self.entry) if self.person else ""
        self.cache.load(f"{launch.fingerprint()}-{self._logged_in()}{self.pins.stamp(launch)}{who}")
        return launch

    def _is_fresh(self, is_idle: bool = False) -> bool:
        return self.cache.is_fresh(self.entry.get("cache_seconds"), is_idle)

    def _publish(self, declarations: list[Declaration] | None) -> None:
        shown = [] if self.is_withdrawn else self.pins.admitted(declarations, self._loaded)
        server = self._loaded.record if shown and self._loaded else Server(self.name)
        if self._parent and not self.is_withdrawn:
            before, self._toolset = (
                self._toolset,
                self._parent._toolset.shared(shown, self.entry, server),
            )
            if before.tools and before.declarations != self._toolset.declarations:
                self._tell("notifications/tools/list_changed", {})
            return
        added, removed = self._toolset.update(shown, self.entry, server)
        if (added or removed) and not self._env.closed:
            if catalog := self._env.service(ToolMembers, None):
                catalog.tools_changed(server_pool, added, removed)

    def _follow_pins(self) -> None:
        """Publish what the pins admit now."""
        if self._loaded and not self.is_withdrawn and (self._toolset.tools or self.pins.withheld):
            before = self.pins.approved
            self._publish(self.cache.listing.tools)
            if self.pins.approved != before:
                self._env.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        """A new pin may be of a later version of the server than this process has seen."""
        if self.pins.lacks_pinned(self.cache.listing):
            await self.recheck()
        live = self.supervisor.live
        if live and not live.is_busy and self.pins.lacks_pinned(self.cache.listing):
            await self.supervisor.stop()
            await self.recheck()

    async def tools(self) -> list[Tool]:
        self.pins.store.follow()
        try:
            if not (live := self.supervisor.live):
                self.load_cache()
            if self._is_fresh(is_idle=bool(live and not (live.is_busy or live.needs_probe))):
                self._publish(self.cache.listing.tools)
            else:
                await self._within_listing_timeout(self.refresh)
        except HostcoreError:
            self._listed = time.monotonic(), self._basis(), False
            raise
        self.pins.report(lambda original: self._toolset.includes(original, self.entry))
        self._listed = time.monotonic(), self._basis(), True
        return list(self._toolset.tools.values())

    def _basis(self) -> tuple[object, ...]:
        return self._env.settings_store.revision, self.entry, self.cache.listing

    def recent_tools(self) -> Iterable[Tool] | None:
        """What `tools` would give, if it has just been asked and nothing is known to differ."""
        if self.is_personal or not self._listed:
            return None
        moment, basis, has_answered = self._listed
        seconds = _RECENT_LIVE_SECONDS if self.supervisor.live else _RECENT_SECONDS
        if time.monotonic() - moment > seconds or basis != self._basis():
            return None
        if not has_answered:
            return ()
        return self._toolset.tools.values() if self._is_fresh() else None

    async def listed(
        self, kind: str, context: ToolContext | None, is_awaited: bool
    ) -> list[dict[str, Any]]:
        """Its `prompts`, `resources` or `resource_templates`. It is started only if need be."""
        items = None
        if not (self.supervisor.live or (context and context.extra.get(FRESH_LISTS))):
            self.load_cache()
            items = await self.lists.cached(kind, context) if self._is_fresh() else None
        if items is None:
            if is_awaited:
                await self.supervisor.connection()
            await self.tools()
            if kind not in self.lists.offered:
                return []
            await self._within_listing_timeout(self.supervisor.connection)
            items = await self.lists.read(kind, context)
        self._report(self.lists.notes.get(kind, []))
        return items

    async def _within_listing_timeout(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` for a listing, which waits little, and skips a server that has just failed."""
        listing, supervisor = self.cache.listing, self.supervisor
        was_live = supervisor.live
        if listing.is_skipped and not (was_live and listing.needs_login):
            raise (McpLoginRequiredError if listing.needs_login else McpError)(str(listing.failure))
        if supervisor.backoff and supervisor.failure:
            raise supervisor.failure
        # With a `start_timeout` of the user's, the attempt itself ends in time.
        seconds = None if "start_timeout" in self.entry else _LISTING_WAIT_SECONDS
        try:
            async with asyncio.timeout(seconds):
                await work()
            return
        except TimeoutError:
            silence = f"The MCP server {self.name!r} did not answer within {seconds} s."
            self.cache.note_failure(NoAnswerError(silence))
        except NoAnswerError as error:
            if was_live:  # The supervisor notes only failed starts.
                self.cache.note_failure(error)
        raise McpError(str(self.cache.listing.failure))

    async def refresh(self, seconds: float | None = None) -> None:
        """Have the list of tools read now: by starting the server, or by asking it again."""
        live = self.supervisor.live
        if (connection := await self.supervisor.connection()) is live:
            try:
                await self.read_list(connection, seconds)
            except SessionLostError:
                await self.supervisor.connection()

    async def read_list(self, connection: Connection, seconds: float | None = None) -> None:
        connection = await self.relay.for_catalog(connection)
        await self.cache.refresh(connection, seconds or self.start_seconds)
        if self._parent and (tools := self.cache.listing.tools):
            tools = self._parent._toolset.interned(tools)
            self.cache.listing = self.cache.listing._replace(tools=tools)
        self._report(self.cache.listing.notes)
        before = self._toolset.tools
        self._publish(self.cache.listing.tools)
        self._dropped_tools = before.keys() - self._toolset.tools or self._dropped_tools
        if self._loaded and not self.is_withdrawn:
            await self.pins.observe(self.cache.listing, self._loaded)

    @property
    def notes(self) -> list[str]:
        """What was repaired or left out of the lists that have been read."""
        return [
            note
            for notes in (self.cache.listing.notes, *self.lists.notes.values())
            for note in notes
        ]

    def _report(self, notes: list[str]) -> None:
        if missing := [note for note in notes if note.startswith(LEFT_OUT)]:
            more = f", and {len(missing) - 1} more: see `hostcore doctor`" if missing[1:] else ""
            self._env.report(f"Of the MCP server {self.name!r}, hostcore {missing[0]}{more}.")

    def tool_names(self) -> list[str]:
        """The tools that it last listed, and that the settings include and the pins admit."""
        admitted = self.pins.admitted(self.cache.listing.tools, self._loaded)
        return self._toolset.names(admitted, self.entry)

    async def recheck(self) -> None:
        """Refresh after a refused call, since the server may have changed without notice."""
        with suppress(HostcoreError):
            await self.refresh(_RECHECK_SECONDS)

    def notified(self, connection: Connection, method: str, params: dict[str, Any]) -> None:
        if self._env.closed:
            return
        if method == "notifications/tools/list_changed":
            self.cache.note_change()
            if self._followed is not connection:
                self._followed = connection
                self._env.create_task(self._follow_change(connection))
        elif method.endswith("/list_changed"):
            self.lists.forget(method.split("/")[1])
        self.relay.notified(method, params)
        self._tell(method, params)

    def _tell(self, method: str, params: dict[str, Any]) -> None:
        """Emit a notice. Of a person's instance, the Env hears only that a list has changed."""
        payload = {"server": self.name, "method": method, "params": params}
        if self.person and self._is_anothers:
            if not method.endswith("/list_changed"):
                return
            payload |= {"params": {}, "person": self.person.principal.id}
        if not self._env.closed:
            EVENTS.emit(self._env, "MCP_NOTIFIED", payload)

    async def _follow_change(self, connection: Connection) -> None:
        """Read the list after the last notice of a burst."""
        notices = -1
        while notices != self.cache.notices:
            notices = self.cache.notices
            await asyncio.sleep(_NOTICE_SECONDS)
        self._followed = None
        if connection.is_open and self.cache.has_changed:
            try:
                await self.read_list(connection)
            except HostcoreError as error:
                if connection.is_open:
                    self._env.report(str(error))

    async def find(self, name: str) -> Tool | None:
        """The tool that is about to be called."""
        self.pins.store.follow()
        if not (live := self.supervisor.live):
            self.load_cache()
            self._publish(self.cache.listing.tools if self._is_fresh() else None)
        # A busy server might not answer for long, so then an expired list is used as it is.
        is_expired = live and not live.is_busy and not self._is_fresh()
        if name not in self._toolset.tools or self.cache.has_changed or is_expired:
            await self.refresh(self.entry.get("timeout"))
            self._check_not_dropped(name)
        return self._toolset.tools.get(name)

    def _check_not_dropped(self, name: str) -> None:
        self.pins.check(name)
        if name in self._dropped_tools and name not in self._toolset.tools:
            raise ToolNotFoundError(
                f"The MCP server {self.name!r} has changed, and no longer offers the tool "
                f"{name!r}. List the tools again, and use another."
            )

    async def request(
        self,
        send: Callable[[Client], Awaitable[_T]],
        seconds: float | None,
        context: ToolContext | None = None,
    ) -> _T:
        """Make a request. It is sent again only if a lost session had it rejected unread."""
        is_use = self.in_use.holds_state

        async def once() -> _T:
            connection = await self.supervisor.connection()
            self.in_use.holds_state |= is_use  # It may have been started again for this request.
            limit = seconds
            if context and (remaining := context.remaining) is not None:
                limit = min(limit or remaining, max(remaining - _HEAD_START_SECONDS, remaining / 2))
            return await connection.request(send, limit, context)

        try:
            try:
                answer = await once()
            except SessionLostError:
                answer = await once()
        except McpLoginRequiredError as error:
            self.cache.note_failure(error)
            raise
        self.supervisor.reset_backoff()
        self.cache.note_success()
        return answer

    async def _call(
        self, name: str, declaration: Declaration, args: dict[str, Any], context: ToolContext
    ) -> ToolResult:
        """The function of every tool. The catalog has admitted the call on `declaration`."""
        with (server := self.of(context)).in_use:
            try:
                return await server._call_here(name, declaration, args, context)
            finally:
                server._listed = None  # A call may change the list, with no notice.

    async def _call_here(
        self, name: str, declaration: Declaration, args: dict[str, Any], context: ToolContext
    ) -> ToolResult:
        # First, so that the server boots while the SDK is imported.
        await self.start_for_use()
        from .connection import check_sendable, tool_result

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            context.progress(progress, total, message)

        def send(client: Client) -> Awaitable[CallToolResult]:
            # Checked only now, since each start or new session reads the list again.
            current = self._toolset.declarations.get(name)
            if current is not declaration and not (self._parent and current == declaration):
                raise ToolOutdatedError(f"The tool {name!r} has changed. Call it again.")
            on_progress = progress if context.on_progress else None
            return client.call_tool(declaration["name"], args, None, on_progress, meta=meta)

        meta = meta_of(context)
        check_sendable([args, meta], ToolArgumentsError)
        try:
            answer = await self.relay.request(send, self.entry.get("timeout"), context)
        except McpLoginRequiredError:
            raise
        except NoAnswerError as error:
            self._note_failed_call(error)
            raise ToolTimeoutError(f"The tool {name!r} timed out. {error}") from error
        except McpError as error:
            if self._env.closed:
                message = f"The call of the tool {name!r} was stopped: its Env closed."
                raise ToolCancelledError(message) from None
            self._note_failed_call(error)
            if error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
                await self._after_rejection(name)
            raise ToolFailedError(f"The tool {name!r} gave no result. {error}") from error
        self._errors_in_a_row.clear()
        result = tool_result(answer)
        if answer.is_error:
            if re.search(_REJECTION, result.text[:500]):
                await self._after_rejection(name)
            raise ToolFailedError(f"The tool {name!r} failed: {result.text}", result)
        if schema := declaration.get("outputSchema"):
            misfit = self._outputs.misfit(name, schema, result.structured)
            if misfit and misfit not in self._env.problems:  # It has run, so the caller gets it.
                self._env.report(misfit)
                if self._loaded:
                    self._loaded.log.note(misfit)
        return result

    def _note_failed_call(self, error: McpError) -> None:
        """Count a failure that leaves the server running, and that the caller did not cause."""
        if self.supervisor.live and error.code not in (INVALID_PARAMS, METHOD_NOT_FOUND):
            self._errors_in_a_row = [*self._errors_in_a_row[-1:], error]

    async def _after_rejection(self, name: str) -> None:
        """See whether the tool has gone. The call is not repeated, since it may have run."""
        if self.supervisor.live:
            await self.recheck()
            self._check_not_dropped(name)

    def status(self) -> McpServer:
        state, reason = self._state()
        listing = self.cache.listing
        is_known = listing.tools is not None and state not in ("disabled", "denied")
        layers = list(layers_with(self._env, self.name))
        live = self.supervisor.live
        return McpServer(
            self.name,
            state,
            live.transport.name if live else transport_of(self.entry),
            target_of(self.entry),
            layers[-1] if layers else "",
            reason,
            len(self.tool_names()) if is_known else None,
            listing.protocol,
            self._logged_in(),
        )

    def _state(self) -> tuple[McpState, str | None]:
        if not self.enabled:
            return "disabled", None
        if not self.supervisor.live:
            try:
                self.load_cache()
            except HostcoreError as error:
                return "denied" if isinstance(error, PolicyError) else "failed", str(error)
        listing = self.cache.listing
        if listing.needs_login:
            return "login-required", listing.failure
        if self.supervisor.live and len(self._errors_in_a_row) > 1:
            return "failed", str(self._errors_in_a_row[-1])
        if self.supervisor.live:
            return "connected", None
        if self.supervisor.is_starting:
            return "starting", listing.failure
        if isinstance(self.supervisor.failure, PolicyError):  # Found only by starting it.
            return "denied", str(self.supervisor.failure)
        failure = listing.failure or self.supervisor.failure
        return ("failed", str(failure)) if failure else ("idle", None)

    def reconfigure(self, entry: dict[str, Any]) -> None:
        """Take settings that need no restart."""
        if entry != self.entry:
            self.entry = entry
            if self._toolset.tools or self.supervisor.live:
                self._publish(self.cache.listing.tools)
            self.in_use.watch()
            for other in self.instances:
                other.reconfigure(entry)

    async def reset(self) -> None:
        """Stop the server and forget its tools, which depend on who is logged in."""
        await asyncio.gather(self.supervisor.stop(), self.instances.stop())
        self.supervisor.reset_backoff()
        self._errors_in_a_row = []
        self.cache.clear()
        self.lists.forget()
        self._publish(None)

    def withdraw(self) -> None:
        """Take its tools out of the catalog for good, since the settings no longer have it."""
        self.is_withdrawn = True
        self.cache.stop_saving()
        self._publish(None)

    async def close(self) -> None:
        self.relay.subscriptions.close()
        stops = self.supervisor.stop, self.instances.stop
        await asyncio.gather(*(stop(for_good=True) for stop in stops))
        self.in_use.watch()  # This ends its timer.


class Supervisor:
    """One server's supervisor: it starts it on demand, probes it, and restarts it with backoff.

    All callers share one attempt to start, which goes on if they stop waiting for it.
    """

    def __init__(self, env: Env, server: ManagedServer) -> None:
        self.failure: HostcoreError | None = None
        self._failures = 0
        self._env = env
        self._server = server
        self._connection: Connection | None = None
        self._attempt: asyncio.Task[Connection | HostcoreError] | None = None
        self._started_at = self._retry_at = 0.0
        self._is_closed = False

    @property
    def is_starting(self) -> bool:
        return self._attempt is not None and not self._attempt.done()

    @property
    def live(self) -> Connection | None:
        connection = self._connection
        return connection if connection and connection.is_open and not self.is_starting else None

    @property
    def backoff(self) -> float:
        """The seconds until the server may be started again."""
        return 0 if self.is_starting else max(self._retry_at - time.monotonic(), 0)

    async def connection(self) -> Connection:
        if (live := self.live) and not live.needs_probe:
            return live
        if self._is_closed or self._env.closed:
            raise self._stopped()
        if self.backoff > _AWAITED_BACKOFF_SECONDS:
            raise McpError(f"{self.failure}\nIt can be tried again in {math.ceil(self.backoff)} s.")
        if not self.is_starting:
            self._attempt = self._env.create_task(self._probe_or_start(self.backoff))
        attempt = self._attempt
        assert attempt
        await asyncio.wait([attempt])
        outcome = self._stopped() if attempt.cancelled() else attempt.result()
        if isinstance(outcome, HostcoreError):
            raise outcome
        return outcome

    def _stopped(self) -> HostcoreError:
        if not self._env.closed and (refusal := self._server.refusal()):
            return refusal
        why = "its Env closed" if self._env.closed else "its settings or its login changed"
        return McpError(f"The MCP server {self._server.name!r} was stopped: {why}.")

    async def _probe_or_start(self, delay: float) -> Connection | HostcoreError:
        if old := self._connection:
            if old.is_open and await old.probe():
                self._env.loop.call_soon(self._server.in_use.watch)
                return old
            await old.close()
        await asyncio.sleep(delay)
        self._connection, self._started_at = None, time.monotonic()
        try:
            connection = await self._start_with_fallback(await self._server.prepare())
        except HostcoreError as error:
            self._failed(error)
            return error
        self.failure = None
        connection.on_failure = self._lost
        self._server.started()
        return connection

    async def _start_with_fallback(self, launch: Launch) -> Connection:
        try:
            return await self._start(launch, legacy=False)
        except McpError as first:
            if not (self._connection and self._connection.transport.needs_legacy):
                raise
            try:
                return await self._start(launch, legacy=True)
            except McpError as second:
                # That a URL is no SSE server either says less than why the first try failed.
                raise first if launch.url and type(second) is McpError else second from None

    async def _start(self, launch: Launch, legacy: bool) -> Connection:
        """`legacy` is SSE for a URL, and `initialize` with no probe before it for a program."""
        server = self._server
        # The program starts first, and boots while the SDK is imported.
        child = None if launch.url else await launch.spawn()
        launch.log.note("Starting.")
        from .connection import Connection

        transport: Transport
        if child:
            from .stdio import StdioTransport

            transport = StdioTransport(child, launch, legacy)
        else:
            from .http import HttpTransport

            transport = HttpTransport(launch, server.tokens, legacy)
        connection = Connection(self._env, launch, transport, server.notified, server.relay)
        self._connection = connection
        async with connection.starting(server.start_seconds):
            await server.read_list(connection)
        return connection

    def _lost(self, error: HostcoreError) -> None:
        if time.monotonic() - self._started_at > _STEADY_SECONDS:
            self._failures = 0
        self._failed(error)

    def _failed(self, error: HostcoreError) -> None:
        self.failure = error
        # A wrong setting or a missing login is no fault of the server, and may be mended at once.
        if isinstance(error, McpError) and not isinstance(error, McpLoginRequiredError):
            delay = self._failures and _FIRST_BACKOFF_SECONDS * 2 ** min(self._failures, 10)
            self._retry_at = time.monotonic() + min(delay, _LONGEST_BACKOFF_SECONDS)
            self._failures += 1
        if not self._env.closed:
            self._server.cache.note_failure(error)

    def reset_backoff(self) -> None:
        self._failures, self._retry_at = 0, 0

    async def stop(self, *, for_good: bool = False) -> None:
        self._is_closed |= for_good
        if self._attempt and self._attempt.cancel():
            await asyncio.wait([self._attempt])
        if self._connection:
            await self._connection.close()
        self.failure = None
