"""Withholding what a server's pins do not approve, and noticing what it changes."""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from hostcore import FileError, PolicyError, Server, Uses, threads

from . import pin_store
from .names import digest, prefix, qualified
from .pins_content import (
    INSTRUCTIONS,
    Change,
    Content,
    Hashes,
    changes,
    contents_of,
    hash_of,
    hashes_of,
    instructions_content,
    tool_content,
)
from .pins_files import History, HistoryFile, Pin, PinFile
from .tools import storage_key

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.policy import PolicyOrigin

    from .launch import Launch
    from .tools import CachedList, Declaration

_POLL_SECONDS = 1


class PinStore:
    """An Env's pins, the user's and the policy's, followed as they change.

    `error` says why the user's cannot be read, and `required_by` who sets `require_pins`.
    """

    def __init__(self, env: Env) -> None:
        self.file = PinFile(env.paths.user)
        self.followers: WeakSet[ServerPins] = WeakSet()
        self.error: FileError | None = None
        self.required_by: PolicyOrigin | None = None
        self._env = env
        self._own: list[Pin] = []
        self._policies: list[Pin] = []
        self._revisions: tuple[object, ...] = (object(),)
        self._poll: asyncio.TimerHandle | None = None
        self.follow()
        env.on_event("POLICY_CHANGED", lambda _: self.follow())

    def follow(self) -> None:
        """Take any change of the file or the policy, and have each server's tools listed anew."""
        policy, before = self._env.policy, self._revisions
        self._revisions = (self.file.revision(), policy.revision)
        if self._revisions == before:
            return
        if self._revisions[0] != before[0]:
            try:
                self._own, self.error = self.file.read(), None
            except FileError as error:
                self._own, self.error = [], error
        self._policies = [
            Pin.of(name, block, source.at("pins", name))
            for source in policy.sources
            for name, block in source.policy.pins.items()
        ]
        requiring = (s.at("require_pins") for s in policy.sources if s.policy.require_pins)
        self.required_by = next(requiring, None)
        for follower in list(self.followers):
            follower.on_change()

    def watch(self) -> None:
        """Follow the file unasked, since clients must hear of a pin made in another process."""
        if not (self._poll or self._env.closed):
            self._poll = self._env.loop.call_later(_POLL_SECONDS, self._look)

    def _look(self) -> None:
        self._poll = None
        if not self._env.closed:
            self.watch()
            self.follow()

    def close(self) -> None:
        if self._poll:
            self._poll.cancel()

    def pins_of(self, launch: Launch) -> list[Pin]:
        """Every policy's pin for a server, and the nearest of the user's."""
        pins = [pin for pin in self._policies if _is_policys_for(pin, launch)]
        own = [(nearness(pin, launch.record), n, pin) for n, pin in enumerate(self._own)]
        return [*pins, max(own)[2]] if own and any(max(own)[0]) else pins


def nearness(pin: Pin, server: Server) -> tuple[bool, bool, bool]:
    """Whether a user's pin has the server's address, its name, and one of its other names."""
    if pin.url and server.url:
        from hostcore_hookspecs.api.addresses import normalise_url

        is_there = normalise_url(pin.url) == normalise_url(server.url)
    else:
        is_there = bool(pin.command) and list(pin.command or ()) == list(server.command or ())
    return is_there, pin.name == server.name, pin.name in server.aliases


def _is_policys_for(pin: Pin, launch: Launch) -> bool:
    """By the launch and not its record, in which a user could have any word masked."""
    from hostcore_hookspecs.api.addresses import glob_covers_url, normalise_url

    if pin.name.lower() in map(str.lower, (launch.name, *launch.record.aliases)):
        return True
    if launch.url or not pin.command:
        globs = (pin.url, normalise_url(pin.url)) if pin.url and launch.url else ()
        return any(glob_covers_url(glob, launch.url) for glob in globs)
    # Neither another path to the program nor further arguments shake a pin off.
    program, *args = pin.command
    theirs = (launch.command, os.path.realpath(launch.program or launch.command))
    names = {os.path.basename(path) for path in (program, os.path.realpath(program))}
    left = iter(launch.args)
    return not names.isdisjoint(map(os.path.basename, theirs)) and all(
        any(word == arg or ("*" in arg and fnmatchcase(word, arg)) for word in left) for arg in args
    )


