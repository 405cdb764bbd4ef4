"""`hostcore mcp`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from hostcore import NotFoundError, SettingsError
from hostcore.cli import CatalogGroup, Listing, Output, env_command, waiting
from hostcore.paths import absolute
from hostcore.text import count
from hostcore_hookspecs.api.apps import APP_NAMES, Apps
from hostcore_hookspecs.api.devkit import SettingsAdvice

if TYPE_CHECKING:
    from hostcore import Env

_ADDRESS = re.compile(r"\S*://|[\w.-]+:\d+(/|$)")
_NO_SERVERS = (
    "No MCP servers. Add one with `hostcore mcp add`, or find your other apps' with "
    "`hostcore mcp import`."
)
_NOTES = "hostcore_mcp.notes"
_ALSO_SERVERS_OPTIONS = ("--", "-e", "--env", "-H", "--header", "--cwd", "--type")

_scope_option = click.option(
    "--scope",
    type=click.Choice(["user", "local"]),
    default="user",
    help="Save for every project (user, the default) or for this one (local).",
)
_replace_option = click.option("--replace", is_flag=True, help="Replace a server of the same name.")


@click.group(cls=CatalogGroup)
def mcp() -> None:
    """List, add, import and sign in to MCP servers."""


@mcp.command("list")
@click.option("--refresh", is_flag=True, help="Start each server, and list its tools afresh.")
@env_command
async def list_servers(env: Env, refresh: bool) -> Listing:
    """List the servers and their states. Without --refresh, none is started."""
    if refresh:
        from .health import connect_all

        with waiting("Starting the servers"):
            servers = await connect_all(env)
    else:
        servers = env.mcp_status()
    advice = env.service(SettingsAdvice, None)
    reasons = [server.reason for server in servers if server.reason]
    notes = [*reasons, *(advice.misspelt("mcp") if advice else ())]
    return Listing(
        [server._asdict() for server in servers],
        ["name", "state", "tools", "transport", "origin", "target"],
        when_empty="\n".join([*notes, _NO_SERVERS]),
        note="\n".join(notes),
        status=int(refresh and any(server.state == "failed" for server in servers)),
    )


class _AddCommand(click.Command):
    """A command that minds which of its words may have been meant for the server's own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        hint = "If it is the server's own, put -- before the server's command."
        taken, is_inside = self._taken_from_command(args)
        if is_inside and not ctx.resilient_parsing:
            raise click.UsageError(f"{taken[0]} stands inside the command. {hint}", ctx)
        ctx.meta[_NOTES] = [f"{word} is taken as hostcore's. {hint}" for word in taken]
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None

    def _taken_from_command(self, args: list[str]) -> tuple[list[str], bool]:
        """Our options that follow the start of a command, and whether more of it follows one."""
        options = [each for each in self.params if isinstance(each, click.Option)]
        with_value = {name for each in options if not each.is_flag for name in each.opts}
        positionals: list[str] = []
        taken, is_inside, words = [], False, iter(args)
        for word in words:
            name = word.partition("=")[0] if word.startswith("--") else word[:2]
            has_begun = len(positionals) > 1 and not _ADDRESS.match(positionals[1])
            if has_begun and name in _ALSO_SERVERS_OPTIONS:
                taken.append(name)
            if word == "--":
                break
            if word in with_value:
                next(words, None)
            elif not word.startswith("-"):
                positionals.append(word)
                is_inside |= bool(taken)
        return list(dict.fromkeys(taken)), is_inside


@mcp.command(cls=_AddCommand)
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND [ARGS]...")
@click.option("-e", "--env", "variables", multiple=True, help="NAME=VALUE, or NAME to pass it on.")
@click.option("-H", "--header", "headers", multiple=True, help="'Name: value' for a URL.")
@click.option("--cwd", help="The command's folder, such as '${project}'.")
@click.option("--type", "transport", type=click.Choice(["http", "sse"]), help="A URL's transport.")
@click.option("--trust-hints", is_flag=True, help="Take its read-only tools to be safe.")
@_scope_option
@_replace_option
@env_command
async def add(
    env: Env,
    name: str,
    target: tuple[str, ...],
    variables: tuple[str, ...],
    headers: tuple[str, ...],
    cwd: str | None,
    transport: str | None,
    trust_hints: bool,
    scope: str,
    replace: bool,
) -> Output:
    """Add a server by its URL, or by the command that starts it.

    Write a credential as '${VARIABLE}' to keep it out of the settings file.
    """
    from .adding import add_server, approval_note, described

    entry: dict[str, Any] = {"url": target[0], "args": list(target[1:])}
    guesses = list(click.get_current_context().meta[_NOTES])
    if not _ADDRESS.match(target[0]):
        words = list(target if cwd else map(_anchored, target))
        entry = {"command": words[0], "args": words[1:]}
        if paths := [word for word, saved in zip(target, words, strict=True) if word != saved]:
            guesses.append(
                f"Taken for paths from here, and made absolute: {', '.join(paths)}. "
                "With --cwd, every word is saved as it is."
            )
    entry |= {
        "env": _once_each(map(_variable, variables), "--env"),
        "headers": _once_each(map(_header, headers), "--header"),
        "cwd": cwd and (cwd if cwd.startswith("${") else str(absolute(cwd))),
        "type": transport,
        "trust_hints": trust_hints,
    }
    entry = {key: value for key, value in entry.items() if value}
    action, notes = await add_server(env, name, entry, scope, replace)
    notes = [*guesses, *notes]
    approval = [] if trust_hints else [approval_note(name)]
    return Output(
        {"name": name, "origin": scope, "action": action, "notes": notes},
        f"{action.capitalize()} {name}: {described(entry)}",
        note="\n".join([*notes, *approval, f"To try it: hostcore mcp refresh {shlex.quote(name)}"]),
    )


