"""Trees of plain data and the key paths into them. Nothing here changes its arguments."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

from hostcore_hookspecs.errors import SettingsError

__all__ = [
    "MAX_DEPTH", "MISSING", "Key", "KeyPath", "Numeral", "Tree", "blocker", "changes",
    "checked_text", "detached", "format_key", "get_in", "leaves", "merge", "parse_key", "plain",
    "related", "same", "set_in",
]  # fmt: skip

Tree: TypeAlias = dict[str, Any]
KeyPath: TypeAlias = tuple[str, ...]
Key: TypeAlias = str | KeyPath | list[str]

MISSING: Any = object()
MAX_DEPTH = 100
# Python neither writes nor reads a number of over 4,300 digits.
_MAX_BITS = 14_284

_NAME = r"""(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|((?:[^.\\"']|\\.)(?:[^.\\]|\\.)*))(?:\.(?!\Z)|\Z)"""


def parse_key(key: Key) -> KeyPath:
    """`a."gpt-4.1".b` or `a.gpt-4\\.1.b` as a path. A sequence of names is taken as it is."""
    if not isinstance(key, str):
        return tuple(key)
    names = key.split(".")
    if all(names) and not any(mark in key for mark in "\\\"'"):
        return tuple(names)
    names, position = [], 0
    while position < len(key) or not names:
        match = re.compile(_NAME, re.DOTALL).match(key, position)
        if match is None:
            raise SettingsError(
                f"{key!r} is not a settings key. Join names with dots, and quote a name that "
                'holds a dot: models."gpt-4.1".tools'
            )
        escaped = match[1] if match[1] is not None else match[3]
        names.append(match[2] if escaped is None else re.sub(r"(?s)\\(.)", r"\1", escaped))
        position = match.end()
    return tuple(names)


def format_key(path: KeyPath) -> str:
    """The text that `parse_key` reads as `path`."""
    return ".".join(
        '"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"'
        if not name or any(mark in name for mark in ".\\\"'")
        else name
        for name in path
    )


def related(first: KeyPath, second: KeyPath) -> bool:
    """Whether one path is, or lies inside, the other."""
    return first[: len(second)] == second[: len(first)]


def get_in(tree: Any, path: KeyPath) -> Any:
    for name in path:
        if not isinstance(tree, dict) or name not in tree:
            return MISSING
        tree = tree[name]
    return tree


def set_in(tree: Any, path: KeyPath, value: Any) -> Any:
    """`tree` with `value` at `path`, or without `path` if `value` is MISSING."""
    if not path:
        return {} if value is MISSING else value
    if value is MISSING and get_in(tree, path) is MISSING:
        return tree
    result = dict(tree) if isinstance(tree, dict) else {}
    if value is MISSING and len(path) == 1:
        del result[path[0]]
    else:
        result[path[0]] = set_in(result.get(path[0]), path[1:], value)
    return result


def merge(lower: Any, upper: Any) -> Any:
    """Mappings merge by key; lists and scalars replace."""
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    if not (lower and upper):
        return lower or upper
    result = {**lower, **upper}
    for name in lower.keys() & upper.keys():
        result[name] = merge(lower[name], upper[name])
    return result


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every scalar, list and empty mapping in `value`, with its path."""
    if isinstance(value, dict) and (value or not path):
        for name, child in value.items():
            yield from leaves(child, (*path, name))
    elif value is not MISSING:
        yield path, value


def blocker(tree: Tree, path: KeyPath) -> KeyPath | None:
    """The place above `path` where `tree` holds something other than a mapping."""
    for depth in range(1, len(path)):
        value = get_in(tree, path[:depth])
        if not isinstance(value, dict):
            return None if value is MISSING else path[:depth]
    return None


def same(first: Any, second: Any) -> bool:
    """Equality that tells `true` from `1`."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same(v, second[k]) for k, v in first.items())
    if isinstance(first, list):
        return len(first) == len(second) and all(map(same, first, second))
    return bool(first == second)


def changes(before: Any, after: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    """The leaves at which two trees differ."""
    if before is after:
        return
    old = {} if before is MISSING else before
    new = {} if after is MISSING else after
    if isinstance(old, dict) and isinstance(new, dict) and (old or new):
        for name in {**old, **new}:
            yield from changes(old.get(name, MISSING), new.get(name, MISSING), (*path, name))
    elif not same(before, after):
        yield path


def plain(value: Any, path: KeyPath = ()) -> Any:
    """A private copy of `value` as JSON data. Paths and dates become text, and so do keys."""
    if len(path) > MAX_DEPTH:
        raise SettingsError(f"{path[0]} nests deeper than {MAX_DEPTH} levels. Flatten it.")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return checked_text(value, path)
    if isinstance(value, int):
        if value.bit_length() > _MAX_BITS:
            raise SettingsError(f"{format_key(path)} cannot hold so long a number. Use text.")
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, Mapping):
        names = (key if isinstance(key, str) else _key_text(key, path) for key in value)
        return {
            checked_text(name, path): plain(child, (*path, name))
            for name, child in zip(names, value.values(), strict=True)
        }
    if isinstance(value, list | tuple):
        return [plain(item, (*path, str(index))) for index, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return checked_text(os.fsdecode(value), path)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    what = repr(value) if isinstance(value, float) else f"a {type(value).__name__}"
    raise SettingsError(
        f"{format_key(path)} cannot hold {what}. Use text, numbers, booleans, lists and mappings."
    )


def _key_text(key: object, path: KeyPath) -> str:
    data = plain(key, path)
    return data if isinstance(data, str) else json.dumps(data)


def checked_text(text: str, path: KeyPath) -> str:
    """`text`, which stands at `path`, if a file can hold it."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise SettingsError(f"{format_key(path)} holds text that is not valid Unicode.") from None
    return str.__str__(text)


def detached(value: Any) -> Any:
    """A deep copy of plain data."""
    if isinstance(value, dict):
        return {name: detached(child) for name, child in value.items()}
    return [detached(item) for item in value] if isinstance(value, list) else value


class Numeral(SimpleNamespace):
    """A value that a file spells otherwise than JSON would: `3.10`, `007`, `True`, `~`."""

    text: str
    value: float


def spelt(value: Any, text: str) -> Any:
    """`value`, which was written as `text`, as a `Numeral` if it is one."""
    is_unusual = text == "~" if value is None else type(value) in (int, float, bool)
    is_unusual = is_unusual and text != json.dumps(value)
    return Numeral(text=text, value=value) if is_unusual else value


def keep_spelling(after: Any, before: Any, written: Any) -> Any:
    """`after`, with what it keeps of `before` taken from `written`: `before` with `Numeral`s."""
    if same(after, before):
        return written
    if isinstance(after, dict) and isinstance(before, dict):
        return {
            name: keep_spelling(child, before[name], written[name]) if name in before else child
            for name, child in after.items()
        }
    if isinstance(after, list) and isinstance(before, list):
        unused: dict[str, list[Any]] = {}
        for item, spelling in zip(before, written, strict=True):
            unused.setdefault(repr(item), []).append(spelling)
        return [unused[repr(item)].pop(0) if unused.get(repr(item)) else item for item in after]
    return after
