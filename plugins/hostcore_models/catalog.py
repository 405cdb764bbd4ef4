"""The model catalog of one Env, and the background tasks that keep its lists fresh."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from hostcore import Connection, EndpointInfo, ModelInfo, ModelMembers, SettingsError, Uses, resolve
from hostcore_hookspecs.api.secrets import secrets_of
from hostcore_hookspecs.blocking import awaited_as

from . import EVENTS
from .endpoints import Endpoint
from .last_used import LastUsed
from .resolution import Resolver, is_listening
from .state import EndpointState, ListCache, Listing

if TYPE_CHECKING:
    from hostcore import Env

    from .connection import ModelConnection
    from .transport import SignedTransport


_OWN = frozenset(ModelInfo._fields)
_IN_HOOK = ContextVar("in_model_info", default=False)
_SHORTEST_PAUSE = 1
_LONGEST_PAUSE = 300
_PROBE_PAUSE = 30


class ExtraFields:
    """The fields that `hostcore_model_info` hooks add to models' records."""

    def __init__(self, env: Env) -> None:
        self._env = env
        # The last extended records. Making thousands anew at each reading would set off the
        # garbage collector, whose passes grow with the catalog.
        self._last: dict[str, ModelInfo] = {}

    def clear(self) -> None:
        self._last = {}

    def added_to(self, records: dict[str, ModelInfo]) -> dict[str, ModelInfo]:
        hooks = self._env.hook_callers("hostcore_model_info")
        # A hook that reads the catalog would otherwise call itself without end.
        if not hooks or _IN_HOOK.get():
            return records
        failures: dict[str, Exception] = {}
        with suppress(Exception):  # A failed import is raised again by each call, and reported.
            hooks = [(plugin, resolve(hook)) for plugin, hook in hooks] if records else []
        token = _IN_HOOK.set(True)
        try:
            for name, record in records.items():
                extra: dict[str, Any] = {}
                for plugin, hook in hooks:
                    try:
                        extra = {**(hook(model=record) or {}), **extra}
                    except Exception as error:
                        failures.setdefault(plugin.name, error)
                records[name] = self._extended(record, extra)
        finally:
            _IN_HOOK.reset(token)
        for name, failure in failures.items():
            self._env.report(
                f"hostcore_model_info of the plugin {name!r} failed, so its fields are left out. "
                f"{type(failure).__name__}: {failure}"
            )
        return records

    def _extended(self, record: ModelInfo, extra: dict[str, Any]) -> ModelInfo:
        if not _OWN.isdisjoint(extra):
            extra = {field: extra[field] for field in extra if field not in _OWN}
        last = self._last.get(record.name)
        try:
            if last and last.extra == extra and last[:-1] == record[:-1]:
                return last
        except ValueError:  # Arrays refuse to be compared.
            pass
        # `extra` is the last field, and `_replace` would take longer than the hooks.
        extended = self._last[record.name] = ModelInfo._make((*record[:-1], extra))
        return extended


class _Worker(NamedTuple):
    key: object
    task: asyncio.Task[None]
    has_answered: asyncio.Event


class Refresher:
    """The background tasks that keep the lists fresh, one for each endpoint."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._workers: dict[str, _Worker] = {}
        self._running = False

    def start(self) -> None:
        env = self._catalog.env
        self._running = env.options["init"]["models"] and not env.closed
        self.align()

    def stop(self) -> None:
        self._running = False
        self.align()

    def align(self) -> None:
        """Give each endpoint one worker, and a new one when it changes."""
        states = self._catalog.states if self._running else {}
        wanted = {
            name: state.endpoint
            for name, state in states.items()
            # A secret is fetched only when somebody asks for the endpoint.
            if not (state.endpoint.problem or state.is_denied or state.endpoint.secrets)
        }
        for name, worker in list(self._workers.items()):
            if name not in wanted or _worker_key(wanted[name]) != worker.key:
                self._workers.pop(name).task.cancel()
        for name in wanted.keys() - self._workers.keys():
            self._workers[name] = self._start_worker(wanted[name])

    def _start_worker(self, endpoint: Endpoint) -> _Worker:
        has_answered = asyncio.Event()
        task = self._catalog.env.create_task(self._work(endpoint.name, has_answered))
        task.add_done_callback(lambda _: has_answered.set())
        return _Worker(_worker_key(endpoint), task, has_answered)

    async def ready(self) -> None:
        self.start()
        while waiting := [w for w in self._workers.values() if not w.has_answered.is_set()]:
            for worker in waiting:
                await worker.has_answered.wait()

    async def _work(self, name: str, has_answered: asyncio.Event) -> None:
        failures = 0
        while name in self._catalog.states:
            if has_answered.is_set():
                self._take_newer_cache(self._catalog.states[name])
            await self._catalog.refresh(name, _needs_fetching)
            has_answered.set()
            if state := self._catalog.states.get(name):
                failures = failures + 1 if state.failure else 0
                await asyncio.sleep(_pause(state, failures))

    def _take_newer_cache(self, state: EndpointState) -> None:
        """Use the cached listing if another process has renewed it, or was told to wait."""
        if state.is_due:
            theirs = self._catalog.state_of(state.endpoint, self._catalog.cached(state.endpoint))
            is_older = (theirs.listing.listed_at or 0) < (state.listing.listed_at or 0)
            if not (theirs.is_due or is_older):
                self._catalog.put(state.endpoint, theirs.listing, save=False)


def _worker_key(endpoint: Endpoint) -> object:
    """What must change for a worker to be restarted. A refreshed token does not count."""
    return endpoint.fingerprint, endpoint.cache_seconds, endpoint.is_probed


def _needs_fetching(state: EndpointState) -> bool:
    return state.is_due or (not state.failure and state.endpoint.renew_at <= time.time())


def _pause(state: EndpointState, failures: int) -> float:
    """The seconds that a worker sleeps before it looks at its endpoint again."""
    now = time.time()
    if state.endpoint.is_probed:
        return _PROBE_PAUSE
    if failures:
        return max(state.due_at - now, min(2.0 ** min(failures, 16), _LONGEST_PAUSE))
    due_at = min(state.due_at, state.endpoint.renew_at)
    # Capped, because the loop's clock stands still while a laptop sleeps.
    return min(max(due_at - now, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def catalog_of(env: Env) -> Catalog:
    """The Env's `ModelMembers` service, as its own class."""
    return cast(Catalog, env.service(ModelMembers))


