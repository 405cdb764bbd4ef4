"""`hostcore models`, and the overview's line about models."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from hostcore import ModelInfo, Summary
from hostcore.cli import Listing, env_command, waiting
from hostcore.text import did_you_mean

from .catalog import catalog_of
from .endpoints import DETECTED
from .resolution import detection_is_on, misspelt
from .state import EndpointState

if TYPE_CHECKING:
    from hostcore import Env


_OVERVIEW_SECONDS = 3
_SHORT_WAIT_SECONDS = 1.5
_UNKNOWN = "unknown"
_DAY = 24 * 3600
_OWN_FIELDS = ModelInfo._fields[: ModelInfo._fields.index("extra")]


def _how_to_start(env: Env) -> str:
    if env.policy.allowlists("allow_models"):
        return "`hostcore policy` shows which are allowed."
    if detection_is_on(env):
        return "Run `hostcore login`, set a key such as OPENAI_API_KEY, or start Ollama."
    return "Run `hostcore login`."


def _refused(env: Env) -> list[str]:
    """Who keeps out each endpoint that someone has set up."""
    return [
        str(denial.error(f"The endpoint {name!r}"))
        for name, state in catalog_of(env).states.items()
        if (denial := state.deny_rules.of_endpoint) and denial.rule == "allow_models"
        if state.info.origin != DETECTED and not state.info.secret
        if state.endpoint.url or not state.endpoint.secret_url  # Else it is yet to be judged.
    ]


def _wait_for(state: EndpointState) -> float | None:
    """The seconds that a listing waits for an endpoint; None for as long as its `timeout` allows.

    The wait is short if there is an old list to show. Once a day it is not, so that an endpoint
    which is always slow does not keep its old list for ever.
    """
    has_list = state.is_current and state.listing.models
    is_recent = 0 <= time.time() - state.listing.asked_at < _DAY
    return _SHORT_WAIT_SECONDS if has_list and is_recent else None


def _late_note(state: EndpointState) -> str:
    name, listed_at = state.endpoint.name, state.listing.listed_at
    if listed_at is None or not state.listing.models:
        return f"{name} has not answered yet. `hostcore models` waits for it."
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(listed_at))
    return (
        f"{name} is slow to answer, and is shown as last listed, at {when}. "
        "`hostcore models --refresh` waits for it."
    )


async def _refresh_due(env: Env, seconds: float | None = None, secrets: bool = True) -> list[str]:
    """Fetch all the lists that are old or missing at once, and give a note on each late one."""
    catalog = catalog_of(env)

    async def refresh(name: str, state: EndpointState) -> str | None:
        if state.endpoint.secrets and not secrets:
            is_unlisted = state.is_visible and not (state.records or state.failure)
            return f"{name} needs a secret. `hostcore models` lists it." if is_unlisted else None
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await catalog.refresh(name, lambda state: state.is_due, _wait_for(state))
                return None
        return _late_note(state) if state.is_visible else None

    notes = await asyncio.gather(*(refresh(*item) for item in catalog.states.items()))
    return [note for note in notes if note]


async def summary(env: Env) -> Summary:
    """The overview's line about models."""
    late = await _refresh_due(env, _OVERVIEW_SECONDS, secrets=False)
    notes = [
        f"{endpoint.name}: {text}"
        for endpoint in env.endpoints().values()
        for text in (endpoint.error, *endpoint.notes)
        if text and (text == endpoint.error or text not in (endpoint.error or ""))
    ]
    return Summary(
        list(env.models()), f"none. {_how_to_start(env)}", [*notes, *late, *_refused(env)]
    )


def _row(record: ModelInfo) -> dict[str, Any]:
    row = dict(zip(_OWN_FIELDS, record, strict=False))
    if record.price:
        row["price"] = record.price._asdict()
    return {**row, **record.extra} if record.extra else row


def _price(row: Mapping[str, Any]) -> str:
    if not row["price"]:
        return _UNKNOWN
    return " / ".join(
        _UNKNOWN if amount is None else f"{amount:g}" for amount in row["price"].values()
    )


def _features(row: Mapping[str, Any]) -> str:
    flags = (
        row["login_required"] and "login required",
        "no chat" if row["chat"] is False else None,
        row["tools"] and "tools",
        row["thinking"] and "thinking",
    )
    kinds = [kind for kind in row["inputs"] if kind != "text"] if row["inputs"] else ()
    return ", ".join(filter(None, (*flags, *kinds)))


_COLUMNS = (
    "name",
    ("context", lambda row: row["context_window"] or _UNKNOWN),
    ("$/Mtok", _price),
    "origin",
    ("features", _features),
)


@click.command()
@click.argument("words", nargs=-1, metavar="[QUERY]...")
@click.option("--refresh", is_flag=True, help="Ask every endpoint again, and wait for it.")
@env_command
async def models(env: Env, words: tuple[str, ...], refresh: bool) -> Listing:
    """List the models of every endpoint.

    QUERY keeps the models whose names hold each of its words, in any case. Prices are in US
    dollars per million tokens, input / output.
    """
    notes = []
    with waiting("Asking endpoints for their models"):
        if refresh:
            catalog = catalog_of(env)
            await asyncio.gather(*(catalog.refresh(n, lambda _: True) for n in catalog.states))
        else:
            notes = await _refresh_due(env)
    endpoints, every = env.endpoints(), env.models()
    notes += _refused(env)
    failed = [endpoint for endpoint in endpoints.values() if endpoint.error]
    for endpoint in failed:
        env.report(f"{endpoint.name}: {endpoint.error}")
    if all(endpoint.origin == DETECTED for endpoint in endpoints.values()):
        notes += misspelt(env, "providers")
    names, query = list(every), " ".join(words)
    for word in query.casefold().split():
        names = [name for name in names if word in name.casefold()]
    if names:
        return Listing([_row(every[name]) for name in names], _COLUMNS, note="\n".join(notes))
    if every:
        near = did_you_mean(query, {record.model for record in every.values()})
        notes.insert(0, f"No model matches {query!r}.{near}")
        return Listing([], _COLUMNS, note="\n".join(notes))
    advice = f" Endpoints: {', '.join(endpoints)}." if endpoints else f" {_how_to_start(env)}"
    return Listing(
        [],
        _COLUMNS,
        when_empty="\n".join([*notes, f"No models.{advice}"]),
        status=1 if failed else 0,
    )
