"""A server's list of tools: cached for every process, and turned into the catalog's records."""

from __future__ import annotations

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from hostcore import HostcoreError, McpError, McpLoginRequiredError, Server, Tool, ToolContext
from hostcore.files import CacheFile

from .errors import NoAnswerError
from .names import cleaned, digest, prefix, qualified
from .settings import LAUNCH_KEYS, START_SECONDS

if TYPE_CHECKING:
    from hostcore import Env

    from .connection import Connection

Declaration: TypeAlias = dict[str, Any]
Call: TypeAlias = Callable[[str, Declaration, dict[str, Any], ToolContext], Awaitable[Any]]

# How a note on a list starts if something is missing, and not only repaired.
LEFT_OUT = "left out"

_CACHE_VERSION = 4
_SHARED_LISTS = 32
_FIRST_SKIP_SECONDS, _LONGEST_SKIP_SECONDS = 300, 3600
_HOUR, _DAY = 3600, 24 * 3600
# An upgrade behind a URL or a launcher changes no file that a fingerprint could notice.
_LAUNCHER_OR_URL = re.compile(r"\b(npx|bunx|pnpx|dlx|uvx|pipx|docker|podman)\b|https?://")
_SKIPPED = "\nListings leave it out for now. To try it again: hostcore mcp list --refresh"
_RECORD_KEYS = ("trust_hints", "timeout", "start_timeout")
_CARRIED_FIELDS = ("title", "annotations", "icons", "_meta")


class ListResult(NamedTuple):
    """A list's items, the seconds for which it is fresh, and what was repaired or left out."""

    items: list[dict[str, Any]]
    ttl: float | None
    notes: list[str]


class CachedList(NamedTuple):
    """What a server last listed, and how it last failed. Times are `time.time()`.

    Until `skip_until`, a listing of the catalog does not try the server.
    """

    fingerprint: str = ""
    tools: list[Declaration] | None = None
    listed_at: float = 0
    ttl: float | None = None
    protocol: str | None = None
    capabilities: list[str] = []
    notes: list[str] = []
    failure: str | None = None
    needs_login: bool = False
    skips: int = 0
    skip_until: float = 0
    instructions: str | None = None

    @property
    def skip_seconds(self) -> float:
        """How long the latest failure keeps the server out of listings."""
        return float(min(_FIRST_SKIP_SECONDS * 2 ** min(self.skips - 1, 10), _LONGEST_SKIP_SECONDS))

    @property
    def is_skipped(self) -> bool:
        """False too if more than the whole wait is left, since the clock was then wrong."""
        return 0 < self.skip_until - time.time() <= self.skip_seconds


def storage_key(env: Env, name: str, entry: Mapping[str, Any]) -> str:
    """The name of the files that are kept for a server as it is configured."""
    launch = {key: entry[key] for key in LAUNCH_KEYS if key in entry}
    return digest(name, launch, str(env.folder) if "${project" in str(launch) else None)[:32]


