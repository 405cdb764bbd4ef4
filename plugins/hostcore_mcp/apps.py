"""Other apps' MCP configuration: where it lies, reading it, and pointing it at hostcore."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from shutil import which
from typing import Any, Literal, NamedTuple, TypeAlias

from hostcore import FileError, SettingsError, formats
from hostcore.files import inside, read_text
from hostcore.paths import absolute

_PROJECT_FILES = {
    "claude-code": [".mcp.json"],
    "cursor": [".cursor/mcp.json"],
    "vscode": [".vscode/mcp.json"],
    "codex": [".codex/config.toml"],
    "gemini": [".gemini/settings.json"],
    "opencode": ["opencode.json", "opencode.jsonc"],
}
Dialect: TypeAlias = Literal["common", "codex", "gemini"]
_TOP_KEYS = ("mcpServers", "servers", "mcp_servers", "mcp")
_GEMINI_FIELDS = {"httpUrl", "includeTools", "excludeTools", "trust"}
_GEMINI_OPTIONS = {"allowed", "excluded", "serverCommand"}
# `~/.claude.json` also holds the app's history.
_LARGEST_FILE = 128 * 1024 * 1024
_REFERENCE = re.compile(
    r"\$?\{(\w+):(?!-)([^{}]*)\}|\$\{(\w+|/)(?::-[^{}]*)?\}|\$([A-Za-z_]\w*)|%(\w+)%"
)
_WORKSPACE = ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR")
_TRANSPORTS = {
    **dict.fromkeys(("stdio", "local", "remote")),
    **dict.fromkeys(("http", "streamable-http", "streamableHttp", "streamable_http"), "http"),
    "sse": "sse",
}
_OAUTH_FIELDS = {
    "clientId": "client_id",
    "clientSecret": "client_secret",
    "callbackPort": "port",
    "scope": "scopes",
    "scopes": "scopes",
}
_KINDS = {str: "text", list: "a list", dict: "a mapping", bool: "true or false", float: "a number"}
_SCALARS = (str, int, float)
_PROJECT_RUNNERS = ("npm", "pnpm", "yarn", "bun", "uv", "poetry", "cargo")
_PLATFORM_FOLDERS = ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"]


def user_files() -> dict[str, list[Path]]:
    """Where each app keeps the servers for all projects."""
    from platformdirs import user_config_path

    home, desktop = Path.home(), user_config_path(roaming=True)
    xdg = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    return {
        "claude-code": [home / ".claude.json"],
        "claude-desktop": [desktop / "Claude/claude_desktop_config.json"],
        "codex": [Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml"],
        "cursor": [home / ".cursor/mcp.json"],
        "gemini": [home / ".gemini/settings.json"],
        "opencode": [xdg / "opencode/opencode.json", xdg / "opencode/opencode.jsonc"],
        "vscode": [desktop / "Code/User/mcp.json"],
    }


def config_files(project: Path) -> Iterator[tuple[str, Path]]:
    """Each app's files that exist: the user's, and those of `project`."""
    for app, users in user_files().items():
        own = (project / name for name in _PROJECT_FILES.get(app, ()))
        for file in dict.fromkeys([*users, *(file for file in own if inside(file, project))]):
            if os.path.isfile(file):
                yield app, file


def project_of(file: Path) -> Path | None:
    """The folder that a file speaks for, if it lies where an app looks in a project."""
    for names in _PROJECT_FILES.values():
        for name in filter(file.match, names):
            if not any(file in files for files in user_files().values()):
                return file.parents[name.count("/")]
    return None


class AppServer(NamedTuple):
    """A server as its app has it. `is_off` if a list elsewhere in the file disables it.

    `project` is set if the file has it for that one project.
    """

    name: str
    fields: Any
    dialect: Dialect
    is_off: bool
    project: Path | None


class NoServersError(FileError):
    """The file is readable, and is not about MCP servers."""


def servers_in(file: Path, project: Path) -> list[AppServer]:
    """The servers in an app's file, with those that it has for `project` alone."""
    document = _parsed(file)
    own = _mapping(_mapping(document.get("projects")).get(str(project)))
    inner = _mapping(document.get("mcp"))
    options = inner if inner.keys() <= _GEMINI_OPTIONS and not _mapping_inside(inner) else {}
    groups = {key: document[key] for key in _TOP_KEYS if document.get(key) is not None}
    if options:
        del groups["mcp"]
    elif _mapping_inside(servers := _mapping(inner.get("servers"))) and "command" not in servers:
        groups["mcp"] = servers  # VS Code's settings.json
    off = _names(options.get("excluded")) + _names(own.get("disabledMcpServers"))
    found: dict[str, AppServer] = {}
    for key, group in [*groups.items(), ("projects", _mapping(own.get("mcpServers")))]:
        if not isinstance(group, dict):
            raise FileError(file, f"has no servers by name under {key!r}. Make that a mapping.")
        for name, fields in group.items():
            if name in found and found[name].fields != fields and key != "projects":
                raise FileError(file, f"describes the server {name!r} twice. Keep one.")
            is_barred = "allowed" in options and name not in _names(options["allowed"])
            found[name] = AppServer(
                name,
                fields,
                _dialect(file, key, fields),
                is_barred or name in off,
                project if key == "projects" else None,
            )
    if not found:
        keys = ", ".join(_TOP_KEYS)
        raise NoServersError(file, f"has no MCP servers under any of {keys}. Name another file.")
    return list(found.values())