class ServerPins:
    """One server's pins and history. `on_change` is called when other tools may be admitted."""

    def __init__(
        self, env: Env, name: str, entry: Mapping[str, Any], on_change: Callable[[], None]
    ) -> None:
        self.on_change = on_change
        self.keeps_history = True
        self.approved: list[Hashes] = []
        self.store = env.service(pin_store)
        self.store.followers.add(self)
        file = f"mcp-history/{storage_key(env, name, entry)}.json"
        self.history = HistoryFile(env.paths.data and env.paths.data / file)
        self._env = env
        self._name = name
        self.withheld: dict[str, PolicyError] = {}
        self._hashed: tuple[object, dict[str, str]] = (None, {})
        self._observed: object = None

    def label(self, key: str) -> str:
        """The name that a tool, or the instructions, have in the catalog and the log."""
        return qualified(prefix(self._name), key or "instructions")

    def refusal(self, pins: Sequence[Pin], key: str, found: str) -> PolicyError | None:
        """Why what has the hash `found` is withheld, if it is."""
        objector = next((pin for pin in pins if pin.hashes.get(key) != found), None)
        if not (objector or self.store.error or (self.store.required_by and not pins)):
            return None
        name, rule = shlex.quote(self._name), "pin"
        review = f"Review it with `hostcore mcp diff {name}`, then"
        approve = f"run `hostcore mcp pin {name}`."
        if objector:
            what = "has changed" if key in objector.hashes else "is new"
            if origin := objector.origin:
                why = f"it {what} since {origin} pinned the server. {review} ask for a new pin."
                rule = f"{origin.overlay or origin.place}: pins"
            else:
                why = f"it {what} since the server was pinned. {review} {approve}"
        elif (origin := self.store.required_by) and not self.store.error:
            why = f"{origin} requires a pin. {review} {approve}"
            rule = f"{origin.overlay or origin.place}: require_pins"
        else:
            why = f"its pin cannot be known. {self.store.error}"
        subject = f"The tool {self.label(key)!r}" if key else "Their text"
        return PolicyError(f"{subject} is withheld: {why}", rule=rule)

    def _withholding(self, tools: list[Declaration], launch: Launch) -> dict[str, PolicyError]:
        pins = self.store.pins_of(launch)
        self.approved = [pin.hashes for pin in pins]
        if not (pins or self.store.error or self.store.required_by):
            return {}
        if self._hashed[0] is not tools:
            self._hashed = tools, {tool["name"]: hash_of(tool_content(tool)) for tool in tools}
        found = ((key, self.refusal(pins, key, value)) for key, value in self._hashed[1].items())
        return {key: refusal for key, refusal in found if refusal}

    def admitted(self, tools: list[Declaration] | None, launch: Launch | None) -> list[Declaration]:
        """Those of a server's tools that may be listed and called. The rest are `withheld`."""
        self.store.watch()
        self.withheld = self._withholding(tools, launch) if tools and launch else {}
        return [tool for tool in tools or () if tool["name"] not in self.withheld]

    def stamp(self, launch: Launch) -> str:
        """A part of the cache's key: a policy's new pin may be of a list that is not cached yet."""
        hashes = [pin.hashes for pin in self.store.pins_of(launch) if pin.origin]
        return digest(hashes) if hashes else ""

    def lacks_pinned(self, listing: CachedList) -> bool:
        """Whether a pin approves something that is not in the list."""
        have = hashes_of(contents_of(listing.tools or (), listing.instructions)).items()
        return any(hashes.items() - have for hashes in self.approved)

    def report(self, is_included: Callable[[str], bool]) -> None:
        if refusals := [error for key, error in self.withheld.items() if is_included(key)]:
            more = f" So {'is' if len(refusals) == 2 else 'are'} {len(refusals) - 1} more."
            self._env.report(f"{refusals[0]}{more if refusals[1:] else ''}")

    def check(self, name: str) -> None:
        """Raise `PolicyError` if the tool of this qualified name is withheld."""
        for key, refusal in self.withheld.items():
            if self.label(key) == name:
                raise PolicyError(*refusal.args, rule=refusal.rule)

    def check_instructions(self, text: str, launch: Launch) -> None:
        self.store.follow()
        found = hash_of(instructions_content(text))
        if refusal := self.refusal(self.store.pins_of(launch), INSTRUCTIONS, found):
            raise refusal

    async def observe(self, listing: CachedList, launch: Launch) -> None:
        """Record how a list that was just read differs from the last that any process read."""
        seen = (listing.tools, listing.instructions)
        if seen == self._observed or not self.keeps_history:
            return
        self._observed, pins = seen, self.store.pins_of(launch)
        now = contents_of(listing.tools or (), listing.instructions)
        try:
            found = await threads.in_thread(lambda: self._advance(now, pins))
        except FileError as error:
            self._env.report(f"Changes of the MCP server {self._name!r} go unseen: {error}")
            return
        for change in found:
            value = hash_of(change.after) if change.after else None
            refusal = self.refusal(pins, change.key, value) if value else None
            details = {"change": change.change, "fields": change.fields, "hash": value}
            self._env.service(Uses).note_change(
                self.label(change.key), self._name, details, refusal.rule if refusal else None
            )

    def _advance(self, now: Mapping[str, Content], pins: Sequence[Pin]) -> list[Change]:
        found: list[Change] = []

        def advanced(old: History | None) -> History:
            if old is None:
                found[:] = changes([pin.hashes for pin in pins], now, ())
                return History(now, now)
            hashes = hashes_of(old.latest)
            found[:] = changes([hashes], now, old.latest.values())
            is_reviewed = hashes == old.shown or any(pin.hashes == hashes for pin in pins)
            return History(old.latest if found and is_reviewed else old.base, now, old.shown)

        # Reading first spares the usual start a lock.
        if not (known := self.history.read()) or known.latest != now:
            self.history.update(advanced)
        return found