class ToolListCache:
    """A server's latest `CachedList`, from this process or another.

    `has_changed` is true from the server's change notice until its list has been read again.
    """

    def __init__(self, env: Env, name: str, entry: Mapping[str, Any]) -> None:
        self.listing = CachedList()
        self.notices = 0
        self.has_changed = False
        self._path = env.paths.cache and env.paths.cache / "mcp" / storage_key(env, name, entry)
        command_line = str([entry.get("command"), entry.get("args")])
        self._lifetime = _HOUR if "url" in entry or _LAUNCHER_OR_URL.search(command_line) else _DAY
        self._refreshing = asyncio.Lock()
        self._unsaved: dict[tuple[str, str], dict[str, Any]] = {}

    def _file(self, fingerprint: str, suffix: str = "") -> CacheFile:
        path = self._path and self._path.with_suffix(suffix)
        return CacheFile(path, (_CACHE_VERSION, fingerprint))

    def other(self, kind: str) -> dict[str, Any]:
        """What is kept of another kind of list. Its own file spares a listing of tools its size."""
        fingerprint = self.listing.fingerprint
        stored = self._file(fingerprint, f".{kind}").read()
        return self._unsaved.get((fingerprint, kind), stored) or {}

    def save_other(self, kind: str, kept: dict[str, Any]) -> None:
        (file := self._file(fingerprint := self.listing.fingerprint, f".{kind}")).write(kept)
        self._unsaved.pop((fingerprint, kind), None)
        if file.read() != kept:
            self._unsaved[fingerprint, kind] = kept

    def load(self, fingerprint: str) -> None:
        stored = CachedList(*self._file(fingerprint).read() or [fingerprint])
        now, known = time.time(), self.listing
        # A time in the future comes from a wrong clock, and is older than any other.
        is_newer = stored.listed_at <= now and not stored.listed_at <= known.listed_at <= now
        if fingerprint != known.fingerprint or is_newer:
            self.listing = stored

    def save(self, listing: CachedList) -> None:
        self.listing = listing
        if listing.fingerprint:
            self._file(listing.fingerprint).write(tuple(listing))

    def clear(self) -> None:
        self.save(CachedList(self.listing.fingerprint))

    def stop_saving(self) -> None:
        self._path = None

    def lifetime(self, seconds: float | None) -> float:
        return self._lifetime if seconds is None else seconds

    def is_fresh(self, seconds: float | None, is_idle: bool = False) -> bool:
        """A hint of 0 is the SDKs' default, so it counts only for a server that is up and idle."""
        listing, limit = self.listing, self.lifetime(seconds)
        if listing.ttl or (listing.ttl == 0 and is_idle and not listing.failure):
            limit = min(limit, listing.ttl)
        age = time.time() - listing.listed_at
        return listing.tools is not None and not self.has_changed and 0 <= age < limit

    async def refresh(self, connection: Connection, seconds: float) -> None:
        # First, since a client's handshake waits for these, and the list may wait for its roots.
        self.listing = self.listing._replace(instructions=connection.instructions)
        async with self._refreshing:
            # Many servers add tools just after the handshake, while the first list is on its way.
            for _ in range(3):
                notices = self.notices
                tools, ttl, notes = await connection.list_tools(seconds)
                if notices == self.notices:
                    break
            self.has_changed = notices != self.notices
            before, now = self.listing, 0 if self.has_changed else time.time()
            listing = CachedList(
                before.fingerprint,
                tools,
                now,
                ttl,
                connection.protocol,
                connection.capabilities,
                notes,
                instructions=connection.instructions,
            )
            # A server that is asked at every listing would be written to disk as often.
            if 0 <= now - before.listed_at < 1 and listing == before._replace(listed_at=now):
                self.listing = listing
            else:
                self.save(listing)

    def note_change(self) -> None:
        self.notices += 1
        self.has_changed = True
        if self.listing.listed_at:
            self.save(self.listing._replace(listed_at=0))

    def note_failure(self, error: HostcoreError) -> None:
        """After a timeout or a login error, skip this server in listings for 5 to 60 minutes."""
        listing, needs_login = self.listing, isinstance(error, McpLoginRequiredError)
        if needs_login or isinstance(error, NoAnswerError):
            listing = listing._replace(skips=listing.skips + 1)
            listing = listing._replace(skip_until=time.time() + listing.skip_seconds)
            failure = str(error) if needs_login else f"{error}{_SKIPPED}"
            self.save(listing._replace(failure=failure, needs_login=needs_login))
        elif isinstance(error, McpError):
            self.save(listing._replace(failure=str(error), needs_login=False, skip_until=0))

    def note_success(self) -> None:
        if self.listing.failure:
            self.save(self.listing._replace(failure=None, needs_login=False, skips=0, skip_until=0))


