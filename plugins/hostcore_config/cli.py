"""`hostcore config`: reading, changing and explaining settings."""

from __future__ import annotations

import asyncio
import json
import logging
import re
import sys
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from hostcore import FileError, NotFoundError, SettingsError, formats
from hostcore.cli import (
    CatalogGroup,
    Listing,
    Output,
    data_command,
    env_command,
    open_env,
    open_settings,
    project_folder,
)
from hostcore.files import MAX_BYTES, clean, decode
from hostcore.paths import local_folder, system_folder, user_folders
from hostcore.text import did_you_mean, one_line
from hostcore.tree import (
    MISSING,
    KeyPath,
    format_key,
    get_in,
    leaves,
    parse_key,
    plain,
    same,
    set_in,
)

if TYPE_CHECKING:
    from hostcore import Env, SettingsStore


_scope = click.option(
    "--scope",
    type=click.Choice(["user", "local", "project"]),
    help="The layer to change: yours, yours for this project alone, or the project's own file. "
    "By default, the layer that has the key, else user.",
)


@click.group("config", cls=CatalogGroup)
def config() -> None:
    """Read, change and explain settings.

    A KEY is names joined by dots. Quote a name that holds a dot: 'models."gpt-4.1".tools'.
    """


def _started() -> SettingsStore:
    """The settings as an Env has them or, if a wrong value stops that, as far as they go."""

    async def opened() -> SettingsStore:
        async with await open_env() as env:
            return env.settings_store

    try:
        return asyncio.run(opened())
    except FileError:
        store = open_settings()
    for fault in store.faults():
        logging.getLogger("hostcore").warning("%s", fault)
    return store


def _path(store: SettingsStore, key: str) -> KeyPath:
    """`key` as a path. A name with dots that exists already needs no quotes."""
    names, tree = parse_key(key), store.tree()
    path: KeyPath = ()
    while names:
        joined = ((n, ".".join(names[:n])) for n in range(len(names), 0, -1))
        found = ((n, name) for n, name in joined if get_in(tree, (*path, name)) is not MISSING)
        length, name = next(found, (1, names[0]))
        path, names = (*path, name), names[length:]
    return path


def _not_set(store: SettingsStore, path: KeyPath) -> NotFoundError:
    key = format_key(path)
    known = {format_key(leaf[:n]) for leaf, _ in leaves(store.tree()) for n in (1, len(path))}
    return NotFoundError(
        f"{key} is not set; `hostcore config` lists what is.{did_you_mean(key, known)}"
    )


@config.command("list")
@env_command
def list_settings(env: Env) -> Listing:
    """Show every setting with the layer that gives it. Secrets are masked."""
    store = env.settings_store
    rows = [
        {
            "name": format_key(path),
            "value": store.masked(path, value),
            "origin": store.giver(path).name,
        }
        for path, value in sorted(leaves(store.tree()))
    ]
    return Listing(rows, ["name", "origin", ("value", lambda row: brief(row["value"]))])


@config.command()
@click.argument("key")
@env_command
def get(env: Env, key: str) -> Output:
    """Print the value of KEY. Secrets are masked."""
    path = _path(env.settings_store, key)
    value = env.settings_store.get(path, MISSING)
    if value is MISSING:
        raise _not_set(env.settings_store, path)
    shown = env.settings_store.masked(path, value)
    return Output(shown, None if isinstance(shown, str) else lambda: formats.dump_yaml(shown))


