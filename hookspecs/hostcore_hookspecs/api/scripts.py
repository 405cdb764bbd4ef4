"""Running a script in the sandbox, for a tool that must first decide what to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .tools import ToolContext

__all__ = ["ScriptSandbox"]


class ScriptSandbox(Protocol):
    """A service of the `tools` plugin: `env.service(ScriptSandbox, None)`."""

    @property
    def works(self) -> bool:
        """Whether a sandbox can be made here. It blocks when it is first asked."""

    async def run(
        self,
        command: Sequence[str],
        mounts: Mapping[str, Path],
        variables: Mapping[str, str],
        context: ToolContext,
        name: str,
    ) -> tuple[int, str]:
        """Run `command` in the project, during a call of the tool `name`; give status and output.

        `mounts` are read-only folders, by their place in the sandbox. The programs `python` and
        `node` are made available there, wherever they are installed.
        """
