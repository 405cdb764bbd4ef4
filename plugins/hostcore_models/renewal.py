"""Bringing an endpoint's credential up to date."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from hostcore import Credentials, EndpointError

from .endpoints import Endpoint
from .urls import origin_of

if TYPE_CHECKING:
    from .catalog import Catalog


def as_it_is_now(catalog: Catalog, endpoint: Endpoint) -> Endpoint:
    """`endpoint` with its present credential, provided that is still for the same origin."""
    entries = catalog.entries().get(endpoint.name)
    now = catalog.resolved(endpoint.name, entries) if entries else None
    if now and now.problem:
        raise EndpointError(f"{now.name}: {now.problem.message}", now.problem.kind)
    if now is None or origin_of(now.url) != origin_of(endpoint.url):
        raise EndpointError(
            f"The endpoint {endpoint.name!r} has gone or moved. Ask for a new connection.", "auth"
        )
    return now


async def renewed(catalog: Catalog, endpoint: Endpoint, refused: str | None = None) -> Endpoint:
    """`endpoint` with a new token if its own has expired, or is the one that was `refused`."""
    credential, oauth = endpoint.credential, endpoint.provider.oauth
    is_spent = endpoint.renew_at <= time.time() or (
        refused is not None and refused == credential.key
    )
    if not (is_spent and oauth and endpoint.is_renewable):
        return endpoint
    service = catalog.env.service(Credentials)
    await service.renew(endpoint.name, credential.file, endpoint.url, oauth, credential.auth)
    return as_it_is_now(catalog, endpoint)
