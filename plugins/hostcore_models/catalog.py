"""The catalog of one Env: what it holds now, and telling listeners when that changes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from hostcore import Connection, EndpointInfo, ModelInfo, ModelMembers

from . import EVENTS
from .cache import Cache, Listing
from .collector import Collector
from .detection import detected
from .endpoints import Endpoint
from .extras import Extras
from .layers import Entry, entries_by_endpoint
from .providers import Providers
from .resolution import resolved
from .shelf import Shelf
from .usage import Usage

if TYPE_CHECKING:
    from hostcore import Env


def catalog_of(env: Env) -> Catalog:
    return cast(Catalog, env.service(ModelMembers))


def _visible(shelves: dict[str, Shelf]) -> dict[str, Shelf]:
    return {name: shelf for name, shelf in shelves.items() if shelf.is_visible}


class Catalog:
    def __init__(self, env: Env) -> None:
        self.env = env
        self.providers = Providers(env)
        self.usage = Usage(env.paths.data)
        self.collector = Collector(self)
        self._cache = Cache(env.paths.cache)
        self._extras = Extras(env)
        self._undetected: set[str] = set()
        self.shelves: dict[str, Shelf] = {}
        self.shelves = self._resolve()
        env.on_event("SETTINGS_CHANGED", lambda _: self.update())

    def models(self, secret: bool = False) -> dict[str, ModelInfo]:
        self.update()
        records = {
            name: record
            for shelf in _visible(self.shelves).values()
            for name, record in shelf.records.items()
            if secret or not record.secret
        }
        for name in records.keys() & self.usage.times.keys():
            records[name] = records[name]._replace(last_used=self.usage.times[name])
        return self._extras.added_to(records)

    async def models_ready(self) -> None:
        self.update()
        await self.collector.ready()

    def model_info_changed(self) -> None:
        self._on_loop(lambda: EVENTS.emit(self.env, "MODELS_CHANGED"))

    def endpoints(self, secret: bool = False) -> dict[str, EndpointInfo]:
        self.update()
        infos = (shelf.info for shelf in _visible(self.shelves).values())
        return {info.name: info for info in infos if secret or not info.secret}

    def connection(self, selector: str | None = None, remember: bool = True) -> Connection:
        from .connection import PairConnection
        from .selection import select

        self.update()
        endpoint, model = select(self, selector)
        connection = PairConnection(self, endpoint, model)
        if remember:
            self._on_loop(lambda: self._remember(endpoint.name, model))
        return connection

    def _on_loop(self, action: Callable[[], None]) -> None:
        if self.env.closed:
            return
        if self._is_on_loop():
            action()
        else:
            self.env.loop.call_soon_threadsafe(action)

    def _remember(self, name: str, model: str) -> None:
        self.usage.touch(f"{name}/{model}")
        if name in self.shelves and f"{name}/{model}" in self.shelves[name].records:
            EVENTS.emit(self.env, "MODELS_CHANGED")

    def entries(self) -> dict[str, list[Entry]]:
        """Every endpoint's layers, with what was detected below them all."""
        found = entries_by_endpoint(self.env)
        for name, entry in detected(self.env, self.providers.by_name.values()).items():
            if name not in self._undetected:
                found[name] = [entry, *found.get(name, ())]
        return found

    def resolved(self, name: str, entries: Sequence[Entry]) -> Endpoint:
        return resolved(self.env, self.providers, name, entries)

    def shelved(self, endpoint: Endpoint, listing: Listing) -> Shelf:
        return Shelf(self.env, self.providers, endpoint, listing)

    def cached(self, endpoint: Endpoint) -> Listing:
        return Listing() if self._is_private(endpoint) else self._cache.read(endpoint)

    def _is_private(self, endpoint: Endpoint) -> bool:
        """A stand-in's list, or that of a login in memory, belongs to this Env alone."""
        is_memory_login = endpoint.layer == "explicit" and "version" in endpoint.settings
        return is_memory_login or self.providers.is_stood_in(endpoint.provider)

    def _resolve(self) -> dict[str, Shelf]:
        shelves = {}
        for name, entries in sorted(self.entries().items()):
            endpoint, old = self.resolved(name, entries), self.shelves.get(name)
            if old and old.endpoint == endpoint:
                shelves[name] = old
            elif old and old.endpoint.place == endpoint.place:
                shelves[name] = self.shelved(endpoint, old.listing)
            else:
                shelves[name] = self.shelved(endpoint, self.cached(endpoint))
        return shelves

    def update(self) -> None:
        """Follow the settings and variables as they are now."""
        # A tool on a worker thread only reads; the loop hears of changed settings by itself.
        if self._is_on_loop():
            self._replace(self._resolve())

    def _is_on_loop(self) -> bool:
        return asyncio._get_running_loop() is self.env.loop

    def put(self, endpoint: Endpoint, listing: Listing, *, save: bool = True) -> None:
        """Take a list, unless the endpoint has changed since it was asked for."""
        shelves = self._resolve()
        shelf = shelves.get(endpoint.name)
        if shelf and shelf.endpoint.fingerprint == endpoint.fingerprint:
            shelves[endpoint.name] = self.shelved(shelf.endpoint, listing)
            if save and self.env.options["auth"] and not self._is_private(endpoint):
                self._cache.write(shelf.endpoint, listing)
        self._replace(shelves)

    def forget(self, name: str, cached: bool) -> None:
        self._undetected.add(name)
        if cached:
            self._cache.forget(name)
            self.usage.forget(name)
        self.update()

    def _replace(self, shelves: dict[str, Shelf]) -> None:
        if shelves == self.shelves:
            return
        before, after = _visible(self.shelves), _visible(shelves)
        self.shelves = shelves
        self._extras.clear()
        self.collector.align()
        for name in sorted(before.keys() - after.keys()):
            EVENTS.removed(self.env, "endpoint", before[name].info)
        for name in sorted(after.keys() - before.keys()):
            EVENTS.added(self.env, "endpoint", after[name].info)
        old, new = ([s.records for s in side.values() if s.records] for side in (before, after))
        if old != new:
            EVENTS.emit(self.env, "MODELS_CHANGED")

    async def close(self) -> None:
        self.collector.stop()
        await self.usage.flush()
