"""The servers that a project declares, in its settings or `.mcp.json`, as requests to approve.

They are kept out of the settings, so that none merges with a server of another layer.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import FileError, PolicyError, ProjectRequest, SettingsError, is_approved
from hostcore.files import inside, read_text, stamp_of
from hostcore.text import one_line, secret_names
from hostcore.tree import format_key
from hostcore_hookspecs.api.install import installs
from hostcore_hookspecs.api.trust import Trust

from . import PROJECT_FILE
from .loose import spelling
from .names import prefix
from .people import names_people
from .settings import check_entry, entries_in

if TYPE_CHECKING:
    from hostcore import Env

_LARGEST_FILE = 1024 * 1024
_PROJECT = "${project}"
# A file with no servers yet is no fault, unlike one whose servers are not found.
_ANY_SERVER = r"(?i)command|url"


class _Declared(NamedTuple):
    """A server, or with no `name`, a whole file that cannot be used."""

    name: str
    entry: dict[str, Any]
    file: Path | None
    refusal: str | None = None
    notes: Sequence[str] = ()

    def request(self) -> ProjectRequest:
        content = shown_content(self.entry)
        name = format_key(("mcp", self.name)) if self.name else "mcp"
        return ProjectRequest("server", name, content, self.file, self.refusal, self.notes)


def shown_content(entry: Mapping[str, Any]) -> dict[str, Any]:
    """All of an entry, with its command line in one piece, and the variables that it reads."""
    content = dict(entry)
    if "command" in content:
        words = [entry["command"], *content.pop("args", ())]
        content["command"] = shlex.join(map(spelling, words))
    found = re.findall(r"\$\$\{|\$\{(\w+)(?=\}|:-)", json.dumps(entry, ensure_ascii=False))
    # These two are paths, which may be typed as for a shell.
    found += re.findall(r"\$([A-Za-z_]\w*)", f"{entry.get('command')} {entry.get('cwd')}")
    if variables := sorted(set(found) - {"", "project"}):
        content["variables"] = " ".join(f"${{{name}}}" for name in variables)
    return content


def check_foreign(env: Env, name: str, entry: dict[str, Any]) -> None:
    """Raise `SettingsError` unless a server that is not in the settings may be used."""
    if not (name.strip() and name.isprintable()):
        raise SettingsError(f"{name!r} cannot name a server. Use one line of visible text.")
    for _, message in env.settings_store.schema.violations({"mcp": {name: entry}}, ("mcp",)):
        raise SettingsError(message)
    check_entry(name, entry)
    if secret_names(json.dumps(entry)):
        raise SettingsError(
            "A project's server cannot use ${secret:NAME}, nor can an installed one. Use a "
            "variable, or add the server to your own settings."
        )
    if names_people(entry):
        raise SettingsError(
            "A project's server cannot use ${principal.id} and the like, or oauth.grant, nor can "
            "an installed one. Add the server to your own settings."
        )


def denial_of(env: Env, name: str, entry: Mapping[str, Any]) -> str | None:
    """Why policy refuses a server, if it does."""
    from .launch import Launch

    # A variable that is not set now may be later. Policy is asked again at each start.
    with suppress(SettingsError):
        try:
            Launch(env, name, entry)
        except PolicyError as error:
            return str(error)
    return None


def _in_project(entry: dict[str, Any]) -> dict[str, Any]:
    """`entry`, to be run in the project's folder as the apps do, or in one relative to that."""
    cwd = entry.get("cwd", "")
    if "command" not in entry or os.path.isabs(cwd) or cwd.startswith(("~", "$")):
        return entry
    return {**entry, "cwd": f"{_PROJECT}/{cwd}" if cwd else _PROJECT}


