"""The tools' `available` checks. Callers that ask at the same time share one answer."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from hostcore import resolve, threads

from .entries import Entry

if TYPE_CHECKING:
    from hostcore import Env

_PATIENCE = 5


class Availability:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._running: dict[int, asyncio.Task[bool]] = {}

    async def among(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """The entries that can work now."""
        checks = {e: self._shared(e, e.tool.available) for e in entries if e.tool.available}
        if not checks:
            return entries
        # Unlike gather, this leaves the checks to their other callers if we are cancelled.
        await asyncio.wait(checks.values())
        return [entry for entry in entries if entry not in checks or checks[entry].result()]

    def _shared(self, entry: Entry, check: Callable[..., Any]) -> asyncio.Task[bool]:
        if id(check) not in self._running:
            self._running[id(check)] = asyncio.create_task(self._check(entry, check))
        return self._running[id(check)]

    async def _check(self, entry: Entry, check: Callable[..., Any]) -> bool:
        try:
            parameters = inspect.signature(resolve(check)).parameters.values()
            takes_env = any(parameter.default is parameter.empty for parameter in parameters)
            async with asyncio.timeout(_PATIENCE):
                return bool(await threads.run(check, *[self._env] * takes_env))
        except (Exception, SystemExit) as error:
            late = isinstance(error, TimeoutError)
            reason = f"took over {_PATIENCE} s" if late else f"raised {error!r}"
            self._env.report(
                f"The tool {entry.tool.name!r} is left out: its availability check {reason}."
            )
            return False
        finally:
            del self._running[id(check)]
