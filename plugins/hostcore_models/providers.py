"""The providers of one Env, with the protocol and the base URL of each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from hostcore import EndpointError, ModelProtocol, OAuth, PluginError, Provider
from hostcore.http import USUAL_PORTS, address_of, origin_of
from hostcore.text import did_you_mean

if TYPE_CHECKING:
    from hostcore import Env


def is_http_url(url: str) -> bool:
    """Whether `url` is an http or https URL with a host."""
    try:
        return urlsplit(url).scheme in USUAL_PORTS and bool(address_of(url)[0])
    except ValueError:
        return False


def base_url(text: str, provider: Provider) -> str:
    """A URL as the user wrote it, made the base of a provider's requests."""
    # The text is never quoted back: it may hold a password, or be a key pasted in the wrong place.
    try:
        url = provider.read_url(text.strip()) if provider.read_url else text.strip()
        parts = urlsplit(url)
        is_valid = is_http_url(url)
    except ValueError:
        is_valid = False
    except EndpointError:
        raise
    except Exception as error:
        raise EndpointError(
            f"The read_url of the provider {provider.name!r} failed on its url "
            f"({type(error).__name__}). Check the url, or tell the provider's author.",
            "settings",
        ) from None
    if not is_valid or not url.isprintable() or " " in url:
        example = provider.url or "https://HOST/v1"
        raise EndpointError(f"Its url is not an http or https URL. Write it like {example}", "url")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise EndpointError(
            "Its url holds a password, query or fragment. Give the base URL alone, and put "
            "credentials in `auth` or `headers`.",
            "url",
        )
    return parts.geturl().rstrip("/")


def _are_text(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)


def checked(provider: Provider) -> Provider:
    """A declared provider with its label filled in. Raises if a field cannot work."""
    protocol = provider.protocol
    is_class = isinstance(protocol, type) and issubclass(protocol, ModelProtocol)
    rules = {
        "name without a slash": "/" not in provider.name,
        "protocol's name or a ModelProtocol class as protocol": is_class
        or isinstance(protocol, str),
        "list of names as key_variables": isinstance(provider.key_variables, list | tuple)
        and _are_text(provider.key_variables),
        "mapping of names as header_variables": isinstance(provider.header_variables, Mapping)
        and _are_text([*provider.header_variables, *provider.header_variables.values()]),
        "name as url_variable": isinstance(provider.url_variable, str | None),
        "name or a function as key_header": isinstance(provider.key_header, str | None)
        or callable(provider.key_header),
        "function as read_url": provider.read_url is None or callable(provider.read_url),
        "whole http or https URL as url": provider.url is None or is_http_url(str(provider.url)),
        "record of type OAuth as oauth": isinstance(provider.oauth, OAuth | None),
        "url or in_process, and not both": not (provider.in_process and provider.url),
    }
    for wanted, holds in rules.items():
        if not holds:
            raise PluginError(f"the provider {provider.name!r} needs a {wanted}.")
    needs_key = provider.key_required and bool(provider.key_variables or not provider.in_process)
    return replace(provider, label=provider.label or provider.name, key_required=needs_key)


def _stand_ins(given: Any, declared: Mapping[str, Provider]) -> dict[str, Provider]:
    """`Env.open(providers=)`: records, or a mapping from names to records or protocol classes."""
    if isinstance(given, Mapping):
        given = [
            replace(value, name=name)
            if isinstance(value, Provider)
            else replace(
                declared.get(name) or Provider(name, value, key_required=False), protocol=value
            )
            for name, value in given.items()
        ]
    if not isinstance(given, list | tuple) or not all(isinstance(p, Provider) for p in given):
        raise TypeError("Env.open's providers= takes a list of Providers, or a mapping by name.")
    return {provider.name: checked(provider) for provider in given}


class Providers:
    """The providers that plugins declare, and the stand-ins that `Env.open` was given."""

    def __init__(self, env: Env) -> None:
        records = env.declared("provider") if env.options["init"]["providers"] else []
        self._every = [provider for _, provider in records]
        # Built-ins come first, so one that yields its name gives way here.
        self._declared = {provider.name: provider for provider in self._every}
        self._stand_ins = _stand_ins(env.options["providers"] or [], self._declared)
        self.by_name: dict[str, Provider] = {**self._declared, **self._stand_ins}

    def named(self, name: str) -> Provider:
        if name not in self.by_name:
            known = ", ".join(sorted(n for n, p in self.by_name.items() if not p.secret))
            near = did_you_mean(name, self.by_name) or f" There are: {known or 'none'}."
            raise EndpointError(f"No active plugin gives the provider {name!r}.{near}", "settings")
        return self.by_name[name]

    def _chain(self, provider: Provider) -> list[Provider]:
        """`provider`, and each one whose protocol it borrows, up to the one that has the class."""
        chain = [provider]
        while isinstance(name := chain[-1].protocol, str):
            # A stand-in may borrow the protocol of the very provider that it replaces.
            lender = self._declared.get(name) if name == chain[-1].name else self.by_name.get(name)
            if lender is None or any(lender is seen for seen in chain):
                raise EndpointError(
                    f"The provider {provider.name!r} needs the protocol {name!r}, which no active "
                    f"plugin gives.{did_you_mean(name, self.by_name.keys() - {name})}",
                    "settings",
                )
            chain.append(lender)
        return chain

    def protocol(self, provider: Provider) -> tuple[str, ModelProtocol]:
        """A provider's protocol, with its name. This imports the plugin that has it."""
        owner = self._chain(provider)[-1]
        assert not isinstance(owner.protocol, str)
        protocol = owner.protocol()
        return protocol.name or owner.name, protocol

    def has_stand_in(self, provider: Provider) -> bool:
        """Whether the embedder's code answers for it, so that other Envs must not see its lists."""
        with suppress(EndpointError):
            return any(link.name in self._stand_ins for link in self._chain(provider))
        return False

    @cached_property
    def vendors(self) -> dict[str, list[str]]:
        """The names of the providers whose own service lies at each origin."""
        found: dict[str, list[str]] = {}
        for provider in (*self._every, *self._stand_ins.values()):
            if provider.url:
                found.setdefault(origin_of(provider.url), []).append(provider.name)
        return found
