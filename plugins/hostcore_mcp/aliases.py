"""A server's other names, so that what policy says of a name holds for its URL or command."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from hostcore import SettingsError
from hostcore.tree import merge
from hostcore_hookspecs.api.addresses import normalise_url, parse_url

from . import project_servers
from .names import VERSION, urls_in
from .settings import entries_in
from .target import Target

if TYPE_CHECKING:
    from hostcore import Env

# Where a server is, and the parts of its query. More of them do not make it another server.
_Place: TypeAlias = tuple[tuple[str, ...], frozenset[str]]


def _url_place(url: str) -> _Place:
    if address := parse_url(url):
        return (address.origin, address.loose_path.lower()), frozenset(address.query)
    return (url,), frozenset()


def _word(word: str, cwd: str) -> str:
    file = os.path.join(cwd, word)
    if os.path.isabs(file) and os.path.exists(file):
        return os.path.realpath(file)
    return normalise_url(word) if "://" in word else VERSION.sub("", word)


def _place(target: Target) -> _Place:
    if target.url:
        return _url_place(target.url)
    words = (
        target.program or target.command,
        *(a for a in target.args if a not in ("-y", "--yes")),
    )
    return tuple(_word(word, target.cwd) for word in words), frozenset()


class ServerNames:
    """A private service: the names that any layer of settings gives each URL and command."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._seen: object = None
        self._names: dict[tuple[str, ...], set[tuple[frozenset[str], str]]] = {}

    def other_than(self, target: Target) -> tuple[str, ...]:
        """The other names of its URL or command, and of the URLs that a proxy is given."""
        own = self._env.service(project_servers).in_use
        if self._seen != (revision := (self._env.settings_store.revision, dict(own))):
            self._seen, self._names = revision, {}
            for name, entry in (*own.items(), *self._entries()):
                with suppress(SettingsError):  # A variable is not set, so it leads nowhere.
                    where, query = _place(Target(self._env, name, entry))
                    self._names.setdefault(where, set()).add((query, name))
        names = {
            name
            for where, query in (_place(target), *map(_url_place, urls_in(target.args)))
            for parts, name in self._names.get(where, ())
            if parts <= query
        }
        return tuple(sorted(names - {target.name}))

    def _entries(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Each server as each layer leaves it, since a later one may move it or switch it off."""
        merged: dict[str, dict[str, Any]] = {}
        for layer in self._env.settings_store.layers():
            for name, entry in (layer.data.get("mcp") or {}).items():
                merged[name] = merge(merged.get(name, {}), entry or {})
                whole = entries_in({name: merged[name]})[name]
                for keys in (("url",), ("command", "args", "cwd")):
                    if keys[0] in whole:
                        yield name, {key: whole[key] for key in keys if key in whole}
