"""Fresh Python processes, which start in an empty folder and find no code in the project."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

from hostcore import HostcoreError
from hostcore.paths import absolute, python_path

SECONDS = 60


class ChildError(HostcoreError):
    """A child process gave no answer."""


class Answer(NamedTuple):
    """The JSON `data` that a child printed, and its `stderr`."""

    data: Any
    stderr: str


def _variables(project: Path) -> dict[str, str]:
    """Ours, for a `python -P` that starts in another folder, and must find no project's code."""
    variables = {**os.environ, "PYTHONPATH": python_path(str(project))}
    if home := variables.get("HOSTCORE_HOME"):
        variables["HOSTCORE_HOME"] = str(absolute(home))
    return variables


class Children:
    """A runner of jobs in new Pythons. `folder` is their scratch folder until `with` ends."""

    def __init__(self, project: Path) -> None:
        self.project = project
        self._scratch = TemporaryDirectory(prefix="hostcore-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        self.variables = _variables(project)

    def __enter__(self) -> Children:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def call(self, job: Callable[..., Any], *arguments: object, **options: Any) -> Answer:
        """What `job(*arguments)`, sync or async, gives in a child. Both are JSON data."""
        order = json.dumps([job.__module__, job.__name__, arguments])
        return self.python("-X", "importtime", "-m", "hostcore_devkit.worker", order, **options)

    def python(
        self,
        *arguments: str,
        variables: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> Answer:
        """The JSON that Python prints when it is run with `arguments`."""
        # Files, since a process that a plugin leaves behind would hold a pipe open.
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            try:
                status = subprocess.run(
                    [sys.executable, "-P", *arguments],
                    cwd=cwd or self.folder,
                    env=variables or self.variables,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    timeout=SECONDS,
                ).returncode
            except subprocess.TimeoutExpired:
                raise ChildError(f"its process did not end within {SECONDS} s") from None
            stdout.seek(0)
            stderr.seek(0)
            printed, said = stdout.read(), stderr.read().decode(errors="replace")
        try:
            return Answer(json.loads(printed), said)
        except ValueError:
            lines = [line for line in said.splitlines() if not line.startswith("import time:")]
            last = f" ({lines[-1]})" if lines else ""
            raise ChildError(f"its process ended with status {status}{last}") from None
