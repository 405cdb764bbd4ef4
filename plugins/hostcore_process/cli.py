"""`hostcore exec`."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hostcore import ExecutableNotFoundError, ProcessError
from hostcore.cli import Output, env_command

if TYPE_CHECKING:
    from hostcore import ChildProcess, Env

_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def _explicit(_: click.Context, __: object, pairs: Sequence[str]) -> dict[str, str]:
    values = {}
    for name, has_value, value in (pair.partition("=") for pair in pairs):
        if not name or not (has_value or name in os.environ):
            raise click.BadParameter(f"{name!r} is not a variable that is set. Write NAME=VALUE.")
        values[name] = value if has_value else os.environ[name]
    return values


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--inherit", is_flag=True, help="Pass every variable that is not blocked.")
@click.option("--allow", multiple=True, metavar="NAME", help="Pass this variable or glob too.")
@click.option(
    "--env",
    "-e",
    "explicit",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=_explicit,
    help="Set a variable, by default to its present value.",
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@env_command
async def execute(
    env: Env, command: Sequence[str], inherit: bool, allow: Sequence[str], explicit: dict[str, str]
) -> Output:
    """Run COMMAND with only the allowed variables.

    Gives its exit status, and ends whatever it leaves running.
    """
    with _signals_passed_on() as pass_to:
        try:
            child = await env.spawn(
                command,
                cwd=Path.cwd(),
                env=explicit,
                allow=allow,
                inherit=inherit,
                interactive=True,
                pass_fds=_inherited_descriptors(),
            )
        except ProcessError as error:
            status = 127 if isinstance(error, ExecutableNotFoundError) else 126
            return Output(None, "", note=f"error: {error}", status=status)
        pass_to(child)
        await child.wait()
        code, name, _ = await child.kill()
    if name:
        code = 128 + int(getattr(signal, name, name.removeprefix("SIG")))
    return Output(None, "", status=code or 0)


# The command's own output is all that there is to print.
execute.params = [option for option in execute.params if option.name != "output_format"]
assert execute.callback
execute.callback = partial(execute.callback, output_format="text")


def _inherited_descriptors() -> list[int]:
    """What the shell opened for the command, as in `3<file` and `<(other)`."""
    found = []
    for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def _signals_passed_on() -> Iterator[Callable[[ChildProcess], None]]:
    """Forward signals to the command, except the keyboard's, which it gets from the terminal."""
    target: ChildProcess | None = None
    early: list[int] = []

    def handle(number: int, _: object) -> None:
        if target is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and _is_in_foreground()):
            target.send_signal(number)

    def pass_to(child: ChildProcess) -> None:
        nonlocal target
        target = child
        for number in early:
            child.send_signal(number)

    # What we were told to ignore, as by nohup, the command must ignore too.
    wanted = [s for s in signal.Signals if s.name in _PASSED_ON]
    heeded = [s for s in wanted if signal.getsignal(s) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield pass_to
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
