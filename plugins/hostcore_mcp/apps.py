"""Other apps: where they keep their MCP configuration, and pointing them at hostcore."""

from __future__ import annotations

import json
import math
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from hostcore.files import inside
from hostcore.paths import absolute, which
from hostcore_hookspecs.api.apps import App

from .target import path_outside

_PROJECT_FILES = {
    "claude-code": [".mcp.json"],
    "cursor": [".cursor/mcp.json"],
    "vscode": [".vscode/mcp.json"],
    "codex": [".codex/config.toml"],
    "gemini": [".gemini/settings.json"],
    "opencode": [
        *(".opencode/opencode.json", ".opencode/opencode.jsonc"),
        *("opencode.json", "opencode.jsonc"),
    ],
    "zed": [".zed/settings.json"],
}
# What runs it on this machine, as `ssh` and `docker` do not.
_LOCAL_LAUNCHER = re.compile(r"hostcore|python\w*|py|uvx?|pipx|poetry|env|cmd")
# The field for a call's time, its units in a second, and the seconds that the app waits without it.
_TIMEOUTS = {
    "cline": ("timeout", 1, 60),
    "codex": ("tool_timeout_sec", 1, 60),
    "gemini": ("timeout", 1000, 600),
    "opencode": ("timeout", 1000, 60),
    "zed": ("timeout", 1, 60),
}
_PLATFORM_FOLDERS = ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"]


def _moved(variable: str, usual: Path) -> Path:
    return absolute(text) if (text := os.environ.get(variable, "").strip()) else usual


def table() -> dict[str, App]:
    """The apps, with the files of their servers for all projects. Each writes to its first."""
    from platformdirs import user_config_path

    home, desktop = Path.home(), user_config_path(roaming=True)
    desktop = _moved("APPDATA", desktop) if os.name == "nt" else desktop
    xdg = _moved("XDG_CONFIG_HOME", home / ".config")
    cline = _moved("CLINE_DATA_DIR", _moved("CLINE_DIR", home / ".cline") / "data")
    cline_file = "settings/cline_mcp_settings.json"
    opencode = [_moved("OPENCODE_CONFIG_DIR", xdg / "opencode"), xdg / "opencode"]
    zed = {"win32": desktop / "Zed", "darwin": home / ".config/zed"}.get(sys.platform, xdg / "zed")
    claude = "Claude/claude_desktop_config.json"
    # Windows gives a packaged app its own copy, which hides the one in the usual place.
    local = _moved("LOCALAPPDATA", home / "AppData/Local")
    packaged = sorted(local.glob(f"Packages/Claude_*/LocalCache/Roaming/{claude}"))
    devin = (desktop if sys.platform == "win32" else xdg) / "devin"  # Windsurf's later name.
    windsurf = [*filter(os.path.isdir, [devin]), home / ".codeium/windsurf", home / ".codeium"]
    not_enabled, disabled = ("enabled", False), ("disabled", True)
    return {
        "claude-code": App([_moved("CLAUDE_CONFIG_DIR", home) / ".claude.json"], has_search=True),
        "claude-desktop": App(packaged or [desktop / claude], is_desktop=True),
        "cline": App(
            [
                _moved("CLINE_MCP_SETTINGS_PATH", cline / cline_file),
                desktop / "Code/User/globalStorage/saoudrizwan.claude-dev" / cline_file,
            ],
            switch=disabled,
            is_desktop=True,
        ),
        "codex": App(
            [_moved("CODEX_HOME", home / ".codex") / "config.toml"], "mcp_servers", not_enabled
        ),
        "cursor": App([home / ".cursor/mcp.json"], is_desktop=True),
        "gemini": App(
            [_moved("GEMINI_CLI_HOME", home) / ".gemini/settings.json"],
            excluded=("mcp", "excluded"),
        ),
        "opencode": App(
            [
                _moved("OPENCODE_CONFIG", opencode[0] / "opencode.json"),
                *(folder / f"opencode.{kind}" for folder in opencode for kind in ("jsonc", "json")),
            ],
            "mcp",
            not_enabled,
        ),
        "vscode": App(
            [desktop / name / "User/mcp.json" for name in ("Code", "Code - Insiders")],
            "servers",
            is_desktop=True,
        ),
        "windsurf": App(
            [folder / "mcp_config.json" for folder in windsurf], switch=disabled, is_desktop=True
        ),
        "zed": App([zed / "settings.json"], "context_servers", not_enabled, is_desktop=True),
    }


def user_files() -> dict[str, list[Path]]:
    return {name: list(app.files) for name, app in table().items()}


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
            folder = file.parents[name.count("/")]
            is_users = any(file in files for files in user_files().values())
            # Where a variable has moved an app's file, the one in the usual place is no project's.
            return None if is_users or ("/" in name and folder == Path.home()) else folder
    return None


def app_of(file: Path) -> str | None:
    """The app that looks for a file in that place, or alone has one of that name."""
    for app, names in _PROJECT_FILES.items():
        if any(map(file.match, names)):
            return app
    if file.match(".claude-plugin/plugin.json"):
        return "claude-code"
    for app, users in user_files().items():
        has_own_name = app in ("claude-code", "claude-desktop", "cline", "windsurf")
        if file in users or (has_own_name and file.name == users[-1].name):
            return app
    return None


