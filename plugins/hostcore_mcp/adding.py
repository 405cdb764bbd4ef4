"""Adding servers to the settings, by hand or from another app's file."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import FileError, PolicyError, SettingsError, schemas
from hostcore.cli import Listing, Output
from hostcore.masking import masked
from hostcore.text import one_line
from hostcore.tree import format_key

from . import project_servers
from .app_files import AppFile, AppServer, NoServersError, OtherProjectsError
from .apps import config_files, is_this_hostcore, project_of
from .conversion import START_IN_PROJECT, Conversion, PlaceholderError
from .launch import MASK, Launch, secrets_in_command
from .settings import KEYS, check_entry, layers_with
from .variables import escaped

if TYPE_CHECKING:
    from hostcore import Env


_VARIABLE = r"\$\{\w+(?::-)?\}"
_ONLY_VARIABLES = re.compile(rf"(\w+ )?({_VARIABLE})+")
_PASS_ALL_VARIABLES = ("claude-code", "cursor", "gemini", "opencode", "vscode", "zed")
_HAVE_WINDOWS = ("claude-desktop", "cursor", "vscode", "windsurf")


class NameTakenError(SettingsError):
    """Another server has the name."""


async def add_server(
    env: Env, name: str, entry: dict[str, Any], scope: str, replace: bool, dry_run: bool = False
) -> tuple[str, list[str]]:
    """Save a server. Gives what was done, and what the user must do before it can start."""
    notes = _checked(env, name, entry)
    # A project's or an install's server is in no layer's data, and gives way to the user's.
    is_setting = name in (env.settings_store.get("mcp") or ())
    layers = layers_with(env, name) if is_setting else {}
    layers.pop(env.service(project_servers).installed.get(name, ""), None)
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
        variables = "".join(re.findall(_VARIABLE, value))
        facts.append(f"{name}={value if _ONLY_VARIABLES.fullmatch(value) else MASK + variables}")
    if entry.get("enabled") is False:
        facts.append("disabled")
    line = " ".join(shlex.quote(word) if " " in word else word for word in words)
    return masked(line, hidden, MASK) + (f" ({', '.join(facts)})" if facts else "")


def approval_note(name: str | None = None) -> str:
    """How a new server's tools are treated, and how to change that."""
    key = shlex.quote(format_key(("mcp", name or "NAME", "trust_hints")))
    return (
        "A new server's tools all count as unsafe: `hostcore ask` asks before it runs one, and "
        f"--safe leaves them out. To trust its word on which only read: hostcore config set {key} "
        "true"
    )


def list_app_servers(env: Env) -> Listing:
    """The servers that other apps have in their usual places."""
    rows, faults = [], []
    for app, file in config_files(env.folder):
        try:
            found = AppFile(file, env.folder, beside=()).servers
            rows += [{"name": server.name, "origin": app, "file": str(file)} for server in found]
        except NoServersError:
            continue
        except FileError as error:
            faults.append(str(error))
    return Listing(
        rows,
        ["name", ("app", lambda row: row["origin"]), "file"],
        note="\n".join([*faults, "To take them: hostcore mcp import FILE, or --all"]),
        when_empty="\n".join([*faults, "No app has MCP servers in its usual places."]),
    )


