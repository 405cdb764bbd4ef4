"""The YAML editor. It replaces only the spans that change, so every other byte survives."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hostcore.tree import Tree, same

from ._numerals import keep_spelling
from ._yaml import Composer, Node, is_merge, render

_GONE = "\ud800"  # No mapping has this key, as it is not valid text.


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


def rewrite_yaml(text: str, path: Path, before: Tree, after: Tree) -> str:
    if text and not text.endswith("\n"):
        text += "\n"
    while True:
        composer = Composer(text, path, numerals=True)
        root = composer.document()
        data = keep_spelling(after, before, (root and root.value) or {})
        splices = list(_Editor(text).root(root, data))
        # An edit under an anchor would reach its aliases too, so those are written out first.
        frozen = [
            _Splice(alias.start, alias.end, render(alias.value, flow=True))
            for alias, anchor in composer.aliases
            if any(_touches(splice, anchor, text) for splice in splices)
        ]
        text = _apply(text, frozen or splices)
        if not frozen:
            return text


def _touches(splice: _Splice, node: Node, text: str) -> bool:
    if splice.start == splice.end == _next_line(text, node.end):
        return _indent(splice.text) >= _column(text, node) > 0
    return splice.start < node.end and splice.end > node.start


def _apply(text: str, splices: list[_Splice]) -> str:
    pieces, position = [], 0
    for splice in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join([*pieces, text[position:]])


def _next_line(text: str, end: int) -> int:
    """Where the line after a span starts. A block scalar's span holds its last newline already."""
    return text.index("\n", end - 1) + 1


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _column(text: str, node: Node) -> int:
    """The column at which a block collection's entries start."""
    if node.keys:
        return next(iter(node.keys.values())).column
    dash = re.compile(r"(?:[&!]\S*|#.*|\s)*").match(text, node.start)
    position = dash.end() if dash else node.start
    return position - text.rfind("\n", 0, position) - 1


def _lines(value: Any, column: int) -> str:
    return "".join(f"{' ' * column}{line}\n" for line in render(value).split("\n"))


class _Editor:
    def __init__(self, text: str) -> None:
        self.text = text

    def root(self, node: Node | None, data: Tree) -> Iterator[_Splice]:
        if node is None:
            yield _Splice(len(self.text), len(self.text), _lines(data, 0) if data else "")
        elif node.block:
            yield from self.block_mapping(node, data)
        elif node.keys:
            yield from self.flow(node, data)
        elif data:
            yield _Splice(node.start, node.end, "")
            end = _next_line(self.text, node.end) if node.end > node.start else node.start
            yield _Splice(end, end, _lines(data, 0))

    def entries(self, node: Node, data: Tree) -> tuple[list[tuple[str, Node, Node]], Tree]:
        """The written entries that need a look, and the ones to add."""
        keys = node.keys or {}
        entries = [
            (*entry, child) for entry, child in zip(keys.items(), node.children, strict=True)
        ]
        own = [entry for entry in entries if not is_merge(entry[1])]
        inherited: Tree = {}
        for _, key, child in entries:
            if is_merge(key):
                for base in child.value if isinstance(child.value, list) else [child.value]:
                    inherited = {**base, **inherited}
        if inherited.keys() - data.keys():
            # An inherited key cannot be removed, so the merge itself goes.
            own = [(_GONE if is_merge(key) else name, key, child) for name, key, child in entries]
            inherited = {}
        written = {name for name, _, _ in own}
        added = {
            name: value
            for name, value in data.items()
            if name not in written and not (name in inherited and same(inherited[name], value))
        }
        return own, added

    def block_mapping(self, node: Node, data: Tree) -> Iterator[_Splice]:
        own, added = self.entries(node, data)
        for name, key, child in own:
            if name not in data:
                yield _Splice(key.start - key.column, _next_line(self.text, child.end), "")
            elif not same(child.value, data[name]):
                yield from self.entry(key, child, data[name])
        if added:
            end = _next_line(self.text, node.end)
            yield _Splice(end, end, _lines(added, _column(self.text, node)))

    def entry(self, key: Node, node: Node, value: Any) -> Iterator[_Splice]:
        grows = isinstance(value, dict | list) and bool(value)
        if grows and node.children and type(value) is type(node.value):
            if not node.block:
                yield from self.flow(node, value)
            elif isinstance(value, dict):
                yield from self.block_mapping(node, value)
            else:
                yield self.block_list(node, value)
            return
        colon = self.text.index(":", key.end) + 1
        body = _next_line(self.text, colon)
        end = _next_line(self.text, node.end)
        inline = "" if grows else " " + render(value, quote=node.style)
        if node.block and node.line > key.line:
            yield _Splice(colon, colon, inline)
            yield _Splice(body, end, "")
        else:
            last = node.end - 1 if node.end == end else node.end
            start = node.start - 1 if inline and self.text[colon : node.start].isspace() else colon
            yield _Splice(start if node.line == key.line else colon, last, inline)
        if grows:
            yield _Splice(end, end, _lines(value, key.column + 2))

    def block_list(self, node: Node, items: list[Any]) -> _Splice:
        """Items that stay keep their lines, and the comments above and beside them."""
        column = _column(self.text, node)
        first = re.compile(rf"^ {{{column}}}-", re.MULTILINE).search(self.text, node.start - column)
        start = position = first.start() if first else node.start
        kept: dict[str, list[str]] = {}
        for child in node.children:
            end = _next_line(self.text, child.end)
            kept.setdefault(repr(child.value), []).append(self.text[position:end])
            position = end
        lines = (
            kept[repr(item)].pop(0) if kept.get(repr(item)) else _lines([item], column)
            for item in items
        )
        return _Splice(start, position, "".join(lines))

    def flow(self, node: Node, value: Any) -> Iterator[_Splice]:
        kept: list[Node] = []
        gone: list[tuple[int, int]] = []
        splices: list[_Splice] = []
        added: Any = None
        if node.keys and isinstance(value, dict):
            own, added = self.entries(node, value)
            gone = [(key.start, child.end) for name, key, child in own if name not in value]
            ends = {end for _, end in gone}
            kept = [child for child in node.children if child.end not in ends]
            for name, _, child in own:
                if name in value and not same(child.value, value[name]):
                    splices += self.flow(child, value[name])
        elif isinstance(value, list) and not node.keys:
            for child in node.children:
                if same([child.value], value[len(kept) : len(kept) + 1]):
                    kept.append(child)
                else:
                    gone.append((child.start, child.end))
            added = value[len(kept) :]
        has_empty_values = any(child.start == child.end for child in node.children)
        if not kept or has_empty_values or self.text[node.end - 1] not in "]}":
            yield _Splice(node.start, node.end, render(value, flow=True, quote=node.style))
            return
        yield from splices
        last = kept[-1].end
        if gone and gone[-1][0] >= last and "#" not in self.text[last : node.end]:
            # The last entries go with the comma before them.
            yield _Splice(last, gone[-1][1], "")
            gone = [span for span in gone if span[0] < last]
        yield from (self.cut(*span) for span in gone)
        if added:
            yield _Splice(last, last, ", " + render(added, flow=True)[1:-1])

    def cut(self, start: int, end: int) -> _Splice:
        """A flow entry with its comma, and with its whole line if it has that to itself."""
        if comma := re.compile(r"(?:\s|#.*)*+, *").match(self.text, end):
            end = comma.end()
        line = self.text.rfind("\n", 0, start) + 1
        rest = re.compile(r" *(?:#.*)?\n").match(self.text, end)
        if rest and not self.text[line:start].strip():
            return _Splice(line, rest.end(), "")
        return _Splice(start, end, "")
