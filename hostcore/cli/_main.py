"""The `hostcore` program: its options, its one command of its own, and how it fails."""

import io
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import click
from click.exceptions import NoArgsIsHelpError

from hostcore import __version__, _shield
from hostcore._env.env import Env
from hostcore._listeners import log
from hostcore.host_commands import HOST_COMMANDS
from hostcore.paths import typed
from hostcore.text import did_you_mean, inert, normalise
from hostcore_hookspecs.declarations import headline
from hostcore_hookspecs.errors import HostcoreError, NotFoundError, PolicyError
from hostcore_hookspecs.records import DEFAULT_COMMAND

from ._commands import (
    CatalogGroup,
    Session,
    before_exit,
    env_command,
    format_option,
    session_command,
    verbose_option,
)
from ._output import Listing, Output, make_way, style, width_of, wrapped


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


@plugins.command("enable", help="Load the plugin NAME from now on.")
@click.argument("name")
@click.option(
    "--scope",
    type=click.Choice(["user", "local"]),
    help="Everywhere, or for this project alone. By default, where it is set already, else user.",
)
@session_command
def switch(session: Session, name: str, scope: str | None) -> Output:
    # Only overlays are imported, so this works whatever the plugin does when it is.
    boot, on = session.early_boot(), click.get_current_context().info_name == "enable"
    plugin = boot.registry.named(normalise(name))
    if plugin is None:
        near = did_you_mean(name, (plugin.name for plugin in boot.registry.plugins))
        raise NotFoundError(f"No plugin is named {name!r}; `hostcore plugins` lists them.{near}")
    if plugin.root == "overlay" and not on:
        raise PolicyError(
            f"{plugin.name} is an overlay, which no setting switches off. To remove it, uninstall "
            f"{plugin.candidate.distribution}."
        )
    if (plugin.is_always_on or plugin.key in boot.required) and not on:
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


_DISABLE = "Stop loading the plugin NAME."
plugins.add_command(click.Command("disable", None, switch.callback, switch.params, _DISABLE))


class _Program(click.Group):
    """The host's commands and the plugins', each imported only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*HOST_COMMANDS, *ctx.ensure_object(Session).summaries()} - {DEFAULT_COMMAND})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in HOST_COMMANDS:
            return plugins
        session = ctx.ensure_object(Session)
        command = session.command(cmd_name)
        if command is None and not ctx.resilient_parsing:
            near = did_you_mean(cmd_name, self.list_commands(ctx))
            ctx.fail(f"No such command {cmd_name!r}.{near}{_inactive(session)}")
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            lines = wrapped(f"Error: {inert(error.format_message())}", width_of(sys.stderr))
            raise click.UsageError(lines.removeprefix("Error:").lstrip(), error.ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = sorted({**ctx.ensure_object(Session).summaries(), **HOST_COMMANDS}.items())
        with formatter.section("Commands"):
            formatter.write_dl([(inert(name), inert(text)) for name, text in rows if text])


def _inactive(session: Session) -> str:
    found = () if session.only_help else session.booted.registry.plugins
    inactive = ", ".join(f"{p.name} ({p.status})" for p in found if p.status != "active")
    return inert(inactive and f" Not active, as `hostcore plugins` explains: {inactive}.")


def _set_directory(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        folder = click.Path(exists=True, file_okay=False, path_type=Path)
        context.ensure_object(Session).directory = Path(folder(typed(value), option, context))


@click.group(
    "hostcore",
    cls=_Program,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "-C",
    metavar="DIR",
    type=click.Path(file_okay=False),
    is_eager=True,
    expose_value=False,
    callback=_set_directory,
    help="Use DIR as the project.",
)
@format_option
@verbose_option
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def program(context: click.Context, output_format: str) -> None:
    """The registry of what an LLM agent may use. Alone, shows this project's catalog."""
    if (name := context.invoked_subcommand) is None:
        session = context.ensure_object(Session)
        if default := session.command(DEFAULT_COMMAND):
            context.invoke(default, output_format=output_format)
        else:
            found = session.booted.registry.plugins
            states = [f"{p.name} is {p.status}." for p in found if p.status != "active"]
            click.echo(inert("\n".join([context.get_help(), "", *states])))
    elif output_format == "json":
        context.fail(f"Write --format after the command: {name} --format json")


class _Diagnostics(logging.Handler):
    """The log handler that shows warnings and errors on stderr."""

    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self._verbose = verbose

    def emit(self, record: logging.LogRecord) -> None:
        from hostcore.masking import masked

        error = record.exc_info[1] if record.exc_info else None
        if error and self._verbose:
            import traceback

            trace = masked("".join(traceback.format_exception(error)), ())
            click.echo(inert(trace), err=True, nl=False)
        if record.levelno >= logging.WARNING:
            fatal = record.levelno == logging.CRITICAL
            label, colour = ("error:", "red") if fatal else ("warning:", "yellow")
            cause, hint = str(error or ""), "" if self._verbose else " (--verbose shows where)"
            if error and not isinstance(error, HostcoreError):
                cause = f"{type(error).__name__}: {error}{hint}"
            text = f"{record.getMessage()} {cause}".strip()
            lines = wrapped(f"{label} {inert(masked(text, ()))}", width_of(sys.stderr))
            click.echo(make_way() + style(label, fg=colour) + lines.removeprefix(label), err=True)


def main() -> NoReturn:
    arguments = sys.argv[1:]
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    only_help = "--help" in own or "-h" in own or "_HOSTCORE_COMPLETE" in os.environ
    for stream in (sys.stdin, sys.stdout, sys.stderr) if os.name == "nt" else ():
        if isinstance(stream, io.TextIOWrapper):  # A pipe would get a code page, and CRLF.
            newline = None if stream is sys.stdin else "\n"
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline=newline)
    _shield.own_process()
    # On the root logger, so that libraries' tracebacks are held back as ours are.
    logging.getLogger().addHandler(_Diagnostics(verbose="--verbose" in own))
    log.setLevel(logging.DEBUG)
    status: Any = 1
    try:
        # Given none, click would expand variables and globs in the arguments on Windows.
        program(arguments, prog_name="hostcore", obj=Session(only_help))
    except SystemExit as end:
        status = end.code
    except Exception:
        log.critical("", exc_info=True)
    for step in before_exit:
        step(status if isinstance(status, int) else int(status is not None))
    sys.exit(status)
