"""One server's settings with their variables filled in: what is run or connected to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from hostcore import SettingsError
from hostcore.text import did_you_mean
from hostcore.tree import format_key

from . import aliases, masking
from .naming import digest
from .settings import KEYS

if TYPE_CHECKING:
    from hostcore import Env

_LOCAL_KEYS = ("command", "args", "env", "cwd", "ignore_junk")
_REMOTE_KEYS = ("url", "headers", "oauth")
LAUNCH_KEYS = (*_LOCAL_KEYS, *_REMOTE_KEYS, "type")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".sh", ".rb", ".php", ".dll")


def transport_of(entry: Mapping[str, Any]) -> str:
    if "url" not in entry:
        return "stdio"
    return "sse" if entry.get("type") == "sse" else "http"


def target_of(entry: Mapping[str, Any]) -> str:
    """What may be shown: arguments, paths and queries can all hold a credential."""
    if "url" in entry:
        return masking.origin(entry["url"])
    command = str(entry.get("command", ""))
    # A whole command line is a common mistake there.
    if "://" in command.partition(" ")[0]:
        return masking.origin(command)
    return command if os.path.isfile(command) else re.sub(r"(?s)([ =]).*", r"\1…", command)


def layers_with(env: Env, name: str) -> dict[str, Any]:
    """What each layer of settings says of a server, the last to count last."""
    found = [(la.name, la.data.get("mcp") or {}) for la in env.settings_store.layers()]
    return {layer: servers[name] for layer, servers in found if name in servers}


def check_entry(name: str, entry: Mapping[str, Any]) -> None:
    """Checked here and not by the schema, so that one wrong server costs only itself."""
    where = format_key(("mcp", name))
    for key in entry:
        if key not in KEYS:
            advice = did_you_mean(key, KEYS) or " Remove it."
            raise SettingsError(f"{where} has the unknown key {key!r}.{advice}")
    if ("command" in entry) == ("url" in entry):
        raise SettingsError(f"{where} needs a command or a url, and not both. Correct it.")
    kind, foreign = ("url", _LOCAL_KEYS) if "url" in entry else ("command", _REMOTE_KEYS)
    misfits = [key for key in foreign if entry.get(key)]
    if "type" in entry and (entry["type"] == "stdio") != (kind == "command"):
        misfits.append("type")
    if misfits:
        raise SettingsError(f"{where}.{misfits[0]} does not go with a {kind}. Remove it.")


class Launch:
    """Making one raises `SettingsError` or `PolicyError` for a server that must not start."""

    def __init__(self, env: Env, name: str, entry: Mapping[str, Any]) -> None:
        self.name = name
        self.key = format_key(("mcp", name))
        self.entry = entry
        self._env = env
        self._filled: dict[str, str] = {}
        env.policy.enforce("mcp", name)
        check_entry(name, entry)
        self.command = os.path.expanduser(self._text("command", entry.get("command", "")))
        self.args = [self._text("args", argument) for argument in entry.get("args", ())]
        self.cwd = os.path.expanduser(self._text("cwd", entry.get("cwd", "")))
        self.url = self._text("url", entry.get("url", "")).strip()
        self.variables, self.headers = self._values("env"), self._values("headers")
        oauth = entry["oauth"] if isinstance(entry.get("oauth"), dict) else {}
        self.oauth = {
            key: self._text(f"oauth.{key}", value) if isinstance(value, str) else value
            for key, value in oauth.items()
        }
        if self.cwd and not os.path.isabs(self.cwd):
            raise SettingsError(
                f"{self.key}.cwd must be an absolute path. For the project, write ${{project}}."
            )
        self.program = None if "url" in entry else self._find_program()
        env.policy.enforce("mcp", name, *self._aliases())

    def _text(self, key: str, value: object) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        for variable in re.findall(r"\$\{(\w+)", text):
            self._filled[variable] = os.environ.get(variable, "")
        return self._env.expand(text, f"{self.key}.{key}")

    def _values(self, key: str) -> dict[str, str]:
        given = self.entry.get(key, {}).items()
        return {n: self._text(f"{key}.{n}", value) for n, value in given if value is not None}

    def _find_program(self) -> str | None:
        from shutil import which

        if os.path.dirname(self.command):
            file = os.path.join(self.cwd, self.command)
            return os.path.normpath(file) if os.path.isabs(file) and os.path.isfile(file) else None
        return which(self.command, path=self.variables.get("PATH"))

    def _aliases(self) -> Iterable[str]:
        if "url" not in self.entry:
            return aliases.of_command(self.command, self.program, self.args, self.cwd)
        if names := aliases.of_url(self.url):
            return names
        raise SettingsError(f"{self.key}.url is not an http or https address. Correct it.")

    def _code(self) -> Iterator[str]:
        """The files and folders that an upgrade of the server changes."""
        if self.program:
            yield self.program
        for file in (os.path.join(self.cwd, argument) for argument in self.args):
            if file.endswith(_SCRIPTS) or (os.path.isfile(file) and os.access(file, os.X_OK)):
                yield file
        if self.program and "-m" in self.args:
            # Installing a version renames a folder in the interpreter's site-packages.
            root = Path(self.program).parent.parent
            for pattern in ("lib/python*/site-packages", "Lib/site-packages"):
                yield from map(str, sorted(root.glob(pattern)))

    @property
    def uses_oauth(self) -> bool:
        """A server that is given a credential of another kind is sent no other."""
        has_own = "authorization" in map(str.lower, self.headers) or "@" in urlsplit(self.url)[1]
        return bool(self.url) and self.entry.get("oauth") is not False and not has_own

    def fingerprint(self) -> str:
        """Changes with the configuration, and when the program or its script is replaced."""
        stamps = []
        for file in filter(os.path.isabs, self._code()):
            with suppress(OSError, ValueError):
                status = os.stat(file)
                stamps.append((os.path.realpath(file), status.st_mtime_ns, status.st_size))
        local = (self.command, self.args, self.cwd, self.variables, stamps)
        remote = (self.url, self.headers, self.oauth, self.entry.get("type"))
        return digest(local, remote, self.entry.get("start_timeout"))

    def _stray_words(self) -> list[str]:
        words = self.command.split()
        return words if "=" in self.command else words[1:]

    def masked(self, text: str) -> str:
        filled = {name: value for name, value in self._filled.items() if not os.path.exists(value)}
        secrets = {
            *masking.in_values({**filled, **self.variables, **self.headers}),
            *masking.in_values({"secret": self.oauth.get("client_secret", "")}),
            *masking.in_arguments([*self._stray_words(), *self.args]),
            *masking.in_url(self.url),
        }
        return masking.masked(text, secrets)
