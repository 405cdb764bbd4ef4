"""Credentials: telling one by its name or shape, knowing those that are held, and masking them."""

import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any
from weakref import WeakKeyDictionary

from hostcore.tree import KeyPath, leaves
from hostcore_hookspecs import errors

__all__ = [
    "MASK", "held_in", "is_secret_key", "is_secret_name", "known", "looks_like_a_token", "masked",
    "masked_data", "remember", "scrubbed", "secrets_in", "tokens_in", "watch",
]  # fmt: skip

MASK = "********"

_WORD = (
    r"(?:(?:^|[-_])(?:auth|authorization|token|secret|(?:db)?pass|passphrase|passcode|pwd?|cookie"
    r"|credentials?|(?:api|private|access|secret|signing|encryption)[-_]?key)|passw(?:or)?d)"
)
# A setting such as `token_limit` is none. The names of variables and flags are judged more widely.
_VARIABLE = r"TOKEN|SECRET|PASSWORD|PASSWD|PRIVATE_KEY|API_KEY|._(?:KEY|PAT)$"
_ENDING = r"-pat|oauth|(?:key|(?<!max.)token|secret|passw(?:or)?d|cookie)s?"
_FLAG = rf"(?:{_WORD}|{_ENDING})(?:$|(?<!pass)[-_](?!(?:file|path|dir|url)$))"
_PLACEHOLDER = r"(?:Bearer )?\$\{\w+\}"
_IN_URL = (
    r"(?i)(?<=://)(?P<user>[^/\s]+|[^/:\s]*+:(?!\d+/)(?:(?!://)\S)+)(?=@)"
    r"|(?<=[?&])[^=&?\s]++=(?!\$\{\w+\}(?:&|$))(?P<query>[^&\s]+)"
    r"|(?<=[^/]/)(?=[\w=~-]*\d)(?=[\w=~-]*[a-z])(?P<segment>[\w=~-]{20,})"
)
_ASSIGNMENT = (
    r"(?i)(?:key|token|secret|passw(?:or)?d|(?<![a-z])(?:pass|pwd)|authorization)"
    rf"[\"']?(?: = |=|: ?)(?! |//|{_PLACEHOLDER}$|\*{{8}})"
)
_IN_TEXT = rf"{_ASSIGNMENT}(?P<rest>.+)"
_ASSIGNED = rf"""{_ASSIGNMENT}["']?(?:(?:Bearer|Basic|Token) )?((?<=["'])[^"']+|[^\s"'&;]+)"""
# Passwords by their place, in the word before and this one: after `-p`, unless it is a port, a
# path or a package; after `-u NAME:`; and in a data source such as `NAME:PASSWORD@tcp(host)`.
_PLACED = (
    r"-[pP]\n(?![-@./~]|[\d.:]+(?:/\w+)?$)(.+)|.*\n-p(?=[a-z]*[\dA-Z])(?![\d.:]+$)(.+)"
    r"|(?:(?:-[uU]|--(?:proxy-)?user)\n|.*\n(?:-u|--user=))[^:]*:(?!//|\d{1,5}$)(.+)"
    r"|.*\n[\w.-]++:([^\s/@]+)@(?!sha256:|latest$|[~^]?[\dv][\d.]*$)"
)
# The same in a command line that is one text, where only what is unmistakable counts.
_IN_COMMAND = (
    r"(?<!\S)(--(?:[\w-]*-)?(?:token|secret|pass(?:word)?|pwd?|api-?key) +(?!-)"
    r"|(?:-u|--user) [^\s:]++:(?!//|\d+\b)|(?<=\s)-p(?=[a-z]*+[\dA-Z])(?![\d.:]+(?!\S)))"
    r"""(?!\$\{)(?:"[^"]*"|'[^']*'|\S+)"""
)
_PLURAL = r"(?i)(?:^|[-_])(?:secrets|passwords|api[-_]?keys)$"
_FILLED = r"\$\{(\w++)(?::-([^{}]*+))?\}"
# A name that may be a credential's, what joins it to its value, and that value.
_PAIR = (
    r"(?<![\w-])(?=[\w-]*?(?i:key|token|secret|pass|pw|auth|cookie|credential|pat\b))"
    r"""(--[\w-]++(?= )|[\w-]++(?! ))(=["']?|["']: ?["']|: | )((?:Bearer|Basic|Token) )?"""
    r"""([^\s&;'"]+)"""
)
_VENDORS_KEY = r"\b(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AIza)[\w-]{20,}"
# What only says where a credential is: a path, a URL, a file's name, a variable or a blank.
_REFERENCE = (
    r"(?:(?:[~.]*|\$\w+)/|\w:\\|\w+://).*|[\w./\\-]+\.(?:json|pem|key|txt|ya?ml|p12|pfx|env)"
    r"|[a-z_.-]+/[a-z_./-]+|\$(?:[A-Z\d_]+|[a-z_]+)|<.*>"
)
_PLAIN_WORDS = r"[A-Za-z][a-z-]*[.,]?"
# Something shorter, such as `info`, is also an ordinary word, or a part of one.
_UNMISTAKABLE = 8


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Whether a setting, field, header, VARIABLE or --flag of that name holds a credential."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    is_variable = name.isupper() and re.search(_VARIABLE, name)
    is_named = re.search(_FLAG if name[:1] == "-" else rf"{_WORD}\d*$", words)
    return bool(is_variable or is_named) and name != "PWD"


