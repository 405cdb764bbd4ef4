"""MCP servers in the catalog: their tools, prompts, resources and logins."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from hostcore import Events, Extension, Service, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Check, Env, Finding, ProjectRequest, Setting, Summary
    from hostcore_hookspecs.policy import PolicySource

    from .aliases import ServerNames
    from .pins import PinStore
    from .pool import ServerPool
    from .project import ProjectServers

EVENTS = Events("MCP_SERVER_ADDED", "MCP_SERVER_REMOVED", "MCP_NOTIFIED")
PROJECT_FILE = ".mcp.json"

# The `mcp` settings with which each Env opened. Only later ones are announced.
OPENED_WITH: WeakKeyDictionary[Env, dict[str, Any]] = WeakKeyDictionary()


def server_pool(env: Env) -> ServerPool:
    """An Env's servers. This function is also the key of the tool source."""
    from .pool import ServerPool

    return ServerPool(env)


def pin_store(env: Env) -> PinStore:
    """The key of the service that has the user's and the policy's pins."""
    from .pins import PinStore

    return PinStore(env)


def project_servers(env: Env) -> ProjectServers:
    """The key of the service that has the project's own servers."""
    from .project import ProjectServers

    return ProjectServers(env)


def server_names(env: Env) -> ServerNames:
    """The key of the service that knows each server's other names."""
    from .aliases import ServerNames

    return ServerNames(env)


def _check_policy(source: PolicySource) -> None:
    if source.policy.allow_mcp:
        from .admission import check_patterns

        check_patterns(source)


def _in_project_settings(env: Env) -> bool:
    return any("mcp" in layer.requested for layer in env.settings_store.layers())


def _project_declares(env: Env) -> bool:
    return os.path.lexists(env.folder / PROJECT_FILE) or _in_project_settings(env)


def _has_others(env: Env) -> bool:
    """Whether there may be servers beside those of the settings."""
    from hostcore_hookspecs.api.install import installs

    return _project_declares(env) or any(install.servers for install in installs(env))


def _installed_servers(env: Env) -> object:
    from .installed import InstalledServers

    return InstalledServers(env)


def _requests(env: Env) -> list[ProjectRequest]:
    return env.service(project_servers).requests() if _project_declares(env) else []


class ShutdownHook:
    """A service that stops the servers politely before the `process` plugin kills them.

    Services close in reverse order, and this one is made after the first server's process.
    """

    def __init__(self, env: Env) -> None:
        self.close = env.service(server_pool).close


class _Records:
    def __init__(self, env: Env) -> None:
        self.record = env.service(server_pool).record


def _members(env: Env) -> object:
    from .members import Members

    return Members(env)


def _apps(env: Env) -> object:
    from .apps_service import AppsService

    return AppsService(env)


async def _summary(env: Env) -> Summary:
    from hostcore import Summary

    names = list(env.settings_store.get("mcp") or ())
    names += env.service(project_servers).approved() if _has_others(env) else ()
    return Summary(names, "none. `hostcore mcp import` finds your other apps' servers.")


def _findings(env: Env) -> AsyncIterator[Finding]:
    from .health import findings

    return findings(env)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import McpMembers, ToolSource
    from hostcore_hookspecs.api.apps import Apps
    from hostcore_hookspecs.api.install import PluginServers
    from hostcore_hookspecs.api.mcp import McpRecords

    methods = [name for name in vars(McpMembers) if name.startswith("mcp_")]
    return Extension(
        services=[
            ToolSource(server_pool, when_settings=["mcp"], or_when=_has_others),
            Service(pin_store),
            Service(project_servers),
            Service(server_names),
            Service(McpMembers, _members, methods=methods),
            Service(McpRecords, _Records),
            Service(PluginServers, _installed_servers),
            Service(Apps, _apps),
            Service(ShutdownHook),
        ],
        events=EVENTS,
        overview={"mcp": _summary},
        requests=_requests,
        policy_check=_check_policy,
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
    from .cli_server import mcp

    return [mcp]


@hookimpl
def hostcore_start(env: Env) -> None:
    OPENED_WITH[env] = first = env.settings_store.get("mcp") or {}

    def follow(_: object) -> None:
        if env.closed:
            return
        if env not in OPENED_WITH or env.settings_store.get("mcp") != first:
            env.service(server_pool).current()
        elif _in_project_settings(env):
            env.service(project_servers).approved()  # This reports those that are not.

    follow(None)
    for event in ("SETTINGS_CHANGED", "SETTINGS_LOADED", "POLICY_CHANGED"):
        env.on_event(event, follow)
