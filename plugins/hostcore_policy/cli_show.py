"""The policy in force as rows, and its digest."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import PolicyError, Summary
from hostcore.cli import shortened
from hostcore.masking import masked_data, scrubbed
from hostcore.text import one_line
from hostcore.tree import format_key
from hostcore_hookspecs.api.required import RequiredText
from hostcore_hookspecs.policy import PolicyOrigin

from .required import agents_files

if TYPE_CHECKING:
    from hostcore import Env


class _Item(NamedTuple):
    """One lock, one entry of a list that adds up, or one whole allowlist."""

    field: str
    value: Any
    origin: PolicyOrigin


def place_of(origin: PolicyOrigin | None) -> dict[str, Any]:
    """An origin as the fields of a row."""
    overlay, file, line, _ = origin or PolicyOrigin()
    place = origin and (origin.place if file else f"overlay {overlay}")
    return {"origin": place, "overlay": overlay, "file": file and str(file), "line": line}


def _items(env: Env) -> Iterator[_Item]:
    for lock in env.policy.locks:
        yield _Item("locked", {format_key(lock.path): lock.value}, lock.origin)
    for source in env.policy.sources:
        for field, value in vars(source.policy).items():
            if field.startswith("allow_") or isinstance(value, bool):
                if value not in (None, False):
                    yield _Item(field, value, source.at(field))
            elif field == "pins":
                yield from (_Item(field, {k: v}, source.at(field, k)) for k, v in value.items())
            elif field != "locked":
                yield from (_Item(field, v, source.at(field, n)) for n, v in enumerate(value))


def origin_in(env: Env, message: str) -> PolicyOrigin | None:
    """The entry in force that a refusal names."""
    named = (item.origin for item in _items(env) if str(item.origin) in message)
    return max(named, key=lambda origin: len(str(origin)), default=None)


def _canonical(value: Any, field: str) -> str:
    """JSON in which one glob and a list of it are alike, and sets have no order."""
    if field in ("kind", "tool", "server", "env") or field.startswith("allow_"):
        members = [value] if isinstance(value, str) else value
        value = sorted({_canonical(m, "rules" if field == "allow_mcp" else "") for m in members})
    elif field in ("rules", "rate_limits"):
        value = {key: _canonical(inner, key) for key, inner in value.items()}
    elif field in ("when", "message"):
        value = value.strip()
    return json.dumps(value, sort_keys=True)


def digest(env: Env) -> str:
    """A hash of what is in force, and not of where, how often or in which order it is written."""
    try:
        text = env.service(RequiredText).text()
    except PolicyError:
        text = None
    items = sorted({(item.field, _canonical(item.value, item.field)) for item in _items(env)})
    return f"sha256:{sha256(json.dumps([items, text]).encode()).hexdigest()}"


def _masked(env: Env, item: _Item) -> Any:
    if item.field == "locked":
        return {key: env.settings_store.masked(key, value) for key, value in item.value.items()}
    return scrubbed(item.value, (), lambda path: False)


def rows(env: Env) -> list[dict[str, Any]]:
    """The digest, and then each item."""
    texts = [
        _Item("AGENTS.md", text.strip(), PolicyOrigin(file=file))
        for file, text in agents_files(env).items()
    ]
    return [
        {"name": "digest", "value": digest(env), **place_of(None)},
        *(
            {"name": item.field, "value": masked_data(_masked(env, item)), **place_of(item.origin)}
            for item in (*_items(env), *texts)
        ),
    ]


def as_text(row: Mapping[str, Any]) -> str:
    """A row on one line. Only an AGENTS.md is cut."""
    value = row["value"]
    if isinstance(value, dict):
        value = ", ".join(f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in value.items())
    text = one_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    parts = (row["name"], text) if row["name"] != "AGENTS.md" else (shortened(text, 60),)
    return ": ".join(filter(None, (row["origin"], *parts)))


def source_names(env: Env) -> list[str]:
    """Each overlay and file that has a say."""
    overlays = [plugin.name for plugin in env.plugins() if plugin.root == "overlay"]
    files = [str(s.origin.file) for s in env.policy.sources if not s.origin.overlay]
    if env.paths.system and (text := env.paths.system / "AGENTS.md").exists():
        files.append(str(text))
    return [*overlays, *files]


def summary(env: Env) -> Summary:
    """The overview's line on policy."""
    notes = list(map(str, env.policy.errors))
    try:
        env.service(RequiredText).text()
    except PolicyError as error:
        notes.append(str(error))
    return Summary(source_names(env), "none.", notes)
