"""Time limits for `doctor`, which must get past a plugin or a check that hangs."""

from __future__ import annotations

import asyncio
import inspect
import logging
import signal
import sys
import time
from collections.abc import AsyncIterable, Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from traceback import walk_stack
from types import FrameType
from typing import Any

from hostcore import Check, Env, Finding, HostcoreError
from hostcore.threads import in_thread

from .report import LEVELS, Row, rows_of
from .sampling import plugin_entry_points


@contextmanager
def _on_timer(seconds: float, interrupt: Callable[[FrameType | None], None]) -> Iterator[None]:
    """Call `interrupt` with the running frame every `seconds`, by a signal. Not on Windows."""
    if sys.platform == "win32":
        yield
        return
    before = signal.signal(signal.SIGALRM, lambda _, frame: interrupt(frame))
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


_TICK_SECONDS = 0.2


class Stuck(BaseException):
    """Raised in a plugin that has caught the first interruption, as a loop that retries does."""


def interrupting_plugins(seconds: float) -> AbstractContextManager[None]:
    """Raise inside a plugin that has run for `seconds`, so that the host leaves it out."""
    points = plugin_entry_points()
    packages = {p.module.partition(".")[0] for p in points if p.dist and p.dist.name != "hostcore"}
    since: dict[FrameType, float] = {}
    interrupted: set[FrameType] = set()

    def look(current: FrameType | None) -> None:
        frames = [frame for frame, _ in walk_stack(current) if _is_plugin_frame(frame, packages)]
        if not frames:
            return
        inner, outer, now = frames[0], frames[-1], time.monotonic()
        if now - since.setdefault(outer, now) >= seconds:
            kind = Stuck if outer in interrupted else HostcoreError
            interrupted.add(outer)
            place = f"{inner.f_code.co_filename}, line {inner.f_lineno}"
            raise kind(f"it was still running after {seconds:g} s ({place}).")

    return _on_timer(_TICK_SECONDS, look)


def _is_plugin_frame(frame: FrameType, packages: set[str]) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names or package not in sys.modules:
        return False
    # A user's files run in a package that is made for their folder.
    return package in packages or not getattr(sys.modules[package], "__file__", None)


class _Blocked(BaseException):
    """Raised inside an async check that holds the event loop past its time."""


class CheckRunner:
    """A runner of checks side by side: one that raises or hangs costs only its own line."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.abandoned: list[str] = []
        """The checks that may still be running, and could keep the process from ending."""

    async def run(self, env: Env, checks: Sequence[tuple[str, Check]]) -> list[Row]:
        """The rows of `checks`, each given with its plugin's name, in their order."""
        runs = [_CheckRun(origin, check) for origin, check in checks]
        tasks = [asyncio.create_task(run.run(env)) for run in runs]
        pending = set(tasks)
        while pending:
            blockers: list[object] = []
            with _on_timer(self.seconds, partial(_unblock, pending, blockers)):
                _, pending = await asyncio.wait(pending, timeout=self.seconds)
            # Otherwise the rest were kept from running, and get their time again.
            if not blockers:
                break
        for (_, check), task in zip(checks, tasks, strict=True):
            if task.cancel():
                self.abandoned.append(check.name)
        return [row for run in runs for row in run.rows(self.seconds)]


def _unblock(tasks: Collection[object], blockers: list[object], _: object) -> None:
    """Raise inside a check that never awaits, which no timeout of asyncio's can end."""
    if (task := asyncio.current_task()) in tasks:
        blockers.append(task)
        raise _Blocked


class _CheckRun:
    """One run of a check. What it has yielded counts, even if it never finishes."""

    def __init__(self, origin: str, check: Check) -> None:
        self._origin = origin
        self._check = check
        self._ask = f"Ask the authors of the plugin {origin!r}."
        self._findings: list[Finding] = []
        self._is_finished = False

    async def run(self, env: Env) -> None:
        try:
            if later := self._take(await in_thread(lambda: self._take(self._check.run(env)))):
                async for finding in later:
                    self._take([finding])
        except _Blocked:
            return
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, KeyboardInterrupt) or (task and task.cancelling()):
                raise
            logging.getLogger("hostcore").debug("A check failed.", exc_info=error)
            kind = "" if isinstance(error, HostcoreError) else f"{type(error).__name__}: "
            fix = f"{self._ask} --verbose shows where."
            self._findings.append(Finding(f"This check failed: {kind}{error}", fix))
        self._is_finished = True

    def _take(self, result: Any) -> Any:
        """Keep the findings in `result`, or give it back if it needs the event loop."""
        if inspect.isawaitable(result) or isinstance(result, AsyncIterable):
            return result
        for finding in [result] if isinstance(result, Finding) else result or ():
            if not (isinstance(finding, Finding) and finding.level in LEVELS):
                raise TypeError(f"a check gives Findings, with a level among {', '.join(LEVELS)}")
            message, fix, level = finding
            fix = fix or ("" if level == "ok" else self._ask)
            self._findings.append(Finding(str(message), str(fix), level))
        return None

    def rows(self, seconds: float) -> list[Row]:
        findings = list(self._findings)
        if not self._is_finished:
            message = f"This check did not finish within {seconds:g} s."
            findings.append(Finding(message, f"Allow more time with --timeout. {self._ask}"))
        good = Finding("Nothing is wrong.", level="ok")
        return rows_of(self._check.name, findings or [good], self._origin)
