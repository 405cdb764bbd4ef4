"""The program that stands between the host and one child, and ends the child's tree.

A host that is killed can do nothing, so this runs outside it and takes the end of their socket as
the order to kill. On Linux it adopts every orphan below it, so no descendant can slip away.
It is run by path under `python -I -S`, and imports little, because every spawn waits for it.
"""

import marshal
import os
import select
import signal
import sys
import time

TYPE_CHECKING = False  # Importing `typing` would slow every spawn.
if TYPE_CHECKING:
    from typing import Any

GRACE_SECONDS = 2.0
_UNKILLABLE_SECONDS = 10.0
_PR_SET_CHILD_SUBREAPER = 36


def encode(*message: "Any") -> bytes:
    """A message as one line. Both ends are the same interpreter, so marshal is safe to use."""
    return marshal.dumps(message).hex().encode() + b"\n"


def decode(line: bytes) -> "Any":
    return marshal.loads(bytes.fromhex(line.decode()))


def _adopt_orphans() -> bool:
    if sys.platform != "linux":
        return False
    try:
        import ctypes
    except ImportError:
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0) == 0)


def _set_limits(limits: dict[int, int]) -> dict[int, int]:
    """Set soft resource limits, and give those that they replace."""
    replaced = {}
    for kind, soft in limits.items():
        import resource

        replaced[kind], hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (soft, hard))
    return replaced


class Supervisor:
    """The child's parent: it reports on it over `channel`, and carries out the host's commands."""

    def __init__(self, channel: int) -> None:
        self.channel = channel
        self.unread = b""
        self.adopts = _adopt_orphans()
        self.leader = 0
        self.host_group = os.getpgrp() if os.getsid(0) != os.getpid() else None
        self.kill_at: float | None = None

    def report(self, *message: str | int | list[int]) -> None:
        try:
            os.write(self.channel, encode(*message))
        except OSError:
            self.end(GRACE_SECONDS)

    def receive(self) -> list[bytes] | None:
        """The whole lines that have come; None once the host has let go."""
        try:
            data = os.read(self.channel, 1 << 20)
        except OSError:
            return None
        *lines, self.unread = (self.unread + data).split(b"\n")
        return lines if data else None

    def start(self) -> bool:
        while (lines := self.receive()) == []:
            pass
        if not lines:
            return False
        argv, variables, cwd, passed, libraries, limits = decode(lines[0])
        sys.path.append(os.fsdecode(libraries))
        if self.host_group:
            # The child takes our place in the terminal's job; what hits that job must spare us.
            os.setpgid(0, 0)
        try:
            os.chdir(cwd)
            own_limits = _set_limits(limits)
            self.leader = os.posix_spawn(
                argv[0],
                argv,
                variables,
                setpgroup=self.host_group or 0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
                setsigmask=(),
            )
        except OSError as error:
            self.report("failed", error.errno or 0)
            return False
        _set_limits(own_limits)
        os.chdir("/")
        # The child's pipes must end when the child closes them.
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2, *passed):
            os.dup2(nothing, descriptor)
        return True

    def members(self) -> list[int]:
        import psutil

        found = {process.pid for process in psutil.Process().children(recursive=True)}
        for pid in () if self.adopts else psutil.pids():
            try:
                if os.getsid(pid) == os.getpid() != pid:
                    if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                        found.add(pid)
            except (OSError, psutil.Error):
                continue
        return sorted(found)

    def send(self, pids: list[int], *numbers: int) -> None:
        """Signal `pids`, by process group where the tree owns it, which reaches new forks too."""
        targets = set()
        for pid in pids:
            try:
                group = os.getpgid(pid)
            except OSError:
                continue
            targets.add(pid if group in (self.host_group, os.getpid()) else -group)
        for target in targets:
            try:
                for number in numbers:
                    os.kill(target, number)
            except OSError:
                continue

    def end(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        is_first, self.kill_at = self.kill_at is None, min(deadline, self.kill_at or deadline)
        if is_first and grace > 0:
            self.send(self.members(), signal.SIGTERM, signal.SIGCONT)

    def reap(self) -> bool:
        """Collect the dead, and say whether anything lives."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.leader:
                    self.leader = 0
                    self.report("exited", os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            return not self.adopts and bool(self.members())
        return True

    def handle_commands(self) -> bool:
        """Carry out the host's commands, and say whether more can come."""
        lines = self.receive()
        for order, value in [("end", GRACE_SECONDS)] if lines is None else map(decode, lines):
            if order == "end":
                self.end(value)
            elif self.leader:
                self.send([self.leader], int(value))
        return lines is not None

    def run(self) -> None:
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if not self.start():
            return
        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker)
        # Not earlier, so that the child ignores what the host ignores, as under nohup.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        self.report("started", self.leader)
        poll = select.poll()
        poll.register(woken, select.POLLIN)
        poll.register(self.channel, select.POLLIN)
        while self.reap():
            overdue = -1.0 if self.kill_at is None else time.monotonic() - self.kill_at
            if overdue > _UNKILLABLE_SECONDS:
                self.report("left", self.members())
                return
            if overdue >= 0:
                self.send(self.members(), signal.SIGKILL)
            is_told_of_deaths = self.adopts or self.leader
            milliseconds = 20 if self.kill_at else None if is_told_of_deaths else 1000
            for ready, _ in poll.poll(milliseconds):
                if ready == self.channel and not self.handle_commands():
                    poll.unregister(self.channel)
                elif ready == woken and set(os.read(woken, 4096)) - {signal.SIGCHLD}:
                    self.end(GRACE_SECONDS)
        self.report("left", [])


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    Supervisor(int(sys.argv[1])).run()
    os._exit(0)
