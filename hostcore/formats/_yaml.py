"""YAML as plain data that knows its place in the text, and edits that change only their spans.

Scalars follow YAML 1.2, so `no` and `1:30` are text. So are dates, and every key.
"""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.cyaml import CParser  # type: ignore[attr-defined]
from ruamel.yaml.emitter import Emitter
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from hostcore.tree import MAX_DEPTH, Numeral, Tree, keep_spelling, same, spelt
from hostcore_hookspecs.errors import FileError

MAX_ALIASED_VALUES = 1_000_000

_NUMBER = re.compile(
    r"(?:(?P<decimal>[-+]?[0-9]+(?:_[0-9]+)*)|(?P<prefixed>0x[0-9a-fA-F]+|0o[0-7]+)"
    r"|[-+]?(?:\.[0-9]+|[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)\Z"
)
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", _CORE + "str", _CORE + "timestamp"}
_TAGS = {None, *_TEXT_TAGS, *(_CORE + t for t in ("null", "bool", "int", "float", "map", "seq"))}

# The C parser takes every : and ? inside [...] and {...} for syntax, as in [http://x:1/a]. So it is
# shown Unicode's noncharacters in place of those inside a word, which leaves each span as it is.
_IN_A_WORD = r"""(?<=[^\s,\[{"'\]}]):(?=[^\s,\[\]{}])|(?<=[^\s,\[{])\?"""


def _events(text: str) -> Iterator[Any]:
    shown = text
    if re.search(r"[\[{]", text) and not re.search(r"(?i)[\ufdd0\ufdd1]|\\u0*fdd[01]", text):
        shown = re.sub(_IN_A_WORD, lambda sign: "\ufdd0" if sign[0] == ":" else "\ufdd1", text)
    for event in iter(CParser(shown).get_event, None):
        if shown is not text and type(event) is events.ScalarEvent:
            event.value = event.value.replace("\ufdd0", ":").replace("\ufdd1", "?")
        yield event


class Node:
    """A value and the span of text that wrote it."""

    __slots__ = ("block", "children", "column", "end", "keys", "line", "start", "style", "value")

    def __init__(self, event: Any) -> None:
        self.start: int = event.start_mark.index
        self.end: int = event.end_mark.index
        self.line: int = event.start_mark.line + 1
        self.column: int = event.start_mark.column
        self.value: Any = None
        self.style: str = getattr(event, "style", None) or ""
        self.block = False
        self.keys: dict[str, Node] | None = None
        self.children: list[Node] = []

    def line_of(self, path: Sequence[str | int]) -> int:
        if path and isinstance(path[0], int) and path[0] < len(self.children):
            return self.children[path[0]].line_of(path[1:])
        if path and self.keys:
            for (name, key), child in zip(self.keys.items(), self.children, strict=True):
                if name == path[0]:
                    return child.line_of(path[1:]) if path[1:] and child.children else key.line
        return self.line


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if len(text) > 400 or not (number := _NUMBER.match(text)):
        return text
    if number.lastgroup:
        return int(text, 10 if number.lastgroup == "decimal" else 0)
    return float(text) if math.isfinite(float(text)) else text


def _unseen_cause(lines: list[str]) -> str | None:
    """The parser's own words for these mistakes do not name them."""
    causes = {
        r"(?m)^ *\t": "a tab indents it, where YAML takes only spaces",
        ":\xa0": "a no-break space follows a colon, where YAML takes a plain space",
        r"(?m)^```": "it has a Markdown code fence",
    }
    return next((why for sign, why in causes.items() if re.search(sign, "\n".join(lines))), None)


