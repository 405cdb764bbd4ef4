"""An endpoint's key and headers, each taken only from a layer that meant it for that origin."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import EndpointError, ModelProtocol, Provider

from .layers import DETECTED, Entry

if TYPE_CHECKING:
    from hostcore import Env

MASK = "********"

_HEADER_NAME = r"[\w!#$%&'*+.^`|~-]+"


class Credential(NamedTuple):
    """`auth` is as its layer holds it, and `key` as it is sent. `withheld` says why none is."""

    key: str | None = None
    auth: Mapping[str, Any] = {}
    headers: Mapping[str, str] = {}
    layer: str | None = None
    file: Path | None = None
    withheld: str | None = None

    def __repr__(self) -> str:
        return f"<Credential from {self.layer}>"

    def scrubbed(self, text: str) -> str:
        """Someone else's text, less any secret that it repeats."""
        values = (self.key, self.auth.get("refresh_token"), *self.headers.values())
        secrets = {part for value in values if value for part in (value, value.split()[-1])}
        for secret in sorted(secrets, key=len, reverse=True):
            # A short one, such as `x`, would otherwise eat parts of ordinary words.
            edge = r"\b" if len(secret) < 8 and secret.isalnum() else ""
            text = re.sub(edge + re.escape(secret) + edge, MASK, text)
        return text

    def request_headers(self, provider: Provider, protocol: ModelProtocol) -> dict[str, str]:
        merged = {**protocol.headers, **self.headers}
        if self.key:
            name = provider.key_header or protocol.key_header
            name = name if isinstance(name, str) else name(self.key)
            if "access_token" in self.auth or name.lower() == "authorization":
                merged["Authorization"] = f"Bearer {self.key}"
            else:
                merged[name] = self.key
        return dict({name.lower(): (name, value) for name, value in merged.items()}.values())


def _sendable(value: str, what: str) -> str:
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise EndpointError(
            f"{what} holds a line break or a character outside ASCII. Copy it again.", "settings"
        )
    return value


def _key(env: Env, auth: Mapping[str, Any]) -> str | None:
    if "access_token" in auth:
        # An issuer chose this text, so it is never read as a variable's name.
        return _sendable(auth["access_token"], "Its token")
    if "key" not in auth:
        raise EndpointError("Its auth has no `key` or `access_token`. Give one.", "settings")
    return _sendable(env.expand(auth["key"], "Its auth"), "Its key") or None


def credential_for(
    env: Env, origin: str, entries: Sequence[Entry], origin_at: Callable[[int], str | None]
) -> Credential:
    """`origin_at(n)` is where the endpoint would be if `entries[n]` were its top layer."""
    headers: dict[str, str] = {}
    given: tuple[Entry, Mapping[str, Any]] | None = None
    withheld = None
    for index, entry in enumerate(entries):
        auth = entry.data.get("auth") or {}
        auth = {"key": auth} if isinstance(auth, str) else auth
        if not (auth or entry.data.get("headers")):
            continue
        meant_for = auth.get("origin") or origin_at(index) or origin
        if meant_for == origin:
            for name, value in (entry.data.get("headers") or {}).items():
                headers = {n: v for n, v in headers.items() if n.lower() != name.lower()}
                headers[name] = value
            given = (entry, auth) if auth else given
        elif auth:
            where = auth["key"] if entry.layer == DETECTED else f"the {entry.layer} settings"
            withheld = f"The key from {where} is for {meant_for}, so it is not sent to {origin}."
        else:
            withheld = withheld or (
                f"The headers from the {entry.layer} settings are for {meant_for}, so they are not "
                f"sent to {origin}."
            )
    for name, value in headers.items():
        if not re.fullmatch(_HEADER_NAME, name, re.ASCII):
            raise EndpointError(f"{name!r} is not a header's name. Correct it.", "settings")
        headers[name] = _sendable(env.expand(value, f"Its header {name}"), f"Its header {name}")
    if given is None:
        return Credential(headers=headers, withheld=withheld)
    entry, auth = given
    return Credential(_key(env, auth), auth, headers, entry.layer, entry.file)
