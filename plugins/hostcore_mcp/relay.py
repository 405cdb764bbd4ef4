"""What a server asks of its client, roots and sampling, passed to the client that it is for.

Before 2026-07-28 these belong to a connection and not to a request: a server keeps the roots that
it is told, and may ask for sampling at any time. So clients that differ get an instance each.
"""

from __future__ import annotations

import asyncio
import json
import os
import shlex
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from contextvars import Context
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from hostcore import HostcoreError, Uses
from hostcore.http import is_loopback

from . import server_pool
from .errors import NoAnswerError
from .names import SHELL_FLAG
from .subscriptions import Subscriptions, is_modern

if TYPE_CHECKING:
    from mcp.client import Client

    from hostcore import Env, McpCaller, ToolContext

    from .connection import Connection
    from .launch import Launch
    from .server import ManagedServer

_T = TypeVar("_T")
Roots: TypeAlias = Sequence[Mapping[str, Any]]

# A server takes in its roots after it has read them, and says nothing when it is done.
_SETTLE_SECONDS = 0.05
_ASK_AGAIN_SECONDS = 1
_SESSIONLESS = "no session of "
_AMBIGUOUS = "Several callers have requests in flight, and any could be meant. Try again."


def _caller(context: ToolContext | None) -> McpCaller | None:
    return context.extra.get("mcp_caller") if context else None


def meta_of(context: ToolContext) -> Any:
    """The `_meta` that a served client has sent with its call, if any."""
    return ((caller := _caller(context)) and caller.meta) or None


def _root(folder: Path) -> dict[str, str]:
    return {"uri": folder.as_uri(), "name": folder.name}


def _named_folders(launch: Launch) -> list[Path]:
    """The folders to which a filesystem server's arguments confine it. Roots would replace them."""
    words = [launch.command]
    for argument in launch.args:
        with suppress(ValueError):
            words += shlex.split(argument) if SHELL_FLAG.fullmatch(words[-1]) else [argument]
    program = next((n for n, word in enumerate(words) if "filesystem" in word), len(words))
    given = (os.path.expanduser(word) for word in words[program + 1 :] if word[:1] != "-")
    paths = filter(os.path.isabs, (os.path.join(launch.cwd, word) for word in given))
    # One that is not there may be in the server's container.
    return [Path(os.path.realpath(path)) for path in paths if not os.path.isfile(path)]


def _is_within(root: Mapping[str, Any], folders: list[Path]) -> bool:
    from urllib.request import url2pathname

    with suppress(OSError, ValueError):
        uri = root["uri"]
        if uri.startswith("file:///") and not {*"?#\\"} & {*uri} and uri.isprintable():
            path = Path(os.path.realpath(url2pathname(uri.removeprefix("file://"))))
            return any(map(path.is_relative_to, folders))
    return False