def _value(store: SettingsStore, path: KeyPath, text: str) -> Any:
    """What was typed, read as YAML only as far as that loses none of it."""
    declared = store.schema.schema_at(path).get("type", ())
    types = {declared} if isinstance(declared, str) else {*declared}
    # A password may be `0123`, `null` or `[x`.
    is_password = store.schema.is_secret(path) and (not types or "string" in types)
    if types - {"null"} == {"string"} or (is_password and not re.match(r"""[{\["']""", text)):
        return text
    try:
        value = formats.parse(text, "VALUE")
    except FileError as error:
        fix = "To set it as text, put quotes inside the shell's quotes."
        raise SettingsError(f"The value {error.reason} {fix}") from None
    if not isinstance(value, dict | list) and text[:1] not in ("'", '"'):
        # YAML would drop a colour's `#fff` and a password's `&x`, and fold lines.
        if isinstance(value, str) or not re.fullmatch(r"~|[-+]?\.?\w[\w.+-]*", text.strip()):
            return text
        # A key of digits alone, where a text or a mapping is wanted.
        if value is not None and "string" in types and not types & {"number", "integer", "boolean"}:
            return text

    def spelt() -> Any:
        return set_in({}, path, formats.parse(text, "VALUE", numerals=True))

    return get_in(store.schema.as_written(set_in({}, path, value), spelt), path)