def _parsed(file: Path) -> dict[str, Any]:
    text = read_text(file, _LARGEST_FILE)
    if text is None:
        raise FileError(file, "does not exist. `hostcore mcp import` alone lists those that do.")
    if file.suffix.lower() == ".toml":
        import tomllib

        try:
            return tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise FileError(file, f"is not valid TOML ({error}). Correct it.") from None
    try:
        is_yaml = file.suffix.lower() in (".yaml", ".yml")
        return formats.parse_mapping(text, file if is_yaml else "servers.json")
    except FileError as error:
        raise FileError(file, error.reason, error.line) from None


def _dialect(file: Path, key: str, fields: object) -> Dialect:
    if key == "mcp_servers" and file.suffix.lower() == ".toml":
        return "codex"
    is_gemini = file.name == "settings.json" or _mapping(fields).keys() & _GEMINI_FIELDS
    return "gemini" if key == "mcpServers" and is_gemini else "common"


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _mapping_inside(mapping: dict[str, Any]) -> bool:
    return any(isinstance(value, dict) for value in mapping.values())


def _names(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


class VariableTranslator:
    """A translator from an app's way of writing a variable to hostcore's.

    `notes` gathers what the user must do, and `lost` what has no counterpart.
    """

    def __init__(self, dialect: Dialect, workspace: str) -> None:
        self.notes: list[str] = []
        self.lost: list[str] = []
        self._dialect = dialect
        self._fixed = {
            **dict.fromkeys(_WORKSPACE, workspace),
            **dict.fromkeys(("/", "pathSeparator"), os.sep),
            "userHome": "${USERPROFILE}" if os.name == "nt" else "${HOME}",
        }

    def translated(self, text: str) -> str:
        if self._dialect == "codex":
            return text.replace("${", "$${")
        return _REFERENCE.sub(self._reference, text)

    def _reference(self, match: re.Match[str]) -> str:
        kind, argument, braced, bare, percent = match.groups()
        if braced == "workspaceFolderBasename":
            self.lost.append(match[0])
        elif braced:
            return self._fixed.get(braced, match[0])
        elif self._dialect == "gemini" and (name := bare or (os.name == "nt" and percent)):
            return f"${{{name}}}"
        elif kind == "env":
            return f"${{{argument}}}"
        elif kind == "input" and match[0][0] == "$":
            name = re.sub(r"\W|^(?=\d)", "_", argument, flags=re.ASCII).upper()
            self.notes.append(f"set the variable {name}, which stands for the input {argument!r}")
            return f"${{{name}}}"
        elif kind == "file" or (kind and match[0][0] == "$"):
            self.lost.append(match[0])
        return match[0]


def _split(command: str) -> list[str]:
    """A whole command line, which Cursor takes, as words. A path with spaces stays whole."""
    if re.match(r"\s*[\w.-]+ +\S", command) and "\\" not in command:
        with suppress(ValueError):
            return shlex.split(command)
    return [command]


class Conversion:
    """Another app's server as an `entry` of hostcore's settings, with `notes` on what is left out.

    `folder` is the project that the file belongs to, if any, and `workspace` how to write that.
    Raises `SettingsError` for a server that cannot be carried over at all.
    """

    def __init__(self, server: AppServer, folder: Path | None, workspace: str) -> None:
        if not isinstance(server.fields, dict):
            raise SettingsError("it is not a mapping with a command or a url")
        self._left = {key: value for key, value in server.fields.items() if value is not None}
        self._variables = variables = VariableTranslator(server.dialect, workspace)
        self._folder, self._workspace = folder, workspace
        kind = self._take(str, "type", "transport")
        if kind and kind not in _TRANSPORTS:
            raise SettingsError(f"hostcore has no {kind!r} transport")
        is_remote = kind not in ("stdio", "local") if kind else "command" not in self._left
        entry = self._remote(_TRANSPORTS.get(kind)) if is_remote else self._local()
        entry |= self._limits()
        is_off = {self._take(bool, "disabled") is True, self._take(bool, "enabled") is False}
        if any(is_off) or server.is_off or variables.lost:
            entry["enabled"] = False
        self.entry = {
            key: value
            for key, value in entry.items()
            if value not in (None, "", {}) and (value != [] or key == "include")
        }
        self.dropped = [key for key, value in self._left.items() if value not in ("", [], {})]
        self.notes = list(dict.fromkeys(variables.notes))
        if self.dropped:
            self.notes.append(f"not carried over: {', '.join(self.dropped)}")
        if variables.lost:
            self.notes.append(f"disabled until you replace {', '.join(variables.lost)}")

    def _take(self, kind: type, *spellings: str) -> Any:
        """The first of a field's spellings that is there. Any other is left, and so reported."""
        for key in spellings:
            if key in self._left:
                value = self._left.pop(key)
                if not (type(value) is kind or (kind is float and type(value) is int)):
                    raise SettingsError(f"its {key} is not {_KINDS[kind]}")
                return value
        return None

    def _text(self, value: object, field: str) -> str:
        if not isinstance(value, _SCALARS):
            raise SettingsError(f"its {field} holds something that is not text")
        return self._variables.translated(str(value).lower() if type(value) is bool else str(value))

    def _values(self, *spellings: str) -> dict[str, str]:
        given = (self._take(dict, *spellings) or {}).items()
        return {name: self._text(value, name) for name, value in given if value is not None}

    def _local(self) -> dict[str, Any]:
        is_list = isinstance(self._left.get("command"), list)
        words = self._take(list, "command") if is_list else [self._take(str, "command")]
        if not (words and words[0]):
            raise SettingsError("it has no command")
        if not (is_list or self._left.get("args")):
            words = _split(words[0])
        command, *args = (self._text(w, "args") for w in words + (self._take(list, "args") or []))
        forwarded = [self._text(name, "env_vars") for name in self._take(list, "env_vars") or ()]
        variables = {name: f"${{{name}}}" for name in forwarded}
        return {
            "command": command.strip(),
            "args": args,
            "env": variables | self._values("env", "environment"),
            "cwd": self._cwd(command, args),
        }

    def _cwd(self, command: str, args: list[str]) -> str | None:
        """The server's folder. Unlike the apps, hostcore gives the project only if it is needed."""
        if cwd := self._text(self._take(str, "cwd") or "", "cwd"):
            if os.path.isabs(cwd) or cwd[0] in "~$":
                return cwd
            return os.path.normpath(os.path.join(self._workspace, cwd))
        # The path in `--directory=server` and in `./data:/data` counts too.
        paths = [re.sub(r"^--?[\w-]+=|:.*", "", word) for word in args]
        paths += [command] if os.path.dirname(command) else []
        relative = (path for path in paths if path and not os.path.isabs(path))
        # `npm run` and `uv run` look for what they run in their folder.
        is_run = args[:1] == ["run"] and Path(command).stem in _PROJECT_RUNNERS
        if self._folder and (is_run or any(os.path.exists(self._folder / p) for p in relative)):
            return self._workspace
        return None

    def _remote(self, kind: str | None) -> dict[str, Any]:
        kind = "http" if "httpUrl" in self._left else kind
        if not (url := self._take(str, "httpUrl", "url", "serverUrl")):
            raise SettingsError("it has neither a command nor a url")
        headers = self._values("headers", "http_headers")
        headers |= {name: f"${{{var}}}" for name, var in self._values("env_http_headers").items()}
        if variable := self._take(str, "bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        return {
            "url": self._text(url, "url"),
            # Without a type, Streamable HTTP is tried first.
            "type": "sse" if kind == "sse" else None,
            "headers": headers,
            "oauth": self._oauth(),
        }

    def _oauth(self) -> dict[str, Any] | bool | None:
        if isinstance(self._left.get("oauth"), bool):
            return None if self._left.pop("oauth") else False
        oauth: dict[str, Any] = {}
        for key, value in (self._take(dict, "oauth") or {}).items():
            ours = _OAUTH_FIELDS.get(key)
            if ours == "scopes":
                scopes = value if isinstance(value, list) else self._text(value, key).split()
                oauth[ours] = [self._text(scope, key) for scope in scopes]
            elif ours:
                oauth[ours] = value if ours == "port" else self._text(value, key)
            else:
                self._left[f"oauth.{key}"] = value
        return oauth

    def _limits(self) -> dict[str, Any]:
        # Most apps count `timeout` in milliseconds and some in seconds, so a small one is unclear.
        timeout = self._left.get("timeout")
        is_clear = isinstance(timeout, int | float) and timeout >= 1000
        return {
            "include": self._take(list, "includeTools", "enabled_tools", "include"),
            "exclude": self._take(
                list, "excludeTools", "disabled_tools", "disabledTools", "exclude"
            ),
            "timeout": self._take(float, "tool_timeout_sec")
            or (self._seconds("timeout") if is_clear else None),
            "start_timeout": self._take(float, "startup_timeout_sec")
            or self._seconds("startup_timeout_ms"),
        }

    def _seconds(self, key: str) -> float | None:
        milliseconds = self._take(float, key)
        if not milliseconds:
            return None
        return float(milliseconds / 1000) if milliseconds % 1000 else int(milliseconds // 1000)


def serve_entry(app: str, settings: object) -> dict[str, Any]:
    """The configuration that makes `app` start `hostcore serve`, for the servers in `settings`."""
    # Apps started from a desktop have neither the shell's PATH nor its variables.
    script = which("hostcore", path=sysconfig.get_path("scripts"))
    command, *args = [*([script] if script else [sys.executable, "-P", "-m", "hostcore"]), "serve"]
    names = ["HOSTCORE_HOME"] if os.environ.get("HOSTCORE_HOME") else _PLATFORM_FOLDERS
    variables = {name: str(absolute(os.environ[name])) for name in names if os.environ.get(name)}
    if app == "cursor":  # It does not promise to start a server in the project.
        args[-1:-1] = ["-C", "${workspaceFolder}"]
    entry: dict[str, Any] = {"command": command, "args": args, "env": variables}
    top = {"vscode": "servers", "codex": "mcp_servers", "opencode": "mcp"}.get(app, "mcpServers")
    if app == "opencode":
        entry = {"type": "local", "command": [command, *args], "environment": variables}
    elif app in ("vscode", "claude-code", "cursor"):
        entry = {"type": "stdio", **entry}
    elif app == "codex":
        entry["required"] = True  # Otherwise it waits one second, and begins without our tools.
        named = set(re.findall(r"(?<!\$)\$\{(\w+)", json.dumps(settings)))
        entry["env_vars"] = sorted(named - {"project"})  # It passes on no others.
    return {top: {"hostcore": {key: value for key, value in entry.items() if value}}}


def as_text(configuration: dict[str, Any]) -> str:
    if "mcp_servers" not in configuration:
        return json.dumps(configuration, indent=2, ensure_ascii=False)
    fields = configuration["mcp_servers"]["hostcore"].items()
    return "\n".join(["[mcp_servers.hostcore]", *(f"{k} = {_toml(v)}" for k, v in fields)])


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
