"""`hostcore serve`."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import click

from hostcore.cli import Number, verbose_option
from hostcore.paths import absolute
from hostcore.text import inert

if TYPE_CHECKING:
    from hostcore import Env

    from .ending import Backstop
    from .service import Servers
    from .stdio import Pipes

_TOKEN_FILE = "serve-token"


@click.command()
@click.option("--http", is_flag=True, help="Listen on loopback in place of standard input.")
@click.option("--port", type=Number(0, 65535), metavar="N", help="The port; by default a free one.")
@click.option(
    "--token-file",
    type=click.Path(dir_okay=False),
    help=f"The file with the bearer token, made if it is missing; by default {_TOKEN_FILE} in the "
    "user folder.",
)
@click.option("--stateless", is_flag=True, help="Keep no sessions, as one of several replicas.")
@click.option("--safe", is_flag=True, help="Publish only the tools that are read-only.")
@click.option("--include", multiple=True, metavar="GLOB", help="Publish only these names.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Never publish these names.")
@verbose_option
def serve(
    http: bool, port: int | None, token_file: str | None, stateless: bool, **selection: Any
) -> None:
    """Serve the tools, prompts and skills over MCP.

    --include and --exclude may be repeated. A glob that starts with tool:, prompt:, skill: or
    resource: is for that kind alone.
    """
    import asyncio

    from .ending import until_stopped

    if http:
        serving = partial(_on_http, port or 0, token_file, stateless=stateless, **selection)
    elif port is not None or token_file or stateless:
        raise click.UsageError("--port, --token-file and --stateless need --http.")
    elif sys.stdin is None:
        raise click.UsageError("Standard input is closed. Give it a pipe, or use --http.")
    else:
        from .stdio import Pipes

        if sys.stdin.isatty():
            click.echo("Waiting for an MCP client on standard input. Ctrl-C stops.", err=True)
        serving = partial(_on_stdio, Pipes(), **selection)
    asyncio.run(until_stopped(serving))


async def _on_stdio(pipes: Pipes, env: Env, backstop: Backstop, **selection: Any) -> None:
    from hostcore import McpMembers, ServeMembers

    from .pauses import shorten_pauses
    from .service import new_token
    from .stdio import serve_stdio

    if mcp := env.service(McpMembers, None):
        mcp.mcp_refuse_loop()
    servers = cast("Servers", env.service(cast(Any, ServeMembers)))
    server = servers.server(token=new_token(), stateless=False, **selection)
    shorten_pauses()
    pipes.on_hang_up(backstop.start)
    await serve_stdio(server, pipes)


async def _on_http(
    port: int, given_file: str | None, env: Env, _: Backstop, **options: Any
) -> None:
    import asyncio

    from .pauses import shorten_pauses
    from .service import token_in

    assert env.paths.user
    token_file = absolute(given_file) if given_file else env.paths.user / _TOKEN_FILE
    async with await env.mcp_serve(port=port, token=token_in(env, token_file), **options) as server:
        shorten_pauses()
        click.echo(server.url)
        click.echo(inert(f"The bearer token is in {token_file}. Ctrl-C stops."), err=True)
        await asyncio.Event().wait()
