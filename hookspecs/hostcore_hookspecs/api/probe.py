"""The snapshot of the machine that an agent works on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..errors import NotFoundError
from ..records import HostEnv

if TYPE_CHECKING:
    from .tools import ToolContext

__all__ = ["HostAccess", "NoProbesError", "Probe", "ProbeMembers"]


class Probe(NamedTuple):
    """A field of `hostcore environment extended`. `run(env)` gives its value, sync or async."""

    name: str
    run: Callable[[HostEnv], Any]


class NoProbesError(NotFoundError):
    """An extended snapshot was asked for, but no plugin declares a `Probe`."""


class HostAccess(Protocol):
    """The service for a plugin that serves others: `env.service(HostAccess, None)`."""

    tool: str
    """The name of the tool that describes this machine."""

    def hidden(self, context: ToolContext) -> ToolContext:
        """`context`, with which that tool refuses, also when another tool passes it on."""


class ProbeMembers(Protocol):
    """The Env members of the `probe` plugin."""

    @property
    def boot_instruction(self) -> str:
        """A paragraph for AGENTS.md that has agents read the snapshot when they start."""

    async def environment(
        self, *, refresh: bool = False, skip_network: bool = False, extended: bool = False
    ) -> dict[str, Any]:
        """The snapshot in `.session/environment.json`, taken anew if stale or on `refresh`.

        Taking it contacts `environment.network_url`, unless `skip_network`. `extended` adds a
        field for each plugin's `Probe`. A probe that fails leaves an `error` in its field.
        """
