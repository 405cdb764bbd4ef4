"""Asking one endpoint for its list."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from hostcore import Api, EndpointError, HostcoreError, Model, ModelProtocol, Provider
from hostcore.text import one_line

from .cache import Listing
from .endpoints import LONGEST_WAIT_SECONDS, Endpoint, Failure
from .http import open_api
from .plausible import usable
from .prices import completed
from .renewal import renewed

if TYPE_CHECKING:
    from .catalog import Catalog

_TIMEOUTS_PER_LIST = 6
_SILENCE_SECONDS = 60


async def _check_key(provider: Provider, protocol: ModelProtocol, api: Api, has_list: bool) -> None:
    if provider.check_path:
        await api.get(provider.check_path)
    elif type(protocol).check is not ModelProtocol.check:
        await protocol.check(api)
    elif not has_list:
        # The list is this protocol's only test of a key, even where nobody wants the models.
        try:
            await protocol.models(api)
        except EndpointError as error:
            if error.kind not in ("url", "answer"):
                raise


async def _ask(catalog: Catalog, endpoint: Endpoint, check: bool) -> list[Model]:
    provider, has_list = endpoint.provider, endpoint.settings.get("list", True)
    if not (has_list or check):
        return []
    _, protocol = catalog.providers.protocol(provider)
    headers = endpoint.credential.request_headers(provider, protocol)
    async with open_api(
        endpoint.url, headers, endpoint.credential, endpoint.timeout, provider.url
    ) as api:
        if check:
            await _check_key(provider, protocol, api, has_list)
        return usable(list(await protocol.models(api))) if has_list else []


async def ask(catalog: Catalog, endpoint: Endpoint, *, check: bool = False) -> list[Model]:
    """The endpoint's models, or an `EndpointError` whatever went wrong in its protocol's code."""
    seconds = endpoint.timeout * _TIMEOUTS_PER_LIST
    try:
        async with asyncio.timeout(seconds):
            return await _ask(catalog, endpoint, check)
    except EndpointError:
        raise
    except TimeoutError:
        raise EndpointError(f"Its list took more than {seconds:g} s. Try again.", "down") from None
    except Exception as error:
        cause = one_line(endpoint.credential.scrubbed(f"{type(error).__name__}: {error}"))[:300]
        message = (
            f"The provider {endpoint.provider.name!r} could not read the answer of {endpoint.url} "
            f"({cause}). Check the endpoint's provider and url."
        )
    # Raised out here, since the cause's own text may quote the key.
    raise EndpointError(message)


async def listing_of(endpoint: Endpoint, models: list[Model]) -> Listing:
    written = [Model(name) for name in endpoint.written_models]
    every = await asyncio.to_thread(completed, endpoint, [*models, *written])
    return Listing(
        endpoint.fingerprint, time.time(), None, every[: len(models)], every[len(models) :]
    )


async def _ask_renewing(catalog: Catalog, endpoint: Endpoint) -> list[Model]:
    endpoint = await renewed(catalog, endpoint)
    try:
        return await ask(catalog, endpoint)
    except EndpointError as error:
        if error.kind != "auth" or not endpoint.is_renewable:
            raise
    return await ask(catalog, await renewed(catalog, endpoint, endpoint.credential.key))


def _failure(endpoint: Endpoint, error: EndpointError, took: float) -> Failure:
    """An error with its advice, and the time until which the endpoint is left alone."""
    message, wait = str(error), error.retry_after or 0
    if error.kind == "auth":
        advice = (endpoint.credential.withheld, f"Run `hostcore login {endpoint.name}`.")
        message = " ".join(filter(None, (message, *advice)))
    if endpoint.is_probed and error.kind != "down":
        # Some other program may have the port, and is not to be asked at every run.
        wait = max(wait, endpoint.cache_seconds)
    if error.kind == "down" and not wait and took >= endpoint.timeout:
        # Else every command would wait as long. A refused connection costs nothing to repeat.
        wait = _SILENCE_SECONDS
        message += " It is left alone for a minute; `hostcore models --refresh` asks now."
    return Failure(error.kind, message, wait and time.time() + min(wait, LONGEST_WAIT_SECONDS))


async def attempt(catalog: Catalog, endpoint: Endpoint, old: Listing) -> Listing:
    """A new listing; after a failure, the old models with what went wrong."""
    started = time.monotonic()
    try:
        return await listing_of(endpoint, await _ask_renewing(catalog, endpoint))
    except EndpointError as error:
        failure = _failure(endpoint, error, time.monotonic() - started)
    except HostcoreError as error:
        failure = Failure("settings", str(error))
    written = await listing_of(endpoint, [])
    return written._replace(listed_at=old.listed_at, models=old.models, failure=failure)
