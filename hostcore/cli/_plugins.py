"""`hostcore plugins`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from hostcore.text import did_you_mean, normalise
from hostcore_hookspecs.declarations import headline
from hostcore_hookspecs.errors import NotFoundError, PolicyError

from ._commands import CatalogGroup, Session, env_command, session_command
from ._output import Listing, Output

if TYPE_CHECKING:
    from hostcore._env.env import Env


_scope = click.option(
    "--scope",
    type=click.Choice(["user", "local"]),
    help="Everywhere, or for this project alone. By default, where it is set already, else user.",
)


class _Group(CatalogGroup):
    """The `plugins` group, which a plugin's command named `plugins NAME` joins."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *ctx.ensure_object(Session).summaries("plugins")})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        own = self.commands.get(cmd_name)
        return own or ctx.ensure_object(Session).command(f"plugins {cmd_name}")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        _, command, rest = super().resolve_command(ctx, args)
        return args[0] if command else None, command, rest


@click.group("plugins", cls=_Group)
def plugins() -> None:
    """List, switch, write and check plugins."""


def _detail(row: Mapping[str, Any]) -> object:
    return (row["reason"] or "").split("failed to load: ")[-1] or headline(row["contributions"])


@plugins.command("list")
@env_command
def list_plugins(env: Env) -> Listing:
    """Show each plugin's origin, status and contributions."""
    rows = [
        {**plugin._asdict(), "origin": plugin.distribution or plugin.file}
        for plugin in env.plugins()
    ]
    for row in rows:
        del row["load_seconds"]
    return Listing(rows, ["name", "distribution", "version", "root", "status", ("gives", _detail)])


def _switch(session: Session, name: str, on: bool, scope: str | None) -> Output:
    """Imports overlays only, so it works whatever the plugin does when it is imported."""
    boot = session.early_boot()
    plugin = boot.registry.named(normalise(name))
    if plugin is None:
        near = did_you_mean(name, (plugin.name for plugin in boot.registry.plugins))
        raise NotFoundError(f"No plugin is named {name!r}; `hostcore plugins` lists them.{near}")
    if plugin.root == "overlay" and not on:
        raise PolicyError(
            f"{plugin.name} is an overlay, which no setting switches off. To remove it, uninstall "
            f"{plugin.candidate.distribution}."
        )
    if plugin.is_always_on and not on:
        raise PolicyError(f"Policy depends on {plugin.name}, so no setting switches it off.")
    if on and plugin.status == "denied":
        raise PolicyError(f"The plugin {plugin.name!r} is {plugin.reason}. Ask its maintainers.")
    written = boot.store.get("plugins")
    keys = written if isinstance(written, dict) else ()
    spellings = [key for key in keys if normalise(key) == plugin.key]
    with boot.store:
        for key in spellings or [plugin.name]:
            boot.store.set(("plugins", key), on, scope=scope)
    state = "enabled" if on else "disabled"
    note = "" if boot.switches()[plugin.key] is on else "A later layer overrides that here."
    return Output({"name": plugin.name, "enabled": on}, f"{plugin.name} is {state}.", note=note)


@plugins.command()
@click.argument("name")
@_scope
@session_command
def enable(session: Session, name: str, scope: str | None) -> Output:
    """Load the plugin NAME from now on."""
    return _switch(session, name, True, scope)


@plugins.command()
@click.argument("name")
@_scope
@session_command
def disable(session: Session, name: str, scope: str | None) -> Output:
    """Stop loading the plugin NAME."""
    return _switch(session, name, False, scope)
