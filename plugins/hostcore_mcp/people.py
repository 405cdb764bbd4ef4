"""Servers that are used as the caller: who that is, and how a header names them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from hostcore import Principal, SettingsError
from hostcore.text import secret_names
from hostcore_hookspecs.api.secrets import Secrets

if TYPE_CHECKING:
    from hostcore import Env

_PLACEHOLDER = re.compile(r"(?<!\$)\$\{principal\.([^{}]*)\}")
_FIELD = re.compile(r"(id|groups|claims\.(.+?))(?::-(.*))?")


def grant_of(entry: Mapping[str, Any]) -> str | None:
    """The grant by which a server's tokens are fetched, unless that is a login."""
    return oauth.get("grant") if isinstance(oauth := entry.get("oauth"), Mapping) else None


def is_personal(env: Env, entry: Mapping[str, Any]) -> bool:
    """Whether what a server is given depends on who asks."""
    text = json.dumps(entry, ensure_ascii=False, default=str)
    secrets = env.service(Secrets, None) if secret_names(text) else None
    is_named = _PLACEHOLDER.search(text) or grant_of(entry) == "token_exchange"
    return bool(is_named or (secrets and secrets.is_personal(text)))


def names_people(entry: Mapping[str, Any]) -> bool:
    """Whether an entry has a `${principal.…}` or a grant, which no stranger's may have."""
    return bool(_PLACEHOLDER.search(json.dumps(entry, default=str)) or grant_of(entry))


class Person:
    """A caller. `token` is the one that they last came with, which only an exchange may send."""

    def __init__(self, principal: Principal, token: str | None = None) -> None:
        self.principal = principal
        self.token = token


def key_of(principal: Principal, entry: Mapping[str, Any]) -> str:
    """All that a server's view of a person may depend on. Equal keys share an instance."""
    fields = _PLACEHOLDER.findall(" ".join(map(str, entry.get("headers", {}).values())))
    given = [_value(principal, parts) for parts in map(_FIELD.fullmatch, fields) if parts]
    scopes = [principal.claims.get(name) for name in ("scope", "scp")]
    return repr((principal.id, sorted(principal.groups), scopes, given))


def _value(principal: Principal, field: re.Match[str]) -> Any:
    if not (name := field[2]):
        return getattr(principal, field[1])
    found: Any = principal.claims
    for part in [name] if name in found else name.split("."):
        found = found.get(part) if isinstance(found, Mapping) else None
    return found


def _encoded(value: Any) -> str:
    """Percent-encoded, so that it ends no line, list or field, and no two values look alike."""
    if isinstance(value, list | tuple):
        return ",".join(map(_encoded, value))
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return quote(text, safe="@:/|+", errors="surrogatepass")


def with_person(text: str, where: str, person: Person | None, fill: Callable[[str], str]) -> str:
    """A header's value. `fill` gets the rest of it, and so never a person's own text."""
    pieces = _PLACEHOLDER.split(text)
    pieces[::2] = map(fill, pieces[::2])
    pieces[1::2] = [_field(name, where, person) for name in pieces[1::2]]
    return "".join(pieces)


def _field(name: str, where: str, person: Person | None) -> str:
    placeholder = f"${{principal.{name}}}"
    if not (field := _FIELD.fullmatch(name)):
        raise SettingsError(
            f"{where} has {placeholder}. Write ${{principal.id}}, ${{principal.groups}} or "
            "${principal.claims.NAME}."
        )
    if not person:
        return placeholder
    value, default = _value(person.principal, field), field[3]
    if value is None and default is None:
        raise SettingsError(
            f"{where} needs the claim {field[2]!r}, which this caller does not have. Sign in with "
            f"it, or give a default: ${{principal.{name}:-value}}"
        )
    return ("" if value is None else _encoded(value)) or default or ""


def refuse_person(text: str, where: str) -> None:
    """Raise if a setting that is no header names the caller."""
    if found := _PLACEHOLDER.search(text):
        raise SettingsError(f"{where} has {found[0]}, which works only in headers. Remove it.")
