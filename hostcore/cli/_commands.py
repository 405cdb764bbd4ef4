"""What commands are made with: one run's session, and the decorators that give a command an Env."""

import asyncio
import atexit
import inspect
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Any, cast

import click

from hostcore._env import boot as booting
from hostcore._env.boot import Boot
from hostcore._env.env import Env, boot, start
from hostcore._loading.discovery import Candidate, Index, mentions
from hostcore._settings.store import SettingsStore
from hostcore.paths import find_project
from hostcore.stdout import stdout_to_stderr
from hostcore_hookspecs.api import YIELDED_CLAIMS
from hostcore_hookspecs.errors import HostcoreError
from hostcore_hookspecs.hooks import resolve
from hostcore_hookspecs.policy import PolicySource
from hostcore_hookspecs.records import Command

from ._output import Output

before_exit: list[Callable[[int], None]] = []
"""What the program calls with its exit status, once it has printed everything."""


@contextmanager
def _without_input() -> Iterator[None]:
    """Standard input is the command's: a plugin that loads, and any child of it, finds it empty."""
    if sys.__stdin__ is None:
        yield
        return
    saved = os.dup(0)
    try:
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        yield
    finally:
        os.dup2(saved, 0)
        os.close(saved)


class Session:
    """One run of the program: its project, and a boot that is done once and only if needed."""

    def __init__(self, only_help: bool = False) -> None:
        self.directory: Path | None = None
        self.only_help = only_help
        self.command_owner: str | None = None
        self.failure: HostcoreError | None = None
        self._begun: Boot | None = None

    @property
    def project(self) -> Path:
        try:
            return booting.project_folder(self.directory or find_project(Path.cwd()))
        except FileNotFoundError:
            raise HostcoreError("The working directory is gone. Change it, or use -C.") from None

    def early_boot(self) -> Boot:
        """A boot that has imported the overlays and no other plugin, for the caller to keep."""
        begun, self._begun = self._begun, None
        with _without_input():
            return begun or boot(self.project, {"lazy": True, "client_name": "cli"})

    @cached_property
    def booted(self) -> Boot:
        with _without_input():
            return self.early_boot().complete()

    async def open(self) -> Env:
        env = await start(self.booted, self.early_boot)
        owner = env._registry.named(self.command_owner or "")
        if owner and owner.status != "active":
            await env.close()
            raise owner.error or HostcoreError(
                f"This command's plugin, {owner.name!r}, {owner.reason}. See `hostcore plugins`."
            )
        return env

    @cached_property
    def commands(self) -> dict[str, tuple[str, Command]]:
        """The plugins' commands by name, each with its plugin's name."""
        try:
            # Help must not wait for plugins that add no command.
            booted = boot(self.project, {}, _with_commands) if self.only_help else self.booted
            if self.only_help:
                booted.complete(check_values=False, check_requires=False)
        except HostcoreError as error:
            # Help and `doctor` must work when start-up does not. Opening an Env fails again.
            self.failure = error
            booted = _bare_boot()
        return {record.name: (p.key, record) for p, record in booted.registry.records("command")}

    def command(self, name: str) -> click.Command | None:
        """A plugin's command, such as `tools` or `plugins new`. This imports its plugin."""
        found = None if self.only_help else self._built_in_command(name)
        if not (found := found or self.commands.get(name)):
            if self.failure:
                raise self.failure
            return None
        self.command_owner, record = found
        return cast(click.Command, resolve(record.command))

    def _built_in_command(self, name: str) -> tuple[str, Command] | None:
        """Found before any package runs, since one that hangs is what `doctor` must report."""
        with suppress(HostcoreError):
            self._begun = self.early_boot()
            for plugin in self._begun.registry.active():
                if plugin.root == "built-in":
                    plugin.declare()
                    for record in plugin.records("command"):
                        if record.name == name and ("command", name) not in YIELDED_CLAIMS:
                            return plugin.key, record
        return None

    def summaries(self, group: str = "") -> dict[str, str]:
        """The help lines of the plugins' commands in a group, or at the top."""
        names = ((*name.rpartition(" "), record) for name, (_, record) in self.commands.items())
        return {name: record.summary for above, _, name, record in names if above == group}


def _bare_boot() -> Boot:
    return boot(None, {"settings_dir": None}, booting.only("built-in"), governed=False).complete()


def read_policy(file: Path) -> PolicySource:
    """`env.policy.read`, which works also while the policy in force stops start-up."""
    return _bare_boot().policies.read(file)


