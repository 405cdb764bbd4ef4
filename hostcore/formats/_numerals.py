"""Numbers whose spelling may matter, such as the 3.10 in `args: [--python, 3.10]`."""

from types import SimpleNamespace
from typing import Any

from hostcore.tree import same


class Numeral(SimpleNamespace):
    """A number that a file spells otherwise than Python would: `3.10`, `007`, `1e3`."""

    text: str
    value: float


def spelt(value: Any, text: str) -> Any:
    """`value`, which was written as `text`, as a `Numeral` if it is one."""
    is_unusual = type(value) in (int, float) and text != str(value)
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