class Composer:
    """A builder of one document's nodes, within the limits on nesting and alias expansion."""

    def __init__(self, text: str, path: Path | str, numerals: bool = False) -> None:
        self.aliases: list[tuple[Node, Node]] = []
        self._text = text
        self._path = path
        self._numerals = numerals
        self._events = _events(text)
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._values = self._aliased = self._deepest = 0

    def document(self) -> Node | None:
        try:
            return self._root()
        except MarkedYAMLError as error:
            # Another such sign may be text too, as the pure parser, ten times slower, can tell.
            if re.match(r":[^\s,\[\]{}]|\?", self._text[error.problem_mark.index :]):
                self._events = YAML(typ="safe", pure=True).parse(self._text)
                self.aliases, self._anchors, self._aliased = [], {}, 0
                with suppress(MarkedYAMLError):
                    return self._root()
            line = error.problem_mark.line + 1 if error.problem_mark else None
            detail = error.problem
            if line and (hint := _unseen_cause(self._text.split("\n")[max(line - 2, 0) : line])):
                detail = hint
            elif error.context_mark and error.context_mark.line + 1 != line:
                detail = f"{detail}, {error.context} from line {error.context_mark.line + 1}"
            raise FileError(
                self._path, f"is not valid YAML ({detail}). Correct it.", line
            ) from None
        except UnicodeEncodeError:
            raise FileError(self._path, "is not UTF-8 text. Correct it.") from None
        except ReaderError as error:
            line = self._text.count("\n", 0, self._text.find(chr(error.character))) + 1
            raise FileError(self._path, "holds a control character. Remove it.", line) from None

    def _root(self) -> Node | None:
        root = None
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if root is None or root.start == root.end:
                    root = node
                elif node.start != node.end:
                    raise self._fault(node, "holds a second YAML document. Merge them into one.")
        return root

    def _fault(self, node: Node, reason: str) -> FileError:
        return FileError(self._path, reason, node.line)

    def _reach(self, node: Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._fault(node, f"nests deeper than {MAX_DEPTH} levels. Flatten it.")
        self._deepest = max(self._deepest, depth)

    def _node(self, event: Any, depth: int) -> Node:
        node = Node(event)
        kind = type(event)
        if kind is events.AliasEvent:
            return self._alias(node, event.anchor, depth)
        if event.tag not in _TAGS:
            # Tags and aliases are never quoted back: a password may start with ! or *.
            raise self._fault(node, "uses the YAML tag sign, !. Quote the value, or drop the tag.")
        values, deepest, self._deepest = self._values, self._deepest, 0
        self._reach(node, depth)
        self._values += 1
        if kind is events.ScalarEvent:
            is_text = event.tag in _TEXT_TAGS or (node.style and not event.tag)
            node.value = event.value if is_text else _scalar(event.value)
            if self._numerals:
                node.value = spelt(node.value, event.value)
            self._values += len(event.value) // 64
        else:
            node.block = not event.flow_style
            fill = self._mapping if kind is events.MappingStartEvent else self._sequence
            closing = fill(node, depth + 1)
            node.end = node.children[-1].end if node.block else closing.end_mark.index
        if event.anchor:
            self._anchors[event.anchor] = (node, self._values - values, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return node

    def _alias(self, node: Node, anchor: str, depth: int) -> Node:
        if anchor not in self._anchors:
            reason = "has an alias, *, that names no earlier, finished value. Quote or define it."
            raise self._fault(node, reason)
        target, size, height = self._anchors[anchor]
        self._reach(node, depth + height)
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            reason = f"has aliases that expand past {MAX_ALIASED_VALUES:,} values. Use fewer."
            raise self._fault(node, reason)
        node.value = target.value
        self.aliases.append((node, target))
        return node

    def _sequence(self, node: Node, depth: int) -> Any:
        while type(event := next(self._events)) is not events.SequenceEndEvent:
            node.children.append(self._node(event, depth))
        node.value = [child.value for child in node.children]
        return event

    def _mapping(self, node: Node, depth: int) -> Any:
        node.keys, node.value = {}, {}
        while type(event := next(self._events)) is not events.MappingEndEvent:
            key = self._node(event, depth)
            name = event.value if type(event) is events.ScalarEvent else key.value
            if not isinstance(name, str):
                reason = "has a key that is not a name. Quote text that starts with {."
                raise self._fault(key, reason)
            if name in node.keys:
                first = node.keys[name].line
                raise self._fault(key, f"gives {name!r} twice, first on line {first}. Keep one.")
            child = self._node(next(self._events), depth)
            node.keys[name] = key
            node.children.append(child)
            if is_merge(key):
                self._inherit(node, child)
            else:
                node.value[name] = child.value
        return event

    def _inherit(self, node: Node, source: Node) -> None:
        for base in source.value if isinstance(source.value, list) else [source.value]:
            if not isinstance(base, dict):
                raise self._fault(source, "merges (<<) what is not a mapping. Correct it.")
            node.value = {**base, **node.value}


def is_merge(key: Node) -> bool:
    return key.value == "<<" and not key.style


def compose(text: str, path: Path | str, numerals: bool = False) -> Node | None:
    """The root node of clean YAML text, or None if it holds only comments."""
    return Composer(text, path, numerals).document()


class _Representer(SafeRepresenter):
    """A representer that quotes text which either version of YAML would read as something else."""

    _older = VersionedResolver(version=(1, 1))

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        tag = self._older.resolve(ScalarNode, text, (True, False))
        is_other = _NUMBER.match(text) or (tag != _CORE + "str" and text not in ("y", "n"))
        style = None
        if re.search("[\n\r\x85\u2028\u2029]", text):
            style = '"'  # Escapes keep a value on one line, where re-indenting cannot change it.
        elif not self.default_style and (is_other or re.search(r"(^| )[?:]|:([][{},]|$)", text)):
            style = "'"
        return self.represent_scalar(_CORE + "str", text, style)

    def represent_numeral(self, numeral: Numeral) -> Any:
        tag = self.dumper.resolver.resolve(ScalarNode, numeral.text, (True, False))
        return self.represent_scalar(tag, numeral.text)


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(Numeral, _Representer.represent_numeral)


class _Emitter(Emitter):
    def check_simple_key(self) -> bool:
        """`key:` wherever YAML allows it, since the editor does not follow `? key`."""
        return len(ascii(getattr(self.event, "value", ""))) < 500

    def expect_flow_mapping(self, single: Any = False, force_flow_indent: Any = False) -> None:
        super().expect_flow_mapping(False, force_flow_indent)  # One pair keeps its braces too.


def render(value: Any, *, flow: bool = False, quote: str = "") -> str:
    """`value` in block style, or on one line that is also safe inside `[...]` and `{...}`."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.Emitter = _Representer, _Emitter
    yaml.default_flow_style, yaml.width = flow, 2**31
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    if isinstance(value, str) and quote in ("'", '"'):
        yaml.default_style = quote  # type: ignore[assignment]
    if not flow:
        yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump([value] if flow else value, stream)
    text = dedent(stream.getvalue())
    return text[1:-2] if flow else text.removesuffix("\n...\n").removesuffix("\n")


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
