"""An endpoint's state: its cached list, policy's verdict, and its models' records."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import EndpointInfo, Model, ModelInfo, Price
from hostcore.files import CacheFile
from hostcore.masking import masked

from .admission import ModelRules
from .endpoints import Endpoint, Failure, digest, is_ahead
from .providers import Providers
from .resolution import key_variable

if TYPE_CHECKING:
    from hostcore import Env


_CACHE_VERSION = 4
# Embeddings, rerankers, speech, images, video and moderation, where only the name tells.
_CANNOT_CHAT = re.compile(
    r"(?<![a-z])(embed(ding)?s?(gemma)?|rerank(er)?|bge|minilm|whisper|tts|transcribe|realtime"
    r"|moderation|dall-e|(gpt|chatgpt|grok-2|grok-imagine)-image|grok-imagine|imagen|sora|veo"
    r"|stable-diffusion|mistral-ocr|(babbage|davinci)-002|turbo-instruct)(?![a-z])"
)


class Listing(NamedTuple):
    """An endpoint's model list, and the outcome of the last request for it.

    `models` are as of `listed_at`. `asked_at` is when the last request ended, and `failure` is set
    if that failed. `known` has what genai-prices knows of the hand-written models.
    """

    fingerprint: str = ""
    listed_at: float | None = None
    asked_at: float = 0
    failure: Failure | None = None
    models: Sequence[Model] = ()
    known: Sequence[Model] = ()


def _rows(models: Sequence[Model]) -> list[tuple[Any, ...]]:
    return [(*model[:-2], model.price and tuple(model.price), model.chat) for model in models]


def _models(rows: list[tuple[Any, ...]]) -> list[Model]:
    return [
        Model(name, window, output, tools, thinking, inputs, price and Price(*price), chat)
        for name, window, output, tools, thinking, inputs, price, chat in rows
    ]


class ListCache:
    """Each endpoint's last `Listing`, in the cache folder."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder and folder / "models"

    def _file(self, endpoint: Endpoint) -> CacheFile:
        name = f"{digest(endpoint.name)}-{endpoint.cache_key}"
        return CacheFile(self._folder and self._folder / name, _CACHE_VERSION)

    def read(self, endpoint: Endpoint) -> Listing:
        if (stored := self._file(endpoint).read()) is None:
            return Listing()
        fingerprint, listed_at, asked_at, failure, models, known = stored
        failure = failure and Failure(*failure)
        return Listing(fingerprint, listed_at, asked_at, failure, _models(models), _models(known))

    def write(self, endpoint: Endpoint, listing: Listing) -> None:
        # Another process may have logged out while this one was listing.
        login = endpoint.credential.file
        if login is None or login.exists():
            failure = listing.failure and tuple(listing.failure)
            stored = (*listing[:3], failure, _rows(listing.models), _rows(listing.known))
            self._file(endpoint).write(stored)

    def forget(self, name: str) -> None:
        for file in self._folder.glob(f"*{digest(name)}-*") if self._folder else ():
            with suppress(OSError):
                file.unlink()


def judged_by_name(model: Model) -> Model:
    """`model`, marked as unable to chat if its name says so and its endpoint says nothing."""
    # After its third colon, a fine-tuned model's name is its owner's choice.
    name = ":".join(model.id.lower().split(":")[:2])
    return model._replace(chat=False) if model.chat is None and _CANNOT_CHAT.search(name) else model


def _overridden(model: Model, written: Mapping[str, Any]) -> Model:
    if not written:
        return model
    fields = {name: written[name] for name in Model._fields[1:] if name in written}
    if "inputs" in fields:
        fields["inputs"] = tuple(fields["inputs"])
    if "price" in fields:
        fields["price"] = (model.price or Price())._replace(**fields["price"])
    return model._replace(**fields)


class EndpointState:
    """An endpoint with its listing. It is immutable, so what is computed from it is cached."""

    def __init__(
        self, env: Env, providers: Providers, endpoint: Endpoint, listing: Listing
    ) -> None:
        self.endpoint = endpoint
        self.listing = listing
        self.deny_rules = ModelRules(env, endpoint, providers)
        self.is_denied = bool(self.deny_rules.of_endpoint)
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
            return 0 if is_ahead(self.listing.asked_at) else self.failure.retry_at
        if not self.is_current or listed_at is None or listed_at > time.time():
            return 0
        return listed_at + self.endpoint.cache_seconds

    @property
    def is_due(self) -> bool:
        return not (self.endpoint.problem or self.is_denied) and self.due_at <= time.time()

    @cached_property
    def info(self) -> EndpointInfo:
        endpoint, failure = self.endpoint, self.failure
        return EndpointInfo(
            endpoint.name,
            endpoint.provider.name,
            masked(endpoint.url) if endpoint.secret_url else endpoint.url,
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
            model = models.get(name) or known.get(name) or judged_by_name(Model(name))
            models[name] = _overridden(model, fields)
        records, no_extra = {}, dict[str, Any]()
        for name in sorted(models):
            if not self.deny_rules.of_model(name):
                pair = f"{info.name}/{name}"
                secret = (
                    written[name].get("secret", info.secret) if name in written else info.secret
                )
                naming = (pair, info.name, name, info.provider, info.origin)
                status = (secret, info.login_required, info.error, None, no_extra)
                records[pair] = ModelInfo._make(naming + models[name][1:] + status)
        return records
