"""Filling in a prompt's arguments, in one pass, so that what a user typed stays text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from hostcore import Prompt, PromptArgumentsError
from hostcore.text import did_you_mean

from .reading import ALL_ARGUMENTS

MAX_CHARACTERS = 16_000_000

# Not shlex, which refuses the apostrophe in "don't" and drops a Windows path's backslashes.
_WORD = re.compile(r""""([^"]*+)"(?!\S)|'([^']*+)'(?!\S)|(\S+)""")


def usage(prompt: Prompt) -> str:
    """How a prompt's arguments are typed."""
    names = (f"<{a.name}>" if a.default is None else f"[{a.name}]" for a in prompt.arguments)
    return prompt.argument_hint or " ".join(names)


class _Arguments:
    """What a user gave. `positions` fill `$ARGUMENTS[n]`, and `values` the other placeholders."""

    def __init__(self, prompt: Prompt, given: Mapping[str, str], words: Sequence[str] | None):
        named = {name: str(value) for name, value in given.items() if value is not None}
        self._typed = typed = named.pop(ALL_ARGUMENTS, "").strip()
        found = list(_WORD.finditer(typed)) if words is None else []
        words = words or [word[word.lastindex or 0] for word in found]
        declared = [argument.name for argument in prompt.arguments]
        unnamed = [name for name in declared if name not in named]
        in_order = [name for name in declared if name in named]
        self.positions = words or [named[name] for name in in_order]
        # The positions that hold each argument: the words, or else the values given by name.
        holders = unnamed[: len(words)] if words else in_order
        self._places = {name: {index} for index, name in enumerate(holders)}
        self._loose = [] if unnamed else words
        placed = dict(zip(unnamed, words, strict=False))
        if len(words) > len(unnamed) > 0:  # The last argument takes all that is left.
            last, name = len(unnamed) - 1, unnamed[-1]
            placed[name] = typed[found[last].start() :] if found else " ".join(words[last:])
            self._places[name] = set(range(last, len(words)))
        self.values = _completed(prompt, {**placed, **named})
        self.values[ALL_ARGUMENTS] = typed or " ".join(self.positions)
        self._given = [*placed, *in_order]

    def left_out(self, names: set[str], positions: set[int]) -> Iterator[str]:
        """What those placeholders do not show. Nothing may be lost for want of one."""
        if ALL_ARGUMENTS in names:
            positions = set(range(len(self.positions)))
        if lost := [word for index, word in enumerate(self._loose) if index not in positions]:
            yield self._typed if len(lost) == len(self._loose) else " ".join(lost)
        for name in self._given:
            if not (name in names or (name in self._places and self._places[name] <= positions)):
                yield f"{name}: {self.values[name]}"


def render(prompt: Prompt, arguments: Mapping[str, str], words: Sequence[str] | None = None) -> str:
    """A prompt's text with its arguments. `words` are the typed text, if a shell has split it."""
    given, size = _Arguments(prompt, arguments, words), len(prompt.body)
    names: set[str] = set()
    positions: set[int] = set()

    def fill(match: re.Match[str]) -> str:
        nonlocal size
        if match["escape"]:
            return match[0][1:]
        if name := match["name"]:
            names.add(name)
            value = given.values[name]
        else:
            positions.add(index := int(match["index"]))
            value = given.positions[index] if index < len(given.positions) else ""
        if (size := size + len(value)) > MAX_CHARACTERS:
            raise PromptArgumentsError(
                f"The prompt {prompt.name!r} grows past {MAX_CHARACTERS:,} characters. "
                "Give it shorter arguments."
            )
        return value

    known = "|".join(map(re.escape, sorted(given.values, key=len, reverse=True)))
    indexed = rf"{ALL_ARGUMENTS}\[(?P<index>[0-9]{{1,9}})\]"
    text = re.sub(rf"(?P<escape>\\)?\$(?:{indexed}|(?P<name>{known})(?!\w))", fill, prompt.body)
    return "\n\n".join([text, *given.left_out(names, positions)])


def _completed(prompt: Prompt, given: Mapping[str, str]) -> dict[str, str]:
    """A value for each declared argument."""
    declared = {argument.name: argument.default for argument in prompt.arguments}
    for name in given.keys() - declared.keys():
        hint = did_you_mean(str(name), declared) or f" It takes: {', '.join(declared) or 'text'}."
        raise PromptArgumentsError(f"The prompt {prompt.name!r} has no argument {name!r}.{hint}")
    values = {**declared, **given}
    if missing := [name for name, value in values.items() if value is None]:
        raise PromptArgumentsError(
            f"The prompt {prompt.name!r} needs {', '.join(missing)}. Give it: {usage(prompt)}"
        )
    return {name: value or "" for name, value in values.items()}
