"""Fetching one endpoint's model list, checking it, and adding prices."""

from __future__ import annotations

import asyncio
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from hostcore import (
    Api,
    EndpointAccess,
    EndpointError,
    HostcoreError,
    Model,
    ModelProtocol,
    PolicyError,
    Price,
    Provider,
)
from hostcore.http import is_loopback, origin_of
from hostcore.text import did_you_mean, one_line
from hostcore.tree import detached
from hostcore_hookspecs.api.secrets import key_advice

from .admission import ModelRules
from .endpoints import LONGEST_WAIT_SECONDS, Credential, Endpoint, Failure
from .http import open_api
from .resolution import Resolver
from .secrets import filled
from .state import Listing, judged_by_name

if TYPE_CHECKING:
    from genai_prices.types import Provider as Vendor

MAX_MODELS = 200_000
_IMPLAUSIBLE = 10**12
_TIMEOUTS_PER_LIST = 6
_PAUSE_AFTER_TIMEOUT = 60


def _tokens(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 1 <= value < _IMPLAUSIBLE else None


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < _IMPLAUSIBLE else None


def _kinds(value: Any) -> tuple[str, ...] | None:
    if not isinstance(value, list | tuple):
        return None
    return tuple(str(kind) for kind in value if isinstance(kind, str)) or None


def _plausible(model: Model) -> Model:
    """`model` without impossible values. Servers send 0, -1 or text for what they do not know."""
    price = model.price and Price(*map(_dollars, model.price))
    return Model(
        str(model.id),
        _tokens(model.context_window),
        _tokens(model.max_output),
        model.tools if isinstance(model.tools, bool) else None,
        model.thinking if isinstance(model.thinking, bool) else None,
        _kinds(model.inputs),
        None if price == Price() else price,
        model.chat if isinstance(model.chat, bool) else None,
    )


def _checked_models(listed: list[Model]) -> list[Model]:
    if len(listed) > MAX_MODELS:
        raise EndpointError(f"It lists more than {MAX_MODELS:,} models. Check its url.")
    for other in (item for item in listed if not isinstance(item, Model)):
        raise EndpointError(
            f"Its protocol's `models` gave a {type(other).__name__}, not a hostcore.Model. Tell "
            "the provider's author."
        )
    models = [
        judged_by_name(_plausible(m)) for m in listed if isinstance(m.id, str) and m.id.strip()
    ]
    if listed and not models:
        raise EndpointError("It lists models without names. Check its provider and url.")
    return models


def _family(name: str) -> str:
    return re.split(r"[^a-z]", name.lower(), maxsplit=1)[0]


def _base(price: Any) -> float | None:
    """A price as a number: the first tier's, where it rises with the prompt's length."""
    return None if price is None else float(getattr(price, "base", price))


def _named_vendor(endpoint: Endpoint) -> str | None:
    """Whose list prices hold, by the settings or the provider. A compatible server has its own."""
    provider, url = endpoint.provider, endpoint.url
    is_vendors = origin_of(provider.url) == origin_of(url) if provider.url else not is_loopback(url)
    return endpoint.settings.get("prices") or (provider.prices if is_vendors else None)


def _serves(vendor: Vendor, url: str) -> bool:
    # Some patterns stop at the host's name, and would match api.openai.com.example too.
    return bool(re.match(rf"(?:{vendor.api_pattern})(?:(?<=[./:])|(?![\w.-]))", f"{url}/"))


def _with_prices(endpoint: Endpoint, models: list[Model]) -> list[Model]:
    """`models` with the context windows and prices that only genai-prices knows.

    That is slow to import, so this runs on a thread, and its result is cached with the list.
    """
    named = _named_vendor(endpoint)
    is_hosted = named or endpoint.url.startswith("https:")
    if not is_hosted or all(model.context_window and model.price for model in models):
        return models
    from genai_prices.data_snapshot import get_snapshot

    vendors = get_snapshot().providers
    by_id, is_chosen = {vendor.id: vendor for vendor in vendors}, "prices" in endpoint.settings
    if is_chosen and named not in by_id:
        near = did_you_mean(str(named), by_id) or f" There are: {', '.join(by_id)}."
        raise EndpointError(f"Its `prices` names no known vendor.{near}", "settings")
    at_url = None if is_chosen else next((v for v in vendors if _serves(v, endpoint.url)), None)
    if (vendor := at_url or by_id.get(named or "")) is None:
        return models
    # Behind a gateway, a loose pattern must not claim a model of some other maker.
    families = None if at_url else {_family(known.id) for known in vendor.models}
    now = datetime.now(UTC)

    def complete(model: Model) -> Model:
        if (model.context_window and model.price) or (
            families and _family(model.id) not in families
        ):
            return model
        if (known := vendor.find_model(model.id, all_providers=vendors)) is None:
            return model
        prices = known.get_prices(now)
        price = Price(_base(prices.input_mtok), _base(prices.output_mtok))
        return model._replace(
            context_window=model.context_window or known.context_window,
            price=model.price or (None if price == Price() else price),
        )

    return list(map(complete, models))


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


async def _fetch_models(resolver: Resolver, endpoint: Endpoint, check: bool) -> list[Model]:
    provider, has_list = endpoint.provider, endpoint.settings.get("list", True)
    _, protocol = resolver.providers.protocol(provider)
    headers = endpoint.credential.request_headers(provider, protocol)
    admit = ModelRules(resolver.env, endpoint, resolver.providers).admit_redirect
    access = EndpointAccess(endpoint.url, endpoint.credential.key, detached(endpoint.settings))
    signer = resolver.signer(endpoint.name, provider.name, access)
    async with open_api(
        endpoint.url, headers, endpoint.credential, endpoint.timeout, provider.url, admit, signer
    ) as api:
        if check:
            await _check_key(provider, protocol, api, has_list)
        return _checked_models(list(await protocol.models(api))) if has_list else []


async def _fetch_in_time(resolver: Resolver, endpoint: Endpoint, check: bool) -> list[Model]:
    """The endpoint's models, or an `EndpointError` whatever went wrong in its protocol's code."""
    seconds = endpoint.timeout * _TIMEOUTS_PER_LIST
    try:
        async with asyncio.timeout(seconds):
            return await _fetch_models(resolver, endpoint, check)
    except (EndpointError, PolicyError):
        raise
    except TimeoutError:
        raise EndpointError(f"Its list took more than {seconds:g} s. Try again.", "down") from None
    except Exception as error:
        cause = one_line(endpoint.credential.masked(f"{type(error).__name__}: {error}"))[:300]
        fault = f"read the answer of {endpoint.url}" if endpoint.url else "list its models"
        advice = " Check the endpoint's provider and url." if endpoint.url else ""
        message = f"The provider {endpoint.provider.name!r} could not {fault} ({cause}).{advice}"
    # Raised out here, since the cause's own text may quote the key.
    raise EndpointError(message)


async def fetch_models(
    resolver: Resolver, endpoint: Endpoint, *, check: bool = False, wait: float | None = None
) -> list[Model]:
    """The endpoint's models. If it refuses a secret, that is fetched again, once."""

    async def fetch(credential: Credential) -> list[Model]:
        # Not around a token's refresh, which loses the login if it is cut off halfway.
        async with asyncio.timeout(wait):
            signed = endpoint._replace(credential=credential)
            return await _fetch_in_time(resolver, signed, check)

    if not (check or endpoint.settings.get("list", True)):
        return []
    sent = await filled(resolver.env, endpoint.credential)
    try:
        return await fetch(sent)
    except EndpointError as error:
        if error.kind != "auth":
            raise
        if (renewed := await filled(resolver.env, endpoint.credential, sent)) == sent:
            raise
    return await fetch(renewed)


async def make_listing(endpoint: Endpoint, models: list[Model]) -> Listing:
    """A fresh listing of `models` and of the endpoint's hand-written ones, with prices."""
    written = [judged_by_name(Model(name)) for name in endpoint.written_models]
    every = await asyncio.to_thread(_with_prices, endpoint, [*models, *written])
    now, listed = time.time(), len(models)
    return Listing(endpoint.fingerprint, now, now, None, every[:listed], every[listed:])


async def _fetch_with_fresh_token(
    resolver: Resolver, endpoint: Endpoint, wait: float | None
) -> list[Model]:
    endpoint = await resolver.with_fresh_token(endpoint)
    try:
        return await fetch_models(resolver, endpoint, wait=wait)
    except EndpointError as error:
        if error.kind != "auth" or not endpoint.is_renewable:
            raise
    endpoint = await resolver.with_fresh_token(endpoint, endpoint.credential.key)
    return await fetch_models(resolver, endpoint, wait=wait)


def _failure(endpoint: Endpoint, error: EndpointError, took: float) -> Failure:
    """An error with its advice, and the time until which the endpoint is left alone."""
    message, wait = str(error), error.retry_after or 0
    if error.kind == "auth":
        advice = (endpoint.credential.withheld, key_advice(endpoint.name, endpoint.secrets))
        message = " ".join(filter(None, (message, *advice)))
    if endpoint.is_probed and error.kind != "down":
        # Some other program may have the port, and is not to be asked at every run.
        wait = max(wait, endpoint.cache_seconds)
    if error.kind == "down" and not wait and took >= endpoint.timeout:
        # Else every command would wait as long. A refused connection costs nothing to repeat.
        wait = _PAUSE_AFTER_TIMEOUT
        message += " It is left alone for a minute; `hostcore models --refresh` asks now."
    return Failure(error.kind, message, wait and time.time() + min(wait, LONGEST_WAIT_SECONDS))


async def fetch_listing(
    resolver: Resolver, endpoint: Endpoint, old: Listing, wait: float | None = None
) -> Listing:
    """A new listing; after a failure, the old models with what went wrong.

    An endpoint that takes longer than `wait` seconds has not failed: that raises `TimeoutError`.
    """
    started = time.monotonic()
    try:
        return await make_listing(endpoint, await _fetch_with_fresh_token(resolver, endpoint, wait))
    except EndpointError as error:
        failure = _failure(endpoint, error, time.monotonic() - started)
    except HostcoreError as error:
        failure = Failure("settings", str(error))
    written = Listing(endpoint.fingerprint, asked_at=time.time())
    with suppress(EndpointError):  # A wrong `prices`, which is then the failure itself.
        written = await make_listing(endpoint, [])
    return written._replace(listed_at=old.listed_at, models=old.models, failure=failure)
