"""YAML and JSON, read as people save them and edited without disturbing the rest of the file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hostcore.files import BOM, clean, read_text
from hostcore.tree import KeyPath, Tree, changes, format_key, same
from hostcore_hookspecs.errors import FileError

from ._front_matter import Document
from ._json import as_yaml, parse_json, rewrite_json

__all__ = [
    "Document", "dump_yaml", "line_of", "lines_of", "parse", "parse_mapping", "read_mapping",
    "rewrite",
]  # fmt: skip


def _is_json(path: Path | str) -> bool:
    return str(path).lower().endswith((".json", ".jsonc"))


def parse(
    text: str, path: Path | str, *, numerals: bool = False, repeated: list[str] | None = None
) -> Any:
    """The plain data in `text`: JSON if `path` says so, else YAML. An empty text gives None.

    With `numerals`, a number or boolean whose spelling would be lost is a `Numeral`. With
    `repeated`, JSON may give a key twice: the last counts, and the key is added to that list.
    """
    if _is_json(path):
        return parse_json(clean(text), path, numerals, repeated)
    from ._yaml import compose

    root = compose(clean(text), path, numerals)
    return root and root.value


def parse_mapping(text: str | None, path: Path | str, **options: Any) -> Tree:
    """As `parse`, for a file that must hold a mapping. A missing or empty one is `{}`."""
    data = parse(text, path, **options) if text else None
    if data is None or isinstance(data, dict):
        return data or {}
    found = "a list" if isinstance(data, list) else "a single value"
    reason = f"holds {found} at the top, where a mapping belongs. Write `key: value` pairs."
    raise FileError(path, reason, line_of(text, path, ()))


def read_mapping(path: Path) -> Tree:
    """The mapping in a YAML or JSON file; `{}` if the file is missing or empty."""
    return parse_mapping(read_text(path), path)


def lines_of(text: str | None, path: Path | str) -> Callable[[Sequence[str | int]], int | None]:
    """What gives the line of `text` on which a key or item, or the nearest above it, is written."""
    from ._yaml import compose

    text = clean(text or "")
    try:
        root = compose(as_yaml(text) if _is_json(path) else text, path)
    except FileError:
        root = None
    return root.line_of if root else lambda _: None


def line_of(text: str | None, path: Path | str, key: KeyPath) -> int | None:
    """`lines_of`, for one key."""
    return lines_of(text, path)(key)


def dump_yaml(value: Any, *, flow: bool = False) -> str:
    """Plain data as YAML, without a final newline."""
    from ._yaml import render

    return render(value, flow=flow)


def rewrite(text: str | None, path: Path, before: Tree, after: Tree) -> str:
    """`text`, which holds `before`, changed as little as possible to hold `after`."""
    text = text or ""
    if _is_json(path):
        result = rewrite_json(clean(text), path, before, after)
    else:
        from ._yaml import rewrite_yaml

        result = rewrite_yaml(clean(text), path, before, after)
    try:
        faithful = same(parse_mapping(result, path), after)
    except FileError:
        faithful = False
    if not faithful:
        changed = format_key(next(changes(before, after), ()))
        raise FileError(path, f"cannot be edited safely at {changed}. Make this change by hand.")
    if "\r\n" in text:
        result = result.replace("\n", "\r\n")
    return BOM + result if text.startswith(BOM) else result
