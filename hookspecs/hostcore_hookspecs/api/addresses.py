"""URLs and commands in one spelling, and the patterns by which policy names them.

Where servers could read a URL in two ways, `allows` needs both to match, and `covers` either.
"""

from __future__ import annotations

import posixpath
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple
from urllib.parse import unquote

__all__ = [
    "Address",
    "UrlPattern",
    "command_matches",
    "glob_covers_url",
    "normalise_url",
    "parse_url",
    "url_pattern",
    "url_spellings",
]

_PORTS = {"http": 80, "https": 443}
_URL = re.compile(
    r"(?P<scheme>[a-zA-Z*]+)://(?P<user>[^/?#]*@)?(?P<host>\[[^/?#]*\]|[^:/?#]*)"
    r"(?::(?P<port>[^/?#]*))?(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?(?:#.*)?"
)
_LOOPBACK_NAMES = r"(.*\.)?localhost|localhost[46]?(\.localdomain[46]?)?|ip6-(localhost|loopback)"
# What lets a wildcard lead elsewhere: a parent folder, or `package@` and another source.
_WAYS_OUT = (r"(^|[/\\=:])\.\.([/\\:]|$)", r".@(?!sha256:)(.*[:/\\]|\s*\.|.*\.(tgz|tar|whl|zip))")


class Address(NamedTuple):
    """An http or https URL without its user part and fragment. `str` gives its one spelling.

    `host` is `localhost` for all of loopback. `path` has no final slash and is as it is sent;
    `loose_path` is what a server that also resolves `%2F`, `%2E`, `\\` and `;` makes of it.
    """

    scheme: str
    host: str
    port: int
    path: str
    loose_path: str
    query: tuple[str, ...]

    @property
    def origin(self) -> str:
        port = "" if self.port == _PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{self.host}{port}"

    def __str__(self) -> str:
        return self.origin + self.loose_path + ("?" + "&".join(self.query) if self.query else "")


def _host(text: str) -> str:
    """A host in one spelling. Raises `ValueError` for one that cannot be contacted."""
    address: IPv4Address | IPv6Address | None = None
    if text.startswith("["):
        address = IPv6Address(text[1:-1].partition("%")[0])
        address = address.ipv4_mapped or address
    else:
        # Python's `idna` codec reads ß as ss, which is another host than requests go to.
        labels = re.split("[.\u3002\uff0e\uff61]", text.lower())
        text = ".".join(
            label if label.isascii() else f"xn--{label.encode('punycode').decode()}"
            for label in labels
        ).rstrip(".")
        if not re.fullmatch(r"[\w*-]+(\.[\w*-]+)*", text):
            raise ValueError("its host is no name or IP address")
        with suppress(OSError):
            address = IPv4Address(socket.inet_aton(text))  # As the resolver reads 127.1 or 0x7f.1.
    if address is None:
        return "localhost" if re.fullmatch(_LOOPBACK_NAMES, text) else text
    if address.is_loopback or address.is_unspecified:
        return "localhost"
    return f"[{address}]" if address.version == 6 else str(address)


def _decoded(text: str, kept: str) -> str:
    """`text` without its percent escapes, but for those in the pattern `kept`."""
    return unquote(re.sub(f"(?i)%({kept})", lambda found: f"%25{found[1].upper()}", text))


def _path(text: str) -> str:
    segments: list[str] = []
    for segment in text.split("/"):
        if segment == "..":
            del segments[-1:]
        elif segment != ".":
            segments.append(_decoded(segment, "2F|25"))
    return "".join(f"/{segment}" for segment in segments if segment not in ("", "."))


def _loose_segments(path: str) -> list[str]:
    return [segment.partition(";")[0] for segment in re.split(r"[/\\]", unquote(unquote(path)))]


def _query(text: str | None) -> tuple[str, ...]:
    return tuple(sorted(_decoded(pair, "26|3D|25") for pair in (text or "").split("&") if pair))


@lru_cache(1024)
def parse_url(url: str) -> Address | None:
    """Where a request for `url` goes; None unless it is a sound http or https URL."""
    parts = _URL.fullmatch(url)
    if not (parts and url.isprintable() and (scheme := parts["scheme"].lower()) in _PORTS):
        return None
    try:
        host, port = _host(parts["host"]), int(parts["port"] or _PORTS[scheme])
    except ValueError:
        return None
    if "*" in host or not 0 < port < 65536:
        return None
    path = _path(parts["path"] or "")
    loose = posixpath.normpath("/" + "/".join(filter(None, _loose_segments(path)))).rstrip("/")
    return Address(scheme, host, port, path, loose, _query(parts["query"]))


def normalise_url(url: str) -> str:
    """`url` in its one spelling, or as it is if it is no http or https URL."""
    return str(parse_url(url) or url)


def _glob(pattern: str, text: str) -> bool:
    """Only `*` is a wildcard, since `?` and `[` are ordinary in URLs and arguments."""
    return fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", pattern))


