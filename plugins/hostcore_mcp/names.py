"""The names of servers and tools: those that vendors accept, and those that `deny_mcp` matches."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .target import Target

_LONGEST = 64
_LONGEST_PREFIX = 40
_NOT_PORTABLE = re.compile(r"[^A-Za-z0-9_-]")
_URL = re.compile(r"https?://[^\s'\"]+", re.IGNORECASE)
SHELL_FLAG = re.compile(r"-[a-z]*c|/c", re.IGNORECASE)
VERSION = re.compile(r"(?<=.)(@|[=~!<>]=|[<>\[])[^@/]*$")


def digest(*parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def cleaned(name: str) -> str:
    """A name with `_` for each character that is not portable, as other apps spell it."""
    return _NOT_PORTABLE.sub("_", name)


def prefix(server: str) -> str:
    """A server's part of a tool's name. It has no `__` and no final `_`, so names split clearly."""
    plain = re.sub("_{2,}", "_", cleaned(server))
    if not re.match("[A-Za-z_]", plain):
        plain = f"_{plain}"
    if plain == server and len(plain) <= _LONGEST_PREFIX and not plain.endswith("_"):
        return plain
    return f"{plain[:24]}-{digest(server)[:6]}"


def qualified(server_prefix: str, tool: str) -> str:
    """`<server>__<tool>`, made portable in a way that depends on no other name."""
    name = f"{server_prefix}__{tool}"
    if len(name) <= _LONGEST and not _NOT_PORTABLE.search(tool):
        return name
    return f"{cleaned(name)[: _LONGEST - 9]}_{digest(tool)[:8]}"


def urls_in(args: Iterable[str]) -> list[str]:
    """The http and https URLs in a command's arguments."""
    return [url for argument in args for url in _URL.findall(argument)]


def command_spellings(target: Target) -> Iterator[str]:
    """The spellings of a program and its arguments, which for a launcher name the real server."""
    program, args = target.program, target.args
    for path in (target.command, *((program, os.path.realpath(program)) if program else ())):
        for spelling in (path, os.path.basename(path)):
            yield from (spelling, " ".join([spelling, *args]))
    for before, argument in zip(["", *args], args, strict=False):
        words = re.findall(r"[^\s'\";&|()]+", argument) if SHELL_FLAG.fullmatch(before) else []
        for word in (argument, *words):
            value = re.sub(r"^--?[\w-]+=", "", word)
            yield from (word, value, VERSION.sub("", value))
            if os.path.isabs(file := os.path.join(target.cwd, value)) and os.path.isfile(file):
                yield from (os.path.normpath(file), os.path.realpath(file), os.path.basename(file))
