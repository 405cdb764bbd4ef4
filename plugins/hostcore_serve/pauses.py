"""Tuning the interpreter, where it is the server's own, for quick replies beside busy tools."""

from __future__ import annotations

import gc
import sys
import time

_SWITCH_SECONDS = 0.001
# A command collects seldom, which makes each collection long.
_THRESHOLDS = 10_000, 3, 3
_LONG_SECONDS = 0.01
_FROZEN_SECONDS = 60


def shorten_pauses() -> None:
    """Call it once the SDK is imported, which collections would slow."""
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
        self._began = 0.0
        self._thaw_at = 0.0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] < 2:
            return
        now = time.monotonic()
        if phase == "start":
            self._began = now
            if now > self._thaw_at:
                self._thaw_at = now + _FROZEN_SECONDS
                gc.unfreeze()
        elif now > self._began + _LONG_SECONDS:
            gc.freeze()
