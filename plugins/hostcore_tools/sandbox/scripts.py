"""The `ScriptSandbox` service, with which another plugin runs a script in the sandbox."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import Tool, ToolContext

from . import host, script
from .bubblewrap import ExtraMounts

if TYPE_CHECKING:
    from hostcore import Env

_TRIAL = ("--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc")


class Scripts:
    """An Env's `ScriptSandbox`."""

    def __init__(self, env: Env) -> None:
        self._env = env

    @cached_property
    def works(self) -> bool:
        """Listings ask, so this starts bubblewrap alone and no worker."""
        try:
            program = host.ConfinedCall(self._env, Tool("trial", script.run)).program
            command = [program, *_TRIAL, "--", program, "--version"]
            done = subprocess.run(command, input=b"", capture_output=True, env={}, cwd="/")
        except (host.NoSandboxError, OSError):
            return False
        return not done.returncode

    async def run(
        self,
        command: Sequence[str],
        mounts: Mapping[str, Path],
        variables: Mapping[str, str],
        context: ToolContext,
        name: str,
    ) -> tuple[int, str]:
        program, *words = command
        readable = []
        if program == "python":
            program = sys.executable
        elif program == "node" and (found := host.program_outside(self._env, program)):
            # A version manager keeps it in the home folder, with the libraries that it loads.
            program = str(file := Path(found).resolve())
            readable = [file, file.parent.with_name("lib")]
        tool = Tool(name, script.run, raw=True)
        args = {"command": [program, *words], "variables": variables}
        extras = ExtraMounts(mounts, readable)
        status, output = await host.run_confined(self._env, tool, args, context, extras)
        return int(status), str(output)
