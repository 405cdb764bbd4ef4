"""One server of another app as hostcore's settings."""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from hostcore import SettingsError

from .documents import Foreign
from .variables import Variables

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


def _split(command: str) -> list[str]:
    """Cursor takes a whole command line. What starts with a path may be one with spaces in it."""
    if re.match(r"\s*[\w.-]+ +\S", command) and "\\" not in command:
        with suppress(ValueError):
            return shlex.split(command)
    return [command]


class Conversion:
    """Raises `SettingsError` for a server that cannot be carried over at all.

    `folder` is the project that the file belongs to, if any, and `workspace` how to write that.
    """

    def __init__(self, server: Foreign, folder: Path | None, workspace: str) -> None:
        if not isinstance(server.fields, dict):
            raise SettingsError("it is not a mapping with a command or a url")
        self._left = {key: value for key, value in server.fields.items() if value is not None}
        self._variables = variables = Variables(server.dialect, workspace)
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
        """Apps start a project's servers in it. hostcore does so only for those that need it."""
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
