"""The text of a JSON or TOML file, and changes to it that leave every other character alone.

`remove` takes out exactly what `insert` puts in. Libraries that write a file back from its parsed
form do not: they lay it out anew, or drop the comments that follow a removed table.
"""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hostcore import FileError, formats
from hostcore.tree import KeyPath

_STRING = r'"(?:[^"\\]|\\.)*+"'
_LINE_END = re.compile(r"[ \t,]*[\r\n]")
_SPACE = " \t\r\n"


class Member(NamedTuple):
    """A key and its value, or a TOML header, by their offsets. `comma` is the one after it."""

    path: KeyPath
    start: int
    value: int
    end: int
    comma: int | None


class Place(NamedTuple):
    """Where a member stood: `offset` past the member `after`, behind the white space `lead`.

    Its `comma` was so far past its end or, if that is negative, before its lead.
    """

    after: str | None
    offset: int
    lead: str
    comma: int | None


class JsonText:
    """JSON, with comments and trailing commas."""

    _COMMENT = r"//[^\r\n]*|/\*.*?\*/"
    _TOKEN = re.compile(rf"(?P<gap>\s+|{_COMMENT})|{_STRING}|[\w.+-]+|.|\Z", re.S)

    def __init__(self, file: Path, text: str) -> None:
        self.file, self.text = file, text
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self._longest = ""

    def data(self) -> dict[str, Any]:
        try:
            data = formats.parse_mapping(self.text, ".json", numerals=True, repeated=[])
        except FileError as error:
            raise FileError(self.file, error.reason, error.line) from None
        if self.text.startswith("null", self._next(0)):
            raise FileError(self.file, "holds null, where a mapping belongs. Write {} there.")
        return data

    def parsed(self, literal: str) -> Any:
        return type(self)(self.file, "{" + self._member("k", literal) + "}").data()["k"]

    def seed(self) -> str:
        """What a file with no data needs at its end, to take some."""
        if self.text[self._next(0) :]:
            return ""
        ends_line = self.text[-1:] in ("", "\n")
        return self.newline * (not ends_line) + "{}" + self.newline

    def literal(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, default=str)

    def _member(self, key: str, literal: str) -> str:
        return f"{self.literal(key)}: {literal}"

    def _key(self, text: str) -> KeyPath:
        return (json.JSONDecoder().raw_decode(text)[0],)

    def _next(self, at: int) -> int:
        """The offset of the next thing that is no space or comment."""
        while (token := self._TOKEN.match(self.text, at)) and token["gap"]:
            at = token.end()
        return at

    def _value_end(self, at: int) -> int:
        depth = 0
        while token := self._TOKEN.match(self.text, at):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            at = token.end()
            if not depth:
                break
        return at

    def _member_at(self, start: int, table: KeyPath) -> Member:
        at = start
        while self.text[at] not in ":=":
            at = self._next(self._value_end(at))
        value = self._next(at + 1)
        end = self._skip(value)
        after = self._next(end)
        comma = after if self.text[after : after + 1] == "," else None
        return Member((*table, *self._key(self.text[start:at])), start, value, end, comma)

    def _skip(self, value: int) -> int:
        # `~/.claude.json` holds megabytes of history, which the C parser passes, and only once.
        if self._longest and self.text.startswith(self._longest, value):
            return value + len(self._longest)
        with suppress(ValueError):
            end = json.JSONDecoder().raw_decode(self.text, value)[1]
            if self.text[value] in "[{" and end - value > len(self._longest):
                self._longest = self.text[value:end]
            return end
        return self._value_end(value)

    def _inside(self, table: Member) -> list[Member]:
        """The members between a pair of braces."""
        found, at = [], table.value + 1
        while self.text[at := self._next(at)] != "}":
            found.append(member := self._member_at(at, table.path))
            at = member.comma + 1 if member.comma else member.end
        return found

    def _top(self) -> list[Member]:
        start = self._next(0)
        return [Member((), start, start, len(self.text), None)]

    def _along(self, path: KeyPath) -> tuple[Member | None, list[Member]]:
        """The innermost braces that `path` lies in, and their members."""
        table, members = None, self._top()
        while above := [
            m
            for m in members
            if m.path == path[:-1][: len(m.path)] and self.text[m.value : m.value + 1] == "{"
        ]:
            table = above[-1]
            members = self._inside(table)
        return table, members

    def _splice(self, start: int, end: int, new: str = "") -> None:
        self.text = self.text[:start] + new + self.text[end:]

    def _space_before(self, at: int) -> int:
        while at and self.text[at - 1] in _SPACE:
            at -= 1
        return at

    def _line_end(self, at: int) -> int | None:
        """The end of this line, if no more than comments stand before it."""
        rest = re.compile(rf"(?:[ \t]|{self._COMMENT})*+(?=[\r\n]|\Z)").match(self.text, at)
        return rest.end() if rest else None

    def _found(self, path: KeyPath) -> Member:
        return next(member for member in reversed(self._along(path)[1]) if member.path == path)

    def written(self, path: KeyPath) -> str:
        """A value as the file spells it."""
        member = self._found(path)
        return self.text[member.value : member.end]

    def replace(self, path: KeyPath, literal: str) -> None:
        member = self._found(path)
        self._splice(member.value, member.end, literal)

    def extend(self, path: KeyPath, items: list[Any]) -> None:
        """Add to a list that is not empty, and may hold comments."""
        at = end = self._found(path).value + 1
        while self.text[at := self._next(at)] != "]":
            after = self._value_end(at)
            at, end = after, end if self.text[at] == "," else after
        self._splice(end, end, "".join(f", {self.literal(item)}" for item in items))

    def insert(self, path: KeyPath, value: Any, member: str | None = None) -> bool:
        """Add a key, first in its mapping. Gives whether that was `{}`, and is now opened out.

        A `member` is the text to write for it.
        """
        table, members = self._along(path)
        assert table
        found = re.search(r'^[ \t]+(?=")', self.text, re.M)
        unit = found[0] if found else "  "
        at, lead = table.value + 1, self.newline + unit * len(path)
        is_tight = self.text[at] == "}"
        literal = json.dumps(value, indent=unit, ensure_ascii=False).replace("\n", lead)
        if not is_tight:
            if end := self._line_end(at):
                at = self._space_before(end)
            else:
                lead, literal = "", self.literal(value)
        tail = lead.removesuffix(unit) if is_tight else "," * bool(members)
        self._splice(at, at, lead + (member or self._member(path[-1], literal)) + tail)
        return is_tight

    def remove(self, path: KeyPath, was_tight: bool = False) -> tuple[str, Place]:
        """Take a key out. Gives its text and its place. `was_tight` closes up what is left."""
        table, members = self._along(path)
        assert table
        index = max(n for n, member in enumerate(members) if member.path[: len(path)] == path)
        member, before = members[index], members[index - 1] if index else None
        text, start = self.text[member.start : member.end], self._space_before(member.start)
        # What follows on this line must not join the line before, which may end in a comment.
        if "\n" in self.text[start : member.start] and not _LINE_END.match(self.text, member.end):
            start = member.start
        lead, anchor = self.text[start : member.start], before.end if before else table.value + 1
        comma = None
        if member.comma:
            comma = member.comma - member.end
            self._splice(member.comma, member.comma + 1)
        self._splice(start, member.end)
        if not member.comma and before and before.comma:
            comma, start = before.comma - start, start - 1
            self._splice(before.comma, before.comma + 1)
        if was_tight and (blank := re.compile(r"\s*(?=\})").match(self.text, table.value + 1)):
            self._splice(*blank.span())
        return text, Place(before and before.path[-1], start - anchor, lead, comma)

    def put_back(self, path: KeyPath, member: str, place: Place) -> None:
        """Undo `remove`. If the text around that place has changed, the result may be wrong."""
        table, members = self._along(path)
        assert table
        ends = {member.path[-1]: member.end for member in members}
        at = ends.get(place.after or "", table.value + 1) + place.offset
        self._splice(at, at, text := place.lead + member)
        if place.comma is not None:
            at += place.comma + (1 if place.comma < 0 else len(text))
            self._splice(at, at, ",")


