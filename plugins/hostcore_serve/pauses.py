"""Tuning the interpreter, where it is the server's own, for quick replies beside busy tools."""

from __future__ import annotations

import asyncio
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial

_SWITCH_SECONDS = 0.001
# A command collects seldom, which makes each collection long.
_THRESHOLDS = 10_000, 3, 3
_LONG_SECONDS = 0.01
_FROZEN_SECONDS = 60


@contextmanager
def starting() -> Iterator[None]:
    """Import the SDK in this block, with no collection to slow it. Then keep pauses short."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
    # The loop waits this long for a busy thread after each system call.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(_Freezer())


class _Freezer:
    """Leaves what survives a long collection out of those of the next minute.

    A full collection stops every thread, for longer with each row that a tool makes. Frozen objects
    are still freed by their reference counts.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._began = 0.0
        self._will_thaw = False

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] < 2:
            return
        if phase == "start":
            self._began = time.thread_time()
        elif time.thread_time() > self._began + _LONG_SECONDS:
            gc.freeze()
            if not self._will_thaw:
                self._will_thaw = True
                with suppress(RuntimeError):  # The loop has closed.
                    later = partial(self._loop.call_later, _FROZEN_SECONDS, self._thaw)
                    self._loop.call_soon_threadsafe(later, context=Context())

    def _thaw(self) -> None:
        gc.unfreeze()
        gc.collect()
        self._will_thaw = False
