"""`hostcore connect` and `hostcore disconnect`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hostcore.cli import Output, env_command
from hostcore_hookspecs.api.apps import APP_NAMES

if TYPE_CHECKING:
    from hostcore import Env

_APPS = f"APP is {', '.join(APP_NAMES[:-1])} or {APP_NAMES[-1]}."
_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the change, and save nothing.")


@click.command(epilog=_APPS)
@click.argument("app", type=click.Choice(APP_NAMES), metavar="[APP]", required=False)
@click.option("--profile", metavar="P", help="Serve the selection of the setting profiles.P.")
@click.option(
    "--search/--no-search",
    default=None,
    help="List a tool that searches, in place of every tool; or do not, and do not ask.",
)
@click.option(
    "--move", is_flag=True, help="Import the app's servers, and disable there those that answer."
)
@_dry_run_option
@env_command
async def connect(
    env: Env, app: str | None, profile: str | None, search: bool | None, move: bool, dry_run: bool
) -> Output:
    """Write hostcore's entry into an app's configuration. Without APP, list the apps found."""
    from .connecting import Connection, list_apps

    if app:
        return await Connection(env, app, dry_run).connect(profile, search, move)
    if move or profile is not None or search is not None:
        raise click.UsageError("Name an APP. `hostcore connect` alone lists those that are here.")
    return list_apps(env)


@click.command(epilog=_APPS)
@click.argument("app", type=click.Choice(APP_NAMES), metavar="APP")
# So that the line that connected an app, with one word changed, disconnects it.
@click.option("--profile", hidden=True, expose_value=False)
@click.option("--move", "--search", is_flag=True, hidden=True, expose_value=False)
@_dry_run_option
@env_command
def disconnect(env: Env, app: str, dry_run: bool) -> Output:
    """Undo all that `connect` has done to an app's configuration, and keep later edits."""
    from .connecting import Connection

    return Connection(env, app, dry_run).disconnect()
