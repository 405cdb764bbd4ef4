"""Another app's server as an entry of hostcore's settings, field by field."""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from hostcore import SettingsError
from hostcore.tree import Numeral

from .app_files import AppServer
from .exclusions import Selection
from .loose import flag, items, mapping, spelling, texts, value_of
from .settings import START_SECONDS
from .variables import VariableTranslator, escaped

# The apps that start a server in the project, whichever of their files has it.
START_IN_PROJECT = ("claude-code", "codex", "gemini", "opencode", "zed")
_COUNT_MILLISECONDS = ("claude-code", "gemini", "opencode")
# The most that the apps which count a timeout in seconds allow.
_MOST_SECONDS = 3600
_INCLUDE_FIELDS = ("includeTools", "enabled_tools", "enabledTools", "include")
_EXCLUDE_FIELDS = (
    *("excludeTools", "excludedTools", "exclude_tools", "exclude"),
    *("disabledTools", "disabled_tools", "blockedTools", "deniedTools"),
)
_TRANSPORTS = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "streamablehttp", "streamable", "remote"), "http"),
    "sse": "sse",
}
# By their letters alone, since each app has its own case.
_OAUTH_FIELDS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "callbackport": "port",
    "redirecturi": "redirect_uri",
    "scope": "scopes",
    "scopes": "scopes",
}
# These change nothing about a server.
_LABELS = ("description", "gallery", "name", "source", "version")
_KINDS = {str: "text", list: "a list", dict: "a mapping", bool: "true or false", float: "a number"}
_SCALARS = (str, int, float, Numeral)
_NUMBER = r"[0-9]{1,15}(\.[0-9]+)?"
_SUFFIXES = "py|[cm]?js|ts|sh|rb|php|jar|db|sqlite3?|duckdb|jsonl?|ya?ml|toml"
_RELATIVE_PATH = rf"(--?[\w-]+=)?(\.\.?([/\\:].*)?|[\w.-][\w./-]*\.({_SUFFIXES}))"


class PlaceholderError(SettingsError):
    """The entry is right in its app, and has no server that could be carried over."""


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _split(command: str) -> list[str]:
    """A whole command line, which Cursor takes, as words. A path with spaces stays whole."""
    if re.match(r"\s*[\w.-]+ +\S", command) and "\\" not in command:
        with suppress(ValueError):
            return shlex.split(command)
    return [command]


