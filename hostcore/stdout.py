"""A diversion that keeps what plugins print out of a program's data."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

__all__ = ["own_process", "stdout_to_stderr"]


class _Diversion:
    """The redirection, counted since threads and tasks enter and leave it in any order."""

    def __init__(self) -> None:
        self.descriptor_too = False
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()
        self._strays: list[object] = []

    def enter(self) -> None:
        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            if self.descriptor_too and sys.__stdout__ and sys.__stderr__:
                sys.__stdout__.flush()
                saved = os.dup(1)
                self._undo.callback(os.close, saved)
                self._undo.callback(os.dup2, saved, 1)
                self._undo.callback(sys.__stdout__.flush)
                os.dup2(2, 1)
            self._undo.enter_context(redirect_stdout(sys.stderr))

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                if sys.stdout is not sys.stderr:
                    # A plugin's own wrapper would close stderr when it is collected.
                    self._strays.append(sys.stdout)
                self._undo.close()


_diversion = _Diversion()


def own_process() -> None:
    """Divert descriptor 1 too. In an embedder's process that could take another thread's output."""
    _diversion.descriptor_too = True


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send to stderr whatever is printed meanwhile."""
    _diversion.enter()
    try:
        yield
    finally:
        _diversion.leave()
