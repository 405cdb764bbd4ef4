"""The log's files: appending from many processes, rotating by size, and reading back."""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

from hostcore.files import locked, make_folder

MAX_BYTES = 10 * 1024 * 1024
OLD_FILES = 5

_FLAGS = os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_LOCK_SECONDS = 0.05
_POLL_SECONDS = 0.2


def _names(file: Path | str) -> list[str]:
    """The log and its rotated files, newest first."""
    real = os.path.realpath(file)
    return [real, *(f"{real}.{number}" for number in range(1, OLD_FILES + 1))]


def _rotate(file: str) -> None:
    names = _names(file)
    # Only up to a gap, so that a rotation which failed halfway drops no more when it is retried.
    gap = next((n for n, name in enumerate(names) if not os.path.exists(name)), OLD_FILES)
    del names[gap + 1 :]
    for newer, older in zip(names[-2::-1], names[:0:-1], strict=True):
        with suppress(FileNotFoundError):
            os.replace(newer, older)


def _open(file: str) -> int:
    try:
        return os.open(file, os.O_RDWR | _FLAGS, 0o600)
    except FileNotFoundError:
        make_folder(Path(file).parent)
        return os.open(file, os.O_RDWR | _FLAGS, 0o600)
    except PermissionError:  # A log that several users share may be closed to reading.
        return os.open(file, os.O_WRONLY | _FLAGS, 0o600)


def probe(file: str) -> None:
    """Raise `OSError` if a line would not be kept, as far as that shows without writing one."""
    descriptor = _open(file)
    try:
        os.write(descriptor, b"")
        status = os.fstat(descriptor)
        if stat.S_ISCHR(status.st_mode) and not os.isatty(descriptor):
            raise OSError("it is a device, which keeps nothing")
        if sys.platform != "win32" and stat.S_ISREG(status.st_mode):
            disk = os.fstatvfs(descriptor)
            if disk.f_blocks and not disk.f_bavail:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    finally:
        os.close(descriptor)


def _write(descriptor: int, line: bytes, is_alone: bool) -> int:
    """Append a line whole, and give the file's new size."""
    try:
        size = os.lseek(descriptor, -1, os.SEEK_END) + 1
    except OSError:  # It is empty, or a pipe.
        size = 0
    # A writer that was killed may have left part of a line, which must not spoil this one.
    with suppress(OSError):
        if size and os.read(descriptor, 1) != b"\n":
            line = b"\n" + line
    if os.write(descriptor, line) < len(line):
        if is_alone:
            with suppress(OSError):
                os.ftruncate(descriptor, size)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return size + len(line)


if sys.platform == "win32":

    def append(file: str, line: bytes) -> None:
        """Add whole lines. Here an append is not atomic, and an open file cannot be renamed."""
        with locked(Path(f"{file}.lock")):
            descriptor = _open(file)
            try:
                size = _write(descriptor, line, is_alone=True)
            finally:
                os.close(descriptor)
            with suppress(PermissionError):  # A reader has it open, so a later write rotates it.
                if size >= MAX_BYTES:
                    _rotate(file)

else:
    import fcntl

    def _lock(descriptor: int) -> bool:
        """Whether the lock was had. A process that is stopped while it has it stalls no other."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                time.sleep(0.0002)
            except OSError:  # This file system has no locks, and must still be rotated.
                return True
        return False

    def append(file: str, line: bytes) -> None:
        """Add whole lines. The file is opened each time, since any process may have rotated it."""
        descriptor = _open(file)
        try:
            is_alone = _lock(descriptor)
            is_full = _write(descriptor, line, is_alone) >= MAX_BYTES
            with suppress(OSError):  # The line is written, though the folder may be another's.
                if is_full and is_alone and _is(file, os.fstat(descriptor)):
                    _rotate(file)
        finally:
            os.close(descriptor)


def _is(file: Path | str, status: os.stat_result) -> bool:
    """Whether `file` still names the open file that has `status`."""
    try:
        return os.path.samestat(os.stat(file), status)
    except FileNotFoundError:
        return False


class Reader:
    """The log as it was when this was entered, whatever is written or rotated meanwhile."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._open: list[BinaryIO] = []
        self._unfinished = b""

    def __enter__(self) -> Self:
        self._open_newer(None)
        return self

    def _open_newer(self, last: BinaryIO | None) -> None:
        """Open the files that come after `last`, however many rotations there have been."""
        newer: list[BinaryIO] = []
        # Newest first, so that a rotation meanwhile shows a file twice, and hides none.
        for name in filter(os.path.isfile, _names(self._file)):
            if last and _is(name, os.fstat(last.fileno())):
                break
            if not any(_is(name, os.fstat(stream.fileno())) for stream in newer):
                with suppress(FileNotFoundError):
                    newer.append(open(name, "rb"))  # noqa: SIM115
        self._open[:0] = newer

    def __exit__(self, *_: object) -> None:
        for stream in self._open:
            stream.close()

    def newest_first(self) -> Iterator[bytes]:
        for stream in self._open:
            *lines, last = stream.read().split(b"\n")
            if stream is self._open[0]:
                self._unfinished, last = last, b""  # Its writer may be at work.
            yield from filter(None, reversed([*lines, last]))

    def following(self) -> Iterator[list[bytes]]:
        """The lines that come after those of `newest_first`, in batches, for ever."""
        while True:
            while self._open[1:]:
                self._open.pop().close()
            time.sleep(_POLL_SECONDS)
            last = self._open[0] if self._open else None
            if not (last and _is(self._file, os.fstat(last.fileno()))):
                self._open_newer(last)
                time.sleep(_POLL_SECONDS)  # For a writer that opened one just before its rotation.
            for stream in reversed(self._open):
                if os.fstat(stream.fileno()).st_size < stream.tell():  # Someone has emptied it.
                    stream.seek(0)
                begun = self._unfinished if stream is last else b""
                *lines, self._unfinished = (begun + stream.read()).split(b"\n")
                yield [line for line in lines if line]
