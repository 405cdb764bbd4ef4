"""`hostcore models`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from hostcore import ModelInfo
from hostcore.cli import Listing, env_command, waiting
from hostcore.text import did_you_mean

from .brief import fill_blanks, how_to_start
from .catalog import catalog_of

if TYPE_CHECKING:
    from hostcore import Env

_OWN_FIELDS = ModelInfo._fields[: ModelInfo._fields.index("extra")]


def _row(record: ModelInfo) -> dict[str, Any]:
    row = dict(zip(_OWN_FIELDS, record, strict=False))
    if record.price:
        row["price"] = record.price._asdict()
    return {**row, **record.extra} if record.extra else row


def _price(row: Mapping[str, Any]) -> str:
    if not row["price"]:
        return ""
    return " / ".join("?" if amount is None else f"{amount:g}" for amount in row["price"].values())


def _features(row: Mapping[str, Any]) -> str:
    flags = (
        row["login_required"] and "login required",
        row["tools"] and "tools",
        row["thinking"] and "thinking",
    )
    kinds = [kind for kind in row["inputs"] if kind != "text"] if row["inputs"] else ()
    return ", ".join(filter(None, (*flags, *kinds)))


_COLUMNS = (
    "name",
    ("context", lambda row: row["context_window"]),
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
            await catalog_of(env).collector.visit_all(lambda _: True)
        else:
            notes = await fill_blanks(env)
    endpoints, every = env.endpoints(), env.models()
    failed = [endpoint for endpoint in endpoints.values() if endpoint.error]
    for endpoint in failed:
        env.report(f"{endpoint.name}: {endpoint.error}")
    names, query = list(every), " ".join(words)
    for word in query.casefold().split():
        names = [name for name in names if word in name.casefold()]
    if names:
        return Listing([_row(every[name]) for name in names], _COLUMNS, note="\n".join(notes))
    if every:
        near = did_you_mean(query, {record.model for record in every.values()})
        notes.insert(0, f"No model matches {query!r}.{near}")
        return Listing([], _COLUMNS, note="\n".join(notes))
    advice = f" Endpoints: {', '.join(endpoints)}." if endpoints else f" {how_to_start(env)}"
    return Listing([], _COLUMNS, when_empty=f"No models.{advice}", status=1 if failed else 0)
