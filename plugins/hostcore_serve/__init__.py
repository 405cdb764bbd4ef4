"""The catalog, served to any agent over MCP."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Extension, Service, Setting, hookimpl, static


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import ServeMembers
    from hostcore_hookspecs.api.serve import Identities

    from .identity import KnownIdentities
    from .service import Servers

    methods = ("mcp_serve", "mcp_app", "mcp_announce")
    members = Service(ServeMembers, Servers, methods=methods)
    return Extension(services=[members, Service(Identities, KnownIdentities)])


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    from .identity_settings import SETTINGS

    seconds = {"type": "number", "minimum": 0, "maximum": 86_400}
    return [
        *SETTINGS,
        Setting(
            "serve.drain_seconds",
            25,
            "How long running calls get to finish when `serve --http` is sent SIGTERM.",
            seconds,
        ),
        Setting(
            "serve.drain_delay",
            0,
            "For how many seconds before that it still takes new calls, while /readyz fails.",
            seconds,
        ),
        Setting(
            "serve.metrics_token",
            None,
            "The bearer token with which /metrics names tools, servers and models.",
            {"type": "string"},
            secret=True,
        ),
    ]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import serve

    return [serve]
