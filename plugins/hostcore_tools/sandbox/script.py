"""Running a script and collecting its output. This is the worker's side, inside the sandbox."""

import os
import subprocess
from tempfile import TemporaryFile
from typing import Any

MAX_OUTPUT_BYTES = 1024 * 1024


def run(args: dict[str, Any], _context: object) -> list[Any]:
    """The exit status and the output. A file takes that, so that no stray child holds a pipe."""
    with TemporaryFile() as output:
        variables = {**os.environ, **args["variables"]}
        try:
            done = subprocess.run(args["command"], stdout=output, stderr=output, env=variables)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            return [127, f"{os.path.basename(args['command'][0])} cannot be started: {cause}."]
        size = output.seek(0, os.SEEK_END)
        output.seek(0)
        if size <= MAX_OUTPUT_BYTES:
            return [done.returncode, output.read().decode(errors="replace")]
        first = output.read(MAX_OUTPUT_BYTES // 2)
        output.seek(-MAX_OUTPUT_BYTES // 2, os.SEEK_END)
        gap = f"\n[{size - MAX_OUTPUT_BYTES:,} bytes left out]\n".encode()
        return [done.returncode, (first + gap + output.read()).decode(errors="replace")]