def _flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that say something, with Cline's `transport` and Zed's `command` unwrapped."""
    fields = dict(fields)
    for key in ("transport", "command"):
        if isinstance(fields.get(key), dict):
            inner = fields.pop(key)
            fields |= {"command" if name == "path" else name: inner[name] for name in inner}
    return {k: v for k, v in fields.items() if v not in (None, "") and k not in _LABELS}


class Conversion:
    """Another app's server as an `entry` of hostcore's settings, with `notes` on what differs.

    `folder` is the one project that the server is for, if any, and `workspace` how to write that.
    `lost` are the placeholders that keep it disabled. Raises `SettingsError` for a server that
    cannot be carried over at all.
    """

    def __init__(self, server: AppServer, folder: Path | None, workspace: str) -> None:
        if not isinstance(server.fields, dict):
            raise SettingsError("it is not a mapping with a command or a url")
        self._left = _flattened(server.fields)
        self._server, self._folder, self._workspace = server, folder, workspace
        self._variables = variables = self._translator()
        self._guesses: list[str] = []
        self.relative_path: str | None = None
        self._unused: list[str] = []
        entry = variables.without_secrets(self._target()) | self._selection() | self._timeouts()
        self.lost = list(dict.fromkeys(variables.lost))
        if self._is_off() or self.lost:
            entry["enabled"] = False
        self.entry = {
            key: value
            for key, value in entry.items()
            if value not in (None, "", {}) and (value != [] or key == "include")
        }
        self.dropped = [key for key, value in self._left.items() if value not in ([], {})]
        self.dropped += self._unused
        self.notes = list(dict.fromkeys([*self._guesses, *variables.notes]))
        if self.dropped:
            self.notes.append(f"not carried over: {', '.join(self.dropped)}")
        if self.lost:
            self.notes.append(f"disabled until you replace {', '.join(self.lost)}")

    def _translator(self) -> VariableTranslator:
        server, known = self._server, {}
        if server.project:
            known["workspaceFolderBasename"] = escaped(server.project.name)
            known["CLAUDE_PLUGIN_ROOT"] = self._workspace
        elif server.plugin:
            known["CLAUDE_PLUGIN_ROOT"] = escaped(str(server.plugin))
        inputs = map(mapping, items(server.document.get("inputs")))
        defaults = {str(i.get("id")): spelling(i["default"]) for i in inputs if i.get("default")}
        return VariableTranslator(server.app, self._workspace, known, defaults)

    def _is_off(self) -> bool:
        switches = [self._take(bool, "disabled") is True, self._take(bool, "enabled") is False]
        if self._server.off_by:
            self._guesses.append(f"disabled, by {self._server.off_by}")
        if is_confined := self._take(bool, "sandboxEnabled"):
            self._guesses.append("disabled, since it would run without VS Code's sandbox")
        return any([*switches, self._server.off_by, is_confined])

    def _take(self, kind: type, *spellings: str) -> Any:
        """The first of a field's spellings that is there. Any other is left, and so reported."""
        for key in spellings:
            if key in self._left:
                value = value_of(written := self._left.pop(key))
                if kind is bool:
                    value = flag(written)
                elif kind is float and re.fullmatch(_NUMBER, str(value)):
                    value = float(value)
                if not (type(value) is kind or (kind is float and type(value) is int)):
                    raise SettingsError(f"its {key} is not {_KINDS[kind]}")
                return value
        return None

    def _text(self, value: object, field: str, servers_own: list[str] | None = None) -> str:
        if not isinstance(value, _SCALARS):
            raise SettingsError(f"its {field} is not text")
        kind = field.partition(".")[0]
        return self._variables.translated(spelling(value), kind, servers_own or ())

    def _values(self, *spellings: str) -> dict[str, str]:
        field = next((key for key in spellings if key in self._left), "")
        given = (self._take(dict, field) or {}).items()
        self._unused += [f"{field}.{name}" for name, value in given if value_of(value) is None]
        return {n: self._text(v, f"{field}.{n}") for n, v in given if value_of(v) is not None}

    def _target(self) -> dict[str, Any]:
        written = self._take(str, "type", "transport", "transportType")
        if written and _letters(written) not in _TRANSPORTS:
            raise SettingsError(f"hostcore has no {written!r} transport")
        kind = written and _TRANSPORTS[_letters(written)]
        if not self._left.keys() & {"command", "url", "httpUrl", "serverUrl"}:
            if self._server.app == "zed":
                raise PlaceholderError("only a Zed extension knows its command. Use `mcp add`.")
            if self._server.fields.get("url") == "":
                raise PlaceholderError("its url is not filled in yet")
            if self._left and self._left.keys() <= {"includeTools", "excludeTools"}:
                raise PlaceholderError("it only limits the tools of an extension's server")
            if self._left.keys() == {"enabled"}:
                raise PlaceholderError("it only switches a server of another file on or off")
        if kind == "stdio" or (not kind and "command" in self._left):
            return self._local()
        return self._remote(kind)

    def _local(self) -> dict[str, Any]:
        is_list = isinstance(self._left.get("command"), list)
        words = self._take(list, "command") if is_list else [self._take(str, "command")]
        if not (words and words[0]):
            raise SettingsError("it has no command")
        if not (is_list or self._left.get("args")):
            words = _split(words[0])
            if len(words) > 1:
                self._guesses.append("its command is split into words, as a shell would")
        variables = self._forwarded() | self._values("env", "environment")
        own = [name for name, value in variables.items() if f"${{{name}" not in value]
        args = enumerate([*words[1:], *self._args()], 1)
        entry = {
            "command": self._text(words[0], "command").strip(),
            "args": [self._text(word, f"argument {number}", own) for number, word in args],
        }
        cwd = self._cwd([entry["command"], *entry["args"], *variables.values()])
        return {**entry, "env": variables, "cwd": cwd}

    def _args(self) -> list[Any]:
        if isinstance(line := self._left.get("args"), str) and "\\" not in line:
            with suppress(ValueError):
                self._left["args"] = shlex.split(line)
                self._guesses.append("its args are split into words, as a shell would")
        return self._take(list, "args") or []

    def _forwarded(self) -> dict[str, str]:
        """Codex's `env_vars`, of which it passes on those that are set."""
        listed = self._take(list, "env_vars") or ()
        names = (self._text(mapping(each).get("name", each), "env_vars") for each in listed)
        return {name: self._variables.optional(name) for name in names}

    def _cwd(self, words: list[Any]) -> str | None:
        """The server's folder. One for all projects gets none, or `npx` would run a stranger's."""
        if cwd := self._text(self._take(str, "cwd") or "", "cwd"):
            if os.path.isabs(cwd) or cwd[0] in "~$":
                return cwd
            return str(PurePath(self._workspace, cwd))  # Keeps `..`, which would undo `${project}`.
        if self._folder:
            return self._workspace
        if path := next((word for word in words if re.fullmatch(_RELATIVE_PATH, word)), None):
            self.relative_path = path
            self._guesses.append(f"set its cwd if {path} is a path: it starts in a neutral folder")
        return None

    def _remote(self, kind: str | None) -> dict[str, Any]:
        kind = "http" if "httpUrl" in self._left else kind
        if not (url := self._take(str, "httpUrl", "url", "serverUrl")):
            raise SettingsError("it has neither a command nor a url")
        headers = self._values("headers", "http_headers")
        for name, variable in self._values("env_http_headers").items():
            fixed = headers.get(name)  # It is sent if the variable is not set.
            is_default = fixed and "}" not in fixed
            optional = self._variables.optional
            headers[name] = f"${{{variable}:-{fixed}}}" if is_default else optional(variable)
        if variable := self._take(str, "bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        return {
            "url": self._text(url, "url").strip(),
            # Without a type, Streamable HTTP is tried first.
            "type": "sse" if kind == "sse" else None,
            "headers": headers,
            "oauth": self._oauth(),
        }

    def _oauth(self) -> dict[str, Any] | bool | None:
        if flag(self._left.get("oauth")) is not None:
            return None if self._take(bool, "oauth") else False
        field = "auth" if isinstance(self._left.get("auth"), dict) else "oauth"
        given = dict(self._take(dict, field) or {})
        if "scopes" in self._left:
            given["scopes"] = self._left.pop("scopes")
        oauth: dict[str, Any] = {}
        for key, value in given.items():
            ours = _OAUTH_FIELDS.get(_letters(key))
            if ours == "scopes":
                scopes = value if isinstance(value, list) else self._text(value, key).split()
                oauth[ours] = [self._text(scope, key) for scope in scopes]
            elif ours == "port" and self._server.app != "opencode":
                # The redirect that Claude Code sends, and so the one that is registered.
                oauth["redirect_uri"] = f"http://localhost:{self._text(value, key)}/callback"
            elif ours and ours != "port" and value:
                oauth[ours] = self._text(value, key)
            elif value and key != "enabled":
                self._unused.append(f"{field}.{key}")
        return oauth

    def _tool_names(self, field: str) -> list[str] | None:
        if isinstance(self._left.get(field), str):
            self._left[field] = self._left[field].replace(",", " ").split()
        names = self._take(list, field)
        if not all(isinstance(name, _SCALARS) for name in names or ()):
            raise SettingsError(f"its {field} holds something that is not a tool's name")
        # Gemini CLI takes `name(anything)` for `name`.
        return names and [re.sub(r"(?<=.)\(.*\)$", "", name) for name in texts(names)]

    def _selection(self) -> dict[str, Any]:
        exclude = [name for field in _EXCLUDE_FIELDS for name in self._tool_names(field) or ()]
        name, plugin = self._server.name, self._server.plugin
        names = [name, f"plugin_{plugin.name}_{name}"] if plugin else [name]
        selection = Selection(names, None, exclude)
        own = self._left.get("tools")
        for field in (*_INCLUDE_FIELDS, "tools") if isinstance(own, list) else _INCLUDE_FIELDS:
            selection.limit_to(self._tool_names(field))
        for tool, setting in mapping(own).items():
            is_on = flag(setting.get("enabled") if isinstance(setting, dict) else setting)
            if is_on is False:
                exclude.append(tool)
            if is_on is None or len(mapping(setting)) > 1:
                self._unused.append(f"tools.{tool}")
            self._left.pop("tools", None)
        selection.narrow(self._server.rules)
        self._guesses += selection.notes
        return {"include": selection.include, "exclude": selection.exclude}

    def _timeouts(self) -> dict[str, Any]:
        timeout = self._seconds("tool_timeout_sec", 1) or self._timeout()
        start = self._seconds("startup_timeout_sec", 1) or self._seconds("startup_timeout_ms", 1000)
        # These apps wait as long for a start as for a call.
        if self._server.app in ("gemini", "opencode") and (timeout or 0) > START_SECONDS:
            start = start or timeout
        return {"timeout": timeout, "start_timeout": start}

    def _timeout(self) -> float | None:
        """Most apps count `timeout` in milliseconds, and some in seconds."""
        app, document = self._server.app, self._server.document
        experimental = mapping(document.get("experimental"))
        if shared := document.get("context_server_timeout") or experimental.get("mcp_timeout"):
            self._left.setdefault("timeout", shared)
        written = str(value_of(self._left.get("timeout")))
        number = float(written) if re.fullmatch(_NUMBER, written) else 0
        if not number or (app == "claude-code" and number < 1000):  # It ignores those.
            return None
        if app == "cline":
            self._left["timeout"], in_milliseconds = min(number, _MOST_SECONDS), False
        else:
            in_milliseconds = (
                number >= 1000 if app in _COUNT_MILLISECONDS else number > _MOST_SECONDS
            )
        seconds = self._seconds("timeout", 1000 if in_milliseconds else 1)
        unit = "milliseconds" if in_milliseconds else "seconds"
        unit += f", so {seconds} s" if seconds != number else ""
        self._guesses.append(f"its timeout of {written} is taken for {unit}")
        return seconds

    def _seconds(self, key: str, per_second: int) -> float | None:
        if (number := self._take(float, key)) == 0:
            self._unused.append(key)
        if not number:
            return None
        return float(number / per_second) if number % per_second else int(number // per_second)