def _visible(states: dict[str, EndpointState]) -> dict[str, EndpointState]:
    return {name: state for name, state in states.items() if state.is_visible}


class Catalog:
    """The endpoints and models of one Env. `ModelMembers` documents the public members."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.resolver = Resolver(env)
        self.providers = self.resolver.providers
        self.last_used = LastUsed(env.paths.data)
        self.refresher = Refresher(self)
        # Shared by every `http_client`, so that a client for each user opens no new connection.
        self.transports: dict[tuple[str, ...], SignedTransport] = {}
        self._cache = ListCache(env.paths.cache)
        self._extras = ExtraFields(env)
        self.states: dict[str, EndpointState] = {}
        self.states = self._resolve()
        for event in ("SETTINGS_CHANGED", "POLICY_CHANGED"):
            env.on_event(event, lambda _: self.update())

    def models(self, secret: bool = False) -> dict[str, ModelInfo]:
        self.update()
        records = {
            name: record
            for state in _visible(self.states).values()
            for name, record in state.records.items()
            if secret or not record.secret
        }
        if any(source.policy.rules for source in self.env.policy.sources):
            hides = self.env.service(Uses).hides
            records = {n: r for n, r in records.items() if not hides("model", n, aliases=[r.model])}
        for name, when in self.last_used.of(records).items():
            records[name] = records[name]._replace(last_used=when)
        return self._extras.added_to(records)

    async def models_ready(self) -> None:
        self.update()
        await self.ready(self.states)

    async def ready(self, names: Iterable[str]) -> None:
        """`models_ready`, with no secret fetched but for the endpoints in `names`."""
        self.update()
        names = self.states.keys() & names if self.env.options["init"]["models"] else ()
        asked = [name for name in names if self.states[name].endpoint.secrets]
        self.refresher.start()
        await asyncio.gather(*(self.refresh(name, _needs_fetching) for name in asked))
        await self.refresher.ready()

    def model_info_changed(self) -> None:
        self._on_loop(lambda: EVENTS.emit(self.env, "MODELS_CHANGED"))

    def endpoints(self, secret: bool = False) -> dict[str, EndpointInfo]:
        self.update()
        infos = (state.info for state in _visible(self.states).values())
        return {info.name: info for info in infos if secret or not info.secret}

    async def _connection(
        self, selector: str | None = None, remember: bool = True, fetch: bool = True
    ) -> Connection:
        if fetch:
            self.update(name := self._endpoint_of(selector))
            await self._fetch_url(name)
        connection = self.connection(selector, remember, fetch=False)
        if fetch:
            await cast("ModelConnection", connection).fill()
        return connection

    @awaited_as(_connection)
    def connection(
        self, selector: str | None = None, remember: bool = True, fetch: bool = True
    ) -> Connection:
        from .connection import ModelConnection, select

        self.update(name := self._endpoint_of(selector))
        states = self.states
        if fetch and name in states and (text := states[name].endpoint.secret_url):
            self.resolver.fetched_urls[text] = self.env.expand(text, "Its url")
            self._on_loop(self.update)
            states = self._resolve()
        state, model = select(self.env, states, self.last_used, selector)
        connection = ModelConnection(self.resolver, state, model, fetch)
        if remember:
            self._on_loop(lambda: self._remember(connection.endpoint, model))
        return connection

    def _endpoint_of(self, selector: str | None) -> str:
        named = self.env.settings.get("model") if selector is None else selector
        return str(named).partition("/")[0]

    async def _fetch_url(self, name: str) -> None:
        if name in self.states and (text := self.states[name].endpoint.secret_url):
            try:
                self.resolver.fetched_urls[text] = await secrets_of(self.env).fill(text, "Its url")
            except SettingsError as error:
                self.resolver.fetched_urls[text] = error
            self.update(name)

    def _on_loop(self, action: Callable[[], None]) -> None:
        if self.env.closed:
            return
        if self._is_on_loop():
            action()
        else:
            self.env.loop.call_soon_threadsafe(action)

    def _remember(self, name: str, model: str) -> None:
        self.last_used.touch(f"{name}/{model}")
        if name in self.states and f"{name}/{model}" in self.states[name].records:
            EVENTS.emit(self.env, "MODELS_CHANGED")

    def state_of(self, endpoint: Endpoint, listing: Listing) -> EndpointState:
        return EndpointState(self.env, self.providers, endpoint, listing)

    def cached(self, endpoint: Endpoint) -> Listing:
        return Listing() if self._is_private(endpoint) else self._cache.read(endpoint)

    def _is_private(self, endpoint: Endpoint) -> bool:
        """Whether its list stays out of the cache: a stand-in's, or that of a login in memory."""
        is_memory_login = endpoint.layer == "explicit" and "version" in endpoint.settings
        return is_memory_login or self.providers.has_stand_in(endpoint.provider)

    def _resolve(self) -> dict[str, EndpointState]:
        states = {}
        for name, entries in sorted(self.resolver.entries().items()):
            endpoint, old = self.resolver.resolve(name, entries), self.states.get(name)
            if old and old.endpoint == endpoint and old.deny_rules.is_current:
                states[name] = old
            elif old and old.endpoint.cache_key == endpoint.cache_key:
                states[name] = self.state_of(endpoint, old.listing)
            else:
                states[name] = self.state_of(endpoint, self.cached(endpoint))
        return states

    def update(self, name: str | None = None) -> None:
        """Follow the settings and variables as they are now, if they change the endpoint `name`."""
        # A tool on a worker thread only reads; the loop hears of changed settings by itself.
        if self._is_on_loop() and not (name and self._is_unchanged(name)):
            self._replace(self._resolve())

    def _is_unchanged(self, name: str) -> bool:
        state, entries = self.states.get(name), self.resolver.entries_of(name)
        if not (state and entries and state.deny_rules.is_current):
            return False
        return state.endpoint == self.resolver.resolve(name, entries)

    def _is_on_loop(self) -> bool:
        return asyncio._get_running_loop() is self.env.loop

    async def refresh(
        self, name: str, should_fetch: Callable[[EndpointState], bool], wait: float | None = None
    ) -> None:
        """Probe for a detected server, and fetch the endpoint's list if `should_fetch` says so.

        If the answer takes over `wait` seconds, this raises `TimeoutError` and changes nothing.
        """
        await self._fetch_url(name)
        state = self.states.get(name)
        if state is None or state.endpoint.problem or state.is_denied:
            return
        endpoint, listing = state.endpoint, state.listing
        if endpoint.is_probed and not await is_listening(endpoint.url):
            if listing != Listing():
                self.put(endpoint, Listing())
        elif should_fetch(state):
            from .fetching import fetch_listing

            self.put(endpoint, await fetch_listing(self.resolver, endpoint, listing, wait))

    def put(self, endpoint: Endpoint, listing: Listing, *, save: bool = True) -> None:
        """Take a list, unless the endpoint has changed since it was asked for."""
        name = endpoint.name
        # Each answer comes here, so the usual one must not cost a look at every endpoint.
        states = self.states if self._is_unchanged(name) else self._resolve()
        state, changed = states.get(name), {}
        if state and state.endpoint.fingerprint == endpoint.fingerprint:
            changed[name] = self.state_of(state.endpoint, listing)
            if save and self.env.options["auth"] and not self._is_private(endpoint):
                self._cache.write(state.endpoint, listing)
        if states is not self.states:
            self._replace(states | changed)
        elif changed:
            before = {name: states[name]}
            states.update(changed)
            self._announce(_visible(before), _visible(changed))

    def forget(self, name: str, cached: bool) -> None:
        """Stop detecting an endpoint; with `cached`, delete its list and its times."""
        self.resolver.logged_out.add(name)
        if cached:
            self._cache.forget(name)
            self.last_used.forget(name)
        self.update()

    def _replace(self, states: dict[str, EndpointState]) -> None:
        if states == self.states:
            return
        before, after = _visible(self.states), _visible(states)
        self.states = states
        self._extras.clear()
        self.refresher.align()
        self._announce(before, after)

    def _announce(self, before: dict[str, EndpointState], after: dict[str, EndpointState]) -> None:
        for name in sorted(before.keys() - after.keys()):
            EVENTS.removed(self.env, "endpoint", before[name].info)
        for name in sorted(after.keys() - before.keys()):
            EVENTS.added(self.env, "endpoint", after[name].info)
        old, new = ([s.records for s in side.values() if s.records] for side in (before, after))
        if old != new:
            EVENTS.emit(self.env, "MODELS_CHANGED")

    async def close(self) -> None:
        self.refresher.stop()
        await self.last_used.flush()
        for transport in self.transports.values():
            await transport.aclose()
