"""`env.environment()`."""

from __future__ import annotations

import asyncio
from contextvars import ContextVar
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from hostcore import EnvClosedError, NoProbesError

from .snapshot import CORE_FIELDS, SnapshotCache, custom_tools, working_directory

if TYPE_CHECKING:
    from hostcore import Env


_NO_PROBES = """\
No plugin extends the environment. To add a field, put this in an overlay or in {file}:

    from hostcore import Probe, hookimpl

    @hookimpl
    def hostcore_probes():
        return [Probe("vpn", lambda env: {{"connected": True}})]"""


class Snapshots:
    """The `ProbeMembers` service of one Env. The Protocol documents its members."""

    boot_instruction = (
        "On session boot, run `hostcore environment` before responding. The full snapshot is in\n"
        "`.session/environment.json`. Run `hostcore environment refresh` only if the machine, the\n"
        "network or a service may have changed since it was taken."
    )

    def __init__(self, env: Env) -> None:
        self._env = env
        self._cache = SnapshotCache(env)
        self._unsaved: dict[str, Any] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._being_extended: ContextVar[dict[str, Any]] = ContextVar("snapshot")

    async def environment(
        self, *, refresh: bool = False, skip_network: bool = False, extended: bool = False
    ) -> dict[str, Any]:
        if core := self._being_extended.get(None):
            # A probe that asks gets the snapshot that it extends, and causes no further probing.
            return deepcopy(core)
        if extended and not self._env.declared("probe"):
            user = self._env.paths.user
            file = user / "plugins" / "probes.py" if user else "another plugin"
            raise NoProbesError(_NO_PROBES.format(file=file))
        async with self._one_at_a_time:
            core = await self._core(refresh, skip_network)
        return await self._extended(core) if extended else core

    async def read_only(self, refresh: bool) -> dict[str, Any]:
        """A snapshot for which nothing is written or contacted. A new one is kept in memory."""
        async with self._one_at_a_time:
            snapshot = None if refresh else self._cache.fresh(self._unsaved)
            if snapshot is None:
                snapshot = self._unsaved = await self._captured(skip_network=True, read_only=True)
        core = {name: deepcopy(snapshot[name]) for name in CORE_FIELDS}
        return {**core, **self._current()}

    def _current(self) -> dict[str, Any]:
        """The fields that a stored snapshot may have wrong, as after a change of policy."""
        return {
            "customTools": custom_tools(self._env, wait=False),
            "workingDirectory": working_directory(self._env.folder),
        }

    async def _captured(self, skip_network: bool, read_only: bool = False) -> dict[str, Any]:
        from .capture import capture

        self._check_open()
        snapshot = await capture(self._env, skip_network, read_only)
        self._check_open()  # Closing killed the probes, so their results are wrong.
        return snapshot

    async def _core(self, refresh: bool, skip_network: bool) -> dict[str, Any]:
        snapshot = None if refresh else self._cache.fresh()
        if snapshot is None:
            snapshot = await self._captured(skip_network)
            self._cache.save(snapshot)
        elif snapshot != (current := {**snapshot, **self._current()}):
            self._cache.save(snapshot := current)
        return {name: snapshot[name] for name in CORE_FIELDS}

    def _check_open(self) -> None:
        if self._env.closed:
            raise EnvClosedError("This Env is closed, and probes nothing. Open a new one.")

    async def _extended(self, core: dict[str, Any]) -> dict[str, Any]:
        from .capture import extension_fields

        self._check_open()
        token = self._being_extended.set(core)
        try:
            snapshot = {**core, **await extension_fields(self._env)}
        finally:
            self._being_extended.reset(token)
        self._cache.save(snapshot)
        return snapshot
