"""A tree as a Windows job, which the system ends when the host's handle to it closes."""

from __future__ import annotations

import asyncio
import ctypes
import struct
import subprocess
import sys
import threading
import time
from asyncio import windows_utils
from contextlib import suppress
from ctypes.wintypes import HANDLE

import psutil

from hostcore import ProcessError

from .tree import Launch, Tree, live_trees

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_KILL_ON_JOB_CLOSE = 0x2000
_BASIC_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_EXTENDED_LIMITS_SIZE = 144 if ctypes.sizeof(HANDLE) == 8 else 112

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = HANDLE


def _checked(result: int) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class JobTree(Tree):
    """A tree on Windows, in a job object."""

    async def start(self, launch: Launch) -> None:
        if isinstance(self.loop, asyncio.SelectorEventLoop) and not launch.interactive:
            raise ProcessError(
                "On Windows a selector event loop cannot read a child's pipes. Open the Env on an "
                "asyncio.ProactorEventLoop, which is Python's default, or with Env.open_sync."
            )
        self._job = HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
        try:
            limits = ctypes.create_string_buffer(_EXTENDED_LIMITS_SIZE)
            struct.pack_into("I", limits, 16, _KILL_ON_JOB_CLOSE)
            _checked(
                _kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, len(limits))
            )
            self._start_in_job(launch)
        except BaseException:
            self.disown()
            raise
        live_trees.add(self)
        threading.Thread(target=self._watch, daemon=True).start()

    def _start_in_job(self, launch: Launch) -> None:
        """Start the program suspended until it is in the job, so that nothing starts outside it."""
        stream = None if launch.interactive else subprocess.PIPE
        self.pipes = windows_utils.Popen(
            launch.command,
            stdin=stream,
            stdout=stream,
            stderr=stream,
            cwd=launch.cwd,
            env=launch.variables,
            creationflags=_CREATE_SUSPENDED | (subprocess.CREATE_NO_WINDOW if stream else 0),
        )
        self.pid = self.pipes.pid
        try:
            handle = HANDLE(vars(self.pipes)["_handle"])
            _checked(_kernel.AssignProcessToJobObject(self._job, handle))
            psutil.Process(self.pid).resume()
        except BaseException:
            self.pipes.kill()
            raise

    def _watch(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(self.status.set_result, self.pipes.wait())
            self.join()
            self.loop.call_soon_threadsafe(self._finish)

    def _finish(self) -> None:
        live_trees.discard(self)
        self.disown()
        self.gone.set_result([])

    def send_signal(self, number: int) -> None:
        self.end(0)

    def end(self, grace: float) -> None:
        if self in live_trees:
            _kernel.TerminateJobObject(self._job, 1)

    def join(self) -> None:
        counts = ctypes.create_string_buffer(48)
        while _kernel.QueryInformationJobObject(self._job, _BASIC_ACCOUNTING, counts, 48, None):
            (active_processes,) = struct.unpack_from("I", counts, 40)
            if not active_processes:
                return
            time.sleep(0.05)

    def disown(self) -> None:
        _kernel.CloseHandle(self._job)
