"""The handle on one `endpoint/model` pair."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hostcore import Credentials
from hostcore.tree import detached

from .credentials import MASK
from .endpoints import Endpoint
from .renewal import as_it_is_now, renewed

if TYPE_CHECKING:
    from .catalog import Catalog


class _Headers(dict[str, str]):
    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, MASK))


class _Settings(dict[str, Any]):
    def __repr__(self) -> str:
        return repr({**self, **dict.fromkeys(self.keys() & {"auth", "headers"}, MASK)})


class PairConnection:
    key: str | None
    headers: Mapping[str, str]
    settings: Mapping[str, Any]

    def __init__(self, catalog: Catalog, endpoint: Endpoint, model: str) -> None:
        self._catalog = catalog
        self.endpoint = endpoint.name
        self.model = model
        self._adopt(endpoint)

    def _adopt(self, endpoint: Endpoint) -> None:
        credential = endpoint.credential
        self._resolved = endpoint
        self.provider = endpoint.provider.name
        self.protocol, protocol = self._catalog.providers.protocol(endpoint.provider)
        self.url = endpoint.url
        self.key = credential.key
        self.headers = _Headers(credential.request_headers(endpoint.provider, protocol))
        secrets = {"auth": dict(credential.auth), "headers": dict(credential.headers)}
        self.settings = _Settings(
            detached(endpoint.settings), **{name: data for name, data in secrets.items() if data}
        )

    async def auth_set(self, data: str | Mapping[str, Any]) -> None:
        catalog = self._catalog
        now = as_it_is_now(catalog, self._resolved)
        entries = catalog.entries()[now.name]
        owner = next((e for e in reversed(entries) if e.file or e.data.get("auth")), entries[-1])
        await catalog.env.service(Credentials).store(now.name, owner.file, now.url, data)
        self._adopt(as_it_is_now(catalog, now))

    async def auth_reload(self, current: str | None = None) -> Mapping[str, str]:
        catalog = self._catalog
        await asyncio.to_thread(catalog.env.settings_store.reload)
        self._adopt(await renewed(catalog, as_it_is_now(catalog, self._resolved), current))
        return self.headers

    def __repr__(self) -> str:
        return f"<Connection {self.endpoint}/{self.model} at {self.url}>"