class Toolset:
    """A server's tools as the catalog has them, by their qualified names.

    An unchanged tool stays the same object, and so keeps its compiled schema.
    """

    def __init__(self, server: str, call: Call) -> None:
        self.tools: dict[str, Tool] = {}
        self.declarations: dict[str, Declaration] = {}
        self._prefix = prefix(server)
        self._call = call
        self._server = Server(server)
        self._entry: Mapping[str, Any] = {}
        self._shared: deque[tuple[tuple[Any, ...], Toolset]] = deque(maxlen=_SHARED_LISTS)

    def update(
        self, declarations: list[Declaration], entry: Mapping[str, Any], server: Server
    ) -> tuple[list[Tool], list[Tool]]:
        """Take a new list. Gives the tools that came, and those that went."""
        is_alike = all(entry.get(key) == self._entry.get(key) for key in _RECORD_KEYS)
        before, known = self.tools, self.declarations if is_alike and server == self._server else {}
        self.tools, self.declarations, self._entry, self._server = {}, {}, entry, server
        for declaration in declarations:
            name = qualified(self._prefix, declaration["name"])
            if name not in self.tools and self.includes(declaration["name"], entry):
                is_same = known.get(name) == declaration
                self.tools[name] = before[name] if is_same else self._tool(name, declaration)
                self.declarations[name] = known[name] if is_same else declaration
        return (
            [tool for name, tool in self.tools.items() if before.get(name) is not tool],
            [tool for name, tool in before.items() if self.tools.get(name) is not tool],
        )

    def shared(
        self, declarations: list[Declaration], entry: Mapping[str, Any], server: Server
    ) -> Toolset:
        """A toolset that is never updated, and so serves all people who have an equal list."""
        source = declarations, entry, server
        if not (toolset := next((t for given, t in self._shared if given == source), None)):
            toolset = Toolset(server.name, self._call)
            toolset.update(*source)
            self._shared.appendleft((source, toolset))
        return toolset

    def interned(self, declarations: list[Declaration]) -> list[Declaration]:
        """An equal list that is already in memory, if there is one."""
        return next((s[0] for s, _ in self._shared if s[0] == declarations), declarations)

    def names(self, declarations: list[Declaration], entry: Mapping[str, Any]) -> list[str]:
        """The qualified names of those that the settings include."""
        originals = (declaration["name"] for declaration in declarations)
        return [qualified(self._prefix, n) for n in originals if self.includes(n, entry)]

    def includes(self, original: str, entry: Mapping[str, Any]) -> bool:
        def listed(globs: list[str], *others: str) -> bool:
            names = (original, qualified(self._prefix, original), *others)
            return any(name == g or fnmatchcase(name, g) for g in globs for name in names)

        is_included = "include" not in entry or listed(entry["include"])
        return is_included and not (
            "exclude" in entry and listed(entry["exclude"], cleaned(original))
        )

    def _aliases(self, original: str) -> list[str]:
        """What the tool would be called under each of its server's names."""
        name, others = self._server.name, self._server.aliases
        plain = [f"{each}__{original}" for each in (name, *others)]
        return [*dict.fromkeys([*plain, *(qualified(prefix(each), original) for each in others)])]

    def _tool(self, name: str, declaration: Declaration) -> Tool:
        entry, original = self._entry, declaration["name"]
        reads_only = declaration.get("annotations", {}).get("readOnlyHint") is True
        # The server's own timeout is counted once it is up, so the catalog's must allow for both.
        timeout = entry.get("timeout")
        return Tool(
            name,
            partial(self._call, name, declaration),
            declaration.get("description") or declaration.get("title") or "",
            declaration["inputSchema"],
            safe=reads_only and entry.get("trust_hints", False),
            timeout=timeout and timeout + entry.get("start_timeout", START_SECONDS),
            raw=True,
            takes_null=True,
            aliases=(original, *self._aliases(original)),
            output_schema=declaration.get("outputSchema"),
            mcp={key: declaration[key] for key in _CARRIED_FIELDS if key in declaration},
            server=self._server,
        )
