"""Policy as the host holds it: the shape of a file, and where each rule came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .errors import PolicyError
from .records import Policy

__all__ = ["Denial", "GlobIndex", "Lock", "PolicyOrigin", "PolicySource"]


class PolicyOrigin(NamedTuple):
    """Who decided: an overlay, a file, or an overlay's file.

    A `listed` file is one of `HOSTCORE_POLICY`. Any user can give one, so it may only add.
    """

    overlay: str | None = None
    file: Path | None = None
    line: int | None = None
    listed: bool = False

    @property
    def place(self) -> str:
        """The file and line; or, if there is no file, the overlay's name."""
        line = f", line {self.line}" if self.line else ""
        return f"{self.file}{line}" if self.file else str(self.overlay)

    @property
    def subject(self) -> str:
        """Its `str`, for the start of a sentence."""
        return f"T{str(self)[1:]}"

    def __str__(self) -> str:
        if self.overlay is None:
            return f"the policy {self.place}"
        return f"the overlay {self.overlay!r}{f' ({self.place})' if self.file else ''}"


class PolicySource(NamedTuple):
    """One overlay's or one file's policy."""

    policy: Policy
    origin: PolicyOrigin
    line_of: Callable[[Sequence[str | int]], int | None] = lambda _: None

    def at(self, *path: str | int) -> PolicyOrigin:
        """The origin of one value, such as `at("rules", 0)`."""
        return self.origin._replace(line=self.line_of(path))

    def error(self, fault: str, *path: str | int) -> PolicyError:
        """The error for a value that is wrong. `fault` is a sentence, and another with the fix."""
        return PolicyError(f"In {self.at(*path)}: {fault}")


class GlobIndex:
    """Entries that each have some globs, of which a name need be tried against only a few.

    A glob is filed under a few characters that every name it matches must have, in either case.
    """

    _LONGEST_KEY, _LONGEST_NAME = 4, 500

    def __init__(self, entries: Iterable[Iterable[str]]) -> None:
        self._filed: dict[str, list[int]] = {}
        self._count = 0
        for globs in entries:
            for glob in globs:
                key = min(self._keys(glob), key=self._cost, default="")
                self._filed.setdefault(key, []).append(self._count)
            self._count += 1
        self._sizes = {*map(len, self._filed)}

    def _keys(self, glob: str) -> Iterator[str]:
        # Only in ASCII is it plain which characters match each other.
        for run in re.findall(r"(?:(?![*?])[\0-\x7f])+", re.sub(r"(?s)\[.*\]", "*", glob)):
            starts = range(max(len(run) - self._LONGEST_KEY, 0) + 1)
            yield from (run[start : start + self._LONGEST_KEY].lower() for start in starts)

    def _cost(self, key: str) -> tuple[int, int]:
        return len(self._filed.get(key, ())), -len(key)

    def candidates(self, names: Iterable[str]) -> Sequence[int]:
        """In order, the places of all entries with a glob that matches a name, and of some more."""
        if not self._filed:
            return ()
        text = "\n".join(names)
        if len(text) > self._LONGEST_NAME or not text.isascii():
            return range(self._count)
        text = text.lower()
        parts = {text[at : at + size] for size in self._sizes for at in range(len(text) + 1)}
        return sorted({place for key in self._filed.keys() & parts for place in self._filed[key]})


class Lock(NamedTuple):
    """One locked value."""

    path: tuple[str, ...]
    value: Any
    origin: PolicyOrigin


class Denial(NamedTuple):
    """The entry of a deny list that refuses something, or the allowlist that lacks it."""

    origin: PolicyOrigin
    rule: str
    pattern: str = ""

    def __str__(self) -> str:
        if self.rule.startswith("allow_"):
            return f"not allowed by {self.origin} (it is not in {self.rule})"
        return f"denied by {self.origin} ({self.rule}: {self.pattern})"

    def error(self, subject: str) -> PolicyError:
        """The error for a use of `subject`, such as `The tool 'wipe'`."""
        message = f"{subject} is {self}. Ask its maintainers if you need it."
        rule = (self.origin.overlay or self.origin.place, self.rule, self.pattern)
        return PolicyError(message, rule=": ".join(filter(None, rule)))


SYSTEM_TEXTS = ("AGENTS.md", "skills")
"""What the system folder may hold beside policy and settings. No user may be able to write it."""

NOUNS = {"mcp": "MCP server"}
"""What a message calls a kind of name, where that is not the kind itself."""


def needed_plugins(
    sources: Iterable[PolicySource], locks: Iterable[Lock], folders: Iterable[Path]
) -> Iterator[tuple[str, str]]:
    """The built-ins without which a policy would not hold, each with who needs it.

    `folders` are the overlays' and the system's.
    """
    for lock in locks:
        if lock.path[0] == "activity" and lock.value:
            yield "activity", lock.origin.subject
    for source in sources:
        if source.policy.required_skills:
            yield from ((name, source.origin.subject) for name in ("prompts", "skills"))
    for folder in folders:
        if (file := folder / "AGENTS.md").exists():
            yield "prompts", f"The organisation's {file}"
            with suppress(OSError):  # Reading the required text reports that.
                if file.is_file() and b"{" in file.read_bytes():  # It may include a skill.
                    yield "skills", f"The organisation's {file}"


def _record(*required: str, **properties: Any) -> dict[str, Any]:
    shape = {"type": "object", "properties": properties, "additionalProperties": False}
    return {**shape, "required": list(required)}


def _list(items: Any, **more: Any) -> dict[str, Any]:
    return {"type": "array", "items": items, **more}


def _mapping(values: Any) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": values}


_TEXT = {"type": "string", "minLength": 1}
_TEXTS = _list(_TEXT)
_GLOBS = {**_TEXT, **_list(_TEXT, minItems=1), "type": ["string", "array"]}
_COMMAND = _list({"type": "string"}, minItems=1)
_MATCH = {"id": _TEXT, "kind": _GLOBS, "tool": _GLOBS, "server": _GLOBS}

SCHEMA = _record(
    require_overlays=_TEXTS,
    locked={"type": "object"},
    deny_tools=_list({"type": "string"}),
    deny_models=_list({"type": "string"}),
    deny_mcp=_list({"type": "string"}),
    deny_plugins=_list({"type": "string"}),
    deny_skills=_list({"type": "string"}),
    allow_models=_TEXTS,
    allow_plugins=_TEXTS,
    allow_mcp=_list(_record(url=_TEXT, command=_COMMAND, env=_TEXTS, cwd=_TEXT)),
    rules=_list(
        _record("effect", effect={"enum": ["deny", "ask"]}, **_MATCH, when=_TEXT, message=_TEXT)
    ),
    redact=_TEXTS,
    required_skills=_TEXTS,
    require_pins={"type": "boolean"},
    pins=_mapping(_record(url=_TEXT, command=_COMMAND, instructions=_TEXT, tools=_mapping(_TEXT))),
    rate_limits=_list(_record("per_principal", per_principal=_TEXT, **_MATCH)),
)
"""The JSON Schema of a policy file, and so of `Policy`'s fields."""
