"""The `kind`, `tool` and `server` globs by which an entry of policy chooses uses."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, get_args
from urllib.parse import unquote

from hostcore import Server
from hostcore_hookspecs.api.policy import Target
from hostcore_hookspecs.policy import GlobIndex
from hostcore_hookspecs.uses import UseKind

KINDS: tuple[str, ...] = get_args(UseKind)

_URI = r"(?s)([^:/?#]+):(?://(?:[^/?#]*@)?([^/?#]*))?([^?#]*)"
_VERSION = r"(?<=.)(@|[=~!<>]=)[^@/]*$"
_MOST_SERVERS = 256


def listed(value: str | Sequence[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def _pattern(globs: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE)


def kinds_of(glob: str) -> set[str]:
    return {kind for kind in KINDS if fnmatch.fnmatchcase(kind, glob.lower())}


class Globs:
    """One entry's globs. With a `tool` and no `kind` it is for tools; with neither, for all."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self._names, self._servers = listed(entry.get("tool")), listed(entry.get("server"))
        kinds = listed(entry.get("kind")) or ["tool" if self._names else "*"]
        self._kinds = set[str]().union(*map(kinds_of, kinds))
        self._known: dict[tuple[object, ...], bool] = {}  # A server may have thousands of tools.

    @cached_property
    def _name(self) -> re.Pattern[str]:
        return _pattern(self._names)

    @cached_property
    def _server(self) -> re.Pattern[str]:
        return _pattern(self._servers)

    def select(self, target: Target) -> bool:
        return (
            target.kind in self._kinds
            and (not self._names or any(map(self._name.match, _names(target))))
            and (not self._servers or bool(target.server and self._has_server(target.server)))
        )

    def _has_server(self, server: Server) -> bool:
        key = server.name, server.url, tuple(server.command or ()), tuple(server.aliases)
        if (known := self._known.get(key)) is None:
            if len(self._known) >= _MOST_SERVERS:  # A URL may differ for each person.
                self._known.clear()
            known = self._known[key] = self._matches_server(server)
        return known

    def _matches_server(self, server: Server) -> bool:
        from hostcore_hookspecs.api.addresses import glob_covers_url

        names = (server.name, *server.aliases, *_spellings(tuple(server.command or ())))
        urls = (word for word in (server.url, *(server.command or ())) if word and "://" in word)
        return any(map(self._server.match, names)) or any(
            glob_covers_url(glob, url) for url in urls for glob in self._servers
        )


class NameIndex:
    """Some entries, by their `tool` globs."""

    def __init__(self, entries: Iterable[Mapping[str, Any]]) -> None:
        self._index = GlobIndex(listed(entry.get("tool")) or ["*"] for entry in entries)

    def candidates(self, target: Target) -> Sequence[int]:
        """The places of the entries that may select `target`."""
        return self._index.candidates(dict.fromkeys(_names(target)))


def _names(target: Target) -> Iterator[str]:
    """Every name of a thing. A server's also goes by `SERVER__NAME`, under each of its names."""
    yield from (target.name, *target.aliases)
    own: Sequence[str] = ()
    if target.kind == "resource":
        own = _readings(target.name)
    elif target.kind == "prompt" and target.server:
        own = [target.name.partition("__")[2]]
    yield from own
    if server := target.server:
        yield from (f"{each}__{name}" for each in (server.name, *server.aliases) for name in own)


@lru_cache(1)
def _readings(uri: str) -> tuple[str, ...]:
    """A URI as it was sent, and as a server may read it once escapes and `..` are resolved."""
    from hostcore_hookspecs.api.addresses import normalise_url

    sent = re.sub(r"[\t\r\n]", "", uri.strip())
    found = [uri, unquote(sent), normalise_url(sent)]
    if parts := re.match(_URI, sent):
        scheme, host, path = parts[1], parts[2] or "", unquote(parts[3]).replace("\\", "/")
        is_file = scheme.lower() == "file"
        # Under a scheme of a server's own, what stands in the host's place is part of the path.
        whole = path if is_file else f"{unquote(host)}/{path}"
        plain = posixpath.normpath(f"/{whole.lstrip('/')}")
        found.append(f"{scheme}:{'//' if is_file else '/'}{plain}")
    return tuple(dict.fromkeys(found))


@lru_cache(256)
def _spellings(command: tuple[str, ...]) -> tuple[str, ...]:
    """A command as one line, its program, and each argument, which may name a package."""
    if not command:
        return ()
    short = (os.path.basename(command[0]), *command[1:])
    unversioned = (re.sub(_VERSION, "", word) for word in short)
    return (" ".join(command), " ".join(short), *command, *unversioned)
