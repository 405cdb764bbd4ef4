"""MCP servers in the catalog: their tools, prompts, resources and logins."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from hostcore import Events, Extension, Service, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Check, Env, Finding, Setting, Summary

    from .pool import ServerPool

EVENTS = Events("MCP_SERVER_ADDED", "MCP_SERVER_REMOVED", "MCP_NOTIFIED")

# The `mcp` settings with which each Env opened. Only later ones are announced.
OPENED_WITH: WeakKeyDictionary[Env, dict[str, Any]] = WeakKeyDictionary()


def server_pool(env: Env) -> ServerPool:
    """An Env's servers. This function is also the key of the tool source."""
    from .pool import ServerPool

    return ServerPool(env)


class ShutdownHook:
    """A service that stops the servers politely before the `process` plugin kills them.

    Services close in reverse order, and this one is made after the first server's process.
    """

    def __init__(self, env: Env) -> None:
        self.close = env.service(server_pool).close


def _members(env: Env) -> object:
    from .members import Members

    return Members(env)


async def _summary(env: Env) -> Summary:
    from hostcore import Summary

    names = list(env.settings_store.get("mcp") or ())
    return Summary(names, "none. `hostcore mcp import` finds your other apps' servers.")


def _findings(env: Env) -> AsyncIterator[Finding]:
    from .health import findings

    return findings(env)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import McpMembers, ToolSource

    methods = [name for name in vars(McpMembers) if name.startswith("mcp_")]
    return Extension(
        services=[
            ToolSource(server_pool, when_settings=["mcp"]),
            Service(McpMembers, _members, methods=methods),
            Service(ShutdownHook),
        ],
        events=EVENTS,
        overview={"mcp": _summary},
    )


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    from .settings import SETTINGS

    return SETTINGS


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    from hostcore import Check

    return [Check("mcp", _findings)]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import mcp

    return [mcp]


@hookimpl
def hostcore_start(env: Env) -> None:
    OPENED_WITH[env] = first = env.settings_store.get("mcp") or {}

    def follow(_: object) -> None:
        if not env.closed and (env not in OPENED_WITH or env.settings_store.get("mcp") != first):
            env.service(server_pool).current()

    for event in ("SETTINGS_CHANGED", "SETTINGS_LOADED"):
        env.on_event(event, follow)
