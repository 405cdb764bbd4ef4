"""Values from another app's file, which may be of any type, and keep their spelling."""

from __future__ import annotations

from typing import Any

from hostcore.tree import Numeral

_FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def spelling(value: object) -> str:
    if isinstance(value, Numeral):
        return value.text
    return str(value).lower() if isinstance(value, bool) else str(value)


def texts(value: object) -> list[str]:
    """A list's items as they are written. One text stands for a list of it."""
    return [value] if isinstance(value, str) else list(map(spelling, items(value)))


def value_of(value: Any) -> Any:
    return value.value if isinstance(value, Numeral) else value


def flag(value: object) -> bool | None:
    """True or false in any usual spelling; None for anything else."""
    return _FLAGS.get(spelling(value).strip().lower())
