"""The `Endpoints` service: trying an endpoint before a login saves it, and forgetting one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import Api, EndpointError, EndpointInfo, ModelInfo, ModelProtocol, Provider
from hostcore.text import did_you_mean

from .admission import ModelRules
from .catalog import catalog_of
from .endpoints import DETECTED, Credential, Endpoint, Entry, expanded
from .fetching import fetch_models, make_listing
from .http import open_api
from .providers import base_url
from .resolution import usual_url

if TYPE_CHECKING:
    from hostcore import Connection, Env

    from .transport import SignedTransport


class EndpointService:
    """The `Endpoints` service of one Env. That Protocol documents the members."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._catalog = catalog_of(env)

    def providers(self) -> Mapping[str, Provider]:
        return self._catalog.providers.by_name

    def protocol(self, provider: Provider) -> tuple[str, ModelProtocol]:
        return self._catalog.providers.protocol(provider)

    def locate(self, name: str, provider: str | None, url: str | None) -> tuple[Provider, str]:
        self._catalog.update(name)
        state = self._catalog.states.get(name)
        present = state.endpoint if state else None
        if present and not url:
            present.check_login()
        provider = provider or (present.provider.name if present else None)
        if not provider and name in self.providers():
            provider = name
        if not (provider or url):
            raise EndpointError(
                f"{name!r} is neither an endpoint nor a provider."
                f"{did_you_mean(name, self.providers())} Name its provider, or the URL of an "
                "OpenAI-compatible server.",
                "settings",
            )
        chosen = self._catalog.providers.named(provider or "openai")
        if not url and present and present.provider is chosen:
            if not present.url and present.problem and "url" in present.settings:
                raise EndpointError(present.problem.message, present.problem.kind)
            url = present.url
        if not (url := url or usual_url(self._env, chosen)):
            return chosen, ""
        url = base_url(expanded(self._env, url, "Its url"), chosen)
        self._enforce(Endpoint(name, chosen, url, "", {}))
        return chosen, url

    def _enforce(self, endpoint: Endpoint) -> None:
        ModelRules(self._env, endpoint, self._catalog.providers).enforce()

    async def trial(
        self, name: str, entry: Mapping[str, Any], replaces: Path | None
    ) -> tuple[dict[str, ModelInfo], Callable[[], EndpointInfo]]:
        catalog = self._catalog
        endpoint = catalog.resolver.resolve(name, self._entries_with(name, dict(entry), replaces))
        if endpoint.problem:
            message = endpoint.problem.message.removesuffix(f" Run `hostcore login {name}`.")
            raise EndpointError(message, endpoint.problem.kind)
        self._enforce(endpoint)
        listing = await make_listing(
            endpoint, await fetch_models(catalog.resolver, endpoint, check=True)
        )
        state = catalog.state_of(endpoint, listing)

        def adopt() -> EndpointInfo:
            catalog.put(endpoint, listing)
            return catalog.states.get(name, state).info

        return dict(state.records), adopt

    def _entries_with(self, name: str, data: dict[str, Any], file: Path | None) -> list[Entry]:
        """The endpoint's layers as they would be with `data` in `file`, or else in memory."""
        present = self._catalog.resolver.entries_of(name)
        if file is None:
            layer, others = "explicit", [e for e in present if e.layer != "explicit"]
        else:
            layer = "local" if file.parent == self._env.paths.local else "user"
            others = [e for e in present if e.file != file]
        above = ("local", "policy") if layer == "user" else ("policy",)
        return sorted([*others, Entry(layer, data)], key=lambda e: e.layer in above)

    def secrets(self, name: str) -> Sequence[str]:
        self._catalog.update(name)
        return state.endpoint.secrets if (state := self._catalog.states.get(name)) else []

    async def ready(self, *names: str) -> None:
        await self._catalog.ready(names)

    def is_detected(self, name: str) -> bool:
        return any(entry.layer == DETECTED for entry in self._catalog.resolver.entries_of(name))

    def forget(self, name: str, cached: bool) -> None:
        self._catalog.forget(name, cached)

    def api(self, url: str, secret: str | None = None) -> AbstractAsyncContextManager[Api]:
        return open_api(url, {}, Credential(secret))

    def admit_redirect(self, name: str, url: str) -> None:
        if state := self._catalog.states.get(name):
            state.deny_rules.admit_redirect(url)

    def transport(self, connection: Connection, keep_alive: bool) -> SignedTransport:
        from .transport import SignedTransport

        return SignedTransport(self._env, connection, keep_alive)
