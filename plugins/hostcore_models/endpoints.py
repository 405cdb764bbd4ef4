"""An endpoint, its layers of settings, and its credential, which is bound to one origin."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import EndpointError, ModelProtocol, Provider, SettingsError
from hostcore.masking import masked, remember
from hostcore.text import expand, secret_names
from hostcore_hookspecs.api.login import LOGIN_FILES
from hostcore_hookspecs.api.models import FailureKind
from hostcore_hookspecs.api.placeholders import check_placeholders

if TYPE_CHECKING:
    from hostcore import Env


DETECTED = "detected"
UNFETCHED = "Its url is a secret, which `hostcore models` or `env.models_ready()` fetches."
_CLOCK_SKEW_SECONDS = 60


def is_ahead(stored: float) -> bool:
    """Whether a stored time was noted under a clock that has since been set back."""
    return stored > time.time() + _CLOCK_SKEW_SECONDS


def expanded(env: Env, text: str, where: str) -> str:
    """`text` with its variables. It may hold no secret, and no placeholder of another program."""
    try:
        check_placeholders(text, where)
    except SettingsError as error:
        raise EndpointError(str(error), "settings") from None
    return expand(text, where, env.folder)


class Entry(NamedTuple):
    """One layer's part of one endpoint. `file` is set if that layer is a login file."""

    layer: str
    data: dict[str, Any]
    file: Path | None = None
    is_damaged: bool = False


def entries_by_endpoint(env: Env) -> dict[str, list[Entry]]:
    """Each endpoint's entries in the settings, lowest layer first."""
    found: dict[str, list[Entry]] = {}
    for layer in env.settings_store.layers():
        file = layer.file if layer.file and fnmatchcase(layer.file.name, LOGIN_FILES) else None
        if file and layer.error and not layer.data:
            name = file.stem.removeprefix(LOGIN_FILES.partition("*")[0])
            found.setdefault(name, []).append(Entry(layer.name, {}, file, True))
        endpoints = layer.data.get("providers")
        for name, data in endpoints.items() if isinstance(endpoints, dict) else ():
            if isinstance(data, dict):
                found.setdefault(name, []).append(Entry(layer.name, data, file))
    return found


def is_set(env: Env, key: str) -> bool:
    """Whether any layer but the schema's defaults gives a top-level key."""
    return any(key in la.data and la.name != "default" for la in env.settings_store.layers())


_HEADER_NAME = r"[\w!#$%&'*+.^`|~-]+"


def signs(protocol: ModelProtocol) -> bool:
    """Whether a protocol signs its own requests."""
    return type(protocol).sign_request is not ModelProtocol.sign_request


class Credential(NamedTuple):
    """An endpoint's key and headers.

    `auth` is as its layer holds it, and `key` as it is sent. `withheld` says why no key is sent.
    `unfilled` has each header that names a secret, and under "" such a key. Until `filled` has
    been given the credential, these stand as they are written.
    """

    key: str | None = None
    auth: Mapping[str, Any] = {}
    headers: Mapping[str, str] = {}
    layer: str | None = None
    file: Path | None = None
    withheld: str | None = None
    unfilled: Mapping[str, str] = {}

    def __repr__(self) -> str:
        return f"<Credential from {self.layer}>"

    def masked(self, text: str) -> str:
        """`text` without any secret of this credential."""
        return masked(text, (self.key, self.auth.get("refresh_token"), *self.headers.values()))

    def request_headers(self, provider: Provider, protocol: ModelProtocol) -> dict[str, str]:
        merged = {**protocol.headers, **self.headers}
        if self.key and not signs(protocol):
            name = provider.key_header or protocol.key_header
            name = name if isinstance(name, str) else name(self.key)
            if "access_token" in self.auth or name.lower() == "authorization":
                merged["Authorization"] = f"Bearer {self.key}"
            else:
                merged[name] = self.key
        return dict({name.lower(): (name, value) for name, value in merged.items()}.values())


def sendable(value: str, what: str) -> str:
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise EndpointError(
            f"{what} holds a line break or a character outside ASCII. Copy it again.", "settings"
        )
    return value


def _unless_secret(env: Env, text: str, where: str, what: str) -> str:
    """`text` as it is sent; but as it is written, if it names a secret."""
    return text if secret_names(text) else sendable(expanded(env, text, where), what)