class UrlPattern(NamedTuple):
    """A pattern for URLs, matched part by part. `url_pattern` makes one."""

    scheme: str
    host: str
    port: str
    path: str
    query: tuple[str, ...]

    def allows(self, address: Address) -> bool:
        """Whether every reading of `address` matches: the test for an allowlist."""
        is_open_ended = self.path.endswith("*") and not self.query
        return (
            self._has_origin(address)
            and _has_path(self.path, address.path)
            and (self.path == "/*" or ".." not in _loose_segments(address.path))
            and self._has_query(address)
            and (is_open_ended or all(any(_glob(p, q) for p in self.query) for q in address.query))
        )

    def covers(self, address: Address) -> bool:
        """Whether any reading of `address` matches, in any case: the test for a denial."""
        paths = (address.path.lower(), address.loose_path.lower())
        has_path = any(_has_path(self.path.lower(), path) for path in paths)
        return self._has_origin(address) and has_path and self._has_query(address)

    def _has_origin(self, address: Address) -> bool:
        return (
            _glob(self.scheme, address.scheme)
            and _glob(self.port or str(_PORTS[address.scheme]), str(address.port))
            and self._has_host(address.host)
        )

    def _has_host(self, host: str) -> bool:
        if self.host in ("*", host):
            return True
        if re.fullmatch(r"\*[^\W\d][\w-]*\.[^.]+", self.host):  # Anyone can have notacme.example.
            return f".{host}".endswith(f".{self.host[1:]}")
        wanted = self.host.split(".")
        if re.fullmatch(r"[\d.*]+", self.host):
            host = "127.0.0.1" if host == "localhost" else host
            if not re.fullmatch(r"[\d.]+", host):
                return False
        labels = host.split(".")
        if wanted[0] == "*" and len(labels) > len(wanted):
            labels = labels[-len(wanted) :]
        return len(labels) == len(wanted) and all(map(_glob, wanted, labels))

    def _has_query(self, address: Address) -> bool:
        return all(p == "*" or any(_glob(p, pair) for pair in address.query) for p in self.query)


def _has_path(pattern: str, path: str) -> bool:
    return _glob(pattern, path) or _glob(pattern, f"{path}/")


@lru_cache(1024)
def url_pattern(text: str) -> UrlPattern:
    """A pattern such as `https://*.acme.example/mcp/*`. Raises `ValueError`, which says why."""
    # A `*` straight after the host or port stands for the path, and never for a longer host.
    text = re.sub(r"^([^/]*//[^/?#]*[\w\]])\*$", r"\1/*", "*://*" if text == "*" else text)
    parts = _URL.fullmatch(text)
    if not (parts and any(_glob(parts["scheme"].lower(), scheme) for scheme in _PORTS)):
        raise ValueError("it must start with https://, http:// or *://")
    if parts["user"]:
        raise ValueError("it must have no user part")
    host, port = _host(parts["host"]), parts["port"] or ""
    if not (port in ("", "*") or (port.isdecimal() and 0 < int(port) < 65536)):
        raise ValueError("its port must be a number or *")
    if "*" in host.rpartition(".")[2] and not re.fullmatch(r"\*|([\d*]+\.){3}[\d*]+", host):
        raise ValueError("a * in the last part of its host would match other people's hosts")
    port = str(int(port)) if port.isdecimal() else port or ("*" if host == "*" else "")
    path = _path(parts["path"] or "") or "/*"
    return UrlPattern(parts["scheme"].lower(), host, port, path, _query(parts["query"]))


@lru_cache(1024)
def url_spellings(url: str) -> tuple[str, ...]:
    """The usual spellings of a URL, its origin and its host, for a deny list's plain globs."""
    if not (address := parse_url(url)):
        return ()
    hosts = [address.host]
    if address.host == "localhost":
        hosts += ["127.0.0.1", "[::1]", "0.0.0.0"]
    with suppress(UnicodeError):
        labels = address.host.split(".")
        readable = (x[4:].encode().decode("punycode") if x[:4] == "xn--" else x for x in labels)
        hosts.append(".".join(readable))
    ports = [f":{address.port}", *([""] if address.port == _PORTS[address.scheme] else [])]
    places = [host + port for host in hosts for port in ports]
    origins = [f"{address.scheme}://{place}" for place in places]
    ends = ("", "/", *(["?" + "&".join(address.query)] if address.query else []))
    paths = [path + end for path in (address.path, address.loose_path) for end in ends]
    names = [*(host.strip("[]") for host in hosts), *places, *origins]
    return tuple(dict.fromkeys([url, *names, *(o + path for o in origins for path in paths)]))


def glob_covers_url(glob: str, url: str) -> bool:
    """Whether a deny list's or a rule's glob names `url`, however either of them is spelt."""
    if any(fnmatchcase(spelling.lower(), glob.lower()) for spelling in url_spellings(url)):
        return True
    with suppress(ValueError):
        return bool((address := parse_url(url)) and url_pattern(glob).covers(address))
    return False


def _argument_matches(pattern: str, argument: str) -> bool:
    if pattern in ("*", argument):
        return True
    option, is_url, _ = pattern.partition("://")
    if is_url and (start := re.fullmatch(r"(?i)(.*=|)(https?\*?|\*)", option)):
        # The program parses it, and some parsers end the host at a backslash.
        address = parse_url(argument[len(start[1]) :].replace("\\", "\n"))
        wanted = url_pattern(pattern[len(start[1]) :])
        return bool(argument.startswith(start[1]) and address and wanted.allows(address))
    if host := re.search("://([^/?#]*)/", pattern):  # Another scheme, such as a database's.
        theirs = re.search("://([^/?#]*)", argument)
        if not (theirs and _glob(host[1], theirs[1])):
            return False
    leads_out = any(re.search(way, argument) and not re.search(way, pattern) for way in _WAYS_OUT)
    return not leads_out and _glob(pattern, argument)


def command_matches(pattern: Sequence[str], command: Sequence[str]) -> bool:
    """Whether a command has as many words as `pattern`, and each matches its own.

    A word that is a URL is matched as one, and a bad one in `pattern` raises `ValueError`.
    """
    return len(pattern) == len(command) and all(map(_argument_matches, pattern, command))
