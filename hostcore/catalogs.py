"""Listings of named things for a model to read."""

import re
from collections.abc import Iterable

from hostcore.text import one_line

__all__ = ["markdown_catalog"]

_MARKUP = r"[\\`*\[\]~]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w++;)"


def markdown_catalog(title: str, entries: Iterable[tuple[str, str]]) -> str:
    """A list of names and descriptions in which neither can add an entry or markup."""
    markup = re.compile(_MARKUP)

    def plain(text: str) -> str:
        text = markup.sub(r"\\\g<0>", one_line(text))
        return text.replace("<", "&lt;").replace(">", "&gt;")

    lines = [f"- **{plain(name)}**{about and ': '}{plain(about)}" for name, about in entries]
    return "\n".join([f"## {title}", "", *lines]) if lines else ""
