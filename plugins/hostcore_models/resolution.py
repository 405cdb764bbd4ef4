"""Resolving endpoints from settings and from detection, or saying what is wrong with them."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from hostcore import Credentials, EndpointError, HostcoreError, Provider, SettingsError
from hostcore.http import address_of, origin_of
from hostcore.masking import remember
from hostcore.text import secret_names
from hostcore.tree import format_key, merge
from hostcore_hookspecs.api.login import LOGIN_VERSION
from hostcore_hookspecs.api.models import FailureKind

from .admission import ModelRules
from .endpoints import (
    DETECTED,
    UNFETCHED,
    Credential,
    Endpoint,
    Entry,
    Failure,
    credential_for,
    entries_by_endpoint,
    expanded,
    is_set,
    signs,
)
from .providers import Providers, base_url, is_http_url

if TYPE_CHECKING:
    from hostcore import EndpointAccess, Env

    from .signing import Signer


_OFF = ("0", "false", "no", "off")
_PROBE_SECONDS = 1.0


def _variable(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""


def key_variable(provider: Provider) -> str | None:
    """The first of a provider's key variables that is set."""
    return next(filter(_variable, provider.key_variables), None)


def detection_is_on(env: Env) -> bool:
    """Whether the options, the settings and HOSTCORE_DETECT allow detection."""
    if _variable("HOSTCORE_DETECT").lower() in _OFF and not is_set(env, "detect"):
        return False
    return bool(env.options["init"]["detect"] and env.settings["detect"])


def misspelt(env: Env, key: str) -> list[str]:
    """A note on each ignored setting that was probably meant as `key`."""
    from hostcore_hookspecs.api.devkit import SettingsAdvice

    advice = env.service(SettingsAdvice, None)
    return advice.misspelt(key) if advice else []


def usual_url(env: Env, provider: Provider) -> str | None:
    """Where detection looks for a provider. A variable is given as `${NAME}`, as in settings."""
    variable = f"${{{provider.url_variable}}}" if _variable(provider.url_variable) else None
    return env.settings["detect_urls"].get(provider.name) or variable or provider.url


def _detected(env: Env, providers: Iterable[Provider]) -> dict[str, Entry]:
    """The lowest layer of endpoints. One that needs no key counts only once it has answered."""
    if not detection_is_on(env):
        return {}
    found, urls = {}, env.settings["detect_urls"].to_dict()
    for provider in providers:
        key = key_variable(provider) if env.options["auth"] else None
        is_watched = provider.detect_running or provider.name in urls
        if urls.get(provider.name) is False or not (key if provider.key_required else is_watched):
            continue
        if provider.ambient_credentials and not key:
            continue
        if (url := usual_url(env, provider)) or provider.in_process:
            data: dict[str, Any] = {"provider": provider.name, **({"url": url} if url else {})}
            if key:
                headers = provider.header_variables.items()
                data["auth"] = f"${{{key}}}"
                data["headers"] = {h: f"${{{name}}}" for h, name in headers if _variable(name)}
            found[provider.name] = Entry(DETECTED, data)
    return found


