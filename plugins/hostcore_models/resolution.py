"""From an endpoint's layers to the endpoint, or to what is wrong with them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from hostcore import EndpointError, HostcoreError, Provider, SettingsError
from hostcore.tree import format_key, merge
from hostcore_hookspecs.api.login import LOGIN_VERSION
from hostcore_hookspecs.api.models import FailureKind

from .credentials import Credential, credential_for
from .endpoints import Endpoint, Failure
from .layers import DETECTED, Entry
from .providers import Providers
from .urls import base_url, is_http_url, origin_of

if TYPE_CHECKING:
    from hostcore import Env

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


def _url(env: Env, settings: Mapping[str, Any], provider: Provider) -> str:
    if not (text := settings.get("url", provider.url)):
        raise EndpointError(f"It has no url, and {provider.label} has no usual one.", "settings")
    return base_url(env.expand(text, "Its url"), provider)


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
    """No list has every slip, such as `ulr`, and with one the key would go to the usual URL."""
    written = [entry.data for entry in entries if entry.layer != DETECTED]
    if any("url" in data for data in written):
        return
    for other, value in (item for data in written for item in data.items()):
        if other != "auth" and isinstance(value, str) and is_http_url(value):
            key = format_key(("providers", name, other))
            advice = "Name that `url`, or give `url` as well."
            raise EndpointError(f"{key} holds a URL, but is not a setting. {advice}", "settings")


def _check_logins(name: str, entries: Sequence[Entry]) -> None:
    """Without the URL in a damaged login, keys and prompts would go to the one below it."""
    for entry in reversed(entries):
        if entry.is_damaged:
            raise EndpointError(
                f"Its login cannot be read. Correct {entry.file}, or run `hostcore logout {name}`.",
                "settings",
            )
        if "url" in entry.data:
            return


def _without_overruled_detection(name: str, entries: Sequence[Entry]) -> Sequence[Entry]:
    """A key or provider that settings give must not be paired with a URL from a variable."""
    written = [entry for entry in entries if entry.layer != DETECTED]
    for data in (entry.data for entry in written):
        auth = data.get("auth")
        # What `auth_set` leaves: a new key for the detected URL, and bound to it.
        only_replaces_key = isinstance(auth, dict) and "origin" in auth and "url" not in data
        if (auth and not only_replaces_key) or data.get("provider", name) != name:
            return written
    return entries


def resolved(env: Env, providers: Providers, name: str, entries: Sequence[Entry]) -> Endpoint:
    """Never raises: an endpoint that cannot be used says why in `problem`."""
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
            return origin_of(_url(env, below, _provider(name, below, providers)))
        except HostcoreError:
            return "another URL" if "url" in below and below["url"] != settings["url"] else None

    try:
        _check_logins(name, entries)
        _check_settings(name, settings)
        _check_url_is_not_misnamed(name, entries)
        endpoint = endpoint._replace(provider=_provider(name, settings, providers))
        endpoint = endpoint._replace(url=_url(env, settings, endpoint.provider))
        credential = credential_for(env, origin_of(endpoint.url), entries, origin_at)
    except EndpointError as error:
        return endpoint._replace(problem=Failure(error.kind, str(error)))
    except SettingsError as error:  # A variable is not set.
        kind: FailureKind = "auth" if endpoint.url else "settings"
        return endpoint._replace(problem=Failure(kind, str(error)))
    return endpoint._replace(credential=credential, problem=_missing_key(endpoint, credential))


def _missing_key(endpoint: Endpoint, credential: Credential) -> Failure | None:
    """Only the vendor's own service is known to need a key; a compatible server may not."""
    provider = endpoint.provider
    is_vendors = origin_of(provider.url or endpoint.url) == origin_of(endpoint.url)
    if provider.key_required and is_vendors and not (credential.key or credential.headers):
        advice = f"{provider.label} needs a key. Run `hostcore login {endpoint.name}`."
        return Failure("auth", f"{credential.withheld or ''} {advice}".strip())
    return None