def is_secret_key(path: KeyPath) -> bool:
    """Whether `path` lies under a secret name, or inside `env` or `headers`."""
    is_named = any(is_secret_name(name) or re.search(_PLURAL, name) for name in path)
    return is_named or "env" in path[:-1] or "headers" in path[:-1]


def _is_jumbled(word: str) -> bool:
    return len(re.findall(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])", word)) >= 4


def looks_like_a_token(word: str) -> bool:
    """A name, unlike random text, is short words that seldom turn to a capital or a digit."""
    if not re.fullmatch(r"(?!.*://|[.~]+/)[\w.+=~/:-]{12,}", word) or os.path.exists(word):
        return False
    return _is_jumbled(word) or not all(map(str.isalpha, re.findall(r"[A-Za-z0-9]{8,}", word)))


def tokens_in(text: str) -> list[str]:
    """The long, random words of any text. A slash counts only where base64 could have one."""
    words = re.findall(r"[\w+=~-]{20,}", text) + re.findall(r"(?<![\w./-])[A-Za-z\d+/]{40,}", text)
    return list(filter(looks_like_a_token, words))


def _spans(text: str, before: object, bare: bool) -> Iterator[tuple[str, int, int]]:
    """Each credential's kind and place. `before` is the word before it on a command line."""
    is_announced = isinstance(before, str) and before[:1] == "-" and "=" not in before
    head = f"{before if is_announced and str(before).isprintable() else ''}\n"
    named = re.match(r"([\w-]++)(?:=|: )(?=.)", text)
    flag = re.match(r"-[\w-]*=?|[A-Z_]+=(?=[^=])|[\w-]+: |", text)
    if is_announced and is_secret_name(str(before)):
        yield "named", 0, len(text)
    elif named and is_secret_name(named[1]):
        yield "named", named.end(), len(text)
    elif placed := re.match(_PLACED, head + text):
        start, end = placed.span(placed.lastindex or 0)
        yield "named", start - len(head), end - len(head)
    elif bare and flag and looks_like_a_token(text[flag.end() :]):
        yield "token", flag.end(), len(text)
    else:
        urls = [*re.finditer(_IN_URL, text)] if "://" in text else []
        found = [(str(match.lastgroup), *match.span(str(match.lastgroup))) for match in urls]
        yield from found
        blanked = re.sub(_IN_URL, lambda match: "\n" * len(match[0]), text) if urls else text
        yield from (("rest", *match.span("rest")) for match in re.finditer(_IN_TEXT, blanked))


def scrubbed(
    value: Any,
    path: KeyPath = (),
    is_secret: Callable[[KeyPath], bool] = is_secret_key,
    before: object = None,
) -> Any:
    """Plain data, which stands at `path`, without whatever in it looks like a credential.

    That is a value at a secret key, and in other text: an assignment to a secret name, the word
    after a secret flag, parts of a URL, and a random word in `args`, `key` or `keys`. A value
    that only names a variable, as `${TOKEN}` does, gives nothing away and stays.
    """
    if isinstance(value, dict):
        return {name: scrubbed(item, (*path, name), is_secret) for name, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item, path, is_secret, last) for last, item in pairwise([None, *value])]
    if value is None or isinstance(value, bool):
        return value
    if is_secret(path):
        return value if re.fullmatch(_PLACEHOLDER, str(value)) else MASK
    if not isinstance(value, str):
        return value
    # Elsewhere a random word is more often a model's name, an id or a hash.
    spans = _spans(value, before, bare=path[-1:] in (("args",), ("key",), ("keys",)))
    pieces, position = [], 0
    for start, end in sorted(span[1:] for span in spans):
        if not re.fullmatch(_PLACEHOLDER, value[start:end]):
            pieces += [value[position:start], MASK]
            position = end
    return re.sub(_IN_COMMAND, rf"\1{MASK}", "".join([*pieces, value[position:]]))


