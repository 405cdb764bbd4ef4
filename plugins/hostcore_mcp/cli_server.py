"""The commands of `hostcore mcp` for one server: show, logs, enable, disable and refresh."""

from __future__ import annotations

import shlex
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from hostcore import SettingsError
from hostcore.cli import Output, env_command, waiting
from hostcore.text import count, one_line

from . import project_servers, server_pool
from .cli import mcp
from .pins_cli import diff, pin

if TYPE_CHECKING:
    from hostcore import Env

__all__ = ["mcp"]

mcp.add_command(diff)
mcp.add_command(pin)

_SWITCHES = ({"enabled": False}, {"disabled": True})
_scope_option = click.option(
    "--scope",
    type=click.Choice(["user", "local"]),
    help="For every project (user) or for this one (local). By default, where the server is set.",
)


@mcp.command()
@click.argument("name")
@env_command
async def show(env: Env, name: str) -> Output:
    """Show a server's state, settings and last known tools, without starting it."""
    from hostcore.masking import masked_data, scrubbed

    from .logs import log_file

    server = env.service(server_pool).named(name)
    status = server.status()
    file = log_file(env, name)
    data: dict[str, Any] = {
        **status._asdict(),
        "settings": masked_data(scrubbed(server.entry)),
        "tool_names": server.tool_names() if status.tools else [],
        "withheld": [*map(server.pins.label, server.pins.withheld)],
        "notes": server.notes,
        "log": str(file) if file and file.exists() else None,
    }
    is_unknown = status.state == "idle" and status.tools is None
    note = f"To read its tools: hostcore mcp refresh {shlex.quote(name)}" if is_unknown else ""
    return Output(data, lambda: "\n".join(_lines(data)), note=note)


def _lines(data: dict[str, Any]) -> Iterator[str]:
    import json

    for key in ("name", "state", "reason", "transport", "origin", "protocol", "log"):
        if data[key]:
            yield f"{key}: {data[key]}"
    if data["logged_in"]:
        yield "logged in: yes"
    settings = [f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in data["settings"].items()]
    parts = {"settings": settings, "tools": data["tool_names"]}
    parts |= {key: data[key] for key in ("withheld", "notes")}
    for title, lines in parts.items():
        if lines:
            yield f"{title}:"
            yield from (f"  {one_line(line)}" for line in lines)


@mcp.command()
@click.argument("name")
@click.option("-n", "--lines", "most", type=click.IntRange(1), help="Only the last N lines.")
@env_command
async def logs(env: Env, name: str, most: int | None) -> Output:
    """Print a server's log: its stderr and stray output, and its starts and failures."""
    from .logs import read_log

    env.service(server_pool).named(name)
    lines = list(deque(read_log(env, name), most))
    note = "" if lines else f"No log yet. To start it: hostcore mcp refresh {shlex.quote(name)}"
    return Output({"name": name, "lines": lines}, "\n".join(lines), note=note)


@mcp.command()
@click.argument("name")
@env_command
async def refresh(env: Env, name: str) -> Output:
    """Start one server, and list its tools afresh."""
    with waiting(f"Starting {name}"):
        status = await env.mcp_connect(name)
    withheld = env.service(server_pool).named(name).pins.withheld
    note = f"{count(len(withheld), 'other')} withheld: hostcore mcp diff {shlex.quote(name)}"
    text = f"{name} answers with {count(status.tools or 0, 'tool')}."
    return Output(status._asdict(), text, note=note if withheld else "")


@mcp.command()
@click.argument("name")
@_scope_option
@env_command
async def enable(env: Env, name: str, scope: str | None) -> Output:
    """Switch a server on again."""
    return _switch(env, name, scope, True)


@mcp.command()
@click.argument("name")
@_scope_option
@env_command
async def disable(env: Env, name: str, scope: str | None) -> Output:
    """Switch a server off, keeping its settings and its login."""
    return _switch(env, name, scope, False)


def _switch(env: Env, name: str, scope: str | None, is_on: bool) -> Output:
    from .settings import layers_with

    pool, store = env.service(server_pool), env.settings_store
    was_on, layers = pool.named(name).enabled, layers_with(env, name)
    word, key = "enabled" if is_on else "disabled", ("mcp", name, "enabled")
    if was_on == is_on and not scope:
        return Output({"name": name, "enabled": is_on}, f"{name} is {word} already.")
    # A project's files are shared, and what is approved of them must not change.
    own = [layer for layer in ("local", "user") if layer in layers]
    target = scope or (own[0] if own else "local" if "project" in layers else "user")
    for layer in own if is_on else ():
        is_switch = layers[layer] in _SWITCHES  # Then it only hides another's server.
        if scope in (None, layer) and (is_switch or "disabled" in layers[layer]):
            store.unset(key[:2] if is_switch else (*key[:2], "disabled"), scope=layer)
    server = pool.current().get(name)
    # A switch alone is no server, and would take the name of the project's.
    is_defined = any(entry not in _SWITCHES for entry in layers_with(env, name).values())
    if server and (not is_on or (is_defined and not server.enabled)):
        store.set(key, is_on, scope=target)
        server = pool.current().get(name)
    if server and server.enabled != is_on:
        cause = (*key[:2], "disabled") if store.get((*key[:2], "disabled")) else key
        raise SettingsError(
            f"{name} is still not {word}, since {store.giver(cause).label} says otherwise. Change "
            "it there, or leave out --scope."
        )
    if not server:
        is_asked = any(
            each.name == f"mcp.{name}" for each in env.service(project_servers).requests()
        )
        note = "It needs approval: hostcore trust" if is_asked else "No server has this name now."
    else:
        status = server.status()
        note = status.reason or "" if status.state == "denied" else ""
    return Output({"name": name, "enabled": is_on}, f"{word.capitalize()} {name}.", note=note)
