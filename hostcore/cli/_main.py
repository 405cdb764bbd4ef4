"""The `hostcore` program: its options, its commands, and how it fails."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path
from typing import NoReturn

import click
from click.exceptions import NoArgsIsHelpError

from hostcore import __version__, _shield, stdout
from hostcore._listeners import log
from hostcore.host_commands import HOST_COMMANDS
from hostcore.text import did_you_mean, inert
from hostcore_hookspecs.errors import HostcoreError
from hostcore_hookspecs.records import DEFAULT_COMMAND

from ._commands import Session, format_option, verbose_option
from ._output import make_way, style, width_of, wrapped
from ._plugins import plugins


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
    found = () if session.only_help else session.boot.registry.plugins
    inactive = ", ".join(f"{p.name} ({p.status})" for p in found if p.status != "active")
    return inert(inactive and f" Not active, as `hostcore plugins` explains: {inactive}.")


def _set_directory(context: click.Context, _: object, value: Path | None) -> None:
    context.ensure_object(Session).directory = value


@click.group(
    "hostcore",
    cls=_Program,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "-C",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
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
    if context.invoked_subcommand is None:
        session = context.ensure_object(Session)
        if default := session.command(DEFAULT_COMMAND):
            context.invoke(default, output_format=output_format)
        else:
            states = (f"{p.name} is {p.status}." for p in session.boot.registry.plugins if p.reason)
            click.echo(inert("\n".join([context.get_help(), "", *states])))
    elif output_format == "json":
        context.fail(
            f"Write --format after the command: {context.invoked_subcommand} --format json"
        )


class _Diagnostics(logging.Handler):
    """The log handler that shows warnings and errors on stderr."""

    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self._verbose = verbose

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error and self._verbose:
            import traceback

            click.echo(inert("".join(traceback.format_exception(error))), err=True, nl=False)
        if record.levelno >= logging.WARNING:
            fatal = record.levelno == logging.CRITICAL
            label, colour = ("error:", "red") if fatal else ("warning:", "yellow")
            text = f"{record.getMessage()} {self._cause(error)}".strip()
            lines = wrapped(f"{label} {inert(text)}", width_of(sys.stderr))
            click.echo(make_way() + style(label, fg=colour) + lines.removeprefix(label), err=True)

    def _cause(self, error: BaseException | None) -> str:
        if error is None or isinstance(error, HostcoreError):
            return str(error or "")
        hint = "" if self._verbose else " (--verbose shows where)"
        return f"{type(error).__name__}: {error}{hint}"


def main() -> NoReturn:
    arguments = sys.argv[1:]
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    only_help = "--help" in own or "-h" in own or "_HOSTCORE_COMPLETE" in os.environ
    stdout.own_process()
    _shield.own_process()
    # On the root logger, so that libraries' tracebacks are held back as ours are.
    logging.getLogger().addHandler(_Diagnostics(verbose="--verbose" in own))
    log.setLevel(logging.DEBUG)
    try:
        program(prog_name="hostcore", obj=Session(only_help))
    except Exception:
        log.critical("", exc_info=True)
    sys.exit(1)