class Relay:
    """One instance of a server, and the choice of a further one for a client that differs."""

    def __init__(self, env: Env, server: ManagedServer) -> None:
        self.subscriptions = Subscriptions(env, server)
        self.has_given_roots = False
        self._env = env
        self._server = server
        self._folders: list[Path] = []
        self._is_local = True
        self._keeps_roots = False  # It has asked for roots that hold for its whole connection.
        self._is_told = False  # It has been given roots, so it takes no other caller's.
        self._is_private = False  # It is a further instance.
        self._roots: Roots | None = None  # A client's, if this instance does not have the Env's.
        self._answering, self._changing = asyncio.Lock(), asyncio.Lock()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._asked_alone = asyncio.Event()  # Outside any call, and so to keep the answer.
        self._settled_at = 0.0
        self._callers: Callable[[], list[ToolContext]] = list
        self._users: set[str | None] = set()  # Two of the sessions that have used it.

    async def request(
        self,
        send: Callable[[Client], Awaitable[_T]],
        seconds: float | None,
        context: ToolContext | None = None,
    ) -> _T:
        """Make a request of the instance that is the caller's."""
        if not (self._keeps_roots or self._server.entry.get("sampling")):
            self._note_user(context)
            return await self._server.request(send, seconds, context)
        key = self._sampler(context) or ""
        is_sessionless = key.startswith(_SESSIONLESS)
        # Their calls share an instance, so only by taking turns is it clear whom it samples for.
        takes_turn = is_sessionless and context and context.session_id  # A list has no id.
        async with self._turns.setdefault(key, asyncio.Lock()) if takes_turn else nullcontext():
            relay, shared = await self.instance(context), self._server.instances.get(key)
            try:
                with relay._server.in_use:
                    return await relay._server.request(send, seconds, context)
            except (asyncio.CancelledError, NoAnswerError):
                # The work may go on, and its sampling requests would reach the next caller.
                if shared and is_sessionless:
                    self._server.instances.retire(shared)
                raise

    async def instance(self, context: ToolContext | None) -> Relay:
        """The instance that has the caller's roots, and samples for no other session."""
        if sampler := self._sampler(context):
            roots = await self._roots_of(context) if self._keeps_roots else None
            return await (await self._other(sampler, roots, context)).instance(context)
        if self._keeps_roots:
            roots = await self._roots_of(context)
            await self._settled()
            # The server may hold its only user's work, which another instance would not have.
            if roots != self._roots and self._is_only_user(context):
                self._roots = roots
                await self._tell_again()
                await self._settled()
            if roots != self._roots:
                return await (await self._other(json.dumps(roots), roots, context)).instance(
                    context
                )
        self._note_user(context)
        return self

    async def for_catalog(self, connection: Connection) -> Connection:
        """The connection to list tools on. All clients see that list, so it has none's roots."""
        if self._roots is None or self._is_private:
            return connection
        return await (await self._other(json.dumps(None), None))._server.supervisor.connection()

    async def _settled(self) -> None:
        async with self._changing, self._answering:
            if (pause := self._settled_at - time.monotonic()) > 0:
                await asyncio.sleep(pause)

    def _note_user(self, context: ToolContext | None) -> None:
        if len(self._users) < 2:
            self._users.add(context.session_id if context else None)

    def _is_only_user(self, context: ToolContext | None) -> bool:
        live, session = self._server.supervisor.live, context and context.session_id
        return bool(session and self._users == {session} and live and not live.is_busy)

    def _sampler(self, context: ToolContext | None) -> str | None:
        """The session that needs an instance of its own for sampling, if this caller's does."""
        caller, server = _caller(context), self._server
        if self._is_private or not (context and caller and server.entry.get("sampling")):
            return None
        if is_modern(server.cache.listing.protocol):
            return None
        if not (caller.is_remote and caller.supports("sampling")):
            return None
        from hostcore_hookspecs.api.serve import is_temporary

        lasting = not is_temporary(context.session_id) and context.session_id
        return lasting or _SESSIONLESS + (self._person(context) or "")

    def _person(self, context: ToolContext | None) -> str | None:
        """The id of the caller, if that is one of a server's signed-in people."""
        if not (
            context and context.principal and (caller := _caller(context)) and caller.is_remote
        ):
            return None
        from hostcore_hookspecs.api.serve import Identities

        people = self._env.service(Identities, None)
        return (
            context.principal.id if people and people.is_authenticated(context.principal) else None
        )

    async def _other(
        self, key: str, roots: Roots | None, context: ToolContext | None = None
    ) -> Relay:
        server = self._server.instances.of(key, self._person(context))
        if not (other := server.relay)._is_private:
            other._roots, other._folders, other._is_private = roots, self._folders, True
            other._is_local = self._is_local
            other._keeps_roots = other._is_told = self._keeps_roots
        with server.in_use:
            await server.supervisor.connection()
        return other

    async def _default_roots(self) -> Roots:
        ask = self._env.service(server_pool).ask_roots
        given = await ask() if ask else None
        return [*map(_root, self._folders or [self._env.folder])] if given is None else given

    async def roots_for(self, context: ToolContext | None) -> Roots:
        """The roots that the server would be given for a caller."""
        roots = await self._roots_of(context)
        return await self._default_roots() if roots is None else roots

    async def _roots_of(self, context: ToolContext | None) -> Roots | None:
        """A caller's roots, if they are not those that every server of the Env is given."""
        if not (caller := _caller(context)) or (roots := await caller.roots()) is None:
            return None
        # To a program on this machine, a person's roots would name the server's own files.
        is_confined = self._is_local and self._person(context)
        limits = self._folders or ([self._env.folder] if is_confined else [])
        if limits and caller.is_remote:  # It may narrow what the user chose, never widen it.
            roots = [root for root in roots if _is_within(root, limits)]
            if not roots:
                return None
        return None if roots == await self._default_roots() else roots

    async def roots_changed(self) -> None:
        """Have the instances that keep the Env's roots take them anew."""
        if self._keeps_roots and self._roots is None:
            await self._tell_again()
        for other in self._server.instances:
            await other.relay.roots_changed()

    async def _tell_again(self) -> None:
        """Tell the server that its roots have changed. One that pays no heed is restarted."""
        supervisor = self._server.supervisor
        if not (live := supervisor.live) or self._answering.locked():
            return
        from mcp_types import RootsListChangedNotification

        notice = RootsListChangedNotification()
        async with self._changing:
            has_kept, self._asked_alone = self._asked_alone.is_set(), asyncio.Event()
            with suppress(HostcoreError, TimeoutError):
                await live.request(lambda client: client.session.send_notification(notice), 5)
                if has_kept:
                    await asyncio.wait_for(self._asked_alone.wait(), _ASK_AGAIN_SECONDS)
            if has_kept and not (self._asked_alone.is_set() or live.is_busy):
                await supervisor.stop()
                with suppress(HostcoreError):
                    await supervisor.connection()

    def notified(self, method: str, params: dict[str, Any]) -> None:
        """Pass on an update, or a log message that can be about no other client's work."""
        self.subscriptions.notified(method, params)
        if method != "notifications/message" or not (waiting := self._callers()):
            return
        caller = _caller(waiting[-1])
        if caller and (not caller.is_remote or self._users == {waiting[-1].session_id}):
            # A log message is no use, so it would get past the filters.
            if not self._env.hook_callers("hostcore_result_filter"):
                caller.log(params["level"], params.get("data"))

    def callbacks(self, launch: Launch, callers: Callable[[], list[ToolContext]]) -> dict[str, Any]:
        """The keywords of the SDK's client. `callers` gives those whom a request may be for."""
        import mcp_types as types

        async def answer(result: Any, work: Any) -> Any:
            try:
                # In an empty context: this one is that of whoever had the server started.
                given = await asyncio.create_task(work, context=Context())
                return result.model_validate(given)
            except HostcoreError as error:
                return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))

        async def list_roots(request: Any) -> Any:
            work = self._list_roots(callers(), is_modern(request.session.protocol_version))
            return await answer(types.ListRootsResult, work)

        async def sample(_: object, params: Any) -> Any:
            asked = params.model_dump(mode="json", by_alias=True, exclude_none=True)
            return await answer(types.CreateMessageResult, self._sample(callers(), asked))

        self._callers = callers
        self._is_local = not launch.url or is_loopback(launch.url)
        self._folders = [] if launch.url else _named_folders(launch)
        return {
            "list_roots_callback": list_roots if launch.entry.get("roots", True) else None,
            "sampling_callback": sample if launch.entry.get("sampling") else None,
        }

    async def _list_roots(self, callers: list[ToolContext], per_request: bool) -> dict[str, Roots]:
        self.has_given_roots = True
        if per_request:
            roots = await self._agreed_roots(callers)
        else:
            self._keeps_roots = True
            if not callers:
                self._asked_alone.set()
            async with self._answering:
                roots = await self._agreed_roots(callers) if callers else self._roots
                if self._is_told and roots != self._roots:
                    raise HostcoreError(_AMBIGUOUS)
                self._roots, self._is_told = roots, True
                roots = await self._default_roots() if roots is None else roots
                if not callers:
                    self._settled_at = time.monotonic() + _SETTLE_SECONDS
        return {"roots": await self._default_roots() if roots is None else roots}

    async def _agreed_roots(self, callers: list[ToolContext]) -> Roots | None:
        first, *rest = [await self._roots_of(context) for context in callers] or [None]
        if any(roots != first for roots in rest):
            raise HostcoreError(_AMBIGUOUS)
        return first

    async def _sample(self, callers: list[ToolContext], params: dict[str, Any]) -> dict[str, Any]:
        """A use of the kind `model`. The filters see the request, which is the server's text."""
        server, uses = self._server, self._env.service(Uses)
        askers = {(c.session_id, c.client, c.principal and c.principal.id) for c in callers}
        is_clear = len(askers) == 1
        context = callers[-1] if is_clear else uses.plain.changed(from_model=True)
        async with uses.begin("model", f"sampling/{server.name}", None, context) as use:
            use.server, use.rule = server.record(), "sampling"
            if callers and not is_clear:
                raise HostcoreError(_AMBIGUOUS)
            if not ((caller := _caller(context)) and caller.supports("sampling")):
                raise HostcoreError("No client that offers sampling is waiting for this server.")
            use.rule = None
            await use.admit()
            use.running = True
            # Other servers' context would reach this one past the filters.
            params.pop("includeContext", None)
            return await caller.request("sampling/createMessage", await use.result(params))
