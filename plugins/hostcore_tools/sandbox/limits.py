"""A call's limits on memory, processes and written files.

No kernel limit sums up the memory of a tree of processes, short of control groups, which few users
may make. So a thread measures the call and stops it, and the kernel's limits bound what the call
can take between two measurements.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hostcore import Env

    from .layer import Layer

_MB = 1024 * 1024
_WHOLE = "RssAnon|RssShmem|VmSwap"
_INTERVAL = 0.05
# The kernel's limits lie above ours, so that a call that meets them is seen to be over ours.
_SPARE_PROCESSES, _SPARE_MB = 16, 16
# Once a namespace's process ids have wrapped around, those below this are not used again.
_RESERVED_PIDS = 300
BLOCK = 4096
"""The least that a file or folder counts as, so that a size limits their number too."""


def kernel() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


class Limits(NamedTuple):
    """The settings of these names, in `sandbox`. Zero is no limit."""

    memory_mb: int
    processes: int
    files_mb: int

    @classmethod
    def of(cls, env: Env) -> Limits:
        return cls(*(int(env.settings_store.get(("sandbox", name))) for name in cls._fields))

    def tmpfs_options(self) -> str:
        size = self.files_mb and (self.files_mb + _SPARE_MB) * _MB
        return f"size={size},nr_inodes={size // BLOCK}"

    def pid_max(self) -> int | None:
        """This binds root too. Before Linux 6.14 the whole machine shared one value."""
        most = self.processes + _SPARE_PROCESSES + _RESERVED_PIDS
        # No kernel refuses a value up to its own default.
        return most if self.processes and most <= 32768 and kernel() >= (6, 14) else None

    def rlimits(self) -> dict[str, int]:
        limits = {"RLIMIT_DATA": self.memory_mb * _MB, "RLIMIT_CORE": 0}
        if not self.memory_mb:
            del limits["RLIMIT_DATA"]
        # Before Linux 5.14 this counted the user's processes outside the sandbox too.
        if self.processes and kernel() >= (5, 14):
            limits["RLIMIT_NPROC"] = self.processes + _SPARE_PROCESSES
        return limits

    def check_files(self, size: int) -> None:
        if self.files_mb and size > self.files_mb * _MB:
            raise OverLimitError(f"wrote more than {self.files_mb} MB", "files_mb")

    def check_processes(self, layer: Layer) -> None:
        # bubblewrap's first process; if nested, also the inner bubblewrap and its first process.
        proc, ours = layer.proc, 3 if layer.method == "nested" else 1
        statuses = [_read(f"{folder}/status") for folder in _processes(proc)]
        threads = sum(_total(text, "Threads") for text in statuses) - ours
        if self.processes and threads > self.processes:
            raise OverLimitError(f"ran more than {self.processes} processes", "processes")
        most = self.memory_mb * 1024
        # The quick sum counts shared pages once for each process; the slow one shares them out.
        if most and sum(_total(text, _WHOLE) for text in statuses) > most:
            # Shares shift while processes fork or end, so one sum can count a page twice.
            if all(sum(map(_share, _processes(proc))) > most for _ in range(3)):
                raise OverLimitError(f"used more than {self.memory_mb} MB of memory", "memory_mb")


class OverLimitError(Exception):
    """A call went over a limit. The text follows the tool's name."""

    def __init__(self, what: str, setting: str) -> None:
        super().__init__(f"{what}, the limit in the setting `sandbox.{setting}`")


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:  # The process may have ended.
        return file.read()
    return ""


def _total(text: str, fields: str) -> int:
    return sum(map(int, re.findall(rf"(?m)^(?:{fields}):\s+(\d+)", text)))


def _processes(proc: str) -> list[str]:
    return [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]


def _share(folder: str) -> int:
    """A process's share of memory. One that hides it counts whole, and one that has ended as 0."""
    share = _total(_read(f"{folder}/smaps_rollup"), "Pss_Anon|Pss_Shmem|SwapPss")
    return share or _total(_read(f"{folder}/status"), _WHOLE)


class Monitor(threading.Thread):
    """The thread that watches a running call, and kills one that goes over a limit."""

    def __init__(self, limits: Limits, layer: Layer, kill: Callable[[], None]) -> None:
        super().__init__(name="hostcore-sandbox", daemon=True)
        self.error: OverLimitError | OSError | None = None
        self.ended = threading.Event()
        self._limits, self._layer, self._kill = limits, layer, kill

    def run(self) -> None:
        try:
            while not self.ended.wait(_INTERVAL):
                self._limits.check_processes(self._layer)
                self._limits.check_files(self._layer.size())
                self._layer.note_covered()
        except (OverLimitError, OSError) as error:
            self.error = error
            self._kill()
