"""Starting every server to check it, for `hostcore doctor` and `hostcore mcp list --refresh`."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING

from hostcore import Finding, HostcoreError, McpServer
from hostcore.text import count
from hostcore.tree import format_key

from . import server_pool

if TYPE_CHECKING:
    from hostcore import Env

# Less than `doctor` gives a check, so that a silent server costs only its own line.
_CHECK_SECONDS = 20


async def _connect(env: Env, name: str, seconds: float | None = None) -> McpServer:
    with suppress(HostcoreError, TimeoutError):  # The status has the reason.
        await asyncio.wait_for(env.mcp_connect(name), seconds)
    return env.service(server_pool).named(name).status()


async def connect_all(env: Env) -> list[McpServer]:
    return await asyncio.gather(
        *(_connect(env, name) for name in env.service(server_pool).current())
    )


async def findings(env: Env) -> AsyncIterator[Finding]:
    """A finding for each server as soon as it is known, so that a timeout loses no other."""
    attempts = [
        _connect(env, name, None if "start_timeout" in server.entry else _CHECK_SECONDS)
        for name, server in env.service(server_pool).current().items()
        if server.enabled
    ]
    for attempt in asyncio.as_completed(map(env.create_task, attempts)):
        yield _finding(await attempt)


def _finding(server: McpServer) -> Finding:
    if server.state == "connected":
        tools = count(server.tools or 0, "tool")
        return Finding(f"{server.name} answers with {tools}.", level="ok")
    name, reason = shlex.quote(server.name), server.reason or ""
    remove = f"run `hostcore mcp remove {name}`"
    if server.state == "login-required":
        said = reason.partition(" Run: ")[0]
        return Finding(said, f"Run `hostcore mcp login {name}`.", "warning")
    if server.state == "denied":
        return Finding(reason, f"If you can do without it, {remove}.", "warning")
    if server.state == "failed":
        return Finding(reason, f"Mend it, or {remove}.")
    key = format_key(("mcp", server.name, "start_timeout"))
    return Finding(
        f"The MCP server {server.name!r} did not answer within {_CHECK_SECONDS} s.",
        f"`hostcore mcp list --refresh` waits longer, and says why. If it is only slow, set {key}.",
    )
