"""The servers that come with an install. Like a project's, they are kept out of the settings."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hostcore import ProjectRequest, SettingsError

from .names import prefix
from .project import check_foreign, denial_of, shown_content
from .settings import entries_in

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.api.install import Install

# With these a user's entry is another server: what it is given must not pass to a later install.
_OWN_SERVER = {"command", "args", "env", "url", "headers", "oauth", "type"}


def _rewritten(data: Any, pattern: str, replacement: Any) -> Any:
    """`data` with a substitution made in its JSON, and so in each of its texts."""
    return json.loads(re.sub(pattern, replacement, json.dumps(data)))


class InstalledServers:
    """The `PluginServers` service."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def converted(self, name: str, fields: Any, literal: bool) -> tuple[dict[str, Any], list[str]]:
        from .app_files import AppServer
        from .conversion import Conversion

        fields = _rewritten(
            fields, r"\$\{(?:CLAUDE_)?(PLUGIN_(?:ROOT|DATA))(:-[^{}]*)?\}", r"${\1}"
        )
        app = "claude-desktop" if literal else "claude-code"
        done = Conversion(
            AppServer(name, fields, app, None, None, None, [], {}), None, "${project}"
        )
        if done.lost:
            raise SettingsError(f"an install cannot use {', '.join(done.lost)}")
        entry = _rewritten(done.entry, r"\$(\$\{PLUGIN_(?:ROOT|DATA)\})", r"\1")
        check_foreign(self._env, name, entry)
        return entry, [note for note in done.notes if not literal or note.startswith("not carried")]

    def described(self, install: Install, name: str) -> ProjectRequest:
        refusal = denial_of(self._env, name, self.entry(install, name))
        if prefix(name).lower() in self._users():
            refusal = "Your settings have a server of this name, which keeps it."
        content = shown_content(install.servers[name])
        return ProjectRequest("server", name, content, refusal=refusal)

    def _users(self) -> set[str]:
        """The names of the servers in the settings. An entry of options alone is no server."""
        given = entries_in(self._env.settings_store.get("mcp"))
        return {prefix(name).lower() for name in given if given[name].keys() & _OWN_SERVER}

    def entries(
        self, installs: list[Install], projects: Mapping[str, Any]
    ) -> dict[str, tuple[str, dict[str, Any]]]:
        """By name, the install and the entry of each server whose name nobody else has."""
        taken, found = self._users() | {prefix(name).lower() for name in projects}, {}
        options = entries_in(self._env.settings_store.get("mcp"))
        for install in installs:
            for name in (name for name in install.servers if prefix(name).lower() not in taken):
                try:
                    check_foreign(self._env, name, entry := self.entry(install, name))
                except SettingsError as error:
                    self._env.report(f"A server of the install {install.name!r} is wrong: {error}")
                else:
                    taken.add(prefix(name).lower())
                    found[name] = install.name, entry | options.get(name, {})
        return found

    def entry(self, install: Install, name: str) -> dict[str, Any]:
        """A server with its plugin's folders filled in."""
        folders = {"PLUGIN_ROOT": install.root, "PLUGIN_DATA": install.data}
        texts = {key: str(folder).replace("${", "$${") for key, folder in folders.items()}
        entry: dict[str, Any] = _rewritten(
            install.servers[name],
            r"\$\$\{|\$\{(PLUGIN_(?:ROOT|DATA))\}",
            lambda found: json.dumps(texts[found[1]])[1:-1] if found[1] else found[0],
        )
        if "command" not in entry:
            return entry
        texts |= {f"CLAUDE_{key}": text for key, text in texts.items()}
        whole = {**entry, "env": {**entry.get("env", {}), **texts}}
        if not self._env.policy.allowlists("allow_mcp"):
            return whole
        # What every plugin's server gets unasked, it does without if `allow_mcp` does not name it.
        choices = [whole, entry]
        if install.servers[name].get("cwd") == "${PLUGIN_ROOT}":
            choices += [{k: v for k, v in each.items() if k != "cwd"} for each in (whole, entry)]
        return next((each for each in choices if not denial_of(self._env, name, each)), entry)
