"""Adding servers to the settings, by hand or from another app's file."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import FileError, PolicyError, SettingsError, schemas
from hostcore.cli import Listing, Output
from hostcore.masking import masked
from hostcore.text import one_line
from hostcore.tree import format_key

from .apps import (
    AppServer,
    Conversion,
    NoServersError,
    config_files,
    is_this_hostcore,
    left_in,
    project_of,
    rules_beside,
    servers_in,
)
from .launch import MASK, Launch, secrets_in_command
from .settings import KEYS, check_entry, layers_with

if TYPE_CHECKING:
    from hostcore import Env


_ONLY_VARIABLES = re.compile(r"(\w+ )?(\$\{\w+\})+")


class NameTakenError(SettingsError):
    """Another server has the name."""


async def add_server(
    env: Env, name: str, entry: dict[str, Any], scope: str, replace: bool, dry_run: bool = False
) -> tuple[str, list[str]]:
    """Save a server. Gives what was done, and what the user must do before it can start."""
    notes = _checked(env, name, entry)
    # A project's approved server is in no layer's data, and gives way to the user's.
    layers = {layer: old for layer, old in layers_with(env, name).items() if layer != "project"}
    if layers.get(scope) == entry or (layers and env.settings_store.get(("mcp", name)) == entry):
        return "unchanged", notes
    # Layers merge, so the new server would inherit the other's variables and headers.
    if others := [layer for layer in layers if layer != scope]:
        raise NameTakenError(
            f"The {others[-1]} settings already have a server named {name!r}. Remove that first, "
            "or use another name."
        )
    if layers and not replace:
        raise NameTakenError(
            f"Another server is already named {name!r}. To replace it, add --replace."
        )
    if not dry_run:
        # A login is filed under its URL, so nothing could reach it afterwards.
        if layers and layers[scope].get("url") != entry.get("url") and await env.mcp_logout(name):
            notes.append("Its login for the old URL is deleted.")
        env.settings_store.set(("mcp", name), entry, scope=scope)
    return "replaced" if layers else "added", notes


def _checked(env: Env, name: str, entry: dict[str, Any]) -> list[str]:
    if not (name.strip() and name.isprintable()):
        raise SettingsError(f"{name!r} cannot name a server. Use one line of visible text.")
    check_entry(name, entry)
    for key, value in entry.items():
        validator = schemas.validator(KEYS[key][1], mask="its value", known=True)
        for error in validator.iter_errors(value):
            raise SettingsError(f"{format_key(('mcp', name, key))} is wrong: {error.message}.")
    try:
        Launch(env, name, entry)
    except SettingsError as error:
        if "${" not in str(entry):
            raise
        return [str(error)]
    return []


def described(entry: Mapping[str, Any]) -> str:
    """All that a server would run or send, with variables unfilled and credentials masked."""
    words = [entry["url"]] if "url" in entry else [entry["command"], *entry.get("args", ())]
    secrets = secrets_in_command(words[0], words[1:])
    hidden = [secret for secret in secrets if not _ONLY_VARIABLES.fullmatch(secret)]
    facts = [f"in {entry['cwd']}"] if "cwd" in entry else []
    for name, value in {**entry.get("env", {}), **entry.get("headers", {})}.items():
        variables = "".join(re.findall(r"\$\{\w+\}", value))
        facts.append(f"{name}={value if _ONLY_VARIABLES.fullmatch(value) else MASK + variables}")
    if entry.get("enabled") is False:
        facts.append("disabled")
    line = " ".join(shlex.quote(word) if " " in word else word for word in words)
    return masked(line, hidden, MASK) + (f" ({', '.join(facts)})" if facts else "")


def list_app_servers(env: Env) -> Listing:
    """The servers that other apps have in their usual places."""
    rows, faults = [], []
    for app, file in config_files(env.folder):
        try:
            found = servers_in(file, env.folder)
            rows += [{"name": server.name, "origin": app, "file": str(file)} for server in found]
        except NoServersError:
            continue
        except FileError as error:
            faults.append(str(error))
    return Listing(
        rows,
        ["name", ("app", lambda row: row["origin"]), "file"],
        note="\n".join([*faults, "To take a file's servers: hostcore mcp import FILE"]),
        when_empty="\n".join([*faults, "No app has MCP servers in its usual places."]),
    )


async def import_file(env: Env, file: Path, scope: str, replace: bool, dry_run: bool) -> Output:
    """Add the servers in another app's file, and say what became of each."""
    file = Path(os.path.abspath(file))
    servers = servers_in(file, env.folder)
    rules = rules_beside(file, project_of(file) or env.folder)

    async def take(server: AppServer) -> dict[str, Any]:
        folder = server.project or project_of(file)
        # A project's server trusts that project alone, and `${project}` in user settings means any.
        is_pinned = folder and not (scope == "local" and folder.resolve() == env.folder)
        workspace = str(folder).replace("${", "$${") if is_pinned else "${project}"
        row = {"name": server.name, "origin": str(file), "runs": "", "dropped": []}
        try:
            done = Conversion(server._replace(rules=[*server.rules, *rules]), folder, workspace)
            row |= {"runs": described(done.entry), "dropped": done.dropped}
            if is_this_hostcore(done.entry):
                return {**row, "action": "skipped", "notes": ["it is hostcore itself"]}
            action, notes = await add_server(env, server.name, done.entry, scope, replace, dry_run)
        except NameTakenError as error:
            return {**row, "action": "kept", "notes": [str(error)]}
        except (SettingsError, PolicyError) as error:
            return {**row, "action": "refused", "notes": [str(error)]}
        return {**row, "action": action, "notes": [*done.notes, *notes]}

    rows = [await take(server) for server in servers]
    lines = []
    for row in rows:
        lines.append(one_line(f"{row['action']:9} {row['name']}: {row['runs']}".rstrip(": ")))
        lines += [f"{'':9} {one_line(note)}" for note in row["notes"]]
    is_changed = any(row["action"] in ("added", "replaced") for row in rows)
    note = f"Saved in your {scope} settings. To try them: hostcore mcp list --refresh"
    note = note if is_changed and not dry_run else "Nothing was saved."
    return Output(
        rows,
        "\n".join(lines),
        note="\n".join([*map(one_line, left_in(file, env.folder)), note]),
        status=int(any(row["action"] == "refused" for row in rows)),
    )
