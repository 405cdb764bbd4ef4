"""What `deny_models` says of an endpoint and its models."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from hostcore import PolicyError

from .endpoints import Endpoint
from .providers import Providers
from .urls import address_of, origin_of

if TYPE_CHECKING:
    from hostcore import Env

# A dot beside a letter, an IP address, a port. Versions, as in `*3.5*` and `*:7b`, have none.
_HOST_SIGNS = r"(?i)\.[a-z]|[a-z]\.\*|^\d+\.|\d\.\d+\.[\d*]|::|:\d+$|localhost"


def _names_an_address(pattern: str) -> bool:
    """Only such a rule sees URLs, where `*openai*` or `*v1*` would match far more than it means."""
    head = pattern.partition("/")[0]
    is_loose = bool({*"*?["} & {*head})
    return "://" in pattern or not is_loose or bool(re.search(_HOST_SIGNS, head))


def _addresses(url: str) -> list[str]:
    scheme, (host, port) = url.partition(":")[0], address_of(url)
    return [origin_of(url), url, host, f"{host}:{port}", f"{scheme}://{host}:{port}"]


def _vendors(endpoint: Endpoint, providers: Providers) -> list[str]:
    """A hosted vendor is known by its origin, since others borrow its provider for the protocol."""
    provider = endpoint.provider
    runs_anywhere = provider.name and not (provider.url and provider.key_required)
    at_origin = providers.vendors.get(origin_of(endpoint.url), []) if endpoint.url else []
    return [*at_origin, provider.name] if runs_anywhere else at_origin


class Denials:
    """Besides its own name, an endpoint goes by its URL and its vendor, which renaming keeps."""

    def __init__(self, env: Env, endpoint: Endpoint, providers: Providers) -> None:
        self._endpoint = endpoint.name
        self._rules: list[tuple[re.Pattern[str], list[str], str]] = []
        self.of_endpoint: str | None = None
        for regex, denial in env.policy.rules("model"):
            sees_url = endpoint.url and _names_an_address(denial.pattern)
            places = _addresses(endpoint.url) if sees_url else []
            names = [endpoint.name, *_vendors(endpoint, providers), *places]
            prefixes = [f"{name}/" for name in dict.fromkeys(names)]
            self._rules.append((regex, [*prefixes, ""], str(denial)))
            if any(map(regex.match, [*prefixes, *places])):
                self.of_endpoint = self.of_endpoint or str(denial)

    def of_model(self, model: str) -> str | None:
        for regex, prefixes, reason in self._rules:
            if any(regex.match(prefix + model) for prefix in prefixes):
                return reason
        return None

    def enforce(self, model: str | None = None) -> None:
        """Raise if the whole endpoint is denied, or that model of it."""
        if reason := self.of_endpoint or (model and self.of_model(model)):
            pair = f"{self._endpoint}/{model or '*'}"
            raise PolicyError(
                f"The model {pair!r} is {reason}. Ask its maintainers if you need it."
            )
