"""Finding the connection that an agent's selector names. This imports no vendor's SDK."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hostcore import (
    AgentError,
    Endpoints,
    HostcoreError,
    MissingExtraError,
    ModelMembers,
    NotFoundError,
    ToolContext,
    Uses,
)
from hostcore.tree import format_key

if TYPE_CHECKING:
    from hostcore import Connection, Env


_EXTRA_PACKAGES = ("pydantic_ai", "openai", "anthropic", "google", "groq", "mistralai")


@contextmanager
def requiring_extra(feature: str) -> Iterator[None]:
    """Turn a failed import of pydantic-ai or of an SDK into advice on what to install."""
    try:
        yield
    except ImportError as error:
        # pydantic-ai words its own error around the one that names a vendor's package.
        name = error.name or getattr(error.__cause__, "name", None) or ""
        if (package := name.partition(".")[0]) not in _EXTRA_PACKAGES:
            raise
        if package != "pydantic_ai":  # Whoever has the rest of the extra would not see what lacks.
            feature += f" on this vendor, whose SDK {package!r} is missing,"
        raise MissingExtraError(feature, "agent") from error


def chosen_api(env: Env, connection: Connection) -> str | None:
    """What the setting `agents.openai_api` says for a connection."""
    chosen: dict[str, str] = env.settings_store.get("agents.openai_api")
    endpoint = connection.endpoint
    return chosen.get(f"{endpoint}/{connection.model}") or chosen.get(endpoint)


def pair_name(connection: Connection) -> str:
    """`endpoint/model`."""
    return f"{connection.endpoint}/{connection.model}"


def _connect(env: Env, selector: str | None, context: ToolContext) -> Connection:
    if env.service(ModelMembers, None) is None:
        raise HostcoreError(
            "Agents need the plugin 'models'. Run `hostcore plugins enable models`."
        )
    if selector is None and not env.settings.get("model"):
        chatting = [
            name
            for name, model in env.models().items()
            if model.chat is not False
            and not env.service(Uses).hides("model", name, context, aliases=[model.model])
        ]
        selector = chatting[0] if len(chatting) == 1 else None
    if (connection := env.connection(selector, fetch=False)).info and connection.info.chat is False:
        setting = format_key(("providers", connection.endpoint, "models", connection.model, "chat"))
        raise AgentError(
            f"{pair_name(connection)} cannot chat: it is for embeddings, speech, images or the "
            f"like. Choose another from `hostcore models`. If it can, set {setting} to true."
        )
    return connection


@contextmanager
def _recording_failure(env: Env, selector: str | None, context: ToolContext) -> Iterator[None]:
    try:
        yield
    except HostcoreError:
        if not (name := selector or env.settings.get("model")):
            raise  # No model was tried.
        # No request will follow, so this is the only record of the attempt.
        with env.service(Uses).begin("model", name, None, context, filtered=False):
            raise


def connect_now(env: Env, selector: str | None, context: ToolContext) -> Connection:
    """The connection, from the lists that are known now, with no secret fetched yet."""
    with _recording_failure(env, selector, context):
        return _connect(env, selector, context)


async def connect(env: Env, selector: str | None, context: ToolContext) -> Connection:
    """`connect_now` with its secrets, after waiting for the lists that could change the answer."""
    if models := env.service(ModelMembers, None):
        named = selector or env.settings.get("model")
        try:
            must_wait = not (named and models.connection(named, remember=False, fetch=False).info)
        except HostcoreError as error:
            must_wait = isinstance(error, NotFoundError)
        if must_wait and named:
            await env.service(Endpoints).ready(str(named).partition("/")[0])
        elif must_wait:
            await models.models_ready()
    if (connection := connect_now(env, selector, context)).secrets:
        with _recording_failure(env, pair_name(connection), context):
            await connection.auth_reload()
    return connection
