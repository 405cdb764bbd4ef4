"""`$1` in a prompt that was written for another app, each of which counts in its own way."""

from __future__ import annotations

import os
import re
from pathlib import Path

from hostcore import FileError, Prompt

# One digit, since `$10` and `$1.50` are prices.
NUMBER = r"(?P<number>[0-9])(?![0-9]|[.,][0-9])"


def numbers_in(body: str) -> set[int]:
    return set(map(int, re.findall(rf"(?<!\\)\${NUMBER}", body))) if "$" in body else set()


def with_numbering(prompt: Prompt, file: Path) -> Prompt:
    """`prompt`, numbered as by the app in whose folder its file lies, if it has a `$1`."""
    if not (numbers := numbers_in(prompt.body)):
        return prompt
    for folder in (*Path(os.path.realpath(file)).parents, *file.parents):
        app, kind = folder.parent.name.lstrip("."), folder.name
        if app == "opencode" and kind in ("command", "commands"):
            return prompt._replace(numbering="from-1-rest")
        if kind == "prompts" and (app == "codex" or _is_home(folder.parent, "CODEX_HOME")):
            return prompt._replace(numbering="from-1")
        if kind == "commands" and _is_claude_codes(folder.parent):
            # It once counted from 1, and a hint with no word for the highest number shows that.
            words = re.findall(r"\[[^]]*\]|<[^>]*>|[^\s|]+", prompt.argument_hint)
            is_older = 0 not in numbers and max(numbers) == len(words)
            return prompt._replace(numbering="from-1" if is_older else "from-0")
    return prompt


def _is_home(folder: Path, variable: str) -> bool:
    return str(folder) == os.path.normpath(os.environ.get(variable, ""))


def _is_claude_codes(folder: Path) -> bool:
    is_plugin = os.path.isdir(folder / ".claude-plugin")
    return folder.name == ".claude" or is_plugin or _is_home(folder, "CLAUDE_CONFIG_DIR")


def numbering_note(prompt: Prompt) -> FileError | None:
    """A note, if a `$1` seems meant for an argument that it does not get."""
    numbers = numbers_in(prompt.body)
    if not numbers or prompt.arguments or "$ARGUMENTS[" in prompt.body:
        return None
    if not prompt.numbering:
        reason = f"has ${min(numbers)}, which stays as written, since apps count it differently."
    elif prompt.numbering == "from-0" and min(numbers) == 1:
        reason = "has $1 and no $0. Claude Code counts from 0, so $1 is the second word."
    else:
        return None
    place = prompt.file or f"The prompt {prompt.name!r}"
    return FileError(place, f"{reason} For the first word, write $ARGUMENTS[0].")