def _with_commands(candidates: Sequence[Candidate], index: Index) -> list[Candidate]:
    def has_commands(candidate: Candidate) -> bool:
        if manifest := index.get(candidate):
            return "hostcore_commands" in manifest.hooks
        return mentions(candidate.target, "hostcore_commands")

    return [c for c in candidates if c.root in ("built-in", "overlay") or has_commands(c)]


format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Print text for people, or JSON alone.",
)


# `main` acts on it, since plugins load, and may fail, before click reaches a command's options.
verbose_option = click.option(
    "--verbose", is_flag=True, expose_value=False, help="Show tracebacks."
)


def session_command(function: Callable[..., Output | None]) -> Callable[..., None]:
    """Give a command the `Session` and `--format`, and print the `Output` that it returns."""

    @wraps(function)
    def run(output_format: str, **arguments: Any) -> None:
        context = click.get_current_context()
        as_json = output_format == "json"
        with stdout_to_stderr() if as_json else nullcontext():
            output = function(context.ensure_object(Session), **arguments)
        if output is not None:
            output.show(as_json)
            context.exit(output.status)

    return format_option(verbose_option(run))


def data_command(function: Callable[..., Output | None]) -> Callable[..., None]:
    """Give `--format` to a command that opens no Env, or opens one itself with `open_env`."""
    return session_command(wraps(function)(lambda _, **arguments: function(**arguments)))


def _session() -> Session:
    return click.get_current_context().ensure_object(Session)


def project_folder() -> Path:
    """The running command's project, for a command that opens no Env."""
    return _session().project


async def open_env() -> Env:
    """Open the Env of the running command's project. The caller owes its `close`."""
    return await _session().open()


def open_settings() -> SettingsStore:
    """The project's settings without an Env. They open even with a wrong value, to mend it."""
    return _session().early_boot().complete(check_values=False).store


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio answers Ctrl-C by cancelling this task, which code that blocks never notices."""
    task, cancel, process = asyncio.current_task(), signal.getsignal(signal.SIGINT), os.getpid()
    if not isinstance(cancel, partial):  # Not asyncio's: ignored, or on another thread.
        yield
        return

    def interrupt(number: int, frame: Any) -> None:
        if asyncio.current_task() is task:
            raise KeyboardInterrupt
        cancel(number, frame)

    def end(number: int, frame: Any) -> None:
        """Close as at Ctrl-C, so that what ran is recorded, and then die of the signal."""
        signal.signal(number, signal.SIG_DFL)
        if os.getpid() != process:  # A tool's fork, such as a pool's worker.
            signal.raise_signal(number)
        atexit.register(signal.raise_signal, number)
        loop.call_later(5, signal.raise_signal, number)  # A tool may refuse to stop.
        interrupt(number, frame)

    with suppress(NotImplementedError):  # So that the loop wakes, whichever thread is signalled.
        (loop := asyncio.get_running_loop()).add_signal_handler(signal.SIGINT, lambda: None)
    with ExitStack() as undo:
        undo.callback(signal.signal, signal.SIGINT, cancel)
        signal.signal(signal.SIGINT, interrupt)
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) == signal.SIG_DFL:
                undo.callback(signal.signal, number, signal.signal(number, end))
        yield


def env_command(function: Callable[..., Any]) -> Callable[..., None]:
    """Give a command, sync or async, the project's Env as its first argument, and `--format`.

    The `Output` that it returns is printed once the Env has closed, so that a failed save is never
    reported as a success. Put this decorator below click's.
    """

    @wraps(function)
    def run(session: Session, /, **arguments: Any) -> Any:
        async def use_env() -> Any:
            with _interruptible():
                async with await session.open() as env:
                    result = function(env, **arguments)
                    return await result if inspect.isawaitable(result) else result

        return asyncio.run(use_env())

    return session_command(run)


class Number(click.ParamType):  # type: ignore[type-arg]  # Generic only in later clicks.
    """An option's number, whole if `least` is. click's ranges print formulas, and admit NaN."""

    name = "number"

    def __init__(self, least: float, most: int = 10**9) -> None:
        self._least, self._most = least, most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        kind = type(self._least)
        with suppress(ValueError):
            if self._least <= kind(value) <= self._most:
                return kind(value)
        noun = "whole number" if kind is int else "number"
        reason = f"Give a {noun} from {self._least} to {self._most:,}, not {value!r}."
        raise click.BadParameter(reason, ctx, param)


class CatalogGroup(click.Group):
    """A group that runs its `default_command` when no command follows."""

    default_command = "list"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        only_options = not args or (args[0].startswith("-") and args[0] not in ("-h", "--help"))
        if only_options and not ctx.resilient_parsing:
            args = [self.default_command, *args]
        return super().parse_args(ctx, args)
