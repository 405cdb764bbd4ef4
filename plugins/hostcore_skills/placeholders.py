"""Finding `{{name}}` in Markdown: not in code, where it is some other template's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple
from unicodedata import normalize

_PLACEHOLDER = re.compile(r"\{\{([^{}\[\]\n]++)(?:\[([^{}\[\]\n]*+)\])?\}\}")
_ITEM = r"(?:[-*+]|[0-9]{1,9}[.)])[ \t]"
_FENCE = re.compile(
    rf"(?m)^[ \t>]*+(?P<item>{_ITEM}[ \t]*+)?(?P<run>`{{3,}}+(?=[^`\n]*+$)|~{{3,}}+)(?P<info>.*)"
)
# A code span does not reach into another paragraph, list item or table row, or out of a heading.
_BLOCK_END = re.compile(rf"(?m)^[ \t>]*+(?:$|{_ITEM}|\||#{{1,6}} .*)")
_BACKTICKS = re.compile(r"`+")


class Placeholder(NamedTuple):
    """A name in double braces, which need not be a skill's. `lines` is what its brackets hold."""

    text: str
    start: int
    name: str
    lines: str | None
    is_escaped: bool


def placeholders(text: str) -> Iterator[Placeholder]:
    """Those outside code fences and code spans, in order."""
    if "{{" not in text:
        return
    for block in _outside_fences(text):
        for start, end in _outside_spans(text, *block):
            for match in _PLACEHOLDER.finditer(text, start, end):
                name, at = normalize("NFC", match[1]), match.start()
                yield Placeholder(match[0], at, name, match[2], _is_escaped(text, at))


def _is_escaped(text: str, position: int) -> bool:
    start = position
    while start and text[start - 1] == "\\":
        start -= 1
    return (position - start) % 2 == 1


def _outside_fences(text: str) -> Iterator[tuple[int, int]]:
    start, opening = 0, ""
    for fence in _FENCE.finditer(text):
        if not opening:
            yield start, fence.start()
            opening = fence["run"]
        elif fence["run"].startswith(opening) and not (fence["item"] or fence["info"].strip()):
            start, opening = fence.end(), ""
    if not opening:
        yield start, len(text)


def _outside_spans(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    if text.find("`", start, end) >= 0:
        edges = (edge for block in _BLOCK_END.finditer(text, start, end) for edge in block.span())
        above = start
        for edge in (*edges, end):
            for opening, closing in _spans(text, above, edge):
                yield start, opening
                start = closing
            above = edge
    yield start, end


def _spans(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A span ends at the next run of as many backticks. A run that has none is text."""
    runs = [run.span() for run in _BACKTICKS.finditer(text, start, end)]
    later: dict[int, list[int]] = {}
    for first, last in reversed(runs):
        later.setdefault(last - first, []).append(last)
    for first, last in runs:
        later[last - first].pop()
        if first >= start and (ends := later.get(last - first - _is_escaped(text, first))):
            start = ends[-1]
            yield first, start
