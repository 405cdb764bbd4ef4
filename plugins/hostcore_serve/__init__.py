"""The catalog, served to any agent over MCP."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Extension, Service, hookimpl, static


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import ServeMembers

    from .service import Servers

    methods = ("mcp_serve", "mcp_app", "mcp_announce")
    return Extension(services=[Service(ServeMembers, Servers, methods=methods)])


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import serve

    return [serve]
