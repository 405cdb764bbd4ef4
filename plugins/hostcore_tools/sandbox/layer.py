"""A call's copy-on-write layer, as the host reaches it: an overlay's upper folder.

Usually the layer lives in the call's own mount namespace. The host's descriptors keep it until it
has been applied, and when the host dies the kernel frees it.
"""

from __future__ import annotations

import os
import shutil
import socket
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from hostcore.files import make_folder

from .limits import BLOCK, kernel
from .mounting import SCRATCH

_ABANDONED_SECONDS = 7 * 24 * 3600
PARTIAL = ".partial"
Method = Literal["nested", "overlay", "bind"]
"""How the project is mounted: by `mounting`, or where that may not mount, by bubblewrap itself."""


class Entry(NamedTuple):
    """A file, link or folder of the layer, with its status as the tool left it.

    It is `copied` if it began as one of the project's. A folder is `opaque` if it stands in place
    of the project's, and does not add to it.
    """

    status: os.stat_result
    children: dict[str, Entry]
    copied: bool = False
    opaque: bool = False

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    @property
    def is_removal(self) -> bool:
        """An overlay marks a removal with a device. A socket is of no use without its process."""
        return stat.S_ISCHR(self.status.st_mode) or stat.S_ISSOCK(self.status.st_mode)

    @property
    def size(self) -> int:
        own = 0 if self.is_removal else max(self.status.st_size, BLOCK)
        return own + sum(child.size for child in self.children.values())


class Layer:
    """The layer of one call. `store` is a folder outside the project, for what must be on disk.

    `started` is a time before the tool could see anything. The paths exist after `receive`.
    """

    def __init__(self, project: Path, store: Path | None, may_write: bool) -> None:
        self.covered: set[str] = set()
        self.folder_inodes: dict[str, int] = {}
        self._project, self._store, self._next_look = project, store, 0.0
        self._descriptors: list[int] = []
        self._made: list[Path] = []
        self.method: Method = "nested"
        # Until Linux 6.6 a memory file system lacked the attributes that an overlay needs.
        self.on_disk = self.new_folder() if may_write and kernel() < (6, 6) else None
        self._socket, self.channel = socket.socketpair()
        self._socket.setblocking(False)
        self.started = time.time_ns()

    def switch_to(self, method: Method) -> None:
        """bubblewrap needs the layer's folders to exist, so they are on disk, scratch included."""
        self.method, self.on_disk = method, self.new_folder()
        for name in ("upper", "work", *SCRATCH):
            (self.on_disk / name).mkdir()
        shutil.copymode(self._project, self.on_disk / "upper")
        with suppress(BlockingIOError):  # A failed attempt may have sent its folders.
            self._socket.recv(1)

    def receive(self) -> None:
        if self.on_disk and self.method != "nested":
            self._descriptors = [os.open(self.on_disk / f, os.O_RDONLY) for f in (".", "upper")]
        self._descriptors += socket.recv_fds(self._socket, 1, 4)[1]
        for descriptor in self._descriptors:
            os.set_inheritable(descriptor, False)
        paths = (f"/proc/self/fd/{descriptor}/." for descriptor in self._descriptors)
        self._top, self.upper, self.merged, self.proc = paths

    def new_folder(self) -> Path:
        """A private folder. Unless it is renamed, `close` removes it, or else a later call."""
        self._made.append(self._make_folder())
        return self._made[-1]

    def _make_folder(self) -> Path:
        prefix = time.strftime("%Y%m%d-%H%M%S-")
        if self._store:
            with suppress(OSError):
                make_folder(self._store)
                for old in self._store.glob(f"*{PARTIAL}"):
                    if time.time() - old.stat().st_mtime > _ABANDONED_SECONDS:
                        _remove(old)
                return Path(tempfile.mkdtemp(PARTIAL, prefix, self._store))
        return Path(tempfile.mkdtemp(PARTIAL, f"hostcore-{prefix}"))

    def size(self) -> int:
        """The bytes that the call has written so far, scratch folders included."""
        size = 0
        if self.method == "nested":
            usage = os.statvfs(self._top)
            blocks, files = usage.f_blocks - usage.f_bfree, usage.f_files - usage.f_ffree
            size = max(blocks * usage.f_frsize, files * BLOCK)
        with suppress(RecursionError):  # `read` refuses such a layer.
            for folder, _, names in os.walk(self.on_disk) if self.on_disk else ():
                size += BLOCK
                for name in names:
                    with suppress(OSError):
                        size += max(os.lstat(f"{folder}/{name}").st_size, BLOCK)
        return size

    def note_covered(self) -> None:
        """Note the project's files and folders that the layer stands over.

        Only this tells, later, that the user has removed a file over which the tool renamed one,
        or has swapped a folder and then added to it. It takes at most a tenth of the time.
        """
        began, folders = time.monotonic(), [""]
        if began < self._next_look:
            return
        for folder in folders:
            with suppress(OSError), os.scandir(f"{self.upper}/{folder}") as entries:
                for entry in entries:
                    path, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
                    if path in self.covered or not (old := status_of(f"{self._project}/{path}")):
                        continue
                    if stat.S_ISDIR(old.st_mode):
                        self.folder_inodes.setdefault(path, old.st_ino)
                    if is_folder:
                        folders.append(f"{path}/")
                    else:
                        self.covered.add(path)
        self._next_look = began + 10 * (time.monotonic() - began)

    def read(self) -> Entry:
        """All that the tool wrote. Call it only once every process of the sandbox has ended."""
        os.fchmod(upper := self._descriptors[1], (status := os.fstat(upper)).st_mode | 0o700)
        return _entry(self.upper)._replace(status=status)

    def close(self) -> None:
        self._socket.close()
        self.channel.close()
        while self._descriptors:
            os.close(self._descriptors.pop())
        for folder in self._made:
            _remove(folder)


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _entry(path: str) -> Entry:
    status = os.lstat(path)
    is_folder = stat.S_ISDIR(status.st_mode)
    if not (is_folder or stat.S_ISREG(status.st_mode)):
        return Entry(status, {})
    if status.st_mode & (needed := 0o500 if is_folder else 0o400) != needed:
        os.chmod(path, status.st_mode | needed)
    marks = os.listxattr(path)
    children = {name: _entry(f"{path}/{name}") for name in os.listdir(path)} if is_folder else {}
    return Entry(status, children, "user.overlay.origin" in marks, "user.overlay.opaque" in marks)


def _remove(folder: Path) -> None:
    """The overlay, and perhaps the tool, leaves folders that even their owner may not enter."""
    with suppress(OSError, RecursionError):
        for above, names, _ in os.walk(folder):
            for path in (f"{above}/{name}" for name in names):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder)
