"""Getting past a plugin that never returns from its import or from a start-up hook."""

from __future__ import annotations

import sys
import time
from contextlib import AbstractContextManager
from traceback import walk_stack
from types import FrameType

from hostcore import HostcoreError

from ..check.target import plugin_entry_points
from .alarm import every

_TICK_SECONDS = 0.2


class Stuck(BaseException):
    """For a plugin that has caught the first interruption, as a loop that retries does."""


def interrupting_plugins(seconds: float) -> AbstractContextManager[None]:
    """Raise inside a plugin that has run for `seconds`, so that the host leaves it out."""
    points = plugin_entry_points()
    packages = {p.module.partition(".")[0] for p in points if p.dist and p.dist.name != "hostcore"}
    since: dict[FrameType, float] = {}
    interrupted: set[FrameType] = set()

    def look(current: FrameType | None) -> None:
        frames = [frame for frame, _ in walk_stack(current) if _is_plugins(frame, packages)]
        if not frames:
            return
        inner, outer, now = frames[0], frames[-1], time.monotonic()
        if now - since.setdefault(outer, now) >= seconds:
            kind = Stuck if outer in interrupted else HostcoreError
            interrupted.add(outer)
            place = f"{inner.f_code.co_filename}, line {inner.f_lineno}"
            raise kind(f"it was still running after {seconds:g} s ({place}).")

    return every(_TICK_SECONDS, look)


def _is_plugins(frame: FrameType, packages: set[str]) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names or package not in sys.modules:
        return False
    # A user's files run in a package that is made for their folder.
    return package in packages or not getattr(sys.modules[package], "__file__", None)