class Import:
    """One run of `mcp import`, which gathers what becomes of each server."""

    def __init__(self, env: Env, scope: str, replace: bool, dry_run: bool) -> None:
        self._env, self._scope, self._replace, self._dry_run = env, scope, replace, dry_run
        self._rows: list[dict[str, Any]] = []
        self._notes: list[str] = []
        self._taken: dict[str, tuple[dict[str, Any], Path]] = {}
        self._has_failed = False

    async def take_all(self) -> None:
        """Add the servers in the user's own files. A project's may be a stranger's."""
        for _, file in config_files(self._env.folder):
            is_users = not project_of(file)
            try:
                if is_users:
                    await self.take(file)
                else:
                    self._leave(file)
            except NoServersError:
                continue
            except FileError as error:
                self._notes.append(str(error))
                self._has_failed |= is_users and not isinstance(error, OtherProjectsError)
        if not (self._rows or self._notes):
            self._notes.append("No app has MCP servers in its usual places.")

    def _leave(self, file: Path) -> None:
        names = ", ".join(server.name for server in AppFile(file, self._env.folder, ()).servers)
        how = "trust" if file.name == ".mcp.json" else f"mcp import {shlex.quote(str(file))}"
        self._notes.append(
            f"Not taken, since they come with the project: {names}. Use: hostcore {how}"
        )

    async def take(self, file: Path, wanted: Callable[[AppServer], bool] | None = None) -> None:
        """Add the servers in one file, or those of them that are `wanted`."""
        read = AppFile(file, self._env.folder)
        for server in filter(wanted, read.servers):
            row = {"name": server.name, "origin": str(file), "runs": "", "dropped": []}
            try:
                action, notes = await self._add(server, file, row)
            except PlaceholderError as error:
                action, notes = "skipped", [str(error)]
            except NameTakenError as error:
                action, notes = "kept", [str(error)]
            except (SettingsError, PolicyError) as error:
                action, notes, self._has_failed = "refused", [str(error)], True
            self._rows.append({**row, "action": action, "notes": notes})
        self._notes += read.notes

    async def _add(
        self, server: AppServer, file: Path, row: dict[str, Any]
    ) -> tuple[str, list[str]]:
        env, is_local = self._env, self._scope == "local"
        folder = server.project
        if not folder and is_local and server.app in START_IN_PROJECT:
            folder = env.folder
        # A project's server trusts that project alone, and `${project}` in user settings means any.
        is_pinned = folder and not (is_local and folder.resolve() == env.folder)
        done = Conversion(server, folder, escaped(str(folder)) if is_pinned else "${project}")
        row |= {"runs": described(done.entry), "dropped": done.dropped}
        if is_this_hostcore(done.entry):
            raise PlaceholderError("it is hostcore itself")
        if earlier := self._taken.get(server.name):
            if earlier[0] == done.entry:
                return "unchanged", []
            raise NameTakenError(
                f"{earlier[1]} has another server of this name. To have this one instead, import "
                "its file with --replace."
            )
        action, notes = await add_server(
            env, server.name, done.entry, self._scope, self._replace, self._dry_run
        )
        self._taken[server.name] = (done.entry, file)
        self._notes += _differences(server.app, done.entry)
        if server.project and not is_local:
            self._notes.append(
                "A project's server is offered in all your projects, unless you import it with "
                "--scope local."
            )
        return action, [*done.notes, *notes]

    def output(self) -> Output:
        lines, origin = [], None
        is_from_several = len({row["origin"] for row in self._rows}) > 1
        for row in self._rows:
            if is_from_several and row["origin"] != origin:
                origin = row["origin"]
                lines.append(one_line(f"{origin}:"))
            lines.append(one_line(f"{row['action']:9} {row['name']}: {row['runs']}".rstrip(": ")))
            lines += [f"{'':9} {one_line(note)}" for note in row["notes"]]
        notes = list(map(one_line, dict.fromkeys(self._notes)))
        new = [row["name"] for row in self._rows if row["action"] in ("added", "replaced")]
        if new:
            notes.append(one_line(approval_note(None if new[1:] else new[0])))
        saved = f"Saved in your {self._scope} settings. To try them: hostcore mcp list --refresh"
        notes.append(saved if new and not self._dry_run else "Nothing was saved.")
        status = int(self._has_failed)
        return Output(self._rows, "\n".join(lines), note="\n".join(notes), status=status)


def _differences(app: str | None, entry: Mapping[str, Any]) -> Iterator[str]:
    """How all such servers differ here from what they were in their app."""
    if "command" in entry and "cwd" not in entry and app in START_IN_PROJECT:
        yield (
            "A server for all projects starts in a neutral folder, not in the project. For one "
            "that needs the project: hostcore config set mcp.NAME.cwd '${project}'"
        )
    if "command" in entry and app in _PASS_ALL_VARIABLES:
        yield (
            "A server gets the ordinary variables and its own `env`, not all of yours. To pass "
            "one on: hostcore config set mcp.NAME.env.KEY '${KEY}'"
        )
    if app in _HAVE_WINDOWS:
        yield (
            "Switches that an app keeps only in its own windows cannot be seen, so a server or "
            "tool that is off there may be on here."
        )
