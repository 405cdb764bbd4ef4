"""The one reader and the one writer of hostcore's files."""

import json
import marshal
import os
import re
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from hostcore_hookspecs.errors import FileError

__all__ = [
    "ABANDONED_SECONDS", "BOM", "LOCK_NAME", "MAX_BYTES", "CacheFile", "Memo", "clean", "decode",
    "inside", "listing", "locked", "make_folder", "read_code", "read_text", "read_verbatim",
    "stamp_of", "update_file", "write_atomic",
]  # fmt: skip

MAX_BYTES = 16 * 1024 * 1024
LOCK_NAME = ".hostcore.lock"
LOCK_SECONDS = 30
# A draft this old has no living writer.
ABANDONED_SECONDS = 3600
BOM = "\ufeff"
_T = TypeVar("_T")


def _when_free(action: Callable[[], _T], seconds: float = 5) -> _T:
    """Retry on Windows, which refuses to replace an open file, or to open one being replaced."""
    deadline = time.monotonic() + seconds
    while os.name == "nt" and time.monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        time.sleep(0.002)
    return action()


def changed_ns(status: os.stat_result) -> int:
    """When a file last changed. On Windows, `st_ctime` is when it was made."""
    return max(status.st_ctime_ns, status.st_mtime_ns if os.name == "nt" else 0)


def stamp_of(path: Path | str) -> tuple[int, ...] | None:
    """Something that changes whenever a file does; None if the file cannot be seen."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def inside(path: Path | str, folder: Path | str) -> bool:
    """Whether `path` lies in `folder` once every symlink is followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def listing(folder: Path | str) -> list[str]:
    """The sorted names in a folder; none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def decode(data: bytes, errors: str = "strict") -> str:
    """Text as people save and pipe it: UTF-8, or UTF-16 as PowerShell writes, less its mark."""
    # Three bytes hold a mark. Given four, it would also guess from NULs, as in `find -print0`.
    return data.decode(json.detect_encoding(data[:3]), errors)


def read_code(path: Path | str) -> bytes:
    """A Python file for `compile`, which takes no UTF-16. Any other keeps its own encoding."""
    return decode(Path(path).read_bytes(), "surrogateescape").encode(errors="surrogateescape")


def read_verbatim(path: Path | str, limit: int = MAX_BYTES) -> str | None:
    """A file's text with its line ends as they are; None if it is missing."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise FileError(path, "is not a regular file. Move it away.")
        if status.st_size > limit:
            raise FileError(path, f"is larger than the limit of {limit:,} bytes. Make it smaller.")
        with _when_free(lambda: open(path, "rb", buffering=0), 0.5) as file:
            return decode(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(path, "is not UTF-8 text. Save it as UTF-8.", line) from None
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror}). Check its access.") from error


def clean(text: str) -> str:
    """`text` without a byte-order mark, and with `\\n` line ends."""
    return text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path | str, limit: int = MAX_BYTES) -> str | None:
    """A file's clean text; None if it is missing. Anything else wrong is a `FileError`."""
    text = read_verbatim(path, limit)
    return None if text is None else clean(text)


