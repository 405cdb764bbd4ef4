"""The files beside a skill's SKILL.md."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from hostcore import FileError, NotFoundError, Skill, SkillError
from hostcore.files import read_text
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.layers import TextLayer
from hostcore_hookspecs.api.skills import SkillImage

from .discovery import MAX_FILE_BYTES, SKILL_FILE, is_skipped, read_definition

if TYPE_CHECKING:
    from hostcore import Env

MAX_LISTED = 10_000
MAX_IMAGE_BYTES = 5 * 1024 * 1024

# The kinds that models take, by their first bytes.
_IMAGES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8", "gif": rb"GIF8", "webp": rb"(?s)RIFF....WEBP"}


def own_folder(name: str) -> str:
    """A pattern of the ways in which a skill's instructions name its folder."""
    in_plugin = rf"\$\{{(CLAUDE_)?PLUGIN_ROOT\}}/skills/{re.escape(name)}"
    return rf"(\$\{{?(CLAUDE_)?SKILL_DIR\}}?|\{{baseDir\}}|{in_plugin})(?=/|$)"


def is_image(path: str) -> bool:
    """Whether a file is an image by its name."""
    return path.lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp"))


class Resources:
    """The files in a skill's folders, by relative path. None of its errors names a folder."""

    def __init__(self, env: Env, skill: Skill) -> None:
        self._policy = env.policy
        self._name = skill.name
        self._roots = [Path(os.path.realpath(folder)) for folder in skill.directories]
        self._denied: dict[Path, bool] = {}

    def paths(self) -> list[str]:
        """Every file's path, sorted."""
        found = (islice(self._walk(root), MAX_LISTED) for root in self._roots)
        return sorted({path for paths in found for path in paths})

    def find(self, path: str) -> Path | None:
        """The real file at `path`, in the last layer that has it."""
        return next(filter(None, (self._file(root, path) for root in reversed(self._roots))), None)

    def read(self, path: str) -> str:
        """A file's text."""
        file = self._found(path)
        if is_image(path):
            raise self._fault(path, "is an image, not text. The tool skill_read shows it.")
        try:
            return read_text(file, MAX_FILE_BYTES) or ""
        except FileError as error:
            # Only a fault in decoding has a line.
            data = self._bytes(path, MAX_FILE_BYTES) if error.line else b""
            if b"\0" in data or data.startswith(b"%PDF"):
                reason = "is neither text nor an image, so it is not shown."
                raise self._fault(path, reason) from None
            raise self._fault(path, error.reason, error.line) from None

    def image(self, path: str) -> SkillImage:
        """An image, typed by its content: a vendor refuses a whole request over a wrong type."""
        if len(data := self._bytes(path, MAX_IMAGE_BYTES + 1)) > MAX_IMAGE_BYTES:
            reason = f"is larger than the limit of {MAX_IMAGE_BYTES:,} bytes. Make it smaller."
            raise self._fault(path, reason)
        for kind, start in _IMAGES.items():
            if re.match(start, data):
                return SkillImage(data, f"image/{kind}")
        # Git LFS leaves a text in an image's place.
        raise self._fault(path, "is not the image that its name says. Fetch it again.")

    def _bytes(self, path: str, most: int) -> bytes:
        try:
            with open(self._found(path), "rb") as file:
                return file.read(most)
        except OSError as error:
            raise self._fault(path, f"cannot be read ({error.strerror}).") from None

    def _found(self, path: str) -> Path:
        if file := self.find(path):
            return file
        hint = did_you_mean(path, self.paths()) or " Give a path from its list of files."
        raise NotFoundError(f"The skill {self._name!r} has no file {path!r}.{hint}")

    def _fault(self, path: str, reason: str, line: int | None = None) -> SkillError:
        return SkillError(f"{path} of the skill {self._name!r}", reason, line)

    def _walk(self, root: Path) -> Iterator[str]:
        for folder, folders, names in islice(os.walk(root), MAX_LISTED):
            folders[:] = sorted(name for name in folders if not is_skipped(name))
            above = Path(folder).relative_to(root)
            paths = ((above / name).as_posix() for name in sorted(names))
            yield from (path for path in paths if self._file(root, path))

    def _file(self, root: Path, path: str) -> Path | None:
        """The real file at `path`, if it is a resource. Hidden files are not: they hold keys."""
        if "\0" in path or PurePath(path).anchor or ".." in PurePath(path).parts:
            return None
        if not os.path.isfile(root / path):
            return None
        file = Path(os.path.realpath(root / path))
        if not file.is_relative_to(root):
            return None
        inner = file.relative_to(root)
        if any(map(is_skipped, inner.parts)) or str(inner).lower() == SKILL_FILE.lower():
            return None
        return None if any(self._is_denied(root / up) for up in inner.parents[:-1]) else file

    def _is_denied(self, folder: Path) -> bool:
        """Whether a folder inside this skill is itself a skill, and a denied or hidden one."""
        if folder not in self._denied:
            files = (folder / name for name in (SKILL_FILE, SKILL_FILE.lower()))
            inner = (
                read_definition(f, TextLayer("", f, folder)) for f in files if os.path.lexists(f)
            )
            self._denied[folder] = any(
                each.skill.hidden or self._policy.denial("skill", *each.names) for each in inner
            )
        return self._denied[folder]
