"""`hostcore mcp diff` and `hostcore mcp pin`."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from hostcore import RefusedError
from hostcore.cli import Output, env_command, waiting
from hostcore.text import count

from . import server_pool

if TYPE_CHECKING:
    from hostcore import Env

    from .pins_content import Change, Content
    from .pins_review import Review
    from .server import ManagedServer

# What Python calls printable and a terminal draws as nothing: fillers and variation selectors.
_BLANK = (
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def _visible(text: str) -> str:
    """`text` with an escape for each hidden character, and a count for each long gap."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    text = re.sub(_BLANK, lambda found: ascii(found[0])[1:-1], text)
    return re.sub(r"(?<=\S) {8,}| {60,}", lambda found: f"<{len(found[0])} spaces>", text)


def _lines(content: Content | None, field: str) -> list[str]:
    if (value := (content or {}).get(field)) is None:
        return []
    if not isinstance(value, str):
        value = json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)
    return [_visible(line) for line in value.split("\n")]


def _shown(row: dict[str, Any]) -> Iterator[str]:
    from difflib import unified_diff

    before, after = row["before"], row["after"]
    yield f"{_visible(row['name'])}: {row['change']}{', withheld' if row['withheld'] else ''}"
    if row["change"] == "changed" and before is None:
        yield "  (What was pinned is known only by its hash, so this is all of it.)"
    for field in (row["fields"] or after) if after else ():
        yield f"  {field}:"
        lines = list(unified_diff(_lines(before, field), _lines(after, field), lineterm=""))[3:]
        yield from ("    ..." if line[0] == "@" else f"  {line[0]} {line[1:]}" for line in lines)


async def _review(env: Env, name: str) -> tuple[ManagedServer, Review]:
    from .pins_review import Review

    with waiting(f"Starting {name}"):
        await env.mcp_connect(name)
    server = env.service(server_pool).named(name)
    if error := server.pins.store.error:
        raise error
    return server, Review(server)


def _row(server: ManagedServer, review: Review, change: Change) -> dict[str, Any]:
    return {
        "name": server.pins.label(change.key),
        "tool": change.key or None,
        "change": change.change,
        "fields": change.fields,
        "withheld": change.key in review.withheld,
        "hash": review.hashes.get(change.key),
        "before": change.before,
        "after": change.after,
    }


@click.command()
@click.argument("name")
@click.option("--all", "is_all", is_flag=True, help="Also show what has not changed.")
@env_command
async def diff(env: Env, name: str, is_all: bool) -> Output:
    """Show how a server's tools and instructions differ from their pin.

    An unpinned server is compared with what it offered before.
    """
    from .pins_content import Change

    server, review = await _review(env, name)
    changed = {change.key for change in review.changes}
    rest = [
        Change(key, "new" if key in review.withheld else "unchanged", None, content)
        for key, content in review.contents.items()
        if key not in changed and (is_all or key in review.withheld)
    ]
    rows = [_row(server, review, change) for change in (*review.changes, *rest)]
    review.note_shown()
    word = shlex.quote(name)
    if any(pin.origin and pin.hashes != review.hashes for pin in review.pins):
        note = f"Policy pins {name}. For its new block: hostcore mcp pin {word} --policy"
    elif not (rows or review.pins):
        note = f"It is not pinned. To read all that it offers: hostcore mcp diff {word} --all"
    else:
        note = f"To approve this: hostcore mcp pin {word}" if changed or not review.pins else ""
    since = "it was pinned" if review.pins else "it was first seen, or last reviewed"
    text = "\n\n".join("\n".join(_shown(row)) for row in rows)
    return Output(rows, text or f"{name} has not changed since {since}.", note=note)


@click.command()
@click.argument("name")
@click.option("--policy", "for_policy", is_flag=True, help="Print the pin for a policy file.")
@click.option("--remove", is_flag=True, help="Remove your pin.")
@env_command
async def pin(env: Env, name: str, for_policy: bool, remove: bool) -> Output:
    """Approve a server's tools and instructions, and withhold any that then change."""
    from hostcore.formats import dump_yaml

    from .pins import nearness
    from .pins_files import Pin
    from .pins_review import Review

    if remove and for_policy:
        raise click.UsageError("Choose --policy or --remove, not both.")
    if remove:
        return _remove(env.service(server_pool).named(name))
    server, review = await _review(env, name)
    if unshown := [change for change in review.unshown if change.after]:
        raise RefusedError(
            f"{name} is not pinned as it is now, since these have not been shown: "
            f"{review.summary(unshown)}. Read them first: hostcore mcp diff {shlex.quote(name)}"
        )
    record = server.record()
    new = Pin(name, record.url, record.command, review.hashes, contents=review.contents)
    if for_policy:
        block = {"pins": {name: new.block()}}
        return Output(block, dump_yaml(block), note="Add this to a policy file.")
    server.pins.store.file.update(
        lambda pins: [*(old for old in pins if not all(nearness(old, record)[:2])), new]
    )
    review.note_shown()
    server.pins.store.follow()
    left, block = Review(server).withheld, new.block()
    what = count(len(block["tools"]), "tool") + " and its instructions" * ("instructions" in block)
    return Output(
        {"name": name, **block, "withheld": [*map(server.pins.label, left)]},
        f"Pinned {name}: {what}.",
        note="\n".join(map(str, left.values())),
        status=int(bool(left)),
    )


def _remove(server: ManagedServer) -> Output:
    from .pins import nearness

    file, record = server.pins.store.file, server.record()
    if had_one := any(any(nearness(old, record)) for old in file.read()):
        file.update(lambda pins: [old for old in pins if not any(nearness(old, record))])
    text = f"{'Removed your' if had_one else 'You have no'} pin of {server.name}."
    return Output({"name": server.name, "removed": had_one}, text)
