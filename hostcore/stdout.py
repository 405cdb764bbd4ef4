"""A diversion that keeps what plugins print out of a program's data."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

from hostcore._shield import owns_process

__all__ = ["owns_process", "stdout_to_stderr"]

_lock = threading.Lock()
_undo = ExitStack()
_users = 0  # Counted, since threads and tasks enter and leave in any order.
_strays: list[object] = []


class _ByThread:
    """A stdout that is stderr for one thread."""

    def __init__(self) -> None:
        self.others = sys.stdout
        self.thread: int | None = threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if threading.get_ident() == self.thread else self.others, name)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send to stderr whatever is printed meanwhile; in `in_thread`, what that thread prints."""
    global _users
    if threading.current_thread().name == "hostcore-call":  # The program goes on, and may print.
        with _lock:
            sys.stdout = mine = _ByThread()
        try:
            yield
        finally:
            with _lock:
                mine.thread = None
                while isinstance(sys.stdout, _ByThread) and sys.stdout.thread is None:
                    sys.stdout = sys.stdout.others
        return
    with _lock:
        if not _users:
            # In an embedder's process, diverting descriptor 1 could take another thread's output.
            if owns_process() and sys.__stdout__ and sys.__stderr__:
                sys.__stdout__.flush()
                _undo.callback(os.close, saved := os.dup(1))
                _undo.callback(os.dup2, saved, 1)
                _undo.callback(sys.__stdout__.flush)
                os.dup2(2, 1)
            _undo.enter_context(redirect_stdout(sys.stderr))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                if sys.stdout is not sys.stderr:
                    # A plugin's own wrapper would close stderr when it is collected.
                    _strays.append(sys.stdout)
                _undo.close()
