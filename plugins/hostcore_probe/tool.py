"""The snapshot as a tool."""

from __future__ import annotations

from typing import Any

from hostcore import ToolContext, tool


@tool(safe=True)
async def environment(
    context: ToolContext, refresh: bool = False, skip_network: bool = False
) -> dict[str, Any]:
    """Describe this machine: its platform, runtimes, network, workspace and working directory.

    Args:
        refresh: Probe again now. Only needed if the machine, network or a service has changed.
        skip_network: Do not test the network.
    """
    snapshot: dict[str, Any] = await context.env.environment(
        refresh=refresh, skip_network=skip_network
    )
    return snapshot
