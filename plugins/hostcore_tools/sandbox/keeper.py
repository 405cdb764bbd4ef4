"""The script that ends a call's protection when its host has died, or has failed to.

It runs unconfined, after a tool has written to the project. So it runs under `python -I -S`, and
imports nothing but the standard library and `protection`.
"""

import json
import os
import pickle
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType

_PATIENCE = 30


def _read(descriptor: str) -> bytes:
    return os.pread(int(descriptor), os.fstat(int(descriptor)).st_size, 0)


def _wait_for_the_sandbox(info: bytes) -> None:
    """Its first process is the last to go. Without `info` there never was one."""
    give_up = time.monotonic() + _PATIENCE
    with suppress(ValueError, OSError):
        status = Path(f"/proc/{json.loads(info)['child-pid']}/status")
        while "\nState:\tZ" not in status.read_text() and time.monotonic() < give_up:
            time.sleep(0.01)


def main(protection: str, info: str) -> None:
    # In place of the package's own `__init__`, which would import hostcore.
    package = sys.modules["hostcore_tools"] = ModuleType("hostcore_tools")
    package.__path__ = [os.path.dirname(os.path.dirname(__file__))]
    _wait_for_the_sandbox(_read(info))
    pickle.loads(_read(protection)).end()


if __name__ == "__main__":
    main(*sys.argv[1:])
