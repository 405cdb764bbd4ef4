"""The head and tail of a long text. JSON stays valid, and what is kept of it stays as written."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import NamedTuple

_SPACE = re.compile(r"[ \t\n\r]*")
_BETWEEN = re.compile(r"[ \t\n\r]*[,:]?[ \t\n\r]*")
_GAP = 70  # The room for the words that stand for what is left out.
_SMALLEST_PART = 2 * _GAP
_DEEPEST = 12
# Only the end of each value matters, so numbers are not converted, and none is too long.
_decode = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode


def shortened(text: str, limit: int, note: str) -> str:
    """`text` in `limit` characters, with `note` at the first gap. The note needs no escapes."""
    if len(text) <= limit:
        return text
    start = _skip(_SPACE, text, 1 if text.startswith("\ufeff") else 0)
    if text.startswith(("[", "{", '"'), start):
        with suppress(ValueError, RecursionError):
            end = _decode(text, start)[1]
            if _skip(_SPACE, text, end) == len(text):
                if end - start <= limit:
                    return text[start:end]
                return _JsonCutter(text, note).value(start, end, limit - len(note) - 1)
    half = (limit - len(note) - _GAP) // 2
    head, tail = text[:half], text[len(text) - half :]
    # Whole lines, unless that would waste much of the room.
    head = head[: head.rfind("\n", half // 2) + 1] or head
    tail = tail[tail.find("\n", 0, half // 2) + 1 :]
    gap = _gap(len(text) - len(head) - len(tail), "characters", len(head), note)
    return "\n".join([head.removesuffix("\n"), gap, tail])


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _gap(count: int, unit: str, offset: int, note: str) -> str:
    words = f"{count} {unit} left out, from offset {offset}. {note}"
    return f"[... {words.rstrip()}]"


class _Member(NamedTuple):
    """Where an item or a field starts, where its value starts, and where both end."""

    start: int
    value: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start + 2


class _JsonCutter:
    def __init__(self, text: str, note: str) -> None:
        self._text = text
        self._note = note

    def _gap(self, count: int, unit: str, offset: int) -> str:
        note, self._note = self._note, ""
        return _gap(count, unit, offset, note)

    def value(self, start: int, end: int, room: int, depth: int = 0) -> str:
        kind = self._text[start]
        if end - start <= room:
            return self._text[start:end]
        if kind in "[{" and depth < _DEEPEST:
            return self._container(start, room - 2, depth + 1)
        if kind != '"':
            return f'"{self._gap(end - start, "characters", start)}"'
        whole, half = _decode(self._text, start)[0], (room - _GAP) // 2
        head, tail = _spelt(whole, half, is_head=True), _spelt(whole, half, is_head=False)
        gap = self._gap(end - start - 2 - len(head) - len(tail), "characters", start + len(head))
        return f'"{head}{gap}{tail}"'

    def _members(self, start: int) -> list[_Member]:
        text, members = self._text, []
        is_object, at = text[start] == "{", _skip(_SPACE, text, start + 1)
        while text[at] not in "]}":
            value = _skip(_BETWEEN, text, _decode(text, at)[1]) if is_object else at
            members.append(_Member(at, value, end := _decode(text, value)[1]))
            at = _skip(_BETWEEN, text, end)
        return members

    def _container(self, start: int, room: int, depth: int) -> str:
        members, is_object = self._members(start), self._text[start] == "{"
        if sum(member.size for member in members) <= room:  # Only its layout was too long.
            parts = [self._text[member.start : member.end] for member in members]
        elif (is_object or len(members) < 3) and (share := _share(members, room)):
            parts = [self._member(member, share, depth) for member in members]
        else:
            parts = self._ends(members, room - _GAP, is_object, depth)
        return ("{%s}" if is_object else "[%s]") % ", ".join(parts)

    def _member(self, member: _Member, room: int, depth: int) -> str:
        """An item, or a field with its whole name, whose value gets `room`."""
        name = self._text[member.start : member.value]
        return name + self.value(member.value, member.end, room, depth)

    def _ends(self, members: list[_Member], room: int, is_object: bool, depth: int) -> list[str]:
        """The first and the last members. One that is too long by itself is cut in turn."""

        def fitting(side: list[_Member]) -> list[tuple[_Member, int]]:
            taken, left = list[tuple[_Member, int]](), room // 2
            for member in side:
                for_value = left - (member.value - member.start) - 2
                if member.size > left and (taken or for_value < _SMALLEST_PART):
                    break
                taken.append((member, for_value))
                left -= member.size
            return taken

        head = fitting(members)
        tail = fitting(members[len(head) :][::-1])[::-1]
        parts = [self._member(*taken, depth) for taken in head]
        if count := len(members) - len(head) - len(tail):
            gap = self._gap(count, "fields" if is_object else "items", members[len(head)].start)
            parts.append(f'"...": "{gap}"' if is_object else f'"{gap}"')
        return parts + [self._member(*taken, depth) for taken in tail]


def _share(members: list[_Member], room: int) -> int | None:
    """The room for each long value, once every name and short value has its own; if any is left."""
    room -= sum(member.value - member.start + 2 for member in members)
    sizes = sorted(member.end - member.value for member in members)
    for index, size in enumerate(sizes):
        if size > (share := room // (len(sizes) - index)):
            return share if share >= _SMALLEST_PART else None
        room -= size
    return None


def _spelt(text: str, room: int, *, is_head: bool) -> str:
    """As much of one end of `text` as JSON spells in `room` characters."""
    length = max(room, 0)
    while True:
        part = text[:length] if is_head else text[max(len(text) - length, 0) :]
        spelt = (
            json.dumps(part, ensure_ascii=False)[1:-1].encode(errors="backslashreplace").decode()
        )
        if len(spelt) <= room or not length:
            return spelt
        length = length * max(room, 0) // len(spelt)