async def is_listening(url: str) -> bool:
    """Whether anything accepts connections there; far cheaper than importing an HTTP client."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            _, writer = await asyncio.open_connection(*address_of(url))
    except (OSError, ValueError):
        return False
    writer.close()
    return True


_USERS_LAYERS = ("user", "local", "explicit")
_NO_FIELDS: dict[str, Any] = {}

# Ignoring one of these would send the key to the provider's usual URL, or send none. They are
# matched in lower case, without hyphens and underscores.
_SPELLINGS = {
    "url": r"(api|base|apibase|endpoint|server)?ur[il]|(\w*api)?(base|host)|(api|azure)?endpoint",
    "auth": r"(\w*api|access|auth|bearer|secret)?(key|token)(env|envvar)?"
    r"|auth(orization|entication)?|bearer|credentials?|password",
    "headers": r"(custom|default|extra|http)?headers?",
}


def _merged(entries: Sequence[Entry]) -> dict[str, Any]:
    layers = (
        {key: value for key, value in entry.data.items() if key not in ("auth", "headers")}
        for entry in entries
    )
    settings: dict[str, Any] = reduce(merge, layers, {})
    # Only now, so that a list replaces what lies below it, as everywhere in settings.
    if "models" in settings:
        models = settings["models"] or {}
        fields = (f or _NO_FIELDS for f in models.values()) if isinstance(models, dict) else ()
        settings["models"] = dict(zip_longest(models, fields, fillvalue=_NO_FIELDS))
    return settings


def _provider(name: str, settings: Mapping[str, Any], providers: Providers) -> Provider:
    if "provider" not in settings and name not in providers.by_name:
        raise EndpointError(
            "It names no provider. Add `provider: openai` for a compatible server.", "settings"
        )
    return providers.named(settings.get("provider", name))


def _url(resolver: Resolver, settings: Mapping[str, Any], provider: Provider) -> str:
    if not (text := settings.get("url", provider.url)):
        if provider.in_process:
            return ""
        message = f"It has no url, and {provider.label} has no usual one. {provider.note}"
        raise EndpointError(message.strip(), "settings")
    if not secret_names(text):
        return base_url(expanded(resolver.env, text, "Its url"), provider)
    if not isinstance(fetched := resolver.fetched_urls.get(text), str):
        raise EndpointError(str(fetched or UNFETCHED), "settings")
    remember(url := base_url(fetched, provider), sure=True)
    return url


def _check_settings(name: str, settings: Mapping[str, Any]) -> None:
    if not name or "/" in name:
        raise EndpointError("An endpoint's name cannot hold a slash. Rename it.", "settings")
    if settings.get("version", LOGIN_VERSION) > LOGIN_VERSION:
        raise EndpointError("A newer hostcore saved its login. Upgrade this one.", "settings")
    for other in sorted(settings.keys() - _SPELLINGS.keys()):
        for right, spellings in _SPELLINGS.items():
            if re.fullmatch(spellings, re.sub("[-_]", "", other.lower())):
                key = format_key(("providers", name, other))
                raise EndpointError(f"{key} is not a setting. Name that `{right}`.", "settings")


def _check_url_is_not_misnamed(name: str, entries: Sequence[Entry]) -> None:
    """Refuse a URL under a key such as `ulr`, or the API key would go to the usual URL."""
    written = [entry.data for entry in entries if entry.layer != DETECTED]
    if any("url" in data for data in written):
        return
    for other, value in (item for data in written for item in data.items()):
        if other != "auth" and isinstance(value, str) and is_http_url(value):
            key = format_key(("providers", name, other))
            advice = "Name that `url`, or give `url` as well."
            raise EndpointError(f"{key} holds a URL, but is not a setting. {advice}", "settings")


def _check_logins(name: str, entries: Sequence[Entry]) -> None:
    """Refuse a damaged login: without its URL, requests would go to a lower layer's."""
    for entry in reversed(entries):
        if entry.is_damaged:
            raise EndpointError(
                f"Its login cannot be read. Correct {entry.file}, or run `hostcore logout {name}`.",
                "settings",
            )
        if "url" in entry.data:
            return


def _without_overruled_detection(name: str, entries: Sequence[Entry]) -> Sequence[Entry]:
    """Drop what was detected if settings give a key or provider: its URL is not for those."""
    written = [entry for entry in entries if entry.layer != DETECTED]
    for data in (entry.data for entry in written):
        auth = data.get("auth")
        # What `auth_set` leaves: a new key for the detected URL, and bound to it.
        only_replaces_key = isinstance(auth, dict) and "origin" in auth and "url" not in data
        if (auth and not only_replaces_key) or data.get("provider", name) != name:
            return written
    return entries


def _resolved(resolver: Resolver, name: str, entries: Sequence[Entry]) -> Endpoint:
    """The endpoint that `entries` describe. One that cannot be used says why in `problem`."""
    env, providers = resolver.env, resolver.providers
    entries = _without_overruled_detection(name, entries)
    settings = _merged(entries)
    defining = [e for e in entries if e.data.keys() & {"provider", "url", "auth"}] or entries
    unknown = Provider(settings.get("provider", ""), "")
    endpoint = Endpoint(name, unknown, "", defining[-1].layer, settings)

    def origin_at(index: int) -> str | None:
        seen = entries[: index + 1]
        if entries[index].layer == "policy":
            # A locked credential lies on top, but was not given for a URL that the user chose.
            seen = [entry for entry in seen if entry.layer not in _USERS_LAYERS]
        below = reduce(merge, (entry.data for entry in seen))
        try:
            return origin_of(_url(resolver, below, _provider(name, below, providers)))
        except HostcoreError:
            return "another URL" if "url" in below and below["url"] != settings["url"] else None

    try:
        _check_logins(name, entries)
        _check_settings(name, settings)
        _check_url_is_not_misnamed(name, entries)
        endpoint = endpoint._replace(provider=_provider(name, settings, providers))
        endpoint = endpoint._replace(url=_url(resolver, settings, endpoint.provider))
        credential = credential_for(env, origin_of(endpoint.url), entries, origin_at)
    except EndpointError as error:
        return endpoint._replace(problem=Failure(error.kind, str(error)))
    except SettingsError as error:  # A variable is not set.
        kind: FailureKind = "auth" if endpoint.url else "settings"
        return endpoint._replace(problem=Failure(kind, str(error)))
    problem = _missing_key(endpoint, credential)
    if endpoint.provider.ambient_credentials and not credential.key:
        naming = max((n for n, entry in enumerate(entries) if "provider" in entry.data), default=0)
        problem = _ambient_withheld(env, endpoint, credential, origin_at(naming))
    return endpoint._replace(credential=credential, problem=problem)


