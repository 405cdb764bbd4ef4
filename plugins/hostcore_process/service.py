"""One Env's children."""

from __future__ import annotations

import asyncio
import errno
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import EnvClosedError, Executable, ProcessError, UnsafeArgumentError

from .child import Child
from .executables import Resolver
from .forwarding import Forwarder
from .shims import cmd_line
from .supervisor import GRACE_SECONDS
from .tree import Launch, Tree
from .variables import Variables, is_windows

if sys.platform == "win32":
    from .windows import JobTree as PlatformTree
else:
    from .posix import SupervisedTree as PlatformTree

if TYPE_CHECKING:
    from hostcore import Env

MEMBERS = (
    *("child_env", "is_blocked", "looks_sensitive"),
    *("resolve_executable", "command_line", "spawn", "forward_signals"),
)
_FIXES = {
    errno.ENOENT: "Check the interpreter that its first line names, and that line's ending.",
    errno.ENOEXEC: "If it is a script, give it a first line such as #!/bin/sh.",
    errno.E2BIG: "Pass large input through stdin or a file.",
}


class Processes(Variables):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._children: dict[Tree, Child] = {}
        self._starting: set[asyncio.Future[None]] = set()
        self.forward_signals = Forwarder(self._signal_all)

    def _folder(self, cwd: str | Path | None) -> Path:
        return self._env.folder / os.path.expanduser(cwd or "")

    def resolve_executable(
        self,
        name: str | Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        platform: str | None = None,
    ) -> Executable:
        # Path("./tool") forgets its dot, but is no bare name.
        spelt = name if isinstance(name, str) else str(self._folder(cwd) / name.expanduser())
        variables = os.environ if env is None else env
        return Resolver(variables, self._folder(cwd), is_windows(platform)).resolve(spelt)

    def command_line(self, executable: Executable, args: Sequence[str] = ()) -> list[str] | str:
        words = [executable.command, *executable.args, *args]
        if any("\0" in word for word in words):
            raise UnsafeArgumentError(f"An argument of {words[0]} holds NUL. Send it on stdin.")
        return cmd_line(words) if executable.kind == "cmd-shim" else words

    async def spawn(
        self,
        command: str | Path | Executable | Sequence[str | Path],
        args: Sequence[str | Path] = (),
        *,
        cwd: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        allow: Iterable[str] = (),
        inherit: bool = False,
        interactive: bool = False,
        pass_fds: Sequence[int] = (),
    ) -> Child:
        program, words = _program_and_arguments(command, args)
        folder = self._folder(cwd)
        if not os.path.isdir(folder):
            raise ProcessError(f"The folder {folder} does not exist, so nothing can start in it.")
        variables = self.child_env(env, allow=allow, inherit=inherit)
        if not isinstance(program, Executable):
            program = self.resolve_executable(program, env=variables, cwd=folder)
        line = self.command_line(program, words)
        if isinstance(line, list) and not os.path.isabs(line[0]):
            # A record made by hand: the system would take its bare name from the child's folder.
            line[:1] = self.command_line(
                self.resolve_executable(line[0], env=variables, cwd=folder)
            )
        if isinstance(line, str) and sys.platform != "win32":
            raise ProcessError(f"{program.command} is a batch file, which only Windows runs.")
        variables = dict(sorted({**variables, **program.env, **(env or {})}.items()))
        launch = Launch(line, variables, folder, interactive, pass_fds)
        return await self._start(program.path or program.command, launch)

    async def _start(self, path: str, launch: Launch) -> Child:
        if self._env.closed:
            raise EnvClosedError("This Env is closed, and starts no process. Open a new one.")
        tree = PlatformTree()
        settled = tree.loop.create_future()
        self._starting.add(settled)
        try:
            await tree.start(launch)
            child = Child(os.path.basename(path), tree, self.credentials(launch.variables))
            self._children[tree] = child
            tree.gone.add_done_callback(lambda _: self._children.pop(tree))
            await asyncio.shield(child.connect())
        except OSError as error:
            fix = _FIXES.get(error.errno or 0, "Check the file and the folder that it starts in.")
            raise ProcessError(f"{path} cannot be started ({error.strerror}). {fix}") from error
        except asyncio.CancelledError:
            tree.end(GRACE_SECONDS)
            raise
        finally:
            self._starting.discard(settled)
            settled.set_result(None)
        return child

    def _signal_all(self, number: int) -> None:
        for tree in list(self._children):
            tree.send_signal(number)

    async def close(self) -> None:
        self.forward_signals.undo()
        await asyncio.gather(*self._starting)
        kills = [child.kill() for child in self._children.values()]
        for outcome in await asyncio.gather(*kills, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome


def _program_and_arguments(
    command: str | Path | Executable | Sequence[str | Path], args: Sequence[str | Path]
) -> tuple[str | Path | Executable, list[str]]:
    if isinstance(args, str):
        raise ProcessError("No shell splits arguments here. Give them as a list.")
    if isinstance(command, str | Path | Executable):
        return command, [os.fspath(word) for word in args]
    if not command:
        raise ProcessError("The command is empty. Name a program.")
    return command[0], [os.fspath(word) for word in (*command[1:], *args)]
