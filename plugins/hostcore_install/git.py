"""One commit's files, read from git's objects.

Nothing is checked out, so no hook, filter, attribute or submodule of the repository has any effect.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from hostcore import HostcoreError
from hostcore.files import inside
from hostcore.paths import which
from hostcore.text import one_line

from .files import File, check_size
from .sources import PROTOCOLS, Source, checked_ref

MAX_DOWNLOAD_BYTES = 1024**3
MAX_SECONDS = 600

# Set inside a git hook, these would lead git to the user's own repository.
_REPOSITORY_VARIABLES = r"GIT_(\w*DIR|\w*DIRECTOR\w+|WORK_TREE|\w*_FILE|NAMESPACE|QUARANTINE_PATH)"
_OPTIONS = (
    f"core.hooksPath={os.devnull}",
    "gc.auto=0",
    "maintenance.auto=0",
    "fetch.unpackLimit=1",
)


class GitError(HostcoreError):
    """A git command failed."""


class Repository:
    """A temporary bare repository in `folder`, into which `source` is fetched."""

    def __init__(self, source: Source, folder: Path, project: Path) -> None:
        # Never the project's own program of that name.
        paths = filter(os.path.isabs, os.get_exec_path())
        usable = (p for p in paths if not inside(p, project) or inside(Path.home(), project))
        if not (program := which("git", path=os.pathsep.join(usable))):
            raise HostcoreError("Installing from a repository needs git. Install it.")
        self._program, self._source, self._folder = program, source, folder
        self._url = source.given_url or source.url
        if self._url.startswith("file:"):
            self._url = source.path.as_uri()
        self._variables = {
            **{k: v for k, v in os.environ.items() if not re.fullmatch(_REPOSITORY_VARIABLES, k)},
            "GIT_DIR": str(folder),
            "GIT_ALLOW_PROTOCOL": ":".join(PROTOCOLS),
            "GIT_NO_LAZY_FETCH": "1",
            **({} if sys.stderr.isatty() else {"GIT_TERMINAL_PROMPT": "0"}),
        }
        self._create("sha1")

    def _create(self, hash: str) -> None:
        """git fetches only into a repository with the source's hash, whatever its own default."""
        self._variables["GIT_DEFAULT_HASH"] = hash
        self._folder.mkdir()
        self._git("init", "--bare", "--template=")

    def _git(self, *words: str, given: bytes = b"") -> bytes:
        command = [self._program, *(word for o in _OPTIONS for word in ("-c", o)), *words]
        pipe, end = subprocess.PIPE, time.monotonic() + MAX_SECONDS
        (questions := self._folder / "input").write_bytes(given)
        with (
            questions.open("rb") as stdin,
            subprocess.Popen(
                command,
                cwd=self._folder,
                env=self._variables,
                stdin=stdin,
                stdout=pipe,
                stderr=pipe,
            ) as child,
        ):
            try:
                while child.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        output, errors = child.communicate(timeout=0.2)
                    self._check_limits(end)
            finally:
                child.kill()
        if child.returncode:
            said = re.sub(r"(?<=://)[^/\s]*@|(?m:^fatal: )", "", os.fsdecode(errors))
            raise GitError(
                f"git cannot fetch {self._source.url}: {one_line(said.strip())[:600].rstrip('.')}. "
                "Check the URL, the ref and your access."
            )
        return output

    def _check_limits(self, end: float) -> None:
        with suppress(OSError):  # git renames its files.
            size = sum(file.stat().st_size for file in self._folder.glob("objects/pack/*"))
            if size > MAX_DOWNLOAD_BYTES or time.monotonic() > end:
                raise HostcoreError(
                    f"Fetching {self._source.url} passed the limit of {MAX_DOWNLOAD_BYTES:,} bytes "
                    f"or {MAX_SECONDS} s. Clone it yourself, and install the folder."
                )

    def resolved(self) -> Source:
        """The source with its page's address split into a ref, which may hold `/`, and a folder."""
        if not (page := self._source.page):
            return self._source
        listed = os.fsdecode(self._git("ls-remote", "--heads", "--tags", "--", self._url))
        names = re.findall(r"\trefs/(?:heads|tags)/(.+)", listed)
        fitting = (name for name in names if f"{page}/".startswith(f"{name}/"))
        ref = checked_ref(max(fitting, key=len, default=page.partition("/")[0]))
        return self._source._replace(ref=ref, folder=page[len(ref) + 1 :], page="")

    def fetch(self, ref: str) -> str:
        """The commit that `ref` names; by default, the newest of the default branch."""
        try:
            return self._fetch(ref)
        except GitError as error:
            if not re.search(r"\bsha1\b.+\bsha256\b", str(error)):  # In any of git's languages.
                raise
        shutil.rmtree(self._folder)
        self._create("sha256")
        return self._fetch(ref)

    def _fetch(self, ref: str) -> str:
        fetch, found = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules"), "FETCH_HEAD"
        try:
            self._git(*fetch, "--depth=1", "--", self._url, ref or "HEAD")
        except GitError as error:
            # No server gives a commit by a short name, and a plain web server gives all history.
            if re.fullmatch("[0-9a-fA-F]{7,64}", ref):
                self._git(*fetch, "--", self._url, "refs/heads/*:refs/h/*", "refs/tags/*:refs/t/*")
                found = ref
            elif "shallow" in str(error):
                self._git(*fetch, "--", self._url, ref or "HEAD")
            else:
                raise
        try:
            return self._git("rev-parse", "--verify", f"{found}^{{commit}}").decode().strip()
        except GitError:
            raise HostcoreError(f"{self._source.url} has no commit {ref}. Correct it.") from None

    def files(self, commit: str, folder: str) -> list[File]:
        try:
            listed = self._git("ls-tree", "-r", "-l", "-z", f"{commit}:{folder}")
        except GitError:
            raise HostcoreError(
                f"{self._source.url} has no folder {folder!r} at {commit[:12]}. Correct it."
            ) from None
        rows = (row.partition(b"\t") for row in listed.split(b"\0")[:-1])
        entries = [(os.fsdecode(path), *facts.decode().split()) for facts, _, path in rows]
        blobs = {name: int(size) for _, _, kind, name, size in entries if kind == "blob"}
        check_size(len(entries), sum(blobs.get(entry[3], 0) for entry in entries))
        output, position, contents = (
            self._git("cat-file", "--batch", given="\n".join(blobs).encode()),
            0,
            {},
        )
        for name, size in blobs.items():
            start = output.index(b"\n", position) + 1
            contents[name], position = output[start : start + size], start + size + 1
        return [
            File(path, int(mode, 8), contents.get(name, b"")) for path, mode, _, name, _ in entries
        ]
