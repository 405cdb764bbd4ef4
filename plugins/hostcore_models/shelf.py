"""One endpoint with its list, as the catalog's records."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hostcore import EndpointInfo, Model, ModelInfo, Price

from .cache import Listing
from .denials import Denials
from .detection import key_variable
from .endpoints import LONGEST_WAIT_SECONDS, Endpoint, Failure
from .providers import Providers

if TYPE_CHECKING:
    from hostcore import Env


def _overridden(model: Model, written: Mapping[str, Any]) -> Model:
    if not written:
        return model
    fields = {name: written[name] for name in Model._fields[1:] if name in written}
    if "inputs" in fields:
        fields["inputs"] = tuple(fields["inputs"])
    if "price" in fields:
        fields["price"] = (model.price or Price())._replace(**fields["price"])
    return model._replace(**fields)


class Shelf:
    """Never changed, so that what is computed from it can be kept; the catalog replaces it."""

    def __init__(
        self, env: Env, providers: Providers, endpoint: Endpoint, listing: Listing
    ) -> None:
        self.endpoint = endpoint
        self.listing = listing
        self.denials = Denials(env, endpoint, providers)
        self.is_denied = bool(self.denials.of_endpoint)
        # Without credentials, an Env cannot tell whose list it is, nor get a better one.
        self.is_current = listing.fingerprint == endpoint.fingerprint or (
            not env.options["auth"] and listing.listed_at is not None
        )

    @property
    def failure(self) -> Failure | None:
        return self.endpoint.problem or (self.listing.failure if self.is_current else None)

    @property
    def is_visible(self) -> bool:
        if not self.endpoint.is_probed or self.is_denied:
            return not self.is_denied
        has_answered = self.listing.listed_at is not None or self.info.login_required
        return has_answered or bool(self.endpoint.problem)

    @property
    def due_at(self) -> float:
        """When its list should be asked for again."""
        listed_at = self.listing.listed_at
        if self.failure:
            # A longer wait was noted under a clock that has since been set back.
            retry_at = self.failure.retry_at
            return retry_at if retry_at <= time.time() + LONGEST_WAIT_SECONDS else 0
        if not self.is_current or listed_at is None or listed_at > time.time():
            return 0
        return listed_at + self.endpoint.cache_seconds

    @property
    def is_due(self) -> bool:
        return not (self.endpoint.problem or self.is_denied) and self.due_at <= time.time()

    @property
    def can_wait(self) -> bool:
        """Whether it is due, but a command may show its old list and leave it to be renewed.

        Not with a refresh token: a process that nobody waits for may be killed, with its container
        for one, between spending that token and saving the next.
        """
        has_list = self.is_current and bool(self.listing.models)
        return self.is_due and has_list and not self.endpoint.is_renewable

    @cached_property
    def info(self) -> EndpointInfo:
        endpoint, failure = self.endpoint, self.failure
        return EndpointInfo(
            endpoint.name,
            endpoint.provider.name,
            endpoint.url,
            endpoint.layer,
            endpoint.is_secret,
            bool(failure and failure.kind == "auth"),
            self.listing.listed_at,
            failure.message if failure else None,
            failure.kind if failure else None,
            self._notes(),
        )

    def _notes(self) -> tuple[str, ...]:
        endpoint, credential = self.endpoint, self.endpoint.credential
        if credential.withheld:
            return (credential.withheld,)
        variable = (
            key_variable(endpoint.provider) if endpoint.name == endpoint.provider.name else ""
        )
        if variable and credential.key and f"${{{variable}" not in credential.auth.get("key", ""):
            giver = "login" if credential.file else "settings"
            return (
                f"{variable} is shadowed: the key from the {credential.layer} {giver} is used.",
            )
        return ()

    @cached_property
    def records(self) -> dict[str, ModelInfo]:
        """The models that policy allows. Settings outrank the endpoint's answer, field by field."""
        info, written = self.info, self.endpoint.written_models
        models = {model.id: model for model in self.listing.models}
        known = {model.id: model for model in self.listing.known}
        for name, fields in written.items():
            models[name] = _overridden(models.get(name) or known.get(name) or Model(name), fields)
        records, no_extra = {}, dict[str, Any]()
        for name in sorted(models):
            if not self.denials.of_model(name):
                pair = f"{info.name}/{name}"
                secret = (
                    written[name].get("secret", info.secret) if name in written else info.secret
                )
                naming = (pair, info.name, name, info.provider, info.origin)
                state = (secret, info.login_required, info.error, None, no_extra)
                records[pair] = ModelInfo._make(naming + models[name][1:] + state)
        return records
