"""`hostcore serve`."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import click

from hostcore import HostcoreError
from hostcore.cli import Number, open_settings, verbose_option
from hostcore.paths import absolute
from hostcore.text import inert

if TYPE_CHECKING:
    from hostcore import Env, SettingsStore

    from .asgi import App
    from .ending import Ending
    from .service import Servers
    from .stdio import Pipes
    from .workers import Worker

_TOKEN_FILE = "serve-token"
_ISSUER = "serve.oidc.issuer"


@click.command()
@click.option("--http", is_flag=True, help="Listen on a port in place of standard input.")
@click.option(
    "--host",
    metavar="H",
    help="The address; by default 127.0.0.1. One beyond loopback needs serve.oidc.issuer.",
)
@click.option("--port", type=Number(0, 65535), metavar="N", help="The port; by default a free one.")
@click.option(
    "--token-file",
    type=click.Path(dir_okay=False),
    help=f"The file with the bearer token, made if it is missing; by default {_TOKEN_FILE} in the "
    "user folder.",
)
@click.option("--stateless", is_flag=True, help="Keep no sessions, as one of several replicas.")
@click.option(
    "--workers",
    type=Number(1, 256),
    metavar="N",
    help="How many processes serve the port. More than one are stateless.",
)
@click.option("--worker", type=(int, int), hidden=True)
@click.option("--safe", is_flag=True, help="Publish only the tools that are read-only.")
@click.option("--include", multiple=True, metavar="GLOB", help="Publish only these names.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Never publish these names.")
@click.option(
    "--search/--no-search", default=None, help="List tool_search in place of the tools themselves."
)
@click.option("--profile", metavar="P", help="Publish what this profile in the settings selects.")
@verbose_option
def serve(
    http: bool,
    host: str | None,
    port: int | None,
    token_file: str | None,
    stateless: bool,
    workers: int | None,
    worker: tuple[int, int] | None,
    **selection: Any,
) -> None:
    """Serve the tools, prompts and skills over MCP.

    --include and --exclude may be repeated. A glob that starts with tool:, prompt:, skill: or
    resource: is for that kind alone.
    """
    import asyncio

    from .ending import until_stopped

    if http:
        from .ports import HOST
        from .workers import Worker

        address = HOST if host is None else host, port or 0
        if workers and workers > 1 and not worker:
            sys.exit(_supervise(address, workers))
        link = Worker(*worker) if worker else None
        selection["stateless"] = stateless or bool(worker)
        serving = partial(_on_http, address, token_file, link, **selection)
    elif port is not None or token_file or stateless:
        raise click.UsageError("--port, --token-file and --stateless need --http.")
    elif host is not None or workers:
        raise click.UsageError("--host and --workers need --http.")
    elif sys.stdin is None:
        raise click.UsageError("Standard input is closed. Give it a pipe, or use --http.")
    else:
        from .stdio import Pipes

        if sys.stdin.isatty():
            click.echo("Waiting for an MCP client on standard input. Ctrl-C stops.", err=True)
        serving = partial(_on_stdio, Pipes(), **selection)
    asyncio.run(until_stopped(serving))


async def _on_stdio(pipes: Pipes, env: Env, ending: Ending, **selection: Any) -> None:
    from hostcore import McpMembers, ServeMembers

    from .pauses import starting
    from .service import new_token
    from .stdio import serve_stdio

    if mcp := env.service(McpMembers, None):
        mcp.mcp_refuse_loop()
    servers = cast("Servers", env.service(cast(Any, ServeMembers)))
    with starting():
        server = servers.server(token=new_token(), stateless=False, **selection)
    pipes.on_hang_up(ending.start)
    await serve_stdio(server, pipes)


def _check_host(host: str, settings: SettingsStore) -> None:
    from .ports import is_loopback

    if not (is_loopback(host) or settings.get(_ISSUER)):
        raise HostcoreError(
            f"--host {host!r:.200} is beyond loopback, which needs authentication: one shared "
            f"token is not enough there. Set {_ISSUER} and serve.url, or leave --host out."
        )


def _announce(url: str, access: str) -> None:
    click.echo(url)
    click.echo(inert(f"{access} Ctrl-C stops."), err=True)


def _supervise(address: tuple[str, int], count: int) -> int:
    import asyncio

    from .ports import is_loopback, listen_on
    from .workers import Supervisor

    if sys.platform == "win32":
        raise HostcoreError("Windows has one worker. Run several servers with --stateless.")
    host, port = address
    if not is_loopback(host):
        _check_host(host, open_settings())
    return asyncio.run(Supervisor(listen_on(port, host)).run(count, _announce))


def _access(env: Env, given_file: str | None) -> tuple[str | None, str]:
    """The shared token, if it is in force, and a sentence that says how clients get in."""
    from .identity_settings import expanded
    from .service import token_in

    if issuer := expanded(env, _ISSUER):
        if given_file:
            raise HostcoreError(f"With {_ISSUER} no shared token is taken. Leave --token-file out.")
        return None, f"People sign in at {issuer}."
    assert env.paths.user
    file = absolute(given_file) if given_file else env.paths.user / _TOKEN_FILE
    return token_in(env, file), f"The bearer token is in {file}."


async def _on_http(
    address: tuple[str, int],
    token_file: str | None,
    worker: Worker | None,
    env: Env,
    ending: Ending,
    **options: Any,
) -> None:
    from hostcore_hookspecs.api.activity import ActivityLog
    from hostcore_hookspecs.api.limits import Limits

    from .listener import Listener
    from .pauses import starting
    from .ports import authority, listen_on

    def drain_times() -> list[float]:
        return [env.settings_store.get(f"serve.drain_{name}") or 0 for name in ("delay", "seconds")]

    host, port = address
    _check_host(host, env.settings_store)
    token, access = _access(env, token_file)
    if worker:
        worker.when_orphaned(ending.stop)
        if limits := env.service(Limits, None):
            limits.require_shared()
    with worker.listening if worker else listen_on(port, host) as listening:
        hosts = [host, authority(listening)]
        with starting():
            app = cast("App", env.mcp_app(token=token, hosts=hosts, **options))
        async with Listener(env, app, listening, token or "") as server:
            (worker.greet if worker else _announce)(server.url, access)
            if log := env.service(ActivityLog, None):
                log.allow_stdout()
            await ending.until_drain(lambda: sum(drain_times()))
            delay, seconds = drain_times()
            if not await server.drain(delay, seconds, lambda: not worker or worker.all_end):
                env.report("Calls still run after serve.drain_seconds, and are stopped.")
            ending.start()
