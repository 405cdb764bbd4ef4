"""Child processes: their variables, their executables and their lifetime."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self

from ..errors import HostcoreError, NotFoundError

if TYPE_CHECKING:
    from asyncio import StreamReader, StreamWriter


__all__ = [
    "ChildProcess",
    "Executable",
    "ExecutableNotFoundError",
    "ProcessError",
    "ProcessExit",
    "ProcessExitedError",
    "ProcessMembers",
    "UnsafeArgumentError",
    "child_limits",
]

child_limits: dict[int, int] = {}
"""Children's soft limits by `resource.RLIMIT_*`: those from before a plugin raised the host's."""


class Executable(NamedTuple):
    """How to run the file at `path`: `command`, then `args`, with the variables in `env`."""

    command: str
    args: Sequence[str] = ()
    env: Mapping[str, str] = {}
    kind: Literal["native", "python-script", "node-script", "cmd-shim"] = "native"
    path: str = ""


class ProcessExit(NamedTuple):
    """How a process ended: with a `code`, or by a `signal` such as `"SIGTERM"`."""

    code: int | None
    signal: str | None
    stderr_tail: str

    def __str__(self) -> str:
        return f"was ended by {self.signal}" if self.signal else f"exited with status {self.code}"


class ProcessError(HostcoreError):
    """A child process cannot be started, used or ended."""


class ExecutableNotFoundError(ProcessError, NotFoundError):
    """No program has that name."""


class UnsafeArgumentError(ProcessError):
    """An argument cannot be given to a program as plain text."""


class ProcessExitedError(ProcessError):
    """A process that was needed has ended. The message quotes the end of `stderr_tail`."""

    def __init__(self, program: str, exit: ProcessExit) -> None:
        super().__init__(program, exit)
        self.program = program
        self.exit = exit
        self.code, self.signal, self.stderr_tail = exit

    def __str__(self) -> str:
        said = self.stderr_tail.strip()[-2000:]
        return f"{self.program} {self.exit}." + (f" Its stderr ended:\n{said}" if said else "")


class ChildProcess(Protocol):
    """A running program and all that it starts. Leaving `async with` kills that tree."""

    @property
    def pid(self) -> int:
        """The program's own process id."""

    @property
    def stdin(self) -> StreamWriter:
        """The stream behind `write`."""

    @property
    def stdout(self) -> StreamReader:
        """The stream behind `read`. A program whose output is not read is made to wait."""

    @property
    def stderr_tail(self) -> str:
        """The last 64 KiB of stderr, with the credentials that the program was given masked."""

    @property
    def exit(self) -> ProcessExit | None:
        """How the program ended; None while it runs."""

    async def write(self, data: bytes) -> None:
        """Send input, waiting while the pipe is full. `ProcessExitedError` if the program died."""

    def close_stdin(self) -> None:
        """End the input, after what has been written."""

    async def read(self, size: int = 65536) -> bytes:
        """Up to `size` bytes of output, as soon as there are any; empty at its end."""

    async def readline(self) -> bytes:
        """One line of output, up to 256 MiB, with its line end; empty at the output's end."""

    async def communicate(self, input: bytes = b"", *, check: bool = False) -> bytes:
        """Send all input, and give all output once the program has ended. Kills what it left."""

    async def wait(self, *, check: bool = False) -> ProcessExit:
        """Wait for the program. With `check`, any end but status 0 is a `ProcessExitedError`."""

    def send_signal(self, number: int) -> None:
        """Signal the program's process group, if it still runs."""

    async def kill(self, grace: float = 2.0) -> ProcessExit:
        """Send the tree SIGTERM, and SIGKILL after `grace` seconds. Returns when all is gone."""

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *error: object) -> None: ...


class ProcessMembers(Protocol):
    """The Env members of the `process` plugin. `platform` is a value of `sys.platform`."""

    def child_env(
        self,
        extra: Mapping[str, str] | None = None,
        *,
        allow: Iterable[str] = (),
        inherit: bool = False,
        base: Mapping[str, str] | None = None,
        blocklist: Iterable[str] | None = None,
        platform: str | None = None,
        configured: bool = True,
    ) -> dict[str, str]:
        """A child's variables, sorted: the allowed ones of `base` (the host's), then `extra`.

        `allow` adds names or globs. `inherit` passes everything but the blocklist, which
        `blocklist` replaces. Variables that load code, such as `PYTHONPATH`, pass only in `extra`.
        Without `configured`, the setting `child_env.allow` adds none. `HOSTCORE_POLICY`
        always passes.
        """

    def is_blocked(
        self, name: str, *, blocklist: Iterable[str] | None = None, platform: str | None = None
    ) -> bool:
        """Whether a variable is on the blocklist."""

    def looks_sensitive(self, name: str) -> bool:
        """Whether a variable's name suggests a credential. Good for a warning, and no more."""

    def resolve_executable(
        self,
        name: str | Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        platform: str | None = None,
    ) -> Executable:
        """Find a bare name in the absolute folders of `env`'s PATH, or a path from `cwd`."""

    def command_line(self, executable: Executable, args: Sequence[str] = ()) -> list[str] | str:
        """What `spawn` gives the system: a list, or for a `cmd-shim` one quoted string."""

    async def spawn(
        self,
        command: str | Path | Executable | Sequence[str | Path],
        args: Sequence[str | Path] = (),
        *,
        cwd: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        allow: Iterable[str] = (),
        inherit: bool = False,
        configured: bool = True,
        interactive: bool = False,
        pass_fds: Sequence[int] = (),
        on_stderr: Callable[[str], object] | None = None,
    ) -> ChildProcess:
        """Start a program, never through a shell, in `cwd` (by default the project).

        Its variables are `child_env(env, allow=, inherit=, configured=)`. An `interactive` one
        shares the host's standard streams and terminal, and has no pipes. Its tree ends at the
        latest when the Env closes or the host dies. `on_stderr` gets whole lines, masked as
        `stderr_tail` is.
        """

    def forward_signals(self, signals: Iterable[int] | None = None) -> Callable[[], None]:
        """Pass SIGINT, SIGTERM and SIGHUP to this Env's children, then handle them as before.

        Call it on the main thread. Gives the function that undoes it.
        """