class TomlText(JsonText):
    """TOML, whose inline tables are edited as JSON's objects are."""

    _COMMENT = r"#[^\r\n]*"
    _TOKEN = re.compile(
        rf"(?P<gap>\s+|{_COMMENT})|'''.*?'{{3,5}}|" r'"""(?:[^\\]|\\.)*?"{3,5}'
        rf"|'[^']*'|{_STRING}|(?:[\w.+-]|(?<=\d)[: ](?=\d))+|.|\Z",
        re.S,
    )  # fmt: skip

    def data(self) -> dict[str, Any]:
        try:
            # As text, since NaN would differ from itself.
            return tomllib.loads(self.text, parse_float=str.encode)
        except (ValueError, RecursionError) as error:
            raise FileError(self.file, f"is not valid TOML ({error}). Correct it.") from None

    def parsed(self, literal: str) -> Any:
        return tomllib.loads(f"k = {literal}")["k"]

    def seed(self) -> str:
        return "" if self.text else self.newline

    def literal(self, value: Any) -> str:
        if isinstance(value, dict):
            pairs = (self._member(key, self.literal(item)) for key, item in value.items())
            return f"{{ {', '.join(pairs)} }}"
        return super().literal(value).replace("\x7f", r"\u007f")

    def _member(self, key: str, literal: str) -> str:
        return f"{self._dotted((key,))} = {literal}"

    def _dotted(self, path: KeyPath) -> str:
        return ".".join(k if re.fullmatch(r"[\w-]+", k, re.A) else self.literal(k) for k in path)

    def _key(self, text: str) -> KeyPath:
        path: KeyPath = ()
        tree = tomllib.loads(text if text[0] == "[" else f"{text} = 0")
        while isinstance(tree, dict) and tree:
            ((key, tree),) = tree.items()
            path += (key,)
        return path

    def _skip(self, value: int) -> int:
        return self._value_end(value)

    def _statements(self) -> Iterator[tuple[KeyPath, Member]]:
        """Each header and each assignment, with the table that it stands in."""
        table: KeyPath = ()
        at = 0
        while (at := self._next(at)) < len(self.text):
            if self.text[at] == "[":
                end = self._value_end(at)
                member = Member(table := self._key(self.text[at:end]), at, at, end, None)
            else:
                member = self._member_at(at, table)
            yield table, member
            at = member.end

    def _top(self) -> list[Member]:
        return [member for _, member in self._statements()]

    def insert(self, path: KeyPath, value: Any, member: str | None = None) -> bool:
        if braces := (found := self._along(path))[0]:
            text = f"{self._dotted(path[len(braces.path) :])} = {self.literal(value)}"
            self._splice(braces.value + 1, braces.value + 1, f" {text}" + "," * bool(found[1]))
        elif isinstance(value, dict) and len(path) == 2:
            lines = [self._member(key, self.literal(item)) for key, item in value.items()]
            at = self._space_before(len(self.text))
            gap = ["", ""] if at else []
            self._splice(at, at, self.newline.join([*gap, f"[{self._dotted(path[:2])}]", *lines]))
        else:
            table, first = next(
                (table, first)
                for table, first in self._statements()
                if len(table) < len(path) and first.path[: len(path) - 1] == path[:-1]
            )
            at = self._space_before(self._line_end(first.end) or first.end)
            text = f"{self._dotted(path[len(table) :])} = {self.literal(value)}"
            self._splice(at, at, self.newline + text)
        return False

    def remove(self, path: KeyPath, was_tight: bool = False) -> tuple[str, Place]:
        while parts := [m for m in self._along(path)[1] if m.path[: len(path)] == path]:
            if self._along(path)[0]:
                super().remove(path)
            else:
                self._splice(self._space_before(parts[-1].start), parts[-1].end)
        return "", Place(None, 0, "", None)


def text_of(file: Path, text: str) -> JsonText:
    return (TomlText if file.suffix.lower() == ".toml" else JsonText)(file, text)
