"""Connections: the model that a selector names, and the handle for calling it."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hostcore import Credentials, EndpointError, ModelInfo, NotFoundError
from hostcore.masking import MASK
from hostcore.text import did_you_mean
from hostcore.tree import detached, format_key
from hostcore_hookspecs.api.placeholders import check_placeholders
from hostcore_hookspecs.blocking import blocks

from .endpoints import UNFETCHED, Credential, Endpoint
from .last_used import LastUsed
from .resolution import Resolver, misspelt
from .secrets import filled, filled_now
from .state import EndpointState

if TYPE_CHECKING:
    from hostcore import Env, ToolContext


_LIST_THEM = "`hostcore models` lists them."


def select(
    env: Env, states: Mapping[str, EndpointState], last_used: LastUsed, selector: str | None
) -> tuple[EndpointState, str]:
    """The endpoint and the model's id that a selector names. Raises if they cannot be used."""
    selector = env.settings.get("model") if selector is None else selector
    if selector is None:
        advice = f"No model is chosen. Run `hostcore config set model ENDPOINT/MODEL`; {_LIST_THEM}"
        if not any(state.is_visible for state in states.values()):
            advice = "No model is chosen, and none is known. Run `hostcore login`."
        raise NotFoundError("\n".join([advice, *misspelt(env, "model")]))
    if not isinstance(selector, str):
        raise TypeError(f"A model is named by text, as endpoint/model, not by {selector!r}.")
    name, _, model = selector.partition("/")
    state = states.get(name)
    if state and state.endpoint.secret_url and not state.endpoint.url and state.failure:
        # Before policy, which cannot judge it yet. An agent that finds no model waits for the list.
        message = state.failure.message
        raise (NotFoundError if message == UNFETCHED else EndpointError)(f"{name}: {message}")
    if state:
        state.deny_rules.enforce(model)
    if state is None or not state.is_visible:
        env.policy.enforce("model", selector)
        raise _no_endpoint(env, name, selector)
    model = model or _default_model(state, last_used)
    pair = f"{name}/{model}"
    state.deny_rules.enforce(model)
    if problem := state.endpoint.problem:
        raise EndpointError(f"{name}: {problem.message}", problem.kind)
    if pair not in state.records and (state.listing.models or state.endpoint.written_models):
        public = [other for other, record in _chatting(state.records).items() if not record.secret]
        raise NotFoundError(
            f"The endpoint {name!r} has no model {model!r}.{did_you_mean(pair, public)} If it is "
            "new, run `hostcore models --refresh`, or add it to "
            f"{format_key(('providers', name, 'models'))}."
        )
    return state, model


def _chatting(records: dict[str, ModelInfo]) -> dict[str, ModelInfo]:
    """The models to choose or suggest: those that can chat, if there are any."""
    return {name: r for name, r in records.items() if r.chat is not False} or records


def _default_model(state: EndpointState, last_used: LastUsed) -> str:
    """The model for an endpoint named alone: the one last used there, or its only one."""
    records = _chatting(state.records)
    if used := last_used.of(records):
        return records[max(used, key=used.__getitem__)].model
    public = [record for record in records.values() if not record.secret]
    if len(public) == 1:
        return public[0].model
    example = public[0].name if public else f"{state.endpoint.name}/MODEL"
    raise NotFoundError(f"Name one of the endpoint's models, as in {example!r}. {_LIST_THEM}")


def _no_endpoint(env: Env, name: str, selector: str) -> NotFoundError:
    models = env.models()
    same_id = [record.name for record in models.values() if record.model == selector]
    near = (
        (f" Did you mean {' or '.join(map(repr, same_id[:3]))}?" if same_id else "")
        or did_you_mean(name, env.endpoints())
        or did_you_mean(selector, _chatting(models))
    )
    advice = f"There is no endpoint {name!r}.{near} A model is named endpoint/model; {_LIST_THEM}"
    return NotFoundError("\n".join([advice, *misspelt(env, "providers")]))


class _Headers(dict[str, str]):
    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, MASK))


class _Settings(dict[str, Any]):
    def __repr__(self) -> str:
        return repr({**self, **dict.fromkeys(self.keys() & {"auth", "headers"}, MASK)})


class ModelConnection:
    """The `Connection` to one model. That Protocol documents the members."""

    key: str | None
    headers: Mapping[str, str]
    settings: Mapping[str, Any]
    secrets: Sequence[str]

    def __init__(self, resolver: Resolver, state: EndpointState, model: str, fetch: bool) -> None:
        self._resolver = resolver
        self.endpoint = state.endpoint.name
        self.model = model
        self.info = state.records.get(f"{self.endpoint}/{model}")
        credential = state.endpoint.credential
        if credential.unfilled:
            keyless = credential._replace(key=None, headers={})
            credential = filled_now(resolver.env, credential) if fetch else keyless
        self._adopt(state.endpoint, credential)

    def _adopt(self, endpoint: Endpoint, credential: Credential) -> None:
        self._resolved, self._credential = endpoint, credential
        self.secrets = endpoint.secrets
        self.provider = endpoint.provider.name
        self.protocol, protocol = self._resolver.providers.protocol(endpoint.provider)
        self.url = endpoint.url
        self.key = credential.key
        self.headers = _Headers(credential.request_headers(endpoint.provider, protocol))
        secrets = {"auth": dict(credential.auth), "headers": dict(credential.headers)}
        self.settings = _Settings(
            detached(endpoint.settings), **{name: data for name, data in secrets.items() if data}
        )

    async def auth_set(self, data: str | Mapping[str, Any]) -> None:
        resolver = self._resolver
        now = resolver.current(self._resolved, self.model)
        now.check_login()
        entries = resolver.entries_of(now.name)
        if isinstance(key := data.get("key") if isinstance(data, Mapping) else data, str):
            check_placeholders(key, "The key")
        owner = next((e for e in reversed(entries) if e.file or e.data.get("auth")), entries[-1])
        await resolver.env.service(Credentials).store(now.name, owner.file, now.url, data)
        self._resolved = resolver.current(now)
        await self.fill()

    async def fill(self) -> None:
        """Fetch the secrets of its key and headers."""
        self._adopt(self._resolved, await filled(self._resolver.env, self._resolved.credential))

    async def auth_reload(self, current: str | None = None) -> Mapping[str, str]:
        resolver = self._resolver
        await asyncio.to_thread(resolver.env.settings_store.reload)
        now = await resolver.with_fresh_token(resolver.current(self._resolved, self.model), current)
        refused = None if current is None else self._credential._replace(key=current)
        self._adopt(now, await filled(resolver.env, now.credential, refused))
        return self.headers

    @blocks  # So that the sync Env gives the client itself, and no proxy that an SDK would refuse.
    def http_client(self, context: ToolContext | None = None, *, sync: bool = False) -> Any:
        from .client import http_client

        return http_client(self._resolver.env, self, context, sync)

    def __repr__(self) -> str:
        return f"<Connection {self.endpoint}/{self.model} at {self.url}>"