def secrets_in(*words: str, to_line_end: bool = True) -> set[str]:
    """The credentials in a command line or a URL, in each form that a program may repeat them.

    After `token=` inside a word, the rest of the line counts too, unless `to_line_end` is off.
    """
    from urllib.parse import unquote

    found = set()
    for before, word in pairwise(("", *words)):
        found.update(re.findall(_ASSIGNED, re.sub(r"://[^/\s]*@", "://", word)))
        if "://" in word:
            found.update(filter(looks_like_a_token, word.partition("?")[0].split("/")[3:]))
        for kind, start, end in _spans(word, before, bare=True):
            secret = word[start:end]
            is_too_short = kind == "query" and len(secret) < _UNMISTAKABLE
            if (to_line_end or kind != "rest") and not (is_too_short or os.path.exists(secret)):
                password = secret.partition(":")[2] if kind == "user" else ""
                found |= {secret, unquote(secret), password, unquote(password)}
    return found - {"", "Bearer"}


def _is_credential(value: str, name: str | None = None) -> bool:
    """Whether the value of a secret, or of `name`, is surely one and no word, name or path."""
    is_mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    is_base64 = re.fullmatch(r"[A-Za-z\d+/=]{20,}", value) and _is_jumbled(value)
    is_place = re.fullmatch(_REFERENCE, value) and not is_base64
    if len(value) < (_UNMISTAKABLE if is_mixed else 12) or is_place or os.path.exists(value):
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
    yield from ((key, "--key") for key in re.findall(_VENDORS_KEY, text))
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


_remembered: deque[str] = deque(maxlen=1000)
_watched: WeakKeyDictionary[Any, tuple[object, frozenset[str]]] = WeakKeyDictionary()


def remember(*secrets: str | None, name: str | None = None) -> None:
    """Mask credentials that are neither in settings nor in variables, such as issued tokens.

    The values of a variable or header count only if its `name` says that they are credentials.
    """
    for secret in filter(None, secrets):
        for value, inner in _held(secret, name, True):
            if value not in _remembered and _is_credential(value, inner):
                _remembered.append(value)


def _sure(store: Any = None) -> frozenset[str]:
    return frozenset(value for value, name in held_in(store) if _is_credential(value, name))


def known() -> tuple[str, ...]:
    """Each credential that this process holds, as it is and as JSON or a URL would spell it."""
    # The private table is compared, since decoding every variable costs more than a tool call.
    variables = tuple(getattr(os.environ, "_data", os.environ).values())
    groups: list[Any] = [tuple(_remembered)]
    for store in filter(None, (reference() for reference in _watched.keyrefs())):
        if _watched[store][0] != (state := (store.revision, variables)):
            _watched[store] = state, _sure(store)
        groups.append(_watched[store][1])
    return _spellings(variables, *groups)


@lru_cache(maxsize=1)
def _spellings(_variables: object, *groups: Iterable[str]) -> tuple[str, ...]:
    from urllib.parse import quote, unquote

    found = _sure().union(*groups)
    found |= {plain for plain in map(unquote, found) if len(plain) >= _UNMISTAKABLE}
    found |= {quote(secret, "", errors="replace") for secret in found}
    for _ in ("a tool's JSON result", "the request that holds it"):
        found |= {json.dumps(s, ensure_ascii=a)[1:-1] for s in found for a in (False, True)}
    return tuple(sorted(found, key=len, reverse=True))


def watch(store: Any) -> None:
    """Know the credentials of a `SettingsStore` for as long as it lives."""
    _watched[store] = None, frozenset()


def masked(text: str, secrets: Iterable[str | None] = (), mask: str = MASK) -> str:
    """`text` without any credential that is `known`, or any of `secrets`.

    The last word of a secret such as `Bearer TOKEN` is one too.
    """
    parts = {part for secret in secrets if secret for part in (secret, *secret.split()[-1:])}
    for part in sorted({*parts, *known()}, key=len, reverse=True) if parts else known():
        if len(part) >= _UNMISTAKABLE or not part.isalnum():
            text = text.replace(part, mask)
        elif part in text:
            text = re.sub(rf"\b{part}\b", mask, text)
    return text


def _texts(value: Any) -> Iterator[str]:
    for item in chain(value, value.values()) if isinstance(value, dict) else value:
        if isinstance(item, str):
            yield item
        elif isinstance(item, (dict, list, tuple)):
            yield from _texts(item)


def masked_data(value: Any) -> Any:
    """JSON data without any credential that is `known`."""
    # One search for each credential, not one for each credential and text.
    whole = "\0".join(_texts([value])) if known() else ""
    secrets = [secret for secret in known() if secret in whole]

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {walk(name): walk(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(walk, value))
        is_long = isinstance(value, str) and len(value) >= _UNMISTAKABLE
        return masked(value) if is_long and any(map(value.__contains__, secrets)) else value

    return walk(value) if secrets else value


errors.masks.append(masked)
