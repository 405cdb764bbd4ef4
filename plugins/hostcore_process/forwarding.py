"""Passing the host's signals on to its children."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from hostcore import ProcessError

_USUAL = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Forwarder:
    """An object and not a method, so that under `open_sync` it runs on the caller's thread."""

    def __init__(self, send: Callable[[int], None]) -> None:
        self._send = send
        self._previous: dict[int, Any] = {}

    def __call__(self, signals: Iterable[int] | None = None) -> Callable[[], None]:
        if threading.current_thread() is not threading.main_thread():
            raise ProcessError("Only the main thread handles signals. Forward them from there.")
        for number in _USUAL if signals is None else signals:
            if number not in self._previous:
                self._previous[number] = signal.signal(number, self._handle)
        return self.undo

    def undo(self) -> None:
        """A handler that was replaced since, or cannot be from here, stays and only delegates."""
        if threading.current_thread() is threading.main_thread():
            for number in list(self._previous):
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, self._previous.pop(number))

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._send(number)
        previous = self._previous[number]
        if callable(previous):
            previous(number, frame)
        elif previous == signal.SIG_DFL:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, self._handle)
