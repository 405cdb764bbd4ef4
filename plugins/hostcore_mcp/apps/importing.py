"""`hostcore mcp import`."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from hostcore import FileError, PolicyError, SettingsError
from hostcore.cli import Listing, Output
from hostcore.text import one_line

from .. import editing
from . import places
from .conversion import Conversion
from .documents import Foreign, NoServersError, servers_in

if TYPE_CHECKING:
    from hostcore import Env

# What runs it on this machine, as `ssh` and `docker` do not.
_LOCAL_LAUNCHER = re.compile(r"hostcore|python\w*|py|uvx?|pipx|poetry|env|cmd")


def survey(env: Env) -> Listing:
    rows, faults = [], []
    for app, file in places.existing(env.folder):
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


def import_file(env: Env, file: Path, scope: str, replace: bool, dry_run: bool) -> Output:
    file = Path(os.path.abspath(file))

    def take(server: Foreign) -> dict[str, Any]:
        folder = server.project or places.project_of(file)
        # A project's server trusts that project alone, and `${project}` in user settings means any.
        is_pinned = folder and not (scope == "local" and folder.resolve() == env.folder)
        workspace = str(folder).replace("${", "$${") if is_pinned else "${project}"
        row = {"name": server.name, "origin": str(file), "runs": "", "dropped": []}
        try:
            done = Conversion(server, folder, workspace)
            row |= {"runs": editing.described(done.entry), "dropped": done.dropped}
            if _is_this_hostcore(done.entry):
                return {**row, "action": "skipped", "notes": ["it is hostcore itself"]}
            action, notes = editing.put(env, server.name, done.entry, scope, replace, dry_run)
        except editing.TakenError as error:
            return {**row, "action": "kept", "notes": [str(error)]}
        except (SettingsError, PolicyError) as error:
            return {**row, "action": "refused", "notes": [str(error)]}
        return {**row, "action": action, "notes": [*done.notes, *notes]}

    rows = [take(server) for server in servers_in(file, env.folder)]
    lines = []
    for row in rows:
        lines.append(one_line(f"{row['action']:9} {row['name']}: {row['runs']}".rstrip(": ")))
        lines += [f"{'':9} {one_line(note)}" for note in row["notes"]]
    is_changed = any(row["action"] in ("added", "replaced") for row in rows)
    note = f"Saved in your {scope} settings. To try them: hostcore mcp list --refresh"
    return Output(
        rows,
        "\n".join(lines),
        note=note if is_changed and not dry_run else "Nothing was saved.",
        status=int(any(row["action"] == "refused" for row in rows)),
    )


def _is_this_hostcore(entry: dict[str, Any]) -> bool:
    args = entry.get("args", [])
    words = [PurePath(word).stem for word in (entry.get("command", ""), *args)]
    return bool(_LOCAL_LAUNCHER.fullmatch(words[0])) and "hostcore" in words and "serve" in args
