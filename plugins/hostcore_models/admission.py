"""What policy says of one endpoint and its models: `deny_models` and `allow_models`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import translate
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

from hostcore import HostcoreError
from hostcore.http import is_loopback
from hostcore.tree import merge
from hostcore_hookspecs.api.addresses import (
    Address,
    UrlPattern,
    normalise_url,
    parse_url,
    url_pattern,
    url_spellings,
)
from hostcore_hookspecs.api.allowlists import organisation_settings
from hostcore_hookspecs.policy import Denial

from .providers import Providers, base_url

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.policy import PolicyOrigin, PolicySource

    from .endpoints import Endpoint

# A dot beside a letter, an IP address, a port. Versions, as in `*3.5*` and `*:7b`, have none.
_HOST_SIGNS = r"(?i)\.[a-z]|[a-z]\.\*|^\d+\.|\d\.\d+\.[\d*]|::|:\d+$|localhost"
_API_VERSION = r"v\d+\w*\*?"
_LEAVES_ITS_PATH = re.compile(r"(?i)(^|[/\\])(\.|%2e){2}([/\\;]|$)")


def check_patterns(source: PolicySource) -> None:
    """Raise for an entry of `allow_models` that could not mean what it seems to."""
    for number, entry in enumerate(source.policy.allow_models or ()):
        try:
            if "${" in entry:
                raise ValueError("it can use no variable, since users set those")
            _address_pattern(entry)
        except ValueError as error:
            fault = f"allow_models[{number}] is wrong: {error}. Correct it"
            hint = "" if "/" in entry else f", or for a model's id write */{entry}"
            raise source.error(f"{fault}{hint}.", "allow_models", number) from None


def _address_pattern(entry: str) -> UrlPattern | None:
    """The URL or host that an entry of `allow_models` starts with, if it does."""
    if "://" in entry:
        return url_pattern(entry)
    head = entry.partition("/")[0]
    return url_pattern(f"*://{head}") if re.search(f"{_HOST_SIGNS}|:\\*$", head) else None


def _names_an_address(pattern: str) -> bool:
    """Whether a rule is matched against URLs, where `*openai*` or `*v1*` would match too much."""
    head = pattern.partition("/")[0]
    is_loose = bool({*"*?["} & {*head})
    return "://" in pattern or not is_loose or bool(re.search(_HOST_SIGNS, head))


def _models_at(pattern: UrlPattern, address: Address) -> str | None:
    """The glob of the models that a URL pattern allows at an endpoint."""
    if pattern.allows(address):
        return "*"
    depth = address.path.count("/") + 1
    *base, rest = pattern.path.split("/", depth)
    if len(base) < depth or not pattern._replace(path="/".join(base)).allows(address):
        return None
    # What follows the endpoint's URL may be the rest of another endpoint's.
    is_path = "/" in rest or re.fullmatch(_API_VERSION, rest)
    return None if is_path and not re.fullmatch(_API_VERSION, base[-1]) else rest


class ModelRules:
    """The policy's lists, as they apply to one endpoint.

    They match its URL and its vendor, so that renaming it evades no rule and meets no allowlist.
    """

    def __init__(self, env: Env, endpoint: Endpoint, providers: Providers) -> None:
        self._env, self._endpoint, self._providers = env, endpoint, providers
        self._revision = env.policy.revision
        self._denied: list[tuple[re.Pattern[str], list[str], Denial]] = []
        self._allowed: list[tuple[re.Pattern[str], Denial]] = []
        self.of_endpoint: Denial | None = None
        for regex, denial in env.policy.rules("model"):
            self._deny(regex, denial)
        for entries, origin in env.policy.allowlists("allow_models"):
            denial = Denial(origin, "allow_models")
            for url in self._urls:
                globs = [glob for e in entries if (glob := self._models_of(e, url, origin))]
                self._allowed.append((re.compile("|".join(map(translate, globs)), re.I), denial))
                self.of_endpoint = self.of_endpoint or (None if globs else denial)

    @property
    def is_current(self) -> bool:
        return bool(self._revision == self._env.policy.revision)

    @cached_property
    def _urls(self) -> list[str]:
        """Its URL; and that with a `Host` header's host, which may choose another server."""
        url, headers = self._endpoint.url, self._endpoint.credential.headers.items()
        scheme, path = url.partition(":")[0], "/".join(url.split("/")[3:])
        return [url, *(f"{scheme}://{v}/{path}" for name, v in headers if name.lower() == "host")]

    def _vendors_at(self, url: str) -> list[str]:
        """The vendors whose own service `url` is. Others use their providers too."""
        if not (address := parse_url(url)):
            return []
        found = ((parse_url(origin), names) for origin, names in self._providers.vendors.items())
        return [name for at, names in found if at and at.origin == address.origin for name in names]

    def _deny(self, regex: re.Pattern[str], denial: Denial) -> None:
        pattern, provider = str(denial.pattern), self._endpoint.provider
        runs_anywhere = provider.name and not (provider.url and provider.key_required)
        names = [self._endpoint.name, *([provider.name] if runs_anywhere else [])]
        places: list[str] = []
        for url in self._urls:
            names += self._vendors_at(url)
            places += url_spellings(url) if _names_an_address(pattern) else ()
            with suppress(ValueError):
                if address := parse_url(url):
                    self._deny_by_parts(url_pattern(pattern), address, denial)
        prefixes = [f"{name}/" for name in dict.fromkeys([*names, *places]) if name[-1:] != "/"]
        self._denied.append((regex, [*prefixes, ""], denial))
        if any(map(regex.match, [*prefixes, *places])):
            self.of_endpoint = self.of_endpoint or denial

    def _deny_by_parts(self, pattern: UrlPattern, address: Address, denial: Denial) -> None:
        """Follow a rule whose own URL has an unusual spelling."""
        if pattern.covers(address):
            self.of_endpoint = self.of_endpoint or denial
        elif pattern._replace(path="/*").covers(address):
            regex = re.compile(translate(pattern.path), re.I)
            self._denied.append((regex, [f"{address.loose_path}/", "/"], denial))

    def _models_of(self, entry: str, url: str, origin: PolicyOrigin) -> str | None:
        """The glob of the models that an entry of `allow_models` allows here, if any."""
        head, has_model, model = entry.partition("/")
        if pattern := _address_pattern(entry):
            if not (address := parse_url(url)):
                return None
            if "://" in entry:
                return _models_at(pattern, address)
            return (model or "*") if pattern.allows(address) else None
        is_name = head in self._providers.by_name or head in self._env.settings["providers"]
        if not (has_model or is_name):
            return entry
        matches = re.compile(translate(head), re.I).match
        return (
            (model or "*") if head == "*" or any(map(matches, self._names(url, origin))) else None
        )

    def _names(self, url: str, origin: PolicyOrigin) -> Iterator[str]:
        """Those of its names that no user could give to another URL."""
        endpoint, provider = self._endpoint, self._endpoint.provider
        if not parse_url(url):
            yield from [provider.name] if provider.in_process and not url else []
            return
        yield from self._vendors_at(url)
        if not provider.key_required and provider.url and is_loopback(provider.url):
            yield from [provider.name] if is_loopback(url) else []
        layers = organisation_settings(self._env, origin)
        entries = ((data.get("providers") or {}).get(endpoint.name) for data in layers)
        meant: dict[str, Any] = reduce(merge, filter(None, entries), {})
        with suppress(HostcoreError, KeyError):
            usual = meant.get("url") or self._providers.by_name[meant["provider"]].url or ""
            if "${" not in usual and parse_url(base_url(usual, provider)) == parse_url(url):
                yield endpoint.name

    def of_model(self, model: str) -> Denial | None:
        for regex, prefixes, denial in self._denied:
            if any(regex.match(prefix + model) for prefix in prefixes):
                return denial
        for regex, denial in self._allowed:
            # Some protocols put a model's id in the path.
            if not (regex.pattern and regex.match(model)) or _LEAVES_ITS_PATH.search(model):
                return denial
        return None

    def admit_redirect(self, url: str) -> None:
        """Raise if `url` lies outside the endpoint, where no endpoint would be allowed."""
        if not normalise_url(url).startswith(f"{normalise_url(self._endpoint.url)}/"):
            moved = self._endpoint._replace(url=url.partition("?")[0])
            if denial := ModelRules(self._env, moved, self._providers).of_endpoint:
                raise denial.error(f"The address that the endpoint {moved.name!r} redirects to")

    def enforce(self, model: str | None = None) -> None:
        """Raise if the whole endpoint is refused, or that model of it."""
        if denial := self.of_endpoint or (model and self.of_model(model)):
            pair = f"{self._endpoint.name}/{model or '*'}"
            raise denial.error(f"The model {pair!r}")