class ProjectServers:
    """A private service. `in_use` holds the entries that the pool has now, installed ones too.

    `installed` gives the install of each of those.
    """

    def __init__(self, env: Env) -> None:
        self.in_use: dict[str, dict[str, Any]] = {}
        self.installed: dict[str, str] = {}
        self.declares_any = False
        self._env = env
        self._file = os.path.join(env.folder, PROJECT_FILE)
        self._trust = env.service(Trust, None)

    @cached_property
    def _beside(self) -> list[Path]:
        """The files in which Claude Code rejects a server of `.mcp.json`, or denies its tools."""
        from .apps import claude_settings

        return claude_settings(self._env.folder)

    def revision(self) -> object:
        """Something that changes with the settings, and whenever `approved` may."""
        stamps = [stamp := stamp_of(self._file), *map(stamp_of, self._beside if stamp else ())]
        approvals = self.declares_any and self._trust and self._trust.revision()
        return self._env.settings_store.revision, stamps, approvals, installs(self._env)

    def approved(self) -> dict[str, dict[str, Any]]:
        """The entries that may be used, by name. The user is told of the others."""
        env, declared = self._env, list(self._declared())
        entries = {s.name: s.entry for s in declared if is_approved(env, s.request())}
        found = {}
        if with_servers := [install for install in installs(env) if install.servers]:
            from .installed import InstalledServers

            found = InstalledServers(env).entries(with_servers, entries)
        self.declares_any = bool(declared or with_servers)
        self.installed = {name: origin for name, (origin, _) in found.items()}
        entries |= {name: entry for name, (_, entry) in found.items()}
        if not env.options["auth"]:
            entries = env.settings_store.schema.without_credentials(entries, ("mcp",))
        return entries

    def joined(self, own: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
        """All entries. Those of installs have their options from the `settings` already."""
        return own | {name: each for name, each in settings.items() if name not in self.installed}

    def has(self, name: str, entry: Mapping[str, Any]) -> bool:
        """Whether `entry` is one that the project declares."""
        return self.in_use.get(name) == entry or any(
            (server.name, server.entry) == (name, entry) for server in self._declared()
        )

    def requests(self) -> list[ProjectRequest]:
        return [
            s._replace(refusal=s.refusal or denial_of(self._env, s.name, s.entry)).request()
            for s in self._declared()
        ]

    def _declared(self) -> Iterator[_Declared]:
        users = entries_in(self._env.settings_store.get("mcp"))
        # By prefix, since a server that shared one would answer for the other's tools.
        owners = {prefix(name).lower(): name for name in users}
        taken: dict[str, dict[str, Any]] = {}
        for server in (*self._from_settings(), *self._from_file()):
            if server.entry.get("enabled") is False or self._is_settled(server, users):
                continue
            if server.refusal:
                yield server
            else:
                server = self._checked(server)
                if (owner := owners.get(key := prefix(server.name).lower())) is None:
                    owners[key], taken[server.name] = server.name, server.entry
                elif taken.get(server.name) == server.entry:
                    continue  # Both files say the same.
                else:
                    server = server._replace(refusal=self._taken(owner, owner in users))
                yield server

    def _is_settled(self, server: _Declared, users: Mapping[str, Any]) -> bool:
        """Whether the user has switched this server off, or has imported it as it is."""
        if (own := users.get(server.name)) is None:
            return False
        folder = json.dumps(str(self._env.folder))[1:-1]
        theirs, ours = (
            json.dumps(_in_project(entry), sort_keys=True).replace(_PROJECT, folder)
            for entry in (server.entry, own)
        )
        return own == {"enabled": False} or theirs == ours

    def _taken(self, name: str, is_users: bool) -> str:
        if not is_users:
            return f"The project has two servers named {name!r}. Rename one."
        giver = self._env.settings_store.giver(("mcp", name))
        return f"Its name is taken by {format_key(('mcp', name))} in {giver.label}. Rename one."

    def _checked(self, server: _Declared) -> _Declared:
        name, entry = server.name, server.entry
        try:
            check_foreign(self._env, name, entry)
        except SettingsError as error:
            return _Declared(name, {}, server.file, str(error))
        return server._replace(entry=_in_project(entry))

    def _from_settings(self) -> Iterator[_Declared]:
        for layer in self._env.settings_store.layers():
            servers = layer.requested.get("mcp", {})
            if not isinstance(servers, dict):
                yield _Declared("", {}, layer.file, "mcp must be a mapping of servers by name.")
                continue
            for name, entry in servers.items():
                if isinstance(entry, dict):
                    yield _Declared(name, entries_in({name: entry})[name], layer.file)
                else:
                    yield _Declared(name, {}, layer.file, "It needs a command or a url.")

    def _from_file(self) -> Iterator[_Declared]:
        if not os.path.lexists(self._file):
            return
        from .app_files import AppFile
        from .apps import is_this_hostcore
        from .conversion import Conversion, PlaceholderError

        file, project = Path(self._file), self._env.folder
        try:
            if not inside(file, project):
                raise FileError(file, "leads out of the project. Replace the link.")
            text = read_text(file, _LARGEST_FILE) or ""
            if not re.search(_ANY_SERVER, text):
                return
            read = AppFile(file, project, self._beside)
        except FileError as error:
            yield _Declared("", {}, file, one_line(str(error)))
            return
        for server in read.servers:
            try:
                done = Conversion(server, project, _PROJECT)
            except PlaceholderError:
                continue
            except SettingsError as error:
                yield _Declared(server.name, {}, file, f"It cannot be used: {error}.")
                continue
            if done.lost and not server.off_by:
                reason = f"It is disabled until you replace {', '.join(done.lost)}."
                yield _Declared(server.name, {}, file, reason)
            elif not is_this_hostcore(done.entry):
                yield _Declared(server.name, done.entry, file, None, [*done.notes, *read.notes])
