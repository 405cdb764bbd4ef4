"""A server's log: its stderr and stray output, and its starts and failures, masked and bounded."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore.files import make_folder
from hostcore.masking import VENDORS_KEY, looks_like_a_token
from hostcore.text import inert

from .names import digest, prefix
from .settings import layers_with

if TYPE_CHECKING:
    from hostcore import Env

# A full file becomes the older of two.
LARGEST_FILE = 1024 * 1024
_FLUSH_SECONDS = 0.2
_MOST_AT_ONCE = 256 * 1024
_EXCERPT_CHARACTERS = 1000
_FRAME = r'[ \t]++(?:at .*+|File ".*+(?:\n    .*+)*+)\n'
_FRAMES = re.compile(rf"(?m)^({_FRAME})(?:{_FRAME}){{2,}}({_FRAME})")
_JOINT = r"""\\?["']? ?[=:] ?\\?["']?"""
# What follows these is a credential if it looks random.
_ANNOUNCED = re.compile(rf"(?i)(bearer |(?:key|token|secret|password){_JOINT})([\w.+=~/-]{{12,}})")
# What follows these is one however it looks. Prose has `password: ` too, so that needs quotes.
_CERTAIN = re.compile(
    rf"(?i)(authorization{_JOINT}(?:basic|token) )[\w.+=~/-]+"
    rf"""|(passw(?:or)?d{_JOINT}(?<=["']))[^"'\n\\]+"""
    r"""|(passw(?:or)?d=)[^\s"'&;\\]+"""
    r"|(://[^/:\s]*+:)[^/\s]+(?=@)"
)


def _files(env: Env, name: str) -> list[Path]:
    """The older file and the newer. Projects may each have a server of this name."""
    if not env.paths.data:
        return []
    is_local = layers_with(env, name).keys() & {"project", "local"}
    stem = prefix(name) + (f"-{digest(str(env.folder))[:8]}" if is_local else "")
    return [env.paths.data / "mcp-logs" / f"{stem}{ending}" for ending in (".1.log", ".log")]


def read_log(env: Env, name: str) -> list[str]:
    """The lines of a server's log, oldest first."""
    lines = []
    for file in _files(env, name):
        with suppress(FileNotFoundError):
            lines += file.read_text("utf-8", "replace").splitlines()
    return lines


def log_file(env: Env, name: str) -> Path | None:
    return next(reversed(_files(env, name)), None)


def without_tokens(text: str) -> str:
    """`text` less the credentials that a server announces, which hostcore may never have held."""
    text = re.sub(VENDORS_KEY, "***", _CERTAIN.sub(r"\1\2\3\4***", text))
    return _ANNOUNCED.sub(lambda m: f"{m[1]}***" if looks_like_a_token(m[2]) else m[0], text)


def excerpt(text: str) -> str:
    """Output for an error: its start and end, and few stack frames, since a cause comes first."""
    text = _FRAMES.sub(r"\1    …\n\2", f"{text.strip()}\n").strip()
    if len(text) > 2 * _EXCERPT_CHARACTERS:
        text = f"{text[:_EXCERPT_CHARACTERS]}\n…\n{text[-_EXCERPT_CHARACTERS:]}"
    return inert(text)


class ServerLog:
    """The writer of one server's log. Several processes may append, and a failure is ignored."""

    def __init__(self, env: Env, name: str, masked: Callable[[str], str]) -> None:
        self._loop = env.loop
        self._files = _files(env, name)
        self._masked = masked
        self._waiting: list[str] = []
        self._size = 0
        self.first_stderr = ""

    def write_stderr(self, lines: str) -> None:
        """Add lines of stderr, and keep the first, which may not be in the process's tail."""
        if len(self.first_stderr) < _EXCERPT_CHARACTERS:
            self.first_stderr += lines
        self.write(lines)

    def write(self, lines: str) -> None:
        """Add whole lines of the server's own. They are saved in batches."""
        if not self._waiting:
            self._loop.call_later(_FLUSH_SECONDS, self.flush)
        if self._size < _MOST_AT_ONCE:
            self._waiting.append(lines if lines.endswith("\n") else f"{lines}\n")
        self._size += len(lines)

    def note(self, event: str) -> None:
        """Add a line of hostcore's, and save."""
        self.flush()
        self._waiting.append(f"[hostcore {time.strftime('%Y-%m-%d %H:%M:%S')}] {event}\n")
        self.flush()

    def flush(self) -> None:
        text, size = "".join(self._waiting), self._size
        self._waiting, self._size = [], 0
        if not (text and self._files):
            return
        if size > len(text):
            text += f"[hostcore] {size - len(text)} more characters came too fast to be kept.\n"
        data = without_tokens(self._masked(text)).encode(errors="replace")[:LARGEST_FILE]
        older, file = self._files
        with suppress(OSError):
            make_folder(file.parent)
            if file.exists() and file.stat().st_size + len(data) > LARGEST_FILE:
                file.replace(older)
            with open(file, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
                log.write(data)
