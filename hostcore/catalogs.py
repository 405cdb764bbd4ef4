"""Listings of named things for a model to read, and the layers that catalogs of text come in."""

import re
from collections.abc import Iterable

from hostcore.text import one_line
from hostcore_hookspecs.api.layers import TextLayer, text_layers

__all__ = ["TextLayer", "markdown_catalog", "text_layers"]

_MARKUP = r"[\\`*\[\]~]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w++;)"


def markdown_catalog(title: str, entries: Iterable[tuple[str, str]]) -> str:
    """A list of names and descriptions in which neither can add an entry or markup."""
    markup = re.compile(_MARKUP)

    def plain(text: str) -> str:
        text = markup.sub(r"\\\g<0>", one_line(text))
        return text.replace("<", "&lt;").replace(">", "&gt;")

    lines = [f"- **{plain(name)}**{about and ': '}{plain(about)}" for name, about in entries]
    return "\n".join([f"## {title}", "", *lines]) if lines else ""
