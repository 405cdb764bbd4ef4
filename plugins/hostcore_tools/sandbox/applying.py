"""Applying a layer's changes to the project.

The tool's files are first copied to a folder outside the project. That is the slow part, and it
can fail or be cancelled with nothing changed. Then they are moved into place, and those that remain
are the tool's versions of what was held back.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from .changes import CONFLICT, Changes, Step
from .layer import PARTIAL, Layer, status_of
from .protection import defused

_CHUNK = 16 * 1024 * 1024


class Outcome(NamedTuple):
    """Why each path was left as it is, and the folder that has the tool's versions of them."""

    held: dict[str, str]
    kept: Path | None = None


def apply(project: Path, changes: Changes, staged: Path | None) -> Outcome:
    """Move the `staged` files into place. An `OSError` means that nothing was changed."""
    folder = staged and staged.rename(str(staged).removesuffix(PARTIAL))
    held = dict(changes.held)
    for step in changes.steps:
        try:
            if not _take(step, project, f"{folder}/{_staged_name(step.path)}"):
                held[step.path] = CONFLICT
        except OSError as error:
            held[step.path] = f"it cannot be changed ({error.strerror})"
    for empty, _, _ in os.walk(folder, topdown=False) if folder else ():
        with suppress(OSError):
            os.rmdir(empty)
    return Outcome(held, folder if folder and folder.exists() else None)


def _check(stop: threading.Event | None) -> None:
    if stop and stop.is_set():
        raise InterruptedError


def _staged_name(path: str) -> str:
    return "/".join(map(defused, path.split("/")))


def stage(project: Path, layer: Layer, changes: Changes, stop: threading.Event) -> Path:
    """Copy the tool's files to a new folder. Setting `stop` ends that with an `OSError`."""
    folder, made = layer.new_folder(), {""}

    def make(path: str) -> None:
        # Never `exist_ok`, which would accept a link.
        if path not in made:
            make(os.path.dirname(path))
            os.mkdir(folder / path)
            made.add(path)

    for path, status in changes.files.items():
        _check(stop)
        make(os.path.dirname(name := _staged_name(path)))
        _copy(f"{layer.upper}/{path}", f"{folder}/{name}", status, stop)
    written = (changes.files[step.path] for step in changes.steps if step.action == "write")
    if folder.stat().st_dev != project.stat().st_dev:
        room = shutil.disk_usage(project)
        if room.total and sum(status.st_size for status in written) > room.free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return folder


def _copy(source: str, target: str, status: os.stat_result, stop: threading.Event | None) -> None:
    """Make `target`, which must not exist. It never gets a set-id bit, or capabilities."""
    if stat.S_ISREG(status.st_mode):
        with open(target, "xb", 0, opener=_privately) as new:
            return _fill(new.fileno(), source, status, stop)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    else:
        os.mkfifo(target, status.st_mode & 0o777)
    return os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def _fill(new: int, source: str, status: os.stat_result, stop: threading.Event | None) -> None:
    with open(source, "rb", 0) as old:
        while os.sendfile(new, old.fileno(), None, _CHUNK):
            _check(stop)
    with suppress(OSError):  # Not every file system has attributes.
        for name in filter(_is_plain_attribute, os.listxattr(source)):
            os.setxattr(new, name, os.getxattr(source, name))
    os.fchmod(new, status.st_mode & 0o777)
    os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _is_plain_attribute(name: str) -> bool:
    is_users = name.startswith("user.") and not name.startswith("user.overlay.")
    return is_users or name == "system.posix_acl_access"


@contextmanager
def _opened(project: Path, folder: str) -> Iterator[str]:
    """A path to a folder of the project that passes no link, whatever is renamed meanwhile."""
    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
    descriptor = os.open(project, flags)
    try:
        for name in filter(None, folder.split("/")):
            descriptor, above = os.open(name, flags, dir_fd=descriptor), descriptor
            os.close(above)
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _fingerprint(status: os.stat_result | None) -> tuple[int, ...] | None:
    """Without the change time, which removing another hard link of the file would alter."""
    return status and (status.st_ino, status.st_mtime_ns, status.st_size, status.st_mode)


def _take(step: Step, project: Path, staged: str) -> bool:
    """False if the path has changed since the step was worked out."""
    if step.action == "chmod":
        with _opened(project, step.path) as folder:
            os.chmod(folder, stat.S_IMODE(step.mode))
        return True
    with _opened(project, os.path.dirname(step.path)) as folder:
        target = f"{folder}/{os.path.basename(step.path)}"
        if step.action == "mkdir":
            os.mkdir(target, 0o700)
        elif step.action == "rmdir":
            os.rmdir(target)
        elif _fingerprint(status_of(target)) != _fingerprint(step.old):
            return False
        elif step.action == "remove":
            os.unlink(target)
        else:
            _move(staged, target)
    return True


def _move(staged: str, target: str) -> None:
    try:
        os.rename(staged, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy_over(staged, target)
        os.unlink(staged)


def _copy_over(staged: str, target: str) -> None:
    """With no temporary name, which would be a file that the tool did not write.

    The old file stays until the new is whole, if the file system has files without a name.
    """
    status, unnamed = os.lstat(staged), None
    if stat.S_ISREG(status.st_mode):
        os.chmod(staged, 0o600)
        with suppress(OSError):
            unnamed = os.open(os.path.dirname(target), os.O_TMPFILE | os.O_WRONLY, 0o600)
    if unnamed is None:
        Path(target).unlink(missing_ok=True)
        return _copy(staged, target, status, None)
    try:
        _fill(unnamed, staged, status, None)
        Path(target).unlink(missing_ok=True)
        # Python follows the link only when it is given a descriptor, here an unused one.
        os.link(f"/proc/self/fd/{unnamed}", target, src_dir_fd=unnamed)
    finally:
        os.close(unnamed)
