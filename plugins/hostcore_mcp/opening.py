"""Starting a server's program, or choosing its HTTP transport."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import HostcoreError, McpError, SettingsError
from hostcore.files import inside

from . import Farewell, loops
from .failures import described

if TYPE_CHECKING:
    from hostcore import ChildProcess, Env

    from .connection import Connection, Wire
    from .launch import Launch
    from .server import Server


async def open_connection(env: Env, server: Server, launch: Launch, older: bool) -> Connection:
    """The `older` way is SSE for a URL, and `initialize` with no probe before it for a program."""
    # The program starts first, and boots while the SDK is imported.
    child = None if launch.url else await _spawn(env, launch)
    from .connection import Connection

    wire: Wire
    if child:
        from .stdio import Stdio

        wire = Stdio(child, launch, older)
    else:
        from .http import Http

        try:
            wire = Http(launch, server.tokens, older)
        except HostcoreError:
            raise
        except Exception as error:  # The SDK is stricter about addresses than `urlsplit`.
            wrong = f"{launch.key}.url cannot be used ({described(error)}). Correct it."
            raise SettingsError(launch.masked(wrong)) from None
    return Connection(env, launch, wire, server.notified)


async def _spawn(env: Env, launch: Launch) -> ChildProcess:
    loops.refuse_parent(env, launch.name)
    cannot = f"The MCP server {launch.name!r} cannot start"
    if not hasattr(env, "spawn"):
        raise McpError(f"{cannot} without the plugin `process`: hostcore plugins enable process")
    try:
        child = await env.spawn(
            launch.command,
            launch.args,
            cwd=launch.cwd or _neutral_folder(env),
            env={**launch.variables, **loops.marker(env, launch.name)},
            allow=["HOSTCORE_HOME"],
        )
    except HostcoreError as error:
        hint = f" Arguments go in {launch.key}.args." if " " in launch.command else ""
        raise McpError(launch.masked(f"{cannot}. {error}{hint}")) from None
    env.service(Farewell)
    return child


def _neutral_folder(env: Env) -> Path:
    """`npx` and `python -m` run what they find in their folder, and `npx` in those above it."""
    if env.paths.data and not inside(folder := env.paths.data / "mcp", env.folder):
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return folder
    return Path(env.folder.anchor)
