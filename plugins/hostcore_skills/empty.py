"""Why the search of a folder found no skill."""

from __future__ import annotations

import os
from itertools import islice

from hostcore.files import listing

from .discovery import is_skipped

_MOST_FOLDERS = 200
_SHAPE = "Each skill is a folder with a SKILL.md."


def why_empty(root: str, is_named: bool) -> str | None:
    """The likeliest cause, with its fix. None for a usual folder in which nothing seems meant."""
    files: list[str] = []
    for folder, folders, names in islice(os.walk(root), _MOST_FOLDERS):
        folders[:] = sorted(name for name in folders if name != ".git")
        files += (os.path.relpath(os.path.join(folder, name), root) for name in sorted(names))
    for file in files:
        *above, name = file.lower().split(os.sep)
        if name == "skill.md" and is_named and any(map(is_skipped, above)):
            return f"{file} lies in a folder that is not searched. Name that folder itself."
        if any(map(is_skipped, (*above, name))):
            continue
        if name.startswith("skill") and ".md" in name:
            return f"{file} is not named SKILL.md. Rename it."
        if name.endswith((".zip", ".skill")):
            return f"{file} is an archive. Unpack it."
    texts = (file for file in files if file.lower().endswith(".md") and not is_skipped(file))
    if text := next((file for file in texts if not file.lower().startswith("readme")), None):
        return f"it has {text}, but no SKILL.md. {_SHAPE}"
    if not is_named:
        return None
    return f"it {'' if listing(root) else 'is empty, so it '}has no SKILL.md. {_SHAPE}"
