"""What an install would add, and what an update would change, as text that hides nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from difflib import unified_diff
from pathlib import Path
from typing import Any

from hostcore.cli import shortened
from hostcore.text import one_line
from hostcore.tree import format_key, leaves

from .files import read_folder

_MOST_DIFF_LINES = 200
_LARGEST_COMPARED = 200_000


def _shown(value: Any) -> str:
    """A value on one line of ASCII, so that no character is hidden or looks like another."""
    is_plain = isinstance(value, str) and re.fullmatch(r'(?!["\[{])[!-~]+(?: [!-~]+)*', value)
    return value if is_plain else json.dumps(value)


def server_lines(server: Mapping[str, Any]) -> list[str]:
    lines = [f"server {_shown(server['name'])}"]
    lines += [f"  {_shown(format_key(k))}: {_shown(v)}" for k, v in leaves(server["content"])]
    return lines + [f"  ({_shown(note)})" for note in server["notes"]]


def text_of(plan: Mapping[str, Any]) -> str:
    at = f" at {plan['commit']}" if plan["commit"] else ""
    title = " ".join(filter(None, (plan["name"], plan["version"])))
    lines = [f"{_shown(title)}, from {_shown(plan['source'])}{at}"]
    for kind in ("skill", "prompt"):
        for each in plan[f"{kind}s"]:
            description = shortened(one_line(each["description"]), 72)
            lines.append(f"  {kind} {_shown(each['name'])}: {description}")
    lines += [f"  {line}" for server in plan["servers"] for line in server_lines(server)]
    for key, title in (("unused", "Added, but not in use here:"), ("left_out", "Not carried:")):
        lines += [title, *(f"  {one_line(each)}" for each in plan[key])] if plan[key] else []
    if plan["changes"]:
        lines += ["Changes:", *plan["changes"]]
    return "\n".join(lines)


def changes(before: Path, after: Path) -> Iterator[str]:
    """Each file that differs, with its changed lines."""
    # A server may have installed its libraries beside itself.
    skipped = () if any(after.rglob("node_modules")) else ("node_modules",)
    old, new = (
        {file.path: file for file in read_folder(root, skipped)} if root.is_dir() else {}
        for root in (before, after)
    )
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) == new.get(path):
            continue
        how = "added" if path not in old else "changed" if path in new else "removed"
        yield f"  {how} {_shown(path)}"
        sides = [side[path].content if path in side else b"" for side in (old, new)]
        if how != "removed" and not any(b"\0" in s or s[_LARGEST_COMPARED:] for s in sides):
            first, second = (side.decode(errors="replace").splitlines() for side in sides)
            lines = list(unified_diff(first, second, n=1, lineterm=""))[2:]
            yield from (f"    {line}" for line in lines[:_MOST_DIFF_LINES])
            if rest := len(lines[_MOST_DIFF_LINES:]):
                yield f"    ({rest:,} more lines)"
