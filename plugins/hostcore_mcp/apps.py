"""Other apps' MCP configuration: where it lies, reading it, and pointing it at hostcore."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from shutil import which
from typing import Any, Literal, NamedTuple, TypeAlias

from hostcore import FileError, SettingsError, formats
from hostcore.files import inside, read_text
from hostcore.paths import absolute
from hostcore.tree import Numeral

from .exclusions import RuleList, Selection, rules_in

_PROJECT_FILES = {
    "claude-code": [".mcp.json"],
    "cursor": [".cursor/mcp.json"],
    "vscode": [".vscode/mcp.json"],
    "codex": [".codex/config.toml"],
    "gemini": [".gemini/settings.json"],
    "opencode": ["opencode.json", "opencode.jsonc"],
}
# Where an app has rules about tools, beside the files with its servers: the user's, a project's.
_RULE_FILES = {
    "claude-code": (
        [".claude/settings.json"],
        [".claude/settings.json", ".claude/settings.local.json"],
    ),
    "cursor": ([".cursor/cli-config.json"], [".cursor/cli.json"]),
}
_COUNT_MILLISECONDS = ("claude-code", "gemini", "opencode")
# The most that the apps which count a timeout in seconds allow.
_MOST_SECONDS = 3600
_INCLUDE_FIELDS = ("includeTools", "enabled_tools", "enabledTools", "include")
_EXCLUDE_FIELDS = (
    *("excludeTools", "excludedTools", "exclude_tools", "exclude"),
    *("disabledTools", "disabled_tools", "blockedTools", "deniedTools"),
)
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
_SCALARS = (str, int, float, Numeral)
_UNUSUAL_TOML_INTEGER = r"(?<=[=\[,\s])(0[xob]\w+|\+[\d_]+|-0|-?\d+_[\d_]+)(?=[\s,\]}#]|\Z)"
# What runs it on this machine, as `ssh` and `docker` do not.
_LOCAL_LAUNCHER = re.compile(r"hostcore|python\w*|py|uvx?|pipx|poetry|env|cmd")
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


def app_of(file: Path) -> str | None:
    """The app that looks for a file in that place."""
    for app, users in user_files().items():
        if file in users or any(map(file.match, _PROJECT_FILES.get(app, ()))):
            return app
    return None


def rules_beside(file: Path, project: Path) -> list[RuleList]:
    """The rules about tools in the other files that the app of `file` reads in `project`."""
    app = app_of(file) or ""
    users, projects = _RULE_FILES.get(app, ((), ()))
    files = [*(Path.home() / name for name in users), *(project / name for name in projects)]
    if app in ("gemini", "opencode"):
        files += [other for owner, other in config_files(project) if owner == app]
    others = [other for other in dict.fromkeys(files) if other != file and os.path.isfile(other)]
    return [rules for other in others for rules in rules_in(_parsed(other), str(other))]


def left_in(file: Path, project: Path) -> list[str]:
    """What a file says about servers that `servers_in` passes over."""
    document, notes = _parsed(file), []
    for folder, settings in _mapping(document.get("projects")).items():
        names = ", ".join(_mapping(_mapping(settings).get("mcpServers")))
        if names and folder != str(project):
            notes.append(f"Not taken, since they are for {folder}: {names}. Import it from there.")
    if "mcpServerCommand" in document or "serverCommand" in _mapping(document.get("mcp")):
        notes.append("Not taken: the server in `serverCommand`. Add it with `hostcore mcp add`.")
    return notes


class AppServer(NamedTuple):
    """A server as its app has it. `is_off` if a list elsewhere in the file disables it.

    `project` is set if the file has it for that one project, and `app` if the file's place tells.
    """

    name: str
    fields: Any
    dialect: Dialect
    is_off: bool
    project: Path | None
    app: str | None = None
    rules: Sequence[RuleList] = ()


class NoServersError(FileError):
    """The file is readable, and is not about MCP servers."""


def servers_in(file: Path, project: Path) -> list[AppServer]:
    """The servers in an app's file, with those that it has for `project` alone."""
    document = _parsed(file)
    own = _mapping(_mapping(document.get("projects")).get(str(project)))
    inner = _mapping(document.get("mcp"))
    options = inner if inner.keys() & _GEMINI_OPTIONS and not _mapping_inside(inner) else {}
    groups = {key: document[key] for key in _TOP_KEYS if document.get(key) is not None}
    if options:
        del groups["mcp"]
    elif _mapping_inside(servers := _mapping(inner.get("servers"))) and "command" not in servers:
        groups["mcp"] = servers  # VS Code's settings.json
    off = _names(options.get("excluded")) + _names(own.get("disabledMcpServers"))
    off += _names(document.get("excludeMCPServers"))
    allowed = options.get("allowed", document.get("allowMCPServers"))
    app, rules = app_of(file), rules_in(document)
    found: dict[str, AppServer] = {}
    for key, group in [*groups.items(), ("projects", _mapping(own.get("mcpServers")))]:
        if not isinstance(group, dict):
            raise FileError(file, f"has no servers by name under {key!r}. Make that a mapping.")
        for name, fields in group.items():
            if name in found and found[name].fields != fields and key != "projects":
                raise FileError(file, f"describes the server {name!r} twice. Keep one.")
            is_barred = allowed is not None and name not in _names(allowed)
            found[name] = AppServer(
                name,
                fields,
                _dialect(file, key, fields),
                is_barred or name in off,
                project if key == "projects" else None,
                app,
                rules,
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
            return _toml_as_written(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise FileError(file, f"is not valid TOML ({error}). Correct it.") from None
    try:
        is_yaml = file.suffix.lower() in (".yaml", ".yml")
        return formats.parse_mapping(text, file if is_yaml else "servers.json", numerals=True)
    except FileError as error:
        raise FileError(file, error.reason, error.line) from None


def _toml_as_written(text: str) -> dict[str, Any]:
    """TOML with `Numeral`s. tomllib shows no integer's spelling, so a copy has marks there."""
    import tomllib

    spellings: list[str] = []

    def marked(number: re.Match[str]) -> str:
        spellings.append(number[0])
        return f"{len(spellings) - 1}e0"

    def merged(value: Any, marks: Any) -> Any:
        if isinstance(value, dict):
            return dict(zip(value, merged([*value.values()], [*marks.values()]), strict=True))
        if isinstance(value, list):
            return list(map(merged, value, marks))
        is_marked = type(value) is int and type(marks) is float
        return Numeral(text=spellings[int(marks)], value=value) if is_marked else value

    data = tomllib.loads(text, parse_float=lambda text: Numeral(text=text, value=float(text)))
    marks = re.sub(_UNUSUAL_TOML_INTEGER, marked, text)
    written: dict[str, Any] = merged(data, tomllib.loads(marks)) if spellings else data
    return written


def _dialect(file: Path, key: str, fields: object) -> Dialect:
    if key == "mcp_servers" and file.suffix.lower() == ".toml":
        return "codex"
    is_gemini = file.name == "settings.json" or _mapping(fields).keys() & _GEMINI_FIELDS
    return "gemini" if key == "mcpServers" and is_gemini else "common"


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _mapping_inside(mapping: dict[str, Any]) -> bool:
    return any(isinstance(value, dict) for value in mapping.values())


def _names(value: object) -> list[str]:
    return list(map(_spelling, value)) if isinstance(value, list) else []


def _spelling(value: object) -> str:
    if isinstance(value, Numeral):
        return value.text
    return str(value).lower() if isinstance(value, bool) else str(value)


def _meaning(value: Any) -> Any:
    return value.value if isinstance(value, Numeral) else value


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
            self.notes.append("$NAME is taken for a variable, as Gemini CLI takes it")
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
        self._server, self._folder, self._workspace = server, folder, workspace
        self._guesses: list[str] = []
        self._unused: list[str] = []
        kind = self._take(str, "type", "transport")
        if kind and kind not in _TRANSPORTS:
            raise SettingsError(f"hostcore has no {kind!r} transport")
        is_remote = kind not in ("stdio", "local") if kind else "command" not in self._left
        entry = self._remote(_TRANSPORTS.get(kind)) if is_remote else self._local()
        entry |= self._selection() | self._timeouts()
        is_off = {self._take(bool, "disabled") is True, self._take(bool, "enabled") is False}
        if any(is_off) or server.is_off or variables.lost:
            entry["enabled"] = False
        self.entry = {
            key: value
            for key, value in entry.items()
            if value not in (None, "", {}) and (value != [] or key == "include")
        }
        self.dropped = [key for key, value in self._left.items() if value not in ("", [], {})]
        self.dropped += self._unused
        self.notes = list(dict.fromkeys([*self._guesses, *variables.notes]))
        if self.dropped:
            self.notes.append(f"not carried over: {', '.join(self.dropped)}")
        if variables.lost:
            self.notes.append(f"disabled until you replace {', '.join(variables.lost)}")

    def _take(self, kind: type, *spellings: str) -> Any:
        """The first of a field's spellings that is there. Any other is left, and so reported."""
        for key in spellings:
            if key in self._left:
                value = _meaning(self._left.pop(key))
                if not (type(value) is kind or (kind is float and type(value) is int)):
                    raise SettingsError(f"its {key} is not {_KINDS[kind]}")
                return value
        return None

    def _text(self, value: object, field: str) -> str:
        if not isinstance(value, _SCALARS):
            raise SettingsError(f"its {field} holds something that is not text")
        return self._variables.translated(_spelling(value))

    def _values(self, *spellings: str) -> dict[str, str]:
        field = next((key for key in spellings if key in self._left), "")
        given = (self._take(dict, field) or {}).items()
        self._unused += [f"{field}.{name}" for name, value in given if value is None]
        return {name: self._text(value, name) for name, value in given if value is not None}

    def _local(self) -> dict[str, Any]:
        is_list = isinstance(self._left.get("command"), list)
        words = self._take(list, "command") if is_list else [self._take(str, "command")]
        if not (words and words[0]):
            raise SettingsError("it has no command")
        if not (is_list or self._left.get("args")):
            words = _split(words[0])
            self._guesses += ["its command is split into words, as a shell would"] * (
                len(words) > 1
            )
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
            return str(PurePath(self._workspace, cwd))  # Keeps `..`, which would undo `${project}`.
        # The path in `--directory=server` and in `./data:/data` counts too.
        paths = [re.sub(r"^--?[\w-]+=|:.*", "", word) for word in args]
        paths += [command] if os.path.dirname(command) else []
        relative = (path for path in paths if path and not os.path.isabs(path))
        # `npm run` and `uv run` look for what they run in their folder.
        is_run = args[:1] == ["run"] and Path(command).stem in _PROJECT_RUNNERS
        if self._folder and (is_run or any(os.path.exists(self._folder / p) for p in relative)):
            self._guesses.append("it gets the project as its folder, since it seems to need that")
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
        if isinstance(_meaning(self._left.get("oauth")), bool):
            return None if self._take(bool, "oauth") else False
        oauth: dict[str, Any] = {}
        for key, value in (self._take(dict, "oauth") or {}).items():
            ours = _OAUTH_FIELDS.get(key)
            if ours == "scopes":
                scopes = value if isinstance(value, list) else self._text(value, key).split()
                oauth[ours] = [self._text(scope, key) for scope in scopes]
            elif ours:
                oauth[ours] = _meaning(value) if ours == "port" else self._text(value, key)
            else:
                self._left[f"oauth.{key}"] = value
        return oauth

    def _tool_names(self, field: str) -> list[str] | None:
        names = self._take(list, field)
        if not all(isinstance(name, _SCALARS) for name in names or ()):
            raise SettingsError(f"its {field} holds something that is not a tool's name")
        # Gemini CLI takes `name(anything)` for `name`.
        return names and [re.sub(r"(?<=.)\(.*\)$", "", name) for name in _names(names)]

    def _selection(self) -> dict[str, Any]:
        exclude = [name for field in _EXCLUDE_FIELDS for name in self._tool_names(field) or ()]
        selection = Selection(self._server.name, None, exclude)
        own = self._left.get("tools")
        for field in (*_INCLUDE_FIELDS, *["tools"] * isinstance(own, list)):
            selection.limit_to(self._tool_names(field))
        for name, setting in _mapping(own).items():
            is_on = setting.get("enabled") if isinstance(setting, dict) else setting
            exclude += [name] * (_meaning(is_on) is False)
            if not isinstance(_meaning(is_on), bool) or len(_mapping(setting)) > 1:
                self._unused.append(f"tools.{name}")
            self._left.pop("tools", None)
        selection.narrow(self._server.rules)
        self._guesses += selection.notes
        return {"include": selection.include, "exclude": selection.exclude}

    def _timeouts(self) -> dict[str, Any]:
        return {
            "timeout": self._seconds("tool_timeout_sec", 1) or self._timeout(),
            "start_timeout": self._seconds("startup_timeout_sec", 1)
            or self._seconds("startup_timeout_ms", 1000),
        }

    def _timeout(self) -> float | None:
        """Most apps count `timeout` in milliseconds, and some in seconds."""
        number = _meaning(self._left.get("timeout"))
        if type(number) not in (int, float) or number <= 0:
            return None
        is_known = self._server.app in _COUNT_MILLISECONDS or self._server.dialect == "gemini"
        in_milliseconds = number > _MOST_SECONDS or (is_known and number >= 1000)
        seconds = self._seconds("timeout", 1000 if in_milliseconds else 1)
        unit = f"milliseconds, so {seconds} s" if in_milliseconds else "seconds"
        self._guesses.append(f"its timeout of {number} has no unit, and is taken for {unit}")
        return seconds

    def _seconds(self, key: str, per_second: int) -> float | None:
        if (number := self._take(float, key)) == 0:
            self._unused.append(key)
        if not number:
            return None
        return float(number / per_second) if number % per_second else int(number // per_second)


def is_this_hostcore(entry: dict[str, Any]) -> bool:
    """Whether an entry runs `hostcore serve` on this machine."""
    args = entry.get("args", [])
    words = [PurePath(word).stem for word in (entry.get("command", ""), *args)]
    return bool(_LOCAL_LAUNCHER.fullmatch(words[0])) and "hostcore" in words and "serve" in args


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
