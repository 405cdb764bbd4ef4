"""Arguments and error messages as the log may keep them: short, and without credentials."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

from hostcore import masking
from hostcore.tree import KeyPath

if TYPE_CHECKING:
    from hostcore import SettingsStore

MOST_CHARACTERS = 1000
MOST_VALUES = 200
MOST_LEVELS = 10
# A credential that begins before the cut must be whole, to be recognised.
_OVERHANG = 4096
_SHORTEST_KNOWN = 6
_CUT = "…"


def _texts_in(value: Any, levels: int = MOST_LEVELS) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in (value.values() if isinstance(value, Mapping) else value) if levels else ():
            yield from _texts_in(item, levels - 1)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)[: MOST_CHARACTERS + _OVERHANG] if not _is_huge(value) else ""


def _is_huge(value: object) -> bool:
    return isinstance(value, int) and value.bit_length() > 256


def _is_secret(path: KeyPath) -> bool:
    """An argument's name is judged as widely as a flag's, but a lone `key` is seldom secret."""
    name = path[-1].rstrip("0123456789") if path else ""
    is_like_a_flag = name not in ("key", "keys") and masking.is_secret_name(f"--{name}")
    return is_like_a_flag or masking.is_secret_key(path)


def _secrets_in_words(words: list[str]) -> set[str]:
    """Never the rest of a line, or `key=1; rm -r /` would hide what was done."""
    logins = (word for flag, word in pairwise(words) if flag in ("-u", "--user"))
    passwords = {word.partition(":")[2] for word in logins}
    return masking.secrets_in(*words, to_line_end=False) | passwords


def _secrets_in(text: str) -> set[str]:
    """Those in prose, code or a command line."""
    quoted = re.findall(r"""(?<!\S)(-\S+) +(?:"([^"]*)"|'([^']*)'|(\S+))""", text)
    found = {*masking.tokens_in(text), *re.findall(r"(?s)PRIVATE KEY-----(.*?)(?:-----|\Z)", text)}
    for words in ([text], *([flag, "".join(value)] for flag, *value in quoted)):
        found |= _secrets_in_words(words)
    return found


class Masker:
    """A masker of the credentials in one state of the settings, and in the process's variables."""

    def __init__(self, store: SettingsStore) -> None:
        # No model writes the log back, so it also loses what may be an ordinary value.
        held = (*masking.held_in(), *masking.held_in(store))
        self._known = {value for value, _ in held if len(value) >= _SHORTEST_KNOWN}

    def masked(self, args: Mapping[str, Any] | None, message: str | None) -> tuple[Any, str | None]:
        secrets, named = set(self._known), set[str]()
        room = iter(range(MOST_VALUES))

        def bounded(value: Any, path: KeyPath) -> Any:
            """`value` as JSON data within the limits. What its name marks joins `named`."""
            if next(room, None) is None or len(path) > MOST_LEVELS or _is_huge(value):
                return _CUT
            if _is_secret(path) and value is not None and not isinstance(value, bool):
                named.update(islice(_texts_in(value), MOST_VALUES))
                return masking.MASK
            if isinstance(value, Mapping):
                names = (str(name)[:200] for name in islice(value, MOST_VALUES))
                pairs = zip(names, value.values(), strict=False)
                return {name: bounded(item, (*path, name)) for name, item in pairs}
            if isinstance(value, list | tuple):
                items = [bounded(item, (*path, "")) for item in value[:MOST_VALUES]]
                secrets.update(_secrets_in_words([item for item in items if isinstance(item, str)]))
                return items
            if isinstance(value, str):
                secrets.update(_secrets_in(value := value[: MOST_CHARACTERS + _OVERHANG]))
                return value
            is_json = value is None or (isinstance(value, int | float) and math.isfinite(value))
            return value if is_json else f"<{type(value).__name__}>"

        def unsearched(text: str) -> str:
            """A name or the message, masked. Only values have been searched for credentials."""
            return _masked_text(text, secrets | _secrets_in(text))

        def hidden(value: Any) -> Any:
            if isinstance(value, dict):
                return {unsearched(name): hidden(item) for name, item in value.items()}
            if isinstance(value, list):
                return list(map(hidden, value))
            return _masked_text(value, secrets) if isinstance(value, str) else value

        plain = bounded(args, ())
        if next(room, None) is None:  # It may quote a credential among those that were cut.
            message = message and _CUT
        # A short one is not masked in other arguments, or `token: rm` would hide a command.
        secrets |= {secret for secret in named if len(secret) >= _SHORTEST_KNOWN}
        shown = hidden(plain)
        # Messages quote a value as it is, or with its quotes and line ends escaped.
        secrets |= {form for secret in secrets | named for form in (secret, repr(secret)[1:-1])}
        return shown, message and unsearched(message[: MOST_CHARACTERS + _OVERHANG])


def _masked_text(text: str, secrets: set[str]) -> str:
    text = masking.masked(text, secrets)
    return text if len(text) <= MOST_CHARACTERS else text[:MOST_CHARACTERS] + _CUT
