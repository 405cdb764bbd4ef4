"""The credentials that this process holds, and taking them out of any text."""

import json
import os
import re
from binascii import a2b_base64, b2a_base64
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any
from weakref import WeakKeyDictionary

from hostcore.tree import leaves

from ._shapes import MASK, UNMISTAKABLE, is_jumbled, is_secret_name, looks_like_a_token

_FILLED = r"\$\{(secret:[\w.-]++|\w++)(?::-([^{}]*+))?\}"
# A name that may be a credential's, what joins it to its value, and that value.
_PAIR = (
    r"(?<![\w-])(?=[\w-]*?(?i:key|token|secret|pass|pw|auth|cookie|credential|pat\b))"
    r"""(--[\w-]++(?= )|[\w-]++(?! ))(=["']?|["']: ?["']|: | )((?:Bearer|Basic|Token) )?"""
    r"""([^\s&;'"]+)"""
)
VENDORS_KEY = r"\b(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AIza)[\w-]{20,}"
# What only says where a credential is: a path, a URL, a file's name, a variable or a blank.
_REFERENCE = (
    r"(?:(?:[~.]*|\$\w+)/|\w:\\|\w+://).*|[\w./\\-]+\.(?:json|pem|key|txt|ya?ml|p12|pfx|env)"
    r"|[a-z_.-]+/[a-z_./-]+|\$(?:[A-Z\d_]+|[a-z_]+)|<.*>"
)
_PLAIN_WORDS = r"[A-Za-z][a-z-]*[.,]?"


def _is_credential(value: str, name: str | None = None) -> bool:
    """Whether the value of a secret, or of `name`, is surely one and no word, name or path."""
    is_mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    is_base64 = re.fullmatch(r"[A-Za-z\d+/=]{20,}", value) and is_jumbled(value)
    is_place = re.fullmatch(_REFERENCE, value) and not is_base64
    if len(value) < (UNMISTAKABLE if is_mixed else 12) or is_place or os.path.exists(value):
        return False
    if name and name.lower().endswith("auth") and re.fullmatch(_PLAIN_WORDS, value):
        return False  # A method, as in `--auth service-principal`.
    # A lower-case name is judged narrowly, so `CACHE_KEY` and `--sort-key` need a random value.
    if name is None or is_secret_name(name.lstrip("-").lower()):
        return True
    return (is_secret_name(name) or is_secret_name(f"--{name}")) and looks_like_a_token(value)


def _filling(placeholder: re.Match[str]) -> str:
    return os.environ.get(placeholder[1]) or placeholder[2] or ""


def _held(text: str, name: str | None, is_secret: bool) -> Iterator[tuple[str, str | None]]:
    """What may be a credential in the value of `name`, with the name that it has there."""
    if is_secret:
        for value in [*map(_filling, re.finditer(_FILLED, text))] or [text]:
            yield re.sub(r"^(?:Bearer|Basic|Token) +", "", value.strip()), name
    text = re.sub(_FILLED, _filling, text)
    yield from ((key, "--key") for key in re.findall(VENDORS_KEY, text))
    yield from ((password, None) for password in re.findall(r"://[^/:\s]*+:([^/\s]+)@", text))
    for inner, joint, scheme, value in re.findall(_PAIR, text):
        is_prose = joint[-1] == " " and not scheme and re.fullmatch(_PLAIN_WORDS, value)
        if is_secret_name(f"--{inner}") and not is_prose:
            yield value, inner


def held_in(store: Any = None) -> Iterator[tuple[str, str | None]]:
    """Each possible credential of a `SettingsStore`, or else of the variables, with its name.

    One that is declared or placed as a secret has no name.
    """
    if store is None:
        for name, value in os.environ.copy().items():
            yield from _held(value, name, is_secret_name(name))
        return
    # Without the lock, which a failing thread may hold. A project could name any text to hide it.
    trees = (document.mounted for document in store.stack.documents() if not document.source.filter)
    for path, value in chain.from_iterable(map(leaves, trees)):
        words = [w for w in (value if isinstance(value, list) else [value]) if isinstance(w, str)]
        own = (s for s in store.schema.governing(path) if s.key.count(".") + 1 == len(path))
        is_declared = any(setting.secret for setting in own) or path[-2:] == ("auth", "key")
        for flag, word in pairwise(["", *words]):
            if flag[:1] == "-" and word[:1] != "-" and is_secret_name(flag):
                yield from _held(word, flag, True)
            elif flag in ("-u", "--user") and "://" not in word:
                yield from _held(word.partition(":")[2], None, True)
            elif flag in ("-p", "-P"):  # As often a package, a port or a project.
                yield from _held(word, "--key", True)
            yield from _held(word, None if is_declared else path[-1], store.schema.is_secret(path))