def _anchored(word: str) -> str:
    """`word`, made absolute if it is a path from here, since the server starts elsewhere."""
    is_path = os.path.dirname(word) or "." in word
    is_relative = is_path and not os.path.isabs(word) and os.path.exists(word)
    return os.path.abspath(word) if is_relative else word


def _once_each(pairs: Iterable[tuple[str, str]], option: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise click.BadParameter(f"{name} has two values. Give one.", param_hint=option)
    return values


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not (name if has_value else name.isidentifier()):
        raise click.BadParameter("Write it as NAME=VALUE, or NAME.", param_hint="--env")
    return name, value if has_value else f"${{{name}}}"


def _header(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w-]+)[:=]\s*(.*)", text)):
        raise click.BadParameter("Write it as 'Name: value'.", param_hint="--header")
    return match[1], match[2]


@mcp.command()
@click.argument("name")
@click.option("--scope", type=click.Choice(["user", "local"]), help="Only from these settings.")
@env_command
async def remove(env: Env, name: str, scope: str | None) -> Output:
    """Remove a server from your settings, with its login."""
    from . import server_pool
    from .settings import layers_with

    env.service(server_pool).named(name)
    layers = layers_with(env, name)
    chosen = [layer for layer in ([scope] if scope else ["local", "user"]) if layer in layers]
    if scope and not chosen:
        raise NotFoundError(f"The {scope} settings have no server {name!r}. Leave out --scope.")
    others = [layer for layer in layers if layer not in chosen]
    rest = (
        f"The {' and '.join(others)} settings have a server {name!r}. To switch it off: "
        f"hostcore mcp disable {shlex.quote(name)}"
    )
    if not chosen:
        raise SettingsError(rest)
    if not others:
        await env.mcp_logout(name)
    for layer in chosen:
        env.settings_store.unset(("mcp", name), scope=layer)
    return Output({"name": name, "scopes": chosen}, f"Removed {name}.", note=rest if others else "")


@mcp.command("import")
@click.argument("file", required=False, type=click.Path(dir_okay=False))
@click.option("--all", "is_all", is_flag=True, help="Take those in all your apps' usual places.")
@_scope_option
@_replace_option
@click.option("--dry-run", is_flag=True, help="Show what would be added, and save nothing.")
@env_command
async def import_servers(
    env: Env, file: str | None, is_all: bool, scope: str, replace: bool, dry_run: bool
) -> Output:
    """Take the servers in another app's FILE. Without one, list those in the usual places."""
    from .adding import Import, list_app_servers

    if file is None and not is_all:
        return list_app_servers(env)
    if file is not None and is_all:
        raise click.UsageError("Give a FILE or --all, not both.")
    if file is not None and absolute(file).is_dir():
        raise click.BadParameter(f"{absolute(file)} is a folder.", param_hint="FILE")
    run = Import(env, scope, replace, dry_run)
    await (run.take_all() if file is None else run.take(absolute(file)))
    return run.output()


@mcp.command()
@click.argument("app", type=click.Choice(APP_NAMES), metavar="APP")
@env_command
def export(env: Env, app: str) -> Output:
    """Print the entry that serves this catalog to an app.

    APP is claude-code, claude-desktop, cline, codex, cursor, gemini, opencode, vscode, windsurf
    or zed.
    """
    from .apps import as_text, table

    known = table()[app]
    entry = {known.section: {"hostcore": env.service(Apps).entry(app)}}
    file = env.folder / ".cursor/mcp.json" if app == "cursor" else known.files[0]
    note = f"Merge this into {file}, or let `hostcore connect {app}` write it."
    return Output(entry, as_text(entry), note=note)


@mcp.command()
@click.argument("name")
@env_command
async def login(env: Env, name: str) -> Output:
    """Sign in to a remote server in the browser."""
    from hostcore import OAuthFlows

    server = await env.mcp_login(
        name, open_url=lambda address: env.service(OAuthFlows).browse(address)
    )
    return Output(server._asdict(), f"Logged in to {name}: {count(server.tools or 0, 'tool')}.")


@mcp.command()
@click.argument("name")
@env_command
async def logout(env: Env, name: str) -> Output:
    """Revoke and delete a server's login."""
    had_login = await env.mcp_logout(name)
    text = f"Logged out of {name}." if had_login else f"No login is stored for {name}."
    return Output({"name": name, "logged_out": had_login}, text)
