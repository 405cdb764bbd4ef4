"""Markdown files with YAML front matter, read as people write them."""

from __future__ import annotations

import re
from functools import cached_property, reduce
from operator import getitem, ne
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from hostcore.files import Memo
from hostcore.masking import scrubbed, tokens_in
from hostcore_hookspecs.errors import FileError

if TYPE_CHECKING:
    from ._yaml import Node

MAX_FRONT_MATTER = 64 * 1024

_OPENING = re.compile(r"\s*?^---[ \t]*$", re.MULTILINE)
_CLOSING = re.compile(r"\n(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
# A key with a value on its line, and the deeper lines that continue the value.
_KEY, _PROSE = r"(?m)^(?P<key>(?P<indent> *+)(?P<dash>- )?", r"[\w-]*description|argument.hint"
_REST = r".*(?:(?:\n[ \t]*+$)*+\n(?P=indent)(?(dash)  )[ \t].*)*)"
_ENTRY = rf"{_KEY}[\w-]++:)[ \t]++(?P<value>[^\s#]{_REST}"
_ANY = rf"{_KEY}(?:(?P<prose>{_PROSE}):(?=\s)|[\w-]++:(?=[ \t]++[^\s#])))(?P<value>{_REST}"
_LEAD = r"(?m)^[ \xa0-]*+(?:[\w-]++:[ \xa0]*)?"


def _compose(text: str, path: Path | str) -> Node | None:
    from ._yaml import compose

    return compose(text, path)


class Document:
    """The `fields` and the `body` of clean Markdown text, which need not have front matter.

    Front matter that is not valid YAML only because a value lacks its quotes, or a space is a
    no-break one, is read as its author meant it, and `repaired` holds the complaint. Anything
    else wrong is a `FileError`. Its accents come composed, as keyboards give them. With a `memo`,
    front matter that has been seen before, and holds no credential, is not parsed again.
    """

    def __init__(self, text: str, path: Path | str, memo: Memo | None = None) -> None:
        self._path = path
        self._header = ""
        self._kept: dict[str, str] = {}
        self.repaired: FileError | None = None
        end = self._read_header(text, opening.end()) if (opening := _OPENING.match(text)) else 0
        if not (parsed := memo and end and memo.get(text[:end])):
            parsed = self._parsed() if end else ({}, {}, None)
            kept: list[Any] = [parsed[0], *parsed[1].values()]
            # An alias may stand for a million values, each of which would be looked at.
            aliased = "*" in self._header and re.search(r"(?<!\w)&\w", self._header)
            if memo and end and not (aliased or tokens_in(self._header) or scrubbed(kept) != kept):
                memo.put(text[:end], parsed)
        self.fields: dict[str, Any] = parsed[0]
        self._typed: dict[tuple[str | int, ...], str | None] = parsed[1]
        self.repaired = parsed[2] and FileError(path, *parsed[2])
        content = len(text) - len(text[end:].lstrip())
        start = max(text.rfind("\n", end, content) + 1, end)
        self.body = text[start:].rstrip()
        self.body_line = text.count("\n", 0, start) + 1

    def _read_header(self, text: str, start: int) -> int:
        above = text.count("\n", 0, start)
        if not (closing := _CLOSING.search(text, start)):
            reason = "opens front matter that never ends. Close it with a line of ---."
            raise FileError(self._path, reason, above + 1)
        if closing.start() - start > MAX_FRONT_MATTER:
            reason = f"has front matter past {MAX_FRONT_MATTER:,} characters. Shorten it."
            raise FileError(self._path, reason, above + 1)
        # Padded, so that YAML's line numbers are the file's.
        self._header = "\n" * above + normalize("NFC", text[start : closing.start() + 1])
        if "\xa0" in self._header:
            self._mend_spaces()
        return closing.end()

    @cached_property
    def _root(self) -> Node | None:
        if "#" in self._header:
            self._header = re.sub(_ANY, self._quoted_if_cut, self._header)
        try:
            root = _compose(self._header, self._path)
        except FileError as error:
            self.repaired = error
            self._header = re.sub(_ENTRY, _quoted_if_prose, self._header)
            root = _compose(self._header, self._path)
        if root and root.value is not None and root.keys is None:
            reason = "has front matter that is not a mapping. Write `key: value` lines."
            raise FileError(self._path, reason, root.line)
        return root

    def _parsed(self) -> tuple[Any, dict[Any, str | None], Any]:
        """As plain data: the fields, each value's text by its path, and what was repaired."""
        root, typed = self._root, {}
        nodes: list[tuple[tuple[str | int, ...], Node]] = [((), root)] if root else []
        for path, node in nodes:
            steps: Any = node.keys or range(len(node.children))
            nodes += (((*path, s), child) for s, child in zip(steps, node.children, strict=True))
            if not isinstance(node.value, str):
                typed[path] = None if node.block else self._header[node.start : node.end].strip()
            elif path[1:]:
                typed[path] = node.value.strip()
        repair = self.repaired and (self.repaired.reason, self.repaired.line)
        return (root and root.value) or {}, typed, repair

    def _mend_spaces(self) -> None:
        """Text pasted from a web page has no-break spaces where YAML needs plain ones."""
        mended = re.sub(_LEAD, lambda lead: lead[0].replace("\xa0", " "), self._header)
        if mended != self._header:
            line = mended.count("\n", 0, [*map(ne, mended, self._header)].index(True)) + 1
            self.repaired = FileError(self._path, "has a no-break space. Use a plain one.", line)
        self._header = mended

    def line_of(self, key: str) -> int:
        """The line on which a field is written, or else the first."""
        return self._root.line_of((key,)) if key in self.fields and self._root else 1

    def fault(self, key: str, reason: str) -> FileError:
        return FileError(self._path, reason, self.line_of(key))

    def text(self, key: str, *inner: str | int) -> str:
        """A field as it was typed, so that `1.10` and `[file]` stay that; empty if missing.

        `inner` leads to a value inside the field.
        """
        if not inner and isinstance(value := self.fields.get(key, ""), str):
            return value.strip()
        if (typed := self._typed.get((key, *inner), "")) is None:
            value = reduce(getitem, inner, self.fields[key])
            found = "a list" if isinstance(value, list) else "a mapping"
            raise self.fault(key, f"gives {found} in {key}, where text belongs. Quote the text.")
        return typed

    def comment(self, key: str) -> str:
        """The end of a field's unquoted value that is kept here, and that YAML would drop."""
        return self._kept.get(f"{key}:", "") if self._root else ""

    def _quoted_if_cut(self, entry: re.Match[str]) -> str:
        """In prose all after a # is text, and elsewhere a number such as `issue #12` is."""
        text = re.sub(r"\A[ \t]*#(?!\S).*|(?<=\n)[ \t]*+#(?!\d).*", "", entry["value"]).strip()
        sign = re.search(r"(?<!\S)#.*" if entry["prose"] else r"(?<!\S)#\d.*", text)
        is_word = not entry["prose"] and re.match(r"(?i)(true|false|yes|no|on|off|\d+)\s+#", text)
        if not sign or is_word or re.search(r"""\A[\[{"'|>&*!-]|\n[ \t]*[a-z_-]+:\s""", text):
            return entry[0]
        self._kept[entry["key"]] = sign[0]
        return _quoted(entry, text)


def _quoted(entry: re.Match[str], text: str) -> str:
    import json

    folded = " ".join(filter(None, map(str.strip, text.split("\n"))))
    return f"{entry['key']} {json.dumps(folded, ensure_ascii=False)}" + "\n" * entry[0].count("\n")


def _quoted_if_prose(entry: re.Match[str]) -> str:
    value = entry["value"]
    first = value[0]
    closer = {"[": "]", "{": "}", '"': '"', "'": "'"}.get(first, "")
    # An unclosed bracket or quote, or a key indented by mistake, is a slip and not prose.
    if closer not in value[1:] or re.search(r"\n[ \t]+[a-z_-]+:\s", value):
        return entry[0]
    try:
        _compose(f"key: {value}", "")
    except FileError:
        return _quoted(entry, value)
    return entry[0]