def _key(env: Env, auth: Mapping[str, Any]) -> str | None:
    if "access_token" in auth:
        # An issuer's text is never read as a variable's name. A hand-written one has no origin.
        token = auth["access_token"]
        if "origin" not in auth and expanded(env, token, "Its access_token") != token:
            raise EndpointError("Its access_token takes no ${NAME}. Name it `key`.", "settings")
        return sendable(token, "Its token")
    if "key" not in auth:
        raise EndpointError(
            "Its auth has no `key` or `access_token`. Give the key, or ${NAME} for a variable.",
            "settings",
        )
    return _unless_secret(env, auth["key"], "Its auth", "Its key") or None


def credential_for(
    env: Env, origin: str, entries: Sequence[Entry], origin_at: Callable[[int], str | None]
) -> Credential:
    """The key and headers that the layers gave for `origin`, and none that were for another.

    `origin_at(n)` is where the endpoint would be if `entries[n]` were its top layer.
    """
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
    unfilled = {name: value for name, value in headers.items() if secret_names(value)}
    for name, value in headers.items():
        if not re.fullmatch(_HEADER_NAME, name, re.ASCII):
            raise EndpointError(f"{name!r} is not a header's name. Correct it.", "settings")
        headers[name] = _unless_secret(env, value, f"Its header {name}", f"Its header {name}")
    if given is None:
        return Credential(headers=headers, withheld=withheld, unfilled=unfilled)
    entry, auth = given
    if (key := _key(env, auth)) != auth.get("key"):  # The masker finds the others in the settings.
        remember(key)
    elif key and "access_token" not in auth and secret_names(key):
        unfilled[""] = key
    return Credential(key, auth, headers, entry.layer, entry.file, None, unfilled)


TIMEOUT_SECONDS = 10
HOSTED_CACHE_SECONDS = 3600
LOCAL_CACHE_SECONDS = 60
LONGEST_WAIT_SECONDS = 3600


class Failure(NamedTuple):
    """Why an endpoint has no fresh list, and the time before which it is not asked again."""

    kind: FailureKind
    message: str
    retry_at: float = 0


def digest(*parts: object) -> str:
    """A short hash, for file names and fingerprints."""
    return sha256(ascii(parts).encode()).hexdigest()[:12]


class Endpoint(NamedTuple):
    """An endpoint with its layers merged.

    `settings` holds no credential. `problem` is a fault that no request could solve.
    """

    name: str
    provider: Provider
    url: str
    layer: str
    settings: Mapping[str, Any]
    credential: Credential = Credential()
    problem: Failure | None = None

    @property
    def is_probed(self) -> bool:
        """Whether it exists only while its server runs."""
        return self.layer == DETECTED and bool(self.url) and not self.provider.key_required

    @property
    def is_secret(self) -> bool:
        return bool(self.settings.get("secret", self.provider.secret))

    @property
    def secret_url(self) -> str | None:
        """Its `url` as it is written, if that names a secret."""
        return text if secret_names(text := self.settings.get("url") or "") else None

    @property
    def secrets(self) -> list[str]:
        """The secrets that its URL, key and headers name."""
        texts = self.secret_url or "", *self.credential.unfilled.values()
        return [name for text in texts for name in secret_names(text)]

    def check_login(self) -> None:
        """Raise if a login, which is saved with its address, would write a secret to disk."""
        if self.secret_url:
            raise EndpointError(
                f"The url of {self.name!r} is a secret, which a login would save. Give its key as "
                "a secret too, in `auth`.",
                "settings",
            )

    @property
    def written_models(self) -> Mapping[str, Any]:
        return self.settings.get("models") or {}

    @property
    def timeout(self) -> float:
        return float(self.settings.get("timeout", TIMEOUT_SECONDS))

    @property
    def cache_seconds(self) -> float:
        usual = HOSTED_CACHE_SECONDS if self.provider.key_required else LOCAL_CACHE_SECONDS
        return float(self.settings.get("cache_seconds", usual))

    @property
    def is_renewable(self) -> bool:
        return self.provider.oauth is not None and "refresh_token" in self.credential.auth

    @property
    def renew_at(self) -> float:
        if not self.is_renewable:
            return inf
        auth = self.credential.auth
        return 0 if is_ahead(auth.get("issued_at", 0)) else float(auth.get("expires_at", inf))

    @property
    def cache_key(self) -> str:
        """What must be equal for a cached list to be this endpoint's at all."""
        has_list, prices = self.settings.get("list", True), self.settings.get("prices")
        return digest(self.provider.name, self.url, has_list, prices)

    @property
    def fingerprint(self) -> str:
        """What must be equal for a cached list to be fresh. A refreshed token is the same login."""
        credential = self.credential
        key = None if self.is_renewable else credential.key
        written = sorted(self.written_models)
        return digest(self.cache_key, key, credential.headers, written, self.timeout)
