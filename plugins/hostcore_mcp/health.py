"""Starting every server to check it, for `hostcore doctor` and `hostcore mcp list --refresh`."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING

from hostcore import Finding, HostcoreError, McpServer, SettingsError
from hostcore.text import count
from hostcore.tree import format_key

from . import server_pool
from .pins_review import Review
from .tools import LEFT_OUT

if TYPE_CHECKING:
    from hostcore import Env

    from .server import ManagedServer

# Less than `doctor` gives a check, so that a silent server costs only its own line.
_CHECK_SECONDS, _LIST_SECONDS = 20, 5
_MOST_REPAIRS = 20


async def _connect(env: Env, name: str, seconds: float | None = None) -> McpServer:
    with suppress(HostcoreError, TimeoutError):  # The status has the reason.
        await asyncio.wait_for(env.mcp_connect(name), seconds)
    return env.service(server_pool).named(name).status()


async def connect_all(env: Env) -> list[McpServer]:
    return await asyncio.gather(
        *(_connect(env, name) for name in env.service(server_pool).current())
    )


async def _examine(env: Env, server: ManagedServer) -> list[Finding]:
    """Start a server and read all of its lists."""
    seconds = None if "start_timeout" in server.entry else _CHECK_SECONDS
    found = [_finding(status := await _connect(env, server.name, seconds))]
    if server.is_personal and isinstance(error := server.supervisor.failure, SettingsError):
        said = f"{server.name} is used as each person, and cannot be checked as you. {error}"
        return [Finding(said, "Try it through `hostcore serve --http`.", "warning")]
    if status.state != "connected":
        return found
    found += _changes(server)
    kinds = server.lists.offered
    reads = (asyncio.wait_for(server.lists.read(kind), _LIST_SECONDS) for kind in kinds)
    outcomes = await asyncio.gather(*reads, return_exceptions=True)
    fix = "Tell the server's author."
    for kind, outcome in zip(kinds, outcomes, strict=True):
        if isinstance(outcome, HostcoreError):
            unread = f"The {kind.replace('_', ' ')} of {server.name} cannot be listed. {outcome}"
            found.append(Finding(unread, fix, "warning"))
    repairs = [note for note in server.notes if not note.startswith(LEFT_OUT)]
    if more := len(repairs[_MOST_REPAIRS:]):
        show = f"hostcore mcp show {shlex.quote(server.name)}"
        repairs[_MOST_REPAIRS:] = [f"repaired {more} more. `{show}` names those of its tools"]
    subject = f"Of {server.name}, hostcore"
    found += [Finding(f"{subject} {note}.", level="ok") for note in repairs]
    lost = (note for note in server.notes if note.startswith(LEFT_OUT))
    found += [Finding(f"{subject} {note}.", fix, "warning") for note in lost]
    return found


def _changes(server: ManagedServer) -> list[Finding]:
    """What is withheld, and what has changed."""
    review, name = Review(server), shlex.quote(server.name)
    read = f"Read it with `hostcore mcp diff {name}`"
    if review.withheld:
        labels = [server.pins.label(key) for key in review.withheld]
        more = f" and {len(labels) - 5} more" if labels[5:] else ""
        said = f"Of {server.name}, hostcore withholds {', '.join(labels[:5])}{more}."
        return [Finding(said, str(next(iter(review.withheld.values()))), "warning")]
    if not review.changes:
        return []
    said = f"{server.name} has changed: {review.summary(review.changes)}."
    if not review.unshown:
        return [Finding(f"{said} That has been shown.", level="ok")]
    fix = f"{read}. `hostcore mcp pin {name}` then holds back any later change."
    return [Finding(said, fix, "warning")]


async def findings(env: Env) -> AsyncIterator[Finding]:
    """Each server's findings as soon as they are known, so that a timeout loses no other."""
    servers = env.service(server_pool).current().values()
    attempts = [env.create_task(_examine(env, server)) for server in servers if server.enabled]
    for attempt in asyncio.as_completed(attempts):
        for finding in await attempt:
            yield finding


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
        f"`hostcore mcp refresh {name}` waits longer, and says why. If it is only slow, set {key}.",
    )