def _ambient_withheld(
    env: Env, endpoint: Endpoint, credential: Credential, meant_for: str | None
) -> Failure | None:
    """Why the machine's own credentials may not be used, if so.

    They belong to the URL that is seen by the layer which names the provider.
    """
    origin, whose = origin_of(endpoint.url), f"This machine's {endpoint.provider.label} credentials"
    if not env.options["auth"]:
        return Failure("auth", f"{whose} are not read with auth=False.")
    if credential.withheld:
        return Failure("auth", credential.withheld)
    if meant_for not in (None, origin):
        advice = "If you trust that address, give `provider` beside its `url`."
        return Failure("auth", f"{whose} are for {meant_for}, and not for {origin}. {advice}")
    return None


def _missing_key(endpoint: Endpoint, credential: Credential) -> Failure | None:
    """The failure of a vendor's own service without a key. A compatible server may need none."""
    provider = endpoint.provider
    is_vendors = origin_of(provider.url or endpoint.url) == origin_of(endpoint.url)
    if provider.key_required and is_vendors and not (credential.key or credential.headers):
        advice = f"{provider.label} needs a key. Run `hostcore login {endpoint.name}`."
        return Failure("auth", f"{credential.withheld or ''} {advice}".strip())
    return None


class Resolver:
    """The endpoints of one Env, worked out from its settings and variables as they are now."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.providers = Providers(env)
        self.logged_out: set[str] = set()  # These are not detected again.
        self.fetched_urls: dict[str, str | SettingsError] = {}  # By how they are written.
        self._signers: dict[str, Signer] = {}
        self._written: tuple[object, dict[str, list[Entry]]] = None, {}

    def _entries(self, providers: Iterable[Provider]) -> ChainMap[str, list[Entry]]:
        (seen, written), revision = self._written, self.env.settings_store.revision
        if seen != revision:
            written = entries_by_endpoint(self.env)
            self._written = revision, written
        detected = {
            name: [entry, *written.get(name, ())]
            for name, entry in _detected(self.env, providers).items()
            if name not in self.logged_out
        }
        return ChainMap(detected, written)

    def entries(self) -> Mapping[str, list[Entry]]:
        """Every endpoint's layers, with what was detected below them all."""
        return self._entries(self.providers.by_name.values())

    def entries_of(self, name: str) -> list[Entry]:
        """One endpoint's layers, at a cost that does not depend on the others."""
        provider = self.providers.by_name.get(name)
        return self._entries([provider] if provider else []).get(name, [])

    def resolve(self, name: str, entries: Sequence[Entry]) -> Endpoint:
        return _resolved(self, name, entries)

    def signer(self, name: str, provider: str, access: EndpointAccess) -> Signer | None:
        """What signs for the endpoint `name` as it is now, if its protocol does that itself."""
        signer = self._signers.get(name)
        if signer and (signer.provider, signer.access) == (provider, access):
            return signer
        if not signs(self.providers.protocol(self.providers.named(provider))[1]):
            return None
        from .signing import Signer

        signer = self._signers[name] = Signer(self.providers, provider, access)
        return signer

    def current(self, endpoint: Endpoint, model: str | None = None) -> Endpoint:
        """`endpoint` with its present credential, if it is still allowed and at the same origin."""
        entries = self.entries_of(endpoint.name)
        now = self.resolve(endpoint.name, entries) if entries else None
        if now and now.problem:
            raise EndpointError(f"{now.name}: {now.problem.message}", now.problem.kind)
        if now is None or origin_of(now.url) != origin_of(endpoint.url):
            raise EndpointError(
                f"The endpoint {endpoint.name!r} has gone or moved. Ask for a new connection.",
                "auth",
            )
        ModelRules(self.env, now, self.providers).enforce(model)
        return now

    async def with_fresh_token(self, endpoint: Endpoint, refused: str | None = None) -> Endpoint:
        """`endpoint` with a new token if its own has expired, or is the one that was `refused`."""
        credential, oauth = endpoint.credential, endpoint.provider.oauth
        is_spent = endpoint.renew_at <= time.time() or (
            refused is not None and refused == credential.key
        )
        if not (is_spent and oauth and endpoint.is_renewable):
            return endpoint
        service = self.env.service(Credentials)
        await service.renew(endpoint.name, credential.file, endpoint.url, oauth, credential.auth)
        return self.current(endpoint)
