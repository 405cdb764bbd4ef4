"""What is searched of a tool, and how its text is split into words."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from hostcore import ToolInfo

_MOST_CHARACTERS = 4000
_MOST_ARGUMENT_TEXTS = 200
# Between `read` and `File`, `PDF` and `Tool`, and `utf` and `8`; but `URLs` is one word.
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[a-z]{3})(?=\d)")
# Those of Latin, Greek and Cyrillic, and the optional vowels of Hebrew and Arabic.
_ACCENT = re.compile("[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u064b-\u0655]")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, and Korean joins
# its particles to them.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+"
)


class Document(NamedTuple):
    """A tool's searchable text."""

    name: str
    description: str
    arguments: str

    @classmethod
    def of(cls, tool: ToolInfo) -> "Document":
        title = (tool.mcp or {}).get("title") or ""
        arguments = " ".join(islice(_texts(tool.schema), _MOST_ARGUMENT_TEXTS))
        texts = (tool.name, f"{title} {tool.description}".strip(), arguments)
        return cls(*(text[:_MOST_CHARACTERS].encode(errors="ignore").decode() for text in texts))


def prose_of(tool: ToolInfo) -> str:
    """What an embedding model reads of a tool."""
    name, description, _ = Document.of(tool._replace(schema={}))
    return f"{re.sub('[_-]+', ' ', _JOINT.sub(' ', name))}: {description}"


def _texts(schema: Mapping[str, Any]) -> Iterator[str]:
    """The names, descriptions and choices of the arguments, the outer ones first."""
    waiting: list[Any] = [schema]
    for each in waiting:
        if isinstance(each, list | tuple):
            waiting += each
        elif isinstance(each, Mapping):
            yield from filter(lambda text: isinstance(text, str), [each.get("description")])
            if isinstance(choices := each.get("enum"), list):
                yield " ".join(choice for choice in choices if isinstance(choice, str))
            for key in ("properties", "$defs"):
                if isinstance(inner := each.get(key), Mapping):
                    yield " ".join(inner) if key == "properties" else ""
                    waiting += inner.values()
            waiting += (each[key] for key in ("items", "anyOf", "oneOf", "allOf") if key in each)


def _pairs(run: re.Match[str]) -> str:
    text = run[0]
    return f" {' '.join(text[at : at + 2] for at in range(max(len(text) - 1, 1)))} "


def spaced(text: str) -> str:
    """`text` with a space between its words. `GitHub` gives `GitHub`, `Git` and `Hub`."""
    if not text.isascii():  # FTS5 takes the accents off Latin letters alone.
        bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
        text = _UNSPACED.sub(_pairs, unicodedata.normalize("NFC", bare))
    joined = (word for word in re.findall("[A-Za-z0-9]+", text) if _JOINT.search(word))
    return " ".join([text, *(_JOINT.sub(" ", word) for word in joined)]).casefold()
