"""JSON, with the comments and trailing commas that editors allow."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from hostcore.tree import MAX_DEPTH, Tree, keep_spelling, plain, spelt
from hostcore_hookspecs.errors import FileError, SettingsError

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = rf"({_STRING})|//[^\n]*|/\*(?s:.*?)(\*/|\Z)"
_TRAILING_COMMA = rf"({_STRING}|[\[{{,]\s*+,)|,(?=\s*+[\]}}])"
_UNSEEN = {"`": "a Markdown code fence", "\xa0": "a no-break space", "\u201c": "a curly quote"}


class _DuplicateKeyError(Exception):
    pass


def _blank(pattern: str, text: str) -> str:
    """Spaces in place of each match outside strings, so that lines and columns stay true."""

    def spaces(match: re.Match[str]) -> str:
        unclosed = match.groups()[-1] == ""
        return match[0] if match[1] or unclosed else re.sub(r"[^\n]", " ", match[0])

    return re.sub(pattern, spaces, text)


def _strict(text: str) -> str:
    return _blank(_TRAILING_COMMA, _blank(_COMMENT, text))


def as_yaml(text: str) -> str:
    """Text of the same shape that the YAML reader, which knows lines, accepts."""
    return re.sub(r"\\u[dD][89a-fA-F]", r"\\u00", _strict(text)).replace("\t", " ")


def _mapping(repeated: list[str] | None, pairs: list[tuple[str, Any]]) -> Tree:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        if repeated is None:
            raise _DuplicateKeyError
        repeated += (key for key, value in pairs if value != mapping[key])
    return mapping


def parse_json(
    text: str, path: Path | str, numerals: bool, repeated: list[str] | None = None
) -> Any:
    keep = (lambda number: spelt(json.loads(number), number)) if numerals else None
    mapping = partial(_mapping, repeated)
    load = partial(json.loads, object_pairs_hook=mapping, parse_int=keep, parse_float=keep)
    try:
        try:
            data = load(text)
        except json.JSONDecodeError:
            text = _strict(text)
            data = load(text) if text.strip() else None
        return data if numerals else plain(data)
    except json.JSONDecodeError as error:
        cause = _UNSEEN.get(text[error.pos : error.pos + 1], error.msg)
        reason = f"is not valid JSON ({cause}, column {error.colno}). Correct that line."
        raise FileError(path, reason, error.lineno) from None
    except _DuplicateKeyError:
        from ._yaml import compose

        compose(as_yaml(text), path)
        raise FileError(path, "gives one key twice in an object. Keep one.") from None
    except RecursionError:
        raise FileError(path, f"nests deeper than {MAX_DEPTH} levels. Flatten it.") from None
    except (SettingsError, ValueError) as error:
        raise FileError(path, str(error)) from None


def rewrite_json(text: str, path: Path, before: Tree, after: Tree) -> str:
    if _blank(_COMMENT, text) != text:
        raise FileError(
            path,
            "has comments, which saving it as JSON would lose. Move its content to a YAML file "
            f"({path.with_suffix('.yaml').name}), or make this change by hand.",
        )
    indent = re.search(r"^[ \t]+(?=\S)", text, re.MULTILINE)
    marked = json.dumps(
        keep_spelling(after, before, parse_json(text, path, numerals=True) or {}),
        indent=indent[0] if indent else 2,
        ensure_ascii=False,
        # json writes no number verbatim, so it goes as a string that no valid text can be.
        default=lambda numeral: f"\ud800{numeral.text}",
    )
    return re.sub('"\ud800(.*?)"', r"\1", marked) + "\n"