@contextmanager
def _saving(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = f"cannot be saved ({error.strerror or error}). Check its folder, then try again."
        raise FileError(path, reason) from error


def make_folder(folder: Path, private: bool = True) -> None:
    """Make a folder and its parents. A new `private` one is closed to other users."""
    if not folder.parent.exists():
        make_folder(folder.parent, private)
    folder.mkdir(mode=0o700 if private else 0o777, exist_ok=True)


def _remove_drafts(folder: Path, of: str | None = None) -> None:
    """Clear up after killed writers: the drafts `of` one locked file, and any abandoned one."""
    for name in os.listdir(folder):
        if name.endswith(".tmp") and (draft := re.fullmatch(r"\.(.+)\.[0-9a-f]{12}\.tmp", name)):
            with suppress(OSError):
                age = time.time() - os.lstat(folder / name).st_mtime
                if draft[1] == of or age > ABANDONED_SECONDS:
                    os.unlink(folder / name)


def write_atomic(
    path: Path, content: str | bytes, *, private: bool = True, durable: bool = True
) -> None:
    """Replace a file whole, by one rename, through any symlink.

    An existing file keeps its mode and owner; a new `private` one is 0600 from its first byte.
    `durable=False` skips the wait for the disk, which suits caches.
    """
    with _saving(path):
        real = Path(os.path.realpath(path))
        make_folder(real.parent, private)
        with suppress(OSError):
            _remove_drafts(real.parent)
        before = real.stat() if real.exists() else None
        draft = real.with_name(f".{real.name}.{os.urandom(6).hex()}.tmp")
        mode = 0o600 if private or before else 0o666
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                if before:
                    _inherit(draft, before)
                if durable:
                    os.fsync(file.fileno())
            _when_free(lambda: os.replace(draft, real))
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
        if durable and os.name == "posix":
            folder = os.open(real.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _inherit(draft: Path, before: os.stat_result) -> None:
    if sys.platform != "win32":
        with suppress(PermissionError):
            os.chown(draft, before.st_uid, before.st_gid)
    draft.chmod(stat.S_IMODE(before.st_mode))


@contextmanager
def locked(path: Path, *, private: bool = True) -> Iterator[None]:
    """Hold the lock file `path` across processes and threads. It is not re-entrant."""
    from filelock import FileLock, Timeout

    with _saving(path):
        make_folder(path.parent, private)
        lock = FileLock(path, thread_local=False)
        try:
            lock.acquire(timeout=LOCK_SECONDS, poll_interval=0.005)
        except Timeout:
            reason = f"stayed locked by another process for {LOCK_SECONDS} s. Try again."
            raise FileError(path, reason) from None
    try:
        yield
    finally:
        lock.release()


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def update_file(
    path: Path,
    change: Callable[[str | None], str | None],
    *,
    private: bool = True,
    secret: bool = False,
    limit: int = MAX_BYTES,
) -> None:
    """Lock, read, change and replace a file. None stands for a missing file, both ways.

    It keeps its encoding. A file that is given a `secret` is first closed to other users.
    """
    real = Path(os.path.realpath(path))
    with ExitStack() as held:
        try:
            held.enter_context(locked(lock := real.with_name(LOCK_NAME), private=private))
        except FileError as error:
            raise FileError(path, error.reason) from error.__cause__
        # The folder may be under version control. filelock passes over a lock that was removed.
        held.callback(_remove, lock)
        with _saving(path):
            # A killed writer leaves its draft, which may hold a credential.
            _remove_drafts(real.parent, of=real.name)
        before = read_verbatim(path, limit)
        after = change(before)
        with _saving(path):
            if secret and before is not None and (mode := real.stat().st_mode) & 0o066:
                real.chmod(mode & 0o700)
        if after == before:
            return
        if after is None:
            with _saving(path):
                _when_free(path.unlink)
        elif before is not None and not os.access(path, os.W_OK):
            raise FileError(path, "is read-only. Make it writable, then try again.")
        else:
            with _saving(path):
                encoding = json.detect_encoding(b"" if before is None else path.read_bytes()[:3])
            write_atomic(path, after.encode(encoding), private=private or secret)


class CacheFile:
    """A file of plain data that can be made again. Missing, damaged or unwritable, it is empty.

    `key` is all that the data depends on, its layout's version included. Both are stored as they
    are, so give a digest in place of a secret. With no `path`, nothing is kept.
    """

    def __init__(self, path: Path | None, key: Any) -> None:
        self._path = path
        self._key = key

    def read(self) -> Any:
        """What was written under this key, or None."""
        with suppress(OSError, ValueError, EOFError, TypeError):
            content = self._path.read_bytes() if self._path and self._path.is_file() else b""
            if content[:4] == zlib.crc32(content[4:]).to_bytes(4):
                key, data = marshal.loads(content[4:])
                return data if key == self._key else None
        return None

    def write(self, data: Any) -> None:
        if self._path:
            content = marshal.dumps((self._key, data))
            with suppress(FileError):
                write_atomic(self._path, zlib.crc32(content).to_bytes(4) + content, durable=False)


class Memo:
    """A cache of what texts have given, by their digests. It keeps the latest `limit` results."""

    def __init__(self, file: CacheFile, limit: int) -> None:
        self._file = file
        self._limit = limit
        self._changed = False

    @cached_property
    def _entries(self) -> dict[bytes, bytes]:
        return self._file.read() or {}

    @staticmethod
    def _digest(text: str) -> bytes:
        from hashlib import sha256

        return sha256(text.encode(errors="surrogatepass")).digest()

    def get(self, text: str) -> Any:
        stored = self._entries.get(self._digest(text))
        return stored and marshal.loads(stored)

    def put(self, text: str, result: Any) -> None:
        self._entries[self._digest(text)] = marshal.dumps(result)
        self._changed = True
        if len(self._entries) > 2 * self._limit:
            self._entries = dict([*self._entries.items()][-self._limit :])

    def save(self) -> None:
        if self._changed:
            self._changed = False
            self._file.write(dict([*self._entries.items()][-self._limit :]))
