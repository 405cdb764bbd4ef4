"""Keeping a server's credentials out of whatever is said about it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

from hostcore.masking import looks_like_a_token

_SENSITIVE = re.compile(r"token|secret|passw|key|auth|credential|cookie", re.IGNORECASE)
_IN_URL = re.compile(r"://([^/@\s]+)@|[?&][^=&#\s]+=([^&#\s]{8,})")
_IN_TEXT = re.compile(r"""(?i)(?:key|token|secret|password)["']?[=:] ?["']?([^\s"'&]{4,})""")
# Masking every short value, such as `info`, would leave no message readable.
_SHORTEST, _SHORTEST_NAMED = 8, 4


def in_values(values: Mapping[str, str]) -> Iterator[str]:
    for name, value in values.items():
        shortest = _SHORTEST_NAMED if _SENSITIVE.search(name) else _SHORTEST
        # The last word of `Bearer TOKEN` is the credential.
        yield from (part for part in (value, value.rpartition(" ")[2]) if len(part) >= shortest)
        yield from in_url(value)


def in_url(url: str) -> Iterator[str]:
    if "://" in url:
        for user, query in _IN_URL.findall(url):
            yield from filter(None, (user, user.partition(":")[2], query, unquote(user or query)))
        yield from filter(looks_like_a_token, url.partition("?")[0].split("/")[3:])


def origin(url: str) -> str:
    """Also of a wrong address, with no scheme, or with a `/` in its password."""
    scheme, rest = re.split(r"(?<=://)", url, maxsplit=1) if "://" in url else ("", url)
    host = re.split("[/?#]", rest)[0].rpartition("@")[2]
    if "@" in rest and not re.fullmatch(r"(\[.*\]|\$\{.*\}|[^:]*)(:\d+|:\$\{.*\})?", host):
        host = re.split("[/?#]", rest.rpartition("@")[2])[0]
    return scheme + host


def in_arguments(arguments: Sequence[str]) -> Iterator[str]:
    for before, argument in zip(["", *arguments], arguments, strict=False):
        name, value = before if before.startswith("-") else "", argument
        if named := re.fullmatch(r"([\w-]+)(?:=|: )(.*)", argument):
            name, value = named.groups()
        yield from (*in_url(value), *_IN_TEXT.findall(argument))
        if not (value.startswith("-") or os.path.exists(value)):
            if _SENSITIVE.search(name) or looks_like_a_token(value):
                yield from in_values({name: value})


def masked(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
