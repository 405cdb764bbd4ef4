"""Telling a credential by its name, its place or its shape."""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from hostcore.tree import KeyPath

MASK = "********"

_WORD = (
    r"(?:(?:^|[-_])(?:auth|authorization|token|secret|(?:db)?pass|passphrase|passcode|pwd?|cookie"
    r"|credentials?|(?:api|private|access|secret|signing|encryption)[-_]?key)|passw(?:or)?d)"
)
# A setting such as `token_limit` is none. The names of variables and flags are judged more widely.
_VARIABLE = r"TOKEN|SECRET|PASSWORD|PASSWD|PRIVATE_KEY|API_KEY|._(?:KEY|PAT)$"
_ENDING = r"-pat|oauth|(?:key|(?<!max.)token|secret|passw(?:or)?d|cookie)s?"
_FLAG = rf"(?:{_WORD}|{_ENDING})(?:$|(?<!pass)[-_](?!(?:file|path|dir|url)$))"
_PLACEHOLDER = r"(?:Bearer )?\$\{(?:\w+|secret:[\w.-]+)\}"
_IN_URL = (
    r"(?i)(?<=://)(?P<user>[^/\s]+|[^/:\s]*+:(?!\d+/)(?:(?!://)\S)+)(?=@)"
    r"|(?<=[?&])[^=&?\s]++=(?!\$\{(?:\w+|secret:[\w.-]+)\}(?:&|$))(?P<query>[^&\s]+)"
    r"|(?<=[^/]/)(?=[\w=~-]*\d)(?=[\w=~-]*[a-z])(?P<segment>[\w=~-]{20,})"
)
_ASSIGNMENT = (
    r"(?i)(?:key|token|(?<!\$\{)secret|passw(?:or)?d|(?<![a-z])(?:pass|pwd)|authorization)"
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
# Something shorter, such as `info`, is also an ordinary word, or a part of one.
UNMISTAKABLE = 8


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Whether a setting, field, header, VARIABLE or --flag of that name holds a credential."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    is_variable = name.isupper() and re.search(_VARIABLE, name)
    is_named = re.search(_FLAG if name[:1] == "-" else rf"{_WORD}\d*$", words)
    return bool(is_variable or is_named) and name != "PWD"


@lru_cache(maxsize=1024)
def _holds_secrets(name: str) -> bool:
    return is_secret_name(name) or bool(re.search(_PLURAL, name))


def is_secret_key(path: KeyPath) -> bool:
    """Whether `path` lies under a secret name, or inside `env` or `headers`."""
    return any(map(_holds_secrets, path)) or "env" in path[:-1] or "headers" in path[:-1]


def is_jumbled(word: str) -> bool:
    return len(re.findall(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])", word)) >= 4


def looks_like_a_token(word: str) -> bool:
    """A name, unlike random text, is short words that seldom turn to a capital or a digit."""
    if not re.fullmatch(r"(?!.*://|[.~]+/)[\w.+=~/:-]{12,}", word) or os.path.exists(word):
        return False
    return is_jumbled(word) or not all(map(str.isalpha, re.findall(r"[A-Za-z0-9]{8,}", word)))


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
            is_too_short = kind == "query" and len(secret) < UNMISTAKABLE
            if (to_line_end or kind != "rest") and not (is_too_short or os.path.exists(secret)):
                password = secret.partition(":")[2] if kind == "user" else ""
                found |= {secret, unquote(secret), password, unquote(password)}
    return found - {"", "Bearer"}