def claude_settings(project: Path) -> list[Path]:
    """Claude Code's files of settings, in which it rejects servers and denies tools."""
    user = _moved("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
    return [user, project / ".claude/settings.json", project / ".claude/settings.local.json"]


def rule_files(app: str | None, project: Path) -> list[Path]:
    """Where `app` may switch servers or tools off in `project`. The files need not exist."""
    users, own = user_files().get(app or "", []), _PROJECT_FILES.get(app or "", [])
    if app == "claude-code":
        return [*claude_settings(project), *users]
    if app == "cursor":
        usual = Path.home() / ".cursor"
        folders = (_moved("CURSOR_CONFIG_DIR", usual), _moved("XDG_CONFIG_HOME", usual) / "cursor")
        return [*(f / "cli-config.json" for f in (*folders, usual)), project / ".cursor/cli.json"]
    if app == "gemini":
        folder = users[0].parent
        users += [folder / "mcp-server-enablement.json", *sorted(folder.glob("policies/*.toml"))]
    merges = app in ("codex", "gemini", "opencode", "zed")
    return [*users, *(project / name for name in own)] if merges else []


def is_this_hostcore(entry: dict[str, Any]) -> bool:
    """Whether an entry runs `hostcore serve` on this machine."""
    args = entry.get("args", [])
    # A launcher may be given `hostcore[search]` or `hostcore@latest`.
    names = (re.sub(r"^hostcore[\[@=<>~].*", "hostcore", word) for word in args)
    words = [PurePath(word).stem for word in (entry.get("command", ""), *names)]
    return bool(_LOCAL_LAUNCHER.fullmatch(words[0])) and "hostcore" in words and "serve" in args


def _needs_path(settings: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether only the shell's `PATH` finds a server's program, as with `npx` from nvm."""
    commands = (str(entry.get("command", "")) for entry in settings.values())
    return any(which(command) != which(command, path=os.defpath) for command in commands)


def _longest(settings: Mapping[str, Mapping[str, Any]], key: str) -> int:
    """The most seconds that a server has for `key`, up to an hour."""
    given = (server.get(key) for server in settings.values())
    return math.ceil(min(3600, max((s for s in given if isinstance(s, int | float)), default=0)))


def serve_entry(app: str, settings: Mapping[str, Any], project: Path) -> dict[str, Any]:
    """The server by which `app` starts `hostcore serve`, for the servers in `settings`."""
    # Apps started from a desktop have neither the shell's PATH nor its variables.
    script = which("hostcore", path=sysconfig.get_path("scripts"))
    command, *args = [*([script] if script else [sys.executable, "-P", "-m", "hostcore"]), "serve"]
    names = ["HOSTCORE_HOME"] if os.environ.get("HOSTCORE_HOME") else _PLATFORM_FOLDERS
    variables = {name: str(absolute(os.environ[name])) for name in names if os.environ.get(name)}
    if policies := os.environ.get("HOSTCORE_POLICY"):
        files = filter(None, policies.split(os.pathsep))
        variables["HOSTCORE_POLICY"] = os.pathsep.join(str(absolute(file)) for file in files)
    if table()[app].is_desktop and _needs_path(settings):
        variables["PATH"] = path_outside(os.environ.get("PATH", ""), project)
    named = {*re.findall(r"(?<!\$)\$\{(\w+)(?:\}|:-)", json.dumps(settings))} - {"project"}
    if app == "gemini":  # It withholds whatever looks like a credential, unless the entry names it.
        variables = {name: f"${{{name}}}" for name in sorted(named)} | variables
    if app == "cursor":  # It does not promise to start a server in the project.
        args[-1:-1] = ["-C", "${workspaceFolder}"]
    entry: dict[str, Any] = {"command": command, "args": args, "env": variables}
    if app == "opencode":
        entry = {"type": "local", "command": [command, *args], "environment": variables}
    elif app in ("vscode", "claude-code", "cursor"):
        entry = {"type": "stdio", **entry}
    elif app == "codex":
        entry["required"] = True  # Otherwise it waits one second, and begins without our tools.
        entry["env_vars"] = sorted(named)  # It passes on no others.
        # The list waits for a stuck server, and Codex does not start if it gives up on the list.
        if (wait := _longest(settings, "start_timeout")) > 10:
            entry["startup_timeout_sec"] = wait + 20
    if app in _TIMEOUTS:
        field, units, usual = _TIMEOUTS[app]
        if (longest := _longest(settings, "timeout")) > usual:
            entry[field] = longest * units
    return {key: value for key, value in entry.items() if value}


def as_text(configuration: dict[str, Any]) -> str:
    if "mcp_servers" not in configuration:
        return json.dumps(configuration, indent=2, ensure_ascii=False)
    fields = configuration["mcp_servers"]["hostcore"].items()
    return "\n".join(["[mcp_servers.hostcore]", *(f"{k} = {_toml(v)}" for k, v in fields)])


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
