"""Recognising a configuration that leads hostcore back to itself."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from hostcore import McpError
from hostcore.tree import format_key

from .naming import digest

if TYPE_CHECKING:
    from hostcore import Env

MARKER = "HOSTCORE_MCP_PARENTS"


def _mark(env: Env, name: str) -> str:
    return digest(env.paths.user and os.path.realpath(env.paths.user), name)[:16]


def marker(env: Env, name: str) -> dict[str, str]:
    """The variable that tells a server, and all that it starts, which servers it runs inside."""
    return {MARKER: " ".join([*os.environ.get(MARKER, "").split(), _mark(env, name)])}


def refuse_parent(env: Env, name: str) -> None:
    if _mark(env, name) in os.environ.get(MARKER, "").split():
        raise refusal(name)


def refusal(name: str) -> McpError:
    return McpError(
        f"{format_key(('mcp', name))} points hostcore at itself, which would never end. Remove it: "
        f"hostcore mcp remove {name}"
    )
