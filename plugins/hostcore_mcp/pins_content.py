"""What a pin covers of a server, its hashes, and how two sets of it differ."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal, NamedTuple, TypeAlias

# The key of a server's instructions among its tools, none of which has an empty name.
INSTRUCTIONS = ""
_FIELDS = ("description", "title", "inputSchema", "outputSchema", "annotations")

Content: TypeAlias = dict[str, Any]
Hashes: TypeAlias = Mapping[str, str]


def tool_content(declaration: Mapping[str, Any]) -> Content:
    return {field: declaration[field] for field in _FIELDS if field in declaration}


def instructions_content(text: str) -> Content:
    return {"instructions": text.strip()}


def contents_of(tools: Iterable[Mapping[str, Any]], instructions: str | None) -> dict[str, Content]:
    contents = {declaration["name"]: tool_content(declaration) for declaration in tools}
    if instructions and instructions.strip():
        contents[INSTRUCTIONS] = instructions_content(instructions)
    return contents


def hash_of(content: Content) -> str:
    """Pins are stored and shared, so no release may change this."""
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return f"sha256:{sha256(text.encode()).hexdigest()}"


def hashes_of(contents: Mapping[str, Content]) -> dict[str, str]:
    return {key: hash_of(content) for key, content in contents.items()}


class Change(NamedTuple):
    """A tool, or the instructions, before and after. `before` is None too if it is not known."""

    key: str
    change: Literal["new", "changed", "removed", "unchanged"]
    before: Content | None
    after: Content | None

    @property
    def fields(self) -> list[str]:
        """The parts that differ, if both sides are known."""
        if self.before is None or self.after is None:
            return []
        parts = {**self.before, **self.after}
        old, new = ({p: hash_of(c.get(p, {})) for p in parts} for c in (self.before, self.after))
        return [part for part in parts if old[part] != new[part]]


def changes(
    references: Sequence[Hashes], now: Mapping[str, Content], known: Iterable[Content]
) -> list[Change]:
    """How `now` differs from any of `references`, whose contents may be among the `known`."""
    by_hash = {hash_of(content): content for content in known}
    hashes, found = hashes_of(now), []
    for key in sorted({*now, *(key for reference in references for key in reference)}):
        if others := [r.get(key) for r in references if r.get(key) != hashes.get(key)]:
            before = next((by_hash[other] for other in others if other in by_hash), None)
            kind: Any = "removed" if key not in now else "changed" if any(others) else "new"
            found.append(Change(key, kind, before, now.get(key)))
    return found
