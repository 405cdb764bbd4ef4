"""An install's files: read from a local folder, and laid out so that none leads out of theirs."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from hostcore import HostcoreError

MAX_FILES = 20_000
MAX_BYTES = 200 * 1024 * 1024

_SUBMODULE = 0o160000
_NEVER_COPIED = (".git", "__pycache__", ".venv")


class File(NamedTuple):
    """A file with its mode, as git and `stat` give that. A link's `content` is its target."""

    path: str
    mode: int
    content: bytes


def check_size(files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_BYTES:
        raise HostcoreError(
            f"The source is over the limit of {MAX_FILES:,} files or {MAX_BYTES:,} bytes. "
            "Install one of its folders, with --folder."
        )


def _entries(folder: Path | str, skipped: tuple[str, ...]) -> Iterator[os.DirEntry[str]]:
    folders = [folder]
    while folders:
        with os.scandir(folders.pop()) as found:
            for entry in (entry for entry in found if entry.name not in skipped):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    yield entry


def read_folder(folder: Path, also_skipped: tuple[str, ...] = ()) -> list[File]:
    """The files in a folder, with no link followed."""
    entries, size, files = [], 0, []
    for entry in _entries(folder, (*_NEVER_COPIED, *also_skipped)):
        entries.append(entry)
        check_size(len(entries), size := size + entry.stat(follow_symlinks=False).st_size)
    for entry in entries:
        if entry.is_symlink():
            content = os.fsencode(os.readlink(entry))
        else:
            content = Path(entry).read_bytes() if entry.is_file() else b""
        path = Path(entry).relative_to(folder).as_posix()
        files.append(File(path, entry.stat(follow_symlinks=False).st_mode, content))
    return files


def _fault(file: File) -> str | None:
    parts = {part.lower() for part in file.path.split("/")}
    if (
        parts & {"", ".", "..", ".git"}
        or "\\" in file.path
        or (os.name == "nt" and re.search(r'[<>:"|?*]|[. ](/|$)', file.path))
    ):
        return "its name could lead elsewhere"
    if stat.S_IFMT(file.mode) == _SUBMODULE:
        return "a submodule"
    if file.content.startswith(b"version https://git-lfs."):
        return "stored in Git LFS"
    return None if stat.S_ISREG(file.mode) or stat.S_ISLNK(file.mode) else "not a regular file"


def lay_out(files: list[File], root: Path) -> list[str]:
    """Write `files` to the new folder `root`. Gives each that is left out, with the reason."""
    left_out = [f"{file.path} ({fault})" for file in files if (fault := _fault(file))]
    files = [file for file in files if not _fault(file)]
    links = {root / f.path: os.fsdecode(f.content) for f in files if stat.S_ISLNK(f.mode)}
    # Links come last, so that nothing is ever written through one.
    for folder in {root, *((root / file.path).parent for file in files)}:
        folder.mkdir(parents=True, exist_ok=True)
    for file in (file for file in files if stat.S_ISREG(file.mode)):
        with open(root / file.path, "xb") as written:
            written.write(file.content)
        (root / file.path).chmod(0o755 if file.mode & 0o100 else 0o644)
    for link, target in links.items():
        with suppress(OSError):  # Windows lets few users make one.
            link.symlink_to(target.replace("\0", "") or link.name)
    ends = {link: Path(os.path.realpath(link)) for link in links if os.path.exists(link)}
    for link in links:
        if not link.is_symlink():
            left_out.append(f"{link.relative_to(root)} (a link, which cannot be made here)")
            continue
        link.unlink()
        # Straight to its end, so that it means the same wherever the folder is put.
        if link in ends and ends[link].is_relative_to(root):
            link.symlink_to(os.path.relpath(ends[link], link.parent))
        else:
            left_out.append(f"{link.relative_to(root)} (a link to nothing inside the folder)")
    return left_out


def digest_of(files: list[File]) -> str:
    total = sha256()
    for path, mode, content in sorted(files):
        total.update(repr((path, stat.S_ISLNK(mode), mode & 0o100, len(content))).encode())
        total.update(content)
    return total.hexdigest()
