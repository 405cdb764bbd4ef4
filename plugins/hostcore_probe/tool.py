"""The tool that gives the snapshot to models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hostcore import ProbeMembers, ToolContext, ToolRefusedError, tool

if TYPE_CHECKING:
    from hostcore import Env

_HIDDEN = "hostcore_probe.hidden"


def _is_read_only(args: Mapping[str, Any]) -> bool:
    return args.get("skip_network") in (True, None)


@tool(safe=True, read_only=_is_read_only)
async def environment(
    context: ToolContext, refresh: bool = False, skip_network: bool = True
) -> dict[str, Any]:
    """Describe this machine: its platform, runtimes, network, workspace and working directory.

    Args:
        refresh: Probe again now. Only needed if the machine has changed.
        skip_network: False tests the network and the workspace's port now, and saves the result
            in the project. That is not read-only.
    """
    if _HIDDEN in context.extra:
        raise ToolRefusedError("This server does not describe its host. Use another tool.")
    snapshots = context.env.service(ProbeMembers)
    snapshot: dict[str, Any] = await (
        snapshots.read_only(refresh) if skip_network else snapshots.environment(refresh=True)
    )
    return snapshot


class Access:
    """The `HostAccess` service."""

    tool = environment.__name__

    def __init__(self, env: Env) -> None:
        pass

    def hidden(self, context: ToolContext) -> ToolContext:
        return context.changed(extra={**context.extra, _HIDDEN: True})
