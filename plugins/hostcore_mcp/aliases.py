"""A server's other names, so that what policy says of a name holds for its URL or command."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from hostcore import SettingsError
from hostcore.tree import merge
from hostcore_hookspecs.api.addresses import normalise_url, parse_url
from hostcore_hookspecs.api.allowlists import organisation_settings
from hostcore_hookspecs.policy import PolicyOrigin

from . import project_servers
from .names import VERSION, urls_in
from .settings import entries_in
from .target import Target

if TYPE_CHECKING:
    from hostcore import Env

# Where a server is, and the parts of its query. More of them do not make it another server.
_Place: TypeAlias = tuple[tuple[str, ...], frozenset[str]]
_Entry: TypeAlias = Mapping[str, Any]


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
        self._names: dict[tuple[str, ...], list[tuple[frozenset[str], str, _Entry]]] = {}
        self._organisations: dict[str, _Entry] = {}

    def other_than(self, target: Target) -> tuple[str, ...]:
        """The other names of its URL or command, and of the URLs that a proxy is given."""
        own = self._env.service(project_servers).in_use
        if self._seen != (revision := (self._env.settings_store.revision, dict(own))):
            self._seen, self._names = revision, {}
            layers = (layer.data for layer in self._env.settings_store.layers())
            for name, entry in (*own.items(), *_as_each_leaves_them(layers)):
                for keys in (("url",), ("command", "args", "cwd")):
                    if keys[0] in entry:
                        self._add(name, entry, {key: entry[key] for key in keys if key in entry})
            trusted = organisation_settings(self._env, PolicyOrigin())
            self._organisations = dict(_as_each_leaves_them(trusted))
        names = {
            name
            for where, query in (_place(target), *map(_url_place, urls_in(target.args)))
            for parts, name, entry in self._names.get(where, ())
            if parts <= query and not self._is_set_apart(target, name, entry)
        }
        return tuple(sorted(names - {target.name}))

    def _add(self, name: str, entry: _Entry, address: _Entry) -> None:
        with suppress(SettingsError):  # A variable is not set, so it leads nowhere.
            where, query = _place(Target(self._env, name, address))
            self._names.setdefault(where, []).append((query, name, entry))

    def _is_set_apart(self, target: Target, name: str, entry: _Entry) -> bool:
        """Whether a variable has another value than in `entry`, as for staging and production.

        Only the organisation's own values set a server apart from one that it names.
        """
        given, theirs = target.entry.get("env", {}), entry.get("env", {})
        if name in self._organisations or self._env.policy.locks_on(("mcp", name)):
            meant = self._organisations.get(target.name, {}).get("env", {})
            if any(given.get(key) != meant.get(key) for key in theirs):
                return False
        pairs = ((value, given.get(key)) for key, value in theirs.items())
        return any(None not in pair and pair[0] != pair[1] for pair in pairs)


def _as_each_leaves_them(layers: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, _Entry]]:
    """Each server after each layer, since a later one may move it or switch it off."""
    merged: dict[str, dict[str, Any]] = {}
    for data in layers:
        for name, entry in (data.get("mcp") or {}).items():
            merged[name] = merge(merged.get(name, {}), entry or {})
            yield name, entries_in({name: merged[name]})[name]