class _Index:
    """Credentials, of which finding those in a text costs about the same however many there are.

    A long one is filed under the last eight of its runs of eight characters. Wherever it lies in a
    text, one of those starts at a multiple of eight.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: set[str] = set()
        self._scanned: list[str] = []
        self._filed: dict[str, list[str]] = {}
        for secret in secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        for spelling in () if secret in self.secrets else _spellings(secret):
            if len(spelling) < 15 or len(self._scanned) < 16:  # A few are quicker to scan for.
                self._scanned.append(spelling)
            else:
                for end in range(len(spelling) - 7, len(spelling) + 1):
                    self._filed.setdefault(spelling[end - 8 : end], []).append(spelling)
        self.secrets.add(secret)

    def within(self, text: str) -> list[str]:
        runs = (text[at : at + 8] for at in range(0, len(text), 8)) if self._filed else ()
        likely = {spelling for run in self._filed.keys() & runs for spelling in self._filed[run]}
        return [spelling for spelling in chain(self._scanned, likely) if spelling in text]


class Known:
    """The credentials that the process holds, as they are and as JSON or a URL would spell them."""

    def __init__(self, *indexes: _Index) -> None:
        self._indexes = [index for index in indexes if index.secrets]

    def __bool__(self) -> bool:
        return bool(self._indexes)

    def within(self, text: str) -> list[str]:
        return [spelling for index in self._indexes for spelling in index.within(text)]


# The older half is dropped when the newer is full. Whoever still uses a value remembers it again.
_HALF = 25_000
_remembered = deque([_Index()], maxlen=2)
_watched: WeakKeyDictionary[Any, tuple[object, frozenset[str]]] = WeakKeyDictionary()


def remember(*secrets: str | None, name: str | None = None, sure: bool = False) -> None:
    """Mask credentials that are neither in settings nor in variables, such as issued tokens.

    The values of a variable or header count only if its `name` says that they are credentials.
    One that is `sure` counts whatever it looks like, from six characters.
    """
    if len(_remembered[-1].secrets) >= _HALF:
        _remembered.append(_Index())
    index = _remembered[-1]
    for secret in {text.strip() for text in secrets if text} - index.secrets:
        if sure and len(secret) >= 6:
            index.add(secret)
        for value, inner in _held(secret, name, True):
            if value not in index.secrets and _is_credential(value, inner):
                index.add(value)


def _sure(store: Any = None) -> frozenset[str]:
    return frozenset(value for value, name in held_in(store) if _is_credential(value, name))


def known() -> Known:
    """The credentials of the variables and the settings, and those that were remembered."""
    # The private table is compared, since decoding every variable costs more than a tool call.
    variables = tuple(getattr(os.environ, "_data", os.environ).values())
    groups = []
    for store in filter(None, (reference() for reference in _watched.keyrefs())):
        if _watched[store][0] != (state := (store.revision, variables)):
            _watched[store] = state, _sure(store)
        groups.append(_watched[store][1])
    return Known(_configured(variables, *groups), *_remembered)


@lru_cache(maxsize=1)
def _configured(_variables: object, *groups: Iterable[str]) -> _Index:
    return _Index(_sure().union(*groups))


def _spellings(secret: str) -> set[str]:
    from urllib.parse import quote, unquote

    found = {secret, plain} if len(plain := unquote(secret)) >= UNMISTAKABLE else {secret}
    found |= {quote(each, "", errors="replace") for each in found}
    for _ in ("a tool's JSON result", "the request that holds it"):
        found |= {json.dumps(s, ensure_ascii=a)[1:-1] for s in found for a in (False, True)}
    return found


def watch(store: Any) -> None:
    """Know the credentials of a `SettingsStore` for as long as it lives."""
    _watched[store] = None, frozenset()


def masked(text: str, secrets: Iterable[str | None] = (), mask: str = MASK) -> str:
    """`text` without any credential that is `known`, or any of `secrets`.

    The last word of a secret such as `Bearer TOKEN` is one too.
    """
    parts = {part for secret in secrets if secret for part in (secret, *secret.split()[-1:])}
    for part in sorted({*parts, *known().within(text)}, key=len, reverse=True):
        if len(part) >= UNMISTAKABLE or not part.isalnum():
            text = text.replace(part, mask)
        elif part in text:
            text = re.sub(rf"\b{part}\b", mask, text)
    return text


def _blob(value: Any) -> str:
    """The text of a mapping's `blob`, which is in base64, or else no text."""
    with suppress(ValueError, TypeError):
        return a2b_base64(value["blob"]).decode(errors="surrogateescape")
    return ""


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "blob" in value:
        yield _blob(value)
    for item in chain(value, value.values()) if isinstance(value, dict) else value:
        if isinstance(item, str):
            yield item
        elif isinstance(item, (dict, list, tuple)):
            yield from _texts(item)


def masked_data(value: Any) -> Any:
    """JSON data without any credential that is `known`."""
    secrets = held.within("\0".join(_texts([value]))) if (held := known()) else []

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            if "blob" in value and (text := walk(file := _blob(value))) != file:
                clean = b2a_base64(text.encode(errors="surrogateescape"), newline=False)
                value = {**value, "blob": clean.decode()}
            return {walk(name): walk(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(walk, value))
        has_one = isinstance(value, str) and any(map(value.__contains__, secrets))
        return masked(value) if has_one else value

    return walk(value) if secrets else value