def _input(store: SettingsStore, path: KeyPath) -> str:
    """A value from the terminal, which does not show a secret, or from a pipe."""
    key = format_key(path)
    if sys.stdin and sys.stdin.isatty():
        return str(click.prompt(one_line(key), hide_input=store.schema.is_secret(path), err=True))
    data = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_BYTES:
        raise SettingsError(f"The value is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        text = clean(decode(data)).removesuffix("\n")
    except UnicodeDecodeError:
        raise SettingsError("The value is not UTF-8 text. Pipe it in as UTF-8.") from None
    if not text:
        raise SettingsError(f"No value came for {key}. Give it after the key, or pipe it in.")
    return text


@config.command(
    "set", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("key")
@click.argument("value", default="-")
@_scope
@data_command
def set_value(key: str, value: str, scope: str | None) -> Output:
    """Set KEY to VALUE. That is read as YAML, unless KEY is text or a secret.

    Leave VALUE out, or give -, to be asked for it or to pipe it in. That keeps a secret out of
    the shell's history.
    """
    store = open_settings()
    path = _path(store, key)
    value = _input(store, path) if value == "-" else value
    parsed = _value(store, path, value)
    files: list[Any] = []
    with store:
        store.on("saved", lambda notice: files.extend(notice["files"]))
        store.set(path, parsed, scope=scope)
    name, shown = format_key(path), store.masked(path, parsed)
    notes = []
    if type(parsed) in (int, float) and str(parsed) != value.strip():
        notes.append(f"It was read as the number {shown}. For text, write '\"...\"'.")
    if scope and (giver := store.giver(path)).name != scope:
        if not same(store.get(path), parsed):
            notes.append(f"Here, {giver.label} overrides it: see `hostcore config explain {key}`.")
    if not store.schema.declares(path):
        near = did_you_mean(name, map(format_key, store.schema.settings))
        notes.append(f"No active plugin declares {name}.{near}")
    return Output(
        {"name": name, "value": shown, "files": files},
        f"Set {name} in {', '.join(map(str, files))}." if files else f"{name} is unchanged.",
        note="\n".join(notes),
    )


@config.command()
@click.argument("key")
@_scope
@data_command
def unset(key: str, scope: str | None) -> Output:
    """Remove KEY, so that the layer below it shows."""
    store = open_settings()
    path = _path(store, key)
    with store:
        removed = store.unset(path, scope=scope)
    name = format_key(path)
    if not removed:
        place = f"the {scope} layer" if scope else "a layer that you can change"
        raise NotFoundError(f"{name} is not set in {place}. See `hostcore config explain {key}`.")
    left = next((origin for origin in store.explain(path) if not origin.ignored), None)
    note = f"Now the {left.layer} layer gives it." if left and left.value is not None else ""
    return Output({"name": name}, f"Unset {name}.", note=note)


@config.command()
@click.argument("key")
@data_command
def explain(key: str) -> Output:
    """Show which layer gives KEY its value, and which layers lose."""
    store = _started()
    path = _path(store, key)
    rows = explanation(store, path)
    if not rows:
        raise _not_set(store, path)
    return Output(rows, lambda: explanation_text(store, path, rows), wrap=True)


_FOLDERS = ("user", "local", "project", "cache", "data", "system")


@config.command()
@click.argument("name", required=False, type=click.Choice(_FOLDERS))
@data_command
def paths(name: str | None) -> Output:
    """Print hostcore's folders, or one of them. They need not exist yet."""
    (user, cache, data), project = user_folders(), project_folder()
    found = user, local_folder(user, project), project, cache, data, system_folder()
    folders = dict(zip(_FOLDERS, map(str, found), strict=True))
    if name:
        return Output(folders[name])
    return Output(folders, "\n".join(f"{key:9}{one_line(path)}" for key, path in folders.items()))


@config.command()
@data_command
def schema() -> Output:
    """Print a JSON Schema of the settings, for editors."""
    return Output(_json_schema(open_settings()))


def _json_schema(store: SettingsStore) -> dict[str, Any]:
    """One JSON Schema for a settings file."""
    root: dict[str, Any] = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "hostcore settings",
    }
    for pattern in sorted(store.schema.settings, key=len):
        setting, node = store.schema.settings[pattern], root
        for name in pattern:
            node.setdefault("type", "object")
            if name != "*":
                node = node.setdefault("properties", {}).setdefault(name, {})
            elif not isinstance(node := node.setdefault("additionalProperties", {}), dict):
                node = {}
        node.update(plain(setting.schema or {}), description=setting.description)
        if "$ref" in repr(setting.schema):  # So that `#/$defs/...` still means the setting's own.
            node.setdefault("$id", f"urn:hostcore:{quote(setting.key)}")
        if setting.default is not None:
            node["default"] = store.masked(pattern, plain(setting.default))
    return root


def brief(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def explanation(store: SettingsStore, path: KeyPath) -> list[dict[str, Any]]:
    value = store.get(path)
    origins = (lock.origin for lock in store.policy.locks_on(path))
    locks = ", ".join(dict.fromkeys(origin.overlay or origin.place for origin in origins))
    rows, decided = [], False
    for origin in store.explain(path):
        merges = isinstance(value, dict) and isinstance(origin.value, dict)
        status = "overridden" if decided else "merged" if merges else "wins"
        if origin.ignored:
            status = "ignored"
        else:
            decided |= not merges
        rows.append(
            {
                "name": format_key(path),
                "status": status,
                "origin": origin.layer,
                "value": origin.value,
                "file": origin.file and str(origin.file),
                "line": origin.line,
                "locked_by": locks if origin.layer == "policy" else None,
            }
        )
    return rows


def explanation_text(store: SettingsStore, path: KeyPath, rows: list[dict[str, Any]]) -> str:
    value = store.get(path, MISSING)
    shown = "is not set" if value is MISSING else f"= {brief(store.masked(path, value))}"
    lines = [
        f"{format_key(path)} {shown}",
        *(s.description for s in store.schema.governing(path)[-1:]),
    ]
    lines = [*map(one_line, filter(None, lines)), ""]
    asks = store.schema.needs_approval(path)
    why_ignored = "not approved: see `hostcore trust`" if asks else "a project may not set this"
    width = max(len(row["origin"]) for row in rows)
    origins = (lock.origin for lock in store.policy.locks_on(path))
    lockers = dict.fromkeys(f"the overlay {o.overlay}" if o.overlay else str(o) for o in origins)
    for row in rows:
        lines.append(
            f"{row['status']:10}  {row['origin']:{width}}  {one_line(brief(row['value']))}"
        )
        details = [
            row["file"] and f"{row['file']}:{row['line']}".removesuffix(":None"),
            row["locked_by"] and f"locked by {', '.join(lockers)}",
            row["status"] == "ignored" and why_ignored,
        ]
        lines += [f"{'':12}{one_line(detail)}" for detail in details if detail]
    return "\n".join(lines)
