"""Fetching secrets, each on a thread and once for all who wait, and caching them in memory."""

from __future__ import annotations

import asyncio
import inspect
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from hostcore import HostcoreError, Principal, SecretError
from hostcore.files import decode
from hostcore.masking import remember
from hostcore.text import expand, secret_names
from hostcore.threads import in_thread

from . import system_keyring
from .entries import Entries, Entry
from .sources import MAX_BYTES, ordinary_words

if TYPE_CHECKING:
    from hostcore import Env

MAX_CACHED = 10_000
_GRACE_SECONDS = 1  # For a command to be killed at its timeout.


def as_text(value: object) -> str:
    """A source's result as a secret, without the line end that a program or an editor adds."""
    if not isinstance(value, str | bytes):
        raise SecretError(f"Its source gave {type(value).__name__}, not text.")
    if len(value) > MAX_BYTES:
        raise SecretError(f"Its value is longer than {MAX_BYTES // 1024} KiB.")
    try:
        text = (value if isinstance(value, str) else decode(value)).strip("\r\n")
    except ValueError:
        text = "\0"
    if "\0" in text or not text.strip():
        raise SecretError(f"Its value is {'not text' if text.strip() else 'empty'}.")
    return text


class _Fetch:
    """One fetch, running or done. With a `loop`, an async source runs there."""

    def __init__(
        self, entry: Entry, offered: dict[str, Any], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self.entry, self.loop = entry, loop
        self.expires = time.monotonic() + entry.timeout + _GRACE_SECONDS
        self.outcome: Future[str] = Future()
        self.outcome.set_running_or_notify_cancel()  # So that no one waiter can cancel it.
        self.task: Future[Any] | None = None
        named = {name: offered[name] for name in offered if name in entry.parameters}
        threading.Thread(
            target=self._run, args=[named], name="hostcore-secret", daemon=True
        ).start()

    def _run(self, named: dict[str, Any]) -> None:
        entry = self.entry
        try:
            result = entry.fetch(deepcopy(entry.value), **named)
            if inspect.isawaitable(result) and self.loop:
                self.task = asyncio.run_coroutine_threadsafe(self._awaited(result), self.loop)
                result = self.task.result()
            elif inspect.isawaitable(result):
                result = asyncio.run(self._awaited(result))
            text = as_text(result)
        except BaseException as error:
            self.expires = 0
            self.outcome.set_exception(self.failure(error))
        else:
            remember(text, sure=True)
            self.expires = time.monotonic() + entry.ttl
            self.outcome.set_result(text)

    async def _awaited(self, result: Awaitable[Any]) -> Any:
        return await asyncio.wait_for(result, self.entry.timeout)

    def failure(self, error: BaseException) -> SecretError:
        entry, why = self.entry, str(error)
        if isinstance(error, TimeoutError):
            why = (
                f"Its {entry.source} gave no answer within {entry.timeout:g} s. If it needs "
                "longer, raise the secret's `timeout`."
            )
        elif not isinstance(error, HostcoreError):
            why = (
                f"Its source {entry.source} failed ({type(error).__name__}: {ordinary_words(why)})."
            )
        return SecretError(f"The secret {entry.name!r} cannot be fetched. {why}")

    @contextmanager
    def waiting(self) -> Iterator[float]:
        """The seconds for which to wait for the `outcome`."""
        try:
            yield self.entry.timeout + _GRACE_SECONDS
        except TimeoutError as error:
            raise self.failure(error) from None

    @property
    def value(self) -> str | None:
        outcome = self.outcome
        return outcome.result() if outcome.done() and not outcome.exception() else None


class SecretService:
    """The `Secrets` service. That Protocol documents its methods."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._entries = Entries(env)
        self._lock = threading.Lock()
        self._cache: OrderedDict[tuple[str, str | None], _Fetch] = OrderedDict()

    @property
    def entries(self) -> Entries:
        if self._entries.revision != self._env.settings_store.revision:
            self._entries = Entries(self._env)
        return self._entries

    def _fetch(self, name: str, where: str, principal: Principal | None, blocks: bool) -> _Fetch:
        """The fetch that answers for a secret now, started if there is none."""
        env, entry = self._env, self.entries.named(name)
        if not env.options["auth"]:
            raise SecretError(f"{where} uses a secret, but this Env was opened with auth=False.")
        principal = principal if entry.is_personal else None
        if entry.is_personal and not (principal and principal.id):
            raise SecretError(
                f"{where} uses the secret {name!r}, which is per person, but is not used for any "
                "one person. Give it another secret."
            )
        key = name, principal.id if principal else None
        offered = {"env": env, "secret_name": name, "principal": principal}
        # A caller that blocks the loop would wait for ever for a source that runs on it.
        loop = None if blocks and asyncio._get_running_loop() is env.loop else env.loop
        with self._lock:
            fetch = self._cache.get(key)
            is_current = fetch and fetch.entry == entry and time.monotonic() < fetch.expires
            is_stuck = fetch and not loop and not fetch.outcome.done() and _needs_loop(fetch)
            if fetch is None or not is_current or is_stuck:
                fetch = self._cache[key] = _Fetch(entry, offered | {"timeout": entry.timeout}, loop)
            self._cache.move_to_end(key)
            if len(self._cache) > MAX_CACHED:
                self._cache.popitem(last=False)
        remember(fetch.value, sure=True)  # The masker keeps only so many.
        return fetch

    async def fill(
        self, text: str, where: str = "A setting", principal: Principal | None = None
    ) -> str:
        values = {}
        for name in secret_names(text):
            fetch = self._fetch(name, where, principal, blocks=False)
            with fetch.waiting() as seconds:
                values[name] = fetch.value or await asyncio.wait_for(
                    asyncio.wrap_future(fetch.outcome), seconds
                )
        return expand(text, where, self._env.folder, values.__getitem__)

    def value(self, name: str, where: str = "A setting", principal: Principal | None = None) -> str:
        fetch = self._fetch(name, where, principal, blocks=True)
        with fetch.waiting() as seconds:
            return fetch.outcome.result(seconds)

    def is_personal(self, text: str) -> bool:
        for name in secret_names(text):
            with suppress(SecretError):  # `fill` will say what is wrong.
                if self.entries.named(name).is_personal:
                    return True
        return False

    def forget(
        self, text: str, principal: Principal | None = None, refused: str | None = None
    ) -> None:
        for name in secret_names(text):
            for person in {None, principal.id if principal else None}:
                with self._lock:
                    value = fetch.value if (fetch := self._cache.get((name, person))) else None
                    if value and (refused is None or value.strip() in refused):
                        del self._cache[name, person]

    async def store(self, name: str, value: str | bytes) -> None:
        remember(text := as_text(value), sure=True)
        await in_thread(lambda: system_keyring.store(name, text))
        self.forget(f"${{secret:{name}}}")

    async def remove(self, name: str) -> bool:
        was_stored: bool = await in_thread(lambda: system_keyring.remove(name))
        self.forget(f"${{secret:{name}}}")
        return was_stored

    async def close(self) -> None:
        with self._lock:
            running = [fetch for fetch in self._cache.values() if not fetch.outcome.done()]
            self._cache.clear()
        for task in filter(None, (fetch.task for fetch in running)):
            task.cancel()
        # A command is killed once its thread sees that the Env has closed.
        ends = [asyncio.wrap_future(f.outcome) for f in running if f.entry.source == "command"]
        await asyncio.gather(*ends, return_exceptions=True)


def _needs_loop(fetch: _Fetch) -> bool:
    return bool(fetch.loop and (fetch.task or inspect.iscoroutinefunction(fetch.entry.fetch)))
